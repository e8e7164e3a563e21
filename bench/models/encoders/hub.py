"""A TF Hub audio model as a frozen encoder. It includes its front end and takes a waveform."""

from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from bench.errors import BadInputError, format_unknown_name

_SIGNATURE_NAMES = ("serving_default", "default")
# Hidden layer widths are nearly always a multiple of this value, and class counts rarely are.
_HIDDEN_WIDTH_MULTIPLE = 32


class _SavedModelLayer(keras.layers.Layer):
    """Wraps a SavedModel as a layer from `[1, samples, 1]` to `[1, patches, width]`."""

    def __init__(
        self, directory: Path, sample_count: int, sample_rate: int, output: str | None
    ) -> None:
        super().__init__(name="hub", trainable=False)
        self.saved_model, self.sample_rate = tf.saved_model.load(str(directory)), sample_rate
        outputs = self._compute_outputs(
            tf.random.stateless_normal([sample_count], (0, 0), stddev=0.1)
        )
        self.output_name = _select_output_name(
            {name: value.shape for name, value in outputs.items()}, output
        )
        width = outputs[self.output_name].shape[-1]
        self.embedding_shape = int(tf.size(outputs[self.output_name])) // width, width

    def _compute_outputs(self, waveform: tf.Tensor) -> dict[str, tf.Tensor]:
        """Return the outputs by name. List outputs are named `output_0`, `output_1` and so on."""
        signatures = self.saved_model.signatures
        if name := next((name for name in _SIGNATURE_NAMES if name in signatures), None):
            specs = signatures[name].structured_input_signature[1]
            outputs = signatures[name](
                **{
                    input_name: self._create_input(waveform, spec)
                    for input_name, spec in specs.items()
                }
            )
        else:
            try:
                outputs = self.saved_model(waveform)
            except TypeError, ValueError:
                outputs = self.saved_model(waveform[None])
        if isinstance(outputs, dict):
            return dict(outputs)
        return {f"output_{index}": value for index, value in enumerate(tf.nest.flatten(outputs))}

    def _create_input(self, waveform: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
        """Return the input for `spec`: the sample rate for a scalar, otherwise `waveform`."""
        if spec.shape.rank == 0:
            return tf.constant(self.sample_rate, spec.dtype)
        sample_count = waveform.shape[0]
        shape = (
            [sample_count]
            if spec.shape.rank in (None, 1)
            else [1, sample_count, 1][: spec.shape.rank]
        )
        if not spec.is_compatible_with(tf.TensorSpec(shape)):
            raise BadInputError(
                f"the SavedModel expects {spec.dtype.name} of shape {spec.shape}, but a window is "
                f"{sample_count} float32 samples. "
                "Check `audio_length` and the model's `sample_rate`."
            )
        return tf.reshape(waveform, shape)

    def compute_output_shape(self, input_shape: Any) -> tuple[int | None, ...]:
        return None, *self.embedding_shape

    def call(self, x: tf.Tensor) -> tf.Tensor:
        embedding = self._compute_outputs(tf.reshape(x, [x.shape[1]]))[self.output_name]
        return tf.reshape(embedding, [1, *self.embedding_shape])


def _select_output_name(shapes: dict[str, tf.TensorShape], requested_output: str | None) -> str:
    """Resolve `requested_output`, a name or a list index, to a key of `shapes`.

    If it is None, select the only output, else the first whose name contains "embedding", else the
    widest whose width is a multiple of `_HIDDEN_WIDTH_MULTIPLE`.
    """
    widths = {name: shape[-1] for name, shape in sorted(shapes.items()) if shape.rank}
    outputs_description = "The SavedModel's outputs are " + ", ".join(
        f"{name} {shapes[name]}" for name in widths
    )
    if requested_output is not None:
        name = f"output_{requested_output}" if requested_output.isdigit() else requested_output
        if name not in widths:
            raise BadInputError(
                f"{format_unknown_name('output', requested_output, widths)} {outputs_description}."
            )
        return name
    embedding_names = [name for name in widths if len(widths) == 1 or "embedding" in name.lower()]
    hidden_layer_names = [
        name for name, width in widths.items() if width % _HIDDEN_WIDTH_MULTIPLE == 0
    ]
    if not (embedding_names or hidden_layer_names):
        raise BadInputError(
            f"cannot identify the embedding output: set `output`. {outputs_description}."
        )
    return (
        embedding_names[0] if embedding_names else max(hidden_layer_names, key=widths.__getitem__)
    )


def build_hub_encoder(
    frames: int, weights: Path, sample_rate: int, output: str | None
) -> keras.Model:
    waveform = keras.Input((frames, 1))
    return keras.Model(waveform, _SavedModelLayer(weights, frames, sample_rate, output)(waveform))
