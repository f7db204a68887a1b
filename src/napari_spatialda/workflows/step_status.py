"""What is missing or out of date in each step of a study."""

import contextlib
import functools
from pathlib import Path

from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.roles import IMMUNE_ROLES
from napari_spatialda.models.model_card import ModelCard
from napari_spatialda.project.descriptor_store import get_descriptors_path, has_fingerprint
from napari_spatialda.project.prediction_store import Predictions
from napari_spatialda.project.project import Project


@functools.lru_cache(maxsize=25_000)
def _is_file_stale(path: Path, modified_ns: int, fingerprint: str) -> bool:
    """``modified_ns`` is only part of the cache key. The window asks again after every edit."""
    return not has_fingerprint(path, fingerprint)


def collect_step_notices(
    project: Project, cohort: Cohort, card: ModelCard | None, predictions: Predictions | None
) -> Steps[dict[str, list[str]]]:
    """Return sentences by the title of their step, for the model of ``card``. It reads no cells."""
    proposal_count = descriptor_count = prediction_count = 0
    for index, sample in enumerate(cohort.samples):
        yield Progress("Checking the results", index / len(cohort.samples))
        proposal_count += sum(region.proposed for region in cohort.list_regions(sample))
        path = project.path / get_descriptors_path(sample)
        with contextlib.suppress(FileNotFoundError):
            descriptor_count += _is_file_stale(
                path, path.stat().st_mtime_ns, cohort.compute_descriptors_fingerprint(sample)
            )
        if predictions:
            regions = predictions.list_regions(cohort, sample)
            prediction_count += sum(region.id in predictions.by_region for region in regions)
            prediction_count -= len(predictions.select_current(cohort, regions))
    unnamed_count = sum(not sample.has_named_patient for sample in cohort.samples.values())
    has_outcome = any(outcome.values for outcome in cohort.outcomes.values())
    roles = set(cohort.used_roles.values())
    has_withdrawn_scores = card is not None and bool(card.changed_patients)
    conditions_by_step: dict[str, dict[str, object]] = {
        "Data": {
            f"No patient is named for {format_count(unnamed_count, 'sample')}.": unnamed_count,
            "No patient has an outcome. Import a clinical table.": not has_outcome,
        },
        "Types": {
            "All cells have one type. Assign phenotypes in Rules.": len(cohort.used_roles) == 1,
            "No type has an immune role. Set the roles in Roles.": len(cohort.used_roles) > 1
            and roles.isdisjoint(IMMUNE_ROLES),
        },
        "Regions": {f"To review: {format_count(proposal_count, 'proposal')}.": proposal_count},
        "Explore": {
            f"Stale: the descriptors of {format_count(descriptor_count, 'sample')}. "
            "Compute them again in Topology.": descriptor_count,
            "Stale: the niches, because the types have changed. Find them again.": cohort.niches
            and not cohort.get_niches(),
        },
        "Model": {
            "Stale: the scores, because outcomes or samples have changed. "
            "Train again.": has_withdrawn_scores,
            f"Stale: the answers for {format_count(prediction_count, 'region')}. "
            "Classify again.": prediction_count,
        },
        "Report": {"The model's scores are withdrawn. Train it again first.": has_withdrawn_scores},
    }
    return {
        step: [sentence for sentence, is_true in conditions.items() if is_true]
        for step, conditions in conditions_by_step.items()
        if cohort.samples
    }
