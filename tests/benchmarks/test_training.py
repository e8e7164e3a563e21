import time

import pytest

import bench
from bench.api.options import open_session
from bench.results.results import read_results
from bench.runner import pool as pool_module
from bench.runner.job_scheduler import JobScheduler
from bench.runner.machine import build_worker_environment, get_local_machine
from bench.runner.pool import WorkerPool
from tests.benchmarks import worker_functions
from tests.benchmarks.conftest import PUBLISHED_RESULTS_DIRECTORY


@pytest.mark.parametrize(
    ("model_name", "clip_count"), [("dw", 1280), ("cnn", 960), ("mobilenet_v1", 256)]
)
def test_training_throughput(
    benchmark_once, record_metrics, run_baseline, esc50_paths, monkeypatch, model_name, clip_count
):
    """Measure the thesis recipe on 5 s clips after warm-up, with one worker per core."""
    baseline = run_baseline("measure_training_throughput", model_name, esc50_paths[:clip_count])
    # Prevents worker restarts, so that the model from prepare_training persists between calls.
    monkeypatch.setattr(pool_module, "MAX_RETAINED_BYTES", 10**10)
    machine, rows = get_local_machine(), read_results(PUBLISHED_RESULTS_DIRECTORY).rows
    mmacs = next(row.mmacs for row in rows if (row.model, row.audio_length) == (model_name, 5))
    # 2 FLOPs per MAC, in the forward pass and in each of the two gradient computations.
    gflop_per_example = 6 * mmacs / 1000

    def measure_throughput(pool):
        def run_on_all_workers(*call):
            return [
                future.result()
                for future in [pool.submit(*call) for _ in range(pool.count_slots())]
            ]

        for dtype in ["float32", "bfloat16"][: 1 + machine.bfloat16]:
            run_on_all_workers(
                worker_functions.prepare_training,
                model_name,
                esc50_paths[:clip_count],
                dtype == "bfloat16",
            )
            throughput = sum(run_on_all_workers(worker_functions.measure_training_throughput))
            peak_gflops = sum(run_on_all_workers(worker_functions.measure_peak_gflops, dtype))
            metrics = {
                "bench": throughput,
                "ratio": throughput / baseline,
                "peak_gflops": peak_gflops,
            }
            metrics["fraction_of_peak"] = throughput * gflop_per_example / peak_gflops
            record_metrics(
                plain=baseline, **{f"{dtype}_{key}": value for key, value in metrics.items()}
            )

    with WorkerPool([build_worker_environment(1)] * machine.core_count) as pool:
        benchmark_once(measure_throughput, pool)


def test_yamnet_embedding_throughput(
    benchmark_once, record_metrics, run_baseline, require_weights, require_dataset, empty_cache
):
    """Compare the Hub model and the compiled encoder from files to embeddings, once loaded."""
    require_dataset("esc50")
    only = {"model": "yamnet", "audio_length": 5, "precision": "float32"}
    session = open_session("esc50", only, (), None)
    [plan] = session.create_plans()
    paths = [clip.path for clip in plan.data.dataset.clips]
    baseline = run_baseline(
        "measure_yamnet_throughput", str(require_weights("yamnet-hub")), paths[::5]
    )
    embedding_jobs = plan.trials[0].train_job.feature_jobs
    with JobScheduler(session.store, session.machine, session.machine.core_count) as scheduler:
        scheduler.run_jobs("Compiling", [embedding_jobs[0].encoder])
        for job in embedding_jobs:
            (session.store.get_directory(job.audio) / "receipt.json").unlink()
        start = time.time()
        benchmark_once(scheduler.run_jobs, "Embedding", embedding_jobs)
    throughput = len(paths) / (time.time() - start)
    record_metrics(plain=baseline, bench=throughput, ratio=throughput / baseline)


def test_time_to_baseline_dw_accuracy(
    benchmark_once, record_metrics, run_baseline, require_dataset, empty_cache, tmp_path
):
    """Compare seconds per fold, from files to accuracy. bench's is half a cold two-fold run."""
    require_dataset("esc50")
    only = {"model": "dw", "audio_length": 5, "precision": "float32"}
    settings = {"split.only": [1, 2], "recipe.epochs": 25}
    start = time.time()
    results = benchmark_once(lambda: bench.run("esc50", out=tmp_path, only=only, set=settings))
    seconds = (time.time() - start) / 2
    accuracy = results.details[results.rows[0].id].folds[0].accuracy

    data = open_session("esc50", only, settings, None).create_plans()[0].data
    fold, baseline_arguments = data.split.folds[0], []
    for clip_indices in (fold.train, fold.test):
        baseline_arguments += [
            [data.dataset.clips[i].path for i in clip_indices],
            data.dataset.labels[clip_indices],
        ]
    plain_seconds, plain_accuracy = run_baseline("train_and_test_dw", *baseline_arguments)
    record_metrics(
        plain_seconds=plain_seconds,
        plain_accuracy=plain_accuracy,
        bench_seconds=seconds,
        bench_accuracy=accuracy,
        ratio=plain_seconds / seconds,
    )
