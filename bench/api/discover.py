import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from bench.api.discovery_files import encode_window_previews, format_discovery_manifest
from bench.api.options import resolve_single_model
from bench.api.output_paths import validate_output_file
from bench.api.predict import expand_recording_paths
from bench.arrays import Float32Array
from bench.data.audio_io import MIN_LEVEL_DBFS
from bench.data.index_groups import Indices, group_indices_by_key
from bench.errors import BadInputError, format_unknown_name
from bench.files import expand_user_path, write_atomically
from bench.planning.keras_backend import TrainableModel
from bench.reporting.discovery import (
    ClusterExample,
    ClusterSummary,
    SimilarWindow,
    render_discovery_page,
    render_similarity_page,
)
from bench.runner.recording_embedding import (
    RecordingWindow,
    embed_recordings,
    get_open_error,
    raise_if_unreadable,
)
from bench.studies import embedding_space
from bench.studies.clustering import cluster_vectors, rank_cluster_members
from bench.studies.similarity_search import compute_example_similarities
from bench.suite.task_registry import TASKS

MAX_DEFAULT_CLUSTERS, MAX_CLUSTERS = 20, 200
# Examples nearest to the centre of each cluster. The members at the median and the last rank by
# distance from the centre are added to these.
CENTRAL_EXAMPLE_COUNT = 3
MAX_MATCHES = 500
# The windows of an example that are further below its loudest one are taken as background.
EXAMPLE_LEVEL_RANGE_DB = 10


@dataclass(frozen=True)
class DiscoveryResult:
    page_path: Path
    manifest_path: Path
    window_count: int
    # Windows below `min_level`: included in `window_count`, but not clustered.
    quiet_window_count: int
    # 0 if the windows were ranked by similarity.
    cluster_count: int


def discover(
    *audio: str | Path,
    out: str | Path = "reports/discover",
    model: str = "mn04",
    audio_length: float = 5,
    min_level: float = -60,
    clusters: int | None = None,
    method: str = "kmeans",
    like: str | Path | Sequence[str | Path] = (),
    top: int = 50,
    jobs: int | None = None,
    force: bool = False,
) -> DiscoveryResult:
    """Cluster the windows of the recordings or directories in `audio`.

    Windows are `audio_length` seconds long, and those below `min_level` dBFS are dropped. Writes
    an HTML page with audio examples, and a manifest with an empty `label` column, to `out`.

    With the example files or directories `like`, the windows are instead ranked by similarity to
    the nearest example, and the page has the first `top`.
    """
    methods = TASKS["clustering"].axes["method"]
    if method not in methods:
        raise BadInputError(format_unknown_name("method", method, methods))
    if not -120 <= min_level <= 0:
        raise BadInputError(f"--min-level must be in the range [-120, 0] dBFS, got {min_level:g}")
    if clusters is not None and not 1 <= clusters <= MAX_CLUSTERS:
        raise BadInputError(f"--clusters must be in the range [1, {MAX_CLUSTERS}], got {clusters}")
    if like and (clusters is not None or method != "kmeans"):
        raise BadInputError("--like ranks the windows, so --clusters and --method do not apply")
    if not 1 <= top <= MAX_MATCHES:
        raise BadInputError(f"--top must be in the range [1, {MAX_MATCHES}], got {top}")
    output_directory = expand_user_path(out)
    page_path, manifest_path = output_directory / "discover.html", output_directory / "manifest.csv"
    for path in (manifest_path, page_path):
        validate_output_file(path, force)
    example_paths = _list_distinct_recordings([like] if isinstance(like, str | Path) else like)
    recording_paths = [
        path for key, path in _list_distinct_recordings(audio).items() if key not in example_paths
    ]
    if not recording_paths:
        raise BadInputError(
            f"audio must contain at least one recording{' besides the examples' * bool(like)}"
        )
    encoder = resolve_single_model(model, audio_length, encoder="frozen")
    examples = _embed_examples([*example_paths.values()], encoder, jobs) if like else []
    quiet_windows, active_windows, vectors = embed_recordings(
        recording_paths, encoder, min_level, jobs
    )
    window_count = len(active_windows) + len(quiet_windows)
    summary = (
        f"{window_count:,} windows of {audio_length:g} s from {len(recording_paths):,} recordings. "
        f"{len(quiet_windows):,} are below {min_level:g} dBFS and were dropped. The rest are "
    )
    if examples:
        similarities = compute_example_similarities(vectors, examples)
        best_similarities = similarities.max(axis=1)
        ranking = np.argsort(-best_similarities, kind="stable").tolist()
        column, cluster_count = "similarity", 0
        values_by_index = {index: round(float(best_similarities[index]), 4) for index in ranking}
        html = render_similarity_page(
            f"{summary}ranked by similarity to the nearest example, on the features of {model}.",
            _list_matches(active_windows, ranking[:top], similarities, [*example_paths.values()]),
        )
    else:
        unit_vectors = embedding_space.normalise_vectors(vectors)
        members = _find_cluster_members(unit_vectors, method, clusters, min_level)
        column, cluster_count = "cluster", len(members)
        values_by_index = {
            int(index): number
            for number, indices in enumerate(members, 1)
            for index in sorted(indices)
        }
        projected_indices = embedding_space.select_evenly_spaced_indices(
            0, len(active_windows), embedding_space.MAX_PROJECTED_POINTS
        )
        html = render_discovery_page(
            f"{summary}in {cluster_count} clusters, by {method} on the features of {model}.",
            _summarise_discovered_clusters(active_windows, members),
            embedding_space.scale_to_grid(
                embedding_space.project_tsne(unit_vectors[projected_indices])
            ),
            [int(values_by_index[index]) - 1 for index in projected_indices],
        )
    write_atomically(
        manifest_path,
        format_discovery_manifest(active_windows, column, values_by_index, output_directory),
    )
    write_atomically(page_path, html)
    return DiscoveryResult(
        page_path, manifest_path, window_count, len(quiet_windows), cluster_count
    )


