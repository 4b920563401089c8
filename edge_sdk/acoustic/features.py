"""The ComParE-style feature set (Weninger et al., 2013): functionals applied to low-level descriptor contours."""

from collections.abc import Callable, Iterator
from typing import Final

import numpy as np
from numpy.typing import ArrayLike

from edge_sdk.acoustic.events import compute_peak_statistics, compute_segment_statistics, compute_voiced_run_statistics
from edge_sdk.acoustic.frames import NamedArrays, find_runs
from edge_sdk.acoustic.functionals import (
    compute_common_functionals,
    compute_magnitude_means,
    compute_mean,
    compute_positive_mean,
    fit_polynomials,
)
from edge_sdk.acoustic.spectral import compute_spectral_descriptors
from edge_sdk.acoustic.voicing import compute_voicing_descriptors
from edge_sdk.audio import Converter
from edge_sdk.errors import AudioError
from edge_sdk.types import SAMPLE_RATE, Floats, Ints

_MAX_DURATION_S: Final = 3600  # about 1 GB of working memory

_SPECTRAL_FUNCTIONALS: Final = (
    compute_common_functionals,
    compute_segment_statistics,
    compute_mean,
    compute_magnitude_means,
    fit_polynomials,
    compute_peak_statistics,
)
_SPECTRAL_DELTA_FUNCTIONALS: Final = (
    compute_common_functionals,
    compute_segment_statistics,
    compute_positive_mean,
    compute_magnitude_means,
    compute_peak_statistics,
)
_VOICING_FUNCTIONALS: Final = (
    compute_common_functionals,
    compute_mean,
    compute_positive_mean,
    compute_magnitude_means,
    fit_polynomials,
)


def compare_features(samples: ArrayLike) -> Floats:
    """Return the 6,373 ComParE-style features of a clip.

    A name is `contour.functional`, such as `mfcc_3.skewness`. A contour is a descriptor's value every 10 ms, smoothed
    over three frames, and `_delta` is its slope over five. Functionals of voicing descriptors use only voiced frames.

    Args:
        samples: 16 kHz mono audio, 0 to 3,600 s long. No gain control or trimming is applied. Floats
            range from -1 to 1, and integers over their dtype's range. `edge_sdk.audio.read` converts other audio.

    Returns:
        Finite float32 values, in the order of `FEATURE_NAMES`.

    Raises:
        AudioError: The clip is too long, has several channels, or contains NaN, infinity or out-of-range floats.
    """
    samples = np.asarray(samples)
    if samples.size > _MAX_DURATION_S * SAMPLE_RATE:
        raise AudioError(
            f"samples has {samples.size:,} values, over the {_MAX_DURATION_S} s limit: split it into segments"
        )
    clip = Converter(SAMPLE_RATE, channels=1).push(samples)
    groups = [np.column_stack(list(values.values())).ravel() for _, values in _compute_feature_groups(clip)]
    return np.concatenate(groups, dtype=np.float32)


def _compute_feature_groups(samples: Floats) -> Iterator[tuple[list[str], NamedArrays]]:
    """Yield the names of a group of contours, and each functional's values for them."""
    spectral, voicing = compute_spectral_descriptors(samples), compute_voicing_descriptors(samples)
    voiced = voicing["f0_hz"] > 0

    contours, deltas = _smooth_and_differentiate(spectral, np.array([len(voiced)]))
    yield list(spectral), _apply_functionals(_SPECTRAL_FUNCTIONALS, contours)
    yield [f"{name}_delta" for name in spectral], _apply_functionals(_SPECTRAL_DELTA_FUNCTIONALS, deltas)

    # A fully unvoiced clip is represented by one frame of zeros.
    frame_mask = voiced if voiced.any() else np.arange(len(voiced)) == 0
    contours_and_deltas = _smooth_and_differentiate(
        {name: contour[frame_mask] for name, contour in voicing.items()}, find_runs(frame_mask)[1]
    )
    yield (
        [*voicing, *(f"{name}_delta" for name in voicing)],
        _apply_functionals(_VOICING_FUNCTIONALS, np.vstack(contours_and_deltas)),
    )
    yield ["f0_hz"], compute_voiced_run_statistics(voiced)


def _smooth_and_differentiate(descriptors: NamedArrays, run_lengths: Ints) -> tuple[Floats, Floats]:
    """Return the 3-frame moving average and its 5-frame delta. Windows are clamped to each run in `run_lengths`."""
    ends = np.cumsum(run_lengths)
    first, last = np.repeat([ends - run_lengths, ends - 1], run_lengths, axis=1)
    previous_2, previous_1, next_1, next_2 = np.clip(
        np.arange(ends[-1]) + np.array([[-2], [-1], [1], [2]]), first, last
    )
    raw = np.array(list(descriptors.values()), np.float32).T.copy()
    smoothed = (raw[previous_1] + raw + raw[next_1]) / 3
    delta = (smoothed[next_1] - smoothed[previous_1] + 2 * (smoothed[next_2] - smoothed[previous_2])) / 10
    return smoothed.T.copy(), delta.T.copy()


def _apply_functionals(functionals: tuple[Callable[[Floats], NamedArrays], ...], contours: Floats) -> NamedArrays:
    return {name: values for functional in functionals for name, values in functional(contours).items()}


# Derived from the extraction code, so that names and values always have the same order.
FEATURE_NAMES: Final = tuple(
    f"{contour}.{functional}"
    for contours, values in _compute_feature_groups(np.zeros(0, np.float32))
    for contour in contours
    for functional in values
)
