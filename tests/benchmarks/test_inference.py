import numpy as np
import pytest
import soundfile

import bench
from bench.litert.latency import measure_latency
from tests.benchmarks.conftest import measure_call_seconds, measure_command


@pytest.fixture(scope="module")
def dw_exports(require_dataset, tmp_path_factory):
    """Exports of `dw` at 5 s with 50 classes. Training does not change their speed."""
    require_dataset("esc50")
    only, settings = {"model": "dw", "audio_length": 5}, {"recipe.epochs": 1, "split.only": 1}
    results = bench.run("esc50", out=tmp_path_factory.mktemp("dw"), only=only, set=settings)
    return [results.folder / row.tflite for row in results.rows]


def test_latency_against_baseline_conversion(
    benchmark_once, record_metrics, run_baseline, dw_exports, tmp_path
):
    baseline_path = tmp_path / "plain.tflite"
    baseline_path.write_bytes(run_baseline("convert_dw_to_tflite"))
    baseline_ms, float32_ms, int8_ms = (
        measurement["latency_ms"]
        for measurement in benchmark_once(measure_latency, [baseline_path, *dw_exports])
    )
    record_metrics(
        plain_ms=baseline_ms,
        float32_ms=float32_ms,
        int8_ms=int8_ms,
        float32_ratio=baseline_ms / float32_ms,
        int8_ratio=baseline_ms / int8_ms,
        extra_kb=(dw_exports[0].stat().st_size - baseline_path.stat().st_size) / 1000,
    )


def test_profile_duration(benchmark_once, record_metrics, dw_exports):
    record_metrics(
        seconds=benchmark_once(measure_command, "profile", dw_exports[0])[0],
        api_seconds=measure_call_seconds(bench.profile, dw_exports[0]),
    )


def write_noise_recording(recording_path, hours, sample_rate, channel_count):
    one_minute_block = np.random.default_rng(0).integers(
        -3000, 3000, (60 * sample_rate, channel_count), np.int16
    )
    with soundfile.SoundFile(
        recording_path, "w", sample_rate, channel_count, "PCM_16", format="RF64"
    ) as file:
        for _ in range(60 * hours):
            file.write(one_minute_block)


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(16_000, 1), (44_100, 2)])
def test_predict_duration_on_eight_hour_recording(
    benchmark_once, record_metrics, dw_exports, tmp_path, sample_rate, channel_count
):
    recording_path, hours = tmp_path / "night.wav", 8
    write_noise_recording(recording_path, hours, sample_rate, channel_count)
    seconds, peak_mb = benchmark_once(measure_command, "predict", dw_exports[0], recording_path)
    api_seconds = measure_call_seconds(list, bench.predict(dw_exports[0], recording_path))
    recording_path.unlink()
    record_metrics(api_seconds=api_seconds)
    record_metrics(seconds=seconds, megabytes=peak_mb, times_real_time=hours * 3600 / seconds)


def test_detect_against_predict_on_eight_hour_recording(
    benchmark_once, record_metrics, dw_exports, tmp_path
):
    recording_path = tmp_path / "20260314_223000.wav"
    write_noise_recording(recording_path, 8, 44_100, 1)
    arguments = dw_exports[0], recording_path
    predict_seconds, _ = measure_command("predict", *arguments)
    seconds, peak_mb = benchmark_once(measure_command, "detect", *arguments)
    report_seconds, report_mb = measure_command(
        "detect", *arguments, "--report", tmp_path / "night.html"
    )
    recording_path.unlink()
    record_metrics(seconds=seconds, megabytes=peak_mb, predict_ratio=seconds / predict_seconds)
    record_metrics(report_seconds=report_seconds, report_megabytes=report_mb)
