"""The cohort: the immutable snapshot of a study that every computation takes."""

import functools
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from napari_spatialda._utils.arguments import Names, to_names
from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda._utils.digests import compute_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.clinical import get_label_outcome, match_column
from napari_spatialda.data.markers import (
    find_marker_column,
    normalize_marker,
    select_marker_columns,
)
from napari_spatialda.data.membership import (
    assign_cells_to_regions,
    find_member_rows,
    find_rows_inside,
)
from napari_spatialda.data.niches import NicheSet
from napari_spatialda.data.outcomes import DEFAULT_OUTCOME_NAME, Outcome
from napari_spatialda.data.phenotypes import UNCLASSIFIED_TYPE, Phenotyper
from napari_spatialda.data.regions import (
    DEFAULT_ANNOTATION_SET,
    EXCLUDE,
    CellMap,
    Region,
    compute_outline_digest,
    merge_tumor_outlines,
    select_annotation_set,
)
from napari_spatialda.data.roles import Role, get_types_with_roles
from napari_spatialda.settings import TopologySettings


class SampleReader(Protocol):
    """Loads the data of one sample on demand. Every call gives the same result, or raises."""

    def read_cells(self, sample: str) -> Cells: ...

    def read_input_rows(self, sample: str) -> Ints:
        """Return the row index of each cell of ``sample`` in its input table."""

    def list_numeric_columns(self, sample: str) -> tuple[str, ...]:
        """Return the imported numeric and boolean columns of ``sample``, reading no cells."""

    def read_numeric_columns(
        self, sample: str, columns: Sequence[str], row_count: int
    ) -> dict[str, Floats]:
        """Return ``columns`` of ``sample``, which has ``row_count`` cells, as float32 with NaN."""

    def read_states(self, sample: str) -> dict[str, Ints]:
        """Return each state marker's calls: 1 if positive, 0 if negative and -1 if unknown."""

    def read_regions(self, sample: str) -> Sequence[Region]:
        """Return the regions of ``sample`` that have an outline, of every annotation set."""

    def read_descriptors(
        self, sample: str, fingerprint: str, names: Sequence[str] | None
    ) -> dict[str, Floats]:
        """Return the stored descriptors that have ``fingerprint``, or an empty dictionary."""


