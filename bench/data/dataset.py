"""The `Clip` and `Dataset` types, and text helpers shared by the dataset readers."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.data.targets import Event
from bench.errors import BadInputError

MAX_CLIPS = 100_000
MAX_CLASSES = 2000
# The fold name of clips that are in every training set and in no test set.
TRAIN_ONLY_FOLD = "train"


@dataclass(frozen=True)
class Clip:
    path: Path
    # The name in reports: a relative path, with the suffix `@start-end` for a segment.
    name: str
    label: str
    group: str | None = None
    fold: str | None = None
    # Segment bounds in seconds. An `end` of None is the end of the file.
    start: float = 0.0
    end: float | None = None
    # In a multi-label dataset: all of the clip's labels. `label` is then its stratum in the folds.
    label_set: tuple[str, ...] = ()
    # In an annotated recording: its events, timed from `start`. `label` is then empty.
    events: tuple[Event, ...] = ()


@dataclass(frozen=True)
class Dataset:
    name: str
    clips: tuple[Clip, ...]
    # Describes the source of the predefined folds. Empty if there are none.
    fold_origin: str = ""
    licence: str = ""
    citation: str = ""
    synthetic: bool = False
    # False if a registered dataset differs from its official release. None for a custom dataset.
    official: bool | None = None
    # Describes each directory or column of the source that contributes nothing to `clips`.
    ignored_inputs: tuple[str, ...] = ()

    @cached_property
    def classes(self) -> list[str]:
        return sorted({clip.label for clip in self.clips}, key=get_natural_sort_key)

    @cached_property
    def target_counts(self) -> dict[str, int]:
        """The count of each label in the clips' label sets and events, in class order."""
        counts = Counter(label for clip in self.clips for label in clip.label_set)
        counts.update(event.label for clip in self.clips for event in clip.events)
        return {label: counts[label] for label in sorted(counts, key=get_natural_sort_key)}

    @cached_property
    def labels(self) -> NDArray[np.int32]:
        index_by_label = {label: index for index, label in enumerate(self.classes)}
        return np.array([index_by_label[clip.label] for clip in self.clips], np.int32)

    @cached_property
    def class_counts(self) -> dict[str, int]:
        counts = Counter(clip.label for clip in self.clips)
        return {label: counts[label] for label in self.classes}


def get_natural_sort_key(name: str) -> tuple[list[str | int], str]:
    """Return a key that compares digit runs numerically: `clip2` sorts before `clip10`."""
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def normalise_text(text: str) -> str:
    """Apply Unicode NFC, collapse whitespace, and replace unencodable characters with `?`."""
    encodable_text = text.encode(errors="replace").decode()
    return " ".join(unicodedata.normalize("NFC", encodable_text).split())


def check_clip_count(clip_count: int, source_path: Path) -> None:
    if clip_count > MAX_CLIPS:
        raise BadInputError(
            f"{source_path}: more than {MAX_CLIPS:,} clips, the maximum per dataset"
        )


def format_indented_list(items: list[str]) -> str:
    return "".join(f"\n  {item}" for item in items)
