"""Detection from cold files. A hundred hours need 12 GB of disk for their recordings."""

import resource

import numpy as np
import pytest
import soundfile

from bench.data.load import load_dataset
from bench.features.soundscapes import (
    SoundscapeSpec,
    SourceClip,
    lay_out_soundscape,
    measure_clip_extent,
    render_soundscape,
)
from bench.results.results import read_results
from bench.suite.settings import DatasetSetting
from tests.benchmarks.conftest import measure_command

SAMPLE_RATE, RECORDING_COUNT = 16_000, 10


def write_annotated_nights(directory, hours):
    """Mix `RECORDING_COUNT` recordings from separate NBAC clips, each with Audacity labels."""
    clips = load_dataset(DatasetSetting(name="nbac"), directory).clips
    waveforms = [soundfile.read(clip.path, dtype="float32")[0] for clip in clips]
    sources = [
        SourceClip(index, measure_clip_extent(waveforms[index], SAMPLE_RATE), (clip.label,))
        for index, clip in enumerate(clips)
    ]
    directory.mkdir()
    spec = SoundscapeSpec(3600 * hours / RECORDING_COUNT, 144, 0, 6, 0.15)
    for night in range(RECORDING_COUNT):
        own = [clip for clip in sources if clip.index % 60 * RECORDING_COUNT // 60 == night]
        soundscape = lay_out_soundscape(
            spec,
            event_clips=[clip for clip in own if clip.labels != ("silence",)],
            background_clips=[clip for clip in own if clip.labels == ("silence",)],
            distractor_clips=[],
            rng=np.random.default_rng(night),
        )
        with soundfile.SoundFile(directory / f"{night}.wav", "w", SAMPLE_RATE, 1) as file:
            for block in render_soundscape(soundscape, waveforms, [], waveforms[0], SAMPLE_RATE):
                file.write(block)
        lines = (f"{e.onset_seconds}\t{e.offset_seconds}\t{e.label}\n" for e in soundscape.events)
        (directory / f"{night}.txt").write_text("".join(lines))


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@pytest.mark.parametrize("hours", [10, 100], ids=["ten_hours", "hundred_hours"])
def test_cold_detection_run(
    benchmark_once, record_metrics, require_dataset, require_weights, empty_cache, tmp_path, hours
):
    require_dataset("nbac")
    require_weights("mn04_as_mAP_432.pt")
    write_annotated_nights(tmp_path / "nights", hours)
    suite_path = tmp_path / "nights.yaml"
    suite_path.write_text("task: detection\ndataset: {path: nights}\nmatrix: {model: mn04}\n")
    initial_cpu_seconds = get_child_cpu_seconds()
    seconds, peak_mb = benchmark_once(measure_command, "run", suite_path, "--out", tmp_path / "out")
    [row] = read_results(tmp_path / "out").rows
    record_metrics(
        seconds=seconds,
        cpu_seconds=get_child_cpu_seconds() - initial_cpu_seconds,
        peak_mb=peak_mb,
        event_f1=row.event_f1,
    )
