"""A sample's regions in a GeoJSON file. An edit among thousands converts only what changed."""

import functools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from shapely.errors import ShapelyError
from shapely.geometry import shape

from napari_spatialda._utils.records import RESTORE_ADVICE, make_corrupt_file_error
from napari_spatialda.data.regions import Region
from napari_spatialda.io.outlines import make_feature
from napari_spatialda.settings import ProposalSettings

# A property that has its default is not stored.
_PROPERTY_DEFAULTS = {field.name: field.default for field in fields(Region)}
del _PROPERTY_DEFAULTS["outline"]
# An id is the value of "id" in a regions file, and a key in a predictions file.
_REGION_NUMBER = re.compile(rb'"id":\s*"R(\d+)"|"R(\d+)":')


@dataclass(frozen=True)
class RegionFile:
    """``rejected`` holds the outline digests of rejected proposals.

    ``proposal_settings`` produced the current proposals. Format 1 did not store them.
    """

    regions: tuple[Region, ...] = ()
    rejected: frozenset[str] = frozenset()
    proposal_settings: ProposalSettings | None = None


@dataclass(frozen=True)
class RawRegionFile:
    """The bytes of the regions file of ``sample``, or ``None`` if ``path`` does not exist.

    ``is_required`` means that the index lists the file, so that its absence is a loss.
    """

    sample: str
    path: Path
    data: bytes | None
    is_required: bool = False

    def parse(self) -> RegionFile:
        """Return the content, or raise ``CorruptFileError``."""
        if self.data is None and self.is_required:
            raise make_corrupt_file_error(
                self.path,
                f"it held the regions of '{self.sample}'",
                f"{RESTORE_ADVICE} To continue without these regions, delete its name from "
                "'region_files' in project.json.",
            )
        try:
            content = RegionFile() if self.data is None else _parse_region_file(self.data)
        except (ValueError, KeyError, TypeError, AttributeError, ShapelyError) as error:
            raise make_corrupt_file_error(self.path, error) from error
        if other_samples := {region.sample for region in content.regions} - {self.sample}:
            cause = f"it holds regions of '{min(other_samples)}', not of '{self.sample}'"
            raise make_corrupt_file_error(self.path, cause)
        return content


# The content of the file that was last read or written, by its bytes.
_cache: dict[bytes, RegionFile] = {}


def write_region_file(path: Path, content: RegionFile) -> None:
    header: dict[str, object] = {"type": "FeatureCollection", "um_per_unit": 1}
    header["rejected"] = sorted(content.rejected)
    if content.proposal_settings:
        header["proposal_settings"] = content.proposal_settings.model_dump()
    features = ",\n".join(map(_serialize_region, content.regions))
    text = f'{json.dumps(header).removesuffix("}")}, "features": [\n{features}\n]}}'
    path.write_bytes(data := text.encode())
    _cache_content(data, content)


def find_highest_region_number(paths: Iterable[Path]) -> int:
    """Return the highest number of a region id in the regions and predictions files ``paths``."""
    matches = (match for path in paths for match in _REGION_NUMBER.findall(path.read_bytes()))
    return max((int(value_digits or key_digits) for value_digits, key_digits in matches), default=0)


def _cache_content(data: bytes, content: RegionFile) -> None:
    _cache.clear()
    _cache[data] = content


def _parse_region_file(data: bytes) -> RegionFile:
    if (content := _cache.get(data)) is None:
        document = json.loads(data)
        settings = document.get("proposal_settings")
        content = RegionFile(
            tuple(map(_parse_region, document["features"])),
            frozenset(document["rejected"]),
            ProposalSettings(**settings) if settings else None,
        )
        _cache_content(data, content)
    return content


def _parse_region(feature: dict[str, Any]) -> Region:
    values = feature["properties"] | {"outline": shape(feature["geometry"])}
    values["corners"] = tuple(map(tuple, values.get("corners", ())))
    if "band_um" in values:
        values["band_um"] = tuple(values["band_um"])
    return Region(**values)


@functools.lru_cache(maxsize=25_000)
def _serialize_region(region: Region) -> str:
    properties = {
        key: value
        for key, default in _PROPERTY_DEFAULTS.items()
        if (value := getattr(region, key)) != default
    }
    return json.dumps(make_feature(region.outline, properties))
