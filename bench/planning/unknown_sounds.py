"""Selects the sounds that a classifier must reject, and the jobs that score them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bench.data.dataset import normalise_text
from bench.data.index_groups import Indices
from bench.data.splits import Fold
from bench.errors import BadInputError, format_unknown_name
from bench.planning.dataset_shards import ShardedDataset
from bench.planning.model_backend import ModelBackend
from bench.planning.planner import Planner
from bench.planning.prepared_dataset import PreparedDataset
from bench.stages.inference import InferenceJob
from bench.suite.matrix import Cell
from bench.suite.settings import UnknownSetting

# Each holdout needs a training, so above this class count, classes are held out in groups.
MAX_LEAVE_ONE_OUT_CLASSES, HOLDOUT_GROUP_COUNT = 20, 10


def group_held_out_classes(setting: UnknownSetting, class_names: list[str]) -> list[list[int]]:
    """Return the class indices of each holdout. Raises `BadInputError` for an unknown name."""
    index_by_name = {name.casefold(): index for index, name in enumerate(class_names)}
    indices = []
    for name in (setting.classes or class_names) if setting.name != "none" else []:
        if (index := index_by_name.get(normalise_text(name).casefold())) is None:
            raise BadInputError(format_unknown_name("class", name, class_names))
        indices.append(index)
    indices = list(dict.fromkeys(indices))
    count = len(indices) if len(indices) <= MAX_LEAVE_ONE_OUT_CLASSES else HOLDOUT_GROUP_COUNT
    return [indices[offset::count] for offset in range(count)]


def select_unknown_clips(unknown_dataset: ShardedDataset, data: PreparedDataset) -> Indices:
    """Return the clips that have neither a class nor a file of `data`, and at least one."""
    class_names = {name.casefold() for name in data.dataset.classes}
    digests = {file.digest for file in data.sharded_dataset.files.values()}
    indices = np.flatnonzero(
        [
            clip.label.casefold() not in class_names
            and unknown_dataset.files[clip.path].digest not in digests
            for clip in unknown_dataset.dataset.clips
        ]
    )
    if not len(indices):
        raise BadInputError(
            f"every clip of {unknown_dataset.dataset.name} has a class or a file of "
            f"{data.dataset.name}, so none is unknown"
        )
    return indices


def iterate_unknown_jobs(
    planner: Planner,
    cell: Cell,
    model: ModelBackend,
    data: PreparedDataset,
    known_jobs: list[InferenceJob],
) -> Iterator[InferenceJob]:
    """Yield the jobs that score the `unknown` sounds of `cell`, each sound with one model.

    Other recordings are divided among the models of `known_jobs`. A held-out class needs a model
    that was trained without it, on one fold's training clips.
    """
    setting: UnknownSetting = cell.study["unknown"]
    if unknown_dataset := planner.auxiliary_datasets.get(setting.source_key):
        indices = select_unknown_clips(unknown_dataset, data)
        for offset, job in enumerate(known_jobs[: len(indices)]):
            yield _retarget_job(planner, job, unknown_dataset, indices[offset :: len(known_jobs)])
        return
    labels, folds = data.dataset.labels, data.split.folds
    for index, classes in enumerate(group_held_out_classes(setting, data.dataset.classes)):
        if not model.is_trainable or len(classes) + 2 > len(data.dataset.classes):
            raise BadInputError(
                "holding a class out needs a trainable model and two other classes. "
                "Set `unknown` to the `path` or the `dataset` of other sounds."
            )
        fold, is_held_out = folds[index % len(folds)], np.isin(labels, classes)
        used_indices = np.concatenate([fold.train, fold.test])
        reduced_fold = Fold(
            fold.name,
            train=fold.train[~is_held_out[fold.train]],
            test=used_indices[is_held_out[used_indices]],
        )
        jobs = model.create_model_jobs(
            planner, cell=cell, data=data, fold=reduced_fold, seed=planner.suite.seeds[0]
        )
        if len(reduced_fold.test):
            yield planner.create_inference_job(model, jobs, data, reduced_fold.test)


def _retarget_job(
    planner: Planner, job: InferenceJob, dataset: ShardedDataset, clip_indices: Indices
) -> InferenceJob:
    return planner.intern_job(
        replace(
            job,
            audio_jobs=dataset.get_decode_jobs(job.sample_rate),
            clip_indices=clip_indices,
            estimated_seconds=job.estimated_seconds * len(clip_indices) / len(job.clip_indices),
        )
    )