@dataclass(frozen=True)
class Sample:
    """The metadata of a sample, available without loading its cells.

    ``attributes`` is its row of the samples table. ``content_key`` is a digest of its imported
    cells, and ``types`` are the cell types that it has after any retyping.
    """

    name: str
    patient: str
    attributes: Mapping[str, str]
    cell_count: int
    types: tuple[str, ...]
    content_key: str
    has_named_patient: bool = True
    # A digest of the types that rules gave its cells, if any did.
    types_key: str = ""

    @property
    def is_untyped(self) -> bool:
        """Whether neither its table nor any rules gave its cells types."""
        return self.types == (UNCLASSIFIED_TYPE,) and not self.types_key


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Samples, regions, patients and outcomes, with cells that are loaded one sample at a time.

    ``read_project``, ``from_frame`` and ``from_anndata`` make one. ``name`` stands for it in
    messages. ``used_roles`` holds the roles of the types that occur. It and ``study_samples`` still
    describe the whole study after ``select_samples``. ``typing`` holds the thresholds and renames,
    for fingerprints. Only the regions of ``annotation_set`` are listed.
    ``batch_columns`` are proposed from their names, unless ``are_batches_named``.
    """

    name: str
    samples: Mapping[str, Sample]
    outcomes: Mapping[str, Outcome]
    roles: Mapping[str, Role]
    used_roles: Mapping[str, Role]
    topology: TopologySettings
    typing: Mapping[str, Any]
    reader: SampleReader
    study_samples: Mapping[str, Sample]
    annotation_set: str = DEFAULT_ANNOTATION_SET
    niches: NicheSet | None = None
    default_outcome: str = DEFAULT_OUTCOME_NAME
    batch_columns: tuple[str, ...] = ()
    are_batches_named: bool = False
    phenotyper: Phenotyper | None = None

    def __repr__(self) -> str:
        samples = self.samples.values()
        sizes = {
            "sample": len(samples),
            "patient": len({sample.patient for sample in samples}),
            "cell": sum(sample.cell_count for sample in samples),
            "cell type": len(self.used_roles),
        }
        counts = ", ".join(format_count(count, noun) for noun, count in sizes.items())
        return f"Cohort({self.name}: {counts})"

    def get_sample(self, name: str) -> Sample:
        if name not in self.samples:
            raise InputError(
                f"{self.name}: there is no sample '{name}'. "
                f"Choose from {format_names(self.samples)}."
            )
        return self.samples[name]

    def get_outcome(self, name: str | None = None) -> Outcome:
        """Return the outcome ``name``, or without one the outcome that the latest import named."""
        if (match := match_column(name or self.default_outcome, self.outcomes)) is None:
            names = [outcome.name for outcome in self.outcomes.values() if outcome.values]
            raise InputError(
                f"{self.name}: there is no outcome '{name}'. Choose from {format_names(names)}, or "
                "import it (--label-column, or --time-column and --event-column)."
            )
        return self.outcomes[match]

    def check_patients_named(self, patients: Container[str] | None = None) -> None:
        """Raise if one of ``patients``, by default of all, is a sample that has no named patient.

        Two such samples may come from one person, so no split or test can count them as two.
        """
        if names := [
            sample.name
            for sample in self.samples.values()
            if not sample.has_named_patient and (patients is None or sample.patient in patients)
        ]:
            raise InputError(
                f"{self.name}: no patient is named for the samples {format_names(names, 5)}. "
                "Samples of one person would count as independent, which makes chance look "
                "significant. Import a samples table with a patient column (--samples, "
                "--patient-column), or state that each sample is its own patient with "
                "'spatialda import --into PROJECT --sample-as-patient'."
            )

    def list_patient_samples(self, patient: str) -> list[Sample]:
        """Return the samples of ``patient`` in the whole study."""
        return [sample for sample in self.study_samples.values() if sample.patient == patient]

    def select_samples(self, names: Names) -> Self:
        """Return the cohort with only the samples ``names``."""
        return replace(self, samples={name: self.get_sample(name) for name in to_names(names)})

    def get_regions(self, outcome: str = "") -> tuple[NDArray[np.object_], pd.DataFrame]:
        """Return every region as an input for estimators, and a table that describes each.

        The table has the columns ``sample``, ``region``, ``patient``, ``place_type`` and
        ``label``. A sample without regions counts as one, with an empty place-type. The label is
        that of ``outcome``, or of the default outcome with classes.

        Examples
        --------
        >>> X, region_table = cohort.get_regions()
        >>> X[region_table.place_type == "tumor"]
        """
        regions = [
            CohortRegion(self, region)
            for sample in sorted(self.samples)
            for region in self.list_regions(sample) or [Region.from_sample(sample)]
        ]
        labels = get_label_outcome(self).values
        if outcome:
            labels = self.get_outcome(outcome).require_classification("get_regions").values
        rows = [
            (
                cohort_region.region.sample,
                cohort_region.region.id,
                cohort_region.patient,
                cohort_region.region.place_type,
                labels.get(cohort_region.patient),
            )
            for cohort_region in regions
        ]
        table = pd.DataFrame(rows, columns=["sample", "region", "patient", "place_type", "label"])
        return np.fromiter(regions, object, len(regions)), table

    def list_regions(self, sample: str) -> list[Region]:
        """Return the regions of ``sample`` except exclusions, any whole-sample region first."""
        return [region for region in self._list_all_regions(sample) if region.place_type != EXCLUDE]

    def list_exclusions(self, sample: str) -> list[Region]:
        return [region for region in self._list_all_regions(sample) if region.place_type == EXCLUDE]

    def list_drawn_regions(self, sample: str) -> list[Region]:
        """Return the regions of ``sample`` that have an outline, exclusions included."""
        return select_annotation_set(self.reader.read_regions(sample), self.annotation_set)

    def assign_cells(self, sample: str, xy: Floats) -> tuple[list[Region], Ints]:
        """Return the regions and exclusions of ``sample``, and each cell's index in them or -1."""
        regions, exclusions = self.list_regions(sample), self.list_exclusions(sample)
        indices = assign_cells_to_regions(regions, xy)
        if exclusions:
            exclusion_indices = assign_cells_to_regions(exclusions, xy)
            indices = np.where(exclusion_indices < 0, indices, exclusion_indices + len(regions))
        return [*regions, *exclusions], indices

    def get_tumor_outline(self, sample: str) -> shapely.Geometry | None:
        """Return the drawn outline that defines the tumor of ``sample``, or None.

        An empty geometry means that nothing defines the tumor, and None that the cell types do.
        """
        source, tumor_types = self.topology.tumor_source, get_types_with_roles(self.roles, "tumor")
        if source == "auto" and set(self.get_sample(sample).types) & set(tumor_types):
            return None
        if source != "cells" and (outline := merge_tumor_outlines(self.list_drawn_regions(sample))):
            return outline
        has_tumor_type = "tumor" in self.used_roles.values()
        return None if source != "outline" and has_tumor_type else shapely.Polygon()

    def select_regions(
        self, ids: Names | None = None, *, whole_samples: bool = False
    ) -> dict[str, list[Region]]:
        """Return the regions of each sample, or only the regions ``ids`` and their samples.

        With ``whole_samples``, a sample without regions counts as one.
        """
        regions_by_sample = {
            sample: self.list_regions(sample)
            or ([Region.from_sample(sample)] if whole_samples else [])
            for sample in self.samples
        }
        if not (selected_ids := set(to_names(ids))):
            return regions_by_sample
        if unknown_ids := selected_ids - {
            candidate.id
            for sample_regions in regions_by_sample.values()
            for candidate in sample_regions
        }:
            raise InputError(
                f"{self.name}: there is no region {format_names(sorted(unknown_ids))}."
            )
        return {
            sample: selected_regions
            for sample, sample_regions in regions_by_sample.items()
            if (
                selected_regions := [
                    region for region in sample_regions if region.id in selected_ids
                ]
            )
        }

    def get_domain(self, region: Region, column: str) -> str:
        """Return the value of ``column`` for ``region``: its place-type, or a sample attribute."""
        if column == "place_type":
            return region.place_type
        return self.get_sample(region.sample).attributes.get(column, "")

    def read_cells(self, sample: str, markers: Sequence[str] = ()) -> Cells:
        """Return all cells of ``sample`` in input order, ignored and excluded ones too.

        They carry the values of ``markers``.
        """
        cells = self.reader.read_cells(self.get_sample(sample).name)
        if not markers:
            return cells
        return replace(cells, markers=self.read_markers(sample, markers))

    def read_marker(self, sample: str, marker: str) -> Floats:
        """Return the values of ``marker``, in any spelling; all NaN if ``sample`` lacks it."""
        return self.read_markers(sample, [marker])[marker]

    def read_markers(self, sample: str, markers: Sequence[str]) -> dict[str, Floats]:
        """Return ``read_marker`` for each of ``markers``, from one read of the sample."""
        cell_count = self.get_sample(sample).cell_count
        columns = self.reader.list_numeric_columns(sample)
        column_by_marker = {marker: find_marker_column(marker, columns) for marker in markers}
        found_columns = list(dict.fromkeys(filter(None, column_by_marker.values())))
        values = self.reader.read_numeric_columns(sample, found_columns, cell_count)
        return {
            marker: values[column] if column else np.full(cell_count, np.nan, np.float32)
            for marker, column in column_by_marker.items()
        }

    def list_markers(self) -> list[str]:
        """Return the markers that any sample has, in column order.

        A column that is constant within every sample describes samples and may be an outcome, so
        it is no marker. Checking that usually reads the smallest sample only.
        """
        return list(self._markers)

    @functools.cached_property
    def _markers(self) -> tuple[str, ...]:
        name_by_key: dict[str, str] = {}
        names: dict[str, None] = {}
        for columns in dict.fromkeys(map(self.reader.list_numeric_columns, self.samples)):
            panel = select_marker_columns(columns)
            # Synonyms within one panel, such as CD3D and CD3E, are different columns.
            names |= {name: None for name in panel if normalize_marker(name) not in name_by_key}
            name_by_key |= {normalize_marker(name): name for name in panel}
        samples = sorted(self.samples, key=lambda name: self.samples[name].cell_count)

        def is_varying(marker: str) -> bool:
            columns = (self.read_marker(sample, marker) for sample in samples)
            return any(np.fmin.reduce(values) < np.fmax.reduce(values) for values in columns)

        return tuple(filter(is_varying, names))

    def get_included_mask(self, sample: str, cells: Cells) -> Mask:
        """Return which ``cells`` are neither of an ignored type nor in an exclusion."""
        is_included = ~cells.get_type_mask(get_types_with_roles(self.roles, "ignore"))
        for rows in find_rows_inside(self.list_exclusions(sample), cells.xy):
            is_included[rows] = False
        return is_included

    def iterate_cell_maps(
        self,
        sample: str,
        regions: Sequence[Region],
        domain: str = "place_type",
        markers: Sequence[str] = (),
        *,
        shares_overlaps: bool = False,
    ) -> Iterator[CellMap]:
        """Yield the included cells of each of ``regions``, with its ``domain`` and ``markers``.

        With ``shares_overlaps``, a region also has the cells that belong to an overlapping one.
        """
        if not regions:
            return
        cells, record = self.read_cells(sample, markers), self.get_sample(sample)
        is_included = self.get_included_mask(sample, cells)
        set_regions = [] if shares_overlaps else self.list_regions(sample)
        row_arrays = find_member_rows(regions, set_regions, cells.xy)
        for region, rows in zip(regions, row_arrays, strict=True):
            rows = rows[is_included[rows]]
            rows = rows[replace(cells, markers={}).take(rows).argsort_by_position()]
            domain_value = self.get_domain(region, domain)
            yield CellMap(
                region,
                cells.take(rows),
                rows,
                record.patient,
                domain_value,
                record.content_key,
                self,
            )

    def read_cell_map(self, sample: str) -> CellMap:
        """Return all included cells of ``sample``."""
        regions = [Region.from_sample(sample)]
        return next(self.iterate_cell_maps(sample, regions, shares_overlaps=True))

    def list_included_types(self) -> list[str]:
        """Return the study's cell types that are not ignored, sorted."""
        return sorted(name for name, role in self.used_roles.items() if role != "ignore")

    def compute_typing_digest(self) -> str:
        """Return a digest of how cells get their types, and of which types are ignored."""
        parts: list[object] = [self.typing, sorted(get_types_with_roles(self.roles, "ignore"))]
        if (phenotyper := self.phenotyper) and phenotyper.rules:
            # Sample names are left out, because renaming a sample changes no type.
            markers = phenotyper.list_rule_markers()
            gates = [gate for gate in phenotyper.manual_gates if gate.marker in markers]
            parts.append(phenotyper.model_dump(include={"rules", "refine"}))
            parts.append(sorted((gate.marker, gate.threshold) for gate in gates))
        return compute_digest(*parts)

    def get_niches(self) -> NicheSet | None:
        """Return the stored niches, unless the types have changed since they were fitted."""
        is_current = self.niches and self.niches.typing_digest == self.compute_typing_digest()
        return self.niches if is_current else None

    def read_descriptors(
        self, sample: str, names: Sequence[str] | None = None
    ) -> dict[str, Floats]:
        """Return the stored descriptors of ``sample``; none if missing, damaged or stale."""
        fingerprint = self.compute_descriptors_fingerprint(sample)
        return self.reader.read_descriptors(sample, fingerprint, names)

    def has_descriptors(self, sample: str) -> bool:
        return bool(self.read_descriptors(sample))

    # The next two digests are stored in released projects, so their inputs must not change.
    def compute_cells_fingerprint(self, sample: str) -> str:
        """Return a digest of the included cells of ``sample`` and their types."""
        record = self.get_sample(sample)
        ignored_types = [name for name in record.types if self.roles.get(name) == "ignore"]
        exclusions = sorted(map(compute_outline_digest, self.list_exclusions(sample)))
        content_key = record.content_key + record.types_key
        return compute_digest(content_key, self.typing, ignored_types, exclusions)

    def compute_descriptors_fingerprint(self, sample: str) -> str:
        """Return a digest of the inputs of the descriptors of ``sample``."""
        roles = [self.roles.get(name) for name in self.get_sample(sample).types]
        is_in_panel = [role in self.used_roles.values() for role in ("B", "T")]
        cells_fingerprint = self.compute_cells_fingerprint(sample)
        settings = self.topology.model_dump(exclude={"tumor_source"})
        outline = self.get_tumor_outline(sample)
        # Formats 1 and 2 stored 0 for the descriptors that are missing without these roles.
        has_all_roles = any(is_in_panel) and "tumor" in self.used_roles.values()
        tumor_inputs = [] if has_all_roles and outline is None else [shapely.to_wkb(outline)]
        return compute_digest(cells_fingerprint, roles, is_in_panel, settings, *tumor_inputs)

    @functools.cached_property
    def fingerprint(self) -> str:
        """A digest of the cells, regions, patients, outcomes, roles and settings."""
        samples = [
            (
                sample.name,
                sample.content_key + sample.types_key,
                sample.patient,
                sorted(sample.attributes.items()),
                [
                    (region.id, region.place_type, compute_outline_digest(region))
                    for region in self.list_drawn_regions(sample.name)
                ],
            )
            for _, sample in sorted(self.samples.items())
        ]
        outcomes = {
            name: [*sorted(outcome.values.items()), *sorted(outcome.times.items())]
            for name, outcome in self.outcomes.items()
        }
        roles = sorted(self.used_roles.items())
        excluded_fields = {"tumor_source"} if self.topology.tumor_source == "auto" else None
        settings = self.topology.model_dump(exclude=excluded_fields)
        return compute_digest(samples, outcomes, roles, self.typing, settings)

    def _list_all_regions(self, sample: str) -> list[Region]:
        place_type = self.get_sample(sample).attributes.get("place_type")
        # The region takes its sample's name, unless an outline could have that id too.
        region_id = f"{sample} (whole)" if re.fullmatch(r"R\d+", sample) else sample
        whole_sample = [Region(region_id, sample, place_type)] if place_type else []
        return [*whole_sample, *self.list_drawn_regions(sample)]


@dataclass(frozen=True)
class CohortRegion:
    """A region with the cohort that holds its cells. It loads nothing until it is read."""

    cohort: Cohort = field(repr=False)
    region: Region

    @property
    def patient(self) -> str:
        return self.cohort.get_sample(self.region.sample).patient


def read_cell_maps(
    regions: Iterable[CohortRegion],
    domain: str = "place_type",
    markers: Sequence[str] = (),
    *,
    shares_overlaps: bool = False,
) -> Iterator[CellMap]:
    """Yield the cells of each of ``regions``. Consecutive regions of a sample share one read."""
    for (cohort, sample), group in itertools.groupby(
        regions, lambda cohort_region: (cohort_region.cohort, cohort_region.region.sample)
    ):
        yield from cohort.iterate_cell_maps(
            sample,
            [cohort_region.region for cohort_region in group],
            domain,
            markers,
            shares_overlaps=shares_overlaps,
        )
