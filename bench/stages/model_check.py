"""Builds, trains and exports a plug-in model as a run would, and reports the first failure."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from bench.deploy.classifier import WaveformClassifier
from bench.deploy.export_spec import ExportSpec
from bench.errors import BadInputError
from bench.features.frontend import Frontend
from bench.features.logmel import build_log_mel_model
from bench.litert.complexity import compute_complexity
from bench.litert.interpreter import LiteRtInterpreter
from bench.litert.model_file import TfliteFile
from bench.stages.encoder import KerasJob
from bench.stages.job import JobContext
from bench.training.batches import Examples
from bench.training.config import TrainingConfig

CHECK_CLIP_COUNT = 4
SCORE_TOLERANCE = 1e-3
# These can also be under a plug-in's import root, but do not contain the user's code.
_LIBRARY_DIRECTORY_NAMES = {"site-packages", "bench", "keras", "tensorflow", "numpy", "h5py"}


@dataclass(frozen=True, eq=False)
class ModelCheckJob(KerasJob):
    """Writes check.json: the passed steps, then either the error or the model's complexity."""

    libraries = (*KerasJob.libraries, "ai-edge-litert")

    frontend: Frontend
    window_samples: int
    training_config: TrainingConfig
    class_count: int
    precisions: tuple[str, ...]

    def run(self, output_directory: Path, context: JobContext) -> None:
        report: dict[str, Any] = {"passed": [], "problem": None, "costs": {}}
        try:
            self._run_checks(report, output_directory / "model.tflite")
        except BadInputError as error:
            report["problem"] = str(error)
        (output_directory / "model.tflite").unlink(missing_ok=True)
        (output_directory / "check.json").write_text(json.dumps(report))

    @contextmanager
    def _record_step(
        self, report: dict[str, Any], success_message: str, failure_message: str
    ) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            raise BadInputError(f"{failure_message}: {self._format_error(error)}") from error
        report["passed"].append(success_message)

    def _format_error(self, error: BaseException) -> str:
        """Format `error` with the location of its innermost traceback frame in the plug-in."""
        message = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split())
        if isinstance(error, BadInputError):
            return message
        plugin_code = self.encoder.plugin_code
        import_root = plugin_code.snapshot.import_root if plugin_code else None
        locations = [
            f" ({path.relative_to(import_root).as_posix()}:{frame.lineno})"
            for frame in traceback.extract_tb(error.__traceback__)
            if import_root and (path := Path(frame.filename)).is_relative_to(import_root)
            if not _LIBRARY_DIRECTORY_NAMES.intersection(path.relative_to(import_root).parts)
        ]
        return f"{type(error).__name__}: {message[:400]}{''.join(locations[-1:])}"

    def _run_checks(self, report: dict[str, Any], model_path: Path) -> None:
        from bench.deploy.export import export_network
        from bench.training.network import TrainedNetwork
        from bench.training.train import reset_keras_session, train_network

        rng = np.random.default_rng(0)
        waveforms = [
            rng.normal(0, 0.3**exponent, self.window_samples).astype("f")
            for exponent in range(1, CHECK_CLIP_COUNT + 1)
        ]
        log_mels = np.stack(
            list(
                map(
                    LiteRtInterpreter(build_log_mel_model(self.frontend, self.window_samples)),
                    waveforms,
                )
            )
        )
        reset_keras_session(0)
        with self._record_step(report, "It builds, with valid shapes.", "it cannot be built"):
            encoder = self._build_validated_encoder()
        with self._record_step(report, "It trains.", "it cannot be trained"):
            examples = Examples(
                list(log_mels[:, None]),
                np.arange(CHECK_CLIP_COUNT, dtype="i") % 2,
                self.class_count,
            )
            # One step on crops, if the recipe uses crops, and one step on full windows.
            two_step_config = replace(
                self.training_config,
                epochs=2,
                batch_size=CHECK_CLIP_COUNT,
                cropped_epoch_fraction=0.5,
            )
            trained_weights = train_network(encoder, examples, None, two_step_config, 0)
        with self._record_step(report, "It is identical when rebuilt.", "it cannot be rebuilt"):
            network = TrainedNetwork(self._build_validated_encoder(), None, trained_weights)
            expected_scores = network(log_mels).numpy()
            if not np.allclose(
                TrainedNetwork(encoder, None, trained_weights)(log_mels),
                expected_scores,
                atol=SCORE_TOLERANCE,
            ):
                raise BadInputError(
                    f"with the same weights, its scores differ by more than {SCORE_TOLERANCE:g}. "
                    "Store random values in weights, and use randomness only during training."
                )
        labels = tuple(map(str, range(self.class_count)))
        for precision in self.precisions:
            failure_message = f"it cannot be exported at {precision} with builtin operators"
            with self._record_step(report, f"It exports at {precision}.", failure_message):
                spec = ExportSpec(self.frontend, self.window_samples, labels, precision)
                model_path.write_bytes(export_network(network, spec, log_mels))
                model_file = TfliteFile.read(model_path)
                scores = list(map(WaveformClassifier(model_file), waveforms))
                if precision == "float32" and not np.allclose(
                    scores, expected_scores, atol=SCORE_TOLERANCE
                ):
                    raise BadInputError(
                        "the exported model's scores differ from the Keras model's by more than "
                        f"{SCORE_TOLERANCE:g}"
                    )
                report["costs"][precision] = {**compute_complexity(model_file), "layers": None}

    def _build_validated_encoder(self) -> Any:
        import keras

        encoder = self.encoder.build_model()
        frame_count, band_count = self.encoder.frame_count, self.encoder.band_count
        if not isinstance(encoder, keras.Model):
            raise BadInputError(f"its function returns {type(encoder).__name__}, not a keras.Model")
        if not getattr(encoder, "inputs", None):
            raise BadInputError("it has no input layer. Start it with keras.Input((None, bands)).")
        if encoder.input_shape not in ((None, None, band_count), (None, frame_count, band_count)):
            raise BadInputError(
                f"its input shape is {encoder.input_shape}, but it must take the log-mel: "
                f"(None, None, {band_count}) or (None, {frame_count}, {band_count})"
            )
        output_shape = encoder.output_shape
        if len(encoder.outputs) > 1 or len(output_shape) != 2 or output_shape[1] is None:
            raise BadInputError(
                f"its output shape is {output_shape}, but it must give one embedding: "
                "(None, width). Pool over the time axis."
            )
        last_layer = encoder.layers[-1]
        if "softmax" in (
            type(last_layer).__name__.lower(),
            last_layer.get_config().get("activation"),
        ):
            raise BadInputError("it ends in a softmax. Return the embedding: bench adds the head.")
        return encoder
