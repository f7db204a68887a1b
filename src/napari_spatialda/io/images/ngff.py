"""Opening of OME-Zarr images, in versions 0.1 to 0.5 of OME-NGFF."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda.io.images.planes import PlaneStack
from napari_spatialda.io.images.slide import Scene, SlideImage, build_slide, select_scene
from napari_spatialda.io.images.units import convert_unit_to_um

# Before version 0.3, every image had these axes.
_DEFAULT_AXES = "tczyx"


def open_ngff(path: Path) -> SlideImage:
    import zarr

    root: Any = zarr.open_group(path, mode="r")
    groups = [root]
    if "multiscales" not in get_ngff_metadata(root):
        # bioformats2raw stores each image of a file in a numbered subgroup.
        names = sorted(filter(str.isdecimal, root.group_keys()), key=int)
        groups = [root[name] for name in names]
    if not groups:
        raise ValueError("its attributes have no 'multiscales'")
    index, warnings = select_scene(list(map(_describe_scene, groups)))
    group, metadata = groups[index], get_ngff_metadata(groups[index])
    pyramid = metadata["multiscales"][0]
    axes = _get_axis_letters(list_axes(pyramid))
    stacks = [PlaneStack([group[dataset["path"]]], axes) for dataset in pyramid["datasets"]]
    # Earlier versions of spatialdata store the channels inside the multiscale.
    omero = metadata.get("omero") or (pyramid.get("metadata") or {}).get("omero") or {}
    names = [channel.get("label") for channel in omero.get("channels", [])]
    if (matrix := _compute_pixel_to_um(pyramid)) is None:
        return build_slide(stacks, names, None, warnings=warnings)
    return build_slide(
        stacks,
        names,
        (matrix[0, 0], matrix[1, 1]),
        stage_um=(float(matrix[0, 2]), float(matrix[1, 2])),
        has_world_transform=True,
        warnings=warnings,
    )


def get_ngff_metadata(group: Any) -> dict[str, Any]:
    """Return the OME-NGFF attributes of ``group``, which version 0.5 nests under ``ome``."""
    return dict(group.attrs.get("ome", group.attrs))


def list_axes(owner: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the axes of a multiscale or coordinate system. Version 0.3 lists only their names."""
    axes = owner.get("axes") or _DEFAULT_AXES
    return [{"name": axis} if isinstance(axis, str) else axis for axis in axes]


def compose_transforms(transforms: Iterable[Mapping[str, Any]], names: Sequence[str]) -> Floats:
    """Return the (3, 3) matrix on (x, y, 1) that applies ``transforms`` on the axes ``names``."""
    matrix = np.eye(3)
    columns = [names.index("x"), names.index("y")]
    for transform in transforms:
        step: Floats = np.eye(3)
        match transform.get("type", "scale" if "scale" in transform else None):
            case "identity":
                pass
            case "scale":
                step[[0, 1], [0, 1]] = np.take(transform["scale"], columns)
            case "translation":
                step[:2, 2] = np.take(transform["translation"], columns)
            case "sequence":
                step = compose_transforms(transform["transformations"], names)
            case "affine":
                output = transform.get("output")
                output_names = (
                    [axis["name"] for axis in list_axes(output)]
                    if isinstance(output, dict) and "axes" in output
                    else names
                )
                rows = [output_names.index("x"), output_names.index("y")]
                step[:2] = np.array(transform["affine"], float)[np.ix_(rows, [*columns, -1])]
            case other_type:
                raise ValueError(f"the transform type {other_type!r} is not supported")
        matrix = step @ matrix
    return matrix


def _get_axis_letters(axes: Sequence[Mapping[str, Any]]) -> str:
    """Return tifffile's letter for each of ``axes``, by its name or else by its type."""
    letters = [str(axis["name"]).upper() for axis in axes]
    if not {"X", "Y"} <= set(letters):
        # The specification orders unnamed spatial axes as z, y, x.
        spatial_indices = [index for index, axis in enumerate(axes) if axis.get("type") == "space"]
        for index, letter in zip(reversed(spatial_indices), "XYZ", strict=False):
            letters[index] = letter
    return "".join(
        letter
        if letter in tuple("CZYX")
        else {"channel": "C", "space": "Z"}.get(axis.get("type", ""), "Q")
        for letter, axis in zip(letters, axes, strict=True)
    )


def _compute_pixel_to_um(pyramid: Mapping[str, Any]) -> Floats | None:
    """Return the matrix from the first level's pixels to µm, or ``None`` if the unit is unknown."""
    axes = list_axes(pyramid)
    names = list(_get_axis_letters(axes).lower())
    units_um = [convert_unit_to_um(axes[names.index(name)].get("unit")) for name in "xy"]
    if None in units_um:
        return None
    # The transforms of the multiscale apply after those of each level.
    owners = (pyramid["datasets"][0], pyramid)
    transforms = [item for owner in owners for item in owner.get("coordinateTransformations") or []]
    return np.diag([*units_um, 1]) @ compose_transforms(transforms, names)


def _describe_scene(group: Any) -> Scene:
    pyramid = get_ngff_metadata(group)["multiscales"][0]
    axes = _get_axis_letters(list_axes(pyramid))
    _, height, width = PlaneStack([group[pyramid["datasets"][0]["path"]]], axes).shape
    matrix = _compute_pixel_to_um(pyramid)
    return Scene(
        pyramid.get("name") or "", height * width, None if matrix is None else matrix[0, 0]
    )
