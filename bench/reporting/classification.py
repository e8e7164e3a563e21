"""The report section of the classification task."""

from bench.reporting.ranking import create_ranking_section
from bench.reporting.robustness import build_robustness_blocks

SECTION = create_ranking_section(
    protocol="Accuracy is that of the exported .tflite, run in LiteRT on the test clips' "
    "waveforms, with one prediction for each clip.",
    caption="clip accuracy",
    build_extra_blocks=build_robustness_blocks,
)
