"""The HTML pages of `bench discover`: playable examples of each cluster, or of the best matches."""

from dataclasses import dataclass

from bench.clock import format_clock_time
from bench.reporting.charts import render_chart_svg
from bench.reporting.document import (
    Block,
    Chart,
    ChartGroup,
    Heading,
    Paragraph,
    ReportTable,
    TableCell,
    create_number_cell,
)
from bench.reporting.html import render_html_page

_AUDIO_NOTICE = Paragraph(
    "This page holds audio, made louder. Share it as you would the recordings."
)


@dataclass(frozen=True)
class ClusterExample:
    file: str
    start_seconds: float
    # Position relative to the cluster's centre: "centre", "halfway", "edge", or "" if it is small.
    cluster_region: str
    mp3: bytes


@dataclass(frozen=True)
class ClusterSummary:
    window_count: int
    level_dbfs: float
    examples: list[ClusterExample]


@dataclass(frozen=True)
class SimilarWindow:
    file: str
    start_seconds: float
    level_dbfs: float
    # The cosine similarity to `example`, which is the name of the nearest example.
    similarity: float
    example: str
    mp3: bytes


def render_similarity_page(summary: str, matches: list[SimilarWindow]) -> str:
    title = "Sounds like your examples"
    table_rows: list[list[str | TableCell]] = [
        [
            create_number_cell(rank, ".0f"),
            TableCell(match.file, audio_key=str(rank)),
            format_clock_time(match.start_seconds),
            create_number_cell(match.similarity, ".2f"),
            create_number_cell(match.level_dbfs, ".0f"),
            match.example,
        ]
        for rank, match in enumerate(matches, 1)
    ]
    blocks: list[Block] = [
        Heading(1, title),
        Paragraph(summary),
        Paragraph(
            "Listen from the top, and fill in the label column of manifest.csv, which is in the "
            "same order. Rows without a label are left out. The first rows are only the nearest "
            "windows: the sound may not be in the recordings at all."
        ),
        _AUDIO_NOTICE,
        ReportTable(["Rank", "Listen", "At", "Similarity", "dBFS", "Example"], table_rows),
    ]
    audio_by_key = {str(rank): match.mp3 for rank, match in enumerate(matches, 1)}
    return render_html_page(title, blocks, render_chart_svg, audio_by_key)


def render_discovery_page(
    summary: str,
    clusters: list[ClusterSummary],
    points: list[list[int]],
    cluster_indices: list[int],
) -> str:
    """Render the page as self-contained HTML.

    `points` holds t-SNE coordinates with shape `[2, window_count]`, and `cluster_indices` holds
    each plotted window's index in `clusters`.
    """
    cluster_names = [f"cluster {cluster_number}" for cluster_number in range(1, len(clusters) + 1)]
    scatter_arguments = {
        "points": points,
        "group_indices": cluster_indices,
        "group_names": cluster_names,
        "title": "t-SNE, by cluster",
    }
    blocks: list[Block] = [
        Heading(1, "Sounds in your recordings"),
        Paragraph(summary),
        Paragraph(
            "Listen to each cluster, and fill in the label column of manifest.csv. Rows without a "
            "label are left out. A cluster can hold several sounds: its edge shows that first. "
            "Then run: bench init manifest.csv"
        ),
        _AUDIO_NOTICE,
        ChartGroup([Chart("A map of the windows", "scatter", dict(scatter_arguments))]),
    ]
    audio_by_key: dict[str, bytes] = {}
    for name, cluster in zip(cluster_names, clusters, strict=True):
        table_rows: list[list[str | TableCell]] = []
        for example in cluster.examples:
            audio_cell = TableCell(example.file, audio_key=str(len(audio_by_key)))
            table_rows.append(
                [
                    audio_cell,
                    format_clock_time(example.start_seconds),
                    example.cluster_region,
                ]
            )
            audio_by_key[str(len(audio_by_key))] = example.mp3
        blocks += [
            Heading(2, name.capitalize()),
            Paragraph(
                f"{cluster.window_count:,} windows, typically at {cluster.level_dbfs:.0f} dBFS."
            ),
            ReportTable(["Listen", "At", "In the cluster"], table_rows),
        ]
    return render_html_page("Sounds in your recordings", blocks, render_chart_svg, audio_by_key)
