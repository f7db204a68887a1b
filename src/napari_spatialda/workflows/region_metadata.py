"""What an exported outline says about its region, so that an import can update or restore it."""

import contextlib
import math
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, get_args

from napari_spatialda.data.regions import (
    Region,
    ReviewStatus,
    compute_outline_digest,
    get_review_status,
)

UNIT_KEY = "um_per_pixel"
_ID_PATTERN = re.compile(r"R([1-9]\d{0,8})")


@dataclass(frozen=True)
class Baseline:
    """A region as it was exported. ``last_number`` is 0 if only selected regions were."""

    region_id: str
    annotation_set: str
    place_type: str
    name: str
    outline_digest: str
    last_number: int


def parse_region_number(region_id: str) -> int:
    """Return the number in an id such as ``R12``, or 0 for any other text."""
    return int(match[1]) if (match := _ID_PATTERN.fullmatch(region_id)) else 0


def find_last_number(regions: Iterable[Region]) -> int:
    return max((parse_region_number(region.id) for region in regions), default=0)


def build_metadata(region: Region, last_number: int) -> dict[str, str]:
    """Return the fields of ``region`` as text, the only type that QuPath keeps in ``metadata``.

    ``last_number`` is that of the newest region in an export of all of a sample's regions.
    """
    values = {
        "region": region.id,
        "uid": region.uid,
        "sample": region.sample,
        "annotation_set": region.annotation_set,
        "author": region.author,
        "note": region.note,
        "review_status": get_review_status(region),
        "band_um": " ".join(map(str, region.band_um or ())),
        "exported_place_type": region.place_type,
        "exported_name": region.name,
        "exported_outline": compute_outline_digest(region),
        "exported_up_to": f"R{last_number}" if last_number else "",
    }
    return {key: value for key, value in values.items() if value}


def parse_baseline(properties: Mapping[str, Any]) -> Baseline | None:
    """Return the baseline in the ``properties`` of an outline, or None if it is not an export's."""
    if not (outline_digest := _get_text(properties, "exported_outline")):
        return None
    keys = ("region", "annotation_set", "exported_place_type", "exported_name")
    region_id, annotation_set, place_type, name = (_get_text(properties, key) for key in keys)
    last_number = parse_region_number(_get_text(properties, "exported_up_to"))
    return Baseline(region_id, annotation_set, place_type, name, outline_digest, last_number)


def restore_fields(region: Region, properties: Mapping[str, Any]) -> Region:
    """Return ``region`` with the author, note and review fields that ``properties`` hold."""
    status = _get_text(properties, "review_status")
    values: dict[str, Any] = {key: _get_text(properties, key) for key in ("author", "note")}
    if status in get_args(ReviewStatus):
        values["review_status"] = status
    if parse_baseline(properties):
        lock_text = str(properties.get("isLocked", properties.get("locked")))
        values |= {"proposed": status == "proposed", "locked": lock_text.lower() == "true"}
        with contextlib.suppress(ValueError):
            inner_um, outer_um = map(float, _get_text(properties, "band_um").split())
            if -1e6 < inner_um < outer_um < 1e6:
                values["band_um"] = (inner_um, outer_um)
    return replace(region, **values)


def parse_unit(properties: Mapping[str, Any]) -> float | None:
    """Return the µm per pixel that an outline was exported with, if ``properties`` state it."""
    with contextlib.suppress(ValueError):
        if 0 < (unit_um := float(_get_text(properties, UNIT_KEY))) < math.inf:
            return unit_um
    return None


def parse_uid(value: object) -> str:
    """Return ``value`` as a canonical UUID, or "" if it is none."""
    with contextlib.suppress(ValueError):
        return str(uuid.UUID(str(value)))
    return ""


def _get_text(properties: Mapping[str, Any], key: str) -> str:
    # JSON can hold a lone surrogate, which no output can encode.
    value = properties.get(key)
    return value.encode(errors="replace").decode() if isinstance(value, str) else ""
