"""The ``Learner`` and ``Scorer`` protocols, and weights and folds by patient."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Steps
from napari_spatialda.data.cells import Cells
from napari_spatialda.models.arrangement import Arrangement
from napari_spatialda.models.model_spec import ModelSpec

type Weights = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class RegionBatch:
    """The result of ``Learner.prepare_input`` and the patient index for each region."""

    inputs: Sequence[Any]
    patients: Ints

    def take(self, rows: Ints) -> "RegionBatch":
        return RegionBatch([self.inputs[row] for row in rows], self.patients[rows])


@dataclass(frozen=True)
class FitResult:
    """Trained weights, and out-of-sample ``scores`` for the source rows ``validation_rows``.

    ``target_scores`` are those of the target's regions, if their shift is to be removed.
    """

    weights: Weights
    validation_rows: Ints
    scores: Floats
    target_scores: Floats | None = None


@dataclass(frozen=True)
class Contributions:
    """What each arrangement adds to each region's class scores, and how abundant it is there.

    ``scores`` is (regions, arrangements, classes) and ``abundances`` (regions, arrangements).
    """

    arrangements: list[Arrangement]
    scores: Floats
    abundances: Floats


class Scorer(Protocol):
    """Inference with one fold's weights. ``in_target`` selects the target's statistics."""

    def compute_scores(self, inputs: Sequence[Any], in_target: bool) -> Floats:
        """Return uncalibrated class scores, as (regions, classes)."""

    def compute_embeddings(self, inputs: Sequence[Any], in_target: bool) -> Floats:
        """Return the input of the classification head, as (regions, width)."""

    def compute_evidence(self, cells: Cells, in_target: bool) -> Floats:
        """Return each cell's part of the region's class scores, as (cells, classes)."""

    def compute_contributions(self, inputs: Sequence[Any], in_target: bool) -> Contributions: ...


class Learner(Protocol):
    """Training of one encoder. ``size`` is the resolved setting, and ``spec`` what it implies."""

    device_name: str
    size: str
    spec: ModelSpec

    def prepare_input(self, cells: Cells) -> Any:
        """Return the model input for ``cells``, independent of labels and of other regions."""

    def estimate_seconds(self, source: RegionBatch, target: RegionBatch) -> Steps[float | None]:
        """Return an upper estimate of one fold's duration; None if negligible or unknown."""

    def fit(
        self, source: RegionBatch, labels: Ints, target: RegionBatch, seed: int
    ) -> Steps[FitResult]:
        """Train on ``source`` with its ``labels``, and adapt to the unlabelled ``target``."""

    def load_scorer(self, weights: Weights) -> Scorer:
        """Return a scorer. Raise ``ValueError`` if ``weights`` do not match ``spec``."""

    def find_arrangement_cells(self, cells: Cells, arrangement: Arrangement) -> Ints:
        """Return the rows of ``cells`` that belong to an instance of ``arrangement``."""


def compute_patient_weights(patients: Ints) -> Floats:
    """Return a weight for each region, such that each patient's weights sum to 1."""
    return 1 / np.bincount(patients)[patients]


def compute_balanced_weights(labels: Ints, patients: Ints) -> Floats:
    """Return region weights that are equal by class, and by patient within a class."""
    weights = compute_patient_weights(patients)
    return weights / np.bincount(labels, weights)[labels]


def compute_patient_means(values: Floats, patients: Ints) -> Floats:
    """Return the mean row of ``values`` for each patient, by ascending patient index."""
    membership = np.unique(patients)[:, None] == patients
    return (membership / membership.sum(axis=1, keepdims=True)).astype(values.dtype) @ values


def assign_folds(strata: Ints, fold_count: int, seed: int) -> Ints:
    """Return a fold for each patient, with each of ``strata`` spread evenly over the folds."""
    order = np.random.default_rng(seed).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    return np.argsort(order) % fold_count


def assign_region_folds(patients: Ints, labels: Ints, fold_count: int, seed: int) -> Ints:
    """Return a fold for each region, grouped by ``patients`` and stratified by ``labels``."""
    _, first_rows, patient_indices = np.unique(patients, return_index=True, return_inverse=True)
    return assign_folds(labels[first_rows], fold_count, seed)[patient_indices]
