from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

from bench.api.options import resolve_single_model
from bench.errors import BadInputError
from bench.files import get_storage_directory
from bench.litert.dcase import meets_dcase_limits
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import get_local_machine
from bench.runner.model_check import create_full_check_job, run_model_checks
from bench.runner.plugin_inspection import inspect_plugins
from bench.runner.store import JobStore
from bench.suite.settings import Precision
from bench.tasks.plan import read_job_json


@dataclass(frozen=True)
class ModelCheckResult:
    passed_steps: list[str]
    # The error of the first failed step. Later steps were not run.
    error: str | None
    # Complexity metrics by exported precision, with the keys of a results row.
    costs: dict[str, dict[str, Any]]


def check_model(
    model: str, *, audio_length: float = 5, classes: int = 50, weights: str | Path | None = None
) -> ModelCheckResult:
    """Build, train and export a model on synthetic audio. This executes the model's code.

    `model` is `file.py:function`, or the name of an installed model. `audio_length` is the window
    in seconds, and `classes` is the class count of the head.
    """
    if not 2 <= classes <= 2000:
        raise BadInputError(f"classes must be in the range [2, 2000], got {classes}")
    trainable_model = resolve_single_model(model, audio_length, weights)
    store = JobStore(get_storage_directory("cache"))
    with JobScheduler(store, get_local_machine(), max_workers=1) as scheduler:
        trainable_model = inspect_plugins(trainable_model, scheduler.pools[0])
        job = create_full_check_job(trainable_model, get_args(get_args(Precision)[0]), classes)
        [error] = run_model_checks(scheduler, [job])
    if not store.has_outputs(job):
        return ModelCheckResult([], error, {})
    result = read_job_json(store, job, "check.json")
    for cost in result["costs"].values():
        cost["dcase"] = meets_dcase_limits(cost, audio_length)
    return ModelCheckResult(result["passed"], result["problem"], result["costs"])
