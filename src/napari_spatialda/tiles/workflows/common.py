"""The inputs and the result type that the tile commands share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from napari_spatialda._utils.arguments import PathLike, to_path
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count, format_names
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.progress import Steps, run_stage
from napari_spatialda.evaluation.splits import check_classes
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.score import Score, build_scores_table
from napari_spatialda.settings import ImportSettings, TileSettings
from napari_spatialda.tiles.bags import Bag, fit_clusters, read_bags
from napari_spatialda.tiles.cluster_files import load_clusters, read_cluster_roles
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.dataset import BagDataset
from napari_spatialda.tiles.regions import RegionSource
from napari_spatialda.tiles.slide_table import SlideTable

_MIN_PATIENTS_PER_CLASS = 4


@dataclass(frozen=True, repr=False)
class SlideResult:
    """The result of ``tiles_train`` or ``tiles_predict``.

    ``path`` is the model directory or the table that was written, if any. ``scores`` has the
    model's, then the baselines', and is empty without labels of two classes. ``predictions`` has a
    row for each slide.
    """

    path: Path | None
    scores: list[Score]
    notes: list[str]
    predictions: pd.DataFrame

    def __repr__(self) -> str:
        summaries = [format_count(len(self.predictions), "slide")]
        summaries += [f"{score.model}: AUC {score.format_interval()}" for score in self.scores[:1]]
        if self.notes:
            summaries.append(format_count(len(self.notes), "note"))
        if self.path is not None:
            summaries.append(f"path={str(self.path)!r}")
        return f"<SlideResult: {', '.join(summaries)}>"

    @property
    def scores_table(self) -> pd.DataFrame:
        """The table of ``scores_file``."""
        return build_scores_table(self.scores, self.scores[0].model if self.scores else "")

    def write_scores(self, path: Path) -> None:
        write_table(pa.Table.from_pandas(self.scores_table), path)


@dataclass(frozen=True)
class ClusterSource:
    """Clusters or their file, and the table of their roles. Both are optional."""

    clusters: PathLike | Clusters | None = None
    roles_path: PathLike | None = None

    def load_or_fit(
        self, feature_files: Mapping[str, Path], region_source: RegionSource, seed: int
    ) -> Steps[Clusters]:
        """Return the given clusters, or else fit them to ``feature_files``."""
        if isinstance(self.clusters, Clusters):
            clusters = self.clusters
        elif self.clusters:
            clusters = load_clusters(to_path(self.clusters))
        else:
            clusters = yield from fit_clusters(feature_files, region_source, seed)
        return (
            read_cluster_roles(to_path(self.roles_path), clusters) if self.roles_path else clusters
        )


def create_region_source(regions: PathLike | None, pixel_size: float | None) -> RegionSource:
    pixel_um = ImportSettings.from_values(pixel_size=pixel_size).pixel_size
    return RegionSource(to_path(regions) if regions else None, pixel_um)


def build_training_dataset(
    slide_table: SlideTable,
    cluster_source: ClusterSource,
    region_source: RegionSource,
    settings: TileSettings,
) -> Steps[tuple[BagDataset, Clusters, list[str]]]:
    """Return the labelled bags of ``slide_table``, their clusters, and notes on omissions."""
    import_optional("torch", "A slide classifier")
    _check_class_sizes(slide_table, list(slide_table.labels), "with slides", settings)
    steps = cluster_source.load_or_fit(slide_table.feature_files, region_source, settings.seed)
    clusters = replace((yield from run_stage(steps, 0, 0.5)), uses_tile_extent=True)
    labelled_files = {name: slide_table.feature_files[name] for name in slide_table.labels}
    all_bags, clusters = yield from run_stage(
        read_bags(labelled_files, clusters, region_source, settings.inside), 0.5, 1
    )
    bags = [bag for bag in all_bags if len(bag)]
    names, scope = [bag.name for bag in bags], f"with tiles inside '{settings.inside}' regions"
    if not bags:
        directory = region_source.get_directory(all_bags[0].path)
        raise InputError(
            f"inside='{settings.inside}' selects no tile: no outline file in {directory} has such "
            "a region over tissue. Draw the regions, or pass their directory (--regions)."
        )
    classes = _check_class_sizes(slide_table, names, scope, settings)
    _check_distinct_slides(bags, slide_table.patients)
    notes = slide_table.list_notes()
    if slide_table.missing_slides:
        notes.append(f"Slides without a feature file: {format_names(slide_table.missing_slides)}.")
    if empty_slides := [bag.name for bag in all_bags if not len(bag)]:
        notes.append(
            f"Slides left out, for having no '{settings.inside}' region: "
            f"{format_names(empty_slides)}."
        )
    notes += region_source.list_notes(list(labelled_files.values()), settings.inside)
    return BagDataset.from_table(slide_table, bags, classes), clusters, notes


def _check_class_sizes(
    slide_table: SlideTable, slide_names: list[str], scope: str, settings: TileSettings
) -> list[str]:
    """Return the classes of ``slide_names``, or raise if one has too few patients."""
    labels = {slide_table.patients[name]: slide_table.labels[name] for name in slide_names}
    check_classes(labels, scope, settings.folds, min_patient_count=_MIN_PATIENTS_PER_CLASS)
    return sorted(set(labels.values()))


def _check_distinct_slides(bags: Sequence[Bag], patients: Mapping[str, str]) -> None:
    """Raise ``InputError`` if two patients have the same slide, which would leak between folds."""
    first_bags: dict[str, Bag] = {}
    for bag in bags:
        first_bag = first_bags.setdefault(bag.digest, bag)
        if patients[first_bag.name] != patients[bag.name]:
            raise InputError(
                f"{bag.path}: it has the same embeddings as {first_bag.path.name}, which belongs "
                "to another patient. Remove the copy, or correct the patient."
            )
