"""Trains and exports a `.tflite` file with TFLite Model Maker, from one fold's training clips."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import soundfile

from bench.errors import BadInputError
from bench.features.ragged import read_ragged
from bench.features.windows import pad_or_trim_waveform
from bench.stages.job import HashedFile, Job, JobContext
from bench.stages.training import LabelledClips

INTERPRETER_ENV_VARIABLE = "BENCH_MODEL_MAKER_PYTHON"
MODEL_MAKER_SAMPLE_RATE = 16_000
# The input length of Model Maker's exports.
YAMNET_PATCH_SAMPLES = 15_600
_SCRIPT_PATH = Path(__file__).with_name("model_maker_script.py")
_VERSION_QUERY = (
    "from importlib.metadata import version; "
    "print(version('tflite-model-maker'), version('tensorflow'))"
)


def get_model_maker_versions() -> str:
    """Return the versions of Model Maker and its TensorFlow, separated by a space.

    Raises `BadInputError` unless `BENCH_MODEL_MAKER_PYTHON` names an interpreter that has both.
    """
    return _query_versions(os.environ.get(INTERPRETER_ENV_VARIABLE, ""))


@cache
def _query_versions(interpreter_path: str) -> str:
    reason = "is not set"
    if interpreter_path:
        try:
            process = subprocess.run(
                [interpreter_path, "-I", "-c", _VERSION_QUERY], capture_output=True, text=True
            )
            if process.returncode == 0:
                return process.stdout.strip()
            reason = f"is {interpreter_path}, which lacks it"
        except OSError as error:
            reason = f"is {interpreter_path}: {error.strerror}"
    raise BadInputError(
        "the model requires a Python 3.9 interpreter with tflite-model-maker, and "
        f"{INTERPRETER_ENV_VARIABLE} {reason}. Run the suite with --container, which includes one."
    )


@dataclass(frozen=True, eq=False)
class ModelMakerJob(Job):
    is_training = True

    versions: str
    yamnet_weights: HashedFile
    audio_jobs: tuple[Job, ...]
    training_clips: LabelledClips
    labels: tuple[str, ...]
    # The head is trained on the mean embedding of each frame of this length.
    frame_samples: int
    epochs: int
    batch_size: int
    seed: int

    @property
    def code_modules(self) -> tuple[str, ...]:
        return (*super().code_modules, f"{__name__}_script")

    def run(self, output_directory: Path, context: JobContext) -> None:
        if (installed_versions := get_model_maker_versions()) != self.versions:
            raise BadInputError(
                f"expected Model Maker and TensorFlow versions {self.versions}, "
                f"got {installed_versions}"
            )
        waveforms = read_ragged([context.get_directory(job) for job in self.audio_jobs])
        permutation = np.random.default_rng(self.seed).permutation(
            len(self.training_clips.clip_indices)
        )
        with tempfile.TemporaryDirectory(dir=output_directory) as temporary_directory:
            # Model Maker reads only 16-bit WAV, and drops clips shorter than `frame_samples`.
            wav_paths = [f"{temporary_directory}/{index}.wav" for index in permutation]
            for wav_path, clip_index in zip(
                wav_paths, self.training_clips.clip_indices[permutation], strict=True
            ):
                padded_waveform = pad_or_trim_waveform(
                    waveforms[clip_index], max(self.frame_samples, len(waveforms[clip_index]))
                )
                soundfile.write(
                    wav_path, padded_waveform.clip(-1, 1), MODEL_MAKER_SAMPLE_RATE, "PCM_16"
                )
            settings = {
                "yamnet_path": str(self.yamnet_weights.path),
                "wav_paths": wav_paths,
                "class_indices": self.training_clips.labels[permutation].tolist(),
                "batch_size": min(self.batch_size, len(wav_paths)),
                "temporary_directory": temporary_directory,
                "output_directory": str(output_directory),
                **{
                    key: getattr(self, key) for key in ("labels", "frame_samples", "epochs", "seed")
                },
            }
            Path(temporary_directory, "settings.json").write_text(json.dumps(settings))
            _run_script(Path(temporary_directory, "settings.json"))


def _run_script(settings_path: Path) -> None:
    """Run the script, which exits when its standard input closes, so never outlives this worker."""
    log_path = settings_path.with_name("log")
    command: list[str | Path] = [
        os.environ[INTERPRETER_ENV_VARIABLE],
        "-I",
        "-X",
        "utf8",
        _SCRIPT_PATH,
        settings_path,
    ]
    with (
        log_path.open("wb") as log_file,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=log_file, stderr=log_file
        ) as process,
    ):
        exit_status = process.wait()
    if exit_status:
        last_line = log_path.read_text(errors="replace").strip().rpartition("\n")[2]
        raise BadInputError(f"Model Maker exited with status {exit_status}: {last_line}")
