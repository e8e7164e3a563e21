"""MobileNetV1 at width 1.0, on the log-mel repeated over three channels."""

from pathlib import Path

import h5py
import keras

from bench.models.encoders.keras_applications import repeat_to_rgb
from bench.models.layers import ConvBatchNorm

# Pointwise filters and depthwise stride of the thirteen separable blocks.
BLOCKS = ((64, 1), (128, 2), (128, 1), (256, 2), (256, 1), (512, 2), *[(512, 1)] * 5)
BLOCKS += ((1024, 2), (1024, 1))
# The stem and two and a half blocks: the first 20 layers of `keras.applications.MobileNet`.
FROZEN_CONVOLUTION_COUNT = 6


def build_mobilenet_v1(bands: int, weights: Path | None) -> keras.Model:
    convolutions = [ConvBatchNorm("conv1", 32, 3, stride=2)]
    for block_number, (filters, stride) in enumerate(BLOCKS, 1):
        convolutions += [
            ConvBatchNorm(
                f"conv_dw_{block_number}", None, 3, stride, "end" if stride == 2 else "same"
            ),
            ConvBatchNorm(f"conv_pw_{block_number}", filters, 1),
        ]
    log_mel = keras.Input((None, bands))
    x = repeat_to_rgb(log_mel)
    for convolution in convolutions:
        x = convolution(x)
    if weights is not None:
        with h5py.File(weights, "r") as file:
            for convolution in convolutions:
                load_convolution_weights(
                    convolution, file[convolution.name], file[f"{convolution.name}_bn"]
                )
        for convolution in convolutions[:FROZEN_CONVOLUTION_COUNT]:
            convolution.trainable = False
    return keras.Model(log_mel, keras.layers.GlobalAveragePooling2D()(x))


def load_convolution_weights(layer: ConvBatchNorm, *groups: h5py.Group) -> None:
    """Assign each weight of `layer` from the same-named dataset in Keras 2 HDF5 `groups`."""
    datasets: dict[str, h5py.Dataset] = {}

    def collect_dataset(path: str, item: h5py.HLObject) -> None:
        datasets[path.rpartition("/")[2].removesuffix(":0").removeprefix("depthwise_")] = item

    for group in groups:
        group.visititems(collect_dataset)
    for weight in layer.weights:
        weight.assign(datasets[weight.name][()])
