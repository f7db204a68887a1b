"""The interface between an import and the readers of its files."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from napari_spatialda._utils.progress import Steps
from napari_spatialda.io.outlines import OutlineFile
from napari_spatialda.io.tables.table import Table
from napari_spatialda.settings import ImportSettings


class PlacedSlide(NamedTuple):
    """An image whose container, and not its own metadata, states its pixel size and position."""

    path: Path
    pixel_xy_um: tuple[float, float]
    origin_um: tuple[float, float]


@dataclass(frozen=True)
class FileContent:
    """What one file holds. A file that holds nothing is reported with its ``skip_reason``.

    Attributes:
        tables: Tables of cells, in any layout of ``VENDORS``.
        slides: The path of an image for ``open_slide``, by the name of its sample.
        format_name: The name of the format in the import summary, if not that of the layout.
        anndata_path: An ``.h5ad`` file with the rows of ``tables``, to be stored for exports.
        is_one_image: Whether the cells are known to share an image, whatever their columns hold.
    """

    tables: Sequence[Table] = ()
    outlines: Sequence[OutlineFile] = ()
    slides: Mapping[str, Path | PlacedSlide] = field(default_factory=dict)
    format_name: str = ""
    anndata_path: Path | None = None
    is_one_image: bool = False
    skip_reason: str = "it holds no cells and no outlines."


@dataclass(frozen=True)
class ReadContext:
    """What a reader may need besides its file.

    Attributes:
        is_explicit: Whether the user named the file, and not only a directory that contains it.
        find_slide: Returns the slide of the sample with the given name, if there is one.
        imported_samples: The samples whose cells this import has read so far.
        stored_samples: All samples of the project, including ``imported_samples``.
        has_tables: Whether the import has a file for a reader of the kind ``"cells"``.
    """

    settings: ImportSettings
    is_explicit: bool
    find_slide: Callable[[str], Path | None]
    imported_samples: Collection[str] = ()
    stored_samples: Collection[str] = ()
    has_tables: bool = False


@dataclass(frozen=True)
class Reader:
    """A file format. Files of the ``kind`` ``"cells"`` are read before those of outlines.

    Attributes:
        matches: Returns whether a file or directory has this format, from its name or its head.
    """

    kind: Literal["cells", "outlines"]
    matches: Callable[[Path], bool]
    read: Callable[[Path, ReadContext], Steps[FileContent]]


def has_suffix(path: Path, suffixes: tuple[str, ...]) -> bool:
    """Return whether ``path`` ends with one of ``suffixes``, apart from ``.gz`` or ``.zip``."""
    return path.name.lower().removesuffix(".gz").removesuffix(".zip").endswith(suffixes)
