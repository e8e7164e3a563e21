"""The backend of a finished `.tflite` file."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bench.data.label_map import (
    LabelMap,
    describe_unmapped_classes,
    list_bundled_maps,
    read_label_map,
)
from bench.data.splits import Fold
from bench.deploy.classifier import ScoreOptions, WaveformClassifier
from bench.errors import BadInputError
from bench.litert.labels import read_labels
from bench.litert.model_file import TfliteFile
from bench.litert.tensor_spec import TensorSpec
from bench.models.weights import PretrainedWeights
from bench.planning.cost_estimates import MMACS_PER_SECOND
from bench.planning.dataset_shards import compute_content_digest
from bench.planning.model_backend import ModelJobs
from bench.planning.prepared_dataset import PreparedDataset
from bench.stages.inference import FinishedFile
from bench.suite.load import SuiteFile
from bench.suite.matrix import Cell
from bench.suite.settings import ModelSetting

if TYPE_CHECKING:
    from bench.planning.planner import Planner

log = logging.getLogger("bench")
# About that of YAMNet: 140 MMACs for each second of audio, from 15 MB.
_MMACS_PER_BYTE_AND_SECOND = 1e-5


@dataclass(frozen=True)
class LabelledOutput:
    file: FinishedFile
    labels: tuple[str, ...]


@dataclass(frozen=True)
class ExternalModel:
    """A user-supplied `.tflite` file, which is evaluated without training."""

    # Model Maker's files have two: YAMNet's scores and those of the trained head.
    outputs: tuple[LabelledOutput, ...]
    input_spec: TensorSpec
    size_bytes: int
    label_map: LabelMap | None = None
    is_trainable = False
    keras_model = None

    @property
    def window_seconds(self) -> float:
        return self.input_spec.seconds

    @property
    def weights(self) -> list[PretrainedWeights]:
        return []

    def check_installation(self) -> None:
        """LiteRT is a dependency of bench."""

    def estimate_inference_seconds(self) -> float:
        mmacs = self.size_bytes * self.window_seconds * _MMACS_PER_BYTE_AND_SECOND
        return 0.001 + mmacs / MMACS_PER_SECOND

    def create_model_jobs(
        self, planner: Planner, *, cell: Cell, data: PreparedDataset, fold: Fold, seed: int
    ) -> ModelJobs:
        return ModelJobs(self._bind_classes(data.record.classes).file)

    def get_labels(self, class_names: list[str]) -> tuple[str, ...]:
        """Return `class_names` if there is a label map, and else all of the file's labels.

        A label that matches a class is spelt as in `class_names`. Raises `BadInputError` if a class
        has no label, or if the map is invalid.
        """
        return self._bind_classes(class_names).labels

    def _bind_classes(self, class_names: Sequence[str]) -> LabelledOutput:
        """Use the output with the fewest labels among those that have every class."""
        errors = []
        for output in sorted(self.outputs, key=lambda output: len(output.labels)):
            try:
                return self._bind_output(output, class_names)
            except BadInputError as error:
                errors.append(error)
        raise errors[0]

    def _bind_output(self, output: LabelledOutput, class_names: Sequence[str]) -> LabelledOutput:
        indices = (self.label_map or LabelMap()).assign_classes(output.labels, class_names)
        mapped_indices = set(indices)
        missing = [name for index, name in enumerate(class_names) if index not in mapped_indices]
        if missing:
            subject = "its labels and the label map" if self.label_map else "its labels"
            raise BadInputError(
                f"{output.file.path}: {subject} lack {len(missing)} of the dataset's classes "
                f"({', '.join(missing[:8])}{', ...' * (len(missing) > 8)}). Map labels to them "
                "with --label-map or `label_map`, or select fewer classes with "
                f"`dataset.classes`. The bundled maps are {', '.join(list_bundled_maps())}."
                + describe_unmapped_classes(missing, output.labels)
            )
        if self.label_map is None:
            pairs = zip(output.labels, indices, strict=True)
            labels = tuple(class_names[index] if index >= 0 else label for label, index in pairs)
            return replace(output, labels=labels)
        options = replace(output.file.options, label_indices=tuple(indices))
        return LabelledOutput(replace(output.file, options=options), tuple(class_names))


def resolve_external_model(setting: ModelSetting, suite_file: SuiteFile) -> ExternalModel:
    """Raises `BadInputError` if the file, its labels or its label map cannot be used."""
    path, labels = suite_file.resolve_path(setting.tflite or ""), setting.labels
    if isinstance(labels, str):
        labels = read_labels(suite_file.resolve_path(labels))
    file = TfliteFile.read(path)
    options = ScoreOptions(setting.output, setting.activation, setting.audio_length)
    label_lists = [labels]
    if not labels and setting.output is None:
        label_lists = [*file.metadata.output_labels.values()] or label_lists
    classifiers = [
        WaveformClassifier(file, names, setting.sample_rate, 1, options) for names in label_lists
    ]
    spec = TensorSpec(classifiers[0].sample_rate, classifiers[0].sample_count)
    if setting.audio_length and abs(setting.audio_length - spec.seconds) > 0.01:
        raise BadInputError(
            f"{path}: its input is fixed at {spec.seconds:g} s, so `audio_length` cannot be "
            f"{setting.audio_length:g}"
        )
    input_shape = None if file.sample_count else tuple(file.get_input_shape(spec.sample_count))
    digest, outputs = compute_content_digest(path), []
    for classifier in classifiers:
        name, activation = classifier.output.names[0], classifier.activation
        if activation != "none" and setting.activation is None:
            log.info("%s: %s holds logits, which get a %s.", setting.label, name, activation)
        options = replace(options, output=name, activation=activation)
        outputs.append(
            LabelledOutput(FinishedFile(path, digest, options, input_shape), (*classifier.labels,))
        )
    return ExternalModel(tuple(outputs), spec, len(file.content), _read_map(setting, suite_file))


def _read_map(setting: ModelSetting, suite_file: SuiteFile) -> LabelMap | None:
    if setting.label_map is None:
        return None
    if isinstance(setting.label_map, str):
        return read_label_map(suite_file.resolve_path(setting.label_map))
    source = f"{suite_file.source.name}: the label_map of {setting.label}"
    return LabelMap.from_mapping(setting.label_map, dict.fromkeys(setting.label_map, source))
