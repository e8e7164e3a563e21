"""Adds what a plug-in reads and builds to its key.

Building a model takes seconds, so the result is stored with the digest of every input that the
build used, and reused until one of them changes.
"""

import json
import os
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bench.errors import BadInputError
from bench.files import compute_json_digest, write_atomically
from bench.planning.keras_backend import TrainableModel
from bench.runner.machine import build_worker_environment
from bench.runner.pool import WorkerDiedError, WorkerPool
from bench.stages.code_digest import compute_code_digest
from bench.stages.encoder import CompileEncoderJob, EncoderSpec
from bench.stages.job import HashedFile
from bench.stages.plugin import (
    PluginBuild,
    compute_architecture_digest,
    compute_path_digest,
    get_build_record_path,
)


@dataclass(frozen=True)
class BuildRecord:
    architecture_digest: str
    # The `compute_path_digest` of each path that was read, listed or looked for.
    path_digests: dict[str, str | None]
    variable_names: list[str]
    # False if the build failed, or used an input that cannot be traced, such as a subprocess.
    is_reusable: bool


def inspect_plugins(model: TrainableModel, pool: Executor | None = None) -> TrainableModel:
    """Return `model` with a `PluginBuild` for its own plug-in and for its teacher's, if any.

    This may execute their code in `pool`, by default a temporary worker process. Raises
    `BadInputError` if that kills the worker.
    """
    if pool is None:
        with WorkerPool([build_worker_environment(thread_count=1)]) as temporary_pool:
            return inspect_plugins(model, temporary_pool)
    if model.teacher and model.teacher.plugin_code:
        model = replace(model, teacher=inspect_plugins(model.teacher, pool))
    if model.plugin_code is None or model.plugin_code.build:
        return model
    record_key = compute_json_digest(
        [
            CompileEncoderJob(model.encoder).key,
            compute_code_digest("bench.models.input_tracing"),
            str(model.plugin_code.snapshot.import_root),
            os.getcwd(),
        ]
    )
    record = _read_current_record(record_key) or _create_record(record_key, model.encoder, pool)
    build = PluginBuild(
        architecture_digest=record.architecture_digest,
        files=tuple(
            HashedFile(Path(path), digest)
            for path, digest in record.path_digests.items()
            if digest and not os.path.isdir(path)
        ),
        variables_digest=_compute_variables_digest(record),
        record_key=record_key,
    )
    return replace(model, plugin_code=replace(model.plugin_code, build=build))


def _compute_variables_digest(record: BuildRecord) -> str:
    return compute_json_digest({name: os.environ.get(name) for name in record.variable_names})


def _compute_record_checksum(record: BuildRecord) -> str:
    """Detects a corrupt record, and a changed variable without storing its value."""
    return compute_json_digest([asdict(record), _compute_variables_digest(record)])


def _read_current_record(record_key: str) -> BuildRecord | None:
    with suppress(OSError, ValueError, TypeError):
        checksum, record_fields = json.loads(get_build_record_path(record_key).read_bytes())
        record = BuildRecord(**record_fields)
        if checksum == _compute_record_checksum(record) and all(
            compute_path_digest(Path(path)) == digest
            for path, digest in record.path_digests.items()
        ):
            return record
    return None


def _create_record(record_key: str, encoder: EncoderSpec, pool: Executor) -> BuildRecord:
    try:
        record: BuildRecord = pool.submit(_trace_build, encoder).result()
    except WorkerDiedError as error:
        raise BadInputError(f"{encoder.target}: it cannot be built: {error}") from error
    if record.is_reusable:
        content = json.dumps([_compute_record_checksum(record), asdict(record)])
        write_atomically(get_build_record_path(record_key), content)
    return record


def _trace_build(encoder: EncoderSpec) -> BuildRecord:
    """Runs in a worker. An invalid plug-in does not raise: the model check reports its error."""
    import numpy as np

    from bench.models.input_tracing import trace_inputs
    from bench.training.train import reset_keras_session

    assert encoder.plugin_code
    reset_keras_session(0)
    with trace_inputs(encoder.plugin_code.snapshot) as trace:
        try:
            model = encoder.build_model()
            architecture_digest = compute_architecture_digest(model)
        except (Exception, SystemExit) as error:
            architecture_digest, trace.is_complete = compute_json_digest(repr(error)), False
        else:
            # A custom layer may read a file only when it is called.
            with suppress(Exception, SystemExit):
                model(np.zeros((2, encoder.frame_count, encoder.band_count), "f"), training=True)
    return BuildRecord(
        architecture_digest=architecture_digest,
        path_digests={str(path): compute_path_digest(path) for path in trace.list_input_paths()},
        variable_names=sorted(trace.variable_names),
        is_reusable=trace.is_complete,
    )
