from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from bench.data.audio_io import UnreadableAudioError
from bench.data.directory_reader import find_audio_files
from bench.deploy.classifier import ScoreOptions, WaveformClassifier
from bench.deploy.streaming_inference import Tag, tag_recording
from bench.errors import BadInputError
from bench.files import expand_user_path
from bench.litert.labels import read_labels
from bench.litert.model_file import TfliteFile


def predict(
    model: str | Path,
    *audio: str | Path,
    overlap: float = 0.5,
    threshold: float | None = None,
    top: int = 1,
    threads: int = 1,
    labels: str | Path | Sequence[str] | None = None,
    sample_rate: int | None = None,
    output: str | None = None,
    activation: str | None = None,
    on_unreadable: Callable[[BadInputError], None] | None = None,
) -> Iterator[Tag]:
    """Tag each window of the recordings or directories in `audio`, lazily.

    The iterator can be passed to `pandas.DataFrame`. `overlap` is a fraction of the window.
    `threshold` defaults to the one in the file, or to 0.7 if it has none.
    `labels` (a list, or a file with one label per line) and `sample_rate` (Hz) are for a model
    without metadata. `output` and `activation` override those that are inferred. An unreadable
    recording raises `BadInputError`, unless `on_unreadable` is given, in which case it is called
    with that error.
    """
    if not (0 <= overlap < 1 and 0 <= (threshold or 0) <= 1 and top >= 1 and threads >= 1):
        raise BadInputError(
            "overlap must be in the range [0, 1), threshold in [0, 1], and top and threads "
            f"at least 1, got {overlap=}, {threshold=}, {top=}, {threads=}"
        )
    model_file = TfliteFile.read(expand_user_path(model))
    classifier = load_classifier(
        model_file, labels, sample_rate, threads, ScoreOptions(output, activation)
    )
    threshold = classifier.threshold if threshold is None else threshold
    recording_paths = expand_recording_paths(audio)

    def iter_tags() -> Iterator[Tag]:
        for path in recording_paths:
            try:
                yield from tag_recording(classifier, path, overlap, threshold, top)
            except UnreadableAudioError as error:
                input_error = BadInputError(f"{path}: {error}")
                if on_unreadable is None:
                    raise input_error from error
                on_unreadable(input_error)

    return iter_tags()


def load_classifier(
    file: TfliteFile,
    labels: str | Path | Sequence[str] | None,
    sample_rate: int | None,
    threads: int,
    options: ScoreOptions,
) -> WaveformClassifier:
    """`labels` is a list, or a file with one label per line."""
    if isinstance(labels, str | Path):
        labels = read_labels(expand_user_path(labels))
    return WaveformClassifier(file, labels, sample_rate, threads, options)


def expand_recording_paths(audio: Sequence[str | Path]) -> list[Path]:
    recording_paths = []
    for path in map(expand_user_path, audio):
        file_paths = (
            [path.joinpath(*parts) for parts in find_audio_files(path)] if path.is_dir() else [path]
        )
        if not file_paths:
            raise BadInputError(f"{path}: no audio files in this directory")
        recording_paths += file_paths
    return recording_paths
