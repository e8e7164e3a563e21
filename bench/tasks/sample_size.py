"""Accuracy as a function of training clips per class, on nested subsets and fixed test clips."""

from dataclasses import replace

import numpy as np

from bench.tasks.classification import create_trial_plan
from bench.tasks.plan import Plan
from bench.tasks.study import StudyPlanner


def create_sample_size_plan(study: StudyPlanner) -> Plan:
    min_clip_count, label = study.find_smallest_class(
        [fold.train for fold in study.data.split.folds]
    )
    reason = f'the class "{label}" has {min_clip_count} training clips in {study.data.dataset.name}'
    clips_per_class = study.get_bounded_setting("clips_per_class", min_clip_count, reason)
    seed_fold_pairs = [
        (
            seed,
            replace(
                fold, train=np.sort(study.sample_clips_per_class(fold.train, clips_per_class, seed))
            ),
        )
        for seed, fold in study.trials
    ]
    should_export = study.is_tuned or study.cell.precision != "float32"
    return create_trial_plan(
        study.planner,
        study.cell,
        study.model,
        study.data,
        seed_fold_pairs,
        should_export=should_export,
    )
