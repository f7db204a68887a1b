"""The regions, labels and vocabulary of one source and one target."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.outcomes import EVENT, SURVIVAL_VALUES, Outcome, OutcomeKind
from napari_spatialda.data.roles import get_types_with_roles
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.region_summary import RegionSummary, select_vocabulary
from napari_spatialda.models.status import MIN_CELL_COUNT
from napari_spatialda.settings import TrainSettings

MIN_PATIENT_COUNT = 3
MIN_TARGET_PATIENT_COUNT = 4
MIN_EVENT_COUNT = 5
MAX_CLASS_COUNT = 20
UNKNOWN_LABEL = -1


@dataclass(frozen=True)
class TrainingSet:
    """``source_rows`` and ``target_rows`` index ``regions``; both are labelled where possible.

    ``patients`` and ``labels`` have an index for each region. A label that is missing, or is not
    in ``classes``, is ``UNKNOWN_LABEL``. ``unscored_patients`` has the reason why a labelled
    patient has no region among ``target_rows`` that can be scored.
    """

    regions: list[RegionSummary]
    outcome: Outcome
    source_rows: Ints
    target_rows: Ints
    patients: Ints
    labels: Ints
    classes: list[str]
    vocabulary: list[str]
    rare_types: list[str]
    ignored_types: list[str]
    notes: list[str]
    unscored_patients: dict[str, str]

    @functools.cached_property
    def times(self) -> Floats:
        """Each region's follow-up time, which is NaN without a survival outcome."""
        return encode_times(self.regions, self.outcome)

    def select_labelled(self, rows: Ints) -> Ints:
        return rows[self.labels[rows] != UNKNOWN_LABEL]

    def list_cohort_domains(self, column: str) -> list[str]:
        """Return each region's value of ``column``, which a model of all regions pools."""
        references = (region.reference for region in self.regions)
        return [item.cohort.get_domain(item.region, column) for item in references]

    def get_patient_labels(self, rows: Ints) -> dict[str, str]:
        """Return the class name of each labelled patient in ``rows``."""
        return {
            self.regions[row].patient: self.classes[self.labels[row]]
            for row in self.select_labelled(rows)
        }


def build_training_set(
    regions: Sequence[RegionSummary], outcome: Outcome, settings: TrainSettings
) -> TrainingSet:
    """Select the usable ones of ``regions``, which are those of the source and the target."""
    source, target, labels = settings.source, settings.target, outcome.values
    if settings.uses_all_regions:
        regions = [replace(region, domain=source) for region in regions]
    patients_with_target = {region.patient for region in regions if region.domain == target}
    notes, value_name = [], "time or event" if outcome.kind == "survival" else "label"
    small_regions = [region for region in regions if region.cell_count < MIN_CELL_COUNT]
    if small_regions:
        region_ids = format_names(region.reference.region.id for region in small_regions)
        notes.append(f"Skipped for having under {MIN_CELL_COUNT} cells: {region_ids}.")
    regions = [region for region in regions if region.cell_count >= MIN_CELL_COUNT]
    source_patients = {region.patient for region in regions if region.domain == source}
    if unlabelled_patients := sorted(source_patients - set(labels)):
        patient_names = format_names(unlabelled_patients)
        subject = f"Patients in {source}" if source else "Patients"
        notes.append(f"{subject} skipped for having no {value_name}: {patient_names}.")
    regions = [
        region
        for region in regions
        if region.patient in labels or (region.domain == target and not settings.uses_all_regions)
    ]

    labelled_regions = [region for region in regions if region.patient in labels]
    source_labels = {
        region.patient: labels[region.patient]
        for region in labelled_regions
        if region.domain == source
    }
    OUTCOME_CHECKS[outcome.kind](source_labels, format_scope(source), " ".join(notes))
    target_patients = {region.patient for region in regions if region.domain == target}
    if len(target_patients) < MIN_TARGET_PATIENT_COUNT:
        cause = (
            f"target='{target}' has regions of {format_count(len(target_patients), 'patient')}, "
            f"and adaptation needs {MIN_TARGET_PATIENT_COUNT}. Add regions of that place-type."
        )
        raise InsufficientDataError(" ".join([cause, *notes]))

    classes = sorted(SURVIVAL_VALUES if outcome.kind == "survival" else set(source_labels.values()))
    if other_classes := {labels[region.patient] for region in labelled_regions} - set(classes):
        class_names = format_names(sorted(other_classes))
        notes.append(f"Not scored, for no patient in {source} has them: {class_names}.")
    vocabulary, rare_types = select_vocabulary(regions)
    if len(vocabulary) == 1:
        notes.append(f"Every cell is '{vocabulary[0]}', so only spacing and markers can predict.")
    if rare_types:
        notes.append(f"Counted as one type, being the rarest: {format_names(rare_types)}.")

    unscored_patients = {}
    for patient, label in sorted(labels.items()):
        if patient not in patients_with_target:
            unscored_patients[patient] = f"no region in {target}" if target else "no sample"
        elif patient not in target_patients:
            unscored_patients[patient] = f"no region with {MIN_CELL_COUNT} cells"
        elif label not in classes:
            unscored_patients[patient] = f"a class that no patient in {source} has"

    is_source = [region.domain == source and region.patient in labels for region in regions]
    cohorts = {region.reference.cohort for region in regions}
    ignored_types = {
        name for cohort in cohorts for name in get_types_with_roles(cohort.roles, "ignore")
    }
    return TrainingSet(
        regions=regions,
        outcome=outcome,
        source_rows=np.flatnonzero(is_source),
        target_rows=np.flatnonzero([region.domain == target for region in regions]),
        patients=index_patients(regions),
        labels=encode_labels(regions, labels, classes),
        classes=classes,
        vocabulary=vocabulary,
        rare_types=rare_types,
        ignored_types=sorted(ignored_types),
        notes=notes,
        unscored_patients=unscored_patients,
    )


