"""The command ``contrast``."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import Names, PathLike, to_names, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.clinical import (
    Conditions,
    format_conditions,
    get_patient_batches,
    select_where,
)
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.outcomes import Outcome
from napari_spatialda.data.regions import match_spelling
from napari_spatialda.evaluation import contrasts
from napari_spatialda.evaluation.group_tests import MIN_GROUP_SIZE
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.covariates import CovariateEncoder, read_covariates
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.report import contrast_figures, figures
from napari_spatialda.workflows import measures
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.figure_files import FIGURE_FORMATS, save_figure

# It returns a column ``patient``, and one for each measure.
type TableBuilder = Callable[[Cohort, measures.RegionsBySample], Steps[pd.DataFrame]]
type _Measurer = Callable[[str], Steps[pd.DataFrame]]

_SUMMARY_COLUMNS = ["measure", "effect_size", "ci_lower", "ci_upper", "p_value", "q_value"]


@dataclass(frozen=True, repr=False)
class Contrast:
    """Patients' measures, and the tests of each.

    Attributes:
        fingerprint: That of the cohort that was read.
        design: ``groups``, ``survival`` or ``paired``.
        outcome: The name of the outcome, which a paired comparison does not have.
        description: What was compared, in whom, and what it is adjusted for.
        notes: Who was left out, and what weakens the tests.
    """

    patients: pd.DataFrame
    tests: pd.DataFrame
    fingerprint: str
    design: contrasts.Design
    outcome: str
    description: str
    notes: list[str]

    def __repr__(self) -> str:
        table = self.summarize_tests().head(8).to_string(index=False, float_format="%.3g")
        return "\n".join([self.description, table, *self.notes])

    def summarize_tests(self) -> pd.DataFrame:
        """Return the main columns of ``tests``, with each ``finding`` in words."""
        findings = [
            contrast_figures.describe_finding(self.design, test) for test in self.tests.itertuples()
        ]
        return self.tests[_SUMMARY_COLUMNS].assign(finding=findings)

    def save(self, path: PathLike, measure: str | None = None) -> None:
        """Write the figure of ``measure`` to ``path``, and both tables as CSV beside it."""
        render_figure = functools.partial(self.render_figure, self.resolve_measure(measure))
        save_figure(to_path(path), render_figure, {"tests": self.tests, "patients": self.patients})

    def resolve_measure(self, measure: str | None) -> str:
        """Return ``measure`` as spelled in ``tests``, or the top-ranked measure for ``None``."""
        names = list(self.tests["measure"])
        if (measure := match_spelling(measure or names[0], names)) not in names:
            raise InputError(
                f"There is no measure '{measure}'. Choose from {format_names(names, 40)}."
            )
        return measure

    def render_figure(
        self, measure: str, file_format: str, dpi: int = 100, *, is_narrow: bool = False
    ) -> bytes:
        """Return the figure of ``measure``. With ``is_narrow``, its two plots are stacked."""
        caption = " ".join([self.description, *self.notes])
        figure = contrast_figures.plot_contrast(
            self.design,
            self.patients,
            self.tests,
            measure,
            caption,
            self.outcome,
            is_narrow=is_narrow,
        )
        return figures.render_figure(figure, file_format, dpi)


def contrast(
    project: PathLike,
    *,
    place_type: str | None = None,
    versus: str | None = None,
    outcome: str | None = None,
    covariate: Names | None = None,
    covariates: Names | None = None,
    where: Conditions | None = None,
    measure: str | None = None,
    out: PathLike | None = None,
    tests_file: PathLike | None = None,
    build_table: TableBuilder = measures.build_patient_table,
) -> Steps[Contrast]:
    """Test every measure against an outcome, or between two place-types within patients."""
    store, whole_cohort = open_snapshot(project)
    out_path = None if out is None else resolve_destination(out, store, FIGURE_FORMATS)
    tests_path = None if tests_file is None else resolve_destination(tests_file, store)
    cohort, columns = select_where(whole_cohort, where), to_names(covariate) + to_names(covariates)
    place_type, versus = (
        match_spelling(name or "", store.index.place_types) for name in (place_type, versus)
    )
    if versus and (outcome or columns):
        raise InputError(
            "A paired comparison (--versus) has each patient as their own control, so it takes no "
            "outcome and no covariate. Limit it to some patients with --where."
        )
    measure_patients = functools.partial(_measure_patients, build_table, cohort)
    if versus:
        steps = _compare_place_types(cohort, measure_patients, place_type, versus)
        patients, tests, description = yield from steps
        outcome_name = ""
    else:
        selected_outcome = cohort.get_outcome(outcome)
        steps = _compare_outcomes(cohort, measure_patients, selected_outcome, columns, place_type)
        patients, tests, description = yield from steps
        outcome_name = selected_outcome.name
    if conditions := format_conditions(where):
        description += f" Only {conditions}."
    result = Contrast(
        patients,
        tests.table,
        whole_cohort.fingerprint,
        tests.design,
        outcome_name,
        description,
        tests.notes,
    )
    measure = result.resolve_measure(measure)
    if out_path:
        result.save(out_path, measure)
    if tests_path:
        write_table(pa.Table.from_pandas(result.tests), tests_path)
    return result


def _compare_outcomes(
    cohort: Cohort,
    measure_patients: _Measurer,
    outcome: Outcome,
    columns: list[str],
    place_type: str,
) -> Steps[tuple[pd.DataFrame, contrasts.MeasureTests, str]]:
    """Return the patients' table, the tests against ``outcome``, and their description."""
    cohort.check_patients_named(outcome.values)
    covariates = read_covariates(cohort, columns, outcome)
    batches = [name for name in cohort.batch_columns if name not in outcome.columns]
    named_batches = batches if cohort.are_batches_named else []
    for name in named_batches:
        patient_batches = pd.Series(get_patient_batches(cohort, name), dtype=object)
        covariates[name] = patient_batches.replace("", "no batch")
    values = yield from run_stage(measure_patients(place_type), 0, 0.9)

    yield Progress("Testing", 0.9)
    covariates = covariates.loc[[name for name in values.index if name in outcome.values]]
    is_incomplete = CovariateEncoder.fit(covariates, batches).get_missing_mask(covariates)
    left_out = {
        f"no region of '{place_type}'": {item.patient for item in cohort.samples.values()}
        - set(values.index),
        f"no value of '{outcome.name}'": set(values.index) - set(covariates.index),
        "a missing covariate": set(covariates.index[is_incomplete]),
    }
    covariates = covariates[~is_incomplete]
    encoder = CovariateEncoder.fit(covariates, batches)
    terms = pd.DataFrame(encoder.transform(covariates), covariates.index, encoder.names)
    is_survival = outcome.kind == "survival"
    run_tests = contrasts.contrast_survival if is_survival else contrasts.contrast_groups
    tests = run_tests(values.loc[terms.index], outcome, terms)
    tests.notes.extend(_format_omissions(left_out))
    if other_batches := [name for name in batches if name not in covariates]:
        tests.notes.append(
            f"Not adjusted for {format_names(other_batches)}, which may be technical batches. "
            "To adjust, name them in an import (--batch-column)."
        )

    tested = outcome.select_patients(terms.index)
    identifiers = pd.DataFrame({"label": [tested.values.get(key, "") for key in values.index]})
    if is_survival:
        identifiers["time"] = [tested.times.get(key) for key in values.index]
    patients = pd.concat([identifiers.set_axis(values.index), values], axis=1).reset_index()
    scope = f" in {place_type}" if place_type else ""
    adjustment = f"adjusted for {format_names(covariates, 20)}" if covariates.size else "unadjusted"
    description = (
        f"{format_count(len(tests.table), 'test')}{scope} against '{outcome.name}' among "
        f"{format_count(len(terms), 'patient')}, {adjustment}."
    )
    return patients, tests, description


