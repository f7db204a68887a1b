"""The section of the report on what a model relies on, with pictures of the tissue."""

from typing import Any

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats, Mask
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps, run_stage, run_to_completion
from napari_spatialda.data.membership import find_rows_inside
from napari_spatialda.report.page import Report
from napari_spatialda.report.study_figures import plot_highlighted_cells
from napari_spatialda.workflows.evidence import find_arrangement_cells
from napari_spatialda.workflows.explain import explain
from napari_spatialda.workflows.patient_scores import select_target_regions
from napari_spatialda.workflows.reporting.inputs import ModelResults, Study

_LISTED_FINDING_COUNT, _PICTURED_FINDING_COUNT = 8, 3
_MAX_PICTURED_CLASS_COUNT = 3


def add_evidence_section(report: Report, study: Study) -> Steps[None]:
    results = study.results
    assert results is not None
    report.add_heading("Evidence")
    try:
        ranking = yield from run_stage(explain(study.project, model=results.model), 0, 0.7)
    except InputError as error:
        report.add_paragraph(f"The evidence cannot be ranked: {error}")
        return
    score = results.card.get_score(results.card.settings.target)
    if score is None or score.caveat:
        report.add_paragraph(
            "The model has no significant score, so what it relies on may be noise.",
            is_finding=True,
        )
    report.attach_table("evidence", ranking.drop(columns="arrangement"))
    ranking = ranking[ranking["importance"] > 0].head(_LISTED_FINDING_COUNT)
    columns = ["rank", "finding", "more_in", "importance", "stability"]
    report.add_table(ranking[columns].rename(columns={"more_in": "in"}))
    report.add_caption(
        "Importance is the rise in held-out loss when a finding is permuted among regions. "
        "Stability is the share of the folds that rank it among their first."
    )
    examples = _select_examples(study, results)
    for index, finding in enumerate(ranking.head(_PICTURED_FINDING_COUNT).itertuples()):
        yield Progress("Drawing the tissue", 0.7 + 0.3 * index / _PICTURED_FINDING_COUNT)
        panels = {
            title: _locate_finding(study, results, region, finding.arrangement)
            for title, region in examples.items()
        }
        if panels:
            caption = f"{finding.rank}. {finding.finding} in {finding.more_in}"
            report.add_figure(f"evidence-{finding.rank}", plot_highlighted_cells(panels), caption)
    report.add_caption(
        "The cells of each finding are red. The pictures show the regions that the model is surest "
        "of, so they are extreme examples, not typical ones."
    )


def _select_examples(study: Study, results: ModelResults) -> dict[str, pd.Series]:
    """Return the region with the highest probability of each class, by a title for it."""
    regions = results.regions[results.regions["prediction"] != ""]
    regions = select_target_regions(regions, results.card)
    # The most extreme probabilities tend to come from samples that lost most of their tissue.
    cell_counts = regions["sample"].map(lambda name: study.cohort.samples[name].cell_count)
    regions = regions[cell_counts >= cell_counts.median() / 2]
    examples = {}
    for name in results.card.classes[:_MAX_PICTURED_CLASS_COUNT] if len(regions) else []:
        region = regions.loc[regions[f"p_{name}"].idxmax()]
        location = " ".join(dict.fromkeys([region["sample"], region["region"]]))
        examples[f"{location}\n{name}: {region[f'p_{name}']:.2f}"] = region
    return examples


def _locate_finding(
    study: Study, results: ModelResults, row: pd.Series, arrangement: Any
) -> tuple[Floats, Mask]:
    """Return the positions of the cells in the region ``row``, and which take part."""
    cohort = study.cohort.select_samples(sample := row["sample"])
    regions = cohort.select_regions(row["region"], whole_samples=True)[sample]
    steps = find_arrangement_cells(
        study.project, model=results.model, sample=sample, arrangement=arrangement
    )
    xy = cohort.read_cells(sample).xy
    rows = next(find_rows_inside(regions, xy))
    return xy[rows], np.isin(rows, run_to_completion(steps))
