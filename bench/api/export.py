from pathlib import Path

from bench.api.options import KeyValueOptions, format_overrides, open_session
from bench.api.output_paths import validate_output_file
from bench.errors import BadInputError
from bench.files import expand_user_path, write_atomically
from bench.litert.model_file import TfliteFile
from bench.reporting.markdown import render_markdown
from bench.reporting.model_card import build_model_card
from bench.runner.export import train_on_all_clips
from bench.runner.provenance import format_run_command
from bench.suite.task_registry import TASKS


def export(
    suite: str | Path,
    *,
    out: str | Path,
    only: KeyValueOptions = (),
    set: KeyValueOptions = (),
    jobs: int | None = None,
    force: bool = False,
) -> Path:
    """Train one cell on all its clips, and write the `.tflite` with a model card beside it.

    The card's accuracy comes from the cell's folds, which are also run unless they are cached.
    Returns the card's path. Raises `BadInputError` unless `only` selects exactly one trainable
    cell of a classification suite, or if an output file exists and `force` is false.
    """
    session = open_session(suite, only, set, jobs)
    if (task := TASKS[session.suite_file.suite.task]).is_study:
        task_names = " or ".join(name for name, spec in TASKS.items() if not spec.is_study)
        hint = "`bench run` writes each exported row's model to models/." * task.exports_models
        raise BadInputError(
            f"{suite}: export requires task {task_names}, got {task.name}. {hint}".strip()
        )
    if len(session.cells) != 1:
        filter_options = "".join(f"\n  --only id={cell.id}" for cell in session.cells[:30])
        raise BadInputError(
            f"{suite}: {len(session.cells)} cells match. Choose one:{filter_options}"
        )
    [model] = session.models.values()
    if not model.is_trainable:
        raise BadInputError(
            f"{suite}: {session.cells[0].id} is an external .tflite file and cannot be trained"
        )
    model_path = expand_user_path(out)
    card_path = model_path.with_name(f"{model_path.name}.md")
    for output_path in (model_path, card_path):
        validate_output_file(output_path, force)
    model_bytes, results = train_on_all_clips(
        session, format_run_command(str(suite), format_overrides(set))
    )
    write_atomically(model_path, model_bytes)
    metadata = TfliteFile.parse(model_bytes, model_path).metadata
    blocks = build_model_card(
        results,
        model_path.name,
        model.input_spec.sample_count,
        model.input_spec.sample_rate,
        metadata.threshold,
        metadata.provenance.decoding if metadata.provenance else None,
    )
    write_atomically(card_path, render_markdown(blocks))
    return card_path
