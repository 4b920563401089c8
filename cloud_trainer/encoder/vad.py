"""Distils our VAD from Silero's. The student's input is a noisy scene, and the teacher's the clean speech in it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Final

import numpy as np
import soxr
import torch
from torch import Tensor, nn
from torch.nn import functional

from cloud_trainer.corpora import Clip
from cloud_trainer.encoder.noise import NoiseCorpus
from cloud_trainer.encoder.stage import RunContext, Stage, run_stage
from cloud_trainer.encoder.synthesis import synthesize_breath_noise, synthesize_machine
from cloud_trainer.features.augmentation import Augmentation
from edge_sdk.audio import read
from edge_sdk.runtime import Session
from edge_sdk.types import Floats
from edge_sdk.vad import FRAME_SAMPLES, AutomaticGainControl, VadModel, VadOptions, VadStream
from export.vad import SPECTRA_WIDTH, build_spectra_graph, build_vad_graph

_HIDDEN_UNITS: Final = 96
_STATE_WIDTH: Final = 64
_SCENE_FRAMES: Final = 256
_SCENES_PER_STEP: Final = 32
_STEPS_PER_SCENE: Final = 1.1
_TEACHER_SOFT_RANGE: Final = 0.1, 0.3
"""Teacher probabilities outside this range become 0 or 1, so that the student's seldom stay near a threshold."""
_CERTAIN_SPEECH_DB, _CERTAIN_SILENCE_DB = 10, 42
"""Levels below a clip's loudest frame. The teacher misses distorted shouts, and labels faint noise as speech."""
_CLEAN_FRACTION: Final = 0.25
"""Of the scenes. Some recorders write pauses as digital silence, which simulated reverberation would fill."""
_HIGH_PITCH_FRACTION: Final = 0.2
"""Of the clips, which are sped up to reach the pitch of a child or a shout."""
_HARD_NEGATIVE_WEIGHT: Final = 0.08
"""A laugh starts like a word. The encoder's speech classifier, which gets the whole segment, makes the decision."""


class _VadNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.input = nn.Linear(SPECTRA_WIDTH, _HIDDEN_UNITS)
        self.lstm = nn.LSTM(_HIDDEN_UNITS, _STATE_WIDTH, batch_first=True)
        self.output = nn.Linear(_STATE_WIDTH, 1)

    def forward(self, spectra: Tensor) -> Tensor:
        logits: Tensor = self.output(self.lstm(self.input(spectra).relu())[0])
        return logits[..., 0]


