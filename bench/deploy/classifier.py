"""Inference with a `.tflite` model that maps a waveform to one score per label."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bench.arrays import Float32Array
from bench.deploy.score_activation import ACTIVATIONS, apply_activation, infer_activation
from bench.errors import BadInputError, format_unknown_name
from bench.features.windows import pad_or_trim_waveform
from bench.litert.model_file import TfliteFile
from bench.litert.waveform_model import (
    DEFAULT_WINDOW_SECONDS,
    ModelOutput,
    WaveformModel,
    describe_outputs,
    find_output,
    report_litert_errors,
    resolve_sample_rate,
)

# The amplitudes of the white noise from which the shapes and the range of the outputs are found.
_PROBE_AMPLITUDES = (0.3, 0.003)


@dataclass(frozen=True)
class ScoreOptions:
    """How to read the scores of a file. None is determined from the file."""

    # The name or index of the output.
    output: str | None = None
    # `softmax`, `sigmoid` or `none`.
    activation: str | None = None
    # Only for a dynamic input length.
    window_seconds: float | None = None
    # For each of the output's scores, its index in the classifier's `labels`, or -1 to ignore it.
    # A label gets the highest of its scores.
    label_indices: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.activation not in (None, *ACTIVATIONS):
            raise BadInputError(format_unknown_name("activation", self.activation, ACTIVATIONS))


class WaveformClassifier:
    """`labels` and `sample_rate` (Hz), if given, override the metadata of `file`.

    Raises `BadInputError` if LiteRT cannot run the model, its input is not one waveform, the labels
    or sample rate are missing, or no single output has a score for each label.
    """

    def __init__(
        self,
        file: TfliteFile,
        labels: Sequence[str] | None = None,
        sample_rate: int | None = None,
        threads: int = 1,
        options: ScoreOptions | None = None,
    ) -> None:
        self.file, options = file, options or ScoreOptions()
        self.threshold, self.has_dynamic_length = file.metadata.threshold, not file.sample_count
        # A file that is no audio model, or cannot run, is reported before its missing sample rate.
        self.sample_count = file.sample_count or round(
            (options.window_seconds or DEFAULT_WINDOW_SECONDS)
            * (sample_rate or file.metadata.sample_rate or 16_000)
        )
        self._model = WaveformModel(file, self.sample_count, threads)
        self.sample_rate = resolve_sample_rate(file, sample_rate)
        probe_values = self._probe_outputs()
        self.outputs = self._model.list_outputs()
        candidates = self.outputs
        if options.output is not None:
            candidates = [find_output(file, self.outputs, options.output)]
        self.labels = list(labels or self._find_embedded_labels(candidates))
        self._score_count = len(options.label_indices or self.labels)
        self.output = self._select_output(candidates)
        self._score_axis = max(
            axis for axis, size in enumerate(self.output.shape) if size == self._score_count
        )
        self.activation = options.activation or infer_activation(
            file,
            self.output.tensor_index,
            np.concatenate(
                [self._to_frames(item[self.output.tensor_index]) for item in probe_values]
            ),
        )
        self._label_groups = None
        if options.label_indices is not None:
            indices = np.array(options.label_indices)
            order = np.argsort(indices)[np.count_nonzero(indices < 0) :]
            self._label_groups = order, np.searchsorted(indices[order], range(len(self.labels)))

    def __call__(self, window: Float32Array) -> Float32Array:
        """Return `[label_count]` scores, averaged over frames if the model outputs several.

        If `has_dynamic_length`, `window` may be shorter than `sample_count`. It is then padded only
        if the model cannot score it as it is.
        """
        if len(window) < self.sample_count:
            with suppress(RuntimeError, ValueError):
                if np.isfinite(scores := self._compute_scores(window)).all():
                    return scores
        return self._compute_scores(pad_or_trim_waveform(window, self.sample_count))

    def _compute_scores(self, window: Float32Array) -> Float32Array:
        self._model.invoke(window)
        frames = self._to_frames(self._model.read_output(self.output.tensor_index))
        if not len(frames):
            raise ValueError(f"the model outputs no frames for {len(window)} samples")
        scores: Float32Array = apply_activation(frames, self.activation).mean(axis=0)
        if self._label_groups is None:
            return scores
        order, first_indices = self._label_groups
        return np.maximum.reduceat(scores[order], first_indices)

    def _to_frames(self, values: Float32Array) -> Float32Array:
        return values.swapaxes(self._score_axis, -1).reshape(-1, self._score_count)

    def _probe_outputs(self) -> list[dict[int, Float32Array]]:
        """Return the values of each output tensor, for each of `_PROBE_AMPLITUDES`."""
        noise = np.random.default_rng(0).uniform(-1, 1, self.sample_count).astype(np.float32)
        values = []
        with report_litert_errors(self.file):
            for amplitude in _PROBE_AMPLITUDES:
                self._model.invoke(amplitude * noise)
                indices = (output.tensor_index for output in self._model.list_outputs())
                values.append({index: self._model.read_output(index) for index in indices})
        return values

    def _get_embedded_labels(self, output: ModelOutput) -> list[str]:
        return self.file.metadata.output_labels.get(self.outputs.index(output), [])

    def _find_embedded_labels(self, candidates: list[ModelOutput]) -> list[str]:
        labels = next(filter(None, map(self._get_embedded_labels, candidates)), None)
        if not (labels := labels or self.file.metadata.labels):
            raise BadInputError(
                f"{self.file.name}: the model metadata has no labels. "
                "Give them with --labels, or `labels` in a suite."
            )
        return labels

    def _select_output(self, candidates: list[ModelOutput]) -> ModelOutput:
        """Select by width, and among equal widths by the labels in the metadata."""
        name, count = self.file.name, self._score_count
        matches = [output for output in candidates if output.shape[-1:] == (count,)] or [
            output for output in candidates if count in output.shape[1:]
        ]
        if not matches:
            widths = " or ".join(str(output.shape[-1]) for output in candidates if output.shape)
            raise BadInputError(
                f"{name}: the model outputs {widths or 1} scores for {count} labels. "
                + describe_outputs(self.outputs)
            )
        labelled = [item for item in matches if self._get_embedded_labels(item) == self.labels]
        if len(matches) > 1 and not labelled:
            raise BadInputError(
                f"{name}: {len(matches)} outputs have {count} scores. Choose one with --output, "
                f"or `output` in a suite. {describe_outputs(self.outputs)}"
            )
        return (labelled or matches)[0]
