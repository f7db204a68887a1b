"""Exporting regions and TLS outlines as GeoJSON for QuPath."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import shapely
import shapely.affinity

from napari_spatialda._utils.atomic import write_text
from napari_spatialda._utils.digests import compute_output_key
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_count
from napari_spatialda._utils.progress import Progress, Steps, run_stage
from napari_spatialda.data.cohort import Cohort
from napari_spatialda.data.colors import Color, get_place_type_color
from napari_spatialda.data.regions import Region, select_annotation_set
from napari_spatialda.io.outlines import serialize_geojson
from napari_spatialda.io.outputs import stage_outputs
from napari_spatialda.project.project import Project
from napari_spatialda.workflows.exporting.region_table import build_region_export
from napari_spatialda.workflows.measures import trace_tls_outlines
from napari_spatialda.workflows.region_metadata import UNIT_KEY, build_metadata, find_last_number

type _Feature = tuple[shapely.Geometry, dict[str, Any]]
_TLS_COLOR = (255, 215, 0)
_PREDICTION_KEYS = ("prediction", "prediction_note", "model")


def export_outlines(
    project: Project,
    cohort: Cohort,
    regions_by_sample: Mapping[str, Sequence[Region]],
    path: Path,
    has_selection: bool,
    pixel_size: float | None,
    model_id: str | None = None,
) -> Steps[str]:
    """Write a file for each sample, because QuPath opens one file on one image, in its pixels.

    Exclusions and TLS are included unless ``has_selection``.
    """
    geojson_by_sample = {}
    for index, (sample, regions) in enumerate(regions_by_sample.items()):
        yield Progress("Outlining", index / len(regions_by_sample))
        regions = [region for region in regions if region.outline is not None]
        values_by_id = {}
        if regions:
            steps = build_region_export(project, cohort, {sample: regions}, model_id)
            stage = (index / len(regions_by_sample), (index + 1) / len(regions_by_sample))
            table = yield from run_stage(steps, *stage)
            values_by_id = {row["region"]: row for row in table.to_dict("records")}
        regions += [] if has_selection else cohort.list_exclusions(sample)
        features = _build_region_features(project, cohort, regions, values_by_id)
        features += [] if has_selection else _build_tls_features(cohort, sample)
        if not features:
            continue
        record = project.get_sample(sample)
        pixel_um = pixel_size or (record.image.pixel_um if record.image else record.pixel_um)
        if not pixel_um or pixel_um < 0:
            raise InputError(
                f"QuPath needs outlines in pixels, and the pixel size of '{sample}' is not known. "
                "Load its slide, or give the size in µm (--pixel-size); 1 writes µm."
            )
        for _, properties in features:
            properties["metadata"][UNIT_KEY] = str(pixel_um)
        origin_um = record.image.origin_um if record.image else (0, 0)
        x_um, y_um = record.image.get_unit_xy_um(pixel_um) if record.image else (1, 1)
        matrix = [1, 0, 0, x_um / y_um, -origin_um[0], -origin_um[1] * x_um / y_um]
        translated_features = [
            (shapely.affinity.affine_transform(outline, matrix), properties)
            for outline, properties in features
        ]
        geojson_by_sample[sample] = serialize_geojson(translated_features, pixel_um)
    if not geojson_by_sample:
        raise InputError(
            f"{project.path}: there are no outlines. Draw regions, or compute descriptors."
        )
    if len(regions_by_sample) == 1:
        write_text(path, *geojson_by_sample.values())
        return f"Wrote the outlines to {path}, in pixels of {pixel_um:g} µm."
    with stage_outputs(path.parent) as staging_directory:
        for sample, text in geojson_by_sample.items():
            name = f"{path.stem}-{compute_output_key(sample)}{path.suffix}"
            (staging_directory / name).write_text(text, encoding="utf-8")
    pattern = path.with_stem(f"{path.stem}-*")
    return f"Wrote {format_count(len(geojson_by_sample), 'file')}, one for each sample: {pattern}."


def _build_region_features(
    project: Project,
    cohort: Cohort,
    regions: Sequence[Region],
    values_by_id: Mapping[str, Mapping[str, Any]],
) -> list[_Feature]:
    """Return one sample's ``regions``, with the measures and predictions in ``values_by_id``."""
    if not regions:
        return []
    stored_regions = project.list_drawn_regions(regions[0].sample)
    is_complete = len(regions) == len(select_annotation_set(stored_regions, cohort.annotation_set))
    last_number, features = find_last_number(regions) if is_complete else 0, []
    for region in regions:
        color = get_place_type_color(region.place_type, project.index.place_types)
        values, metadata = values_by_id.get(region.id, {}), build_metadata(region, last_number)
        metadata |= {
            key: text
            for key in _PREDICTION_KEYS
            if isinstance(text := values.get(key), str) and text
        }
        # QuPath reads only strict JSON, which has no NaN.
        measurements = {
            key: value
            for key, value in values.items()
            if type(value) in (int, float) and math.isfinite(value)
        }
        name = region.name or region.id
        properties = _build_properties(name, region.place_type, color, region.sample)
        properties |= {
            "isLocked": region.locked,
            "measurements": measurements,
            "metadata": metadata,
        }
        features.append((region.outline, properties))
    return features


def _build_tls_features(cohort: Cohort, sample: str) -> list[_Feature]:
    outlines = trace_tls_outlines(cohort, sample, cohort.read_descriptors(sample, ["tls_id"]))
    return [
        (
            outline,
            _build_properties(f"TLS {tls_id}", "TLS", _TLS_COLOR, sample)
            | {"tls_id": tls_id, "metadata": {"sample": sample, "tls_id": str(tls_id)}},
        )
        for tls_id, outline in outlines.items()
    ]


def _build_properties(name: str, class_name: str, color: Color, sample: str) -> dict[str, Any]:
    # QuPath rejects a classification without a colour.
    classification = {"name": class_name, "color": color}
    return {
        "objectType": "annotation",
        "name": name,
        "classification": classification,
        "sample": sample,
    }
