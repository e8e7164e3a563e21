"""The encoder spec and the base class of the jobs that build a Keras encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from bench.stages.job import HashedFile, Job, JobContext
from bench.stages.plugin import PluginCode


@dataclass(frozen=True)
class EncoderSpec:
    # The builder function, as `module:function`.
    target: str
    frame_count: int
    band_count: int
    weights: HashedFile | None
    plugin_code: PluginCode | None = None
    # Additional keyword arguments for the function at `target`.
    arguments: tuple[tuple[str, Any], ...] = ()

    def build_model(self) -> Any:
        """Raises `BadInputError` if a plug-in's files or layers differ from those in its key."""
        from bench.models.network import build_encoder

        build = self.plugin_code.build if self.plugin_code else None
        if build:
            build.verify_files()
        encoder = build_encoder(
            self.target,
            self.band_count,
            self.weights.path if self.weights else None,
            self.frame_count,
            self.plugin_code.snapshot if self.plugin_code else None,
            self.arguments,
        )
        if build:
            build.verify_files()
            build.verify_architecture(encoder)
        return encoder

    def compile_tflite(self, weights: list[Any] | None = None) -> bytes:
        """Convert the encoder to a float32 `.tflite`, which runs faster than in TensorFlow."""
        from bench.models.convert import convert_to_tflite
        from bench.models.encoders.tflite import TfliteEncoder

        if isinstance(encoder := self.build_model(), TfliteEncoder):
            return encoder.content
        if weights:
            encoder.set_weights(weights)
        return convert_to_tflite(encoder, (self.frame_count, self.band_count))


@dataclass(frozen=True, eq=False)
class KerasJob(Job):
    libraries: ClassVar[tuple[str, ...]] = ("tensorflow", "keras")

    encoder: EncoderSpec

    @property
    def code_modules(self) -> tuple[str, ...]:
        return (*super().code_modules, self.encoder.target.partition(":")[0])


@dataclass(frozen=True, eq=False)
class CompileEncoderJob(KerasJob):
    def run(self, output_directory: Path, context: JobContext) -> None:
        (output_directory / "encoder.tflite").write_bytes(self.encoder.compile_tflite())
