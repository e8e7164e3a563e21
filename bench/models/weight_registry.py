"""The built-in pretrained weights, with their publishers' URLs."""

from bench.data.download import DownloadSource
from bench.models.weights import PretrainedWeights


def _declare_application_weights(
    url_directory: str,
    file_name: str,
    licence: str,
    citation: str,
    size_bytes: int,
    checksum: str | None = None,
) -> PretrainedWeights:
    url = (
        f"https://storage.googleapis.com/tensorflow/keras-applications/{url_directory}/{file_name}"
    )
    return PretrainedWeights(
        file_name, DownloadSource(url, licence, citation, checksum), size_bytes
    )


MOBILENET_V1 = _declare_application_weights(
    "mobilenet",
    "mobilenet_1_0_224_tf_no_top.h5",
    "Apache-2.0",
    "A. G. Howard et al., MobileNets, 2017",
    size_bytes=17_225_924,
)
MOBILENET_V2 = _declare_application_weights(
    "mobilenet_v2",
    "mobilenet_v2_weights_tf_dim_ordering_tf_kernels_1.0_224_no_top.h5",
    "Apache-2.0",
    "M. Sandler et al., MobileNetV2: Inverted Residuals and Linear Bottlenecks, CVPR, 2018",
    size_bytes=9_406_464,
)
XCEPTION = _declare_application_weights(
    "xception",
    "xception_weights_tf_dim_ordering_tf_kernels_notop.h5",
    "MIT",
    "F. Chollet, Xception: Deep Learning with Depthwise Separable Convolutions, CVPR, 2017",
    size_bytes=83_683_744,
    checksum="md5:b0042744bf5b25fce3cb969f33bebb97",
)
YAMNET = PretrainedWeights(
    "yamnet.h5",
    DownloadSource(
        "https://storage.googleapis.com/audioset/yamnet.h5",
        "Apache-2.0",
        "M. Plakal and D. Ellis, YAMNet, Google, 2019",
        "sha256:13c3308955bbfaef262f175ac9c40e47b134573a93984f009220dd7cc12a1744",
    ),
)
HUB_YAMNET = PretrainedWeights.from_hub(
    "yamnet-hub", "https://tfhub.dev/google/yamnet/1", "Apache-2.0", YAMNET.source.citation
)
MN04 = PretrainedWeights(
    "mn04_as_mAP_432.pt",
    DownloadSource(
        "https://github.com/fschmid56/EfficientAT/releases/download/v0.0.1/mn04_as_mAP_432.pt",
        "MIT",
        "F. Schmid, K. Koutini and G. Widmer, Efficient Large-Scale Audio Tagging via "
        "Transformer-to-CNN Knowledge Distillation, ICASSP, 2023",
        "sha256:899a8c6217063f6941793102a2780b3dd788ab11fce468d9cf5f0577c453321c",
    ),
)
