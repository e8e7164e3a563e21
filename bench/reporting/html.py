"""Render blocks as a self-contained HTML page that makes no network requests."""

import base64
from collections.abc import Callable, Iterable, Mapping
from functools import cache

import jinja2

from bench.reporting.document import Block, Chart


@cache
def _load_page_template() -> jinja2.Template:
    loader = jinja2.PackageLoader("bench.reporting")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["type_name"] = lambda block: type(block).__name__
    return environment.get_template("page.html")


def encode_data_url(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def render_html_page(
    title: str,
    blocks: Iterable[Block],
    render_svg: Callable[[Chart], bytes],
    audio_by_key: Mapping[str, bytes],
) -> str:
    """`audio_by_key` maps each `TableCell.audio_key` to MP3 data, which is embedded in the page."""
    return _load_page_template().render(
        title=title,
        blocks=blocks,
        get_image_url=lambda chart: encode_data_url(render_svg(chart), "image/svg+xml"),
        audio_urls={key: encode_data_url(mp3, "audio/mpeg") for key, mp3 in audio_by_key.items()},
    )
