"""What each family of features adds to composition, on held-out patients."""

from collections import defaultdict

import numpy as np
import pandas as pd

from napari_spatialda._utils.arrays import Floats
from napari_spatialda._utils.progress import Progress, Steps
from napari_spatialda.evaluation.metrics import compute_difference, compute_score
from napari_spatialda.evaluation.splits import TrainingSplit
from napari_spatialda.models.errors import InsufficientDataError
from napari_spatialda.models.learner import RegionBatch
from napari_spatialda.models.trainer import Trainer

REFERENCE_FAMILY = "composition"
ALL_FAMILIES = "all features"
_MAX_REPEAT_COUNT = 10


def estimate_family_gains(
    split: TrainingSplit, trainer: Trainer, batch: RegionBatch
) -> Steps[pd.DataFrame]:
    """Return the target's score for composition with each family, and its gain over composition.

    All models are refitted in the same folds, so the differences are paired by patient.
    """
    rows = split.dataset.target_rows
    scores = yield from _predict_by_family(split, trainer, batch)
    predictions = {name: split.select_predictions(rows, values) for name, values in scores.items()}
    reference = predictions[REFERENCE_FAMILY]
    if not len(reference.pairs):
        raise InsufficientDataError(
            "Comparing features needs patients with different outcomes in the model's target. "
            "Label more patients."
        )
    records = []
    for name, values in predictions.items():
        score = compute_score(name, "", values)
        record = {"features": name, "metric": score.metric, "score": score.auc}
        if name != REFERENCE_FAMILY:
            gain = compute_difference(values, reference)
            record |= {
                "gain": gain.value,
                "ci_lower": gain.ci_lower,
                "ci_upper": gain.ci_upper,
                "p_value": gain.p_value,
            }
        records.append(record)
    return pd.DataFrame(records).sort_values(
        "gain", ascending=False, na_position="first", kind="stable", ignore_index=True
    )


def _predict_by_family(
    split: TrainingSplit, trainer: Trainer, batch: RegionBatch
) -> Steps[dict[str, Floats]]:
    """Return the target's held-out scores of each model, as (repeats, regions, classes)."""
    repeated_folds, target_rows = (
        split.repeated_folds[:_MAX_REPEAT_COUNT],
        split.dataset.target_rows,
    )
    shape = (*repeated_folds.shape, len(split.dataset.classes))
    reference = np.zeros(shape)
    # A fold that cannot use a family keeps a difference of 0.
    differences: dict[str, Floats] = defaultdict(lambda: np.zeros(shape))
    for repeat, folds in enumerate(repeated_folds):
        for fold in np.unique(folds[target_rows]):
            yield Progress(
                "Comparing features", (repeat + fold / split.fold_count) / len(repeated_folds)
            )
            rows = target_rows[folds[target_rows] == fold]
            features = trainer.fit_features(batch, folds != fold)
            scorer = features.build_scorer(features.fit_head(families=[REFERENCE_FAMILY]))
            values = scorer.compute_embeddings(batch.take(rows).inputs, in_target=False)
            reference[repeat, rows] = values @ scorer.head
            families = [extractor.family for extractor in features.feature_set.extractors.values()]
            selections = {
                name: [REFERENCE_FAMILY, name] for name in families if name != REFERENCE_FAMILY
            }
            for name, selection in (selections | {ALL_FAMILIES: families}).items():
                head = features.fit_head(families=selection)
                differences[name][repeat, rows] = values @ head - reference[repeat, rows]
    return {REFERENCE_FAMILY: reference} | {
        name: reference + values for name, values in differences.items()
    }
