"""Files from other tools, as classifiers and as encoders."""

import numpy as np
import pytest

from bench.deploy.classifier import ScoreOptions, WaveformClassifier
from bench.errors import BadInputError
from bench.litert.complexity import compute_complexity
from bench.litert.graph_builder import GraphBuilder
from bench.litert.interpreter import LiteRtInterpreter
from bench.litert.labels import read_labels
from bench.litert.model_file import TfliteFile
from bench.litert.static_graph import resolve_shapes
from bench.models.encoders.tflite import build_tflite_encoder
from tests.audio_factories import generate_waveform
from tests.model_factories import LABELS, build_tone_model, write_model

# The second half is a tone that no class has, so the frames' scores differ.
WAVEFORM = np.concatenate([generate_waveform(0, 0.25, 1000), generate_waveform(1, 0.25, 5000)])


@pytest.fixture
def load_classifier(tmp_path):
    def load_classifier(graph=None, labels=None, options=None, **file_options):
        file = TfliteFile.read(write_model(tmp_path / "m.tflite", graph, **file_options))
        return WaveformClassifier(
            file, labels, 16_000, 1, options or ScoreOptions(window_seconds=0.5)
        )

    return load_classifier


@pytest.mark.parametrize(
    "shape_options",
    [
        *(
            {"input_shape": shape}
            for shape in [(8000,), (-1, 8000), (1, 8000, 1), (-1,), (-1, -1), (1, -1, 1)]
        ),
        {"has_extra_output": True},
        {"activation": None},
        {"activation": "LOG_SOFTMAX"},
        {"is_quantised": True},
        {"is_transposed": True},
    ],
    ids=str,
)
def test_equivalent_files_give_the_same_scores(load_classifier, shape_options):
    expected = load_classifier()(WAVEFORM)
    assert expected == pytest.approx([1 / 6, 2 / 3, 1 / 6], abs=0.02)
    classifier = load_classifier(build_tone_model(**shape_options), LABELS, output_labels=None)
    assert classifier.sample_count == 8000
    assert classifier(WAVEFORM) == pytest.approx(expected, abs=0.005)


def test_logits_of_independent_classes_get_a_sigmoid(load_classifier):
    frequencies_hz, labels = range(400, 7000, 600), list("abcdefghijk")
    expected, actual = (
        load_classifier(build_tone_model(frequencies_hz=frequencies_hz, activation=name), labels)(
            WAVEFORM
        )
        for name in ("LOGISTIC", None)
    )
    assert actual == pytest.approx(expected, abs=1e-4)


def test_metadata_gives_normalisation_and_the_labels_of_a_later_output(load_classifier):
    graph = build_tone_model(has_extra_output=True)
    classifier = load_classifier(graph, output_labels=((), LABELS), normalisation=(0.5, 4.0))
    assert (classifier.labels, classifier.output.names) == (list(LABELS), ("scores",))
    assert classifier(WAVEFORM * 4 + 0.5) == pytest.approx(load_classifier()(WAVEFORM), abs=1e-4)


def test_dynamic_input_is_padded_only_if_the_graph_rejects_its_length(load_classifier):
    classifier = load_classifier(build_tone_model((-1,)))
    assert classifier(WAVEFORM[:3200])[1] > 0.99
    # This graph needs whole frames.
    assert classifier(WAVEFORM[:3201]) == pytest.approx(
        classifier(np.pad(WAVEFORM[:3201], (0, 4799)))
    )


def test_dynamic_input_is_counted_at_its_window_length(tmp_path):
    file = TfliteFile.read(write_model(tmp_path / "m.tflite", build_tone_model((-1,))))
    assert compute_complexity(resolve_shapes(file, 8000))["macs"] == 50 * (160 * 6 + 6 * 3 + 3 * 3)


def test_score_indices_reduce_labels_to_classes(load_classifier):
    scores = load_classifier()(WAVEFORM)
    for indices, expected in [((1, 1, 0), scores[[2, 1]]), ((1, -1, 0), scores[[2, 0]])]:
        options = ScoreOptions(label_indices=indices)
        assert load_classifier(labels=["a", "b"], options=options)(WAVEFORM) == pytest.approx(
            expected
        )


def test_unusable_output_is_reported_with_the_choices(load_classifier):
    with pytest.raises(
        BadInputError, match=r"8 or 3 scores for 2 labels.*embedding \[50, 8\], scores"
    ):
        load_classifier(build_tone_model(has_extra_output=True), ["a", "b"])
    with pytest.raises(BadInputError, match='Did you mean "scores"'):
        load_classifier(options=ScoreOptions(output="score"))
    graph = build_tone_model(frequencies_hz=range(400, 8000, 1000), has_extra_output=True)
    with pytest.raises(BadInputError, match="2 outputs have 8 scores"):
        load_classifier(graph, list("abcdefgh"), output_labels=None)


@pytest.mark.parametrize("shape", [[1, 96, 64], [1, 4]])
def test_other_input_is_not_an_audio_model(load_classifier, shape):
    graph = GraphBuilder("x", shape)
    graph.subgraph.outputs = [graph.add_unary_operator("LOGISTIC", graph.input)]
    with pytest.raises(BadInputError, match=rf"m.tflite: not an audio model.*got \{shape}"):
        load_classifier(graph)


def test_labels_are_read_from_a_class_map(tmp_path):
    (tmp_path / "map.csv").write_text('index,mid,Display Name\n0,/m/1,Speech\n1,/m/2,"Bee, wasp"\n')
    assert read_labels(tmp_path / "map.csv") == ["Speech", "Bee, wasp"]


@pytest.mark.parametrize(
    ("shape_options", "embedding", "tolerance"),
    [
        ({"input_shape": (-1,)}, "tones/powers", 1e-5),
        ({"is_quantised": True}, "tones/powers", 0.02),
    ],
)
def test_encoder_reproduces_an_intermediate_tensor(tmp_path, shape_options, embedding, tolerance):
    def compute_embedding(graph, waveform, **file_options):
        path = write_model(tmp_path / "m.tflite", graph, **file_options)
        encoder = build_tflite_encoder(8000, path, embedding)
        assert encoder.output_shape == (1, 50, 3)
        assert b"scores" not in encoder.content
        return LiteRtInterpreter(encoder.content)(waveform)

    expected = compute_embedding(build_tone_model(), WAVEFORM)
    assert expected[:25].mean(axis=0) == pytest.approx([0, 1, 0], abs=0.05)
    actual = compute_embedding(
        build_tone_model(**shape_options), WAVEFORM * 2 + 1, normalisation=(1.0, 2.0)
    )
    assert actual == pytest.approx(expected, abs=tolerance)


def test_unknown_embedding_is_reported_with_outputs_and_tensors(tmp_path):
    with pytest.raises(BadInputError, match=r"outputs are scores \[50, 3\].*tones/powers"):
        build_tflite_encoder(8000, write_model(tmp_path / "m.tflite"), "pooled")
