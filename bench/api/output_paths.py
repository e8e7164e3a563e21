"""Names and checks the files that commands write."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.errors import BadInputError


def validate_output_file(path: Path, force: bool) -> None:
    if path.is_dir():
        raise BadInputError(f"{path}: expected a file path, got a directory")
    if path.is_file() and not force:
        raise BadInputError(f"{path}: the file already exists. Use --force to overwrite it.")
    validate_output_directory(path.parent)


def validate_output_directory(path: Path) -> None:
    """Raises `BadInputError` if `path`, or its nearest existing parent, is not a directory."""
    existing_path = next((parent for parent in (path, *path.parents) if parent.exists()), None)
    if existing_path and not existing_path.is_dir():
        raise BadInputError(f"{existing_path}: expected a directory, got a file")


def create_output_names(
    recording_paths: Sequence[Path], output_directory: Path
) -> dict[Path, Path]:
    """Return a distinct relative name for each recording, to which a suffix is appended.

    It is the path below `output_directory` if all recordings are in it, so that annotations are
    written beside their audio, and otherwise the path below their common directory.
    """
    paths = [Path(os.path.abspath(path)) for path in recording_paths]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    if root.is_relative_to(os.path.abspath(output_directory)):
        root = Path(os.path.abspath(output_directory))
    names = [path.relative_to(root) for path in paths]
    # Recordings that differ only in their extension keep it.
    stem_counts = Counter(str(name.with_suffix("")).casefold() for name in names)
    return {
        path: name.with_suffix("")
        if stem_counts[str(name.with_suffix("")).casefold()] == 1
        else name
        for path, name in zip(recording_paths, names, strict=True)
    }


def validate_distinct_paths(output_paths: Iterable[Path], input_paths: Iterable[Path]) -> None:
    """Raises `BadInputError` if an output is an input or another output, even with `--force`."""
    used_paths = {path.resolve() for path in input_paths}
    for path in output_paths:
        if path.resolve() in used_paths:
            raise BadInputError(f"{path}: this output is also an input or another output")
        used_paths.add(path.resolve())
