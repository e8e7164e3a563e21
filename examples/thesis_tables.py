"""Prints the tables of docs/thesis.md from the published results.

It requires ESC-50's clip list. It is also an example of a custom analysis of results files.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bench.data.load import load_dataset
from bench.data.splits import create_split
from bench.metrics.registry import METRICS
from bench.results.comparison import RowComparison
from bench.results.learning_curves import build_learning_curve
from bench.results.results import Results, read_results
from bench.results.schema import Row
from bench.results.statistics import (
    Interval,
    compute_paired_interval,
)
from bench.suite.schema import matches_filter
from bench.suite.settings import DatasetSetting, SplitSetting

PUBLISHED_DIRECTORY = Path(__file__).parents[1] / "reports/published"
DATASET_TITLES = {"esc50": "ESC-50", "nbac": "NBAC"}
ACCURACY = METRICS["accuracy"]
TableRows = Iterator[list[str]]


def select_rows(results: Results, **where: object) -> list[Row]:
    where["precision"] = "float32"
    return [row for row in results.rows if where.items() <= row.axes.items()]


def format_difference(difference: float, interval: Interval | None) -> str:
    assert interval
    return "{} ({} to {})".format(*map(ACCURACY.format_difference, (difference, *interval)))


def build_accuracy_table(results: Results) -> TableRows:
    """Tabulate measured and published accuracy, in bold where they differ by over 8 points."""
    yield ["Model", "5 s", "Published", "2 s by window", "Published", "2 s by clip"]
    for row_5s in select_rows(results, audio_length=5):
        variant = row_5s.head or (
            row_5s.init if row_5s.model == "mobilenet_v1" else row_5s.frontend
        )
        matching_axes = {axis: row_5s.axes[axis] for axis in ("model", "init", "frontend")}
        rows_2s, table_row = (
            select_rows(results, audio_length=2, **matching_axes),
            [f"`{row_5s.model}`, {variant}"],
        )
        for row in (row_5s, *rows_2s):
            reference = next(
                reference
                for reference in results.references
                if matches_filter(reference.where, row.axes)
            )
            measured = getattr(row, reference.measure)
            emphasis = "**" * (abs(measured - reference.accuracy) > 0.08)
            table_row += [
                f"{emphasis}{100 * measured:.1f}{emphasis}",
                f"{100 * reference.accuracy:.1f}",
            ]
        yield [*table_row, *[f"{100 * row.accuracy:.1f}" for row in rows_2s], "", "", ""][:6]


def build_effects_table(results_by_title: dict[str, Results]) -> TableRows:
    """Tabulate mean accuracy differences over the row pairs that differ in only one axis."""
    contrasts = {
        "5 s over 2 s, by clip": ("audio_length", 5, 2),
        "`dw` over `cnn`": ("model", "dw", "cnn"),
        "ImageNet over random weights": ("init", "imagenet", "random"),
    }
    yield ["Points", *results_by_title]
    for title, (axis, tested_value, reference_value) in contrasts.items():
        table_row = [title]
        for results in results_by_title.values():
            fixed_axes = {"model", "audio_length", "init", "frontend", "head"} - {axis}
            pairs = [
                (row, reference_row)
                for row in select_rows(results, **{axis: tested_value})
                for reference_row in select_rows(
                    results,
                    **{axis: reference_value},
                    **{name: row.axes[name] for name in fixed_axes},
                )
                if row.model in ("cnn", "dw", "mobilenet_v1")
            ]
            if not pairs:
                table_row.append("")
                continue
            mean_difference = np.mean(
                [row.accuracy - reference_row.accuracy for row, reference_row in pairs]
            )
            table_row.append(
                format_difference(
                    mean_difference,
                    RowComparison(results, results.rows).compute_difference_interval(pairs),
                )
            )
        yield table_row


def build_leakage_table(
    random_split_results: Results, fold_results: dict[str, Results]
) -> TableRows:
    """Compare accuracy on the random split's test clips with their cross-validated accuracy."""
    dataset = load_dataset(DatasetSetting(name="esc50"), Path())
    split = create_split(dataset, SplitSetting(kind="thesis"))
    in_training_mask = np.isin(split.recording_ids, split.recording_ids[split.folds[0].train])
    leaked_clip_names = {
        clip.name
        for clip, is_in_training in zip(dataset.clips, in_training_mask, strict=True)
        if is_in_training
    }
    yield ["Points", "All test clips", "Recording also in training", "Others", "Difference"]
    for row in random_split_results.rows:
        [reference_row] = select_rows(fold_results[row.dataset], model=row.model, audio_length=5)
        split_predictions = random_split_results.predictions[row.id]
        fold_predictions = (
            fold_results[row.dataset].predictions[reference_row.id].set_index("clip", drop=False)
        )
        fold_predictions = fold_predictions.loc[split_predictions["clip"]].assign(
            recording=split_predictions["recording"].to_numpy()
        )
        clip_differences = (split_predictions["predicted"] == split_predictions["label"]).to_numpy(
            float
        )
        clip_differences = clip_differences - (
            fold_predictions["predicted"] == fold_predictions["label"]
        ).to_numpy(float)
        table_row = [
            format_difference(
                clip_differences.mean(),
                compute_paired_interval(split_predictions, fold_predictions, ACCURACY),
            ),
            "",
            "",
            "",
        ]
        if row.dataset == "esc50":
            leaked_mask = split_predictions["clip"].isin(leaked_clip_names).to_numpy()
            masks = leaked_mask, ~leaked_mask
            means = [clip_differences[mask].mean() for mask in masks]
            intervals = [
                compute_paired_interval(split_predictions[mask], fold_predictions[mask], ACCURACY)
                for mask in masks
            ]
            # The two subsets have disjoint recordings, so their half-widths add in quadrature.
            gap, half_width = means[0] - means[1], np.hypot(*np.ptp(intervals, axis=1)) / 2
            table_row[1:] = [
                *map(format_difference, means, intervals, strict=True),
                format_difference(gap, (gap - half_width, gap + half_width)),
            ]
        yield [f"{DATASET_TITLES[row.dataset]}, `{row.model}`", *table_row]


