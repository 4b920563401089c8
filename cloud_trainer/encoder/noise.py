"""Non-speech audio for training: backgrounds for augmentation, and negatives for the VAD and the speech classifier."""

from collections.abc import Sequence
from typing import Final

import numpy as np
import soxr
import torch
from numpy.typing import NDArray

from cloud_trainer.encoder.augmentation import RIR_SAMPLES, ChannelAugmentation
from cloud_trainer.encoder.synthesis import (
    synthesize_breath_noise,
    synthesize_horn,
    synthesize_machine,
    synthesize_music,
)
from edge_sdk.model.front_end import TARGET_RMS
from edge_sdk.types import SAMPLE_RATE, Floats

_CLIP_SAMPLES: Final = 6 * SAMPLE_RATE
_MIN_BACKGROUND_SAMPLES: Final = 20 * SAMPLE_RATE
_FRAME_SAMPLES: Final = 320
_AUDIBLE_RANGE_DB: Final = 30.0


class NoiseCorpus:
    """Recorded events such as laughs and animals, ambience, room impulse responses, and synthetic music."""

    def __init__(
        self,
        *,
        events: Sequence[Floats],
        ambience: Sequence[Floats],
        rooms: Sequence[Floats],
        music_count: int,
        rng: np.random.Generator,
    ) -> None:
        self._events, self._ambience, self._rooms = [_trim_silence(event) for event in events], ambience, rooms
        self._music = [synthesize_music(_CLIP_SAMPLES, rng) for _ in range(music_count)]

    def sample_hard_negative(self, length: int, rng: np.random.Generator) -> Floats:
        """Return `length` samples of non-speech, which may be resampled, mixed, reversed or synthetic."""
        kind = rng.random()
        if kind < 0.14:
            return (synthesize_machine if kind < 0.09 else synthesize_breath_noise)(length, rng)
        speed = rng.choice([1, 1, round(2 ** rng.uniform(-0.8, 0.8), 1)])
        sound = soxr.resample(self._concatenate_events(int(length * speed) + 2, rng), speed, 1, "LQ")[:length]
        if kind < 0.3:
            sound = sound + rng.uniform(0.2, 1) * self.sample_hard_negative(length, rng)
        return np.asarray(sound[:: -1 if rng.random() < 0.15 else 1], np.float32)

    def sample_non_speech_clip(self, rng: np.random.Generator) -> NDArray[np.float16]:
        """Return a hard negative, or occasionally ambience with a horn in it."""
        if rng.random() > 0.08:
            return normalize_to_half(self.sample_hard_negative(_CLIP_SAMPLES, rng))
        ambience = self._ambience[int(rng.integers(len(self._ambience)))]
        clip = ambience.take(rng.integers(len(ambience)) + np.arange(_CLIP_SAMPLES), mode="wrap")
        horn = synthesize_horn(int(rng.integers(SAMPLE_RATE // 4, 3 * SAMPLE_RATE)), rng)
        clip[SAMPLE_RATE:][: len(horn)] += rng.choice([0, 10 ** rng.uniform(-0.3, 1)]) * clip.std() * horn
        return normalize_to_half(clip)

    def create_channel(self, device: torch.device) -> ChannelAugmentation:
        background = np.concatenate([normalize_to_half(part) for part in (*self._ambience, *self._music[::3])])
        background = np.resize(background, max(len(background), _MIN_BACKGROUND_SAMPLES))
        from_direct_sound = [room[np.abs(room).argmax() :] for room in self._rooms]
        responses = np.stack([np.pad(room, (0, RIR_SAMPLES))[:RIR_SAMPLES] for room in from_direct_sound])
        return ChannelAugmentation(torch.from_numpy(background).to(device), torch.from_numpy(responses).to(device))

    def _concatenate_events(self, length: int, rng: np.random.Generator) -> Floats:
        sounds = self._music if rng.random() < 0.15 else self._events
        parts: list[Floats] = []
        while sum(len(part) for part in parts) < length:
            sound = sounds[int(rng.integers(len(sounds)))]
            parts += [np.zeros(rng.integers(SAMPLE_RATE // 5), np.float32), sound / (np.abs(sound).max() + 1e-9)]
        joined = np.concatenate(parts)
        return joined[rng.integers(len(joined) - length + 1) :][:length]


def normalize_to_half(samples: Floats) -> NDArray[np.float16]:
    """Return `samples` in float16, with a mean of 0 and an RMS of `TARGET_RMS`."""
    return np.asarray((samples - samples.mean()) * (TARGET_RMS / (samples.std() + 1e-9)), np.float16)


def _trim_silence(samples: Floats) -> Floats:
    """Remove the quiet start and end, as the VAD would."""
    frames = np.pad(samples, (0, _FRAME_SAMPLES - len(samples) % _FRAME_SAMPLES)).reshape(-1, _FRAME_SAMPLES)
    power = frames.var(axis=1)
    audible = np.flatnonzero(power >= power.max() * 10 ** (-_AUDIBLE_RANGE_DB / 10))
    return frames[audible[0] : audible[-1] + 1].ravel()
