"""The sections of the report on the patients, and on the cell types and niches."""

from collections import Counter

import pandas as pd

from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.clinical import (
    collect_patient_values,
    format_conditions,
    list_clinical_columns,
)
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.report.heat_maps import plot_niches
from napari_spatialda.report.page import Report
from napari_spatialda.workflows.niches import build_niche_table, fit_niche_set
from napari_spatialda.workflows.reporting.inputs import Study

# A column with more values than this is summarized as numbers, or else left out as an id.
_MAX_CATEGORY_COUNT = 8
_MAX_GROUP_COUNT = 6


def add_cohort_section(report: Report, study: Study) -> None:
    """Add the cohort table, and the patients whom the model's score leaves out."""
    cohort, outcome = study.cohort, study.outcome
    samples = cohort.samples.values()
    patients = sorted({sample.patient for sample in samples})
    place_types = Counter(
        region.place_type for sample in cohort.samples for region in cohort.list_regions(sample)
    )
    regions_text = ", ".join(f"{count:,} {name}" for name, count in place_types.most_common())
    report.add_heading("Cohort")
    report.add_paragraph(
        f"The study has {format_count(len(patients), 'patient')}, "
        f"{format_count(len(samples), 'sample')} and "
        f"{format_count(sum(sample.cell_count for sample in samples), 'cell')}. "
        + (f"Its regions are {regions_text}." if place_types else "It has no regions.")
    )
    if unnamed_count := sum(not sample.has_named_patient for sample in samples):
        report.add_paragraph(
            f"No patient is named for {format_count(unnamed_count, 'sample')}. Each counts as one."
        )
    table = _build_cohort_table(cohort, pd.Series(outcome.values, dtype=object).reindex(patients))
    report.add_table(table)
    report.add_caption(
        f"Patients by the outcome '{outcome.name}'. Numbers are medians with their quartiles."
    )
    report.attach_table("cohort", table)
    if study.results and study.results.is_own:
        card, reasons = study.results.card, {}
        absence_reason = "no sample or no outcome at the time of training"
        if card.settings.where:
            absence_reason = f"no sample with {format_conditions(card.settings.where)} in training"
        if scored_patients := card.outcome_of_patient or card.fold_of_patient:
            reasons = dict.fromkeys(set(patients) - set(scored_patients), absence_reason)
        reasons |= dict.fromkeys(
            set(patients) - set(outcome.values), f"no value of '{outcome.name}'"
        )
        add_omissions(report, reasons | card.unscored_patients)


def add_omissions(report: Report, reasons: dict[str, str]) -> None:
    """List the patients in ``reasons``, grouped by their reason."""
    report.add_heading("Who was left out", 3)
    if not reasons:
        report.add_paragraph("Every patient is in the model's score.")
    for reason, group in pd.Series(reasons, dtype=object).sort_index().groupby(reasons):
        names = format_names(group.index, len(group))
        report.add_paragraph(
            f"{format_count(len(group), 'patient')}, for having {reason}: {names}."
        )


def add_types_section(report: Report, study: Study) -> Steps[None]:
    cohort = study.cohort
    counts, sample_counts, omitted_count = Counter[str](), Counter[str](), 0
    for index, sample in enumerate(cohort.samples):
        yield Progress("Counting cells", 0.2 * index / len(cohort.samples))
        cells = cohort.read_cells(sample)
        type_counts = cells.take(cohort.get_included_mask(sample, cells)).count_types()
        counts.update(type_counts)
        sample_counts.update(type_counts.keys())
        omitted_count += len(cells) - sum(type_counts.values())
    rows = [
        (
            name,
            cohort.roles[name],
            f"{count:,}",
            f"{count / counts.total():.1%}",
            sample_counts[name],
        )
        for name, count in counts.most_common()
    ]
    report.add_heading("Cell types and niches")
    report.add_table(pd.DataFrame(rows, columns=["cell type", "role", "cells", "share", "samples"]))
    report.add_caption(f"Left out as ignored or excluded: {format_count(omitted_count, 'cell')}.")
    if len(counts) < 2:
        return
    niche_set = cohort.get_niches() or (yield from run_stage(fit_niche_set(cohort, None), 0.2, 1))
    report.add_figure("niches", plot_niches(niche_set), "Niches: recurring mixes of cell types")
    report.attach_table("niches", build_niche_table(niche_set))


def _build_cohort_table(cohort: Cohort, labels: pd.Series) -> pd.DataFrame:
    """Return a column for all patients and for each of ``labels``, with a row for each variable."""
    groups = {"all": labels.index}
    if labels.nunique() <= _MAX_GROUP_COUNT:
        groups |= {f"{name} ": rows for name, rows in labels.groupby(labels).groups.items()}
    samples = pd.DataFrame(
        [(sample.patient, sample.cell_count) for sample in cohort.samples.values()]
    ).groupby(0)[1]
    rows = [["patients", *(f"{len(patients):,}" for patients in groups.values())]]

    def add_numbers(name: str, values: pd.Series) -> None:
        rows.append([name, *(_format_quartiles(values[patients]) for patients in groups.values())])

    def add_count(name: str, is_counted: pd.Series) -> None:
        parts = (is_counted[patients] for patients in groups.values())
        rows.append([name, *(f"{part.sum():,} ({part.mean():.0%})" for part in parts)])

    add_numbers("samples of a patient", samples.size())
    add_numbers("cells of a patient", samples.sum())
    for column in list_clinical_columns(cohort):
        value_lists = collect_patient_values(cohort, column)
        values = pd.Series({name: " + ".join(items) for name, items in value_lists.items()})
        values = values.mask(values == "")
        numbers = pd.to_numeric(values, errors="coerce")
        if values.nunique() <= _MAX_CATEGORY_COUNT:
            for value in sorted(values.dropna().unique()):
                add_count(f"{column}: {value}", values == value)
        elif numbers.count() == values.count():
            add_numbers(column, numbers)
        else:
            continue
        if values.hasnans:
            add_count(f"{column}: missing", values.isna())
    return pd.DataFrame(rows, columns=["variable", *groups])


def _format_quartiles(values: pd.Series) -> str:
    if not values.count():
        return ""
    lower, median, upper = (
        f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
        for value in values.quantile([0.25, 0.5, 0.75])
    )
    return f"{median} ({lower} to {upper})"
