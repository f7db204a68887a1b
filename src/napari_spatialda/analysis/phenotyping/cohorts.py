"""Phenotyping of a cohort, one sample at a time. It reads markers and nothing of the patients."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.analysis.phenotyping.assignment import (
    MarkerValues,
    PhenotypeAssigner,
    fit_phenotyper,
)
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort, SampleReader
from napari_spatialda.data.markers import find_marker, find_marker_column, select_marker_columns
from napari_spatialda.data.phenotypes import (
    Gate,
    Phenotyper,
    SamplePhenotypes,
    TypingRecipe,
)

# The references are fitted on at most this many samples and cells. All samples are then gated.
_MAX_FIT_SAMPLE_COUNT = 200
_MAX_FIT_CELL_COUNT = 400_000


def resolve_marker(cohort: Cohort, name: str, source: str) -> str:
    """Return the cohort's spelling of the marker or column ``name``, which ``source`` names."""
    panels = dict.fromkeys(map(cohort.reader.list_numeric_columns, cohort.samples))
    markers = dict.fromkeys(marker for panel in panels for marker in select_marker_columns(panel))
    if any(name in panel for panel in panels):
        return name
    if marker := find_marker(name, markers):
        return marker
    raise InputError(
        f"{source} names the marker '{name}', which no sample has. "
        f"Choose from {format_names(markers, 60)}."
    )


def list_missing_markers(cohort: Cohort, sample: str, markers: Iterable[str]) -> list[str]:
    columns = cohort.reader.list_numeric_columns(sample)
    return [marker for marker in markers if find_marker_column(marker, columns) is None]


