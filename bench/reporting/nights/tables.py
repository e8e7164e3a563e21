"""The tables of a night report."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from bench.clock import format_clock_time
from bench.reporting.document import ReportTable, TableCell, create_number_cell, create_percent_cell
from bench.reporting.nights.charts import ClassPalette
from bench.reporting.nights.night import ClassPerformance, Night, NightEvent, NightReport

# A model with more classes has rows only for those with events.
MAX_CLASSES_WITHOUT_EVENTS = 20


def get_night_anchor(index: int) -> str:
    return f"night-{index + 1}"


def get_audio_key(event: NightEvent) -> str:
    return f"{event.file} {event.file_seconds} {event.label}"


def list_shown_labels(report: NightReport) -> list[str]:
    labels = report.model.thresholds
    return [
        *(report.event_counts | dict(labels if len(labels) <= MAX_CLASSES_WITHOUT_EVENTS else {}))
    ]


def _create_duration_cell(seconds: float) -> TableCell:
    return TableCell(format_clock_time(round(seconds)), seconds)


def _create_count_cells(counts: Sequence[int]) -> list[TableCell]:
    return [create_number_cell(count, ",.0f") for count in counts]


def _create_time_cell(night: Night, event: NightEvent, prefix: str = "") -> TableCell:
    text = (prefix + night.format_time(event.start)).replace(" ", "\N{NO-BREAK SPACE}")
    return TableCell(text, audio_key=get_audio_key(event) if event.mp3 else None)


def build_class_table(nights: Sequence[Night], report: NightReport) -> ReportTable:
    total_energy = sum(night.levels.energy for night in nights)
    members_by_label = {
        label: list[tuple[Night, NightEvent]]() for label in list_shown_labels(report)
    }
    for night in nights:
        for event in night.events:
            members_by_label[event.label].append((night, event))
    rows: list[list[str | TableCell]] = []
    for label, members in members_by_label.items():
        events = [event for _, event in members]
        loudest_cells = [TableCell(""), TableCell("")]
        if members:
            night, event = max(members, key=lambda member: member[1].lafmax_db)
            loudest_cells = [
                create_number_cell(event.lafmax_db, ".1f"),
                _create_time_cell(night, event, f"{night.name}, " if len(nights) > 1 else ""),
            ]
        energy = sum(event.own_energy for event in events)
        rows.append(
            [
                label,
                *_create_count_cells([len(events)]),
                _create_duration_cell(sum(event.duration_seconds for event in events)),
                *loudest_cells,
                *_create_count_cells([report.count_loud_events(events)]),
                create_percent_cell(min(energy / total_energy, 1) if total_energy else None),
            ]
        )
    headers = [
        *(
            "Class",
            "Events",
            "Total duration",
            f"Loudest LAFmax, {report.level_unit}",
            "Loudest at",
        ),
        *(_format_loud_header(report), "Share of the energy"),
    ]
    return ReportTable(headers, rows)


def _format_loud_header(report: NightReport) -> str:
    return f"Events ≥ {report.loud_level_db:g} {report.level_unit}"


def build_night_table(report: NightReport, palette: ClassPalette) -> ReportTable:
    rows: list[list[str | TableCell]] = [
        [
            TableCell(night.name, target_anchor=get_night_anchor(index)),
            *_create_count_cells(palette.count_groups(night.event_counts)),
            *_create_count_cells([report.count_loud_events(night.events)]),
            create_number_cell(night.levels.laeq_db, ".1f"),
            create_number_cell(night.levels.background_db, ".1f"),
            create_number_cell(max((e.lafmax_db for e in night.events), default=None), ".1f"),
            _create_duration_cell(night.recorded_seconds),
            _create_duration_cell(night.interrupted_seconds) if night.interruptions else "",
        ]
        for index, night in enumerate(report.nights)
    ]
    level_headers = (
        f"{name}, {report.level_unit}" for name in ("LAeq", "Background", "Loudest event")
    )
    headers = ["Night", *palette.list_names(30), _format_loud_header(report), *level_headers]
    return ReportTable([*headers, "Recorded", "No signal"], rows)


def build_hour_table(
    counts_by_hour: Sequence[tuple[str, Mapping[str, int]]],
    palette: ClassPalette,
    last_header: str,
    last_cells: Sequence[TableCell],
) -> ReportTable:
    rows: list[list[str | TableCell]] = [
        [hour, *_create_count_cells(palette.count_groups(counts)), last_cell]
        for (hour, counts), last_cell in zip(counts_by_hour, last_cells, strict=True)
    ]
    return ReportTable(["Hour from", *palette.list_names(30), last_header], rows)


def build_event_table(night: Night, events: Sequence[NightEvent], unit: str) -> ReportTable:
    rows: list[list[str | TableCell]] = [
        [
            TableCell(night.format_time(event.start), event.start - night.start),
            event.label,
            create_number_cell(event.duration_seconds, ".1f"),
            *(
                create_number_cell(db, ".1f")
                for db in (event.laeq_db, event.lafmax_db, event.sel_db)
            ),
            create_number_cell(event.rise_db, "+.1f"),
            create_number_cell(event.score, ".2f"),
            f"{PurePath(event.file).name} at {format_clock_time(event.file_seconds)}",
        ]
        for event in events
    ]
    level_headers = (f"{name}, {unit}" for name in ("LAeq", "LAFmax", "SEL"))
    headers = ["Start", "Class", "Seconds", *level_headers, "Rise, dB", "Score", "File"]
    return ReportTable(headers, rows)


def build_model_table(report: NightReport) -> ReportTable:
    model = report.model
    rows: list[list[str | TableCell]] = []
    for label in [*list_shown_labels(report), *([None] if None in model.performance else [])]:
        performance = model.performance.get(label, ClassPerformance())
        threshold = None if label is None else model.thresholds[label]
        rows.append(
            [
                "All of the model's classes" if label is None else label,
                TableCell("never detected")
                if (threshold or 0) > 1
                else create_number_cell(threshold, ".3g"),
                create_percent_cell(performance.recall),
                create_number_cell(performance.false_alarms_per_hour, ".2f"),
            ]
        )
    column_count = 4 if model.performance else 2
    headers = ["Class", "Threshold", "Recall", "False alarms an hour"]
    return ReportTable(headers[:column_count], [row[:column_count] for row in rows])
