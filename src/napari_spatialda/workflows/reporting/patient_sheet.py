"""The printable sheet of one patient."""

import re
from collections import Counter

import pandas as pd

from napari_spatialda._utils.digests import compute_output_key
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.clinical import (
    collect_patient_values,
    format_conditions,
    list_clinical_columns,
)
from napari_spatialda.data.colors import choose_type_color
from napari_spatialda.report import study_figures
from napari_spatialda.report.page import Report
from napari_spatialda.workflows.reporting.inputs import ModelResults, Study
from napari_spatialda.workflows.reporting.model_sections import format_finding

_LONG_DECIMAL_PATTERN = re.compile(r"(?<= )\d{1,4}\.\d{6,}(?=[; ]|$)")


def add_patient_sheet(report: Report, study: Study, patient: str) -> Steps[None]:
    """Add the answer for ``patient``, their samples and their regions. It names nobody else."""
    cohort, stem = study.cohort, f"patient-{compute_output_key(patient)}"
    values = {
        name: " + ".join(collect_patient_values(cohort, name)[patient])
        for name in list_clinical_columns(cohort)
    } | {study.outcome.name: study.outcome.format_value(patient)}
    text = "; ".join(f"{name}: {value}" for name, value in values.items() if value)
    report.add_caption(_LONG_DECIMAL_PATTERN.sub(lambda match: f"{float(match[0]):.4g}", text))
    if study.results:
        _add_answer(report, study, study.results, patient, stem)
    samples = cohort.list_patient_samples(patient)
    colors, type_counts = dict(study.project.index.colors), Counter[str]()
    # The project has no color for a type that only the model's rules assign.
    for name in sorted(cohort.used_roles.keys() - colors.keys()):
        colors[name] = choose_type_color(cohort.roles[name], set(colors.values()))
    report.add_heading("Tissue", 3)
    for index, sample in enumerate(samples):
        yield Progress("Drawing the samples", index / len(samples))
        if len(cells := cohort.read_cell_map(sample.name).cells):
            regions = cohort.list_regions(sample.name)
            figure = study_figures.plot_sample_map(cells, colors, regions, len(samples))
            caption = f"{sample.name}: {format_count(len(cells), 'cell')}"
            report.add_figure(f"{stem}-map-{index + 1}", figure, caption)
            type_counts.update(cells.count_types())
    report.add_legend(
        [
            (colors.get(name, "gray"), f"{name} {count:,}")
            for name, count in type_counts.most_common()
        ]
    )


def _add_answer(
    report: Report, study: Study, results: ModelResults, patient: str, stem: str
) -> None:
    card, patients = results.card, results.patients
    is_survival = card.spec.outcome_kind == "survival"
    if patient not in patients.index:
        answer = "The model gives no answer for this patient: it accepted none of their regions."
    else:
        prediction = patients["prediction"][patient]
        column = "risk" if is_survival else f"p_{prediction}"
        quantity = "hazard ratio to the median patient" if is_survival else "probability"
        value = patients[column][patient]
        answer = f"The model's answer is {prediction}, with a {quantity} of {value:.2f}."
    score = card.get_score(card.settings.target)
    reliability = format_finding(score) if score else " ".join(card.list_warnings()[:1])
    if conditions := format_conditions(card.settings.where):
        reliability += f" The model was trained and scored only on samples with {conditions}."
    report.add_paragraph(f"{answer} {reliability}", is_finding=True)
    regions = results.regions[results.regions["patient"] == patient]
    report.add_table(_format_regions(regions, card.classes, score.caveat_text if score else ""))
    if patient in patients.index:
        groups = pd.Series(study.outcome.values).reindex(patients.index).fillna("no outcome")
        label = quantity if is_survival else f"probability of {prediction}"
        figure = study_figures.plot_patient_among_cohort(
            patients[column], groups, patient, label, is_ratio=is_survival
        )
        report.add_figure(f"{stem}-cohort", figure, "Among the other patients")


def _format_regions(regions: pd.DataFrame, classes: list[str], model_caveat: str) -> pd.DataFrame:
    """Return each region's answer. ``model_caveat`` is stated once above, so notes omit it."""
    value_column, bound_columns = "probability", ["interval_low", "interval_high"]
    regions = regions.assign(probability=regions[[f"p_{name}" for name in classes]].max(axis=1))
    if "risk" in regions:
        value_column, bound_columns = "risk", ["risk_low", "risk_high"]
    numbers = regions[[value_column, *bound_columns]].itertuples(index=False)
    table = regions[["sample", "region", "place_type", "prediction"]].assign(
        **{
            f"{value_column} (90% interval)": [
                "" if pd.isna(row[0]) else "{:.2f} ({:.2f} to {:.2f})".format(*row)
                for row in numbers
            ],
            "note": regions["note"].str.replace(model_caveat, "").str.strip(),
        }
    )
    table = table.rename(columns={"place_type": "place-type", "prediction": "answer"})
    table["region"] = table["region"].mask(table["region"] == table["sample"], "")
    return table.loc[:, (table != "").any()]
