"""Assembles a night report as one self-contained HTML page."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import PurePath

from matplotlib.figure import Figure

from bench.reporting.document import (
    Block,
    BulletList,
    Chart,
    ChartGroup,
    CollapsibleSection,
    Heading,
    Paragraph,
    create_number_cell,
)
from bench.reporting.html import render_html_page
from bench.reporting.nights import charts, tables
from bench.reporting.nights.night import Night, NightReport
from bench.reporting.style import render_figure_svg

# Limits on the size of the page.
MAX_NIGHTS_WITH_CHARTS = 100
MAX_LISTED_EVENTS = 500
MAX_LISTED_ITEMS = 20


def render_night_report(report: NightReport) -> str:
    return _NightPage(report).render_html()


def format_duration(seconds: float) -> str:
    minutes = round(seconds / 60)
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{minutes // 60:,} h {minutes % 60:02} min" if minutes >= 60 else f"{minutes} min"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _truncate_items(items: Sequence[str]) -> list[str]:
    omitted_count = len(items) - MAX_LISTED_ITEMS
    return [*items[:MAX_LISTED_ITEMS], *[f"and {omitted_count:,} more"] * (omitted_count > 0)]


class _NightPage:
    def __init__(self, report: NightReport) -> None:
        self.report = report
        self.palette = charts.ClassPalette([*report.event_counts])
        self._plot_functions: dict[object, Callable[[], Figure]] = {}

    def render_html(self) -> str:
        report, nights = self.report, self.report.nights
        subject = nights[0].name if len(nights) == 1 else f"{len(nights):,} nights"
        is_dated = len(nights) == 1 and nights[0].evening
        title = f"Sound events in {'the night of ' if is_dated else ''}{subject}"
        blocks = [Heading(1, title), *self._build_introduction()]
        if len(nights) == 1:
            blocks += self._build_night_blocks(0, heading_level=2)
        else:
            blocks += self._build_comparison_blocks()
        blocks += [*self._build_model_blocks(), *self._build_definition_blocks()]
        audio_by_key = {
            tables.get_audio_key(event): event.mp3
            for night in report.nights
            for event in night.events
            if event.mp3
        }
        return render_html_page(
            title,
            blocks,
            lambda chart: render_figure_svg(self._plot_functions[chart.arguments["index"]]),
            audio_by_key,
        )

    def _create_chart(self, description: str, plot_function: Callable[[], Figure]) -> ChartGroup:
        index = len(self._plot_functions)
        self._plot_functions[index] = plot_function
        return ChartGroup([Chart(description, "wide", {"index": index})])

    def _build_introduction(self) -> Iterator[Block]:
        report = self.report
        counts = [f"{label} {count:,}" for label, count in report.event_counts.items()]
        seconds = sum(night.recorded_seconds for night in report.nights)
        yield Paragraph(
            f"in {format_duration(seconds)} of audio"
            f"{': ' * bool(counts)}{', '.join(_truncate_items(counts))}.",
            format_count(sum(report.event_counts.values()), "event"),
        )
        if report.calibration_db is None:
            yield Paragraph(
                "They are relative to the recorder's full scale, and are not sound pressure "
                "levels. They can be compared only between recordings from one device at one gain.",
                "Levels are in dBFS.",
            )
        else:
            yield Paragraph(
                f"They are dBFS plus a calibration of {report.calibration_db:g} dB, and are as "
                "accurate as that value and the microphone.",
                "Levels are in dB SPL.",
            )
        if any(event.mp3 for night in report.nights for event in night.events):
            yield Paragraph(
                "It has the loudest event of each class, made louder. Share it as you would the "
                "recordings.",
                "This page holds audio.",
            )
        if report.read_errors:
            yield Paragraph("Their events are missing here.", "Some files could not be read.")
            yield BulletList(_truncate_items(report.read_errors))

    def _build_comparison_blocks(self) -> Iterator[Block]:
        report, palette = self.report, self.palette
        yield tables.build_class_table(report.nights, report)
        yield Heading(2, "Nights side by side")
        timed_nights = [night for night in report.nights if night.evening]
        for nights in (timed_nights, [night for night in report.nights if not night.evening]):
            for start in range(0, len(nights), MAX_NIGHTS_WITH_CHARTS):
                shown_nights = nights[start : start + MAX_NIGHTS_WITH_CHARTS]
                plot_function = partial(charts.plot_night_rows, shown_nights, palette)
                yield self._create_chart("The events of each night", plot_function)
        yield tables.build_night_table(report, palette)
        if timed_nights and report.event_counts:
            yield from self._build_hour_totals(timed_nights)
        yield Heading(2, "Each night")
        if len(report.nights) > MAX_NIGHTS_WITH_CHARTS:
            yield Paragraph(f"The first {MAX_NIGHTS_WITH_CHARTS} have a timeline.")
        for index, night in enumerate(report.nights):
            yield CollapsibleSection(
                f"{night.name}: {format_count(len(night.events), 'event')}",
                list(self._build_night_blocks(index, heading_level=3)),
                tables.get_night_anchor(index),
            )

    def _build_hour_totals(self, nights: Sequence[Night]) -> Iterator[Block]:
        counts: dict[int, Counter[str]] = {}
        night_indices: dict[int, set[int]] = {}
        for index, night in enumerate(nights):
            for summary in night.summarise_hours():
                hour = night.get_local_time(summary.start).hour
                counts.setdefault(hour, Counter()).update(summary.counts)
                night_indices.setdefault(hour, set()).add(index)
        hours = sorted(counts, key=lambda hour: (hour - 12) % 24)
        counts_by_hour = [(f"{hour:02}:00", counts[hour]) for hour in hours]
        yield Heading(2, f"Events by hour, over {format_count(len(nights), 'night')}")
        plot_function = partial(charts.plot_hourly_counts, counts_by_hour, self.palette)
        yield self._create_chart("Events by hour, over all nights", plot_function)
        cells = [create_number_cell(len(night_indices[hour]), ",.0f") for hour in hours]
        yield tables.build_hour_table(counts_by_hour, self.palette, "Nights recorded", cells)

    def _build_night_blocks(self, index: int, heading_level: int) -> Iterator[Block]:
        report, night, unit = self.report, self.report.nights[index], self.report.level_unit
        yield BulletList(list(self._list_night_facts(night)))
        yield tables.build_class_table([night], report)
        if index < MAX_NIGHTS_WITH_CHARTS:
            yield Heading(heading_level, "Timeline")
            plot_function = partial(charts.plot_timeline, night, report, self.palette)
            yield self._create_chart(f"The events and the level in {night.name}", plot_function)
        if night.interruptions:
            yield Paragraph("Events in these stretches may be missed.", "No signal.")
            descriptions = [
                f"At {night.format_time(gap.start)}: {gap.cause}"
                if gap.start == gap.end
                else f"{night.format_time(gap.start)} to {night.format_time(gap.end)} "
                f"({format_duration(gap.end - gap.start)}): {gap.cause}"
                # The longest come first.
                for gap in sorted(night.interruptions, key=lambda gap: gap.start - gap.end)
            ]
            yield BulletList(_truncate_items(descriptions))
        yield Heading(heading_level, "Events by hour")
        hours = night.summarise_hours()
        counts_by_hour = [(hour.label, hour.counts) for hour in hours]
        if len(report.nights) == 1 and night.events and len(hours) > 1:
            plot_function = partial(charts.plot_hourly_counts, counts_by_hour, self.palette)
            yield self._create_chart("Events by hour", plot_function)
        cells = [create_number_cell(hour.laeq_db, ".1f") for hour in hours]
        yield tables.build_hour_table(counts_by_hour, self.palette, f"LAeq, {unit}", cells)
        if night.events:
            loudest = sorted(night.events, key=lambda e: -e.lafmax_db)[:MAX_LISTED_EVENTS]
            table = tables.build_event_table(night, sorted(loudest, key=lambda e: e.start), unit)
            is_complete = len(loudest) == len(night.events)
            summary = "Every event" if is_complete else f"The {MAX_LISTED_EVENTS} loudest events"
            yield CollapsibleSection(summary, [table])

    def _list_night_facts(self, night: Night) -> Iterator[str]:
        report, unit = self.report, self.report.level_unit
        names = [PurePath(file).name for file in night.files]
        files = names[0] if len(names) == 1 else f"{len(names):,} files, {names[0]} to {names[-1]}"
        if night.evening:
            start, end = (
                f"{night.get_local_time(time):%a %H:%M %Z}" for time in (night.start, night.end)
            )
            yield f"Recorded from {start} to {end}, in {files}."
        else:
            yield f"Recorded in {files}. The clock time is unknown: times are from the start."
        laeq_db, background_db = night.levels.laeq_db, night.levels.background_db
        if laeq_db is not None:
            signal_duration = format_duration(float(night.levels.signal_seconds.sum()))
            background = "" if background_db is None else f" Background {background_db:.1f} {unit}."
            yield f"LAeq {laeq_db:.1f} {unit} over {signal_duration}.{background}"
        if night.events:
            yield (
                f"{report.count_loud_events(night.events):,} of "
                f"{format_count(len(night.events), 'event')} reached an LAFmax of "
                f"{report.loud_level_db:g} {unit}."
            )
        if night.interrupted_seconds:
            yield f"There is no signal for {format_duration(night.interrupted_seconds)}."

    def _build_model_blocks(self) -> Iterator[Block]:
        model = self.report.model
        yield Heading(2, "How far the counts can be trusted")
        sentences = [f"The model {model.name} found the events. No person has checked them."]
        if model.performance:
            sentences.append(
                "Recall is the share of real events that it found. Recall and false alarms were "
                "measured on held-out recordings of its own dataset, and may differ in this room."
            )
        else:
            sentences.append("Its file does not state its recall or its false alarms.")
        if model.is_clip_classifier:
            sentences.append(
                "It is a clip classifier, whose thresholds were not chosen for counting events."
            )
        if model.performance and model.overridden_labels:
            sentences.append(
                f"The settings of {', '.join(_truncate_items(model.overridden_labels))} were "
                "changed for this report, so the measured figures do not apply to them."
            )
        yield Paragraph(" ".join(sentences))
        yield tables.build_model_table(self.report)

    def _build_definition_blocks(self) -> Iterator[Block]:
        yield Heading(2, "What the levels mean")
        definitions = {
            "LAeq": "is the A-weighted level of the mean energy, without digital silence.",
            "LAFmax": "is the highest A-weighted level, with the Fast time constant of 0.125 s.",
            "SEL": "is the level of an event's whole energy, as if it lasted one second.",
            "Background": "is the level that 90% of the seconds exceed. An event's rise is its "
            "LAeq over the background of the five minutes before and after it.",
            "Share of the energy": "is what a class's events add to the background, as a part of "
            "all the energy. Simultaneous events divide it by their levels when alone.",
        }
        yield BulletList([Paragraph(text, term) for term, text in definitions.items()])
        yield Paragraph("An event's levels include every other sound at the same time.")
        yield Paragraph(
            "This page does not show whether a legal limit was exceeded. Limits for night noise "
            "usually apply outdoors, to long-term averages, and to a certified meter."
        )
