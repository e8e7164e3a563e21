"""Study jobs that fit linear heads on clip embeddings. Each job covers one fold."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.data.index_groups import Indices
from bench.stages.clip_embedding import read_clip_embeddings
from bench.stages.job import Job, JobContext
from bench.stages.study import StudyJob
from bench.stages.training import LabelledClips
from bench.studies.central_update import is_update_accepted
from bench.studies.embedding_space import normalise_vectors
from bench.studies.label_propagation import propagate_labels, select_query_indices
from bench.studies.linear_head import LinearHead
from bench.studies.open_set import create_open_set_evaluator


@dataclass(frozen=True, eq=False)
class HeadJob(StudyJob):
    """Receives the indices of the test clips, but not their labels."""

    embedding_job: Job
    training_clips: LabelledClips
    test_indices: Indices
    class_count: int

    def fit_head(self, context: JobContext, clips: LabelledClips) -> LinearHead:
        embeddings = read_clip_embeddings(self.embedding_job, context)[clips.clip_indices]
        return LinearHead.fit(embeddings, clips.labels, self.class_count)

    def predict_test_clips(self, context: JobContext, head: LinearHead) -> list[tuple[int, float]]:
        """Return the predicted class index and its confidence for each of `test_indices`."""
        return head.predict_classes(
            read_clip_embeddings(self.embedding_job, context)[self.test_indices]
        )


@dataclass(frozen=True, eq=False)
class LinearProbeJob(HeadJob):
    def compute_result(self, context: JobContext) -> dict[str, Any]:
        return {
            "predictions": self.predict_test_clips(
                context, self.fit_head(context, self.training_clips)
            )
        }


@dataclass(frozen=True, eq=False)
class OpenSetJob(HeadJob):
    """Evaluates the rejection of unknown classes. `test_indices` are clips of known classes."""

    unknown_embedding_job: Job
    # Indices into the output of `unknown_embedding_job`, by the name of each unknown class.
    unknown_indices: dict[str, Indices]
    threshold: float

    def compute_result(self, context: JobContext) -> dict[str, Any]:
        embeddings, unknown_embeddings = (
            read_clip_embeddings(job, context)
            for job in (self.embedding_job, self.unknown_embedding_job)
        )
        evaluate_unknown = create_open_set_evaluator(
            embeddings[self.training_clips.clip_indices],
            self.training_clips.labels,
            self.class_count,
            embeddings[self.test_indices],
            self.threshold,
        )
        return {
            name: evaluate_unknown(unknown_embeddings[indices])
            for name, indices in self.unknown_indices.items()
        }


@dataclass(frozen=True, eq=False)
class LabelPropagationJob(HeadJob):
    """Queries labels from the pool `training_clips`, and propagates them to neighbouring clips.

    The pool's true labels are used only to answer queries and to score the propagated labels.
    """

    method: str
    query_count: int
    neighbour_count: int
    seed: int

    def compute_result(self, context: JobContext) -> dict[str, Any]:
        pool_indices, true_labels = self.training_clips.clip_indices, self.training_clips.labels
        unit_vectors = normalise_vectors(
            read_clip_embeddings(self.embedding_job, context)[pool_indices]
        )
        query_indices = select_query_indices(unit_vectors, self.method, self.query_count, self.seed)
        source_by_index = propagate_labels(unit_vectors, query_indices, self.neighbour_count)
        labelled_clips = LabelledClips(
            pool_indices[[*query_indices, *source_by_index]],
            true_labels[[*query_indices, *source_by_index.values()]],
        )
        return {
            "labels_gained": len(source_by_index),
            "labels_right": sum(
                int(true_labels[index] == true_labels[source])
                for index, source in source_by_index.items()
            ),
            "classes_found": len(set(true_labels[query_indices].tolist())),
            "predictions": self.predict_test_clips(context, self.fit_head(context, labelled_clips)),
        }


@dataclass(frozen=True, eq=False)
class HeadUpdateJob(HeadJob):
    """Compares the server's head on `training_clips` with one refitted with `sent_clips` added."""

    sent_clips: LabelledClips
    validation_clips: LabelledClips

    def compute_result(self, context: JobContext) -> dict[str, Any]:
        combined_clips = LabelledClips(
            np.concatenate([self.training_clips.clip_indices, self.sent_clips.clip_indices]),
            np.concatenate([self.training_clips.labels, self.sent_clips.labels]),
        )
        old_head = self.fit_head(context, self.training_clips)
        new_head = self.fit_head(context, combined_clips)
        validation_embeddings = read_clip_embeddings(self.embedding_job, context)[
            self.validation_clips.clip_indices
        ]
        return {
            "accepted": is_update_accepted(
                old_head, new_head, validation_embeddings, self.validation_clips.labels
            ),
            "before": self.predict_test_clips(context, old_head),
            "retrained": self.predict_test_clips(context, new_head),
        }
