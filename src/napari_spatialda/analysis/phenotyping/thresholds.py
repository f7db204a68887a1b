"""The threshold between the negative and the positive cells of one histogram."""

import functools
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints

# The standard deviation of the smoothing kernel, in bins.
_BANDWIDTH = 1.5
# A few dozen positive cells form a significant peak only under a wider kernel.
_WIDE_BANDWIDTH = 4
# A local minimum is a valley if it is below this fraction of the peaks on both of its sides.
_MAX_VALLEY_RATIO = 0.6
_MIN_VALLEY_Z_SCORE = 2.8
# A smaller population above a valley is taken for bright artefacts.
_MIN_POSITIVE_FRACTION = 0.002
# From this fraction of zeros on, the background has been subtracted and has no peak of its own.
MIN_ZERO_FRACTION = 0.25
_HALF_WIDTH_PER_SD = np.sqrt(2 * np.log(2))


@dataclass(frozen=True)
class Threshold:
    """``position`` is in bins, where bin i covers [i, i + 1).

    ``is_separated`` is whether it lies in a valley. ``has_positives`` is false if it only bounds a
    single population from above.
    """

    position: float
    is_separated: bool
    has_positives: bool = True


@functools.cache
def _build_kernel(bandwidth: float) -> Floats:
    radius = int(3.5 * bandwidth)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / bandwidth) ** 2)
    return kernel / kernel.sum()


def smooth_counts(counts: Floats, bandwidth: float = _BANDWIDTH) -> Floats:
    return np.convolve(counts, _build_kernel(bandwidth), "same")


def find_valleys(counts: Floats) -> Ints:
    """Return the central bin of each significant valley of the histogram ``counts``."""
    valleys = _find_valleys_at(counts, _BANDWIDTH)
    return valleys if len(valleys) else _find_valleys_at(counts, _WIDE_BANDWIDTH)


def _find_valleys_at(counts: Floats, bandwidth: float) -> Ints:
    density = smooth_counts(counts, bandwidth)
    left_peaks = np.maximum.accumulate(density)
    peaks = np.minimum(left_peaks, np.maximum.accumulate(density[::-1])[::-1])
    # A smoothed Poisson count has the variance count * sum(kernel ** 2).
    noise = np.sqrt((peaks + density) * (_build_kernel(bandwidth) ** 2).sum())
    is_low = density < _MAX_VALLEY_RATIO * peaks
    edges = np.flatnonzero(np.diff(is_low, prepend=False, append=False))
    valleys = []
    for start, stop in edges.reshape(-1, 2):
        lowest = start + np.argmin(density[start:stop])
        if peaks[lowest] - density[lowest] > _MIN_VALLEY_Z_SCORE * noise[lowest]:
            floor = np.flatnonzero(density[start:stop] <= 1.05 * density[lowest] + 0.05)
            valleys.append(start + floor[len(floor) // 2])
    return np.array(valleys, dtype=np.intp)


def find_threshold(counts: Floats, levels: Floats, zero_count: float) -> Threshold:
    """Return the threshold of a histogram of positive values, beside ``zero_count`` zeros.

    ``levels`` holds the square root of each bin's intensity. In order of precedence, the threshold
    is the valley that explains most variance, Otsu's threshold if the background is subtracted,
    the boundary of two large Gaussian components, or the end of the main peak.
    """
    total_count = counts.sum() + zero_count
    variances = _compute_between_class_variances(counts, levels, zero_count)
    is_subtracted = zero_count >= MIN_ZERO_FRACTION * total_count
    valleys = [
        valley
        for valley in find_valleys(counts)
        if variances[valley] >= variances.max() / 2
        or _MIN_POSITIVE_FRACTION <= counts[valley:].sum() / counts.sum() <= 0.5
    ]
    if valleys:
        return Threshold(max(valleys, key=variances.__getitem__) + 0.5, is_separated=True)
    if is_subtracted:
        best_bins = np.flatnonzero(variances >= variances.max() * (1 - 1e-9))
        position = best_bins[len(best_bins) // 2] + 1
        # Zeros and one population that stays clear of them are separated too.
        is_separated = counts[:position].sum() < 0.01 * counts.sum()
        return Threshold(float(position), bool(is_separated))
    return _split_two_components(counts) or _bound_main_peak(counts, levels)


def _compute_between_class_variances(counts: Floats, levels: Floats, zero_count: float) -> Floats:
    """Return Otsu's criterion for a split after each bin (IEEE Trans Syst Man Cybern 9:62)."""
    total_count = counts.sum() + zero_count
    fractions = (counts.cumsum() + zero_count) / total_count
    moments = (counts * levels).cumsum() / total_count
    return (moments[-1] * fractions - moments) ** 2 / np.maximum(fractions * (1 - fractions), 1e-9)


def _split_two_components(counts: Floats) -> Threshold | None:
    """Return the boundary of two Gaussians of equal variance, if both are large and distinct."""
    centers, fractions = np.arange(len(counts)) + 0.5, counts / counts.sum()
    upper = (centers > fractions @ centers).astype(float)
    for _ in range(60):
        memberships = np.stack([1 - upper, upper]) * fractions
        weights = memberships.sum(axis=1)
        if weights.min() < 0.05:
            return None
        means = memberships @ centers / weights
        variance = (memberships * (centers - means[:, None]) ** 2).sum() + 1 / 12
        slope = (means[1] - means[0]) / variance
        boundary = means.mean() + np.log(weights[0] / weights[1]) / slope
        upper = 0.5 + 0.5 * np.tanh(slope * (centers - boundary) / 2)
    is_distinct = means[1] - means[0] >= 2 * np.sqrt(variance) and weights.min() >= 0.2
    return Threshold(float(boundary), is_separated=False) if is_distinct else None


def _bound_main_peak(counts: Floats, levels: Floats) -> Threshold:
    """Return a threshold in the upper tail if that exceeds the main peak's Gaussian, else above."""
    density, bins = smooth_counts(counts), np.arange(len(counts))
    top_bins = np.flatnonzero(density >= 0.8 * density.max())
    mode = np.average(top_bins, weights=density[top_bins])
    rising = np.maximum.accumulate(density[: int(mode) + 1])
    sd = max(mode - np.interp(density.max() / 2, rising, bins[: len(rising)]), 1)
    z_scores = (bins - mode) / (sd / _HALF_WIDTH_PER_SD)
    expected = density.max() * np.exp(-0.5 * z_scores**2)
    excess_above = (density - expected)[::-1].cumsum()[::-1]
    expected_above = expected[::-1].cumsum()[::-1]
    is_excess = (z_scores > 2) & (density > 2 * expected)
    is_excess &= excess_above > expected_above + 4 * np.sqrt(expected_above) + 3
    is_excess &= excess_above > _MIN_POSITIVE_FRACTION * counts.sum()
    if is_excess.any():
        # Autofluorescence and spill-over lengthen the negative peak, so the tail is split again.
        variances = _compute_between_class_variances(counts * (z_scores > 0), levels, 0)
        return Threshold(float(max(is_excess.argmax(), variances.argmax() + 1)), is_separated=False)
    return Threshold(mode + 0.5 + 5 * sd / _HALF_WIDTH_PER_SD, False, has_positives=False)
