"""The comparison of neighborhood enrichment between groups of patients."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from matplotlib.figure import Figure

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.evaluation.contrasts import SIGNIFICANCE_LEVEL
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.project.snapshot import open_snapshot
from napari_spatialda.report import figures, heat_maps
from napari_spatialda.workflows.contrast import Contrast, contrast
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.enrichment import format_pair, iterate_enrichment
from napari_spatialda.workflows.figure_files import FIGURE_FORMATS, save_figure
from napari_spatialda.workflows.measures import RegionsBySample

# With fewer expected contacts, a patient's ratio is mostly noise, and is left missing.
_MIN_EXPECTED_COUNT = 10
# A pseudocount would make the value of a pair that never touches depend on the number of cells.
_MIN_RATIO = 1 / 16


@dataclass(frozen=True, repr=False)
class EnrichmentContrast(Contrast):
    """A contrast whose measures are log2(observed / expected) of ordered pairs of types.

    ``tests`` also has the columns ``type_a`` and ``type_b``.
    """

    def build_matrices(self) -> tuple[pd.DataFrame, pd.DataFrame, str]:
        """Return the effects and the q-values by pair of types, and the effects' meaning.

        Among more than two classes, they are those of the two with the smallest p-value.
        """
        tests, first = self.tests, self.tests.iloc[0]
        if self.design == "survival":
            tests = tests.assign(effect_size=np.log2(tests["effect_size"]))
            title = "log2 hazard ratio per SD of enrichment"
        else:
            tests = tests[
                (tests["group"] == first["group"]) & (tests["reference"] == first["reference"])
            ]
            title = f"log2 enrichment in {first['group']} less that in {first['reference']}"
        effects, q_values = (
            tests.pivot(index="type_a", columns="type_b", values=name)
            for name in ("effect_size", "q_value")
        )
        return effects, q_values, title

    def save(self, path: PathLike, measure: str | None = None) -> None:
        """Write the heat map to ``path``, and the figure of ``measure`` and the tables beside."""
        save_figure(
            to_path(path),
            functools.partial(figures.render_figure, self.plot_heat_map()),
            {"tests": self.tests, "patients": self.patients},
            {"pair": functools.partial(self.render_figure, self.resolve_measure(measure))},
        )

    def plot_heat_map(self) -> Figure:
        effects, q_values, title = self.build_matrices()
        return heat_maps.plot_pair_effects(effects, q_values < SIGNIFICANCE_LEVEL, title)


def contrast_enrichment(
    project: PathLike,
    *,
    measure: str | None = None,
    out: PathLike | None = None,
    tests_file: PathLike | None = None,
    **options: Any,
) -> Steps[EnrichmentContrast]:
    """Test the enrichment of every ordered pair of types. ``options`` are those of ``contrast``."""
    store, cohort = open_snapshot(project)
    out_path = None if out is None else resolve_destination(out, store, FIGURE_FORMATS)
    tests_path = None if tests_file is None else resolve_destination(tests_file, store)
    result = yield from contrast(project, build_table=build_patient_enrichment, **options)
    types = cohort.list_included_types()
    pair_by_measure = {format_pair(a, b): (a, b) for a in types for b in types}
    pairs = [pair_by_measure[name] for name in result.tests["measure"]]
    tests = result.tests.join(pd.DataFrame(pairs, columns=["type_a", "type_b"]))
    result = EnrichmentContrast(**vars(result) | {"tests": tests})
    measure = result.resolve_measure(measure)
    if out_path:
        result.save(out_path, measure)
    if tests_path:
        write_table(pa.Table.from_pandas(tests, preserve_index=False), tests_path)
    return result


def build_patient_enrichment(
    cohort: Cohort, regions_by_sample: RegionsBySample
) -> Steps[pd.DataFrame]:
    """Return log2(observed / expected) of each pair, from the summed counts of each patient."""
    if not (region_count := sum(map(len, regions_by_sample.values()))):
        raise InputError(f"{cohort.name}: no region fits. Draw some, or choose another place-type.")
    cell_maps = (
        cell_map
        for sample, regions in regions_by_sample.items()
        for cell_map in cohort.iterate_cell_maps(sample, regions)
    )
    counts_by_patient: dict[str, Any] = {}
    results = iterate_enrichment(cohort, cell_maps, with_distances=False)
    for index, (cell_map, table) in enumerate(results):
        yield Progress("Counting neighbors", index / region_count)
        counts = table[["observed_count", "expected_count"]].to_numpy()
        counts_by_patient[cell_map.patient] = counts_by_patient.get(cell_map.patient, 0) + counts
    observed, expected = np.stack(list(counts_by_patient.values())).transpose(2, 0, 1)
    ratios = observed / np.where(expected >= _MIN_EXPECTED_COUNT, expected, np.nan)
    names = list(map(format_pair, table["type_a"], table["type_b"]))
    patients = pd.Index(counts_by_patient, name="patient")
    return (
        pd.DataFrame(np.log2(ratios.clip(_MIN_RATIO)), patients, names).sort_index().reset_index()
    )
