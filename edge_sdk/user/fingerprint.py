"""Audio fingerprints that detect a copy of a recording, independently of the encoder (Haitsma and Kalker, 2002).

A fingerprint has 32 bits per 16 ms: the signs of the change over time of the energy differences between adjacent
bands. Most bits survive a change of level, sample rate or codec. A repetition of the same words shares far fewer.
"""

from collections.abc import Sequence
from typing import Final

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from edge_sdk.types import SAMPLE_RATE, Floats

type AudioFingerprint = NDArray[np.uint8]
"""Shape (frames, `FRAME_BYTES`)."""

FRAME_BYTES: Final = 4

_WINDOW: Final = np.hanning(2048).astype(np.float32)
_HOP_SAMPLES: Final = 256
_LAG_FRAMES: Final = 2
_BAND_EDGES: Final = np.rint(np.geomspace(300, 3400, 8 * FRAME_BYTES + 2) * len(_WINDOW) / SAMPLE_RATE).astype(int)
"""FFT bins within the telephone band, which every codec preserves."""
_MIN_RELATIVE_ENERGY: Final = 1e-3
"""Relative to the loudest frame. Below it, codec noise determines the bits."""
_SUBSAMPLING_FACTOR: Final = 4
_BLOCK_FRAMES: Final = 64
_MIN_CORRELATION: Final = 0.3
_MIN_Z_SCORE: Final = 4.0
"""A block of n bits matches if its sign correlation exceeds `_MIN_CORRELATION` + `_MIN_Z_SCORE` / sqrt(n)."""


def compute_fingerprint(samples: Floats) -> AudioFingerprint:
    """Return the fingerprint of 16 kHz `samples`. Quiet frames are all zeros, and are ignored in comparisons."""
    frames = sliding_window_view(np.pad(samples, len(_WINDOW) // 2), len(_WINDOW))[::_HOP_SAMPLES] * _WINDOW
    spectra = np.fft.rfft(frames)[:, : _BAND_EDGES[-1]]
    bands = np.add.reduceat(spectra.real**2 + spectra.imag**2, _BAND_EDGES[:-1], axis=1)
    slopes, energies = np.diff(np.log(bands + 1e-30), axis=1), bands.sum(axis=1)
    is_loud = np.minimum(energies[_LAG_FRAMES:], energies[:-_LAG_FRAMES]) > _MIN_RELATIVE_ENERGY * energies.max()
    return np.packbits((slopes[_LAG_FRAMES:] > slopes[:-_LAG_FRAMES]) & is_loud[:, None], axis=1)


def subsample_fingerprint(fingerprint: AudioFingerprint) -> bytes:
    """Return the stored form, one frame per 64 ms. That suffices because a query is compared at every shift."""
    return fingerprint[::_SUBSAMPLING_FACTOR].tobytes()


def is_near_duplicate(query: AudioFingerprint, stored: bytes) -> bool:
    """Return True if at least half of `query` occurs in `stored`, a concatenation of subsampled fingerprints.

    Blocks of one second are searched for separately, because a copy can be segmented at other boundaries.
    """
    if not stored or not query.any():
        return False
    padding = 2 * _BLOCK_FRAMES // _SUBSAMPLING_FACTOR  # a block can extend past either end
    stored_signs = _unpack_signs(np.frombuffer(stored, np.uint8).reshape(-1, FRAME_BYTES))
    stored_signs, signs = np.pad(stored_signs, ((padding, padding), (0, 0))), _unpack_signs(query)
    matched_bits = sum(
        np.count_nonzero(block)
        for block in np.array_split(signs, max(len(signs) // _BLOCK_FRAMES, 1))
        if any(_contains_block(stored_signs, block[shift::_SUBSAMPLING_FACTOR]) for shift in range(_SUBSAMPLING_FACTOR))
    )
    return bool(2 * matched_bits >= np.count_nonzero(signs))


def find_near_duplicate(query: AudioFingerprint, candidates: Sequence[bytes]) -> int | None:
    """Return the index of the first subsampled fingerprint in `candidates` of which `query` is a copy."""
    if not is_near_duplicate(query, b"".join(candidates)):  # one search rejects most queries
        return None
    return next((index for index, stored in enumerate(candidates) if is_near_duplicate(query, stored)), None)


def _contains_block(stored_signs: Floats, block: Floats) -> bool:
    offset_count, bit_count = len(stored_signs) - len(block), np.count_nonzero(block)
    correlations = sum(row[index : index + offset_count] for index, row in enumerate(block @ stored_signs.T))
    return bool(np.max(correlations) > _MIN_CORRELATION * bit_count + _MIN_Z_SCORE * bit_count**0.5)


def _unpack_signs(fingerprint: AudioFingerprint) -> Floats:
    """Return 1 or -1 for each bit, and 0 in quiet frames."""
    is_loud = np.count_nonzero(fingerprint, axis=1, keepdims=True) > 0
    signs: Floats = (2 * np.unpackbits(fingerprint, axis=1).astype(np.float32) - 1) * is_loud
    return signs
