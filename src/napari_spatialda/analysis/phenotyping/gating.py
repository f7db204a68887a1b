"""Automatic gates that follow each sample's staining.

A marker's log intensities have one reference histogram, which a threshold divides into a negative
density f0 and a positive density f1. Sample s has its own gain g and positive fraction p::

    log x ~ (1 - p) f0(log x - g) + p f1(log x - g)

Its gate is the reference threshold plus the most probable g. As p is free, a sample without
positive cells or with only positive cells keeps its composition. The priors of g and p are
estimated from the cohort. One peak alone could be either population, so the sample's cells that are
clearly of other lineages, its anchors, are scored against f0. No outcome enters.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from napari_spatialda._utils.arrays import Floats, Ints, Mask
from napari_spatialda.analysis.phenotyping import thresholds
from napari_spatialda.data.phenotypes import Gate, GateStatus, MarkerReference

_BIN_COUNT = 96
_BINS = np.arange(_BIN_COUNT)
_WINDOW_INDICES = _BINS[:, None] + _BIN_COUNT - _BINS
# The fraction of the reference's bins that its central 99.8% of cells span.
_OCCUPIED_FRACTION = 0.7
_ALIGNMENT_ROUND_COUNT = 2
_MAX_VALUE_COUNT = 200_000
# The candidates for p. They are dense near 0 and 1.
_FRACTIONS = np.array([0.0005, 0.004, 0.02, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 0.9995])
# Neighbouring cells are not independent and no sample fits the reference exactly, so a sample
# counts as at most this many cells against the priors.
_EFFECTIVE_CELL_COUNT = 50
_OUTLIER_PROBABILITY = 0.002
# Two gains that differ by less log posterior, and give different calls, make a gate doubtful.
_MIN_LOG_ODDS = 2
_CALL_THRESHOLD = 0.5
_MIN_ANCHOR_COUNT = 6
# Spill-over and doublets make some cells of other lineages positive: 6% to 50% of them.
_ANCHOR_FRACTION_INDICES = slice(3, 7)
_ANCHOR_LOG_PRIOR = np.array([[0], [-8], [-16], [-24]])
_ANCHOR_WEIGHT = 2
_MAX_USUAL_GAIN = 4


@dataclass(frozen=True)
class _Histogram:
    """``counts`` has ``2 * _BIN_COUNT`` bins. The median lies in bin ``_BIN_COUNT``.

    That bin is ``median_bin`` on the grid whose bin 0 starts at 0. ``anchor_counts`` is the part
    of ``counts`` that belongs to other lineages, if there are enough such cells.
    """

    counts: Floats
    anchor_counts: Floats | None
    median_bin: int
    zero_count: int


def fit_reference(
    sample_columns: Sequence[Floats], sample_anchors: Sequence[Mask] | None = None
) -> MarkerReference | None:
    """Return the reference of a marker from its values in each sample; ``None`` if all are NaN.

    ``sample_anchors`` marks each sample's cells of other lineages.
    """
    pairs = map(_select_values, sample_columns, sample_anchors or itertools.repeat(None))
    measured_pairs = [pair for pair in pairs if len(pair[0])]
    columns = [values for values, _ in measured_pairs]
    if not columns:
        return None
    pooled = np.concatenate(columns)
    if ((pooled == 0) | (pooled == 1)).all():
        return MarkerReference(scale="calls")
    if all(map(_is_rescaled, columns)):
        return MarkerReference(scale="rescaled")
    low, high = np.quantile(pooled[:: 1 + len(pooled) // 20_000], [0.01, 0.995])
    # Noise around a subtracted background is small beside the signal. Logarithms are not.
    reference = MarkerReference(scale="linear" if low < 0 and high < -5 * low else "log")
    transformed = [_transform_values(values, reference.scale) for values in columns]
    zero_counts = [len(raw) - len(values) for raw, values in zip(columns, transformed, strict=True)]
    stained = [index for index, values in enumerate(transformed) if len(values) and np.ptp(values)]
    if not stained:
        return MarkerReference(scale="constant")
    transformed = [transformed[index] for index in stained]
    anchors = [_transform_values(measured_pairs[index][1], reference.scale) for index in stained]
    # A low quantile gives the first alignment, because nearly every sample has negative cells.
    shifts = np.array(
        [
            _get_quantile(anchor_values, 0.1)
            if len(anchor_values) >= _MIN_ANCHOR_COUNT
            else _get_quantile(values, 0.05)
            for values, anchor_values in zip(transformed, anchors, strict=True)
        ]
    )
    shifts -= np.median(shifts)
    aligned = np.concatenate([v - shift for v, shift in zip(transformed, shifts, strict=True)])
    low, high = _get_quantile(aligned, 0.001), _get_quantile(aligned, 0.999)
    if reference.scale == "log":
        # The logarithms of values near 0 have a long tail, which would take most of the bins.
        low = max(low, _get_quantile(aligned, 0.05) - 0.5)
    reference.bin_width = float((high - low) or np.ptp(aligned)) / _OCCUPIED_FRACTION / _BIN_COUNT
    reference.first_bin = round((low + high) / 2 / reference.bin_width) - _BIN_COUNT // 2
    histograms = [
        _build_histogram(values, anchor_values, zero_counts[index], reference.bin_width)
        for index, values, anchor_values in zip(stained, transformed, anchors, strict=True)
    ]
    bin_shifts = np.round(shifts / reference.bin_width).astype(int)
    _update_reference(reference, histograms, bin_shifts)
    for _ in range(_ALIGNMENT_ROUND_COUNT if len(histograms) > 1 else 0):
        scored_shifts = map(GateEstimator(reference).score_shifts, histograms)
        bin_shifts = np.array([shifts[scores.argmax()] for scores, shifts in scored_shifts])
        center = int(np.median(bin_shifts))
        reference.first_bin += center
        _update_reference(reference, histograms, bin_shifts - center)
    return reference


def _is_rescaled(values: Floats) -> bool:
    """Return whether ``values`` fill [0, 0.5] and perhaps (0.5, 1], as scimap rescales."""
    if values.min() != 0 or not np.isclose(values.max(), [0.5, 1], rtol=1e-6).any():
        return False
    return 0 < int(np.count_nonzero(np.abs(values - 0.5) < 1e-6)) <= 2 + len(values) // 1000


def raise_above_noise(reference: MarkerReference) -> None:
    """Move a threshold that divides zeros from noise to the end of that noise.

    Gaussian noise that is clipped at 0 ends at 3 standard deviations, or 4.5 times its median.
    """
    median_bin = _get_histogram_quantile(np.array(reference.density), 0.5)
    if reference.is_subtracted and reference.threshold_bin < median_bin:
        reference.threshold_bin = median_bin + float(np.log(4.5)) / reference.bin_width
        reference.is_subtracted = reference.is_separated = False


def _update_reference(
    reference: MarkerReference, histograms: Sequence[_Histogram], shifts: Ints
) -> None:
    """Set the density, threshold and priors of ``reference`` from the shifted ``histograms``."""
    padded = np.pad([histogram.counts for histogram in histograms], ((0, 0), (_BIN_COUNT,) * 2))
    medians = np.array([histogram.median_bin for histogram in histograms])
    starts = (reference.first_bin + shifts - medians + 2 * _BIN_COUNT).clip(0, 3 * _BIN_COUNT)
    aligned = np.take_along_axis(padded, starts[:, None] + np.arange(_BIN_COUNT), axis=1)
    zero_counts = np.array([histogram.zero_count for histogram in histograms])
    counts, centers = aligned.sum(axis=0), np.arange(_BIN_COUNT) + 0.5
    levels = np.exp(centers * reference.bin_width / 2) if reference.scale == "log" else centers
    threshold = thresholds.find_threshold(counts, levels, zero_counts.sum())
    density = thresholds.smooth_counts(counts)
    is_positive = centers > threshold.position
    reference.density = (density / density.sum()).round(7).tolist()
    reference.threshold_bin = float(threshold.position)
    reference.is_separated = threshold.is_separated
    reference.has_positives = threshold.has_positives
    reference.is_subtracted = bool(
        zero_counts.sum() >= thresholds.MIN_ZERO_FRACTION * (zero_counts.sum() + counts.sum())
    )
    positive_counts, stained_counts = aligned[:, is_positive].sum(axis=1), aligned.sum(axis=1)
    fractions = positive_counts / np.maximum(stained_counts, 1)
    reference.typical_fraction = float(
        np.median(positive_counts / np.maximum(stained_counts + zero_counts, 1))
    )
    distances = _compute_logits(fractions)[:, None] - _compute_logits(_FRACTIONS)
    kernels = np.exp(-0.5 * (distances / 1.5) ** 2)
    prior = (kernels / kernels.sum(axis=1, keepdims=True)).mean(axis=0) + 0.002
    # Any sample may lack a population, and a large population may fill one.
    prior[:3] += 0.05
    prior[-3:] += 0.05 * (reference.typical_fraction > 0.2)
    reference.fraction_prior = (prior / prior.sum()).round(5).tolist()
    reference.shift_sd = float(max(1.4826 * np.median(np.abs(shifts)), 1))


class GateEstimator:
    """Gates samples against ``reference``."""

    def __init__(self, reference: MarkerReference) -> None:
        self.reference = reference
        if not reference.density:
            return
        density = np.array(reference.density)
        overlap_bins = 1 if reference.is_separated else 4
        distances = (_BINS + 0.5 - reference.threshold_bin) / overlap_bins
        positive = density * (0.5 + 0.5 * np.tanh(distances / 2))
        components = [part / max(part.sum(), 1e-4) for part in (density - positive, positive)]
        mixtures = np.outer(1 - _FRACTIONS, components[0]) + np.outer(_FRACTIONS, components[1])
        # Relative to the density of outliers, so that bins outside the reference add nothing.
        self._log_densities = np.log1p(mixtures * _BIN_COUNT / _OUTLIER_PROBABILITY)
        self._log_fraction_prior = np.log(reference.fraction_prior)[:, None]
        gate_density = np.interp(reference.threshold_bin, _BINS + 0.5, density)
        self._is_inside_peak = not reference.is_subtracted and gate_density > 0.7 * density.max()
        self._positive_bin = _get_histogram_quantile(positive, 0.5)

    def score_shifts(self, histogram: _Histogram) -> tuple[Floats, Ints]:
        """Return the log posterior of each candidate shift of ``histogram``, and the shifts.

        Candidate i puts the histogram's median in bin i of the reference.
        """
        reference = self.reference
        likelihoods = self._log_densities @ _build_windows(histogram.counts)
        scores = (likelihoods + self._log_fraction_prior).max(axis=0)
        if histogram.anchor_counts is not None:
            anchor_windows = _build_windows(histogram.anchor_counts)
            anchor_scores = self._log_densities[_ANCHOR_FRACTION_INDICES] @ anchor_windows
            scores += (_ANCHOR_WEIGHT * anchor_scores + _ANCHOR_LOG_PRIOR).max(axis=0)
        shifts = histogram.median_bin - reference.first_bin - _BINS
        # Student's t with 3 degrees of freedom, so that one sample can lie far from all others.
        return scores - 2 * np.log1p((shifts / reference.shift_sd) ** 2 / 3), shifts

    def estimate_gate(self, column: Floats, anchors: Mask | None = None) -> Gate:
        """Return the gate of one sample's ``column``, whose rows ``anchors`` are other lineages."""
        reference = self.reference
        rows = slice(None, None, 1 + len(column) // _MAX_VALUE_COUNT)
        values, anchor_values = _select_values(
            column[rows], None if anchors is None else anchors[rows]
        )
        if not len(values):
            return Gate(threshold=None, status="missing")
        if reference.scale == "calls":
            is_call = ((values == 0) | (values == 1)).all()
            return Gate(threshold=_CALL_THRESHOLD, status="ok" if is_call else "doubtful")
        if reference.scale == "rescaled":
            is_unit = values.min() >= 0 and values.max() < 1 + 1e-6
            return Gate(threshold=_CALL_THRESHOLD + 1e-5, status="ok" if is_unit else "doubtful")
        transformed = _transform_values(values, reference.scale)
        if reference.scale == "constant" or values.min() == values.max() or not len(transformed):
            return Gate(threshold=None, status="failed")
        histogram = _build_histogram(
            transformed,
            _transform_values(anchor_values, reference.scale),
            len(values) - len(transformed),
            reference.bin_width,
        )
        scores, shifts = self.score_shifts(histogram)
        best_index = int(scores.argmax())
        offset = _BIN_COUNT - best_index
        position = reference.threshold_bin + offset
        status: GateStatus = "ok" if reference.has_positives else "no_positives"
        # Under each plausible shift, the number of cells that would be negative.
        plausible_indices = np.flatnonzero(scores > scores[best_index] - _MIN_LOG_ODDS)
        positions = (position + best_index - plausible_indices).astype(int)
        negative_counts = histogram.counts.cumsum()[positions.clip(0, 2 * _BIN_COUNT - 1)]
        if np.ptp(negative_counts) > 0.5 * len(values):
            status = "doubtful"
        if status == "ok" and self._is_inside_peak:
            status = "doubtful"
        positive_position = self._positive_bin + offset
        if reference.is_separated:
            position, status = self._adjust_position(histogram, position, positive_position, status)
        threshold = self._convert_to_intensity(histogram, position)
        if _is_noise(values, anchor_values, threshold):
            bound = min(_get_noise_bound(histogram), positive_position)
            threshold = self._convert_to_intensity(histogram, max(position, bound))
        if status == "ok":
            status = self._judge_stain(values, threshold, shifts[best_index])
        background = 0.0
        if not reference.is_subtracted:
            median = _get_histogram_quantile(histogram.counts[: max(int(position), 1)], 0.5)
            background = self._convert_to_intensity(histogram, min(median, position - 1))
        positive_level = self._convert_to_intensity(histogram, positive_position)
        return Gate(
            threshold=threshold,
            background=background,
            positive_level=max(positive_level, threshold),
            status=status,
        )

    def _judge_stain(self, values: Floats, threshold: float, shift: int) -> GateStatus:
        reference = self.reference
        expected_count = reference.typical_fraction * len(values)
        if expected_count >= 20 and np.count_nonzero(values >= threshold) < expected_count / 100:
            return "no_positives"
        log_gain = shift * reference.bin_width if reference.scale == "log" else 0
        if abs(shift) > 3 * reference.shift_sd and abs(log_gain) > np.log(_MAX_USUAL_GAIN):
            return "weak" if shift < 0 else "bright"
        return "ok"

    def _adjust_position(
        self, histogram: _Histogram, position: float, positive_position: float, status: GateStatus
    ) -> tuple[float, GateStatus]:
        """Move a gate into the sample's own valley, or else beyond its negative peak.

        A higher background or another contrast moves the two populations by different amounts.
        """
        counts = histogram.counts
        lower_counts = counts[: max(int(position), 1)]
        if lower_counts.sum() < _MIN_ANCHOR_COUNT:
            return position, status
        negative_counts = (
            lower_counts if histogram.anchor_counts is None else histogram.anchor_counts
        )
        median = _get_histogram_quantile(negative_counts, 0.5)
        valleys = thresholds.find_valleys(counts) + 0.5
        valleys = valleys[(valleys > median) & (valleys < positive_position)]
        if len(valleys):
            return float(valleys[np.abs(valleys - position).argmin()]), status
        if lower_counts.sum() < counts.sum() / 2:
            return position, status
        # A few cells in the negative peak's tail are noise. Many, without a valley, overlap it.
        sd = _get_histogram_quantile(counts, 0.84) - median
        if counts[int(max(position, median + 3 * sd)) :].sum() <= 0.004 * counts.sum() + 3:
            return max(position, min(median + 5 * sd, (position + positive_position) / 2)), status
        is_large = counts[int(position) :].sum() > 0.02 * counts.sum() + 10
        return position, "doubtful" if is_large else status

    def _convert_to_intensity(self, histogram: _Histogram, position: float) -> float:
        value = (position + histogram.median_bin - _BIN_COUNT) * self.reference.bin_width
        return float(f"{np.exp(value) if self.reference.scale == 'log' else value:.5g}")


def _is_noise(values: Floats, anchor_values: Floats, threshold: float) -> bool:
    """Return whether positive cells are a minority, and as frequent among other lineages."""
    anchor_count = np.count_nonzero(anchor_values >= threshold)
    if not anchor_count:
        return False
    positive_count = np.count_nonzero(values >= threshold)
    expected_count = positive_count * len(anchor_values) / len(values)
    return bool(anchor_count > 0.6 * expected_count and positive_count < len(values) / 2)


def _get_noise_bound(histogram: _Histogram) -> float:
    """Return the position above which a sample without positive cells has no cell."""
    median, high = (_get_histogram_quantile(histogram.counts, level) for level in (0.5, 0.99))
    return median + 2 * (high - median)


def _build_windows(counts: Floats) -> Floats:
    """Return the tempered count in each bin of the reference (row) under each candidate shift."""
    return (counts / (1 + counts.sum() / _EFFECTIVE_CELL_COUNT)).take(_WINDOW_INDICES)


def _select_values(column: Floats, anchors: Mask | None) -> tuple[Floats, Floats]:
    """Return the values of ``column`` that are not NaN, and those of them in ``anchors``."""
    is_measured = ~np.isnan(column)
    anchor_values = column[:0] if anchors is None else column[anchors & is_measured]
    return column if is_measured.all() else column[is_measured], anchor_values


def _transform_values(values: Floats, scale: str) -> Floats:
    """Return ``values`` on ``scale``. The log scale omits values that are not positive."""
    if scale != "log" or not len(values):
        return values
    values = values.compress(values > 0)
    # Counts, also scaled ones, are spread over their rounding interval, or each would be a peak.
    for unit in (1, values.min()) if len(values) > _MIN_ANCHOR_COUNT else ():
        multiples = values[:50] / unit
        if multiples.min() > 0.5 and np.abs(multiples - multiples.round()).max() < 1e-3:
            return np.log(np.sort(values) + unit * (np.arange(len(values)) * 0.618034 % 1 - 0.5))
    return np.log(values)


def _build_histogram(
    values: Floats, anchor_values: Floats, zero_count: int, bin_width: float
) -> _Histogram:
    median_bin = int(np.floor(_get_quantile(values, 0.5) / bin_width))

    def count_values(selection: Floats) -> Floats:
        bins = (selection / bin_width + (_BIN_COUNT - median_bin)).clip(0, 2 * _BIN_COUNT - 1)
        return np.bincount(bins.astype(np.intp), minlength=2 * _BIN_COUNT).astype(float)

    anchor_counts = count_values(anchor_values) if len(anchor_values) >= _MIN_ANCHOR_COUNT else None
    return _Histogram(count_values(values), anchor_counts, median_bin, zero_count)


def _get_quantile(values: Floats, level: float) -> float:
    """Return a quantile without interpolation, at a fifth of the overhead of ``np.quantile``."""
    index = round(level * (len(values) - 1))
    return float(np.partition(values, index)[index])


def _get_histogram_quantile(counts: Floats, level: float) -> float:
    totals = counts.cumsum()
    return float(np.interp(level * totals[-1], totals, np.arange(len(counts)) + 1))


def _compute_logits(fractions: Floats) -> Floats:
    fractions = fractions.clip(_FRACTIONS[0], _FRACTIONS[-1])
    return np.log(fractions / (1 - fractions))
