"""A job is one stage on one input: a pure function from a frozen spec to an output directory."""

import platform
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields, is_dataclass
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import xxhash

from bench.files import compute_json_digest
from bench.stages.code_digest import compute_code_digest

get_library_version = cache(version)


@dataclass(frozen=True)
class HashedFile:
    """An input file. Its `digest` is part of a job's key, and its `path` is not."""

    path: Path = field(compare=False)
    digest: str


@dataclass(frozen=True)
class JobContext:
    # Returns the output directory of a completed input job.
    get_directory: Callable[[Job], Path]
    thread_count: int
    # Creates a pool with the given number of single-threaded processes, for a parallel job.
    create_worker_pool: Callable[[int], Executor]
    # Persists if the job is killed, and is deleted when the job completes.
    checkpoint_directory: Path


@dataclass(frozen=True, eq=False)
class Job:
    """Subclasses add the fields that determine their output. Jobs in them are its inputs."""

    libraries: ClassVar[tuple[str, ...]] = ()
    is_training: ClassVar[bool] = False
    # If True, no other job that uses the same cache runs concurrently.
    is_exclusive: ClassVar[bool] = False
    # Approximate run time on one core, for scheduling order and the remaining-time estimate.
    estimated_seconds: float = field(default=0.1, compare=False, kw_only=True)

    def run(self, output_directory: Path, context: JobContext) -> None:
        raise NotImplementedError

    def convert_to[JobT: Job](self, subclass: type[JobT], **added_fields: Any) -> JobT:
        """Return an instance of `subclass` with this job's fields and `added_fields`."""
        return subclass(**{f.name: getattr(self, f.name) for f in fields(self)} | added_fields)

    @property
    def stage(self) -> str:
        """The class name in lower case, without its `Job` suffix."""
        return type(self).__name__.removesuffix("Job").lower()

    @property
    def has_large_output(self) -> bool:
        """Whether each cluster worker should recompute the output instead of receiving it."""
        return False

    @property
    def code_modules(self) -> tuple[str, ...]:
        """The root modules of the import closure that the job executes."""
        return (type(self).__module__,)

    @cached_property
    def key(self) -> str:
        versions = [get_library_version(name) for name in ("numpy", *self.libraries)]
        spec = _serialise_key_value(_get_key_fields(self))
        return compute_json_digest(
            [
                self.stage,
                spec,
                compute_code_digest(*self.code_modules),
                versions,
                platform.machine(),
            ]
        )

    @cached_property
    def inputs(self) -> list[Job]:
        return list(_iterate_nested_jobs(_get_key_fields(self)))


def _get_key_fields(spec: Any) -> dict[str, Any]:
    return {f.name: getattr(spec, f.name) for f in fields(spec) if f.compare}


def _iterate_nested_jobs(value: object) -> Iterator[Job]:
    if isinstance(value, Job):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _iterate_nested_jobs(item)
    elif isinstance(value, dict):
        yield from _iterate_nested_jobs(list(value.values()))
    elif is_dataclass(value):
        yield from _iterate_nested_jobs(_get_key_fields(value))


def _serialise_key_value(value: Any) -> Any:
    if isinstance(value, Job):
        return value.key
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            raise TypeError("a job's key cannot hold an array of dtype object")
        return [value.dtype.str, value.shape, xxhash.xxh3_128_hexdigest(value.tobytes())]
    if isinstance(value, tuple | list):
        return [_serialise_key_value(item) for item in value]
    if isinstance(value, dict):
        return {key: _serialise_key_value(item) for key, item in value.items()}
    return _serialise_key_value(_get_key_fields(value)) if is_dataclass(value) else value
