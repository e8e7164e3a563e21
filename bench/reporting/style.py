"""The Matplotlib style of all charts, with colours legible on light and dark backgrounds."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.reporting.document import replace_unprintable

GREY, BLUE, RED = "#7b838c", "#2f7fd6", "#e0524d"
COLOURS = (BLUE, "#e08a1e", "#2ea36b", "#b264d4", "#1fb0bd", "#d9649b", "#9a8b2a", "#a0694b")
_RC_PARAMS: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), GREY),
    **dict.fromkeys(("xtick.color", "ytick.color", "grid.color"), GREY),
    **dict.fromkeys(("axes.spines.top", "axes.spines.right", "legend.frameon"), False),
    "grid.alpha": 0.2,
    "font.size": 10,
    "font.sans-serif": ["DejaVu Sans"],
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "bench",
}


@contextmanager
def use_chart_style() -> Iterator[None]:
    # SVG text is rendered with the viewer's fonts, so missing-glyph warnings do not apply.
    with matplotlib.rc_context(_RC_PARAMS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        yield


def render_figure_svg(create_figure: Callable[[], Figure]) -> bytes:
    buffer = io.BytesIO()
    with use_chart_style():
        create_figure().savefig(buffer, format="svg", transparent=True, metadata={"Date": None})
    return buffer.getvalue()


def truncate_label(label: str, max_length: int) -> str:
    return replace_unprintable(label if len(label) <= max_length else f"{label[: max_length - 1]}…")
