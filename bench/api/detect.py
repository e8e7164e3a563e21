from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from pathlib import Path
from typing import TextIO

from bench.api.detect_options import (
    ClassValues,
    parse_class_values,
    resolve_clock,
    validate_decibels,
)
from bench.api.event_clips import ClipWriter, is_clip_path
from bench.api.event_files import EventWriter
from bench.api.night_collector import NightCollector
from bench.api.output_paths import validate_distinct_paths, validate_output_file
from bench.api.predict import expand_recording_paths, load_classifier
from bench.data.audio_io import UnreadableAudioError
from bench.data.recording_sequence import read_sequences
from bench.data.recording_times import resolve_recording_times
from bench.deploy.classifier import ScoreOptions
from bench.deploy.detector_metadata import read_stored_decoding
from bench.deploy.event_detector import DecodingOverrides, EventDetector
from bench.deploy.measured_events import (
    DetectedEvent,
    format_file_name,
    get_level_unit,
    measure_sequence,
)
from bench.errors import BadInputError
from bench.features.sound_level import MIN_SAMPLE_RATE
from bench.files import expand_user_path, write_atomically
from bench.litert.model_file import TfliteFile
from bench.reporting.nights.night import ClassPerformance, ModelSummary, NightReport
from bench.runner.progress_display import AudioProgress


def detect(
    model: str | Path,
    *recordings: str | Path,
    label: str | Sequence[str] = (),
    threshold: ClassValues = None,
    min_duration: ClassValues = None,
    max_gap: ClassValues = None,
    calibration_db: float | None = None,
    start_time: str | datetime | None = None,
    timezone: str | tzinfo | None = None,
    join: bool = False,
    format: str = "csv",
    out: str | Path | None = None,
    clips: str | Path | None = None,
    report: str | Path | None = None,
    loud_level: float | None = None,
    audio: bool = False,
    force: bool = False,
    threads: int = 1,
    labels: str | Path | Sequence[str] | None = None,
    sample_rate: int | None = None,
    output: str | None = None,
    activation: str | None = None,
    stream: TextIO | None = None,
    on_unreadable: Callable[[BadInputError], None] | None = None,
) -> list[DetectedEvent]:
    """Return the events in the files or directories `recordings`, in the order of time.

    The list can be passed to `pandas.DataFrame`. `threshold`, `min_duration` (s) and `max_gap` (s)
    override the model's settings: each is a number, or a mapping from labels to numbers. The events
    are written in `format` to the directory `out`, or else to `stream` as each night is finished.
    An unreadable recording raises `BadInputError`, unless `on_unreadable` is given, in which case
    it is called with that error. The other parameters are the options of `bench detect`.
    """
    overrides = DecodingOverrides(
        labels=[label] if isinstance(label, str) else label,
        values={
            "threshold": parse_class_values("--threshold", threshold, maximum=1),
            "min_duration_seconds": parse_class_values("--min-duration", min_duration),
            "max_gap_seconds": parse_class_values("--max-gap", max_gap),
        },
    )
    validate_decibels("--calibration-db", calibration_db)
    validate_decibels("--loud-level", loud_level)
    if report is None and (audio or loud_level is not None):
        raise BadInputError(f"{'--audio' if audio else '--loud-level'} needs --report")
    if threads < 1:
        raise BadInputError(f"threads must be at least 1, got {threads}")
    start, zone = resolve_clock(start_time, timezone)
    model_path = expand_user_path(model)
    model_file = TfliteFile.read(model_path)
    classifier = load_classifier(
        model_file, labels, sample_rate, threads, ScoreOptions(output, activation)
    )
    detector = EventDetector(classifier, read_stored_decoding(model_file), overrides)

    output_directory, clip_directory, report_path = (
        None if path is None else expand_user_path(path) for path in (out, clips, report)
    )
    paths = _list_recordings(
        recordings, clip_directory, is_read_twice=bool(clip_directory or audio)
    )
    level_unit = get_level_unit(calibration_db)
    event_writer = EventWriter(format, paths, output_directory, stream, level_unit)
    output_paths = [*event_writer.paths, *filter(None, [report_path])]
    validate_distinct_paths(output_paths, [model_path, *paths])
    if report_path and report_path.suffix.lower() not in (".html", ".htm"):
        raise BadInputError(f"--report must name an .html file, got {report_path}")
    for path in output_paths:
        validate_output_file(path, force)
    clip_writer = clip_directory and ClipWriter(clip_directory, paths, detector.labels)
    if clip_writer:
        clip_writer.validate_paths(force)

    events: list[DetectedEvent] = []
    read_errors: list[str] = []

    def handle_unreadable(path: Path, cause: str) -> None:
        read_errors.append(f"{format_file_name(path)}: {cause}")
        if on_unreadable is None:
            raise BadInputError(read_errors[-1])
        on_unreadable(BadInputError(read_errors[-1]))

    timed_recordings, are_consecutive = resolve_recording_times(paths, zone, start, join)
    progress = AudioProgress("Detecting", sum(item.declared_seconds for item in timed_recordings))
    collector = NightCollector(zone, calibration_db, with_audio=audio)
    for sequence, blocks in read_sequences(
        timed_recordings,
        are_consecutive=are_consecutive,
        min_sample_rate=MIN_SAMPLE_RATE,
        on_unreadable=handle_unreadable,
    ):
        # The bar is hidden while events are printed.
        with progress:
            result = measure_sequence(
                detector,
                sequence,
                blocks,
                zone=zone,
                calibration_db=calibration_db,
                on_progress=progress.add_seconds,
            )
        events += (event.record for event in result.events)
        event_writer.write_result(result)
        try:
            if clip_writer:
                clip_writer.write_clips(result)
            if report_path:
                collector.add_result(result)
        except UnreadableAudioError as error:
            handle_unreadable(sequence.parts[0].recording.path, f"cannot be read again: {error}")
    event_writer.finish_files()
    if report_path and (nights := collector.create_nights()):
        from bench.reporting.nights.page import render_night_report

        content = NightReport(
            nights=nights,
            model=_summarise_model(model_file, detector),
            calibration_db=calibration_db,
            level_unit=level_unit,
            requested_loud_level_db=loud_level,
            read_errors=read_errors,
        )
        write_atomically(report_path, render_night_report(content))
    return events


