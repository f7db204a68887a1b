"""The command ``classify``."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import Names, PathLike
from napari_spatialda._utils.errors import InputError, WriteError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.analysis.phenotyping.cohorts import apply_recipe
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import CellMap, Region
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.io.type_map import TypeMapSource
from napari_spatialda.models.status import Caveat
from napari_spatialda.models.survival import compute_hazard_ratios
from napari_spatialda.project.model_store import open_model, read_card, store_type_map
from napari_spatialda.project.prediction_store import (
    Prediction,
    Predictions,
    add_predictions,
    compute_region_fingerprints,
)
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.settings import Device
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.phenotype import adopt_recipe


def classify(
    project: PathLike,
    *,
    model: PathLike,
    out: PathLike | None = None,
    samples: Names | None = None,
    regions: Names | None = None,
    keep: bool = True,
    device: Device = "auto",
    cell_type_map: TypeMapSource | None = None,
) -> Steps[pd.DataFrame]:
    """Give each region a class and its probability, and each patient the mean of their regions.

    With ``keep``, the project stores the predictions and ``cell_type_map`` for the viewer and for
    exports. The table's ``attrs["fingerprint"]`` is that of the cohort, limited to ``samples``.
    """
    store, cohort = open_snapshot(project, samples)
    output_path = None if out is None else resolve_destination(out, store)
    try:
        if keep:
            store.check_writable()
    except WriteError:
        if output_path is None:
            raise
        keep = False
        message = "The project is read-only, so it will not store the predictions."
        yield Progress(message, 0, is_notice=True)
    if recipe := read_card(store, model).typing_recipe:
        if keep:
            yield from adopt_recipe(project, recipe)
            store, cohort = open_snapshot(project, samples)
        cohort = apply_recipe(cohort, recipe)
    classifier = open_model(store, model, device, cell_type_map)
    card, column = classifier.card, classifier.card.settings.domain
    regions_by_sample = cohort.select_regions(regions, whole_samples=card.settings.uses_all_regions)
    selected_regions = [region for group in regions_by_sample.values() for region in group]
    if not selected_regions:
        raise InputError(
            f"{store.path}: there is no region to classify. Draw or propose regions, "
            "or give the samples table a column 'place_type'."
        )
    fingerprints = [
        fingerprint
        for group in regions_by_sample.values()
        for fingerprint in compute_region_fingerprints(cohort, group, column, card.shares_overlaps)
    ]

    def iterate_cell_maps() -> Iterator[CellMap]:
        for sample, group in regions_by_sample.items():
            for cell_map in cohort.iterate_cell_maps(
                sample,
                group,
                column,
                markers=card.spec.markers,
                shares_overlaps=card.shares_overlaps,
            ):
                if len(selected_regions) == 1 and not len(cell_map.cells):
                    raise InputError(
                        f"The region '{cell_map.region.id}' is empty: it holds no cells. "
                        "Move it onto tissue, or off the smaller regions that take its cells."
                    )
                yield cell_map

    predictions = Predictions(
        model=Path(model).name,
        classes=card.classes,
        outcome_kind=card.spec.outcome_kind,
        domain=column,
        shares_overlaps=card.shares_overlaps,
    )
    # A damaged project can repeat an id, so the table does not look records up by id.
    records: list[Prediction] = []
    results = classifier.predict_regions(iterate_cell_maps())
    for region, fingerprint, result in zip(selected_regions, fingerprints, results, strict=True):
        yield Progress("Classifying regions", len(records) / len(selected_regions))
        record = Prediction.from_result(result, fingerprint)
        records.append(record)
        predictions.by_region[region.id] = record
    table = build_prediction_table(cohort, selected_regions, records, predictions)
    table.attrs["fingerprint"] = cohort.fingerprint
    if output_path is not None:
        write_table(pa.Table.from_pandas(table, preserve_index=False), output_path)
    if keep:
        if cell_type_map is not None:
            store_type_map(store, classifier)
        add_predictions(store, card.id, predictions)
    return table


def build_prediction_table(
    cohort: Cohort,
    regions: Sequence[Region],
    records: Sequence[Prediction],
    predictions: Predictions,
    *,
    has_patient_classes: bool = False,
) -> pd.DataFrame:
    """Return the table of ``classify`` for ``regions``, each with one of ``records``.

    ``has_patient_classes`` adds the patient's probability of each class as ``patient_p_CLASS``.
    """
    columns = [f"p_{name}" for name in predictions.classes]
    probabilities = pd.DataFrame(
        [record.probabilities or [np.nan] * len(columns) for record in records], columns=columns
    )
    patients = [cohort.get_sample(region.sample).patient for region in regions]

    def average_by_patient(table: pd.DataFrame) -> pd.DataFrame:
        return table.groupby(np.array(patients)).transform("mean")

    def list_top_classes(table: pd.DataFrame) -> list[str]:
        rows = table.to_numpy()
        return ["" if np.isnan(row[0]) else predictions.get_top_class(row)[0] for row in rows]

    # Regions of an untested domain count only for a patient who has no other region.
    is_tested = pd.Series([Caveat.UNTESTED_DOMAIN not in record.caveats for record in records])
    patient_probabilities = average_by_patient(probabilities.where(is_tested)).fillna(
        average_by_patient(probabilities)
    )
    lower, upper = np.transpose([record.interval or (np.nan, np.nan) for record in records])
    risks = {}
    if predictions.outcome_kind == "survival":
        # The interval is that of the more probable risk group.
        is_high_risk = (probabilities[columns[1]] > probabilities[columns[0]]).to_numpy()
        risk_probabilities = {
            "risk": probabilities[columns[1]],
            "risk_low": np.where(is_high_risk, lower, 1 - upper),
            "risk_high": np.where(is_high_risk, upper, 1 - lower),
            "patient_risk": patient_probabilities[columns[1]],
        }
        risks = {name: compute_hazard_ratios(value) for name, value in risk_probabilities.items()}
    return pd.DataFrame(
        {
            "sample": [region.sample for region in regions],
            "region": [region.id for region in regions],
            "patient": patients,
            "place_type": [region.place_type for region in regions],
            "prediction": list_top_classes(probabilities),
            **risks,
            **probabilities,
            "note": [record.note for record in records],
            "interval_low": lower,
            "interval_high": upper,
            "patient_prediction": list_top_classes(patient_probabilities),
            "patient_probability": patient_probabilities.max(axis=1),
            "model": predictions.model,
            **(patient_probabilities.add_prefix("patient_") if has_patient_classes else {}),
        }
    )
