"""The output of a training job, and its serialisation."""

import json
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bench.arrays import Float32Array
from bench.training.batches import Scaler
from bench.training.score_calibration import Prototypes, ScoreCalibration


@dataclass(frozen=True)
class TrainedWeights:
    # Applied to the log-mel. None if the network takes the log-mel unscaled.
    scaler: Scaler | None
    # Empty for a frozen encoder.
    encoder_weights: list[Float32Array]
    kernel: Float32Array
    bias: Float32Array
    history: list[dict[str, float]]
    # Both None if the scores are the plain activation of the logits.
    prototypes: Prototypes | None = None
    calibration: ScoreCalibration | None = None

    def save(self, directory: Path) -> None:
        scaler_arrays = [self.scaler.scale, self.scaler.shift] if self.scaler else []
        np.savez(directory / "encoder.npz", *self.encoder_weights)
        np.savez(directory / "head.npz", self.kernel, self.bias, *scaler_arrays)
        (directory / "history.json").write_text(json.dumps(self.history))
        if self.prototypes and self.calibration:
            np.savez(directory / "prototypes.npz", **vars(self.prototypes))
            (directory / "calibration.json").write_text(json.dumps(vars(self.calibration)))

    @classmethod
    def load(cls, directory: Path) -> TrainedWeights:
        with np.load(directory / "encoder.npz") as encoder, np.load(directory / "head.npz") as head:
            kernel, bias, *scaler_arrays = head.values()
            encoder_weights = list(encoder.values())
        history = json.loads((directory / "history.json").read_text())
        scaler = Scaler(*scaler_arrays) if scaler_arrays else None
        weights = cls(scaler, encoder_weights, kernel, bias, history)
        if not (directory / "calibration.json").exists():
            return weights
        calibration = ScoreCalibration(**json.loads((directory / "calibration.json").read_text()))
        with np.load(directory / "prototypes.npz") as arrays:
            return replace(weights, prototypes=Prototypes(**arrays), calibration=calibration)
