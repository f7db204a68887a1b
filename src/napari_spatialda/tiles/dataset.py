"""Labelled slides, and the scores of their predictions beside the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.evaluation.baselines import fit_balanced_logistic
from napari_spatialda.evaluation.confounding import TechnicalFactors
from napari_spatialda.evaluation.metrics import HeldOutPredictions
from napari_spatialda.models.learner import compute_patient_means
from napari_spatialda.tiles.bags import Bag
from napari_spatialda.tiles.novelty import TileNoveltyDetector, sample_tiles
from napari_spatialda.tiles.slide_table import SlideTable

_PSEUDOCOUNT = 0.5


@dataclass(frozen=True)
class BagDataset:
    """Labelled slides, with the patient, the index in ``classes`` and the batches of each."""

    bags: Sequence[Bag]
    patients: list[str]
    labels: Ints
    classes: list[str]
    batches: dict[str, list[str]]

    @classmethod
    def from_table(cls, table: SlideTable, bags: Sequence[Bag], classes: list[str]) -> "BagDataset":
        """Label ``bags``, which must all have one of ``classes`` in ``table``."""
        names = [bag.name for bag in bags]
        return cls(
            bags,
            [table.patients[name] for name in names],
            np.array([classes.index(table.labels[name]) for name in names]),
            classes,
            {column: [values[name] for name in names] for column, values in table.batches.items()},
        )

    @property
    def patient_indices(self) -> Ints:
        return np.unique(self.patients, return_inverse=True)[1]

    def select_bags(self, rows: Ints) -> list[Bag]:
        return [self.bags[row] for row in rows.tolist()]

    def fit_novelty_detector(self) -> Steps[TileNoveltyDetector]:
        slide_samples: list[Floats] = []
        for bag in self.bags:
            yield Progress("Sampling tiles", len(slide_samples) / len(self.bags))
            slide_samples.append(sample_tiles(bag.read_features()))
        return TileNoveltyDetector.fit(slide_samples, self.patients)

    def label_predictions(self, probabilities: Floats, folds: Ints | None) -> HeldOutPredictions:
        """Return ``probabilities``, (slides, classes), with all that scoring them takes."""
        tile_counts = np.array([len(bag) for bag in self.bags], dtype=float)
        factors = TechnicalFactors({"tile count": tile_counts}, self.batches, "number of slides")
        return HeldOutPredictions(
            probabilities, self.labels, self.patient_indices, folds, factors=factors
        )

    def predict_baselines(
        self, folds: Ints, cluster_count: int, external: "BagDataset | None" = None
    ) -> dict[str, HeldOutPredictions]:
        """Return the majority class, and a logistic regression on the clusters' fractions.

        They predict these slides held out by ``folds``, or else ``external`` by all folds.
        """
        scored = external or self
        patients, class_count = self.patient_indices, len(self.classes)
        features = self._compute_composition(cluster_count)
        scored_features = scored._compute_composition(cluster_count)
        fold_outputs = np.empty((folds.max() + 1, len(scored.bags), class_count))
        for fold in range(len(fold_outputs)):
            rows = folds != fold
            weights = fit_balanced_logistic(
                features[rows], self.labels[rows], patients[rows], class_count
            )
            fold_outputs[fold] = softmax(scored_features @ weights[:-1] + weights[-1], axis=1)
        if external:
            composition = fold_outputs.mean(axis=0)
        else:
            composition = fold_outputs[folds, np.arange(len(folds))]
        one_hot = np.eye(class_count)
        majority_class = compute_patient_means(one_hot[self.labels], patients).sum(axis=0).argmax()
        majority = np.tile(one_hot[majority_class], (len(scored.bags), 1))
        return {
            name: scored.label_predictions(probabilities, None if external else folds)
            for name, probabilities in (("majority", majority), ("composition", composition))
        }

    def _compute_composition(self, cluster_count: int) -> Floats:
        """Return the log fraction of each cluster's tiles, as (slides, clusters)."""
        counts = np.array([bag.count_clusters(cluster_count) for bag in self.bags])
        return np.log((counts + _PSEUDOCOUNT) / counts.sum(axis=1, keepdims=True))
