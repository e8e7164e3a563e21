"""Finds the events in a stream with a detector's export, or with any clip classifier."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from bench.arrays import Float32Array
from bench.data.dataset import normalise_text
from bench.data.index_groups import group_indices_by_key
from bench.deploy.classifier import WaveformClassifier
from bench.deploy.event_decoding import ClassDecoding, DecodingSettings, Detection
from bench.deploy.recording_scores import score_recording
from bench.errors import BadInputError, format_unknown_name
from bench.features.windows import is_silent
from bench.litert.tensor_spec import TensorSpec

logger = logging.getLogger("bench")

# A clip classifier's event continues while its score is at least this fraction of the threshold.
CLASSIFIER_BOUNDARY_FRACTION = 0.7
# The labels of a clip classifier that mean "no event".
_BACKGROUND_PATTERN = re.compile(r"[\W\d_]*(silence|background([\W_]*noise)?)[\W_]*", re.I)


def create_classifier_decoding(threshold: float, window_seconds: float) -> ClassDecoding:
    """Return the defaults for a file without settings, which bridge a dip in the score."""
    boundary_threshold = CLASSIFIER_BOUNDARY_FRACTION * threshold
    return ClassDecoding(threshold, boundary_threshold, max_gap_seconds=window_seconds)


@dataclass(frozen=True)
class DecodingOverrides:
    # The classes to detect. Empty means the default ones.
    labels: Sequence[str] = ()
    # By field of `ClassDecoding`, and then by label. The label None stands for every class.
    values: Mapping[str, Mapping[str | None, float]] = field(default_factory=dict)


class EventDetector:
    """`stored_settings` are those in the model file, or None for a clip classifier.

    Raises `BadInputError` if `overrides` has a label that the model does not have.
    """

    def __init__(
        self,
        classifier: WaveformClassifier,
        stored_settings: DecodingSettings | None,
        overrides: DecodingOverrides,
    ) -> None:
        self.input_spec = TensorSpec(classifier.sample_rate, classifier.sample_count)
        self._classifier, self.stored_settings = classifier, stored_settings
        self.settings = self._apply_overrides(overrides)
        self.labels = list(self.settings.classes)
        for label, decoding in self.settings.classes.items():
            if decoding.threshold > 1:
                logger.warning(
                    '"%s" is never detected, since its threshold in the model is above 1. '
                    "Set one with --threshold.",
                    label,
                )
        indices_by_label = group_indices_by_key(classifier.labels)
        score_indices = [indices_by_label[label] for label in self.labels]
        self._score_indices = np.concatenate(score_indices)
        self._first_indices = np.cumsum([0, *map(len, score_indices[:-1])])

    def detect_events(self, blocks: Iterable[Float32Array]) -> list[Detection]:
        """`blocks` are mono, at `input_spec.sample_rate`."""
        hop_seconds = self.settings.hop_seconds
        scores = score_recording(self._score_window, blocks, self.input_spec, hop_seconds)
        return scores.decode_events(self.labels, self.settings)

    def _score_window(self, window: Float32Array) -> Float32Array:
        """Return the top score of each of `labels`, which a model may list more than once."""
        # A clip classifier gives digital silence an arbitrary class, often with a high score.
        if self.stored_settings is None and is_silent(window):
            return np.zeros(len(self.labels), np.float32)
        scores = self._classifier(window)[self._score_indices]
        return np.maximum.reduceat(scores, self._first_indices)

    def _apply_overrides(self, overrides: DecodingOverrides) -> DecodingSettings:
        spec, stored = self.input_spec, self.stored_settings
        labels = list(dict.fromkeys(map(self._resolve_label, overrides.labels)))
        values_by_field = {
            name: {label and self._resolve_label(label): value for label, value in values.items()}
            for name, values in overrides.values.items()
        }
        classes = {}
        for label in labels or self._list_default_labels():
            changes = {
                name: values.get(label, values.get(None))
                for name, values in values_by_field.items()
                if label in values or None in values
            }
            decoding = stored.classes.get(label) if stored else None
            if decoding is None:
                threshold = changes.get("threshold") or self._classifier.threshold
                decoding = create_classifier_decoding(threshold, spec.seconds)
            classes[label] = replace(decoding, **changes)  # type: ignore[arg-type]
        hop_seconds = stored.hop_seconds if stored else spec.sample_count // 2 / spec.sample_rate
        return DecodingSettings(hop_seconds, classes)

    def _list_default_labels(self) -> list[str]:
        labels = list(dict.fromkeys(self._classifier.labels))
        if self.stored_settings:
            event_labels = [label for label in labels if label in self.stored_settings.classes]
        else:
            event_labels = [label for label in labels if not _BACKGROUND_PATTERN.fullmatch(label)]
        return event_labels or labels

    def _resolve_label(self, name: str) -> str:
        labels = list(dict.fromkeys(self._classifier.labels))
        if name in labels:
            return name
        key = normalise_text(name).casefold()
        matches = [label for label in labels if normalise_text(label).casefold() == key]
        if len(matches) != 1:
            raise BadInputError(format_unknown_name("label", name, labels))
        return matches[0]
