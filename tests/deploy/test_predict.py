import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bench.features.windows import iterate_sliding_windows
from bench.litert.graph_builder import GraphBuilder
from tests.audio_factories import generate_waveform, write_audio_file


@given(st.lists(st.integers(0, 40), min_size=1, max_size=8), st.integers(1, 30), st.integers(1, 30))
def test_iterate_sliding_windows_is_independent_of_block_boundaries(
    block_lengths, window_length, hop_length
):
    hop_length, signal = min(hop_length, window_length), np.arange(sum(block_lengths), dtype="f")
    windows = list(
        iterate_sliding_windows(
            np.split(signal, np.cumsum(block_lengths)[:-1]), window_length, hop_length
        )
    )
    last_start = max(0, len(signal) - window_length)
    assert [start for start, _ in windows] == (
        [*range(0, last_start, hop_length), last_start] if len(signal) else []
    )
    assert all(
        np.array_equal(window, signal[start : start + window_length]) for start, window in windows
    )


@pytest.fixture
def run_predict(tone_results, cli, tmp_path):
    import soxr

    waveform = np.concatenate(
        [generate_waveform(0, frequency_hz=410), generate_waveform(1, 1.1, frequency_hz=2600)]
    )
    write_audio_file(
        tmp_path / "night.flac", np.stack([soxr.resample(waveform, 16_000, 44_100)] * 2, 1), 44_100
    )

    def run_predict(*arguments):
        result = cli("predict", tone_results.folder / tone_results.rows[0].tflite, *arguments)
        return result, list(csv.DictReader(io.StringIO(result.stdout)))

    return run_predict


def test_predict_tags_each_window(run_predict, tmp_path):
    result, tags = run_predict("night.flac", "--threshold", "0", "--plot", "night.png")
    assert result.stdout.startswith(
        "file,start,end,label,score,level_dbfs\nnight.flac,0.000,0.500,"
    )
    assert [float(tag["start"]) for tag in tags] == [0, 0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.6]
    assert [tag["label"] for tag in tags[:3] + tags[4:]] == ["low"] * 3 + ["high"] * 4
    assert float(tags[0]["level_dbfs"]) == pytest.approx(20 * np.log10(0.3 / 2**0.5), abs=0.3)
    assert (tmp_path / "night.png").read_bytes().startswith(b"\x89PNG")


def test_predict_applies_overlap_threshold_and_top(run_predict):
    _, tags = run_predict("night.flac", "--overlap", "0", "--top", "3", "--threshold", "0")
    assert [tag["start"] for tag in tags[::3]] == ["0.000", "0.500", "1.000", "1.500", "1.600"]
    # What the scores lack of 1 is the probability of none of the classes.
    assert 0.7 < sum(float(tag["score"]) for tag in tags[:3]) <= 1
    _, tags = run_predict("night.flac", "--threshold", "1", "--top", "2")
    assert [tag["label"] for tag in tags] == ["unknown"] * 8
    assert run_predict("night.flac", "--overlap", "1")[0].exit_code == 2


def test_predict_reports_unreadable_files_and_continues(run_predict, tmp_path):
    (tmp_path / "broken.wav").write_text("no audio")
    write_audio_file(tmp_path / "silent.wav", np.zeros(100))
    result, tags = run_predict("broken.wav", "absent.wav", "silent.wav")
    assert result.exit_code == 1
    assert [line.split(":")[0] for line in result.stderr.splitlines()] == [
        "broken.wav",
        "absent.wav",
    ]
    assert [(tag["file"], tag["level_dbfs"]) for tag in tags] == [("silent.wav", "-120.0")]


def test_predict_requires_labels_and_sample_rate_without_metadata(cli, tmp_path):
    graph = GraphBuilder("x", [1, 8000])
    scores = graph.add_dense(graph.input, np.ones((8000, 2)) * [1, -1] / 4000)
    (tmp_path / "m.tflite").write_bytes(graph.serialise_model(scores, "y"))
    write_audio_file(tmp_path / "a.wav", np.full(8000, -0.5), 8000)
    (tmp_path / "labels.txt").write_bytes("\ufeffup\r\ndown\r\n\r\n".encode())
    (tmp_path / "short.txt").write_text("up\n")
    arguments = "predict", "m.tflite", "a.wav"
    assert "has no sample rate" in cli(*arguments).stderr
    arguments += "--sample-rate", "8000"
    assert "has no labels" in cli(*arguments).stderr
    assert "2 scores for 1 labels" in cli(*arguments, "--labels", "short.txt").stderr
    # The outputs are the logits -1 and 1.
    assert "a.wav,0.000,1.000,down,0.8808" in cli(*arguments, "--labels", "labels.txt").stdout
    raw_result = cli(*arguments, "--labels", "labels.txt", "--activation", "none", "--output", "y")
    assert "a.wav,0.000,1.000,down,1.0000" in raw_result.stdout
