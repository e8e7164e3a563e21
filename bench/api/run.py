from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

from bench.api.audio_previews import encode_misclassified_clips
from bench.api.options import KeyValueOptions, format_overrides, open_session
from bench.data.label_sets import assign_strata
from bench.data.load import is_download_required
from bench.data.splits import create_split
from bench.errors import BadInputError
from bench.files import compute_json_digest, expand_user_path
from bench.reporting.document import Block, Paragraph, ReportTable
from bench.reporting.report_writer import write_reports
from bench.results.directory_layout import sanitise_file_name
from bench.results.results import Results, read_results
from bench.runner.container import (
    build_container_command,
    ensure_image,
    find_container_engine,
    run_container,
)
from bench.runner.dask_executor import DaskExecutor
from bench.runner.errors import RunError
from bench.runner.provenance import format_run_command
from bench.runner.run import run_suite
from bench.runner.session import Session
from bench.suite.schema import AXES
from bench.suite.settings import format_setting_value


def run(
    suite: str | Path,
    *,
    out: str | Path | None = None,
    only: KeyValueOptions = (),
    set: KeyValueOptions = (),
    jobs: int | None = None,
    fresh: bool = False,
    audio: bool = False,
    container: bool = False,
    scheduler: str | None = None,
) -> Results:
    """Run a suite, write its reports, and return its results. A failed cell gives a failed row.

    `only={"model": "dw"}` filters the matrix, and `set={"recipe.epochs": 5}` overrides settings.
    `fresh` ignores cached training. `audio` embeds each row's most confident misclassifications
    in the page. `container` runs the suite in bench's image, and `scheduler` runs it on the Dask
    cluster at that address.
    """
    session, output_directory = _prepare_run(suite, out, only, set, jobs, container, scheduler)
    if container:
        exit_status = _execute_in_container(
            session, str(suite), set, output_directory, fresh, audio, quiet=True
        )
        if exit_status == 2:
            raise BadInputError(
                "The container rejected the input (exit status 2). See the error above."
            )
        if exit_status == 0 or (exit_status == 1 and _has_failed_rows(output_directory)):
            return read_results(output_directory)
        raise RunError(f"The container exited with status {exit_status}. See the error above.")
    command_line = format_run_command(str(suite), format_overrides(set))
    with DaskExecutor(scheduler) if scheduler else nullcontext() as session.dask_executor:
        results = run_suite(session, command_line, output_directory, fresh, write_reports)
    if audio:
        dataset_settings = session.suite_file.suite.matrix.dataset
        write_reports(
            results,
            output_directory,
            encode_misclassified_clips(results, dataset_settings, session.suite_file.directory),
        )
    return results


def run_in_container(
    suite: str,
    *,
    out: Path | None,
    only: KeyValueOptions,
    set: KeyValueOptions,
    jobs: int | None,
    fresh: bool,
    audio: bool,
    scheduler: str | None,
) -> int:
    """Run `bench run` in the container, pass its output through, and return its exit status."""
    session, output_directory = _prepare_run(suite, out, only, set, jobs, True, scheduler)
    return _execute_in_container(session, suite, set, output_directory, fresh, audio, quiet=False)


def _prepare_run(
    suite: str | Path,
    out: str | Path | None,
    only: KeyValueOptions,
    set: KeyValueOptions,
    jobs: int | None,
    container: bool,
    scheduler: str | None,
) -> tuple[Session, Path]:
    if container and scheduler:
        raise BadInputError("--container has no network, so it cannot reach a --scheduler")
    session, overrides = open_session(suite, only, set, jobs), format_overrides(set)
    directory_name = sanitise_file_name(session.suite_file.suite.name) + (
        f"-{compute_json_digest(overrides)[:6]}" if overrides else ""
    )
    output_directory = Path("reports", directory_name) if out is None else expand_user_path(out)
    if output_directory.exists() and not output_directory.is_dir():
        raise BadInputError(f"{output_directory}: the output path is a file, expected a directory")
    return session, output_directory


def _execute_in_container(
    session: Session,
    suite: str,
    set: KeyValueOptions,
    output_directory: Path,
    fresh: bool,
    audio: bool,
    quiet: bool,
) -> int:
    engine, input_paths, absolute_directory = (
        find_container_engine(),
        session.list_input_paths(),
        output_directory.resolve(),
    )
    arguments = ["run", str(session.suite_file.path or suite), f"--out={absolute_directory}"]
    arguments += [f"--only={option}" for option in session.only]
    arguments += [f"--set={option}" for option in format_overrides(set)]
    arguments += [f"--jobs={session.max_workers}"] * bool(session.max_workers)
    arguments += ["--fresh"] * fresh + ["--audio"] * audio
    image_tag = ensure_image(engine)
    return run_container(
        build_container_command(engine, image_tag, arguments, input_paths, absolute_directory),
        quiet,
    )


def _has_failed_rows(output_directory: Path) -> bool:
    rows = (
        read_results(output_directory).rows if (output_directory / "results.json").exists() else []
    )
    return {"failed"} <= {row.status for row in rows} <= {"failed", "ok", "stale"}


def preview_run(
    suite: str | Path, only: KeyValueOptions = (), set: KeyValueOptions = ()
) -> Iterator[Block]:
    """Describe a run's cells, splits and downloads without decoding, downloading or training."""
    session = open_session(suite, only, set, None)
    cell_axes = [cell.axes for cell in session.cells]
    axes = [axis for axis in ("id", *AXES) if any(cell[axis] is not None for cell in cell_axes)]
    yield ReportTable(
        axes,
        [
            ["" if cell[axis] is None else format_setting_value(cell[axis]) for axis in axes]
            for cell in cell_axes
        ],
    )
    yield Paragraph(
        f"{len(cell_axes)} cells, each with seeds "
        f"{format_setting_value(session.suite_file.suite.seeds)}."
    )
    for cell in {(cell.dataset.label, cell.split.label): cell for cell in session.cells}.values():
        if is_download_required(cell.dataset):
            yield Paragraph(f"{cell.dataset.name} would be downloaded.")
            continue
        dataset = session.load_dataset(cell.dataset)
        classes, unit = [*dataset.target_counts] or dataset.classes, "clips"
        if any(clip.events for clip in dataset.clips):
            unit, rule = "recordings", "The folds depend on their durations."
        elif dataset.target_counts:
            rule = create_split(assign_strata(dataset, cell.split.count), cell.split).rule
        else:
            rule = create_split(
                dataset, cell.split, needs_training=any(c.init for c in session.all_cells)
            ).rule
        class_list = ", ".join(classes[:15]) + ", ..." * (len(classes) > 15)
        yield Paragraph(
            f"{dataset.name}: {len(dataset.clips):,} {unit} in {len(classes)} classes "
            f"({class_list}). {rule}"
        )
    for file_name in sorted(
        {weights.file_name for weights in session.weights if not weights.path.exists()}
    ):
        yield Paragraph(f"{file_name} would be downloaded.")
