"""The predictions that a project stores, in one file for each model."""

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.errors import CorruptFileError, InputError
from napari_spatialda._utils.records import Record, RecordFile
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.membership import find_overriding_regions
from napari_spatialda.data.outcomes import OutcomeKind
from napari_spatialda.data.regions import Region, compute_outline_digest
from napari_spatialda.models.prediction import RegionPrediction, format_note
from napari_spatialda.models.status import Caveat, DeclineReason
from napari_spatialda.project.model_store import read_card
from napari_spatialda.project.project import Project

# Format 1 stored these values only as phrases in the note.
_FORMAT_1_DECLINE_PHRASES = {
    "have types that the model never met": DeclineReason.UNKNOWN_TYPES,
    "Declined: it holds": DeclineReason.TOO_FEW_CELLS,
    "Declined: its cells lie": DeclineReason.UNUSUAL_SPACING,
    "Declined: its mix of cell types": DeclineReason.UNUSUAL_COMPOSITION,
}
_FORMAT_1_CAVEAT_PHRASES = {
    "The model was no better than chance": Caveat.AT_CHANCE,
    "There are too few held-out patients": Caveat.TOO_FEW_PATIENTS,
    "The model never saw": Caveat.UNTESTED_DOMAIN,
}
# The window compares every region's fingerprint after each edit.
_compute_cached_digest = functools.lru_cache(maxsize=25_000)(compute_digest)


class Prediction(Record):
    """One region's prediction. A declined region has no ``probabilities`` or ``interval``.

    ``state`` is the region's fingerprint when it was classified. ``note`` is ``decline_reason``
    and ``caveats`` as sentences, and is only for display.
    """

    state: str
    probabilities: tuple[float, ...] | None
    interval: tuple[float, float] | None
    decline_reason: DeclineReason | None = None
    caveats: list[Caveat] = Field(default_factory=list)
    note: str

    @classmethod
    def from_result(cls, result: RegionPrediction, fingerprint: str) -> Self:
        return cls(
            state=fingerprint,
            probabilities=result.probabilities,
            interval=result.interval,
            decline_reason=result.decline.reason if result.decline else None,
            caveats=result.caveats,
            note=format_note(result),
        )


class Predictions(RecordFile):
    """One model's predictions by region id. Format 1 is migrated on read.

    ``shares_overlaps`` is that of the model's card. Its default describes formats 1 and 2.
    """

    format: int = 3
    model: str
    classes: list[str]
    domain: str
    shares_overlaps: bool = True
    outcome_kind: OutcomeKind = "classification"
    by_region: dict[str, Prediction] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _migrate_format_1(cls, content: Any) -> Any:
        if not isinstance(content, dict) or content.get("format") != 1:
            return content
        records = content["by_region"]
        by_region = {key: records[key] | _parse_format_1_note(records[key]) for key in records}
        return content | {"format": 2, "by_region": by_region}

    def list_regions(self, cohort: Cohort, sample: str) -> list[Region]:
        """Return the regions of ``sample``, or else the sample if it was classified whole."""
        whole_sample = [Region.from_sample(sample)] if sample in self.by_region else []
        return cohort.list_regions(sample) or whole_sample

    def select_current(self, cohort: Cohort, regions: Sequence[Region]) -> dict[str, Prediction]:
        """Return the predictions that are not stale, for ``regions`` of one sample."""
        classified_regions = [region for region in regions if region.id in self.by_region]
        fingerprints = compute_region_fingerprints(
            cohort, classified_regions, self.domain, self.shares_overlaps
        )
        return {
            region.id: self.by_region[region.id]
            for region, fingerprint in zip(classified_regions, fingerprints, strict=True)
            if self.by_region[region.id].state == fingerprint
        }

    def get_risk(self, probabilities: Sequence[float]) -> float | None:
        """Return a survival model's hazard ratio to the median training patient, or else None."""
        if self.outcome_kind != "survival":
            return None
        low_risk, high_risk = probabilities
        return high_risk / low_risk if low_risk else math.inf

    def get_top_class(self, probabilities: Sequence[float]) -> tuple[str, float]:
        """Return the most probable class and its probability."""
        return max(zip(self.classes, probabilities, strict=True), key=lambda pair: pair[1])


