"""Tests of each job's inputs, and of the changes that invalidate its cache key."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from bench.api.options import open_session
from bench.planning.model_backend import ModelJobs
from bench.runner import session
from bench.runner.machine import Machine
from bench.stages import code_digest
from bench.stages.job import Job
from tests.audio_factories import generate_waveform, write_audio_file, write_tone_dataset


@pytest.fixture
def suite_path(tmp_path):
    write_tone_dataset(tmp_path / "sounds")
    (tmp_path / "s.yaml").write_text(
        "dataset: {path: sounds}\nmatrix: {model: dw, audio_length: 1}"
    )
    return tmp_path / "s.yaml"


def create_plans(suite_path, **settings):
    return open_session(suite_path, (), settings, None).create_plans()


def compute_job_keys(suite_path, **settings):
    trial = create_plans(suite_path, **settings)[0].trials[0]
    jobs = {
        "features": trial.train_job.feature_jobs[0],
        "train": trial.train_job,
        "export": trial.inference_job.model,
    }
    return {stage: job.key for stage, job in jobs.items()}


def list_changed_stages(old_keys, new_keys):
    return [stage for stage in old_keys if old_keys[stage] != new_keys[stage]]


def test_training_validation_and_representative_clips_exclude_test_clips(suite_path):
    [plan] = create_plans(
        suite_path, model="mobilenet_v1", init="random", recipe="thesis", precision="int8"
    )
    test_indices = np.concatenate([trial.inference_job.clip_indices for trial in plan.trials])
    assert sorted(test_indices) == list(range(30))
    for trial in plan.trials:
        training_indices = set(trial.train_job.training_clips.clip_indices)
        validation_indices = set(trial.train_job.validation_clips.clip_indices)
        assert (len(training_indices), len(validation_indices)) == (20, 4)
        assert (
            len(training_indices | validation_indices | set(trial.inference_job.clip_indices)) == 30
        )
        assert set(trial.inference_job.model.representative_clips) == training_indices


def test_thesis_recipe_has_validation_clips_with_thesis_split_but_not_with_folds(suite_path):
    [trial] = create_plans(suite_path, recipe="thesis", split="thesis")[0].trials
    subsets = (
        trial.train_job.training_clips.clip_indices,
        trial.train_job.validation_clips.clip_indices,
        trial.inference_job.clip_indices,
    )
    assert sorted(np.concatenate(subsets)) == list(range(30))
    assert create_plans(suite_path, recipe="thesis")[0].trials[0].train_job.validation_clips is None


def test_bfloat16_support_changes_train_and_export_keys(suite_path, monkeypatch):
    def compute_keys_on_machine(bfloat16):
        monkeypatch.setattr(
            session, "get_local_machine", lambda: Machine("x", 2, 10**10, (), bfloat16)
        )
        return compute_job_keys(suite_path)

    assert list_changed_stages(compute_keys_on_machine(False), compute_keys_on_machine(True)) == [
        "train",
        "export",
    ]


def test_setting_change_invalidates_only_dependent_stages(suite_path):
    original_keys = compute_job_keys(suite_path)

    def list_invalidated_stages(**settings):
        return list_changed_stages(original_keys, compute_job_keys(suite_path, **settings))

    assert list_invalidated_stages(name="other", pooling="max") == []
    assert list_invalidated_stages(precision="int8") == ["export"]
    assert list_invalidated_stages(seeds=1) == ["train", "export"]
    assert list_invalidated_stages(metric="macro_f1") == ["train", "export"]
    assert list_invalidated_stages(frontend="external") == list(original_keys)


def test_job_keys_depend_on_dataset_content_but_not_path(suite_path, tmp_path):
    original_keys = compute_job_keys(suite_path)
    shutil.copytree(tmp_path / "sounds", tmp_path / "moved")
    assert (
        list_changed_stages(
            original_keys, compute_job_keys(suite_path, **{"dataset.path": "moved"})
        )
        == []
    )
    write_audio_file(tmp_path / "sounds/low/1.wav", generate_waveform(99, 0.5))
    assert list_changed_stages(original_keys, compute_job_keys(suite_path)) == list(original_keys)


@pytest.mark.parametrize(
    ("relative_path", "appended_line", "expected_stages"),
    [
        ("features/logmel.py", "EDITED = 1", ["features", "train", "export"]),
        ("features/logmel.py", "# A comment.", []),
        ("models/encoders/convnets.py", "EDITED = 1", ["train", "export"]),
        ("models/encoders/yamnet.py", "EDITED = 1", []),
        ("training/loop.py", "EDITED = 1", ["train", "export"]),
        ("deploy/int8_correction.py", "EDITED = 1", ["export"]),
        ("reporting/charts.py", "EDITED = 1", []),
    ],
)
def test_source_edit_invalidates_only_stages_that_import_the_module(
    suite_path, tmp_path, monkeypatch, request, relative_path, appended_line, expected_stages
):
    def clear_digest_cache():
        code_digest.compute_code_digest.cache_clear()

    original_keys = compute_job_keys(suite_path)
    shutil.copytree(Path(code_digest.__file__).parents[1], tmp_path / "bench")
    source_path = tmp_path / "bench" / relative_path
    source_path.write_text(f"{source_path.read_text()}\n{appended_line}\n")
    monkeypatch.setattr(code_digest, "_SOURCE_ROOT", tmp_path)
    request.addfinalizer(clear_digest_cache)
    clear_digest_cache()
    assert list_changed_stages(original_keys, compute_job_keys(suite_path)) == expected_stages


def test_teacher_and_student_use_the_same_training_clips_and_no_test_clips(suite_path):
    [plan] = create_plans(suite_path, init="distilled", teacher="cnn")
    for trial in plan.trials:
        student_clips = trial.train_job.training_clips
        teacher_clips = trial.train_job.teacher_job.training_clips
        assert list(teacher_clips.clip_indices) == list(student_clips.clip_indices)
        assert not set(student_clips.clip_indices) & set(trial.inference_job.clip_indices)


@dataclass(frozen=True, eq=False)
class ValueJob(Job):
    value: object


def test_key_depends_on_array_dtype_shape_and_float_values():
    arrays = [np.zeros(4), np.zeros((2, 2)), np.zeros(4, int), np.full(4, 0.25), np.full(4, 0.5)]
    assert len({ValueJob(array).key for array in arrays}) == len(arrays)
    assert ValueJob(np.arange(8.0)[::2]).key == ValueJob(np.array([0.0, 2, 4, 6])).key


def test_inputs_include_jobs_inside_dataclasses_dicts_and_lists():
    first, second, third = map(ValueJob, range(3))
    job = ValueJob({"model": ModelJobs(first, second), "others": [third]})
    assert job.inputs == [first, second, third]
