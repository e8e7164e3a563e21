from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from bench.api.audit import create_dataset_setting, load_dataset_and_task
from bench.api.options import KeyValueOptions, format_overrides
from bench.api.output_paths import validate_output_directory
from bench.errors import BadInputError
from bench.files import expand_user_path
from bench.litert.model_file import TfliteFile
from bench.reporting.report_writer import write_reports
from bench.results.results import Results
from bench.runner.provenance import format_command
from bench.runner.run import run_suite
from bench.runner.session import Session
from bench.suite.load import SuiteFile, build_suite_file
from bench.suite.yaml_source import YamlSource

DEFAULT_OUTPUT_DIRECTORY = Path("reports", "evaluate")
_ORIGIN = "bench evaluate"


def evaluate(
    *paths: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    label_map: str | Path | Mapping[str, str | Sequence[str]] | None = None,
    conditions: str | Sequence[Mapping[str, object]] | None = None,
    labels: str | Path | Sequence[str] | None = None,
    sample_rate: int | None = None,
    output: str | int | None = None,
    activation: str | None = None,
    audio_length: float | None = None,
    task: str | None = None,
    group_by: str | None = None,
    label_column: str | None = None,
    set: KeyValueOptions = (),
    jobs: int | None = None,
) -> Results:
    """Score finished files on all of a dataset, write the reports, and return the results.

    `paths` are the `.tflite` files, singly or in a list, followed by the dataset. A row's id is its
    file's stem. `label_map`, `labels`, `sample_rate`, `output`, `activation` and `audio_length`
    describe a file. Beside other files, they do not apply to bench's own exports. `set` overrides
    other suite settings, such as `budgets`. Test clips that a file was trained on are left out.
    """
    arguments = [item for p in paths for item in ([p] if isinstance(p, str | Path) else p)]
    if len(arguments) < 2 or Path(arguments[-1]).suffix.lower() == ".tflite":
        raise BadInputError("expected one or more .tflite files, and then a dataset")
    *model_arguments, dataset = arguments
    model_paths = list(map(expand_user_path, model_arguments))
    is_export = [bool(TfliteFile.read(path).metadata.provenance) for path in model_paths]
    file_options = _drop_unset_options(
        label_map=label_map,
        labels=labels,
        sample_rate=sample_rate,
        output=output,
        activation=activation,
        audio_length=audio_length,
    )
    dataset_setting = create_dataset_setting(dataset, group_by, label_column)
    document = {
        "name": "evaluate",
        "task": task or load_dataset_and_task(dataset_setting, None)[1],
        "dataset": dataset_setting.model_dump(exclude_defaults=True),
        "split": "all",
        "model": [
            {"tflite": str(path), "name": str(index)}
            | ({} if is_export[index] and not all(is_export) else file_options)
            for index, path in enumerate(model_paths)
        ],
        **_drop_unset_options(conditions=conditions),
    }
    overrides = format_overrides(set)
    source = YamlSource(
        _ORIGIN, document, options={(key,): _ORIGIN for key in (*document, "matrix")}
    )
    suite_file = _name_models(build_suite_file(source, Path(), overrides), model_paths)
    command_options = file_options | _drop_unset_options(
        conditions=conditions, task=task, group_by=group_by, label_column=label_column
    )
    command = format_command("evaluate", arguments, command_options, overrides)
    output_directory = DEFAULT_OUTPUT_DIRECTORY if out is None else expand_user_path(out)
    validate_output_directory(output_directory)
    session = Session(suite_file, max_workers=jobs)
    return run_suite(session, command, output_directory, False, write_reports)


def _drop_unset_options(**options: object) -> dict[str, object]:
    return {
        key: str(value) if isinstance(value, Path) else value
        for key, value in options.items()
        if value is not None
    }


def _name_models(suite_file: SuiteFile, paths: list[Path]) -> SuiteFile:
    """Name each model after its stem, in its own letter case, which `name` would not keep.

    Equal stems are preceded by as many directories as distinguish them.
    """
    suite = suite_file.suite
    if len(suite.matrix.model) != len(paths):
        raise BadInputError("--set cannot replace `model`: pass the files as arguments")
    part_lists = [path.absolute().with_suffix("").parts[1:] for path in paths]
    models = []
    for setting, parts in zip(suite.matrix.model, part_lists, strict=True):
        if part_lists.count(parts) > 1:
            raise BadInputError(f"{setting.tflite}: the file is listed twice")
        others = [other for other in part_lists if other != parts]
        depth = next(
            depth
            for depth in range(1, len(parts) + 2)
            if all(other[-depth:] != parts[-depth:] for other in others)
        )
        models.append(setting.model_copy(update={"name": "/".join(parts[-depth:])}))
    matrix = suite.matrix.model_copy(update={"model": models})
    return replace(suite_file, suite=suite.model_copy(update={"matrix": matrix}))
