"""Expansion of a suite's matrix into cells."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from bench.errors import BadInputError, format_unknown_name
from bench.suite.load import SuiteFile, split_option
from bench.suite.schema import AXES, COMMON_AXES, Matrix, matches_axis_value, matches_filter
from bench.suite.settings import (
    AugmentationSetting,
    DatasetSetting,
    FrontendSetting,
    Head,
    ModelSetting,
    Pooling,
    Precision,
    RecipeSetting,
    Setting,
    SplitSetting,
    format_setting_value,
)
from bench.suite.task_registry import TASK_AXES, TASKS, TaskSpec

MAX_CELLS = 2000
_DEFAULT_ID_AXES = ("model", "audio_length", "init", "precision")
_AXES_FIXED_BY_TFLITE = (
    *("audio_length", "init", "recipe", "frontend", "head", "precision"),
    *("encoder", "teacher", "augmentation"),
)
DEFAULT_TEACHER = ModelSetting(name="mn04")


class ModelTraits(Protocol):
    @property
    def inits(self) -> Sequence[str]:
        """The supported initialisations. The last one is the default."""

    @property
    def pretrained(self) -> Sequence[str]: ...

    @property
    def encoders(self) -> Sequence[str]:
        """The supported encoder modes. The first one is the default."""

    @property
    def frontend(self) -> object:
        """The model's fixed front end, or None if it is configurable."""

    @property
    def has_patches(self) -> bool: ...

    @property
    def precisions(self) -> Sequence[str] | None: ...

    @property
    def has_encoder(self) -> bool: ...

    @property
    def fixed_audio_length(self) -> float | None: ...


@dataclass(frozen=True)
class Cell:
    """The settings of one result row. An axis that does not apply to the model is None."""

    id: str
    dataset: DatasetSetting
    split: SplitSetting
    model: ModelSetting
    audio_length: float | None
    init: str | None
    recipe: RecipeSetting | None
    frontend: FrontendSetting | None
    head: Head | None
    pooling: Pooling
    precision: Precision | None
    encoder: str | None
    teacher: ModelSetting | None
    augmentation: AugmentationSetting | None
    # The values of the task-specific axes.
    study: Mapping[str, Any]

    def get_axis_value(self, axis: str) -> Any:
        return self.study.get(axis) if axis in TASK_AXES else getattr(self, axis)

    @property
    def axes(self) -> dict[str, Any]:
        """The axis values as they are stored in a `Row`."""
        values = {axis: self.get_axis_value(axis) for axis in ("id", *AXES)}
        return {
            axis: value.label if isinstance(value, Setting) else value
            for axis, value in values.items()
        }


def expand_matrix(file: SuiteFile, models: Mapping[str, ModelTraits]) -> list[Cell]:
    """Return a cell for every supported combination of axis values that is not excluded.

    Raises BadInputError if a matrix value is unknown or occurs in no cell, or if there are more
    than `MAX_CELLS` cells.
    """
    task, create_error = TASKS[file.suite.task], file.source.create_error
    matrix = _apply_task_defaults(file)
    for axis in ("model", "teacher"):
        for index, model in enumerate(getattr(matrix, axis) or []):
            if not model.is_finished_file and model.label not in models:
                message = (
                    f"{format_unknown_name(axis, model.name, models)} See `bench list models`."
                )
                raise create_error(["matrix", axis, index], message)
            lacks_encoder = model.is_finished_file or not models[model.label].has_encoder
            if lacks_encoder and (axis == "teacher" or task.is_study):
                consumer = "a student" if axis == "teacher" else "a study"
                message = f"{consumer} needs an encoder, but {model.label} outputs only scores"
                raise create_error(["matrix", axis, index], message)
    inits = list(dict.fromkeys(init for traits in models.values() for init in traits.inits))
    for index, init in enumerate(matrix.init or []):
        if init not in inits:
            raise create_error(["matrix", "init", index], format_unknown_name("init", init, inits))

    products_by_model = [
        list(_generate_axis_options(matrix, task, model, models)) for model in matrix.model
    ]
    products = [options for model_products in products_by_model for options in model_products]
    cell_count = sum(math.prod(map(len, options.values())) for options in products)
    if cell_count > MAX_CELLS:
        raise create_error(
            ["matrix"], f"the matrix has {cell_count:,} cells, and the limit is {MAX_CELLS:,}"
        )
    for index, (model, model_products) in enumerate(
        zip(matrix.model, products_by_model, strict=True)
    ):
        if not model_products:
            message = (
                f'model "{model.label}" is in no cell: '
                f"{_describe_supported_settings(matrix, models[model.label])}"
            )
            raise create_error(["matrix", "model", index], message)
    has_trainable_model = not all(model.is_finished_file for model in matrix.model)
    for index, split in enumerate(matrix.split):
        if split.kind == "all" and has_trainable_model:
            message = (
                "`split: all` leaves no clips to train on, so every model must be a `tflite` file"
            )
            raise create_error(["matrix", "split", index], message)
    optional_axes = "init", "frontend", "head", "encoder", "teacher", "augmentation"
    for axis in (*optional_axes, *["recipe", "precision"] * has_trainable_model):
        for index, value in enumerate(getattr(matrix, axis) or []):
            if not any(value in options[axis] for options in products):
                message = (
                    f'{axis} "{format_setting_value(value)}" is in no cell: '
                    "none of the models supports it"
                )
                raise create_error(["matrix", axis, index], f"{message}. See `bench list models`.")
    cells = [cell for options in products for cell in _generate_cells(matrix, task, options)]
    return _remove_excluded_cells(file, _sort_cells(matrix, task, cells))


