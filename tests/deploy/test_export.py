import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from bench.deploy.classifier import WaveformClassifier
from bench.features.logmel import build_log_mel_model
from bench.litert.complexity import compute_complexity
from bench.litert.interpreter import LiteRtInterpreter
from bench.litert.model_file import TfliteFile
from bench.models.registry import MODELS
from tests.deploy.conftest import LABELS, SAMPLE_COUNT, get_model_frontend

# The maximum score error. Quantised models other than `LARGE_MODELS` measure up to 0.03.
TOLERANCES = {"float32": 1e-4, "float16": 0.02, "dynamic": 0.06, "int8": 0.06}
MAX_MEAN_ERROR = 0.02
LARGE_MODELS = ("xception", "densenet169")
parametrize_exports = pytest.mark.parametrize(
    ("name", "precision"),
    [
        pytest.param(name, precision, marks=[pytest.mark.slow] * (name in LARGE_MODELS))
        for name, model in MODELS.items()
        for precision in model.precisions or TOLERANCES
        if model.has_encoder
    ],
)


@parametrize_exports
def test_export_scores_match_keras_model(export_model, name, precision):
    export = export_model(name, precision)
    classifier = WaveformClassifier(TfliteFile.read(export.path))
    scores = np.stack([classifier(waveform) for waveform in export.waveforms])
    assert np.ptp(export.keras_scores, axis=0).min() > 0.4
    np.testing.assert_allclose(scores, export.keras_scores, atol=TOLERANCES[precision])
    assert np.abs(scores - export.keras_scores).mean() < MAX_MEAN_ERROR


@parametrize_exports
def test_export_has_float32_io_builtin_operators_and_no_file_paths(export_model, name, precision):
    export = export_model(name, precision)
    file = TfliteFile.read(export.path)
    interpreter = LiteRtInterpreter(file.content)
    assert (interpreter.input["shape"].tolist(), interpreter.input["dtype"]) == (
        [1, SAMPLE_COUNT],
        np.float32,
    )
    assert (interpreter.output["shape"].tolist(), interpreter.output["dtype"]) == (
        [1, 3],
        np.float32,
    )
    assert not any(code.customCode for code in file.model.operatorCodes)
    assert not re.search(rb"\.py\b.{0,9}/\w+/|site-packages|/tmp/", file.content)
    complexity = compute_complexity(file)
    assert (complexity["params"], complexity["precision"]) == (export.parameter_count, precision)
    assert complexity["uncounted_operators"] == []


@parametrize_exports
def test_frontend_equals_training_log_mel_graph_at_every_precision(export_model, name, precision):
    def list_constants(model, operators):
        tensors = [model.subgraphs[0].tensors[index] for op in operators for index in op.inputs]
        buffers = [model.buffers[tensor.buffer].data for tensor in tensors]
        return [bytes(data) for data in buffers if data is not None]

    file = TfliteFile.read(export_model(name, precision).path)
    graph = file.model.subgraphs[0]
    operators = graph.operators[: file.metadata.provenance.frontend_operators]
    assert {graph.tensors[op.outputs[0]].type for op in operators} == {schema.TensorType.FLOAT32}
    reference_model = schema.ModelT.InitFromPackedBuf(
        build_log_mel_model(get_model_frontend(name), SAMPLE_COUNT), 0
    )
    expected_constants = list_constants(reference_model, reference_model.subgraphs[0].operators)
    assert expected_constants
    # The export may add operators for the scaler.
    assert list_constants(file.model, operators)[: len(expected_constants)] == expected_constants


@parametrize_exports
def test_mediapipe_labels_and_scores_match_waveform_classifier(export_model, name, precision):
    from mediapipe.tasks.python import BaseOptions, audio
    from mediapipe.tasks.python.components.containers import AudioData

    export = export_model(name, precision)
    options = audio.AudioClassifierOptions(BaseOptions(model_asset_path=str(export.path)))
    try:
        classifier = audio.AudioClassifier.create_from_options(options)
    except OSError as error:
        pytest.skip(f"MediaPipe needs a system library: {error}")
    with classifier:
        audio_data = AudioData.create_from_array(
            export.waveforms[1], get_model_frontend(name).sample_rate
        )
        [result] = classifier.classify(audio_data)
    mediapipe_scores = {c.category_name: c.score for c in result.classifications[0].categories}
    expected_scores = WaveformClassifier(TfliteFile.read(export.path))(export.waveforms[1])
    tolerance = 1e-4 if precision.startswith("float") else 0.05
    assert mediapipe_scores == pytest.approx(
        dict(zip(LABELS, expected_scores, strict=True)), abs=tolerance
    )


def test_lower_precision_reduces_weight_bytes(export_model):
    weight_sizes = [
        compute_complexity(TfliteFile.read(export_model("cnn", p).path))["weight_bytes"]
        for p in TOLERANCES
    ]
    assert [round(weight_sizes[0] / size) for size in weight_sizes] == [1, 2, 4, 4]


def test_int8_export_preserves_pretrained_yamnet_embeddings(tf, require_dataset, require_weights):
    """Without `correct_int8_graph`, the cosine similarity to the Keras embeddings is about 0.3."""
    import soundfile

    from bench.deploy.export_spec import ExportSpec
    from bench.deploy.graph_assembly import assemble_tflite_model
    from bench.deploy.quantisation import convert_network
    from bench.models.network import build_encoder
    from bench.training.network import TrainedNetwork
    from bench.training.trained_weights import TrainedWeights

    model, paths = MODELS["yamnet"], sorted(require_dataset("esc50/audio").iterdir())[::40]
    clips = [soundfile.read(path, 15_600, dtype="float32")[0] for path in paths]
    log_mels = np.stack(
        list(map(LiteRtInterpreter(build_log_mel_model(model.frontend, 15_600)), clips))
    )
    encoder = build_encoder(model.target, 64, require_weights("yamnet.h5"))
    network = TrainedNetwork(
        encoder, "native", TrainedWeights(None, [], np.ones((1024, 2)), np.ones(2), [])
    )
    converted_models = convert_network(network, (96, 64), "int8", list(log_mels[:30]))[:-1]
    encoder_interpreter = LiteRtInterpreter(
        assemble_tflite_model(
            network, ExportSpec(model.frontend, 15_600, (), "int8"), converted_models
        )
    )
    int8_embeddings, keras_embeddings = (
        np.concatenate(list(map(encoder_interpreter, clips[30:]))),
        encoder(log_mels[30:]).numpy()[:, 0],
    )
    similarity = (
        (int8_embeddings * keras_embeddings).sum(1)
        / np.linalg.norm(int8_embeddings, axis=1)
        / np.linalg.norm(keras_embeddings, axis=1)
    )
    assert np.median(similarity) > 0.98
