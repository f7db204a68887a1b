"""What an import did, in a form that makes a wrong unit or a wrong join visible."""

import statistics
from collections import Counter
from dataclasses import dataclass, field

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.roles import ROLES, Role

_MAX_LINE_COUNT = 12
_MAX_NAMES_PER_LINE = 3
_MAX_SKIPPED_NAMES_PER_LINE = 20
# Generous bounds on the nearest-neighbour distance of cells in tissue.
_MIN_SPACING_UM, _MAX_SPACING_UM = 2.5, 25
_MAX_SPACING_RATIO = 2.5

# A file's name, and a sentence about it.
type FileNote = tuple[str, str]


@dataclass(repr=False)
class ImportSummary:
    """The result of an import. Print it to read it.

    ``added`` and ``unchanged`` name samples. ``dropped`` counts rows by the reason for dropping.
    ``rows_read`` is the sum of those counts, ``cell_count`` and ``unchanged_cell_count``.
    ``copies`` maps an added sample to an earlier one with the same positions and types.
    """

    files: list[FileNote] = field(default_factory=list)
    skipped_files: list[FileNote] = field(default_factory=list)
    rows_read: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    added: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    cell_count: int = 0
    unchanged_cell_count: int = 0
    copies: dict[str, str] = field(default_factory=dict)
    spacings_um: dict[str, float] = field(default_factory=dict)
    type_counts: Counter[str] = field(default_factory=Counter)
    roles: dict[str, Role] = field(default_factory=dict)
    # The ids of regions that were exported, and are absent from the file that came back.
    missing_regions: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def spacing_um(self) -> float | None:
        """The median over the added samples of the distance from a cell to the nearest other."""
        return statistics.median(self.spacings_um.values()) if self.spacings_um else None

    def __repr__(self) -> str:
        lines, warnings = [], list(dict.fromkeys(self.warnings))
        if self.rows_read:
            sample_count_text = format_count(len(self.added), "sample")
            lines.append(f"Added {sample_count_text}, {format_count(self.cell_count, 'cell')}.")
        if self.spacing_um is not None:
            lines.append(
                f"A cell's nearest neighbour is typically {self.spacing_um:.3g} µm away; in most "
                "tissue that is 5 to 15 µm."
            )
            if not _MIN_SPACING_UM <= self.spacing_um <= _MAX_SPACING_UM:
                warnings.append("That spacing is unusual for tissue. Check the pixel size.")
            elif outliers := [
                sample
                for sample, spacing_um in self.spacings_um.items()
                if not _MIN_SPACING_UM <= spacing_um <= _MAX_SPACING_UM
                and not 1 / _MAX_SPACING_RATIO < spacing_um / self.spacing_um < _MAX_SPACING_RATIO
            ]:
                warnings.append(
                    f"The spacing of {format_names(outliers)} is unusual for tissue, and far from "
                    "that of the other samples. Check their unit."
                )
        if self.copies:
            warnings.append(
                f"The samples {format_names(self.copies)} seem to have the same cells as "
                f"{format_names(self.copies.values())}. Import each image once."
            )
        lines += [f"Warning: {text}" for text in warnings]
        lines += format_file_notes(self.files)
        lines += [f"Passed over {line}" for line in format_skipped_files(self.skipped_files)]
        if self.rows_read:
            dropped_text = ", ".join(
                f"{count:,} {reason}" for reason, count in self.dropped.items()
            )
            lines.append(f"Rows read: {self.rows_read:,}. Dropped: {dropped_text or 'none'}.")
        if self.unchanged:
            lines.append(
                f"Already in the project: {format_names(self.unchanged)}, with "
                f"{format_count(self.unchanged_cell_count, 'cell')}."
            )
        lines += self.notes
        types = [name for name, _ in self.type_counts.most_common()]
        for role in ROLES:
            if names := [name for name in types if self.roles[name] == role]:
                lines.append(f"Types with the role {role}: {', '.join(names)}.")
        return "\n".join(lines)


def format_skipped_files(notes: list[FileNote]) -> list[str]:
    """Return a line for each reason of ``notes``. No reason is left out."""
    return _group_notes(notes, _MAX_SKIPPED_NAMES_PER_LINE)


def format_file_notes(notes: list[FileNote]) -> list[str]:
    """Return a line for each of the first distinct sentences of ``notes``, and count the rest."""
    lines = _group_notes(notes, _MAX_NAMES_PER_LINE)
    if (omitted_count := len(lines) - _MAX_LINE_COUNT) > 0:
        return [*lines[:_MAX_LINE_COUNT], f"… and {format_count(omitted_count, 'more line')}"]
    return lines


def _group_notes(notes: list[FileNote], max_name_count: int) -> list[str]:
    """Return a line for each distinct sentence of ``notes``, prefixed with its file names."""
    names_by_sentence: dict[str, list[str]] = {}
    for name, sentence in notes:
        names_by_sentence.setdefault(sentence, []).append(name)
    lines = []
    for sentence, names in names_by_sentence.items():
        subject = ", ".join(names[:max_name_count])
        if len(names) > max_name_count:
            subject += f" and {len(names) - max_name_count:,} more"
        lines.append(f"{subject}: {sentence}")
    return lines
