"""Reading a study, and writing its report."""

from importlib.metadata import version
from pathlib import Path

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.digests import compute_output_key
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.analysis.phenotyping.cohorts import apply_recipe
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.io.outputs import prepare_output_directory
from napari_spatialda.project.model_store import read_card
from napari_spatialda.project.project import Project
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.report.page import REPORT_FILE, Report
from napari_spatialda.workflows.classify import classify
from napari_spatialda.workflows.destinations import check_outside_project
from napari_spatialda.workflows.model_outcome import select_model_outcome
from napari_spatialda.workflows.patient_scores import average_by_patient
from napari_spatialda.workflows.reporting import cohort_sections, model_sections
from napari_spatialda.workflows.reporting.evidence_section import add_evidence_section
from napari_spatialda.workflows.reporting.inputs import ModelResults, Study
from napari_spatialda.workflows.reporting.methods import format_methods
from napari_spatialda.workflows.reporting.patient_sheet import add_patient_sheet


def write_report(
    project: PathLike, *, out: PathLike, model: PathLike | None = None, patient: str | None = None
) -> Steps[Path]:
    """Write the report of ``project``, or the sheet of ``patient``, and return the page's path.

    ``model`` defaults to the project's newest. The project is not changed.
    """
    store, cohort = open_snapshot(project)
    if not cohort.samples:
        raise InputError(f"{store.path}: there are no cells to report on. Import some first.")
    directory, page_name, title = to_path(out), REPORT_FILE, f"Study report: {store.path.name}"
    if patient is not None:
        patient = _resolve_patient(cohort, str(patient))
        page_name, title = f"patient-{compute_output_key(patient)}.html", f"Patient {patient}"
    check_outside_project(directory, store)
    prepare_output_directory(directory, [page_name])
    model = model or next(reversed(store.index.models), None)
    results, outcome = None, cohort.get_outcome()
    if model is not None:
        results = yield from run_stage(_apply_model(store, model), 0, 0.3)
        cohort = apply_recipe(cohort, results.card.typing_recipe)
        outcome = select_model_outcome(cohort, results.card)
    study = Study(store, cohort, outcome, results)

    report = Report(directory, title, page_name)
    if patient is not None:
        yield from run_stage(add_patient_sheet(report, study, patient), 0.3, 0.95)
    else:
        cohort_sections.add_cohort_section(report, study)
        yield from run_stage(cohort_sections.add_types_section(report, study), 0.3, 0.5)
        if results:
            yield from run_stage(model_sections.add_model_sections(report, study), 0.5, 0.7)
            yield from run_stage(add_evidence_section(report, study), 0.7, 0.95)
        report.add_heading("Methods")
        report.add_paragraph(format_methods(study))
    report.add_paragraph(
        f"For research use only. Made by napari-spatialda {version('napari-spatialda')}."
    )
    yield Progress("Writing the page", 0.95)
    return report.save()


def _resolve_patient(cohort: Cohort, patient: str) -> str:
    patients = sorted({sample.patient for sample in cohort.samples.values()})
    if (patient := match_spelling(patient, patients)) not in patients:
        raise InputError(
            f"{cohort.name}: there is no patient '{patient}'. Choose from {format_names(patients)}."
        )
    return patient


def _apply_model(project: Project, model: PathLike) -> Steps[ModelResults]:
    card = read_card(project, model)
    regions = yield from classify(project, model=model, keep=False)
    is_own = card.id in project.index.models.values()
    return ModelResults(model, card, is_own, regions, average_by_patient(regions, card))
