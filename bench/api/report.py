import logging
from dataclasses import replace
from pathlib import Path

from bench.errors import BadInputError
from bench.files import expand_user_path, write_atomically
from bench.reporting.latex import render_latex_tables
from bench.reporting.report_writer import write_reports
from bench.results.directory_layout import back_up_results, get_relative_model_path
from bench.results.merge import merge_results
from bench.results.results import Results, read_results, write_results
from bench.results.schema import Row
from bench.suite.settings import DatasetSetting

logger = logging.getLogger("bench")


def report(
    *results: str | Path,
    out: str | Path | None = None,
    latex: bool = False,
    audio: bool = False,
    audio_from: str | Path = ".",
) -> Results:
    """Regenerate the reports. Several results are merged, by default into `reports/merged`.

    `latex` adds the pivot tables as `tables.tex`. `audio` embeds the most confident
    misclassifications in the page, resolving the suite's dataset paths against `audio_from`.
    """
    if not results:
        raise BadInputError("results must contain at least one path")
    input_results = [read_results(expand_user_path(path)) for path in results]
    merged_results, model_paths = merge_results(input_results)
    output_directory = expand_user_path(
        out or (input_results[0].folder if len(input_results) == 1 else None) or "reports/merged"
    )
    if output_directory.exists() and not output_directory.is_dir():
        raise BadInputError(f"{output_directory}: the output path is a file, expected a directory")
    if ids_without_predictions := {
        row.id for row in merged_results.rows if row.status == "ok"
    } - set(merged_results.predictions):
        logger.warning(
            "%d rows are missing from predictions.csv, so they have no error analysis or intervals",
            len(ids_without_predictions),
        )
    audio_by_key = (
        _load_audio_previews(merged_results, expand_user_path(audio_from)) if audio else {}
    )
    if (
        len(input_results) > 1
        or output_directory.resolve() != Path(input_results[0].folder or "").resolve()
    ):
        merged_results = _copy_results(merged_results, model_paths, output_directory)
    write_reports(merged_results, output_directory, audio_by_key)
    if latex:
        write_atomically(output_directory / "tables.tex", render_latex_tables(merged_results))
    return replace(merged_results, folder=output_directory)


def _load_audio_previews(merged_results: Results, base_directory: Path) -> dict[str, bytes]:
    from bench.api.audio_previews import encode_misclassified_clips

    dataset_entries = [
        entry
        for part in merged_results.split_by_suite()
        for entry in part.suite["matrix"]["dataset"]
    ]
    return encode_misclassified_clips(
        merged_results,
        [DatasetSetting.model_validate(entry) for entry in dataset_entries],
        base_directory,
    )


def _copy_results(
    merged_results: Results, model_paths: dict[str, Path], output_directory: Path
) -> Results:
    """Copy the results and their models to `output_directory`, backing up any other results."""
    model_bytes_by_id = {
        row_id: path.read_bytes() for row_id, path in model_paths.items() if path.is_file()
    }
    if (output_directory / "results.json").exists() and not _is_subset_of_rows(
        output_directory, merged_results.rows
    ):
        logger.warning(
            "The directory's previous results were backed up to %s",
            back_up_results(output_directory),
        )
    rows = []
    for row in merged_results.rows:
        rows.append(
            row.model_copy(
                update={
                    "tflite": get_relative_model_path(row) if row.id in model_bytes_by_id else None
                }
            )
        )
        if row.id in model_bytes_by_id:
            write_atomically(
                output_directory / get_relative_model_path(row), model_bytes_by_id[row.id]
            )
    merged_results = replace(merged_results, rows=rows)
    write_results(merged_results, output_directory)
    return merged_results


def _is_subset_of_rows(output_directory: Path, rows: list[Row]) -> bool:
    try:
        return {
            (row.id, row.key, row.status)
            for row in read_results(output_directory, rows_only=True).rows
        } <= {(row.id, row.key, row.status) for row in rows}
    except BadInputError:
        return False
