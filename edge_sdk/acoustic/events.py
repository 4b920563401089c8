"""Event-based functionals of contours: mean crossings, peaks and voiced runs.

The event count differs between contours, so all events are stored in one flat array with a sorted array of row indices.
"""

import numpy as np

from edge_sdk.acoustic.frames import FRAME_RATE, Array, Mask, NamedArrays, divide_or_zero, find_runs
from edge_sdk.types import Floats, Ints


def compute_segment_statistics(contours: Floats) -> NamedArrays:
    """Return statistics of the durations, in seconds, between the mean crossings of each contour."""
    is_above_mean = contours > contours.mean(axis=1, keepdims=True)
    is_segment_start = np.ones_like(is_above_mean)
    is_segment_start[:, 1:] = is_above_mean[:, 1:] != is_above_mean[:, :-1]
    starts = np.flatnonzero(is_segment_start)
    seconds = np.diff(starts, append=is_segment_start.size) / FRAME_RATE
    summary = _summarize_rows(seconds, starts // contours.shape[1], len(contours))
    return {f"segment_{name}": values for name, values in summary.items()}


def compute_voiced_run_statistics(voiced: Mask) -> NamedArrays:
    """Return the fraction of voiced frames, and statistics of the durations of voiced runs in seconds."""
    _, lengths = find_runs(voiced)
    summary = _summarize_rows(lengths / FRAME_RATE, np.zeros_like(lengths), 1)
    return {"voiced_share": voiced.mean(keepdims=True)} | {f"voiced_run_{name}": v for name, v in summary.items()}


def compute_peak_statistics(contours: Floats) -> NamedArrays:
    """Return statistics of the spacing and height of local maxima, and of the slopes per second between extrema."""
    row_count = len(contours)
    rows, seconds, heights, is_peak = _find_extrema(contours)
    peak_indices, valley_indices = np.flatnonzero(is_peak), np.flatnonzero(~is_peak)
    peak = _summarize_rows(heights[peak_indices], rows[peak_indices], row_count)
    valley = _summarize_rows(heights[valley_indices], rows[valley_indices], row_count)

    # Peaks and valleys alternate, so slopes join adjacent extrema and the next peak is at index + 2.
    slopes = divide_or_zero(np.abs(np.diff(heights)), np.diff(seconds))
    is_same_row = rows[:-1] == rows[1:]
    ascents, descents = np.flatnonzero(is_same_row & is_peak[1:]), np.flatnonzero(is_same_row & is_peak[:-1])
    rising = _summarize_rows(slopes[ascents], rows[ascents], row_count)
    falling = _summarize_rows(slopes[descents], rows[descents], row_count)
    pairs = np.flatnonzero(is_peak[:-2] & (rows[:-2] == rows[2:]))
    spacing = _summarize_rows(seconds[pairs + 2] - seconds[pairs], rows[pairs], row_count)

    value_range = np.ptp(contours, axis=1)
    has_peaks = np.bincount(rows[peak_indices], minlength=row_count) > 0
    return {
        "peak_spacing_mean": spacing["mean"],
        "peak_spacing_deviation": spacing["deviation"],
        "peak_range": peak["max"] - peak["min"],
        "peak_range_relative": divide_or_zero(peak["max"] - peak["min"], value_range),
        "peak_mean": peak["mean"],
        "peak_mean_distance": (peak["mean"] - contours.mean(axis=1)) * has_peaks,
        # Divided by the mean magnitude, because the mean of a delta or an MFCC can be close to 0.
        "peak_mean_ratio": divide_or_zero(peak["mean"], np.abs(contours).mean(axis=1)),
        "valley_range_relative": divide_or_zero(valley["max"] - valley["min"], value_range),
        "rising_slope_mean": rising["mean"],
        "rising_slope_deviation": rising["deviation"],
        "falling_slope_mean": falling["mean"],
        "falling_slope_deviation": falling["deviation"],
    }


def _find_extrema(contours: Floats) -> tuple[Ints, Array, Array, Mask]:
    """Return the row index, time, value and is-peak flag of each local extremum. A plateau counts once, at its end."""
    differences = np.diff(contours, append=contours[:, -1:]).ravel()
    change_indices = np.flatnonzero(differences != 0)
    is_falling = differences[change_indices] < 0
    rows = change_indices // contours.shape[1]
    extremum_indices = 1 + np.flatnonzero((is_falling[1:] != is_falling[:-1]) & (rows[1:] == rows[:-1]))
    return (
        rows[extremum_indices],
        change_indices[extremum_indices] / FRAME_RATE,
        contours.ravel()[change_indices[extremum_indices]].astype(np.float64),
        is_falling[extremum_indices],
    )


def _summarize_rows(values: Array, rows: Ints, row_count: int) -> NamedArrays:
    """Return the mean, maximum, minimum and standard deviation of `values` for each row, or zeros for an empty row."""
    bounds = np.searchsorted(rows, np.arange(row_count + 1))
    sizes = np.diff(bounds)
    is_nonempty = sizes > 0
    starts, sizes = bounds[:-1][is_nonempty], sizes[is_nonempty]
    mean = np.add.reduceat(values, starts) / sizes
    std = np.sqrt(np.add.reduceat((values - np.repeat(mean, sizes)) ** 2, starts) / sizes)
    summary = np.zeros((4, row_count))
    summary[:, is_nonempty] = mean, np.maximum.reduceat(values, starts), np.minimum.reduceat(values, starts), std
    return dict(zip(("mean", "max", "min", "deviation"), summary, strict=True))
