from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench
from bench.api.options import open_session
from tests.audio_factories import generate_waveform, write_audio_file

FREQUENCIES_HZ = (0, 400, 3000)


def write_recording(path, seed):
    """Write 30 one-second segments that cycle through near silence, a low tone and a high tone."""
    frequencies_hz = [
        FREQUENCIES_HZ[index % 3] * (1 + (30 * seed + index) / 2000) for index in range(30)
    ]
    segments = [
        generate_waveform([seed, index], frequency_hz=frequency_hz) * (1 if frequency_hz else 1e-3)
        for index, frequency_hz in enumerate(frequencies_hz)
    ]
    return write_audio_file(path, np.concatenate(segments))


@pytest.fixture
def run_discover(cli, require_weights):
    require_weights("mn04_as_mAP_432.pt")
    return lambda *arguments: cli("discover", *arguments, "--audio-length", 1, "--out", "out")


@pytest.mark.parametrize(("recording_count", "fold_count"), [(1, 5), (2, 2), (5, 5)])
def test_labelled_manifest_loads_as_dataset(run_discover, tmp_path, recording_count, fold_count):
    for index in range(recording_count):
        write_recording(tmp_path / f"nights/=café {index}.wav", index)
    assert run_discover("nights", "--clusters", 2).exit_code == 0
    assert Path("out/discover.html").read_text().count("data:audio/mpeg") == 10
    table = pd.read_csv("out/manifest.csv")
    assert (len(table), table["group"].nunique()) == (20 * recording_count, recording_count)
    assert (table["end"] - table["start"] == 1).all()
    assert [len(set(rows["start"] % 3)) for _, rows in table.groupby("cluster")] == [1, 1]

    Path("s.yaml").write_text("dataset: {path: out/manifest.csv}\nmodel: dw\naudio_length: 1")
    with pytest.raises(bench.BadInputError, match="no row has a label yet"):
        open_session("s.yaml", (), (), None).create_plans()
    table["label"] = [None, *(f"sound {cluster}" for cluster in table["cluster"][1:])]
    table.to_csv("out/manifest.csv", index=False, sep=";")
    [plan] = open_session("s.yaml", (), (), None).create_plans()
    assert (len(plan.data.dataset.clips), len(plan.trials)) == (
        20 * recording_count - 1,
        fold_count,
    )
    assert "--force" in run_discover("nights").stderr
    assert "sound 1" in Path("out/manifest.csv").read_text()


def test_unreadable_and_damaged_recordings_are_named_and_others_are_used(run_discover, tmp_path):
    path = write_recording(tmp_path / "nights/1.wav", 0)
    path.write_bytes(path.read_bytes()[:-1000])
    (tmp_path / "nights/2.wav").write_text("not audio")
    result = run_discover("nights", "--clusters", 2)
    assert result.exit_code == 0
    assert "nights/2.wav: the file cannot be decoded" in result.stderr
    assert "the file is truncated" in result.stderr
    assert len(pd.read_csv("out/manifest.csv")) == 20


def test_like_ranks_the_windows_of_each_example_first(run_discover, tmp_path):
    write_recording(tmp_path / "nights/night.wav", 0)
    write_audio_file(tmp_path / "nights/high.wav", generate_waveform(98, 2.5, frequency_hz=3010))
    write_audio_file(tmp_path / "low.wav", generate_waveform(99, 0.8, frequency_hz=405))
    assert run_discover("nights", "--like", "nights/high.wav", "--top", 3).exit_code == 0
    table = pd.read_csv("out/manifest.csv")
    assert list(table["start"] % 3) == [2] * 10 + [1] * 10
    assert table["similarity"].is_monotonic_decreasing
    assert Path("out/discover.html").read_text().count("data:audio/mpeg") == 3

    run_discover("nights", "--like", "nights/high.wav", "--like", "low.wav", "--force")
    assert pd.read_csv("out/manifest.csv")["similarity"].min() > table["similarity"][10] + 0.1

    write_audio_file(tmp_path / "silent.wav", np.zeros(16_000))
    result = run_discover("nights", "--like", "silent.wav", "--force")
    assert (result.exit_code, result.stderr) == (2, "--like: silent.wav is digital silence\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--like", "gone.wav"], "gone.wav: no such file"),
        (["--like", "night.wav"], "besides the examples"),
        (["--like", "a.wav", "--clusters", 2], "do not apply"),
        (["--clusters", 21], "Choose from 1 to 20."),
        (["--min-level", -3], "Lower --min-level"),
        (["--model", "dw"], "frozen"),
        (["--method", "dbscan"], 'Did you mean "scan"?'),
        (["gone.wav"], "gone.wav: no such file"),
    ],
)
def test_invalid_input_exits_with_status_2_and_writes_nothing(
    run_discover, tmp_path, arguments, message
):
    result = run_discover(write_recording(tmp_path / "night.wav", 0), *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert not Path("out").exists()