def read_subsamples(
    cohort: Cohort, samples: Sequence[str], markers: Sequence[str]
) -> Steps[dict[str, MarkerValues]]:
    """Return ``markers`` for evenly spaced cells of evenly spaced ``samples``."""
    names = sorted(samples)[:: -(-len(samples) // _MAX_FIT_SAMPLE_COUNT)]
    subsamples: dict[str, MarkerValues] = {}
    for name in names:
        yield Progress("Reading intensities", len(subsamples) / len(names))
        step = -(-cohort.samples[name].cell_count * len(names) // _MAX_FIT_CELL_COUNT)
        columns = cohort.read_markers(name, markers)
        subsamples[name] = {
            marker: np.ascontiguousarray(columns.pop(marker)[::step]) for marker in markers
        }
    return subsamples


@dataclass
class CohortPhenotyping:
    """Applies ``phenotyper`` to ``cohort``. It reuses the samples that the fit has read whole."""

    cohort: Cohort
    phenotyper: Phenotyper
    _values: dict[str, MarkerValues] = field(default_factory=dict)
    _gates: Mapping[str, Mapping[str, Gate]] = field(default_factory=dict)

    def iterate_samples(
        self, samples: Iterable[str]
    ) -> Iterator[tuple[str, SamplePhenotypes, dict[str, float]]]:
        """Yield each sample, its phenotypes, and each gated marker's positive fraction."""
        assigner = PhenotypeAssigner(self.phenotyper)
        markers = assigner.list_required_markers()
        for sample in samples:
            gates = self._gates.get(sample) if sample in self._values else None
            values = self._values.pop(sample, None) or self.cohort.read_markers(sample, markers)
            phenotypes = assigner.assign_phenotypes(
                sample, {marker: values[marker] for marker in markers}, gates
            )
            fractions = assigner.compute_positive_fractions(sample, values, phenotypes.gates)
            del values
            yield sample, phenotypes, fractions


def fit_cohort(
    cohort: Cohort, settings: Phenotyper, samples: Sequence[str]
) -> Steps[CohortPhenotyping]:
    """Fit the gates and the profiles of ``settings`` on ``samples``."""
    other_markers = cohort.list_markers() if settings.rules and settings.refine else []
    markers = list(dict.fromkeys([*settings.list_gated_markers(), *other_markers]))
    subsamples = yield from run_stage(read_subsamples(cohort, samples, markers), 0, 0.6)
    phenotyper, gates = yield from run_stage(fit_phenotyper(settings, subsamples), 0.6, 1)
    whole_samples = {
        name: values
        for name, values in subsamples.items()
        if len(values[markers[0]]) == cohort.samples[name].cell_count
    }
    return CohortPhenotyping(cohort, phenotyper, whole_samples, gates)


def build_recipe(cohort: Cohort) -> TypingRecipe | None:
    """Return how ``cohort`` is typed, without any sample's name; ``None`` if it has no rules."""
    if not (cohort.phenotyper and cohort.phenotyper.rules):
        return None
    shared_gates = [gate for gate in cohort.phenotyper.manual_gates if not gate.sample]
    return TypingRecipe(
        phenotyper=cohort.phenotyper.model_copy(update={"manual_gates": shared_gates}),
        renames=cohort.typing["renames"],
        roles=dict(cohort.used_roles),
    )


def list_untyped_samples(cohort: Cohort, recipe: TypingRecipe | None) -> list[str]:
    """Return the samples that have no types but have the markers of ``recipe``.

    A sample with only some of them stays untyped, because its types would be biased. Raise
    ``InputError`` if that leaves the study without any typed sample.
    """
    if recipe is None:
        return []
    markers, samples, messages = recipe.phenotyper.list_rule_markers(), [], []
    for name, sample in cohort.samples.items():
        if not sample.is_untyped:
            continue
        missing_markers = list_missing_markers(cohort, name, markers)
        if not missing_markers:
            samples.append(name)
        elif len(missing_markers) < len(markers):
            messages.append(
                f"The sample '{name}' has no cell types, and the model's rules need the marker "
                f"{format_names(missing_markers)}, which it lacks. Import it with that column."
            )
    if messages and not samples and all(item.is_untyped for item in cohort.study_samples.values()):
        raise InputError(messages[0])
    return samples


def apply_recipe(cohort: Cohort, recipe: TypingRecipe | None) -> Cohort:
    """Return ``cohort`` with the types of ``recipe`` in its untyped samples. Nothing is stored."""
    if not (recipe and (samples := list_untyped_samples(cohort, recipe))):
        return cohort
    results, records = {}, {}
    for name, phenotypes, _ in CohortPhenotyping(cohort, recipe.phenotyper).iterate_samples(
        samples
    ):
        types = tuple(recipe.renames.get(cell_type, cell_type) for cell_type in phenotypes.types)
        results[name] = replace(phenotypes, types=types)
        records[name] = replace(
            cohort.samples[name],
            types=tuple(sorted(results[name].count_types())),
            types_key=phenotypes.compute_types_key(),
        )
    study_samples, roles = {**cohort.study_samples, **records}, {**cohort.roles, **recipe.roles}
    used_types = {name for sample in study_samples.values() for name in sample.types}
    has_rules = cohort.phenotyper and cohort.phenotyper.rules
    return replace(
        cohort,
        phenotyper=cohort.phenotyper if has_rules else recipe.phenotyper,
        samples={**cohort.samples, **records},
        study_samples=study_samples,
        roles=roles,
        used_roles={name: role for name, role in roles.items() if name in used_types},
        reader=cast(SampleReader, _RetypedReader(cohort.reader, results)),
    )


@dataclass(frozen=True)
class _RetypedReader:
    """``reader``, with the types of ``phenotypes`` in those samples."""

    reader: SampleReader
    phenotypes: Mapping[str, SamplePhenotypes]

    def read_cells(self, sample: str) -> Cells:
        cells, result = self.reader.read_cells(sample), self.phenotypes.get(sample)
        if result is None or result.codes is None:
            return cells
        return Cells(cells.xy, result.codes, result.types).rename_types({})

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "reader"), name)
