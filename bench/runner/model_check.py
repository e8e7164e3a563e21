"""Validates third-party models in a worker process before any training uses them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bench.planning.keras_backend import TrainableModel
from bench.runner.job_scheduler import JobScheduler
from bench.stages.encoder import CompileEncoderJob
from bench.stages.job import Job
from bench.stages.model_check import ModelCheckJob
from bench.suite.settings import RecipeSetting
from bench.tasks.plan import read_job_json
from bench.training.recipes import resolve_recipe


def create_full_check_job(
    model: TrainableModel, precisions: Iterable[str], class_count: int = 2
) -> ModelCheckJob:
    """Create the job that builds `model`, trains it briefly and exports it at `precisions`."""
    unfrozen_model = replace(
        model, head=None, distilled=False, teacher=None, augmentation=None, is_acoustic=False
    )
    config = replace(
        resolve_recipe(RecipeSetting(), unfrozen_model, 1000, False), probe_initialisation=False
    )
    return ModelCheckJob(
        encoder=model.encoder,
        frontend=model.frontend,
        window_samples=model.window_samples,
        training_config=config,
        class_count=class_count,
        precisions=tuple(precisions),
        estimated_seconds=10,
    )


def create_required_check_job(model: TrainableModel, precisions: Iterable[str]) -> Job | None:
    """Create the job that validates `model`, or return None if it needs no validation."""
    if model.frontend.raw:
        return CompileEncoderJob(model.encoder, estimated_seconds=10)
    return create_full_check_job(model, precisions) if model.plugin_code else None


def run_model_checks(scheduler: JobScheduler, checks: Sequence[Job]) -> list[str | None]:
    """Return the error message of each job in `checks`, or None where it passed."""
    goals = {check.key: [check] for check in checks}
    job_errors = dict(scheduler.run_goals("Checking models", goals))
    return [
        job_errors[check.key].removeprefix(f"{check.stage}: ")  # type: ignore[union-attr]
        if job_errors[check.key]
        else (
            read_job_json(scheduler.store, check, "check.json")["problem"]
            if isinstance(check, ModelCheckJob)
            else None
        )
        for check in checks
    ]