def _compare_place_types(
    cohort: Cohort, measure_patients: _Measurer, place_type: str, versus: str
) -> Steps[tuple[pd.DataFrame, contrasts.MeasureTests, str]]:
    """Return the patients' table, the paired tests, and their description."""
    if place_type in ("", versus):
        raise InputError(
            f"versus='{versus}' needs another place-type to compare with it (--place-type)."
        )
    group = yield from run_stage(measure_patients(place_type), 0, 0.5)
    reference = yield from run_stage(measure_patients(versus), 0.5, 1)
    paired_patients = group.index.intersection(reference.index)
    cohort.check_patients_named(paired_patients)
    if len(paired_patients) < MIN_GROUP_SIZE:
        raise InputError(
            f"Regions of both '{place_type}' and '{versus}' exist for "
            f"{format_count(len(paired_patients), 'patient')}, which is too few to pair. Draw both "
            "in the same patients, and check that the patients are named."
        )
    frames = {versus: reference.loc[paired_patients], place_type: group.loc[paired_patients]}
    tests = contrasts.contrast_pairs(frames[versus], frames[place_type], (versus, place_type))
    unpaired_patients = {item.patient for item in cohort.samples.values()} - set(paired_patients)
    tests.notes.extend(_format_omissions({"no regions of both place-types": unpaired_patients}))
    patients = pd.concat(frames, names=["place_type"]).swaplevel().sort_index().reset_index()
    description = (
        f"{format_count(len(tests.table), 'test')} of {place_type} against {versus}, paired within "
        f"{format_count(len(paired_patients), 'patient')}."
    )
    return patients, tests, description


def _measure_patients(
    build_table: TableBuilder, cohort: Cohort, place_type: str
) -> Steps[pd.DataFrame]:
    """Return the measures by patient: in the regions of ``place_type``, or in whole samples."""
    regions_by_sample = measures.make_whole_sample_regions(cohort)
    if place_type:
        regions_by_sample = {
            sample: [region for region in regions if region.place_type == place_type]
            for sample, regions in cohort.select_regions().items()
        }
    table = yield from build_table(cohort, regions_by_sample)
    return table.set_index("patient").drop(columns="label", errors="ignore")


def _format_omissions(patients_by_reason: dict[str, set[str]]) -> list[str]:
    return [
        f"Left out for {reason}: {format_count(len(patients), 'patient')}."
        for reason, patients in patients_by_reason.items()
        if patients
    ]
