"""Feature files: the HDF5 layouts of CLAM, TRIDENT and STAMP, and ``.pt`` dictionaries."""

import io
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.atomic import replace_atomically
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.optional_imports import import_optional
from napari_spatialda.io.cells.names import derive_sample_name
from napari_spatialda.tiles.data import Tiles

FEATURE_SUFFIXES = (".h5", ".pt")
MAX_TILE_COUNT = 1_000_000
_READ_ERRORS = (OSError, RuntimeError, EOFError, ValueError, KeyError, pickle.UnpicklingError)
# The names of the embedding array, in order of precedence.
_FEATURE_KEYS = ("features", "feats", "patch_embeddings")
# The number of ancestor directories that are searched for CLAM's patches directory.
_PATCHES_SEARCH_DEPTH = 3
# STAMP 1 wrote no unit. Its tiles are 224 units and 256 µm wide.
_HISTORIC_STAMP_STEP, _HISTORIC_STAMP_TILE_UM = 224, 256
_PIXEL_UM_AT_1X = 10
# Pairs of a tile's side in pixels and the magnification of those pixels.
_TRIDENT_SIZE_ATTRIBUTES = (
    ("patch_size", "target_magnification"),
    ("patch_size_level0", "level0_magnification"),
)


def find_feature_files(paths: Iterable[Path]) -> dict[str, Path]:
    """Return the feature files in ``paths`` (files or directories), keyed by sorted slide name."""
    feature_files: dict[str, Path] = {}
    for path in paths:
        for file_path in _list_feature_files(path):
            slide_name = derive_sample_name(file_path.name)
            if feature_files.setdefault(slide_name, file_path) != file_path:
                raise InputError(
                    f"{file_path}: {feature_files[slide_name]} has the same slide name, "
                    f"'{slide_name}'. Rename or remove one of the files."
                )
    if not feature_files:
        raise InputError(
            f"features contains no file with a suffix in {format_names(FEATURE_SUFFIXES)}. "
            "Subdirectories are not searched: pass the directory that contains the files."
        )
    return dict(sorted(feature_files.items()))


def _list_feature_files(path: Path) -> list[Path]:
    """Return the non-hidden feature files in the directory ``path``, or ``path`` if a file."""
    if not path.exists():
        raise InputError(f"{path}: there is no such file or directory. Check the path.")
    if not path.is_dir():
        return [path]
    entries = sorted(path.iterdir())
    if not entries:
        raise InputError(f"{path}: the directory is empty. Pass a directory of feature files.")
    return [
        entry
        for entry in entries
        if entry.suffix.lower() in FEATURE_SUFFIXES and not entry.name.startswith(".")
    ]


def read_tiles(path: Path) -> Tiles:
    """Read and validate the feature file ``path``."""
    read_file = _read_torch if path.suffix.lower() == ".pt" else _read_hdf5
    try:
        arrays, attributes = read_file(path)
    except InputError:
        raise
    except _READ_ERRORS as error:
        raise InputError(
            f"{path}: it cannot be read as tile features ({str(error).splitlines()[0][:120]}). "
            "It must contain only plain arrays; extract the features again."
        ) from error
    features, xy = _validate_arrays(path, arrays)

    try:
        return Tiles.from_unsorted(features, xy, **_parse_metadata(arrays, attributes, xy))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path}: an attribute of its tile geometry is invalid ({error}). Extract the "
            "features again."
        ) from error


def _parse_metadata(
    arrays: dict[str, Any], attributes: dict[str, Any], xy: Floats
) -> dict[str, Any]:
    """Return the fields of ``Tiles`` other than its arrays."""

    def get_number(name: str) -> float | None:
        number = float(np.squeeze(attributes.get(name, 0)))
        if not 0 <= number < np.inf:
            raise ValueError(f"{name}={number}")
        return number or None

    def get_text(name: str) -> str:
        text = attributes.get(name, "")
        return text.decode(errors="replace") if isinstance(text, bytes) else str(text)

    is_in_um = get_text("unit") == "um" or "tile_size_um" in attributes
    if is_in_um:
        stored_step = get_number("tile_size_um") or get_number("tile_size")
    else:
        stored_step = get_number("patch_size_level0")
    step = stored_step or _estimate_step(xy)
    is_historic_stamp = (
        "feats" in arrays
        and not (is_in_um or stored_step)
        and round(get_number("tile_size") or step) == _HISTORIC_STAMP_STEP
    )
    unit_um: float | None
    if is_historic_stamp:
        step, unit_um = _HISTORIC_STAMP_STEP, _HISTORIC_STAMP_TILE_UM / _HISTORIC_STAMP_STEP
    else:
        unit_um = 1.0 if is_in_um else get_number("pixel_um")
    tile_um = get_number("tile_um") or (unit_um and step * unit_um)
    # TRIDENT records only nominal magnifications, which are too coarse to position tiles.
    for size_name, magnification_name in _TRIDENT_SIZE_ATTRIBUTES:
        side, magnification = get_number(size_name), get_number(magnification_name)
        if not tile_um and side and magnification:
            tile_um = side * _PIXEL_UM_AT_1X / magnification
    stored_size = arrays.get(
        "slide_dims", [get_number("level0_width"), get_number("level0_height")]
    )
    has_size = all(stored_size[:2])
    return {
        "size": np.asarray(stored_size, float)[:2] if has_size else xy.max(axis=0) + step,
        "step": float(step),
        "encoder": get_text("encoder") or get_text("extractor"),
        "unit_um": unit_um,
        "slide": get_text("slide"),
        "tile_um": tile_um,
        "has_slide_size": has_size,
        "is_in_pixels": not (is_in_um or is_historic_stamp),
    }