def build_sample_size_table(results: Results) -> TableRows:
    yield ["Points from 20 clips a class to 32", *DATASET_TITLES.values()]
    for model in ("mobilenet_v1", "yamnet", "mn04"):
        table_row = [f"`{model}`"]
        for dataset in DATASET_TITLES:
            curve_rows = select_rows(results, model=model, dataset=dataset)
            comparison = RowComparison(results, curve_rows)
            *_, row_20_clips, row_32_clips = build_learning_curve(comparison, curve_rows).rows
            difference = row_32_clips.accuracy - row_20_clips.accuracy
            table_row.append(
                format_difference(
                    difference,
                    comparison.compute_difference_interval([(row_32_clips, row_20_clips)]),
                )
            )
        yield table_row


def render_tables() -> Iterator[str]:
    thesis_results, fold_results = (
        {name: read_results(PUBLISHED_DIRECTORY / f"{prefix}{name}") for name in DATASET_TITLES}
        for prefix in ("thesis_", "")
    )
    results_by_title = {
        f"{DATASET_TITLES[name]}, the thesis's way": thesis_results[name] for name in DATASET_TITLES
    }
    results_by_title |= {
        f"{DATASET_TITLES[name]}, folds and `fast`": fold_results[name] for name in DATASET_TITLES
    }
    for header, *table_rows in (
        *map(build_accuracy_table, thesis_results.values()),
        build_effects_table(results_by_title),
        build_leakage_table(read_results(PUBLISHED_DIRECTORY / "random_split"), fold_results),
        build_sample_size_table(read_results(PUBLISHED_DIRECTORY / "sample_size")),
    ):
        separator = f"|{'---|' * len(header)}"
        header_line, *body_lines = (
            f"| {' | '.join(table_row)} |" for table_row in (header, *table_rows)
        )
        yield "\n".join([header_line, separator, *body_lines])


if __name__ == "__main__":
    print(*render_tables(), sep="\n\n")
