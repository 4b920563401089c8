"""The 10 ms frame grid that all descriptors share, and common array operations."""

from collections.abc import Iterator
from typing import Any, Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_sdk.types import SAMPLE_RATE, Floats, Ints

FRAME_RATE: Final = 100
HOP_SAMPLES: Final = SAMPLE_RATE // FRAME_RATE
# Spectra are computed in blocks that fit the CPU cache, independent of the clip's length.
_BLOCK_FRAMES: Final = 128

type Array = NDArray[Any]
type Mask = NDArray[np.bool_]
type NamedArrays = dict[str, Array]


def iterate_frame_blocks(samples: Floats, *, frame_samples: int) -> Iterator[Floats]:
    """Yield blocks of frames of length `frame_samples`. Frame i is centered on sample (i + 1) * HOP_SAMPLES.

    There is a frame for every whole 20 ms window, and a shorter clip is zero-padded to one frame.
    """
    frame_count = max(len(samples) // HOP_SAMPLES - 1, 1)
    frames = sliding_window_view(np.pad(samples, (frame_samples // 2 - HOP_SAMPLES, frame_samples)), frame_samples)[
        ::HOP_SAMPLES
    ][:frame_count]
    for start in range(0, frame_count, _BLOCK_FRAMES):
        yield frames[start : start + _BLOCK_FRAMES]


def get_frame_centers(frame_count: int) -> Ints:
    """Return the sample index of each frame's center."""
    return np.arange(1, frame_count + 1) * HOP_SAMPLES


def find_runs(mask: Mask) -> tuple[Ints, Ints]:
    """Return the start index and length of each run of True in `mask`."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2] - edges[::2]


def divide_or_zero(numerator: Array, denominator: Array | float) -> Array:
    """Divide by a non-negative `denominator`, and return 0 where it is 0."""
    quotient: Array = numerator / np.where(denominator > 0, denominator, np.inf)
    return quotient


def interpolate_peak(left: Array, center: Array, right: Array) -> tuple[Array, Array]:
    """Return the offset from `center` and the height of the vertex of the parabola through three equidistant points."""
    slope = (right - left) / 2
    offset = np.clip(divide_or_zero(slope, 2 * center - left - right), -0.5, 0.5)
    return offset, center + slope * offset / 2
