"""Resolves a cell's model, locating its files and validating its settings before any training."""

from collections.abc import Sequence
from dataclasses import replace

from bench.features.frontend import Frontend
from bench.planning.external_backend import resolve_external_model
from bench.planning.keras_backend import TrainableModel
from bench.planning.model_backend import ModelBackend
from bench.planning.model_catalogue import ModelCatalogue
from bench.planning.model_maker_backend import ModelMakerModel
from bench.suite.load import SuiteFile
from bench.suite.matrix import Cell
from bench.suite.settings import Head
from bench.training.recipes import NORMALISED_RMS


def resolve_cell_model(
    cell: Cell, suite_file: SuiteFile, catalogue: ModelCatalogue
) -> ModelBackend:
    """Resolve the model of `cell`, and its teacher if it has one.

    Raises `BadInputError` if the input has too few frames or bands for either, or if an external
    model's files are invalid.
    """
    if cell.init is None:
        return resolve_external_model(cell.model, suite_file)
    spec = catalogue.models[cell.model.label]
    if spec.backend == "model_maker":
        weights = spec.initialisations[cell.init].weights
        assert weights
        assert cell.audio_length
        return ModelMakerModel(weights, spec.mmacs, cell.audio_length)
    student = _resolve_trainable_model(cell, suite_file, catalogue)
    if cell.teacher is None:
        return student
    # A teacher is frozen if it has pretrained weights, and otherwise trained from scratch.
    pretrained = catalogue.models[cell.teacher.label].pretrained
    init = pretrained[-1] if pretrained else "random"
    head: Head | None = "pooled" if pretrained else None
    teacher_cell = replace(
        cell, model=cell.teacher, init=init, head=head, frontend=None, augmentation=None
    )
    return replace(
        student,
        distilled=True,
        teacher=_resolve_trainable_model(teacher_cell, suite_file, catalogue),
    )


def compute_common_band_hz(cells: Sequence[Cell], catalogue: ModelCatalogue) -> tuple[float, float]:
    """Return the intersection of the frequency ranges of the front ends of `cells`.

    An external model's front end is unknown, so it counts only if there is no other.
    """
    frontends = [_resolve_frontend(cell, catalogue) for cell in cells if cell.init] or [Frontend()]
    return (
        max(frontend.fmin for frontend in frontends),
        min(frontend.fmax for frontend in frontends),
    )


def _resolve_frontend(cell: Cell, catalogue: ModelCatalogue) -> Frontend:
    if cell.frontend is not None:
        return Frontend.from_name(**cell.frontend.model_dump())
    return catalogue.models[cell.model.label].frontend or Frontend()


def _resolve_trainable_model(
    cell: Cell, suite_file: SuiteFile, catalogue: ModelCatalogue
) -> TrainableModel:
    assert cell.init is not None
    assert cell.audio_length is not None
    spec = catalogue.models[cell.model.label]
    frontend = _resolve_frontend(cell, catalogue)
    plugin_code = catalogue.plugin_code.get(cell.model.label)
    model = TrainableModel(
        spec,
        spec.initialisations[cell.init],
        frontend,
        cell.audio_length,
        cell.head,
        plugin_code=plugin_code,
    )
    if (augmentation := cell.augmentation) and augmentation.is_acoustic:
        model = replace(
            model,
            frontend=replace(frontend, normalised_rms=NORMALISED_RMS)
            if augmentation.normalise
            else frontend,
            is_acoustic=True,
            noise_directory=augmentation.noise,
            reverb_directory=augmentation.reverb,
        )
    elif augmentation and augmentation.replaces_recipe and not cell.head and not cell.teacher:
        model = replace(model, augmentation=augmentation.steps, noise_directory=augmentation.noise)
    if (frame_count := frontend.count_frames(model.window_samples)) < spec.min_frames:
        raise suite_file.source.create_error(
            ["matrix", "audio_length"],
            f"{cell.model.label} needs at least {spec.min_frames} frames, but an audio_length of "
            f"{cell.audio_length:g} s gives {frame_count}",
        )
    if cell.audio_length > (spec.fixed_audio_length or cell.audio_length):
        raise suite_file.source.create_error(
            ["matrix", "audio_length"],
            f"the teacher {cell.model.label} takes at most {spec.fixed_audio_length:g} s, got an "
            f"audio_length of {cell.audio_length:g} s",
        )
    if frontend.bands < spec.min_bands:
        message = f"{cell.model.label} needs at least {spec.min_bands} bands, got {frontend.bands}"
        raise suite_file.source.create_error(["matrix", "frontend"], message)
    return model
