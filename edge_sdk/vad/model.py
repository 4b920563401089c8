"""Frame-level speech probabilities: a low-pass filter, automatic gain control, then a small recurrent network."""

import math
from dataclasses import dataclass
from typing import Final

import numpy as np

from edge_sdk.runtime import Session
from edge_sdk.types import Floats
from edge_sdk.vad.options import CONTEXT_SAMPLES, FRAME_SAMPLES, VadOptions

_MIN_POWER: Final = 1e-20


@dataclass(frozen=True)
class VadModel:
    """The VAD graph and its options. It is stateless, so any number of streams can share it."""

    session: Session
    options: VadOptions


class VadStream:
    """The VAD's recurrent state and gain control for one contiguous region of audio."""

    def __init__(self, model: VadModel) -> None:
        self._session, self._gain_control = model.session, AutomaticGainControl(model.options)
        self._h = self._c = np.zeros((1, 1, self._session.input_widths["h"]), np.float32)

    def __call__(self, frames: Floats) -> Floats:
        """Return the speech probabilities of the next `frames`, of shape (frame_count, FRAME_SAMPLES)."""
        probabilities, self._h, self._c = self._session(rows=self._gain_control(frames), h=self._h, c=self._c)
        return probabilities


class AutomaticGainControl:
    """Causal level normalization of the VAD's input.

    The VAD misses quiet speech, so the gain brings the recent peak level to `target_db`. The gain is limited so that
    the noise floor stays `headroom_db` below that. Both levels scale with the input, so the output is level-invariant.
    """

    def __init__(self, options: VadOptions) -> None:
        self._options = options
        self._history = np.zeros(CONTEXT_SAMPLES + 2, np.float32)
        self._peak_db, self._floor_db = -math.inf, math.inf

    def __call__(self, frames: Floats) -> Floats:
        """Map shape (frame_count, FRAME_SAMPLES) to (frame_count, CONTEXT_SAMPLES + FRAME_SAMPLES)."""
        if self._options.remove_dc_offset:
            frames = _remove_dc_offset(frames)
        samples = np.concatenate([self._history, frames.ravel()])
        self._history = samples[-len(self._history) :].copy()
        # Resamplers differ in the band just under 8 kHz. The FIR filter (1, 2, 1) removes it.
        for _ in range(2):
            samples = samples[1:] + samples[:-1]
        context = samples[:-CONTEXT_SAMPLES].reshape(-1, FRAME_SAMPLES)[:, :CONTEXT_SAMPLES]
        inputs = np.concatenate([context, samples[CONTEXT_SAMPLES:].reshape(-1, FRAME_SAMPLES)], 1)
        inputs *= self._compute_gains(inputs)[:, None]
        return inputs

    def _compute_gains(self, frames: Floats) -> Floats:
        """A scalar loop, because a stream passes about ten frames per call, for which numpy's overhead dominates."""
        options, peak_db, floor_db, gains = self._options, self._peak_db, self._floor_db, []
        for energy in np.vecdot(frames, frames).tolist():
            level_db = 10 * math.log10(max(energy / frames.shape[1], _MIN_POWER))
            peak_db = max(level_db, peak_db - options.release_db_per_frame)
            floor_db = min(level_db, floor_db + options.floor_rise_db_per_frame)
            gains.append(10 ** ((options.target_db - max(peak_db, floor_db + options.headroom_db)) / 20))
        self._peak_db, self._floor_db = peak_db, floor_db
        return np.array(gains, np.float32)


def _remove_dc_offset(frames: Floats) -> Floats:
    """Subtract each frame's mean from its nonzero samples. Shifting zero padding too would create a step."""
    centred: Floats = (frames != 0).astype(np.float32)
    centred *= (np.vecdot(frames, centred) / -np.maximum(np.vecdot(centred, centred), 1))[:, None]
    centred += frames
    return centred
