"""Runs the learning-rate range test of each selected cell on its first fold's training clips."""

from dataclasses import replace

from bench.errors import BadInputError
from bench.results.lr_bounds import RangeTestResult, analyse_range_test
from bench.runner.run import create_training_scheduler
from bench.runner.session import Session
from bench.stages.training import TrainJob
from bench.tasks.plan import read_job_json


def run_lr_range_tests(session: Session, step_count: int) -> dict[str, RangeTestResult]:
    """Return one result for each distinct training job, by the id of its first cell.

    Cells without a learning rate are skipped. Raises `BadInputError` if no cell has one.
    """
    jobs_by_key: dict[str, tuple[str, TrainJob]] = {}
    for plan in session.create_plans():
        cell, model = plan.cell, session.models[plan.cell.id].keras_model
        if model is None:
            continue
        fold, seed = plan.data.split.folds[0], session.suite_file.suite.seeds[0]
        train_job = session.planner.create_train_job(model, cell.recipe, plan.data, fold, seed)
        if (config := train_job.training_config).method != "probe":
            steps_per_epoch = -(-len(train_job.training_clips.clip_indices) // config.batch_size)
            epochs = -(-step_count // steps_per_epoch)
            job = replace(
                train_job,
                training_config=replace(config, range_test_steps=step_count, epochs=epochs),
                estimated_seconds=train_job.estimated_seconds * epochs / config.epochs,
            )
            jobs_by_key.setdefault(job.key, (cell.id, job))
    if not jobs_by_key:
        raise BadInputError(
            "none of the selected cells has a learning rate. With `recipe: fast`, the head of a "
            "frozen encoder is fitted by logistic regression, which does not use one."
        )
    jobs_by_cell_id = dict(jobs_by_key.values())
    with create_training_scheduler(session, list(jobs_by_cell_id.values())) as scheduler:
        scheduler.run_jobs("Range test", list(jobs_by_cell_id.values()))
    histories = {
        cell_id: read_job_json(session.store, job, "history.json")
        for cell_id, job in jobs_by_cell_id.items()
    }
    return {
        cell_id: analyse_range_test(*([step[key] for step in history] for key in ("rate", "loss")))
        for cell_id, history in histories.items()
    }
