"""Resolves a suite's conditions to channels, and checks them before anything trains."""

from collections.abc import Mapping

import numpy as np

from bench.errors import BadInputError
from bench.features.conditions import NOISE_SLOPES, Channel, ChannelSimulator
from bench.planning.dataset_shards import ShardedDataset
from bench.stages.conditions import AcousticSources, ConditionJob
from bench.suite.conditions import ConditionSetting

# About 2 m from the source, in a bedroom.
DIRECT_RATIO_DB = -6.0


def create_channel(setting: ConditionSetting) -> Channel:
    return Channel(
        gain_db=setting.gain_db or 0,
        clip_db=setting.clip_db or 0,
        snr_db=setting.snr_db,
        noise_slope=NOISE_SLOPES.get((setting.noise or "").lower()),
        rt60_seconds=setting.rt60_seconds or 0,
        direct_ratio_db=DIRECT_RATIO_DB,
        uses_measured_room=setting.reverb_directory is not None,
        eq_db=setting.eq_db or 0,
        band_hz=(setting.band[0], setting.band[1]) if setting.band else None,
        codec=setting.codec,
        bit_rate=setting.bit_rate,
    )


def check_codec(setting: ConditionSetting) -> None:
    """Raise `BadInputError` if the installed encoder rejects the settings of `setting`."""
    if setting.codec is None:
        return
    channel = Channel(codec=setting.codec, bit_rate=setting.bit_rate)
    try:
        ChannelSimulator(8000, is_training=False).apply_channel(
            np.zeros(800, np.float32), channel, np.random.default_rng(0)
        )
    except ValueError as error:
        raise BadInputError(
            f"{setting.name}: the {setting.codec} encoder is missing, or does not support "
            f"bit_rate {setting.bit_rate} ({error})"
        ) from error


def get_acoustic_sources(
    datasets: Mapping[str | None, ShardedDataset],
    sample_rate: int,
    *,
    noise_directory: str | None,
    reverb_directory: str | None,
) -> AcousticSources:
    """`datasets` holds each directory under its path in the suite."""
    noise_jobs, room_jobs = (
        datasets[directory].get_decode_jobs(sample_rate) if directory else ()
        for directory in (noise_directory, reverb_directory)
    )
    return AcousticSources(noise_jobs, room_jobs)


def create_condition_jobs(
    setting: ConditionSetting,
    sharded_dataset: ShardedDataset,
    sample_rate: int,
    source_datasets: Mapping[str | None, ShardedDataset],
) -> tuple[ConditionJob, ...]:
    """Return one job for each shard of `sharded_dataset`."""
    sources = get_acoustic_sources(
        source_datasets,
        sample_rate,
        noise_directory=setting.noise_directory,
        reverb_directory=setting.reverb_directory,
    )
    return tuple(
        ConditionJob(
            audio_job=decode_job,
            channel=create_channel(setting),
            sources=sources,
            estimated_seconds=decode_job.estimated_seconds * (5 if setting.codec else 0.3),
        )
        for decode_job in sharded_dataset.get_decode_jobs(sample_rate)
    )
