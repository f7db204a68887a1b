"""The default model's features as a scikit-learn transformer."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from napari_spatialda._utils.arguments import Names, to_names
from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.errors import InputError
from napari_spatialda._utils.formatting import format_names
from napari_spatialda._utils.progress import run_to_completion
from napari_spatialda._utils.threads import map_in_threads
from napari_spatialda.data.cells import Cells
from napari_spatialda.data.cohort import CohortRegion, read_cell_maps
from napari_spatialda.models.features.base import FeatureSchema
from napari_spatialda.models.features.extractors import FeatureSet, get_default_layout
from napari_spatialda.models.features.geometry import GEOMETRY_WIDTH, find_confounders
from napari_spatialda.models.features.selection import build_feature_spec
from napari_spatialda.models.region_summary import (
    find_missing_markers,
    iterate_cells,
    respell_types,
    select_vocabulary,
    summarize_regions,
    to_region_list,
)
from napari_spatialda.models.training_set import index_patients

# The expected count of a triple is undefined for fewer cells.
_MIN_CELL_COUNT = 3


class ArrangementFeatures(TransformerMixin, BaseEstimator):
    """The features of the default model: composition, arrangements of types, and markers.

    The features are not standardized. Add a ``StandardScaler`` before a regularized model.

    Parameters
    ----------
    extractors : str or sequence of str, optional
        The blocks of features to compute, such as ``"composition"``, ``"pairs_6"`` or
        ``"triples_6"``. The default is those that the default model would use.

    Attributes
    ----------
    vocabulary_ : list of str
        The 40 most frequent cell types in ``fit``. Other types have no features.

    Examples
    --------
    >>> X, region_table = cohort.get_regions()
    >>> pipeline = make_pipeline(sda.ArrangementFeatures(), StandardScaler(), LogisticRegression())
    >>> cross_val_score(
    ...     pipeline, X, region_table.label, groups=region_table.patient, cv=GroupKFold(5)
    ... )
    """

    def __init__(self, extractors: Names | None = None) -> None:
        self.extractors = extractors

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        return tags

    def fit(self, X: Iterable[CohortRegion], y: ArrayLike | None = None) -> Self:
        """Select the cell types and markers, and fit the niches and the features' usual values.

        Parameters
        ----------
        X : sequence of CohortRegion
            Regions from ``Cohort.get_regions``.
        y : array-like of shape (regions,), optional
            The class of each region. If the regions' size, shape or density differs between the
            classes, the default ``extractors`` are only those that this does not bias.

        Returns
        -------
        self
        """
        specs = {spec.name: spec for spec in get_default_layout()}
        names = to_names(self.extractors) or list(specs)
        if unknown_names := [name for name in names if name not in specs]:
            raise InputError(
                f"extractors has the unknown names {format_names(unknown_names)}. "
                f"Choose from {format_names(specs, len(specs))}."
            )
        regions = to_region_list(X)
        steps = summarize_regions(regions, markers=regions[0].cohort.list_markers())
        all_summaries = run_to_completion(steps)
        rows = [row for row, item in enumerate(all_summaries) if item.cell_count >= _MIN_CELL_COUNT]
        if not rows:
            raise InputError("The regions of X have no cells. Pass regions that lie on tissue.")
        summaries = [all_summaries[row] for row in rows]
        self.vocabulary_, _ = select_vocabulary(summaries)
        schema = FeatureSchema.from_spec(
            self.vocabulary_, build_feature_spec(summaries, self.vocabulary_)
        )
        if not any(name.startswith("marker") for name in names):
            schema = replace(schema, markers=(), marker_types=())
        self._feature_set = FeatureSet([specs[name] for name in names], schema)
        if not self._feature_set.extractors:
            raise InputError(f"extractors={names} needs markers, which regions of X lack.")
        inputs = np.array(list(map_in_threads(self._summarize_cells, iterate_cells(summaries))))
        if not to_names(self.extractors):
            confounders = []
            if y is not None:
                one_hot = pd.get_dummies(np.asarray(y)[rows], dtype=float).to_numpy()
                confounders = find_confounders(
                    inputs[:, :GEOMETRY_WIDTH], one_hot, index_patients(summaries)
                )
            self._feature_set = self._feature_set.select_unconfounded(confounders)
        self._states = self._feature_set.fit(inputs)
        return self

    def transform(self, X: Iterable[CohortRegion]) -> Floats:
        """Compute the features of regions.

        Parameters
        ----------
        X : sequence of CohortRegion
            Regions from ``Cohort.get_regions``.

        Returns
        -------
        ndarray of shape (regions, features)
            The row of a region with fewer than 3 cells is zero, with a warning.

        Raises
        ------
        InputError
            If a region lacks a marker that the regions in ``fit`` had.
        """
        check_is_fitted(self)
        regions = to_region_list(X)
        features = np.zeros((len(regions), len(self._feature_set)), dtype=np.float32)
        small_region_ids = []
        cell_maps = read_cell_maps(regions, markers=self._feature_set.schema.markers)
        region_cells = (cell_map.cells for cell_map in cell_maps)
        for row, values in enumerate(map_in_threads(self._transform_cells, region_cells)):
            if values is None:
                small_region_ids.append(regions[row].region.id)
            else:
                features[row] = values
        if small_region_ids:
            warnings.warn(
                f"The regions {format_names(small_region_ids)} have fewer than {_MIN_CELL_COUNT} "
                "cells, so their features are 0. Remove them from X.",
                stacklevel=2,
            )
        return features

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray[np.object_]:
        """Return the name of each column, such as ``"pairs_6__B + CD8 T"``.

        Parameters
        ----------
        input_features : ignored
        """
        check_is_fitted(self)
        return np.array(self._feature_set.get_feature_names_out(), dtype=object)

    def _transform_cells(self, cells: Cells) -> Floats | None:
        if len(cells) < _MIN_CELL_COUNT:
            return None
        if missing_markers := find_missing_markers(cells, self._feature_set.schema.markers):
            raise InputError(
                f"A region of X lacks the markers {format_names(missing_markers)}, which fit used. "
                "Import them, or choose extractors that need no markers."
            )
        return self._feature_set.transform(self._summarize_cells(cells)[None], self._states)[0]

    def _summarize_cells(self, cells: Cells) -> Floats:
        graph = self._feature_set.build_graph(respell_types(cells, self.vocabulary_))
        return self._feature_set.summarize(graph)