def format_scope(domain: str) -> str:
    """Return the phrase that qualifies "patients" in a message about ``domain``."""
    return f"in '{domain}'" if domain else "in the cohort"


def index_patients(regions: Sequence[RegionSummary]) -> Ints:
    """Return the index of each region's patient among the sorted patient names."""
    return np.unique([region.patient for region in regions], return_inverse=True)[1]


def encode_labels(
    regions: Sequence[RegionSummary], patient_labels: Mapping[str, str], classes: Sequence[str]
) -> Ints:
    """Return the index in ``classes`` of each region's label, or ``UNKNOWN_LABEL``."""
    class_indices = {name: index for index, name in enumerate(classes)}
    labels = (patient_labels.get(region.patient, "") for region in regions)
    return np.array([class_indices.get(label, UNKNOWN_LABEL) for label in labels])


def encode_times(regions: Sequence[RegionSummary], outcome: Outcome) -> Floats:
    """Return the follow-up time of each region's patient, or NaN."""
    return np.array([outcome.times.get(region.patient, np.nan) for region in regions])


def check_event_count(patient_labels: Mapping[str, str], scope: str, context: str = "") -> None:
    """Raise unless ``MIN_EVENT_COUNT`` patients have an event; as ``check_class_sizes``."""
    if (event_count := list(patient_labels.values()).count(EVENT)) < MIN_EVENT_COUNT:
        raise InsufficientDataError(
            f"Too few events among the {len(patient_labels)} patients {scope}: there are "
            f"{event_count}, and training needs {MIN_EVENT_COUNT}. Add patients, or check which "
            f"value is the event (--event-value). {context}".strip()
        )


def check_class_sizes(
    patient_labels: Mapping[str, str],
    scope: str,
    context: str = "",
    min_patient_count: int = MIN_PATIENT_COUNT,
) -> None:
    """Raise unless there are 2 to ``MAX_CLASS_COUNT`` classes of ``min_patient_count`` patients.

    In the message, ``scope`` qualifies the word "patients", and ``context`` is appended.
    """
    class_sizes = Counter(patient_labels.values())
    small_classes = sorted(name for name, size in class_sizes.items() if size < min_patient_count)
    if len(class_sizes) > MAX_CLASS_COUNT:
        raise InputError(
            f"The patients {scope} have {len(class_sizes)} classes, and the limit is "
            f"{MAX_CLASS_COUNT}. Group the outcomes, or choose another outcome column."
        )
    if not class_sizes:
        cause = f"No patient {scope} has a label. Load a samples table, or set labels in Regions."
    elif len(class_sizes) == 1:
        cause = (
            f"The patients {scope} have only one class, {format_names(class_sizes)}. "
            "Label patients of a second class."
        )
    elif small_classes:
        name = small_classes[0]
        patients = [patient for patient, label in patient_labels.items() if label == name]
        cause = (
            f"Too few patients {scope} for the folds: each class needs {min_patient_count}, and "
            f"'{name}' has {len(patients)} ({format_names(patients)}). Add patients, correct a "
            "label, or group the outcomes."
        )
    else:
        return
    raise InsufficientDataError(f"{cause} {context}".strip())


# Each takes the patients' labels, a scope and a context, and raises if they cannot be learned.
OUTCOME_CHECKS: dict[OutcomeKind, Callable[[Mapping[str, str], str, str], None]] = {
    "classification": check_class_sizes,
    "survival": check_event_count,
}
