"""Opening of TIFF slides: OME-TIFF, ImageJ, qptiff, Aperio, Philips and plain TIFF."""

import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from napari_spatialda.io.images.planes import PlaneStack
from napari_spatialda.io.images.slide import Scene, SlideImage, build_slide, select_scene
from napari_spatialda.io.images.units import convert_unit_to_um

_UM_PER_INCH = 25_400
# The keys are the values of the TIFF tag ResolutionUnit for inches and centimeters.
_UM_PER_RESOLUTION_UNIT = {2: _UM_PER_INCH, 3: 10_000}
_DEPTH_LABEL_PATTERN = re.compile(r"(?i)(?<![a-z])(z|slice|plane|depth)[\s:=_-]*\d|^\d*$")


class _Metadata(NamedTuple):
    plane_names: list[str | None]
    pixel_xy_um: tuple[float, float] | None = None
    is_print_resolution: bool = False


@dataclass(frozen=True)
class _ContiguousArray:
    """Uncompressed pixels in a file, which is mapped only during a read, to bound the memory."""

    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, key: tuple[slice, ...]) -> Any:
        return np.array(np.memmap(self.path, self.dtype, "r", self.offset, self.shape)[key])


def open_tiff(path: Path) -> SlideImage:
    import tifffile

    with tifffile.TiffFile(path) as file:
        all_series = file.series
        warnings: tuple[str, ...]
        if _has_series_for_each_channel(file):
            selected_series, warnings = list(all_series), ()
            names = [series.keyframe.tags.valueof("PageName") for series in all_series]
            metadata = _Metadata(names)
        else:
            all_metadata = _read_metadata(file)
            index, warnings = select_scene(list(map(_describe_scene, all_series, all_metadata)))
            selected_series, metadata = [all_series[index]], all_metadata[index]
        series, page = selected_series[0], selected_series[0].keyframe
        axes = _get_axes(file, series, metadata.plane_names)
        stacks = [
            PlaneStack([_open_level(path, level) for level in levels], axes, _is_rgb(series))
            for levels in zip(*(series.levels for series in selected_series), strict=False)
        ]
        unit_um = _UM_PER_RESOLUTION_UNIT.get(int(page.resolutionunit))
        if metadata.pixel_xy_um is None and unit_um:
            metadata = _apply_resolution(metadata.plane_names, page, unit_um, unit_um)
        rationals = (page.tags.valueof(tag, (0, 1)) for tag in ("XPosition", "YPosition"))
        x_um, y_um = ((unit_um or 0) * value / (divisor or 1) for value, divisor in rationals)
    return build_slide(
        stacks,
        metadata.plane_names,
        metadata.pixel_xy_um,
        stage_um=(x_um, y_um),
        is_print_resolution=metadata.is_print_resolution,
        warnings=warnings,
    )


def _has_series_for_each_channel(file: Any) -> bool:
    """Return whether ``file`` has several gray pages of one shape that nothing joins."""
    layouts = {(series.axes, series.shape, series.dtype) for series in file.series}
    is_plain = len(file.series) > 1 and file.series[0].kind in ("shaped", "generic")
    return is_plain and len(layouts) == 1 and file.series[0].axes == "YX"


def _describe_scene(series: Any, metadata: _Metadata) -> Scene:
    page = series.keyframe
    pixel_um = metadata.pixel_xy_um[0] if metadata.pixel_xy_um else None
    return Scene(series.name or "", page.imagelength * page.imagewidth, pixel_um)


def _is_rgb(series: Any) -> bool:
    """Return whether ``series`` is one color image. Writers also label 3 or 4 markers as RGB."""
    import tifffile

    page = series.keyframe
    has_alpha = page.samplesperpixel == 4 and series.axes.endswith("S")
    return (
        page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)
        and series.dtype == np.uint8
        and (page.samplesperpixel == 3 or has_alpha)
        and all(
            size == 1 or axis in "ZYXS"
            for axis, size in zip(series.axes, series.shape, strict=True)
        )
    )


def _get_axes(file: Any, series: Any, plane_names: list[str | None]) -> str:
    """Return the axes of ``series``. ImageJ calls the planes of any plain stack slices."""
    has_marker_labels = (
        series.kind == "imagej"
        and series.axes == "ZYX"
        and "spacing" not in file.imagej_metadata
        and len(set(plane_names)) == series.shape[0]
        and not any(_DEPTH_LABEL_PATTERN.search(name or "") for name in plane_names)
    )
    return "CYX" if has_marker_labels else series.axes


