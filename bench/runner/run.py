"""Runs every selected cell of a suite, then measures latency. Reports are updated throughout."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from bench.results.results import Results
from bench.results.schema import RowResult
from bench.runner.cell_keys import compute_cell_keys
from bench.runner.job_scheduler import JobScheduler
from bench.runner.latency import measure_model_latencies
from bench.runner.machine import get_local_machine
from bench.runner.provenance import collect_provenance, strip_absolute_paths
from bench.runner.results_writer import ResultsWriter
from bench.runner.session import Session
from bench.stages.inference import FinishedFile, ParallelInferenceJob, get_model_path
from bench.stages.job import Job
from bench.tasks.plan import compute_settings_digest

log = logging.getLogger("bench")


def run_suite(
    session: Session,
    command: str,
    output_directory: Path,
    fresh: bool,
    write_reports: Callable[[Results, Path], None],
) -> Results:
    """Return the merged results in `output_directory`. A failed cell becomes a failed row."""
    suite, store = session.suite_file.suite, session.store
    plans = {plan.cell.id: plan for plan in session.create_plans()}
    settings_digests = {cell.id: compute_settings_digest(cell, suite) for cell in session.all_cells}
    dataset_records = [plan.data.record for plan in plans.values()]
    initial_results = Results(
        suite.model_dump(mode="json", by_alias=True, exclude_none=True),
        collect_provenance(command, session.machine, dataset_records, session.weights),
        [plan.create_pending_row(suite) for plan in plans.values()],
        cells=[
            {axis: value for axis, value in cell.axes.items() if value is not None}
            for cell in session.all_cells
        ],
    )
    writer = ResultsWriter(output_directory, initial_results, settings_digests, write_reports)
    writer.current_keys |= compute_cell_keys(session, writer.list_unselected_row_ids())
    model_paths: dict[str, Path] = {}
    goals = {row_id: plan.jobs for row_id, plan in plans.items()}
    title = "Training" if any(m.is_trainable for m in session.models.values()) else "Scoring"
    with create_training_scheduler(
        session, [job for plan in plans.values() for job in plan.training_jobs]
    ) as scheduler:
        for row_id, error in scheduler.run_goals(title, goals, fresh, writer.write_if_due):
            row = writer.row_results[row_id].row
            if error is not None:
                error = strip_absolute_paths(error)
                log.warning("%s failed: %s", row_id, error)
                failed_row = row.model_copy(update={"status": "failed", "error": error})
                writer.update_row(RowResult(failed_row))
                continue
            row_result = plans[row_id].build_row_result(row, store)
            metric = initial_results.metric
            score_text = metric.format_value(row_result.row.metrics.get(metric.name))
            log.info("%s: %s %s", row_id, metric.label, score_text)
            if model := plans[row_id].model:
                model_paths[row_id] = get_model_path(model, store.get_directory)
            writer.update_row(row_result, model_paths.get(row_id))
        input_shapes = {
            row_id: plan.model.input_shape
            for row_id, plan in plans.items()
            if isinstance(plan.model, FinishedFile)
        }
        latencies = measure_model_latencies(
            scheduler, model_paths, writer.write_if_due, input_shapes
        )
        for row_id, latency in latencies.items():
            timed_row = writer.row_results[row_id].row.model_copy(update=latency)
            writer.update_row(replace(writer.row_results[row_id], row=timed_row))
    return writer.write_outputs()


def create_training_scheduler(session: Session, training_jobs: Sequence[Job]) -> JobScheduler:
    """Use at most one worker per distinct job. The remaining cores become worker threads."""
    job_count = len(
        {
            part.key
            for job in training_jobs
            for part in (job.inputs if isinstance(job, ParallelInferenceJob) else [job])
        }
    )
    max_workers = min(session.max_workers or job_count, job_count)
    scheduler = JobScheduler(session.store, get_local_machine(), max_workers, session.dask_executor)
    log.info(
        "Device: %s, %s. Workers: %d. Threads in each: %d.",
        session.machine.device,
        session.machine.processor,
        scheduler.worker_count,
        1 if session.dask_executor else scheduler.thread_count,
    )
    return scheduler
