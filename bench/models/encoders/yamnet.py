"""YAMNet: a MobileNetV1 on overlapping patches of the log-mel, trained on AudioSet."""

from pathlib import Path

import h5py
import keras
import tensorflow as tf

from bench.models.encoders.mobilenet import BLOCKS, load_convolution_weights
from bench.models.layers import ConvBatchNorm, Shape

PATCH_FRAMES = 96
PATCH_HOP = 48
EMBEDDING_WIDTH = 1024


class ExtractPatches(keras.layers.Layer):
    """`[batch, frames, bands]` to `[batch * patches, 96, bands, 1]`."""

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return None, PATCH_FRAMES, input_shape[-1], 1

    def call(self, log_mel: tf.Tensor) -> tf.Tensor:
        _, frame_count, band_count = log_mel.shape
        half_patches = tf.reshape(log_mel, [-1, frame_count // PATCH_HOP, PATCH_HOP * band_count])
        patches = tf.concat([half_patches[:, :-1], half_patches[:, 1:]], axis=2)
        return tf.reshape(patches, [-1, PATCH_FRAMES, band_count, 1])


class GroupPatchesByExample(keras.layers.Layer):
    """`[batch * patches, width]` back to `[batch, patches, width]`."""

    def compute_output_shape(self, embeddings_shape: Shape, log_mel_shape: Shape) -> Shape:
        return log_mel_shape[0], None, embeddings_shape[-1]

    def call(self, embeddings: tf.Tensor, log_mel: tf.Tensor) -> tf.Tensor:
        return tf.reshape(embeddings, [-1, log_mel.shape[1] // PATCH_HOP - 1, EMBEDDING_WIDTH])


def build_yamnet(bands: int, weights: Path | None) -> keras.Model:
    layer_specs: dict[str, tuple[int | None, int, int]] = {"layer1/conv": (32, 3, 2)}
    for block_number, (filters, stride) in enumerate(BLOCKS, 2):
        layer_specs[f"layer{block_number}/depthwise_conv"] = (None, 3, stride)
        layer_specs[f"layer{block_number}/pointwise_conv"] = (filters, 1, 1)
    convolutions = {
        group_path: ConvBatchNorm(
            group_path.replace("/", "_"), *layer_spec, "same", "relu", epsilon=1e-4, scale=False
        )
        for group_path, layer_spec in layer_specs.items()
    }
    log_mel = keras.Input((None, bands))
    x = ExtractPatches(name="patches")(log_mel)
    for convolution in convolutions.values():
        x = convolution(x)
    if weights is not None:
        with h5py.File(weights, "r") as file:
            for group_path, convolution in convolutions.items():
                load_convolution_weights(convolution, file[group_path])
    return keras.Model(
        log_mel,
        GroupPatchesByExample(name="by_example")(keras.layers.GlobalAveragePooling2D()(x), log_mel),
    )
