"""One batch column: which patients it lets be compared, and whether it follows the outcome."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.evaluation.concordance import ComparablePairs


@dataclass(frozen=True)
class PatientBatches:
    """``membership``, (patients, batches), says in which batches each patient has samples.

    A batch of one patient is left out, because its effect is noise like that of the patient.
    """

    membership: Mask

    @classmethod
    def from_rows(cls, values: Sequence[str], patient_indices: Ints) -> "PatientBatches":
        """Return the batches of the patients, given each row's batch in ``values``."""
        _, batch_indices = np.unique(values, return_inverse=True)
        membership = np.zeros((patient_indices.max() + 1, batch_indices.max() + 1), dtype=bool)
        membership[patient_indices, batch_indices] = True
        return cls(membership[:, membership.sum(axis=0) > 1])

    @property
    def is_constant(self) -> bool:
        return bool((self.membership == self.membership[0]).all())

    def restrict_pairs(self, pairs: ComparablePairs) -> ComparablePairs:
        """Return the ``pairs`` whose patients are in the same batches, or else share one."""
        _, groups = np.unique(self.membership, axis=0, return_inverse=True)
        indicators = self.membership.astype(np.float32)
        is_comparable = (groups[:, None] == groups) | (indicators @ indicators.T > 0)
        return pairs.select(is_comparable[pairs.higher, pairs.lower])

    def test_outcome(self, pairs: ComparablePairs) -> tuple[float, Floats]:
        """Return the p-value for equal outcomes in all batches, and each patient's expected one.

        The statistic is (n - 1) R^2 of the patients' net wins on their batches, as in the test of
        Kruskal and Wallis. Both results are for the column of ``pairs`` with the largest, and the
        p-value is corrected for the number of columns.
        """
        wins = np.column_stack([column.compute_net_wins() for column in pairs.split_by_column()])
        design = self.membership - self.membership.mean(axis=0)
        coefficients, _, rank, _ = np.linalg.lstsq(design, wins, rcond=1e-9)
        fitted = design @ coefficients
        r_squared = (fitted**2).sum(axis=0) / (wins**2).sum(axis=0)
        p_value = chdtrc(rank, (len(wins) - 1) * r_squared.max()) * wins.shape[1]
        return float(p_value), fitted[:, r_squared.argmax()].round(6)
