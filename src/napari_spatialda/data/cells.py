"""Cells as positions, types and marker values."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask


@dataclass(frozen=True, eq=False)
class Cells:
    """Cells of one sample: ``xy`` is (n, 2) in µm, and ``codes`` index ``types``.

    ``markers`` has a float32 column for each marker that was requested when the cells were read.
    A value that was not measured is NaN.
    """

    xy: Floats
    codes: Ints
    types: tuple[str, ...]
    markers: Mapping[str, Floats] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: Ints | Mask) -> "Cells":
        markers = {name: values[rows] for name, values in self.markers.items()}
        return Cells(self.xy[rows], self.codes[rows], self.types, markers)

    def get_type_mask(self, names: Collection[str]) -> Mask:
        return np.array([name in names for name in self.types], dtype=bool)[self.codes]

    def count_types(self) -> dict[str, int]:
        """Return the cell count of each type that occurs."""
        counts = np.bincount(self.codes, minlength=len(self.types))
        count_by_type: dict[str, int] = {}
        for code in np.flatnonzero(counts):
            count_by_type[self.types[code]] = count_by_type.get(self.types[code], 0) + int(
                counts[code]
            )
        return count_by_type

    def encode_types(self, vocabulary: Sequence[str]) -> Ints:
        """Return each cell's index in ``vocabulary``, or ``len(vocabulary)`` for other types."""
        index_by_name = {name: code for code, name in enumerate(vocabulary)}
        indices = [index_by_name.get(name, len(vocabulary)) for name in self.types]
        return np.array(indices, dtype=np.intp)[self.codes]

    def rename_types(self, renames: Mapping[str, str]) -> "Cells":
        """Return the cells with ``renames`` applied, and with only the used types, sorted."""
        renamed_cells = Cells(
            self.xy, self.codes, tuple(renames.get(name, name) for name in self.types)
        )
        types = tuple(sorted(renamed_cells.count_types()))
        return replace(self, codes=renamed_cells.encode_types(types).astype(np.int32), types=types)

    def argsort_by_position(self) -> Ints:
        """Return the rows sorted by x, y and type name, whatever the order of the input."""
        # One sort of ranks packed into an integer is twice as fast as a lexical sort.
        x_ranks, y_ranks = (np.unique(axis, return_inverse=True)[1] for axis in self.xy.T)
        type_ranks = self.encode_types(sorted(self.types))
        return np.argsort((x_ranks * len(self) + y_ranks) * len(self.types) + type_ranks)
