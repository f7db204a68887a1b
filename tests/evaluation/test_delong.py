"""DeLong's test of two correlated AUCs."""

import math

import numpy as np
import pytest

from napari_spatialda.evaluation.metrics import HeldOutPredictions, compute_delong_p_value


def test_delong_p_value_matches_jackknife():
    rng, patients = np.random.default_rng(0), np.arange(60)
    labels = patients % 2
    scores, reference_scores = (rng.normal(size=60) + effect * labels for effect in (1.5, 0.5))

    def compute_auc_difference(rows):
        positive_rows, negative_rows = rows[labels[rows] == 1], rows[labels[rows] == 0]
        auc, reference_auc = (
            (values[positive_rows, None] > values[negative_rows]).mean()
            for values in (scores, reference_scores)
        )
        return auc - reference_auc

    jackknife_values = np.array(
        [compute_auc_difference(np.delete(patients, row)) for row in patients]
    )
    variance = sum(29 * jackknife_values[labels == label].var() for label in (0, 1))
    expected = math.erfc(abs(compute_auc_difference(patients)) / math.sqrt(2 * variance))
    predictions, reference = (
        HeldOutPredictions(np.column_stack([-values, values]), labels, patients)
        for values in (scores, reference_scores)
    )
    assert compute_delong_p_value(predictions, reference) == pytest.approx(expected)
