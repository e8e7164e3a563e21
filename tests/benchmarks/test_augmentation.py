import time

import numpy as np

from bench.data.decode import decode_clips
from bench.features.frontend import Frontend
from bench.features.waveform_augmentation import SEMITONE_SHIFTS, TEMPO_FACTORS, WaveformAugmenter
from bench.suite.settings import AUGMENTATIONS, FrontendSetting
from bench.training.augmented_batches import AugmentedBatches
from bench.training.batches import Examples, Scaler
from bench.training.config import TrainingConfig


def test_augmentation_throughput(benchmark_once, record_metrics, run_baseline, esc50_paths):
    """Compare six augmentations plus log-mel with librosa's stretch and shift, on 4 s clips."""
    clips = [next(decode_clips(path, [(0, 4)], 44_100))[0] for path in esc50_paths[:192]]
    baseline = run_baseline(
        "measure_augmentation_throughput", clips, TEMPO_FACTORS, SEMITONE_SHIFTS
    )
    frontend = Frontend.from_name(**FrontendSetting(name="paper").model_dump())
    examples = Examples(
        clips, np.arange(192) % 10, 10, WaveformAugmenter(clips, frontend, 3 * 44_100)
    )
    config = TrainingConfig("one_window", augmentation=AUGMENTATIONS)
    batches = AugmentedBatches(examples, config, Scaler.create_identity(128), 0)
    next(batches.iter_epoch(0))
    start = time.time()
    benchmark_once(list, batches.iter_epoch(1))
    throughput = len(clips) / (time.time() - start)
    record_metrics(plain=baseline, bench=throughput, ratio=throughput / baseline)
