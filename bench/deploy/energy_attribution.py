"""Divides the energy of a recording among its events."""

from collections import defaultdict

import numpy as np

from bench.deploy.measured_events import SequenceResult
from bench.features.sound_level import FRAMES_PER_SECOND
from bench.metrics.detection import Float64Array


def compute_own_energies(result: SequenceResult) -> list[float]:
    """Return the A-weighted energy that each event adds to its background.

    Simultaneous events divide a frame's energy in proportion to the mean power that each adds when
    it is alone. For an event that is alone for less than a second, that of its class is used, or
    failing that its mean power over all its frames.
    """
    history, events = result.history, result.events
    frame_slices = [history.get_frame_slice(*event.interval) for event in events]
    event_counts = np.zeros(len(history.energies), np.int16)
    for frames in frame_slices:
        event_counts[frames] += 1

    def compute_added_energies(index: int) -> Float64Array:
        background_energy = (events[index].background_power or 0) / FRAMES_PER_SECOND
        return np.asarray(history.energies[frame_slices[index]] - background_energy, float)

    def sum_frames(index: int) -> Float64Array:
        """Return the energy and the frame count of the event when it is alone, and overall."""
        energies = compute_added_energies(index)
        alone = energies[event_counts[frame_slices[index]] == 1]
        return np.array([[alone.sum(), len(alone)], [energies.sum(), len(energies)]])

    event_sums = list(map(sum_frames, range(len(events))))
    class_sums = defaultdict[str, Float64Array](lambda: np.zeros(2))
    for event, (alone, _) in zip(events, event_sums, strict=True):
        class_sums[event.record.label] += alone
    weights, weight_sums = [], np.zeros(len(history.energies), np.float32)
    for event, frames, (alone, overall) in zip(events, frame_slices, event_sums, strict=True):
        candidates = alone, class_sums[event.record.label]
        energy, count = next((sums for sums in candidates if sums[1] >= FRAMES_PER_SECOND), overall)
        weights.append(max(float(energy / count), 1e-20))
        weight_sums[frames] += weights[-1]
    return [
        max(0.0, float(compute_added_energies(index) @ (weight / weight_sums[frames])))
        for index, (weight, frames) in enumerate(zip(weights, frame_slices, strict=True))
    ]
