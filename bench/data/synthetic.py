"""A dataset generated from a seed, which needs no download.

Each class combines a pitch contour and a rhythm, each of which occurs in several classes. Pitch,
tempo and timbre are random per clip, and noise and a distractor tone are added. No single feature
separates the classes, so accuracy increases with model quality.
"""

import io
import itertools
import wave
from contextlib import suppress
from pathlib import Path

import numpy as np
from filelock import FileLock

from bench.arrays import Float32Array
from bench.data.dataset import Clip, Dataset
from bench.files import (
    compute_file_digest,
    compute_json_digest,
    get_storage_directory,
    write_atomically,
)

RATE = 16_000
CLIP_SECONDS = 5
CONTOURS = ("rising", "falling", "warbling", "steady")
# The range of the note rate, in notes per second.
RHYTHMS = {"slow": (1.5, 2.6), "quick": (3.0, 5.0)}
CLASSES = tuple(itertools.product(CONTOURS, RHYTHMS))
# The result of `measure_generator` for each released generator ID. Stored dataset fingerprints
# depend on these IDs, so add an entry when the audio changes, and never edit one.
RELEASED_GENERATORS = {
    "0555efe88b2ea1f9fa2aa63b7d0bfc32": (
        -0.24855,
        -0.02473,
        0.08285,
        -0.06114,
        0.25949,
        -0.18285,
        -0.3132,
        0.00577,
    ),
}
# Well above the difference between the float32 functions of two processors.
MEASUREMENT_TOLERANCE = 2e-4


def generate_synthetic_clip(contour: str, rhythm: str, rng: np.random.Generator) -> Float32Array:
    times_seconds = np.arange(RATE * CLIP_SECONDS, dtype=np.float32) / RATE
    note_phase = (times_seconds * rng.uniform(*RHYTHMS[rhythm]) + rng.uniform()) % 1
    depth = rng.uniform(0.25, 0.8)
    octaves = {
        "rising": note_phase * depth,
        "falling": -note_phase * depth,
        "warbling": np.sin(2 * np.pi * rng.uniform(9, 14) * times_seconds) * depth / 4,
        "steady": 0 * note_phase,
    }[contour]
    cycles = np.cumsum(rng.uniform(350, 1000) * 2**octaves, dtype=np.float64) / RATE
    phase = (2 * np.pi * (cycles % 1)).astype(np.float32)
    tone = sum(rng.uniform(0.2, 1) / harmonic * np.sin(harmonic * phase) for harmonic in (1, 2, 3))
    notes = tone * np.clip(np.minimum(note_phase, 0.7 - note_phase) * 20, 0, 1)
    distractor = np.sin(2 * np.pi * rng.uniform(200, 3000) * times_seconds) * rng.uniform(0, 0.3)
    noise = rng.standard_normal(len(times_seconds), np.float32) * 10 ** rng.uniform(-1.3, 0.1)
    mixture = notes + distractor + noise
    clip: Float32Array = mixture / np.abs(mixture).max() * rng.uniform(0.2, 0.9)
    return clip


def encode_wav(waveform: Float32Array, sample_rate: int) -> bytes:
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, sample_rate, 0, "NONE", ""))
        file.writeframes((waveform.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def _generate_indexed_clip(seed: int, class_index: int, clip_index: int) -> Float32Array:
    contour, rhythm = CLASSES[class_index]
    rng = np.random.default_rng([seed, class_index, clip_index])
    return generate_synthetic_clip(contour, rhythm, rng)


def measure_generator() -> list[float]:
    """Project one clip of each class onto a fixed vector of white noise with unit norm.

    A change to a clip moves its projection by about the RMS of that change.
    """
    direction = np.random.default_rng(0).uniform(-1, 1, RATE * CLIP_SECONDS)
    direction /= np.sqrt(np.sum(direction**2))
    return [
        float(np.sum(_generate_indexed_clip(1, class_index, class_index + 2) * direction))
        for class_index in range(len(CLASSES))
    ]


def compute_generator_id() -> str:
    """Identify the generator by its audio, independently of its source text and of rounding."""
    measurements = measure_generator()
    for generator_id, expected in RELEASED_GENERATORS.items():
        if len(expected) == len(measurements) and np.allclose(
            measurements, expected, rtol=0, atol=MEASUREMENT_TOLERANCE
        ):
            return generator_id
    return compute_json_digest([round(value / MEASUREMENT_TOLERANCE) for value in measurements])


def _load_generator_id() -> str:
    """Return `compute_generator_id()`, cached for this source file and NumPy version."""
    key = compute_json_digest([compute_file_digest(Path(__file__)), np.__version__])
    cache_path = get_storage_directory("cache") / "synthetic" / f"{key}.generator"
    with suppress(OSError, ValueError):
        if (generator_id := cache_path.read_text()) in RELEASED_GENERATORS:
            return generator_id
    generator_id = compute_generator_id()
    write_atomically(cache_path, generator_id)
    return generator_id


def create_synthetic_dataset(seed: int, clips_per_class: int) -> Dataset:
    """Generate the clips into the cache. A cached clip is regenerated if its digest mismatches.

    The dataset's fingerprint includes the last three parts of each clip's path: a digest of
    `seed` and the generator ID, the label, and the file name.
    """
    directory_name = compute_json_digest([seed, _load_generator_id()])
    root = get_storage_directory("cache") / "synthetic" / directory_name
    root.mkdir(parents=True, exist_ok=True)
    clips = []
    with FileLock(root / ".lock"):
        for class_index, (contour, rhythm) in enumerate(CLASSES):
            for clip_index in range(clips_per_class):
                label = f"{rhythm} {contour}"
                name = f"{label}/{clip_index + 1}.wav"
                path = root / name
                if not _is_intact(path):
                    waveform = _generate_indexed_clip(seed, class_index, clip_index)
                    write_atomically(path, encode_wav(waveform, RATE))
                    write_atomically(path.with_suffix(".hash"), compute_file_digest(path))
                clips.append(Clip(path, name, label, group=name))
    return Dataset("synthetic", tuple(clips), licence="Apache-2.0", synthetic=True)


def _is_intact(path: Path) -> bool:
    try:
        return path.with_suffix(".hash").read_bytes() == compute_file_digest(path).encode()
    except FileNotFoundError:
        return False