def _remove_excluded_cells(file: SuiteFile, cells: list[Cell]) -> list[Cell]:
    excluded_ids: set[str] = set()
    cell_axes = [cell.axes for cell in cells] if file.suite.exclude else []
    for index, axis_filter in enumerate(file.suite.exclude):
        matching_ids = {values["id"] for values in cell_axes if matches_filter(axis_filter, values)}
        excluded_ids |= matching_ids
        if not matching_ids or len(excluded_ids) == len(cells):
            reason = "leaves no cell" if matching_ids else "matches no cell"
            raise file.source.create_error(["exclude", index], f"this `exclude` {reason}")
    return [cell for cell in cells if cell.id not in excluded_ids]


def _apply_task_defaults(file: SuiteFile) -> Matrix:
    """Return the matrix with default values for the task's unset axes.

    Raises BadInputError if the matrix sets an axis of another task or lacks a required axis.
    """
    matrix, task_name, create_error = file.suite.matrix, file.suite.task, file.source.create_error
    task = TASKS[task_name]
    unsupported_axes = {*TASK_AXES, *(() if task.exports_models else ("precision", "pooling"))} - {
        *task.axes
    }
    for axis in sorted(unsupported_axes & matrix.model_fields_set):
        supporting_tasks = " or ".join(name for name in TASKS if axis in TASKS[name].axes)
        hint = (
            f". It is for `task: {supporting_tasks}`"
            if supporting_tasks
            else ", whose rows are not exported"
        )
        raise create_error(
            ["matrix", axis], f"`{axis}` is not a setting of `task: {task_name}`{hint}"
        )
    task_values = {axis: getattr(matrix, axis) or default for axis, default in task.axes.items()}
    for axis in (axis for axis, values in task_values.items() if not values):
        raise create_error(["task"], f"`task: {task_name}` needs `{axis}`")
    for spec in task.axis_specs:
        for index, value in enumerate(task_values[spec.name]):
            if spec.choices and value not in spec.choices:
                message = format_unknown_name(spec.name, value, spec.choices)
                raise create_error(["matrix", spec.name, index], message)
    return matrix.model_copy(
        update=task_values | ({} if task.exports_models else {"precision": [None]})
    )


def _describe_supported_settings(matrix: Matrix, traits: ModelTraits) -> str:
    inits = set(matrix.init or traits.inits[-1:]).intersection(traits.inits)
    if not inits:
        return f"its supported inits are {', '.join(traits.inits)}"
    if traits.precisions and not {*traits.precisions} & {*matrix.precision}:
        return f"it is exported only at {' or '.join(traits.precisions)}"
    if inits == {"distilled"}:
        return "`init: distilled` needs `recipe: fast`, and cannot be federated"
    return f"its encoder can only be {' or '.join(traits.encoders)}"


def select_cells(cells: list[Cell], only: Sequence[str]) -> list[Cell]:
    """Return the cells that match the `--only KEY=VALUE` options in `only`.

    Values of the same key are alternatives. Raises BadInputError if a key or value is unknown,
    or if no cell matches.
    """
    axis_filter: dict[str, list[str]] = {}
    cell_axes = [cell.axes for cell in cells]
    for option in only:
        axis, raw_values = split_option(option, "--only")
        if axis not in cell_axes[0]:
            raise BadInputError(
                f"--only {option}: {format_unknown_name('axis', axis, cell_axes[0])}"
            )
        candidates = list(
            dict.fromkeys(values[axis] for values in cell_axes if values[axis] is not None)
        )
        # A value can contain a comma, as in the id of a class or a file that has one in its name.
        is_single_value = any(matches_axis_value(axis, raw_values, value) for value in candidates)
        for value in [raw_values] if is_single_value else map(str.strip, raw_values.split(",")):
            if not any(matches_axis_value(axis, value, candidate) for candidate in candidates):
                raise BadInputError(
                    f"--only {option}: "
                    f"{format_unknown_name(axis, value, map(format_setting_value, candidates))}"
                )
            axis_filter.setdefault(axis, []).append(value)
    selected_cells = [
        cell
        for cell, values in zip(cells, cell_axes, strict=True)
        if matches_filter(axis_filter, values)
    ]
    if not selected_cells:
        raise BadInputError(f"--only: no cell has {' and '.join(only)}")
    return selected_cells


