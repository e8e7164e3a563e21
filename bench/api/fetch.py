from pathlib import Path

from bench.data.dataset_registry import DATASET_REGISTRY
from bench.errors import BadInputError, format_unknown_name
from bench.models.registry import MODELS


def fetch(name: str) -> list[Path]:
    """Download a dataset or a model's weights if they are missing, and return the local paths."""
    name = name.lower()
    if name in DATASET_REGISTRY:
        return [DATASET_REGISTRY[name].fetch_directory()]
    weights_by_model = {
        model_name: model_weights
        for model_name, model_spec in MODELS.items()
        if (
            model_weights := [
                initialisation.weights
                for initialisation in model_spec.initialisations.values()
                if initialisation.weights
            ]
        )
    }
    if name not in weights_by_model:
        raise BadInputError(
            format_unknown_name(
                "dataset or pretrained model", name, [*DATASET_REGISTRY, *weights_by_model]
            )
        )
    return [weight_file.ensure_downloaded() for weight_file in weights_by_model[name]]
