"""The niches of a study: recurring mixes of cell types, shared by all samples."""

from typing import Self

from pydantic import model_validator

from napari_spatialda._utils.records import Record


class NicheSet(Record):
    """Fitted niches. ``centroids`` and ``fractions`` are (niches, ``types``).

    ``fractions`` is the mean mix around a niche's cells, and ``shares`` the fraction of all cells
    in each niche. ``typing_digest`` is ``Cohort.compute_typing_digest`` when they were fitted.
    """

    names: list[str]
    types: list[str]
    centroids: list[list[float]]
    fractions: list[list[float]]
    shares: list[float]
    neighbor_count: int
    typing_digest: str

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        row_counts = {len(self.centroids), len(self.fractions), len(self.shares)}
        column_counts = {len(row) for row in (*self.centroids, *self.fractions)}
        if row_counts != {len(self.names)} or column_counts != {len(self.types)}:
            raise ValueError("centroids, fractions and shares do not match names and types")
        return self