def _generate_axis_options(
    matrix: Matrix, task: TaskSpec, model: ModelSetting, models: Mapping[str, ModelTraits]
) -> Iterator[dict[str, Sequence[Any]]]:
    """Yield mappings from axis to values, whose Cartesian products are the cells of `model`.

    An axis that does not apply maps to `[None]`.
    """
    options: dict[str, Sequence[Any]] = {
        axis: getattr(matrix, axis) or [None] for axis in (*COMMON_AXES, *task.axes)
    }
    options["model"] = [model]
    if model.is_finished_file:
        yield options | {axis: [None] for axis in _AXES_FIXED_BY_TFLITE}
        return
    traits = models[model.label]
    if traits.fixed_audio_length:
        options["audio_length"] = [traits.fixed_audio_length]
    if traits.precisions:
        options["precision"] = [
            precision
            for precision in options["precision"]
            if precision in (None, *traits.precisions)
        ]
    if not options["precision"]:
        return
    inits = [init for init in traits.inits if task.supports_distillation or init != "distilled"]
    for init in (init for init in matrix.init or inits[-1:] if init in inits):
        is_pretrained, is_distilled = init in traits.pretrained, init == "distilled"
        encoder_modes = [mode for mode in options["encoder"] if mode in (None, *traits.encoders)]
        for encoder_mode in encoder_modes if is_pretrained else [None]:
            is_frozen = is_pretrained and (encoder_mode or traits.encoders[0]) == "frozen"
            for recipe in (
                recipe for recipe in matrix.recipe if not is_distilled or recipe.name == "fast"
            ):
                recipe_head = "embeddings" if recipe.name == "thesis" else "pooled"
                default_heads = [recipe_head if traits.has_encoder else "native"]
                yield options | {
                    "init": [init],
                    "encoder": [encoder_mode],
                    "recipe": [recipe],
                    "teacher": (matrix.teacher or [DEFAULT_TEACHER]) if is_distilled else [None],
                    "augmentation": _select_acoustic_comparison(
                        (matrix.augmentation or []) if traits.has_encoder else []
                    )
                    if is_frozen or is_distilled
                    else options["augmentation"],
                    "frontend": [None]
                    if traits.frontend
                    else matrix.frontend or [FrontendSetting()],
                    "head": ((traits.has_patches and matrix.head) or default_heads)
                    if is_frozen
                    else [None],
                }


def _select_acoustic_comparison(
    augmentations: Sequence[AugmentationSetting],
) -> Sequence[AugmentationSetting | None]:
    """Return the values for a frozen encoder or a student, which take none of the paper's six."""
    if not any(setting.is_acoustic for setting in augmentations):
        return [None]
    return [setting for setting in augmentations if not setting.steps]


def _generate_cells(
    matrix: Matrix, task: TaskSpec, options: dict[str, Sequence[Any]]
) -> Iterator[Cell]:
    required_id_axes = [spec.name for spec in task.axis_specs if spec.is_in_id]
    varied_axes = [
        axis for axis in options if axis in required_id_axes or len(getattr(matrix, axis) or []) > 1
    ]
    for combination in itertools.product(*options.values()):
        values = dict(zip(options, combination, strict=True))
        for spec in task.axis_specs:
            if spec.condition and values[spec.condition[0]] not in spec.condition[1]:
                values[spec.name] = None
        id_axes = dict.fromkeys((*_DEFAULT_ID_AXES, *varied_axes))
        id_parts = [
            _format_id_part(axis, values[axis]) for axis in id_axes if values[axis] is not None
        ]
        study = {axis: values.pop(axis) for axis in task.axes}
        yield Cell("-".join(id_parts), **values, study=study)


def _format_id_part(axis: str, value: object) -> str:
    if axis == "audio_length":
        return f"{format_setting_value(value)}s"
    return (
        f"{axis}={format_setting_value(value)}"
        if isinstance(value, int | float)
        else format_setting_value(value)
    )


def _sort_cells(matrix: Matrix, task: TaskSpec, cells: list[Cell]) -> list[Cell]:
    """Deduplicate `cells` by id, and sort by model, then by each axis's value order in `matrix`."""
    value_indices = {
        axis: {
            format_setting_value(value): index
            for index, value in enumerate(getattr(matrix, axis) or [])
        }
        for axis in ("model", *COMMON_AXES, *task.axes)
    }
    unique_cells = {cell.id: cell for cell in cells}.values()
    return sorted(
        unique_cells,
        key=lambda cell: [
            value_indices[axis].get(format_setting_value(cell.get_axis_value(axis)), 0)
            for axis in value_indices
        ],
    )
