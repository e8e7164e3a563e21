"""Report of a clustering study: cluster metrics, embedding projections and open-set detection."""

from collections.abc import Iterator
from typing import Any

from bench.reporting.document import (
    Block,
    BulletList,
    Chart,
    ChartGroup,
    CollapsibleSection,
    Heading,
    Paragraph,
    ReportTable,
    create_number_cell,
)
from bench.reporting.studies.common import (
    LABEL_TUNED_NOTE,
    CellsByHeader,
    build_accuracy_cells,
    create_study_section,
    get_study_details,
    group_into_series,
)
from bench.reporting.tables import build_metric_cells
from bench.results.comparison import RowComparison
from bench.results.schema import Row

PROTOCOL = (
    "No method is shown a label, and its settings are fixed beforehand. Matched accuracy pairs "
    "clusters with classes one to one, and stands as each row's accuracy. Purity lets several "
    "clusters count as one class, so it is never lower. An unknown sound's distance is the mean "
    "cosine distance to its five nearest training clips, and its confidence is that of a linear "
    "head. Neither has seen its class."
)
PROJECTION_LABELS = {"tsne": "t-SNE", "pca": "PCA"}
MIN_OPAQUE_CONFIDENCE = 0.8
MAX_PLOTTED_UNKNOWN_CLASSES = 3


def build_findings(comparison: RowComparison) -> Iterator[Block]:
    best_row = comparison.ranked_rows[0]
    score_text = f"{best_row.matched_accuracy or 0:.1%} of the clips matched one to one"
    items = [
        Paragraph(
            f"{best_row.id}{f', {LABEL_TUNED_NOTE},' * bool(best_row.saw_labels)} "
            f"has {score_text}.",
            "Best:",
        )
    ]
    for name, [row, *_] in _group_rows_by_encoder(comparison).items():
        if row.unknown_auroc is not None:
            text = (
                f"distance flags unknown sounds with an AUROC of {row.unknown_auroc:.3f}, and low "
                f"confidence with {row.confidence_auroc:.3f}. A threshold of {row.threshold:g} "
                f"lets through {row.unknown_let_through:.0%} of them, and "
                f"{row.known_let_through:.0%} of the known sounds."
            )
            items.append(Paragraph(text, f"{name}:"))
    yield BulletList(items)


def _group_rows_by_encoder(comparison: RowComparison) -> dict[str, list[Row]]:
    """Group the rows by encoder, each group in descending order of the suite's metric."""
    return group_into_series(comparison.ranked_rows, "method", "clusters", "neighbours")


def build_columns(comparison: RowComparison) -> dict[str, CellsByHeader]:
    return {
        row.id: {
            **build_accuracy_cells(comparison, row, "Matched accuracy"),
            **build_metric_cells(
                row, "purity", "nmi", "matched_accuracy_with_new", "unknown_auroc"
            ),
        }
        for row in comparison.ranked_rows
    }


def build_plots(comparison: RowComparison) -> Iterator[Block]:
    for name, rows in _group_rows_by_encoder(comparison).items():
        if not (study := get_study_details(comparison, rows[0])):
            continue
        yield Heading(2, f"The feature space of {name}")
        projections = study["map"]
        group_arguments = {"group_indices": projections["labels"], "group_names": study["names"]}
        yield ChartGroup(
            [
                _build_projection_chart(projections, method, "by class", group_arguments)
                for method in PROJECTION_LABELS
            ]
        )
        yield ChartGroup(
            [Chart("Sample clips and their neighbours", "neighbours", study["neighbours"])]
        )
        for row in rows:
            yield CollapsibleSection(
                f"The clusters of {row.id}",
                list(_build_cluster_blocks(get_study_details(comparison, row))),
            )
        if study["unknown"]:
            yield Heading(3, "Unknown sounds")
            yield from _build_open_set_blocks(study, rows[0])


def _build_projection_chart(
    projections: dict[str, Any], method: str, subtitle: str, arguments: dict[str, Any]
) -> Chart:
    title = f"{PROJECTION_LABELS[method]}, {subtitle}"
    return Chart(title, "scatter", {"points": projections[method], "title": title, **arguments})


def _build_cluster_blocks(study: dict[str, Any]) -> Iterator[Block]:
    projections, contingency, class_names = study["map"], study["contingency"], study["names"]
    cluster_names = [
        f"cluster {cluster_number}" for cluster_number in range(1, len(contingency) + 1)
    ]
    translucent = [confidence < MIN_OPAQUE_CONFIDENCE for confidence in projections["confidence"]]
    subtitle = "by cluster" + f" (faint below a confidence of {MIN_OPAQUE_CONFIDENCE})" * any(
        translucent
    )
    group_arguments = {
        "group_indices": projections["clusters"],
        "group_names": cluster_names,
        "translucent": translucent,
    }
    class_bar_arguments = {
        "bar_labels": class_names,
        "segment_labels": cluster_names,
        "counts": list(zip(*contingency, strict=True)),
    }
    cluster_bar_arguments = {
        "bar_labels": cluster_names,
        "segment_labels": class_names,
        "counts": contingency,
    }
    yield ChartGroup(
        [
            _build_projection_chart(projections, "tsne", subtitle, group_arguments),
            Chart(
                "Clusters by class",
                "stacked",
                {**class_bar_arguments, "title": "clusters by class"},
            ),
            Chart(
                "Classes by cluster",
                "stacked",
                {**cluster_bar_arguments, "title": "classes by cluster"},
            ),
        ]
    )


def _build_open_set_blocks(study: dict[str, Any], row: Row) -> Iterator[Block]:
    metrics_by_ascending_auroc = sorted(
        study["unknown"].items(), key=lambda item: item[1]["unknown_auroc"]
    )
    acceptance_header = f"Let through at {row.threshold:g}"
    yield ReportTable(
        [
            "Unknown",
            "AUROC, distance",
            "AUROC, confidence",
            acceptance_header,
            "In its own cluster",
            "Nearest",
        ],
        [
            [
                name,
                *(
                    create_number_cell(metrics[key], ".3f")
                    for key in ("unknown_auroc", "confidence_auroc")
                ),
                *(
                    create_number_cell(metrics[key], ".0%")
                    for key in ("unknown_let_through", "own_cluster")
                ),
                ", ".join(f"{label} {fraction:.0%}" for label, fraction in metrics["nearest"]),
            ]
            for name, metrics in metrics_by_ascending_auroc
        ],
    )
    yield Paragraph(f"The clusters are those of {row.id}, with the unknown sounds among the clips.")
    charts, projections = [], study["map"]
    for name, _ in metrics_by_ascending_auroc[:MAX_PLOTTED_UNKNOWN_CLASSES]:
        known_mask = [study["names"][label] != name for label in projections["labels"]]
        group_arguments = {
            "group_indices": list(map(int, known_mask)),
            "group_names": [name, "known"],
            "translucent": known_mask,
        }
        charts += [
            _build_projection_chart(
                projections, method, "where the unknown sounds fall", group_arguments
            )
            for method in PROJECTION_LABELS
        ]
    yield CollapsibleSection("Where the hardest to flag fall in the plots", [ChartGroup(charts)])


SECTION = create_study_section(
    protocol=PROTOCOL,
    caption="clustering metrics",
    build_findings=build_findings,
    build_columns=build_columns,
    build_plots=build_plots,
)
