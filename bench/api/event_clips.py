"""Cuts detected events out of their recordings, into a directory for each class."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import soundfile

from bench.api.output_paths import (
    create_output_names,
    validate_output_directory,
    validate_output_file,
)
from bench.data.recording_sequence import read_intervals
from bench.deploy.measured_events import MeasuredEvent, SequenceResult

# Leaves room for the times and the extension within the usual limit of 255 bytes.
MAX_NAME_BYTES = 200
# A WAV file holds at most 4 GiB, at 3 bytes for each sample.
MAX_WAV_SAMPLES = 1_400_000_000
_CLIP_NAME_PATTERN = re.compile(r"(.*)_\d+\.\d{3}s\.wav")


class ClipWriter:
    """Writes `<label>/<recording>_<start>s.wav`: mono, at the recording's rate and level."""

    def __init__(
        self, directory: Path, recording_paths: Sequence[Path], labels: Sequence[str]
    ) -> None:
        self._directory = directory
        names = create_output_names(recording_paths, directory)
        file_names = _create_file_names("_".join(name.parts) for name in names.values())
        self._recording_names = dict(zip(names, file_names, strict=True))
        self._label_names = dict(zip(labels, _create_file_names(labels), strict=True))

    def validate_paths(self, force: bool) -> None:
        """The times are not known yet, so any clip of these recordings and classes conflicts."""
        recording_names = {name.casefold() for name in self._recording_names.values()}
        for label_name in self._label_names.values():
            validate_output_directory(self._directory / label_name)
            for path in (self._directory / label_name).glob("*.wav"):
                match = _CLIP_NAME_PATTERN.fullmatch(path.name)
                if match and match[1].casefold() in recording_names:
                    validate_output_file(path, force)

    def write_clips(self, result: SequenceResult) -> None:
        sequence, intervals = result.sequence, [event.interval for event in result.events]
        open_clips: dict[int, tuple[soundfile.SoundFile, Path]] = {}
        try:
            for index, block in read_intervals(sequence, intervals):
                path = self._get_clip_path(result.events[index])
                if index not in open_clips:
                    start, end = intervals[index]
                    is_large = (end - start) * sequence.sample_rate > MAX_WAV_SAMPLES
                    path.parent.mkdir(parents=True, exist_ok=True)
                    partial_path = path.with_name(f".{path.name}.partial")
                    file = soundfile.SoundFile(
                        partial_path,
                        "w",
                        sequence.sample_rate,
                        1,
                        "PCM_24",
                        format="RF64" if is_large else "WAV",
                    )
                    open_clips[index] = file, partial_path
                file, partial_path = open_clips[index]
                if block is not None:
                    file.write(block.clip(-1, 1))
                else:
                    file.close()
                    partial_path.replace(path)
                    del open_clips[index]
        except soundfile.LibsndfileError as error:
            raise OSError(f"{path}: {error.error_string.rstrip('.')}") from error
        finally:
            for file, partial_path in open_clips.values():
                partial_path.unlink(missing_ok=True)
                file.close()

    def _get_clip_path(self, event: MeasuredEvent) -> Path:
        name = f"{self._recording_names[event.part.recording.path]}_{event.record.start:09.3f}s.wav"
        return self._directory / self._label_names[event.record.label] / name


def is_clip_path(path: Path, clip_directory: Path) -> bool:
    """Whether `path` is named and placed as a `ClipWriter` for `clip_directory` would do it."""
    is_inside = path.parent.parent.resolve() == clip_directory.resolve()
    return is_inside and bool(_CLIP_NAME_PATTERN.fullmatch(path.name))


def _create_file_names(texts: Iterable[str]) -> list[str]:
    """Return a name for each of `texts` that is valid, and distinct, on every file system."""
    names: dict[str, str] = {}
    for text in texts:
        encoded_name = re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", text).encode(errors="ignore")
        name = base_name = encoded_name[-MAX_NAME_BYTES:].decode(errors="ignore").strip(". ") or "_"
        while name.casefold() in names:
            name = f"{base_name}_{len(names) + 1}" if name == base_name else f"{name}_"
        names[name.casefold()] = name
    return list(names.values())
