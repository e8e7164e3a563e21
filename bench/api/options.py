"""Options common to several API functions. `only` and `set` are strings or mappings."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from bench.errors import BadInputError
from bench.planning.keras_backend import TrainableModel
from bench.planning.model_catalogue import build_model_catalogue
from bench.planning.model_resolution import resolve_cell_model
from bench.runner.session import Session
from bench.suite.load import SuiteFile, build_suite_file, load_suite
from bench.suite.matrix import Cell, expand_matrix
from bench.suite.settings import ModelSetting
from bench.suite.yaml_source import YamlSource

KeyValueOptions = Mapping[str, object] | Sequence[str]


def format_filters(only: KeyValueOptions) -> list[str]:
    if not isinstance(only, Mapping):
        return _convert_to_list(only)
    values_by_key = {
        key: value if isinstance(value, list | tuple) else [value] for key, value in only.items()
    }
    for key, values in values_by_key.items():
        if not values:
            raise BadInputError(f"only: the list of values for {key} is empty")
    return [f"{key}={value}" for key, values in values_by_key.items() for value in values]


def format_overrides(settings: KeyValueOptions) -> list[str]:
    if not isinstance(settings, Mapping):
        return _convert_to_list(settings)
    return [
        f"{key}={json.dumps(value, default=str, ensure_ascii=False)}"
        for key, value in settings.items()
    ]


def _convert_to_list(options: Sequence[str]) -> list[str]:
    return [options] if isinstance(options, str) else list(options)


def open_session(
    suite: str | Path, only: KeyValueOptions, settings: KeyValueOptions, max_workers: int | None
) -> Session:
    return Session(load_suite(suite, format_overrides(settings)), format_filters(only), max_workers)


def resolve_single_cell(origin: str, **settings: object) -> tuple[SuiteFile, Cell, TrainableModel]:
    """Resolve the first cell of a suite with `settings`, relative to the working directory.

    Error messages give `origin` as their location.
    """
    document = {"name": "one", "dataset": "synthetic", **settings}
    source = YamlSource(origin, document, options={(key,): origin for key in (*document, "matrix")})
    suite_file = build_suite_file(source, Path().absolute())
    catalogue = build_model_catalogue(suite_file)
    cell = expand_matrix(suite_file, catalogue.models)[0]
    model = resolve_cell_model(cell, suite_file, catalogue).keras_model
    if model is None:
        raise BadInputError(f"{origin}: Model Maker trains this model, so bench has no encoder")
    return suite_file, cell, model


def resolve_single_model(
    name: str, audio_length: float, weights: str | Path | None = None, **settings: str
) -> TrainableModel:
    model_setting = {ModelSetting.get_short_form_key(name): name} | (
        {"weights": str(weights)} if weights else {}
    )
    return resolve_single_cell(name, model=model_setting, audio_length=audio_length, **settings)[2]
