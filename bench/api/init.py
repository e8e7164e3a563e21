import json
import logging
import math
import os
from pathlib import Path

from bench.api.audit import create_dataset_setting, load_dataset_and_task, scan_and_audit_dataset
from bench.api.output_paths import validate_output_file
from bench.files import expand_user_path, write_atomically
from bench.results.audit_schema import Audit
from bench.results.directory_layout import sanitise_file_name
from bench.suite.settings import DatasetSetting
from bench.suite.task_registry import DEFAULT_TASK

logger = logging.getLogger("bench")
# A dataset is imbalanced from this ratio of the largest class's clip count to the smallest's.
IMBALANCE_RATIO = 2
MAX_WINDOW_SECONDS = 5
# Short windows separate overlapping events.
DETECTION_WINDOW_SECONDS = 2

DATASET_TEMPLATE = """\
# {overview}
name: {name}
{task_line}dataset:
{dataset_fields}
{grouping}
  # classes: [{example_classes}]   # use only these classes
  # unreadable: skip   # skip the files that cannot be read
"""
DETECTOR_TEMPLATE = """\
matrix:
  # `tiny` is far smaller, but less accurate and slower to train. See `bench list models`.
  model: [mn04, yamnet]
  audio_length: [{seconds}]   # seconds
precision: [float32, int8]
# background: silence   # the classes that mean no event
# distractors: {{path: other-sounds}}   # sounds of no class, which the model should reject
{task_lines}"""
DETECTOR_LINES = {
    "multilabel": """\
# What `bench gate` checks:
# budgets:
#   - {{class: {label}, min_label_recall: 0.9}}
""",
    "detection": """\
# target_false_alarms_per_hour: 5   # the default is the best event F1
# What `bench gate` checks:
# budgets:
#   - {{class: {label}, min_event_recall: 0.9, max_false_alarms_per_hour: 1}}
""",
}
CLASSIFIER_TEMPLATE = """\
matrix:
  # Frozen encoders come first: they need the fewest clips and train fastest. `dw` is far
  # smaller, and trains on your clips only. `tiny` is as small and more accurate, but trains slower.
  # See `bench list models`.
  model: [mn04, yamnet, dw]
  audio_length: [{seconds}]   # seconds. Shorter clips are padded, and longer ones are windowed.
precision: [float32, int8]
augmentation: acoustic   # train for other rooms and phones
conditions: standard   # and test in them
# unknown: {{path: other-sounds}}   # sounds of no class, which the model should reject
metric: {metric}   # {metric_comment}
# What `bench gate` checks:
# budgets:
#   - where: {{model: yamnet, precision: int8}}
#     min_{metric}: 0.80
#     max_latency_ms: 50
"""


def init(
    dataset: str | Path,
    *,
    out: str | Path | None = None,
    group_by: str | None = None,
    task: str | None = None,
    label_column: str | None = None,
    force: bool = False,
) -> Path:
    """Audit a dataset as `audit` does, write a starter suite for it, and return its path."""
    setting = create_dataset_setting(dataset, group_by, label_column)
    loaded_dataset, task = load_dataset_and_task(setting, task)
    suite_path = expand_user_path(
        out or f"{sanitise_file_name(loaded_dataset.name or 'sounds')}.yaml"
    )
    validate_output_file(suite_path, force)
    audit = scan_and_audit_dataset(loaded_dataset)
    for finding in audit.list_findings():
        logger.info("%s", finding.summary)
    write_atomically(
        suite_path,
        _render_dataset_settings(setting, task, audit, suite_path) + _render_matrix(task, audit),
    )
    return suite_path


def _quote_yaml_string(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _render_dataset_settings(
    setting: DatasetSetting, task: str, audit: Audit, suite_path: Path
) -> str:
    dataset_fields = {"name": setting.name, "label_column": setting.label_column}
    if setting.path is not None:
        relative_path = os.path.relpath(
            expand_user_path(setting.path).resolve(), suite_path.parent.resolve()
        )
        dataset_fields["path"] = Path(relative_path).as_posix()
    grouping = (
        "  # Clips of one recording must be in one fold, or leakage inflates the scores.\n"
        "  # Identify the recording with `folder`, a manifest column, or a file name pattern:\n"
    )
    group_by_line = f"group_by: {_quote_yaml_string(setting.group_by)}" if setting.group_by else ""
    return DATASET_TEMPLATE.format(
        task_line=f"task: {task}\n" * (task != DEFAULT_TASK),
        overview=audit.format_overview(),
        name=_quote_yaml_string(suite_path.stem[:100]),
        dataset_fields="\n".join(
            f"  {key}: {_quote_yaml_string(value)}"
            for key, value in dataset_fields.items()
            if value
        ),
        grouping=grouping + "  " + (group_by_line or r"# group_by: '^(.*)_\d+'"),
        example_classes=", ".join(map(_quote_yaml_string, [*audit.classes][:2])),
    )


def _render_matrix(task: str, audit: Audit) -> str:
    seconds = min(max(1, math.ceil(audit.seconds["median"] - 0.1)), MAX_WINDOW_SECONDS)
    if task in DETECTOR_LINES:
        label = _quote_yaml_string(next(iter(audit.classes), ""))
        return DETECTOR_TEMPLATE.format(
            seconds=min(seconds, DETECTION_WINDOW_SECONDS) if task == "detection" else seconds,
            task_lines=DETECTOR_LINES[task].format(label=label),
        )
    class_counts = audit.classes.values() or [0]
    is_imbalanced = max(class_counts) >= IMBALANCE_RATIO * min(class_counts)
    return CLASSIFIER_TEMPLATE.format(
        seconds=seconds,
        metric="macro_f1" if is_imbalanced else "accuracy",
        metric_comment="The classes are imbalanced, so they are weighted equally, in training too."
        if is_imbalanced
        else "or balanced_accuracy, macro_f1",
    )
