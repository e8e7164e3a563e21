"""The structure of every model after its front end: an encoder and a head."""

import inspect
from collections.abc import Iterable
from pathlib import Path

import keras
import tensorflow as tf

from bench.errors import BadInputError, format_unknown_name
from bench.models.heads import pool_embeddings
from bench.models.plugins import SourceSnapshot, load_function


def build_encoder(
    target: str,
    band_count: int,
    weights_path: Path | None,
    frame_count: int = 0,
    snapshot: SourceSnapshot | None = None,
    arguments: Iterable[tuple[str, object]] = (),
) -> keras.Model:
    """Build an encoder from `[batch, frames, bands]` to `[batch, width]`.

    An encoder with patches outputs `[batch, patches, width]`. The function at `target` receives
    those of `frames`, `bands`, `weights` and `arguments` that its signature declares. A plug-in
    is imported from `snapshot`.

    Raises `BadInputError` if the signature is incompatible, or if a built-in model cannot load
    `weights_path`.
    """
    build_function = load_function(target, snapshot)
    available_arguments = {
        "frames": frame_count,
        "bands": band_count,
        "weights": weights_path,
        **dict(arguments),
    }
    parameters = inspect.signature(build_function).parameters
    for name, parameter in parameters.items():
        is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if (
            name not in available_arguments
            and parameter.default is parameter.empty
            and not is_variadic
        ):
            raise BadInputError(
                "the build function requires an "
                f"{format_unknown_name('argument', name, available_arguments)}"
            )
    if weights_path is not None and "weights" not in parameters:
        raise BadInputError(
            f"the build function has no `weights` parameter to receive {weights_path.name}"
        )
    try:
        return build_function(
            **{name: value for name, value in available_arguments.items() if name in parameters}
        )
    except (OSError, KeyError, ValueError) as error:
        if weights_path is None or snapshot is not None:
            raise
        raise BadInputError(
            f"{weights_path.name} is corrupt or incompatible with this model: {error}"
        ) from error


def compute_class_scores(
    embeddings: tf.Tensor, head: str | None, dense: keras.layers.Dense
) -> tf.Tensor:
    """Return class probabilities `[batch, classes]`, averaged over any patches."""
    probabilities = tf.nn.softmax(dense(pool_embeddings(embeddings, head, keras.ops)))
    return probabilities if probabilities.shape.rank == 2 else tf.reduce_mean(probabilities, axis=1)
