"""Trains one cell on all of its clips, and cross-validates it to estimate the metrics."""

from dataclasses import replace

import numpy as np

from bench.data.splits import Fold
from bench.results.results import Results
from bench.runner.errors import RunError
from bench.runner.latency import measure_model_latencies
from bench.runner.provenance import collect_provenance
from bench.runner.run import create_training_scheduler
from bench.runner.session import Session
from bench.stages.job import Job


def train_on_all_clips(session: Session, command: str) -> tuple[bytes, Results]:
    """Return the `.tflite` content, and the cross-validated row with that file's size and latency.

    `session` must select exactly one cell. Raises `RunError` if a job fails.
    """
    suite, store = session.suite_file.suite, session.store
    [plan] = session.create_plans()
    model = session.models[plan.cell.id]
    clip_indices = np.arange(len(plan.data.dataset.clips))
    full_fold = Fold("all", clip_indices, clip_indices[:0])
    jobs = plan.create_export_jobs(session.planner, model, full_fold)
    train_job, export_job = jobs.train_job, jobs.model
    assert train_job
    assert isinstance(export_job, Job)
    model_path = store.get_directory(export_job) / "model.tflite"
    missing_jobs = [job for job in plan.training_jobs if not store.has_outputs(job)]
    with create_training_scheduler(session, [train_job, *missing_jobs]) as scheduler:
        for _, error in scheduler.run_goals("Training", {plan.cell.id: [export_job, *plan.jobs]}):
            if error:
                raise RunError(f"{plan.cell.id} failed: {error}")
        latency = measure_model_latencies(scheduler, {"export": model_path})["export"]
    row_result = plan.build_row_result(plan.create_pending_row(suite), store)
    content = plan.read_export(model_path, row_result)
    row = row_result.row.model_copy(update={**latency, "size_bytes": len(content)})
    provenance = collect_provenance(command, session.machine, [plan.data.record], session.weights)
    results = Results({"name": suite.name}, provenance, [row])
    details = {row.id: row_result.details} if row_result.details else {}
    return content, replace(results, details=details)
