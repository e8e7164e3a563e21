import os

import numpy as np
import pytest

from bench.errors import BadInputError
from bench.features.logmel import build_log_mel_model
from bench.litert.interpreter import LiteRtInterpreter
from bench.models.registry import MODELS
from bench.models.torch_checkpoint import read_state_dict
from tests.checkpoints import TensorRecord, write_checkpoint

WEIGHTS_FILE_NAME = "mn04_as_mAP_432.pt"


def compute_logits(weights_path, log_mel):
    from bench.models.network import build_encoder

    encoder, state = (
        build_encoder(MODELS["mn04"].target, 128, weights_path),
        read_state_dict(weights_path),
    )
    assert encoder.count_params() + 513 * 527 == 983_599 + count_running_statistics(state)
    hidden = encoder(log_mel[None]).numpy()[0, 384:896]
    return state["classifier.5.weight"] @ hidden + state["classifier.5.bias"]


def count_running_statistics(state):
    """Keras includes running statistics in its parameter count, and PyTorch does not."""
    return sum(value.size for name, value in state.items() if ".running_" in name)


def test_log_mel_and_logits_match_reference(tf, require_reference, require_weights):
    expected = np.load(require_reference("mn04.npz"))
    log_mel = LiteRtInterpreter(build_log_mel_model(MODELS["mn04"].frontend, 64_000))(
        expected["waveform"]
    )
    np.testing.assert_allclose(log_mel.T, expected["log_mel"], atol=1e-3)
    np.testing.assert_allclose(
        compute_logits(require_weights(WEIGHTS_FILE_NAME), log_mel), expected["logits"], atol=1e-3
    )


def test_unfolded_batch_norm_statistics_preserve_logits(
    tf, require_reference, require_weights, tmp_path
):
    """Give each layer random statistics, and compensate for them in its kernel and shift."""
    rng, state = np.random.default_rng(0), read_state_dict(require_weights(WEIGHTS_FILE_NAME))
    for name in [
        key.removesuffix(".1.running_var") for key in state if key.endswith("running_var")
    ]:
        keys = [f"{name}.1.{part}" for part in ("weight", "bias", "running_mean", "running_var")]
        gamma, beta, mean, variance = (state[key] for key in keys)
        factor = gamma / np.sqrt(variance + 1e-3)
        shift = beta - mean * factor
        gamma, mean = rng.uniform(0.5, 2, (2, len(beta))) * rng.choice([-1, 1], (2, len(beta)))
        variance = 10 ** rng.uniform(-3, 1, len(beta))
        new_factor = gamma / np.sqrt(variance + 1e-3)
        scale = (factor / new_factor)[:, None, None, None]
        state[f"{name}.0.weight"] = state[f"{name}.0.weight"] * scale
        state |= zip(keys, (gamma, shift + mean * new_factor, mean, variance), strict=True)
    expected = np.load(require_reference("mn04.npz"))
    unfolded_path = write_checkpoint(tmp_path / "unfolded.pt", state)
    np.testing.assert_allclose(
        compute_logits(unfolded_path, expected["log_mel"].T), expected["logits"], atol=1e-3
    )


def test_read_state_dict_supports_offset_and_strided_views(tmp_path):
    state = {"view": TensorRecord(np.arange(8), offset=1, shape=(2, 3), strides=(1, 2))}
    [view] = read_state_dict(write_checkpoint(tmp_path / "a.pt", state)).values()
    assert view.tolist() == [[1, 3, 5], [2, 4, 6]]


def test_read_state_dict_does_not_execute_pickled_code(tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "created"),)

    with pytest.raises(ValueError, match="mkdir, but only tensors are allowed"):
        read_state_dict(write_checkpoint(tmp_path / "a.pt", {"x": CreatesDirectory()}))
    assert not (tmp_path / "created").exists()


@pytest.mark.parametrize(
    "state",
    [{"x": TensorRecord(np.arange(4), shape=(400,))}, {"x": "text"}, {"other": np.ones(3)}, None],
    ids=["view exceeds storage", "not a tensor", "different model", "not a zip archive"],
)
def test_invalid_checkpoint_error_names_file(tf, tmp_path, state):
    from bench.models.network import build_encoder

    path = tmp_path / "wrong.pt"
    write_checkpoint(path, state) if state else path.write_text("not weights")
    with pytest.raises(
        BadInputError, match=r"wrong\.pt is corrupt or incompatible with this model"
    ):
        build_encoder(MODELS["mn04"].target, 128, path)
