"""The variables of an AnnData in memory, as marker columns."""

from collections.abc import Collection
from typing import Any

import numpy as np

from napari_spatialda._utils.arguments import Names, to_names
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda.data.markers import MAX_MARKER_COUNT


def read_variables(
    adata: Any, names: Names | None, layer: str | None, reserved_names: Collection[str] = ()
) -> dict[str, Floats]:
    """Return the variables ``names`` of ``adata.X`` or ``adata.layers[layer]`` as float32 columns.

    ``names=None`` selects all variables, or none if there are more than ``MAX_MARKER_COUNT``.
    ``reserved_names`` are omitted in any letter case, and a repeated name gives its first variable.
    """
    if layer is not None and layer not in adata.layers:
        raise InputError(
            f"layer={layer!r} is not in layers. "
            f"Choose from {format_names(filter(None, adata.layers))}."
        )
    variables = list(adata.var_names.astype(str))
    if names is None:
        names = variables if len(variables) <= MAX_MARKER_COUNT else []
    if unknown_names := [name for name in to_names(names) if name not in variables]:
        raise InputError(
            f"marker_keys has {format_names(unknown_names)}, which is not in var_names. "
            f"Choose from {format_names(variables, 20)}."
        )
    index_by_name = {
        name: variables.index(name)
        for name in to_names(names)
        if name.casefold() not in reserved_names
    }
    matrix = adata.X if layer is None else adata.layers[layer]
    if matrix is None or not index_by_name:
        return {}
    indices = sorted(index_by_name.values())
    matrix = matrix[:, indices]
    matrix = np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float32)
    return {name: matrix[:, indices.index(index)] for name, index in index_by_name.items()}