@dataclass(frozen=True)
class SceneSampler:
    """Composes eight seconds of clips, pauses and non-speech, recorded through one channel."""

    clips: Sequence[Clip]
    noise: NoiseCorpus
    ambience_paths: Sequence[str]
    rir_paths: Sequence[str]
    teacher: VadModel

    def sample_scene(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Return the samples, and each frame's target probability and loss weight."""
        parts: list[tuple[Floats, Floats]] = []
        while sum(len(frames) for frames, _ in parts) < _SCENE_FRAMES:
            frames, targets = self._sample_speech(rng) if rng.random() < 0.6 else self._sample_non_speech(rng)
            peak: float = 10 ** rng.uniform(-0.9, 0)
            parts.append((frames / max(float(np.abs(frames).max()), 1e-9) * peak, targets))
        frames, targets = (np.concatenate(part)[:_SCENE_FRAMES] for part in zip(*parts, strict=True))
        if rng.random() < _CLEAN_FRACTION:
            return frames.ravel(), targets
        hiss = rng.standard_normal(frames.size, np.float32) * 10 ** rng.uniform(-5, -2.7)
        return self._sample_augmentation(rng).apply((frames.ravel() + hiss).astype(np.float32), rng), targets

    def _sample_speech(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        clip = self.clips[int(rng.integers(len(self.clips)))]
        samples = read(clip.file, start_s=clip.start, end_s=clip.end)
        if rng.random() < _HIGH_PITCH_FRACTION:
            samples = soxr.resample(samples, round(rng.uniform(1.2, 2), 1), 1, "LQ")
        frames = np.pad(samples, (0, 4 * FRAME_SAMPLES - len(samples) % FRAME_SAMPLES)).reshape(-1, FRAME_SAMPLES)
        power = frames.var(axis=1) + 1e-20
        below_peak_db = 10 * np.log10(power.max() / power)
        sharpened = np.interp(VadStream(self.teacher)(frames), _TEACHER_SOFT_RANGE, (0, 1))
        is_certain = [below_peak_db < _CERTAIN_SPEECH_DB, below_peak_db > _CERTAIN_SILENCE_DB]
        targets = np.stack([np.select(is_certain, [1, 0], sharpened), np.ones(len(frames))], 1, dtype=np.float32)
        return _apply_distortion(frames, rng), targets

    def _sample_non_speech(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        kind, frame_count, weight = rng.random(), int(rng.integers(5, 80)), 1.0
        samples = np.zeros(frame_count * FRAME_SAMPLES, np.float32)
        if kind < 0.25:
            samples = (synthesize_machine if kind < 0.14 else synthesize_breath_noise)(len(samples), rng)
        elif kind < 0.525:
            samples, weight = self.noise.sample_hard_negative(len(samples), rng), _HARD_NEGATIVE_WEIGHT
        return samples.reshape(-1, FRAME_SAMPLES), np.full((frame_count, 2), [0, weight], np.float32)

    def _sample_augmentation(self, rng: np.random.Generator) -> Augmentation:
        room, noise = rng.random(2)
        return Augmentation(
            snr_db=rng.uniform(-5, 25) if noise < 0.52 else rng.uniform(5, 40) if noise < 0.72 else None,
            background=str(rng.choice(self.ambience_paths)) if rng.random() < 0.57 else None,
            rt60_s=float(np.exp(rng.uniform(np.log(0.15), np.log(2.0)))) if room < 0.27 else 0.0,
            reverb_to_direct_db=rng.uniform(-12, 6),
            rir_path=str(rng.choice(self.rir_paths)) if room > 0.92 else None,
            noise_slope=rng.uniform(0, 2),
            microphone=int(rng.integers(2**31)) if rng.random() < 0.7 else None,
            telephone=rng.random() < 0.1,
        )


def train_vad(sampler: SceneSampler, *, steps: int, device: torch.device, context: RunContext) -> bytes:
    """Train the VAD and return its graph."""
    stage = Stage("VAD", steps)
    context.seed_step(stage.name)
    network, compute_spectra = _VadNetwork().to(device), Session(build_spectra_graph())
    scene_count = max(round(steps / _STEPS_PER_SCENE), _SCENES_PER_STEP)

    @cache
    def render_scenes() -> Tensor:
        """A scene takes far longer to render than to train on, so each is rendered once and sampled often."""
        scenes = torch.empty(scene_count, _SCENE_FRAMES, SPECTRA_WIDTH + 2, dtype=torch.half)
        for index in range(scene_count):
            samples, targets = sampler.sample_scene(np.random.default_rng([context.seed, index]))
            spectra = compute_spectra(rows=AutomaticGainControl(VadOptions())(samples.reshape(-1, FRAME_SAMPLES)))[0]
            scenes[index] = torch.from_numpy(np.hstack([spectra, targets]))
            context.report_progress("VAD scenes", index + 1, scene_count)
        return scenes.to(device)

    def compute_loss(_step: int) -> Tensor:
        batch = render_scenes()[torch.randint(scene_count, (_SCENES_PER_STEP,))].float()
        spectra, targets = batch.tensor_split([SPECTRA_WIDTH], 2)
        return functional.binary_cross_entropy_with_logits(network(spectra), targets[..., 0], targets[..., 1])

    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), fused=True)
    run_stage(stage, network, {optimizer: 5e-3}, compute_loss, context)
    return build_vad_graph({name: weights.cpu().numpy() for name, weights in network.state_dict().items()})


def _apply_distortion(speech: Floats, rng: np.random.Generator) -> Floats:
    """Return `speech` unchanged, or occasionally clipped like a shout or breathy like a whisper."""
    kind = rng.random()
    if kind < 0.12:
        limit = np.abs(speech).max() / rng.uniform(2, 20)
        return np.asarray(speech.clip(-limit, limit), np.float32)
    if kind < 0.24:
        return speech * (1 + rng.uniform(0.3, 1.5) * rng.standard_normal(speech.shape, np.float32))
    return speech
