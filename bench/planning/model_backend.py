"""What a plan needs of a model, whether Keras, Model Maker or someone else trains it."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from bench.data.splits import Fold
from bench.litert.tensor_spec import TensorSpec
from bench.models.weights import PretrainedWeights
from bench.planning.prepared_dataset import PreparedDataset
from bench.stages.job import HashedFile, Job
from bench.suite.matrix import Cell
from bench.training.config import TrainingConfig

if TYPE_CHECKING:
    from bench.planning.keras_backend import TrainableModel
    from bench.planning.planner import Planner


@dataclass(frozen=True)
class ModelJobs:
    # The `.tflite` file, or the job that writes it.
    model: Job | HashedFile
    # None for a file that is not trained here.
    train_job: Job | None = None
    training_config: TrainingConfig | None = None


class ModelBackend(Protocol):
    @property
    def input_spec(self) -> TensorSpec:
        """The input of the `.tflite` file."""

    @property
    def window_seconds(self) -> float:
        """The `audio_length` of the model's rows."""

    @property
    def is_trainable(self) -> bool: ...

    @property
    def keras_model(self) -> TrainableModel | None:
        """The model, if bench builds its encoder and can therefore use its embeddings."""

    @property
    def weights(self) -> list[PretrainedWeights]:
        """The pretrained weights that the model depends on."""

    def check_installation(self) -> None:
        """Raise `BadInputError` if software that the model needs is missing."""

    def get_labels(self, class_names: list[str]) -> tuple[str, ...]:
        """Return the label of each score. Raises `BadInputError` if a class has no label."""

    def estimate_inference_seconds(self) -> float:
        """Estimate the single-core time for one window."""

    def create_model_jobs(
        self, planner: Planner, *, cell: Cell, data: PreparedDataset, fold: Fold, seed: int
    ) -> ModelJobs:
        """Create the jobs that produce the `.tflite` file from `fold.train`."""
