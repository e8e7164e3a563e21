"""The backend of the models that bench builds, trains and exports itself."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from bench.data.splits import Fold
from bench.litert.tensor_spec import TensorSpec
from bench.models.weights import PretrainedWeights
from bench.planning import cost_estimates
from bench.planning.dataset_shards import compute_content_digest
from bench.planning.model_backend import ModelJobs
from bench.planning.prepared_dataset import PreparedDataset
from bench.planning.training_inputs import find_no_signal_labels
from bench.stages.encoder import EncoderSpec
from bench.stages.job import HashedFile
from bench.stages.plugin import PluginCode
from bench.suite.matrix import Cell
from bench.training.recipes import ModelVariant

if TYPE_CHECKING:
    from bench.planning.planner import Planner


@dataclass(frozen=True)
class TrainableModel(ModelVariant):
    plugin_code: PluginCode | None = None
    teacher: TrainableModel | None = None
    # The directories of background noise and of impulse responses, as written in the suite.
    noise_directory: str | None = None
    reverb_directory: str | None = None

    @property
    def sample_rate(self) -> int:
        return self.frontend.sample_rate

    @property
    def waveform_sample_rate(self) -> int:
        """The rate in Hz of the clips that examples are generated from: the teacher's if higher."""
        return max(self.sample_rate, self.teacher.sample_rate if self.teacher else 0)

    @property
    def window_samples(self) -> int:
        return self.frontend.count_samples(self.window_seconds)

    @property
    def input_spec(self) -> TensorSpec:
        return TensorSpec(self.sample_rate, self.window_samples)

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def keras_model(self) -> TrainableModel:
        return self

    @property
    def weights(self) -> list[PretrainedWeights]:
        """The pretrained weights that the model depends on, including its teacher's."""
        initial_weights = [self.initialisation.weights] if self.initialisation.weights else []
        return initial_weights + (self.teacher.weights if self.teacher else [])

    @cached_property
    def encoder(self) -> EncoderSpec:
        """The encoder's spec. The first access downloads any missing pretrained weights."""
        path = (
            self.initialisation.weights.ensure_downloaded() if self.initialisation.weights else None
        )
        weights_file = HashedFile(path, compute_content_digest(path)) if path else None
        return EncoderSpec(
            target=self.model.target,
            frame_count=self.frontend.count_frames(self.window_samples),
            band_count=self.frontend.bands,
            weights=weights_file,
            plugin_code=self.plugin_code,
            arguments=self.model.arguments,
        )

    def check_installation(self) -> None:
        """Keras is a dependency of bench."""

    def get_labels(self, class_names: list[str]) -> tuple[str, ...]:
        return tuple(class_names)

    def estimate_inference_seconds(self) -> float:
        return cost_estimates.estimate_inference_seconds(self.model.mmacs, self.window_seconds)

    def create_model_jobs(
        self, planner: Planner, *, cell: Cell, data: PreparedDataset, fold: Fold, seed: int
    ) -> ModelJobs:
        train_job = planner.create_train_job(self, cell.recipe, data, fold, seed)
        export_job = planner.create_export_job(
            self,
            precision=cell.precision,
            data=data,
            train_job=train_job,
            clip_indices=train_job.training_clips.clip_indices,
            seed=seed,
            no_signal_labels=find_no_signal_labels(data, fold.train),
            training_clips=data.select_fingerprints(fold.seen_indices),
        )
        return ModelJobs(export_job, train_job, train_job.training_config)