def _validate_arrays(path: Path, arrays: dict[str, Any]) -> tuple[Floats, Floats]:
    """Return the float32 embeddings and the positions in ``arrays``, or raise ``InputError``."""
    features = next((arrays[key] for key in _FEATURE_KEYS if key in arrays), None)
    if features is None or features.ndim != 2 or not 0 < len(features) <= MAX_TILE_COUNT:
        description = "is missing" if features is None else f"has the shape {features.shape}"
        raise InputError(
            f"{path}: the array 'features' {description}; expected (tiles, width) with 1 to "
            f"{MAX_TILE_COUNT:,} tiles. Use a file of tile embeddings, not one of patch "
            "coordinates or of a slide embedding."
        )
    if "coords" not in arrays or arrays["coords"].shape != (len(features), 2):
        raise InputError(
            f"{path}: it has no positions; expected an array 'coords' of the shape "
            f"({len(features)}, 2). For CLAM, use the files in h5_files, not those in pt_files."
        )
    xy = arrays["coords"].astype(float)
    # The sum is the fast check, but it can overflow although every value is finite.
    with np.errstate(all="ignore"):
        features = features.astype(np.float32, copy=False)
        is_finite = np.isfinite(features.sum()) or np.isfinite(features).all()
    if not (is_finite and np.isfinite(xy).all()):
        array_name = "coords" if is_finite else "features"
        raise InputError(
            f"{path}: the array '{array_name}' contains NaN or infinite values. Extract the "
            "features again."
        )
    return features, xy


def _estimate_step(xy: Floats) -> float:
    """Return the most frequent offset between consecutive positions in ``xy``, or 1 if none.

    Format-1 models depend on this exact value, through the slide's size that defaults to it.
    """
    offsets = np.abs(np.diff(xy[np.lexsort(xy.T)], axis=0)).max(axis=1)
    unique_offsets, counts = np.unique(offsets[offsets > 0], return_counts=True)
    return float(unique_offsets[counts.argmax()]) if len(counts) else 1.0


def _read_hdf5(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arrays in ``path``, and the merged attributes of the file and those arrays."""
    with h5py.File(path, "r") as file:
        datasets = {key: file[key] for key in (*_FEATURE_KEYS, "coords") if key in file}
        arrays = {key: dataset[()] for key, dataset in datasets.items()}
        attributes = {
            key: value for node in (file, *datasets.values()) for key, value in node.attrs.items()
        }
    if "level0_width" not in attributes:
        attributes = _read_clam_attributes(path) | attributes
    return arrays, attributes


def _read_clam_attributes(feature_path: Path) -> dict[str, Any]:
    """Return the sizes in CLAM's patch file for ``feature_path``, by TRIDENT's names, or {}."""
    for directory in feature_path.absolute().parents[:_PATCHES_SEARCH_DEPTH]:
        patch_path = directory / "patches" / feature_path.name
        if not patch_path.is_file():
            continue
        with h5py.File(patch_path, "r") as file:
            attributes = dict(file["coords"].attrs)
        if "level_dim" in attributes:
            width, height = attributes["level_dim"] * attributes["downsample"]
            step = attributes.get("patch_size", 0) * np.max(attributes["downsample"])
            return {"level0_width": width, "level0_height": height, "patch_size_level0": step}
    return {}


def _read_torch(path: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the arrays in ``path``, and no attributes."""
    torch = import_optional("torch", "A .pt file")
    content = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(content, Mapping):
        content = {"features": content}
    dtypes = {"features": torch.float32, "coords": torch.float64, "slide_dims": torch.float64}
    arrays = {
        key: torch.as_tensor(content[key]).detach().to(dtype).numpy()
        for key, dtype in dtypes.items()
        if key in content
    }
    return arrays, {}


def write_tiles(tiles: Tiles, path: Path) -> None:
    """Write ``tiles`` to ``path`` in TRIDENT's layout, plus the slide's path and pixel size."""
    width, height = tiles.size
    attributes = {
        "patch_size_level0": tiles.step,
        "pixel_um": tiles.unit_um,
        "tile_um": tiles.tile_um,
        "slide": tiles.slide,
        "level0_width": width,
        "level0_height": height,
    }
    # HDF5 does not recover from a failed write, so the file is built in memory.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.create_dataset("features", data=tiles.features).attrs["encoder"] = tiles.encoder
        coords = file.create_dataset("coords", data=tiles.xy.astype(np.int64))
        coords.attrs.update({key: value for key, value in attributes.items() if value is not None})
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(buffer.getbuffer())
