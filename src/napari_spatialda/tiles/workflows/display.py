"""The reads and writes of the tiles dock: one slide's tiles, their clusters and its prediction."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.digests import compute_file_digest
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.data.regions import EXCLUDE, Region
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.io.clinical import open_samples_table
from napari_spatialda.io.tables.writers import write_table
from napari_spatialda.models.score import Score
from napari_spatialda.tiles.bags import Bag, fit_clusters
from napari_spatialda.tiles.cluster_files import load_clusters, save_clusters
from napari_spatialda.tiles.clusters import Clusters
from napari_spatialda.tiles.data import Tiles
from napari_spatialda.tiles.io import find_feature_files, read_tiles
from napari_spatialda.tiles.placement import PlacedTiles, find_recorded_slide
from napari_spatialda.tiles.prediction import SlidePrediction
from napari_spatialda.tiles.regions import RegionSource, mask_inside, scale_region
from napari_spatialda.workflows.destinations import resolve_destination
from napari_spatialda.workflows.display import Channel, read_channels

THUMBNAILS_PER_CLUSTER = 5
ATTENDED_TILE_COUNT = 12


@dataclass(frozen=True)
class TiledSlide:
    """A slide's ``tiles``, and the ``bag`` of those outside its excluded ``regions``.

    ``regions`` are in the unit of ``tiles``. ``unit_um`` is that unit in µm, if it is known.
    """

    tiles: Tiles
    clusters: Clusters
    bag: Bag
    regions: list[Region]
    region_source: RegionSource
    placed_tiles: PlacedTiles | None
    channels: list[Channel]
    unit_um: float | None

    @property
    def world_scale(self) -> float:
        """The unit of ``tiles`` in the viewer's unit, which is µm if possible and else pixels."""
        return self.unit_um or 1

    def build_columns(self, attention: Floats | None) -> dict[str, Any]:
        return self.bag.build_columns(self.tiles, self.clusters, attention)


@dataclass(frozen=True)
class DisplayedPrediction:
    """A ``prediction`` for ``tile_count`` tiles of ``slide``, with its model's ``score``.

    ``attention`` has a value for each tile of the slide's bag, and is NaN outside those tiles.
    ``attended_rows`` index that bag, and ``thumbnails`` are their images if there is a slide.
    """

    slide: TiledSlide
    score: Score
    classes: list[str]
    prediction: SlidePrediction
    tile_count: int
    caveats: list[str]
    attention: Floats | None = None
    attended_rows: Sequence[int] = ()
    thumbnails: Sequence[Ints] = ()

    @property
    def headline(self) -> str:
        probabilities = self.prediction.probabilities
        if self.prediction.decline:
            return "No prediction"
        return f"{self.classes[probabilities.argmax()]} {probabilities.max():.2f}"

    @property
    def details(self) -> str:
        if self.prediction.decline:
            return self.prediction.decline.text
        interval = "Not calibrated"
        if self.prediction.interval is not None:
            interval = "95%: {:.2f} to {:.2f}".format(*self.prediction.get_class_interval())
        sentences = [f"{interval}, from {self.tile_count:,} tiles."]
        if not self.score.caveat:
            sentences.append(f"{self.score.model}: held-out AUC {self.score.format_interval()}.")
        return " ".join(sentences + self.caveats)


def read_tiled_slide(
    features_path: Path, slide_path: Path | None, clusters: Clusters | None
) -> Steps[TiledSlide]:
    """Return the tiles in ``features_path``. Without ``clusters``, fit them to this slide alone."""
    yield Progress("Reading tiles", 0)
    name, tiles = derive_sample_name(features_path.name), read_tiles(features_path)
    channels, pixel_um = [], None
    if placed_tiles := _place_tiles(tiles, slide_path):
        pixel_um = placed_tiles.pixel_um
        channels = read_channels(placed_tiles.image, pixel_um or 1)
    region_source = RegionSource(pixel_um=pixel_um)
    regions = region_source.read_regions(features_path, tiles)
    clusters = clusters or (yield from fit_clusters({name: features_path}, region_source, seed=0))
    yield Progress("Describing tiles", 0.7)
    bag = Bag.from_tiles(name, features_path, tiles, clusters, regions)
    unit_um = tiles.unit_um or pixel_um
    return TiledSlide(tiles, clusters, bag, regions, region_source, placed_tiles, channels, unit_um)


def fit_cohort_clusters(
    feature_paths: Sequence[Path], features_path: Path, slide_path: Path | None
) -> Steps[Clusters]:
    """Fit clusters to ``feature_paths``, taking the pixel size of one of them from its slide."""
    yield Progress("Reading tiles", 0)
    placed_tiles = _place_tiles(read_tiles(features_path), slide_path)
    region_source = RegionSource(pixel_um=placed_tiles.pixel_um if placed_tiles else None)
    return (yield from fit_clusters(find_feature_files(feature_paths), region_source, seed=0))


def recompute_descriptors(slide: TiledSlide) -> Steps[TiledSlide]:
    """Return ``slide`` with the bag that follows from its clusters and its regions."""
    yield Progress("Describing tiles", 0)
    return replace(slide, bag=_build_bag(slide, slide.clusters))


