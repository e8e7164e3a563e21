"""Records the command, library versions, machine, data and weights of a run."""

import json
import platform
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from bench.files import PROJECT_DIRECTORY, expand_user_path
from bench.models.weights import PretrainedWeights, compute_checksum
from bench.results.schema import DatasetRecord, RunProvenance, WeightsRecord
from bench.runner.machine import Machine, describe_host
from bench.stages.job import get_library_version

RECORDED_LIBRARIES = (
    "bench",
    "tensorflow",
    "keras",
    "ai-edge-litert",
    "numpy",
    "scikit-learn",
    "soundfile",
)


# The directory part of an absolute POSIX or Windows path.
_ABSOLUTE_DIRECTORY_PATTERN = re.compile(
    r"""(?<![\w.~/\\])(?:[A-Za-z]:|~)?[/\\](?:[^/\\,}\]"'\n]*[/\\])*"""
)


def format_run_command(suite: str, overrides: Sequence[str]) -> str:
    """Return the shell command that reproduces a run from the current directory.

    Absolute paths are rewritten by `_shorten_directory`, so that reports do not expose them.
    """
    path, suite = expand_user_path(suite), suite.replace("\\", "/")
    if path.is_absolute():
        suite = _shorten_directory(path.parent, Path.cwd()) + path.name
    # Paths in overrides are resolved against the suite's directory.
    base_directory = path.absolute().parent if path.is_file() else PROJECT_DIRECTORY / "suites"
    return shlex.join(["bench", "run", suite, *_format_overrides(overrides, base_directory)])


def format_command(
    name: str, paths: Sequence[str | Path], options: Mapping[str, object], overrides: Sequence[str]
) -> str:
    """Return the shell command `name`, with its absolute paths rewritten as for a run."""
    arguments = [Path(path).as_posix() for path in paths]
    for key, value in options.items():
        text = value if isinstance(value, str) else json.dumps(value, default=str)
        arguments += [f"--{key.replace('_', '-')}", text]
    arguments = [_shorten_paths(a, Path.cwd()) if Path(a).is_absolute() else a for a in arguments]
    return shlex.join(["bench", name, *arguments, *_format_overrides(overrides, Path.cwd())])


def _format_overrides(overrides: Sequence[str], base_directory: Path) -> Iterator[str]:
    for override in overrides:
        key, _, value = override.partition("=")
        yield from ("--set", f"{key}={_shorten_paths(value, base_directory)}")


def _shorten_paths(text: str, base_directory: Path) -> str:
    return _ABSOLUTE_DIRECTORY_PATTERN.sub(
        lambda match: _shorten_directory(expand_user_path(match[0]), base_directory), text
    )


def _shorten_directory(directory: Path, base_directory: Path) -> str:
    """Return `directory` as a path prefix that starts from `base_directory` or from `~`.

    Returns "" if the path would lead through the root directory, and so be absolute in effect.
    """
    directory, base_directory = directory.resolve(), base_directory.resolve()
    home_directory = Path.home().resolve()
    if directory.is_relative_to(home_directory) and not directory.is_relative_to(base_directory):
        prefix = "~" / directory.relative_to(home_directory)
    elif directory.parts[:2] == base_directory.parts[:2]:
        prefix = directory.relative_to(base_directory, walk_up=True)
    else:
        return ""
    return f"{prefix.as_posix()}/".removeprefix("./")


def strip_absolute_paths(text: str) -> str:
    """Reduce each absolute POSIX or Windows path in `text` to its last component."""
    return _ABSOLUTE_DIRECTORY_PATTERN.sub("", text)


def collect_provenance(
    command: str,
    machine: Machine,
    dataset_records: Iterable[DatasetRecord],
    pretrained_weights: Iterable[PretrainedWeights],
) -> RunProvenance:
    return RunProvenance(
        command=command,
        versions={
            "python": platform.python_version(),
            **{name: get_library_version(name) for name in RECORDED_LIBRARIES},
        },
        machine={
            "host": describe_host(),
            "cores": machine.core_count,
            "memory_gb": round(machine.memory_bytes / 2**30),
            "device": machine.device,
        },
        data={record.fingerprint: record for record in dataset_records},
        weights={
            weights.file_name: WeightsRecord(
                sha256=compute_checksum(weights.path),
                official=weights.is_official(weights.path),
                licence=weights.source.licence,
            )
            for weights in set(pretrained_weights)
        },
    )
