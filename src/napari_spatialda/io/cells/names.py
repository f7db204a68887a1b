"""The sample that a file's name, or an image's name in a table, stands for."""

import re
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath

from napari_spatialda.io.cells.vendors import CORE_HEADERS
from napari_spatialda.io.tables.table import normalize_header, normalize_id

_IMAGE_EXTENSIONS = "tiff?|tf8|btf|qptiff|svs|zarr|im3|czi|ndpi|vsi|mrxs|scn|lif|nd2|bif|png|jpe?g"
_FILE_SUFFIX_PATTERN = re.compile(
    r"(_cell_seg_data|_component_data|_metadata_file)?"
    r"([.,](csv|tsv|txt|tab|parquet|pq|h5ad|h5|pt|xls[xmb]?|ods|geojson|json|annotations|gz|zip|ome"
    rf"|{_IMAGE_EXTENSIONS}))*$",
    re.IGNORECASE,
)
# QuPath appends the series of a file, as in "a.qptiff - resolution #1".
_SERIES_PATTERN = re.compile(rf"(?i)(\.({_IMAGE_EXTENSIONS})) - .*")
# MCMICRO appends the segmentation program and the mask.
_MCMICRO_PATTERN = re.compile(r"--[\w-]+_(cell|nuclei|cyto)(Ring)?(Mask)?$")
_COMPARTMENT_PATTERN = re.compile(
    r"(?i)(?<![a-z])((whole[ _-]?)?cells?|nucle(?:i|us|ar)|cyto(?:plasm)?|membranes?)"
    r"(ring)?(mask)?(?![a-z])"
)


def derive_sample_name(file_name: str) -> str:
    """Return ``file_name`` without directories and suffixes, so a table matches its image."""
    base_name = PureWindowsPath(_SERIES_PATTERN.sub(r"\1", file_name)).name
    return _MCMICRO_PATTERN.sub("", _FILE_SUFFIX_PATTERN.sub("", base_name)) or base_name


def parse_compartment(path: Path) -> tuple[str, int]:
    """Return ``path`` without the names of compartments, and a rank that is 0 for whole cells.

    Tables with an equal first result and different ranks measure parts of the same cells.
    """
    stem = str(path.parent / _FILE_SUFFIX_PATTERN.sub("", path.name))
    rank = 0
    for match in _COMPARTMENT_PATTERN.finditer(stem):
        name = match[1].casefold()
        rank += (0 if "cell" in name else 2 if "nucle" in name else 4) + bool(match[3])
    return " ".join(re.findall(r"[^\W_]+", _COMPARTMENT_PATTERN.sub(" ", stem))), rank


def normalize_sample_name(name: str) -> str:
    """Return a key that is equal for the ways in which tables and files spell one sample."""
    return normalize_id(derive_sample_name(name))


def get_slide_name(sample: str, name_parts: Mapping[str, str]) -> str:
    """Return the name of the slide that ``sample`` is a TMA core of, or else ``sample``."""
    core_keys = set(map(normalize_header, CORE_HEADERS))
    parts = [
        part for header, part in name_parts.items() if normalize_header(header) not in core_keys
    ]
    return parts[0] if len(parts) == 1 < len(name_parts) else sample