def _open_level(path: Path, level: Any) -> Any:
    if level.dataoffset is not None and not level.is_multifile:
        dtype = level.dtype.newbyteorder(level.parent.byteorder)
        if level.dataoffset + math.prod(level.shape) * dtype.itemsize > path.stat().st_size:
            raise ValueError("it is truncated")
        return _ContiguousArray(path.absolute(), level.dataoffset, level.shape, dtype)
    import zarr

    from napari_spatialda.io.images.tiff_store import TiffStore

    return zarr.open(TiffStore(level.aszarr(level=0)), mode="r")


def _read_metadata(file: Any) -> list[_Metadata]:
    """Return the channel names and pixel size of each series of ``file``."""
    if file.series[0].kind != "ome":
        return [_read_series_metadata(file, series) for series in file.series]
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    if len(images) != len(file.series):  # tifffile omits the images that have no pixels here.
        image_by_name = {image.get("Name"): image for image in reversed(images)}
        images = [image_by_name.get(series.name, images[0]) for series in file.series]
    return [_parse_ome_pixels(image.findall("{*}Pixels")[0]) for image in images]


def _parse_ome_pixels(pixels: ElementTree.Element) -> _Metadata:
    names = [item.get("Name") or item.get("Fluor") for item in pixels.findall("{*}Channel")]
    width_um, height_um = (
        float(pixels.get(key) or 0) * (convert_unit_to_um(pixels.get(f"{key}Unit", "µm")) or 0)
        for key in ("PhysicalSizeX", "PhysicalSizeY")
    )
    if not pixels.get("PhysicalSizeX"):
        return _Metadata(names)
    return _Metadata(names, (width_um, height_um or width_um))


def _read_series_metadata(file: Any, series: Any) -> _Metadata:
    page = series.keyframe
    if file.is_imagej:
        metadata = file.imagej_metadata or {}
        labels = metadata.get("Labels", [])
        # A label's first line is its name, and further lines are free text.
        names = [label.partition("\n")[0] for label in np.atleast_1d(labels).tolist()]
        x_unit = str(metadata.get("unit", ""))
        x_unit_um, y_unit_um = map(convert_unit_to_um, (x_unit, metadata.get("yunit", x_unit)))
        if x_unit_um and y_unit_um:
            return _apply_resolution(names, page, x_unit_um, y_unit_um)
        return _Metadata(names)
    if match := re.search(r"""(?:MPP = |ScanRes=["'])(\d+[.,]?\d*)""", page.description):
        pixel_um = float(match[1].replace(",", "."))
        return _Metadata([], (pixel_um, pixel_um))
    if page.is_philips and (pixel_xy_um := _parse_philips_spacing(file.philips_metadata)):
        return _Metadata([], pixel_xy_um)
    if "PerkinElmer-QPI" in page.description:
        descriptions = (frame.aspage().description for frame in series.pages if frame)
        return _Metadata(list(map(_parse_qpi_channel_name, descriptions)))
    if "PageName" in page.tags:
        pages = (frame.aspage() for frame in series.pages if frame)
        return _Metadata([item.tags.valueof("PageName") for item in pages])
    return _Metadata([])


def _apply_resolution(
    names: list[str | None], page: Any, x_unit_um: float, y_unit_um: float
) -> _Metadata:
    """Return metadata with the pixel size from the resolution tags of ``page``."""
    x_resolution, y_resolution = page.resolution
    if not x_resolution or "XResolution" not in page.tags:
        return _Metadata(names)
    width_um = x_unit_um / x_resolution
    has_height = y_resolution and "YResolution" in page.tags
    height_um = y_unit_um / y_resolution if has_height else width_um
    # Printers and flatbed scanners offer any resolution up to 5000 dpi, and round ones above.
    dpi = round(_UM_PER_INCH / width_um)
    is_print = x_unit_um >= 10_000 and (dpi <= 5000 or (dpi <= 20_000 and dpi % 400 == 0))
    return _Metadata(names, (width_um, height_um), is_print)


def _parse_philips_spacing(description: str | None) -> tuple[float, float] | None:
    """Return the pixel (width, height) of the scan. DICOM gives the row spacing first, in mm."""
    for image in ElementTree.fromstring(description or "<a/>").iter("DataObject"):
        if image.findtext("Attribute[@Name='PIM_DP_IMAGE_TYPE']") == "WSI":
            spacing = image.findtext(".//Attribute[@Name='DICOM_PIXEL_SPACING']") or "0 0"
            height_mm, width_mm = map(float, spacing.replace('"', " ").split())
            return width_mm * 1000, height_mm * 1000
    return None


def _parse_qpi_channel_name(description: str) -> str | None:
    root = ElementTree.fromstring(description[description.index("<PerkinElmer") :])
    return root.findtext("Biomarker") or root.findtext("Name")
