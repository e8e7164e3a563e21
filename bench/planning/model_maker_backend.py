"""The backend of YAMNet as TFLite Model Maker trains and exports it."""

from dataclasses import dataclass, replace
from functools import cached_property

from bench.data.splits import Fold
from bench.litert.tensor_spec import TensorSpec
from bench.models.weights import PretrainedWeights
from bench.planning import cost_estimates
from bench.planning.dataset_shards import compute_content_digest
from bench.planning.model_backend import ModelJobs
from bench.planning.planner import Planner, select_labelled_clips
from bench.planning.prepared_dataset import PreparedDataset
from bench.stages.job import HashedFile
from bench.stages.model_maker import (
    MODEL_MAKER_SAMPLE_RATE,
    YAMNET_PATCH_SAMPLES,
    ModelMakerJob,
    get_model_maker_versions,
)
from bench.suite.matrix import Cell
from bench.suite.settings import RecipeSetting
from bench.training.config import TrainingConfig

# Model Maker's fixed procedure, with the thesis's epoch count.
_TRAINING_CONFIG = TrainingConfig("every_window", epochs=50, embedding_noise=0.2)


@dataclass(frozen=True)
class ModelMakerModel:
    yamnet_weights: PretrainedWeights
    mmacs_per_second: float
    window_seconds: float
    input_spec = TensorSpec(MODEL_MAKER_SAMPLE_RATE, YAMNET_PATCH_SAMPLES)
    is_trainable = True
    keras_model = None

    @property
    def weights(self) -> list[PretrainedWeights]:
        return [self.yamnet_weights]

    @cached_property
    def _weights_file(self) -> HashedFile:
        path = self.yamnet_weights.ensure_downloaded()
        return HashedFile(path, compute_content_digest(path))

    def check_installation(self) -> None:
        get_model_maker_versions()

    def get_labels(self, class_names: list[str]) -> tuple[str, ...]:
        return tuple(class_names)

    def estimate_inference_seconds(self) -> float:
        return cost_estimates.estimate_inference_seconds(self.mmacs_per_second, self.window_seconds)

    def create_model_jobs(
        self, planner: Planner, *, cell: Cell, data: PreparedDataset, fold: Fold, seed: int
    ) -> ModelJobs:
        recipe = cell.recipe or RecipeSetting()
        config = replace(
            _TRAINING_CONFIG,
            **recipe.model_dump(include={"epochs", "batch_size"}, exclude_none=True),
        )
        patch_count = round(self.window_seconds * MODEL_MAKER_SAMPLE_RATE) // YAMNET_PATCH_SAMPLES
        job = planner.intern_job(
            ModelMakerJob(
                versions=get_model_maker_versions(),
                yamnet_weights=self._weights_file,
                audio_jobs=data.sharded_dataset.get_decode_jobs(MODEL_MAKER_SAMPLE_RATE),
                training_clips=select_labelled_clips(data, fold.train),
                labels=tuple(data.dataset.classes),
                frame_samples=max(1, patch_count) * YAMNET_PATCH_SAMPLES,
                epochs=config.epochs,
                batch_size=config.batch_size,
                seed=seed,
                estimated_seconds=20 + 1.5 * len(fold.train) * self.estimate_inference_seconds(),
            )
        )
        return ModelJobs(job, job, config)
