"""Short-time power of multichannel audio."""

from typing import Final

import numpy as np

from edge_sdk.types import Floats, Ints

STEP_S: Final = 0.016


def compute_step_power(frames: Floats, step_frames: int) -> Floats:
    """Return the variance of each complete step of `frames`, of shape (steps, channels)."""
    step_count, channel_count = len(frames) // step_frames, frames.shape[1]
    steps = np.ascontiguousarray(frames[: step_count * step_frames].T).reshape(channel_count, step_count, step_frames)
    means = np.einsum("csi->sc", steps) / step_frames
    power: Floats = np.maximum(np.einsum("csi,csi->sc", steps, steps) / step_frames - means**2, 0)
    return power


def find_loudest_other(power: Floats) -> Ints:
    """Return, for each step and channel of `power`, the index of the loudest other channel."""
    second, first = np.argsort(power, axis=1, kind="stable")[:, -2:].T[..., None]
    indices: Ints = np.where(np.arange(power.shape[1]) == first, second, first)
    return indices


def convert_to_db(power: Floats) -> Floats:
    decibels: Floats = 10 * np.log10(power + 1e-20)
    return decibels
