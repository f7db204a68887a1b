"""How much of each feature's effect can hold in the target, estimated without target labels."""

from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints
from napari_spatialda.models.learner import compute_patient_means

# The standard errors added to a target statistic, to test the strongest feature and to estimate.
_TEST_MARGIN = 1.5
_ESTIMATE_MARGIN = 0.5
# A class effect adds 4 f (1 - f) as much variance if a class has the frequency f, and not 1/2.
# The test allows for f = 0.1 in the target.
_TEST_BALANCE = 0.36
# The strongest feature fails the test below this transfer factor.
_MAX_FAILING_FACTOR = 0.6
# The largest statistic of features that are pure noise is about 2.
_MIN_FAILING_STATISTIC = 3
_MIN_REMAINING_STATISTIC = 2
_MIN_PAIRED_PATIENT_COUNT = 10
_MIN_WITHIN_PATIENT_DOF = 5
_MIN_TRANSFER_FACTOR = 0.01


@dataclass(frozen=True)
class TargetStatistics:
    """Label-free statistics of the target's standardized features.

    ``patient_means`` is (patients, features), in the order of ``patients``. ``variance_bound`` is
    (features,): an upper estimate of the between-patient variance.
    """

    patients: Ints
    patient_means: Floats
    variance_bound: Floats

    @classmethod
    def from_features(cls, features: Floats, patients: Ints) -> "TargetStatistics":
        """Estimate from ``features`` of (regions, features) by one-way random-effects ANOVA.

            variance_bound = max(0, s^2 (1 + sqrt(2 / n)) - s_w^2 mean(1 / r)),

        where s^2 is the variance of the n patient means, s_w^2 the within-patient variance and r a
        patient's region count.

        Reference: Searle, Casella and McCulloch (1992), Variance Components, chapter 3.
        """
        unique_patients, patient_indices, region_counts = np.unique(
            patients, return_inverse=True, return_counts=True
        )
        patient_means = compute_patient_means(features, patients)
        variance_bound = patient_means.var(axis=0, ddof=1) * (1 + np.sqrt(2 / len(unique_patients)))
        degrees_of_freedom = len(patients) - len(unique_patients)
        if degrees_of_freedom >= _MIN_WITHIN_PATIENT_DOF:
            residuals = features - patient_means[patient_indices]
            within_patient_variance = (residuals**2).sum(axis=0) / degrees_of_freedom
            variance_bound -= within_patient_variance * np.mean(1 / region_counts)
        return cls(unique_patients, patient_means, np.maximum(variance_bound, 0))

    def needs_reweighting(self, patients: Ints, means: Floats, response: Floats) -> bool:
        """Return whether the strongest feature clearly fails to transfer, and another does not.

        ``means`` and ``response`` have a row for each of the source's ``patients``. Transfer
        factors are noisy, so they would otherwise make some models worse than no adaptation.
        """
        _, r_squared = _compute_explained_variance(means, response)
        # Likelihood-ratio statistics, over the logarithm of the number of tests.
        statistics = -len(means) * np.log1p(-r_squared) / np.log(len(r_squared) + 1)
        if statistics.max() < _MIN_FAILING_STATISTIC:
            return False
        bounds = self.estimate_factors(patients, means, response, _TEST_MARGIN, _TEST_BALANCE)
        # If nothing remains, a target whose patients are of one class explains the data as well.
        remaining = statistics[self.estimate_factors(patients, means, response) == 1]
        return bool(
            bounds[statistics.argmax()] < _MAX_FAILING_FACTOR
            and (remaining > _MIN_REMAINING_STATISTIC).any()
        )

    def estimate_factors(
        self,
        patients: Ints,
        means: Floats,
        response: Floats,
        margin: float = _ESTIMATE_MARGIN,
        balance: float = 1,
    ) -> Floats:
        """Return the largest plausible ratio t of each feature's target and source effects.

        An effect that explains the variance v and the fraction R^2 of a feature in the source adds
        t^2 v ``balance`` to the target's between-patient variance. Among patients who are in both
        domains, it gives the two the correlation t R^2, which gets ``margin`` standard errors.
        """
        explained_variance, _ = _compute_explained_variance(means, response)
        factors = np.sqrt(self.variance_bound / (balance * explained_variance))
        paired_patients, source_rows, target_rows = np.intersect1d(
            patients, self.patients, assume_unique=True, return_indices=True
        )
        if len(paired_patients) >= _MIN_PAIRED_PATIENT_COUNT:
            source, target = means[source_rows], self.patient_means[target_rows]
            _, r_squared = _compute_explained_variance(source, response[source_rows])
            covariance = ((source - source.mean(axis=0)) * target).mean(axis=0)
            correlation = covariance / (source.std(axis=0) * target.std(axis=0) + 1e-6)
            bounds = correlation.clip(min=0) + margin / np.sqrt(len(paired_patients))
            factors = np.minimum(factors, bounds / r_squared)
        return factors.clip(_MIN_TRANSFER_FACTOR, 1)


def _compute_explained_variance(features: Floats, response: Floats) -> tuple[Floats, Floats]:
    """Return the variance of each feature that ``response`` explains, and its fraction."""
    basis, singular_values, _ = np.linalg.svd(response - response.mean(axis=0), full_matrices=False)
    projections = basis[:, singular_values > 1e-5].T.astype(np.float32) @ features
    variance = (projections.astype(float) ** 2).sum(axis=0) / len(features) + 1e-9
    return variance, (variance / (features.var(axis=0) + 1e-6)).clip(max=1 - 1e-6)
