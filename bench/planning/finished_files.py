"""What a suite's finished files mean for its test set: no folds, and no clip that they saw."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.data.index_groups import Indices
from bench.data.splits import Split
from bench.data.training_fingerprints import Fingerprints, match_fingerprints
from bench.errors import BadInputError
from bench.litert.model_file import TfliteFile
from bench.stages.job import Job
from bench.stages.training_fingerprints import FingerprintedClips, read_training_fingerprints
from bench.suite.load import SuiteFile

# Runs jobs, and returns their output directories.
JobRunner = Callable[[Sequence[Job]], list[Path]]


@dataclass(frozen=True)
class TrainedClips:
    # For each file that records its training clips, by model name: whether each clip is one.
    masks: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)

    def remove_from(self, indices: Indices) -> Indices:
        for mask in self.masks.values():
            indices = indices[~mask[indices]]
        return indices

    def count_by_model(self, indices: Indices) -> dict[str, int]:
        return {name: int(mask[indices].sum()) for name, mask in self.masks.items()}

    def require_untrained_clips(self, indices: Indices, dataset_name: str) -> None:
        if not len(self.remove_from(indices)):
            counts = self.count_by_model(indices)
            raise BadInputError(
                f"{dataset_name}: all {len(indices):,} test clips are training clips of "
                f"{' or '.join(name for name in counts if counts[name])}, so nothing can be "
                "scored. Test on other recordings."
            )

    def exclude_from_tests(self, split: Split, dataset_name: str) -> Split:
        """Every row loses the same clips, so rows stay paired. Raises `BadInputError` for all."""
        self.require_untrained_clips(split.test_indices, dataset_name)
        folds = (replace(fold, test=self.remove_from(fold.test)) for fold in split.folds)
        return replace(split, folds=[fold for fold in folds if len(fold.test)])


@dataclass(frozen=True)
class FinishedFiles:
    # False if the suite has no other models.
    needs_training: bool = True
    # By model name, for the files that record their training clips.
    training_fingerprints: Mapping[str, Fingerprints] = field(default_factory=dict)

    @classmethod
    def from_suite(cls, suite_file: SuiteFile) -> FinishedFiles:
        """Covers the whole matrix, so that `--only` does not change the test set."""
        settings, fingerprints = suite_file.suite.matrix.model, {}
        for setting in (setting for setting in settings if setting.is_finished_file):
            # The error is raised when the file's cell is selected.
            with suppress(BadInputError):
                file = TfliteFile.read(suite_file.resolve_path(setting.tflite or ""))
                if values := file.metadata.training_fingerprints:
                    fingerprints[setting.label] = np.array(values, np.uint64)
        return cls(not all(setting.is_finished_file for setting in settings), fingerprints)

    def find_trained_clips(self, clips: FingerprintedClips, run_jobs: JobRunner) -> TrainedClips:
        if not self.training_fingerprints:
            return TrainedClips()
        queries = read_training_fingerprints(run_jobs(clips.fingerprint_jobs))[clips.indices]
        return TrainedClips(
            {
                name: match_fingerprints(queries, stored)
                for name, stored in self.training_fingerprints.items()
            }
        )
