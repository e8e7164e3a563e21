"""Dispatches a cell to the plan factory of its suite's task."""

from collections.abc import Callable
from pkgutil import resolve_name

from bench.planning.model_backend import ModelBackend
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import PreparedDataset
from bench.suite.matrix import Cell
from bench.suite.task_registry import TASKS
from bench.tasks.plan import Plan
from bench.tasks.study import StudyPlanner


def create_cell_plan(
    planner: Planner, cell: Cell, model: ModelBackend, data: PreparedDataset
) -> Plan:
    """Raises `BadInputError` if the settings of `cell` are infeasible for `data`."""
    task = TASKS[planner.suite.task]
    create_plan: Callable[..., Plan] = resolve_name(task.plan)
    if not task.is_study:
        return create_plan(planner, cell, model, data)
    assert model.keras_model
    return create_plan(StudyPlanner(planner, cell, model.keras_model, data))
