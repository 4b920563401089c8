"""Speaker change detection within a segment, from the encoder's frame-level speaker embeddings."""

from typing import Final

import numpy as np

from edge_sdk.audio.levels import compute_step_power, convert_to_db
from edge_sdk.model import DiarizationConfig
from edge_sdk.types import SAMPLE_RATE, Floats

_STEP_SAMPLES: Final = 1280  # the encoder outputs one frame-level embedding per 80 ms
_STEP_S: Final = _STEP_SAMPLES / SAMPLE_RATE
_PAUSE_RANGE_DB: Final = (-25.0, -10.0)
"""A step's level relative to the segment's mean, at which it is fully and not at all a pause."""


def find_speaker_changes(samples: Floats, embeddings: Floats, config: DiarizationConfig) -> list[int]:
    """Return the indices in `samples` at which the speaker changes, in ascending order.

    `embeddings` has one row per 80 ms. Binary segmentation splits at the step with the largest distance between the
    windows before and after it, while that exceeds `change_threshold`. The distance is the cosine distance of the
    windows' means. It is reduced for short windows, whose means are noisy, and increased in a pause.
    """
    min_steps, window_steps = max(round(config.min_turn_s / _STEP_S), 1), round(config.change_window_s / _STEP_S)
    step_count = min(len(embeddings), len(samples) // _STEP_SAMPLES)
    if step_count < 2 * min_steps:
        return []
    power = compute_step_power(samples[:, None], _STEP_SAMPLES)[:step_count, 0]
    levels_db = convert_to_db(power / power.mean())
    pause_factors = np.interp(levels_db, _PAUSE_RANGE_DB, (1 + config.change_pause_weight, 1))
    sums = np.zeros((step_count + 1, embeddings.shape[1]), np.float32)
    np.cumsum(embeddings[:step_count], axis=0, out=sums[1:])

    def split_range(start: int, end: int) -> list[int]:
        steps = np.arange(start + min_steps, end - min_steps + 1)
        if not len(steps):
            return []
        starts, ends = np.maximum(steps - window_steps, start), np.minimum(steps + window_steps, end)
        before, after = sums[steps] - sums[starts], sums[ends] - sums[steps]
        cosines = np.vecdot(before, after) / np.sqrt(np.vecdot(before, before) * np.vecdot(after, after) + 1e-20)
        noise = config.change_noise_s / _STEP_S * (1 / (steps - starts) + 1 / (ends - steps))
        distances = (1 - cosines) / (1 + noise) * np.maximum(pause_factors[steps - 1], pause_factors[steps])
        if not distances.max() > config.change_threshold:
            return []
        step = int(steps[distances.argmax()])
        return [*split_range(start, step), step * _STEP_SAMPLES, *split_range(step, end)]

    return split_range(0, step_count)
