"""The stored schema of a dataset audit, and the formatting of its findings."""

from dataclasses import dataclass

from pydantic import BaseModel

# One frame of the default front end.
MIN_CLIP_SECONDS = 0.025


class CrossFoldGroup(BaseModel):
    group: str
    folds: list[str]
    # If the label is the same, the model can recognise the recording instead of the sound.
    same_label: bool


class Shortcut(BaseModel):
    cue: str
    label: str
    f1: float


@dataclass(frozen=True)
class AuditFinding:
    summary: str
    items: list[str]


class AnnotationAudit(BaseModel):
    median_event_seconds: float
    # By recording: the events that were merged into another of their class, and the point labels.
    merged_events: dict[str, int]
    point_labels: dict[str, int]
    without_events: list[str]
    # The classes that a fold cannot both train and test on.
    single_group_classes: list[str]

    def list_items_by_title(self) -> dict[str, list[str]]:
        def format_counts(counts: dict[str, int]) -> list[str]:
            return [f"{name}: {count}" for name, count in counts.items()]

        return {
            "Classes whose events are all in one recording or group": self.single_group_classes,
            "Recordings in which overlapping events of one class were merged": format_counts(
                self.merged_events
            ),
            "Recordings with point labels, which count as 1 s": format_counts(self.point_labels),
            "Recordings without events, which count towards false alarms": self.without_events,
        }


class Audit(BaseModel):
    clips: int
    classes: dict[str, int]
    formats: dict[str, int]
    seconds: dict[str, float]
    unreadable: dict[str, str]
    # The classes without a readable clip. They are not in `classes`.
    unreadable_classes: list[str] = []
    # Each clip that is used although its file is damaged, with the times and the causes.
    damaged: dict[str, str] = {}
    # The manifest columns and the directories that contribute nothing to the dataset.
    ignored_inputs: list[str] = []
    too_short: list[str] = []
    silent: list[str]
    clipped: list[str]
    # Sets of clips with the same audio at any gain and in any codec, including exact duplicates.
    duplicates: list[list[str]]
    exact_duplicates: list[list[str]]
    conflicting_labels: list[list[str]]
    duplicates_across_folds: list[list[str]]
    groups_across_folds: list[CrossFoldGroup]
    band_hz: tuple[float, float]
    out_of_band: dict[str, float]
    shortcuts: list[Shortcut]
    # For annotated recordings. `clips` then counts recordings, and `classes` counts events.
    annotations: AnnotationAudit | None = None

    def format_overview(self) -> str:
        clip_counts, seconds = self.classes.values() or [0], self.seconds
        if self.annotations:
            return (
                f"{self.clips:,} recordings, {seconds['total'] / 3600:.3g} hours in all, with "
                f"{sum(clip_counts):,} events of {len(self.classes)} classes, "
                f"{_format_range(min(clip_counts), max(clip_counts))} in each. "
                f"The median event lasts {self.annotations.median_event_seconds:.3g} s."
            )
        return (
            f"{self.clips:,} clips in {len(self.classes)} classes, "
            f"{_format_range(min(clip_counts), max(clip_counts))} in each. "
            f"Clips last {_format_range(seconds['min'], seconds['max'])} s "
            f"(median {round(seconds['median'], 2):g} s), "
            f"{seconds['total'] / 3600:.2g} hours in all."
        )

    def format_shortcuts(self) -> str:
        """Name each class that has a shortcut, with its cues: `train (format, level)`."""
        cues_by_label: dict[str, list[str]] = {}
        for shortcut in self.shortcuts:
            cues_by_label.setdefault(shortcut.label, []).append(shortcut.cue)
        return ", ".join(f"{label} ({', '.join(cues)})" for label, cues in cues_by_label.items())

    def list_findings(self) -> list[AuditFinding]:
        """Return the non-empty findings in descending order of severity."""

        def format_duplicates(duplicate_sets: list[list[str]]) -> list[str]:
            return [" = ".join(members) for members in duplicate_sets]

        def format_groups(same_label: bool) -> list[str]:
            groups = [group for group in self.groups_across_folds if group.same_label == same_label]
            return [f"{group.group}: folds {', '.join(group.folds)}" for group in groups]

        low, high = self.band_hz
        shortcut_title = "Labels that duration, format or level alone predicts"
        unreadable_class_title = "Classes with no readable clip"
        band_title = f"Classes whose energy lies mostly outside the front end's {low:g}–{high:g} Hz"
        # A summary may be shown without its items, so these name their classes.
        class_names_by_title = {
            shortcut_title: self.format_shortcuts(),
            unreadable_class_title: ", ".join(self.unreadable_classes),
            band_title: ", ".join(self.out_of_band),
        }
        items_by_title = {
            unreadable_class_title: self.unreadable_classes,
            "Unreadable clips, excluded from every metric": [
                f"{name}: {cause}" for name, cause in self.unreadable.items()
            ],
            "Damaged clips, of which the intact audio is used": [
                f"{name}: {damage}" for name, damage in self.damaged.items()
            ],
            "Leak: duplicates on both sides of a fold": format_duplicates(
                self.duplicates_across_folds
            ),
            "Leak: groups on both sides of a fold": format_groups(same_label=True),
            shortcut_title: [
                f"{shortcut.label}: by {shortcut.cue} (F1 {shortcut.f1:.2f})"
                for shortcut in self.shortcuts
            ],
            "Duplicates with different labels": format_duplicates(self.conflicting_labels),
            f"Sets of duplicates ({len(self.exact_duplicates)} exact)": format_duplicates(
                self.duplicates
            ),
            "Groups that cross folds, but only under different labels": format_groups(
                same_label=False
            ),
            band_title: [
                f"{label}: {fraction:.0%} outside" for label, fraction in self.out_of_band.items()
            ],
            "Unused columns and directories": self.ignored_inputs,
            f"Clips shorter than {MIN_CLIP_SECONDS:g} s": self.too_short,
            **(self.annotations.list_items_by_title() if self.annotations else {}),
            "Silent clips": self.silent,
            "Clips with over 1% of their samples at full scale": self.clipped,
        }
        return [
            AuditFinding(f"{title}: {class_names_by_title.get(title, len(items))}", items)
            for title, items in items_by_title.items()
            if items
        ]


def _format_range(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys(f"{round(value, 2):g}" for value in (low, high)))
