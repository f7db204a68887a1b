"""Reading a project as a cohort."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from napari_spatialda._utils.arguments import Names, PathLike, to_names
from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.errors import CorruptFileError, StaleSnapshotError
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import Cohort, Sample, SampleReader
from napari_spatialda.data.regions import Region
from napari_spatialda.project import cell_store, descriptor_store, phenotype_store
from napari_spatialda.project.index import Index, PhenotypeRecord, Typing
from napari_spatialda.project.project import Project
from napari_spatialda.project.region_store import RawRegionFile


@dataclass(frozen=True)
class PhenotypeFile:
    record: PhenotypeRecord
    path: Path


def list_phenotype_files(project: Project) -> dict[str, PhenotypeFile]:
    return {
        name: PhenotypeFile(record.phenotypes, project.locate_file(record.phenotypes.relative_path))
        for name, record in project.index.samples.items()
        if record.phenotypes
    }


@dataclass(frozen=True)
class ProjectReader:
    """Reads immutable cell files on demand, and regions from the bytes that were captured.

    ``content_keys`` covers the whole project, and ``cells_paths`` the selected samples.
    """

    directory: Path
    typing: Typing
    cells_paths: Mapping[str, Path]
    content_keys: Mapping[str, str]
    region_files: Mapping[str, RawRegionFile]
    phenotype_files: Mapping[str, PhenotypeFile] = field(default_factory=dict)
    _regions: dict[str, Sequence[Region]] = field(default_factory=dict)

    def read_cells(self, sample: str) -> Cells:
        with self._open_cells_file(sample) as path:
            file = self.phenotype_files.get(sample)
            types_path = file.path if file and file.record.types_key else None
            return cell_store.read_cells(path, self.typing, types_path)

    def read_states(self, sample: str) -> dict[str, Ints]:
        if sample not in self.phenotype_files:
            return {}
        with self._open_cells_file(sample):
            return phenotype_store.read_states(self.phenotype_files[sample].path)

    def read_input_rows(self, sample: str) -> Ints:
        with self._open_cells_file(sample) as path:
            return cell_store.read_columns(path, ["input_row"])["input_row"].to_numpy()

    def list_numeric_columns(self, sample: str) -> tuple[str, ...]:
        with self._open_cells_file(sample) as path:
            return cell_store.list_marker_candidates(path)

    def read_numeric_columns(
        self, sample: str, columns: Sequence[str], row_count: int
    ) -> dict[str, Floats]:
        with self._open_cells_file(sample) as path:
            return cell_store.read_float32_columns(path, columns, row_count)

    def read_regions(self, sample: str) -> Sequence[Region]:
        if sample not in self._regions:
            self._regions[sample] = self.region_files[sample].parse().regions
        return self._regions[sample]

    def read_descriptors(
        self, sample: str, fingerprint: str, names: Sequence[str] | None
    ) -> dict[str, Floats]:
        path = self.directory / descriptor_store.get_descriptors_path(sample)
        return descriptor_store.read_descriptors(path, fingerprint, names)

    @contextlib.contextmanager
    def _open_cells_file(self, sample: str) -> Iterator[Path]:
        committed_path = self.directory / "cells" / f"{self.content_keys[sample]}.parquet"
        path = self.cells_paths.get(sample, committed_path)
        try:
            cell_store.verify_content_key(path, sample)
            yield path
        except CorruptFileError:
            record = Project(self.directory, create=True).index.samples.get(sample)
            file = self.phenotype_files.get(sample)
            if record and (record.cells, record.phenotypes) == (path.stem, file and file.record):
                raise
            raise StaleSnapshotError(
                f"{self.directory}: the cells of '{sample}' were replaced or retyped after this "
                "cohort was read. Read the project again, or repeat the command."
            ) from None


def open_snapshot(path: PathLike, samples: Names | None = None) -> tuple[Project, Cohort]:
    """Return the project at ``path`` and its cohort, both as of one committed transaction.

    ``samples`` limits the cohort to those samples.
    """
    while True:
        project = Project(path)
        cohort = read_cohort(project, samples)
        if project.is_index_current():
            return project, cohort


def read_cohort(project: Project, samples: Names | None = None) -> Cohort:
    """Return the cohort of ``project.index``, or its ``samples``, with the current regions."""
    index, names = project.index, to_names(samples) or list(project.index.samples)
    cells_paths = {name: project.get_cells_path(project.get_sample(name).cells) for name in names}
    region_files = {name: project.capture_region_file(name) for name in names}
    content_keys = {name: record.cells for name, record in index.samples.items()}
    reader = ProjectReader(
        project.path,
        index.typing,
        cells_paths,
        content_keys,
        region_files,
        list_phenotype_files(project),
    )
    return build_cohort(str(project.path), index, names, reader)


def build_cohort(name: str, index: Index, samples: Sequence[str], reader: SampleReader) -> Cohort:
    """Return a cohort of ``samples`` that shares no mutable state with ``index``."""

    def build_sample(sample: str) -> Sample:
        record, attributes = index.samples[sample], index.get_attributes(sample)
        patient, types = index.get_patient(sample), tuple(record.types)
        is_named = index.has_named_patient(sample)
        return Sample(
            sample,
            patient,
            attributes,
            record.count,
            types,
            record.cells,
            is_named,
            types_key=record.types_key,
        )

    outcome_names = dict.fromkeys([*index.outcomes, index.default_outcome])
    study_samples = {sample: build_sample(sample) for sample in index.samples}
    return Cohort(
        name=name,
        samples={sample: study_samples[sample] for sample in samples},
        study_samples=study_samples,
        outcomes={key: index.get_outcome(key) for key in outcome_names},
        default_outcome=index.default_outcome,
        batch_columns=tuple(index.get_batch_columns()),
        are_batches_named=index.batch_columns is not None,
        roles=dict(index.roles),
        used_roles=index.get_used_roles(),
        topology=index.topology,
        typing=index.typing.model_dump(),
        reader=reader,
        phenotyper=index.phenotyper,
        annotation_set=index.annotation_set,
        niches=index.niches,
    )