def read_thumbnails(slide: TiledSlide) -> Steps[dict[int, Ints]]:
    """Return, for each cluster in ``slide``, a row of random tiles as one (y, x, RGB) image."""
    thumbnails: dict[int, Ints] = {}
    if slide.placed_tiles is None:
        return thumbnails
    cluster_indices = np.unique(slide.bag.cluster_indices).tolist()
    for cluster_index in cluster_indices:
        yield Progress("Reading tiles", len(thumbnails) / len(cluster_indices))
        rows = slide.bag.sample_cluster_rows(cluster_index, THUMBNAILS_PER_CLUSTER)
        thumbnails[cluster_index] = np.hstack(list(slide.placed_tiles.read_thumbnails(rows)))
    return thumbnails


def predict_slide(
    slide: TiledSlide, model_directory: Path, selected_regions: Sequence[Region] = ()
) -> Steps[DisplayedPrediction]:
    """Classify ``slide`` with the model in ``model_directory`` and with that model's clusters.

    With ``selected_regions``, in the viewer's unit, only the tiles inside them are classified.
    """
    yield Progress("Predicting", 0)
    import_optional("torch", "A slide classifier")
    from napari_spatialda.tiles.model import TileModel

    model = TileModel.load(model_directory)
    bag, inside = _build_bag(slide, model.clusters), model.card.settings.inside
    centers = slide.tiles.centers[bag.rows]
    is_selected = np.ones(len(bag), dtype=bool)
    if selected_regions:
        inside = " + ".join(sorted({region.place_type for region in selected_regions}))
        is_selected = mask_inside(selected_regions, None, centers * slide.world_scale)
        if not is_selected.any():
            raise InputError("The selected region holds no tile. Select one that lies on tissue.")
    elif inside:
        is_selected = mask_inside(slide.regions, inside, centers)
    prediction = model.predict(bag.filter_tiles(is_selected), model.find_fold(bag))
    caveats = model.card.list_caveats(inside)
    if not model.clusters.is_equivalent(slide.clusters):
        caveats.append("It used its own clusters and roles; to use yours, train again.")
    # The slide's bag may still be that of earlier regions, and attention needs the current rows.
    slide = replace(
        slide,
        bag=bag
        if model.clusters.is_equivalent(slide.clusters)
        else _build_bag(slide, slide.clusters),
    )
    score, classes = model.card.scores[0], model.card.classes
    result = DisplayedPrediction(slide, score, classes, prediction, int(is_selected.sum()), caveats)
    if prediction.attention is None:
        return result
    attention = np.full(len(bag), np.nan, dtype=np.float32)
    attention[is_selected] = prediction.attention
    rows = np.argsort(-attention, kind="stable")[: min(ATTENDED_TILE_COUNT, result.tile_count)]
    thumbnails = (
        list(slide.placed_tiles.read_thumbnails(bag.rows[rows])) if slide.placed_tiles else []
    )
    return replace(result, attention=attention, attended_rows=rows.tolist(), thumbnails=thumbnails)


def read_world_regions(slide: TiledSlide) -> list[Region]:
    """Return the stored regions of ``slide`` in the viewer's unit. They have no ids."""
    return [
        replace(scale_region(region, slide.world_scale), sample=slide.bag.name)
        for region in slide.region_source.read_regions(slide.bag.path, slide.tiles)
    ]


def set_world_regions(slide: TiledSlide, regions: Sequence[Region]) -> TiledSlide:
    """Return ``slide`` with ``regions``, which are in the viewer's unit."""
    return replace(
        slide, regions=[scale_region(region, 1 / slide.world_scale) for region in regions]
    )


def write_world_regions(slide: TiledSlide, regions: Sequence[Region]) -> None:
    """Save ``regions``, in the viewer's unit, as all regions of ``slide``."""
    slide = set_world_regions(slide, regions)
    # Such regions would keep the slide from opening again.
    if mask_inside(slide.regions, EXCLUDE, slide.tiles.centers).all():
        raise InputError(f"The edit was not saved: '{EXCLUDE}' regions would cover every tile.")
    slide.region_source.write_regions(slide.bag.path, slide.tiles, slide.regions)


def compute_regions_digest(slide: TiledSlide) -> str:
    """Return a digest of the outline file of ``slide``, or "" if it has none."""
    path = slide.region_source.find_file(slide.bag.path)
    return compute_file_digest(path) if path else ""


def list_table_columns(table_paths: Sequence[Path]) -> list[str]:
    return list(
        dict.fromkeys(name for path in table_paths for name in open_samples_table(path).names)
    )


def export_tiles(slide: TiledSlide, attention: Floats | None, path: Path) -> Steps[Path]:
    """Write each tile's position, cluster, descriptors and ``attention`` to the table ``path``."""
    yield Progress("Exporting tiles", 0)
    columns = replace(slide, bag=_build_bag(slide, slide.clusters)).build_columns(attention)
    arrays = {name: pa.array(values, from_pandas=True) for name, values in columns.items()}
    write_table(pa.table(arrays), resolve_destination(path))
    return path


def read_model_clusters(model_directory: Path) -> Clusters:
    return load_clusters(model_directory)


def write_slide_clusters(slide: TiledSlide, path: Path) -> None:
    save_clusters(slide.clusters, path)


def _place_tiles(tiles: Tiles, slide_path: Path | None) -> PlacedTiles | None:
    """Return ``tiles`` on ``slide_path`` or on the slide that they name, if there is one."""
    slide_path = slide_path or find_recorded_slide(tiles)
    return PlacedTiles.open_slide(slide_path, tiles) if slide_path else None


def _build_bag(slide: TiledSlide, clusters: Clusters) -> Bag:
    return Bag.from_tiles(slide.bag.name, slide.bag.path, slide.tiles, clusters, slide.regions)