def _list_recordings(
    recordings: Sequence[str | Path], clip_directory: Path | None, is_read_twice: bool
) -> list[Path]:
    """Expand directories, omitting repeated files and the clips that an earlier run wrote."""
    paths: dict[Path, Path] = {}
    for argument in map(expand_user_path, recordings):
        for path in expand_recording_paths([argument]):
            if path == argument or not (clip_directory and is_clip_path(path, clip_directory)):
                paths.setdefault(path.resolve(), path)
            if is_read_twice and path.exists() and not path.is_file():
                raise BadInputError(f"{path}: --clips and --audio need a regular file, not a pipe")
    if not paths:
        raise BadInputError("recordings must contain at least one recording")
    return list(paths.values())


def _summarise_model(file: TfliteFile, detector: EventDetector) -> ModelSummary:
    stored, classes = detector.stored_settings, detector.settings.classes
    measured = file.metadata.provenance and file.metadata.provenance.measured
    performance: dict[str | None, ClassPerformance] = {}
    if isinstance(measured, dict):
        by_label = measured.get("classes")
        for label, values in [
            (None, measured),
            *(by_label.items() if isinstance(by_label, dict) else []),
        ]:
            recall, rate = (
                value
                if isinstance(values, dict) and isinstance(value := values.get(key), int | float)
                else None
                for key in ("event_recall", "false_alarms_per_hour")
            )
            performance[label] = ClassPerformance(recall, rate)
    return ModelSummary(
        name=Path(format_file_name(Path(file.name))).name,
        thresholds={label: decoding.threshold for label, decoding in classes.items()},
        is_clip_classifier=stored is None,
        performance=performance,
        overridden_labels=[
            label for label in classes if stored and classes[label] != stored.classes.get(label)
        ],
    )
