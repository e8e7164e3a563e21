import numpy as np
import pytest

import bench
from bench.api.options import resolve_single_cell
from bench.errors import BadInputError
from tests.audio_factories import write_tone_dataset


def write_saved_model(tf, directory, function, *specs, signature=True):
    module = tf.Module()
    module.call = tf.function(function, input_signature=specs, autograph=False)
    if not signature:
        module.__call__ = module.call
    tf.saved_model.save(module, str(directory), module.call if signature else {})
    return directory


def compute_log_spectrogram(tf, waveform):
    """Return a `[frames, 32]` log spectrogram, which includes negative values."""
    return tf.math.log(tf.abs(tf.signal.stft(waveform, 64, 64))[..., :32] + 0.01)


def resolve_hub_encoder(directory, **settings):
    model = {"hub": str(directory), **settings}
    return resolve_single_cell("test", model=model, audio_length=0.5)[2].encoder


def test_hub_model_is_frozen_and_params_exclude_its_front_end(tf, tmp_path):
    def compute_outputs(samples, sample_rate):
        features = compute_log_spectrogram(tf, samples * tf.cast(sample_rate, tf.float32) / 8000)
        return {"logits": tf.ones((1, 64)), "embedding": features @ (tf.eye(32) + 0.01)}

    specs = tf.TensorSpec([1, None], name="samples"), tf.TensorSpec([], tf.int32, "sample_rate")
    write_saved_model(tf, tmp_path / "my model", compute_outputs, *specs)
    write_tone_dataset(tmp_path / "sounds")
    (tmp_path / "s.yaml").write_text(
        "dataset: {path: sounds}\nsplit: {only: 1}\naudio_length: 0.5\n"
        "model: {hub: my model, sample_rate: 8000}"
    )
    results = bench.run(tmp_path / "s.yaml", out=tmp_path / "out")
    [row] = results.rows
    assert (row.id, row.accuracy) == ("my model-0.5s-pretrained-float32", 1)
    assert (row.params, row.trainable_params) == (pytest.approx(32 * 32 + 195, abs=3), 195)
    assert results.provenance.weights["my model"].official is None
    with pytest.raises(BadInputError, match=r'output "embeding"\. Did you mean "embedding"'):
        bench.run(tmp_path / "s.yaml", set={"model": {"hub": "my model", "output": "embeding"}})


def test_embedding_is_selected_from_list_outputs(tf, tmp_path):
    def compute_outputs(waveform):
        return tf.ones((5, 521)), tf.ones((5, 128)), compute_log_spectrogram(tf, waveform)

    directory = write_saved_model(
        tf, tmp_path / "m", compute_outputs, tf.TensorSpec([None]), signature=False
    )
    assert resolve_hub_encoder(directory).build_model().output_shape == (None, 5, 128)
    assert resolve_hub_encoder(directory, output=2).build_model().output_shape == (None, 125, 32)


def test_unsupported_hub_model_error_states_cause(tf, tmp_path):
    fixed_length_directory = write_saved_model(
        tf, tmp_path / "fixed", lambda x: x[:, :32], tf.TensorSpec([1, 160_000])
    )
    with pytest.raises(BadInputError, match="a window is 8000 float32 samples"):
        resolve_hub_encoder(fixed_length_directory).build_model()
    unsupported_op_directory = write_saved_model(
        tf, tmp_path / "odd", lambda x: tf.math.bessel_i0e(x[:32]), tf.TensorSpec([None])
    )
    with pytest.raises(BadInputError, match="no builtin operator for BesselI0e"):
        resolve_hub_encoder(unsupported_op_directory).compile_tflite()
    with pytest.raises(BadInputError, match="not a SavedModel directory"):
        resolve_hub_encoder(tmp_path)
    with pytest.raises(BadInputError, match="it is exported only at float32"):
        resolve_single_cell("test", model={"hub": str(unsupported_op_directory)}, precision="int8")


def test_hub_yamnet_embeddings_match_builtin_yamnet(tf, require_weights):
    from bench.features.logmel import build_log_mel_model
    from bench.litert.interpreter import LiteRtInterpreter
    from tests.audio_factories import generate_waveform

    def compute_embeddings(model):
        variant = resolve_single_cell("test", model=model, audio_length=2)[2]
        log_mel = LiteRtInterpreter(build_log_mel_model(variant.frontend, variant.window_samples))(
            generate_waveform(0, 2, frequency_hz=440)
        )
        return LiteRtInterpreter(variant.encoder.compile_tflite())(log_mel)

    require_weights("yamnet.h5")
    hub = {"hub": str(require_weights("yamnet-hub"))}
    np.testing.assert_allclose(compute_embeddings(hub), compute_embeddings("yamnet"), atol=1e-3)


@pytest.mark.parametrize(
    ("python_path", "line", "message"),
    [
        ("", "", "BENCH_MODEL_MAKER_PYTHON is not set. Run the suite with --container"),
        ("nowhere", "", "is nowhere: No such file"),
        ("false", "", "is false, which lacks it"),
        ("", "precision: int8", "it is exported only at float32"),
        ("", "task: clustering", "a study needs an encoder"),
    ],
)
def test_invalid_model_maker_setup_is_rejected_before_training(
    cli, tmp_path, monkeypatch, python_path, line, message
):
    monkeypatch.setenv("BENCH_MODEL_MAKER_PYTHON", python_path)
    (tmp_path / "s.yaml").write_text(f"dataset: synthetic\nmodel: [dw, yamnet_model_maker]\n{line}")
    result = cli("run", "s.yaml")
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
    assert not (tmp_path / "reports").exists()
