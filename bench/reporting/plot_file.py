"""Output files for the plots that commands create on request."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from bench.errors import BadInputError
from bench.files import expand_user_path, write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".svg", ".pdf")


class PlotFile:
    """The output path of a plot.

    The constructor raises `BadInputError` if the suffix of `path` is not in `PLOT_SUFFIXES`. Call
    it before computing the plotted data, so that an invalid path fails early.
    """

    def __init__(self, path: Path) -> None:
        if path.suffix.lower() not in PLOT_SUFFIXES:
            raise BadInputError(
                f"{path}: the plot file name must end in {', '.join(PLOT_SUFFIXES)}, "
                f"got {path.suffix!r}"
            )
        self.path = expand_user_path(path)

    def save_figure(self, figure: Figure) -> None:
        image_buffer = io.BytesIO()
        figure.savefig(image_buffer, format=self.path.suffix.lower()[1:], dpi=110)
        write_atomically(self.path, image_buffer.getvalue())