def compute_region_fingerprints(
    cohort: Cohort, regions: Sequence[Region], domain: str, shares_overlaps: bool
) -> list[str]:
    """Return a digest of the prediction inputs of each of ``regions``, all of one sample."""
    if not regions:
        return []
    sample = regions[0].sample
    sample_state = (cohort.compute_cells_fingerprint(sample), cohort.get_sample(sample).patient)
    overriding_regions = find_overriding_regions(
        [] if shares_overlaps else cohort.list_regions(sample)
    )
    return [
        _compute_cached_digest(
            sample_state,
            compute_outline_digest(region),
            region.place_type,
            cohort.get_domain(region, domain),
            *sorted(map(compute_outline_digest, overriding_regions.get(region.id, ()))),
        )
        for region in regions
    ]


def select_predictions(
    predictions: Predictions | None,
    cohort: Cohort,
    regions_by_sample: Mapping[str, Sequence[Region]],
) -> dict[str, dict[str, Prediction]]:
    """Return each sample's current predictions by region id. One without regions counts as one."""
    return {
        sample: predictions.select_current(
            cohort, regions or predictions.list_regions(cohort, sample)
        )
        if predictions
        else {}
        for sample, regions in regions_by_sample.items()
    }


def read_predictions(project: Project, model_id: str | None) -> Predictions | None:
    """Return the stored predictions of ``model_id``, or ``None`` if missing or damaged.

    While the model's scores are withdrawn, every prediction has the caveat that says so.
    """
    if model_id is None or (predictions := _read_file(project, model_id)) is None:
        return None
    name_by_id = {stored_id: name for name, stored_id in project.index.models.items()}
    if model_id in name_by_id:
        predictions.model = name_by_id[model_id]
        # The predictions of a model whose files are damaged can still be exported.
        with contextlib.suppress(InputError):
            if read_card(project, predictions.model).changed_patients:
                _add_outcome_caveat(predictions.by_region.values())
    return predictions


def _read_file(project: Project, model_id: str) -> Predictions | None:
    try:
        return Predictions.read(project.path / _get_predictions_path(model_id))
    except CorruptFileError:
        return None


def _add_outcome_caveat(records: Iterable[Prediction]) -> None:
    sentence = format_note(RegionPrediction(is_outcome_changed=True))
    for record in records:
        if record.probabilities and Caveat.OUTCOME_CHANGED not in record.caveats:
            record.caveats.insert(0, Caveat.OUTCOME_CHANGED)
            record.note = f"{sentence} {record.note}".strip()


def add_predictions(project: Project, model_id: str, predictions: Predictions) -> None:
    """Merge ``predictions`` into those stored for ``model_id``, in one transaction."""
    with project.open_editor() as editor:
        stored_predictions = _read_file(editor, model_id)
        by_region = predictions.by_region
        if stored_predictions:
            by_region = stored_predictions.by_region | by_region
        path = editor.transaction.stage_file(_get_predictions_path(model_id))
        predictions.model_copy(update={"by_region": by_region}).write(path)
        editor.index.last_classifier = model_id


def _get_predictions_path(model_id: str) -> str:
    return f"predictions/{model_id}.json"


def _parse_format_1_note(record: dict[str, Any]) -> dict[str, Any]:
    """Return the fields ``decline_reason`` or ``caveats`` for a ``record`` of format 1."""
    note = record["note"]
    if record["probabilities"] is None:
        reasons = (reason for text, reason in _FORMAT_1_DECLINE_PHRASES.items() if text in note)
        return {"decline_reason": next(reasons, None)}
    caveats = [caveat for text, caveat in _FORMAT_1_CAVEAT_PHRASES.items() if text in note]
    return {"caveats": caveats}