def _find_cluster_members(
    unit_vectors: Float32Array, method: str, requested_count: int | None, min_level: float
) -> list[Indices]:
    """Return each cluster's indices, nearest to its centre first. The largest cluster is first."""
    cluster_count = requested_count or min(
        math.ceil(math.sqrt(len(unit_vectors) / 2)), MAX_DEFAULT_CLUSTERS
    )
    if cluster_count > len(unit_vectors):
        raise BadInputError(
            f"--clusters: {cluster_count} exceeds the number of windows at or above "
            f"{min_level:g} dBFS. Choose from 1 to {len(unit_vectors)}."
        )
    assignments = cluster_vectors(unit_vectors, method, cluster_count, 0)[0]
    return sorted(rank_cluster_members(unit_vectors, assignments).values(), key=len)[::-1]


def _summarise_discovered_clusters(
    windows: list[RecordingWindow], cluster_members: list[Indices]
) -> list[ClusterSummary]:
    regions_by_cluster = [
        {
            **dict.fromkeys(range(CENTRAL_EXAMPLE_COUNT), "centre"),
            len(members) // 2: "halfway",
            len(members) - 1: "edge",
        }
        if len(members) > 2 * CENTRAL_EXAMPLE_COUNT
        else dict.fromkeys(range(len(members)), "")
        for members in cluster_members
    ]
    mp3_by_index = encode_window_previews(
        windows,
        (
            int(members[rank])
            for members, region_by_rank in zip(cluster_members, regions_by_cluster, strict=True)
            for rank in region_by_rank
        ),
    )
    return [
        ClusterSummary(
            len(members),
            float(np.median([windows[index].level_dbfs for index in members])),
            [
                ClusterExample(
                    windows[index].path.name,
                    windows[index].start_seconds,
                    region,
                    mp3_by_index[index],
                )
                for rank, region in region_by_rank.items()
                for index in [int(members[rank])]
            ],
        )
        for members, region_by_rank in zip(cluster_members, regions_by_cluster, strict=True)
    ]


def _embed_examples(
    paths: list[Path], encoder: TrainableModel, jobs: int | None
) -> list[Float32Array]:
    """Return the embeddings of each example's loudest windows."""
    raise_if_unreadable([f"{path}: {cause}" for path in paths if (cause := get_open_error(path))])
    _, windows, vectors = embed_recordings(paths, encoder, MIN_LEVEL_DBFS, jobs)
    examples = []
    for path, indices in group_indices_by_key(window.path for window in windows).items():
        levels = np.array([windows[index].level_dbfs for index in indices])
        if levels.max() <= MIN_LEVEL_DBFS:
            raise BadInputError(f"--like: {path} is digital silence")
        examples.append(vectors[indices][levels >= levels.max() - EXAMPLE_LEVEL_RANGE_DB])
    return examples


def _list_matches(
    windows: list[RecordingWindow],
    indices: list[int],
    similarities: Float32Array,
    example_paths: list[Path],
) -> list[SimilarWindow]:
    mp3_by_index = encode_window_previews(windows, indices)
    return [
        SimilarWindow(
            file=windows[index].path.name,
            start_seconds=windows[index].start_seconds,
            level_dbfs=windows[index].level_dbfs,
            similarity=float(similarities[index].max()),
            example=example_paths[similarities[index].argmax()].name,
            mp3=mp3_by_index[index],
        )
        for index in indices
    ]


def _list_distinct_recordings(audio: Sequence[str | Path]) -> dict[Path, Path]:
    """Return the paths as they were given, by their resolved paths."""
    return {path.resolve(): path for path in expand_recording_paths(audio)}
