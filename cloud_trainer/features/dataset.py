"""Clips with the features of their original audio and of augmented copies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import numpy as np

from cloud_trainer.corpora import Clip, Corpus
from cloud_trainer.features.augmentation import Augmentation
from cloud_trainer.features.extraction import extract_features
from cloud_trainer.features.utterance import Utterance
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from edge_sdk.model import Attribution
from edge_sdk.model.manifest import compute_content_id
from edge_sdk.types import Floats
from export.encoder import Encoder


@dataclass(frozen=True)
class Dataset:
    encoder: Encoder
    attributions: tuple[Attribution, ...]
    clips: tuple[Clip, ...]
    utterances: tuple[tuple[Utterance, ...], ...]
    """For each clip: the original, then its augmented copies."""

    @property
    def originals(self) -> list[Utterance]:
        """The unaugmented utterance of each clip."""
        return [copies[0] for copies in self.utterances]

    def stack_features(self, rows: Iterable[int]) -> Floats:
        """Return pooled features in shape (copies, rows, features). The original replaces a copy without speech."""
        clips = (self.utterances[row] for row in rows)
        return np.stack([[(each if each.has_speech else copies[0]).pooled for each in copies] for copies in clips], 1)

    def select_trainable(self) -> Self:
        """Return the clips that have speech and are not in a test split."""
        spoken = {clip for clip, utterance in zip(self.clips, self.originals, strict=True) if utterance.has_speech}
        return self.filter_clips(lambda clip: clip in spoken and clip.split != "test")

    def filter_clips(self, predicate: Callable[[Clip], bool]) -> Self:
        rows = [row for row, clip in enumerate(self.clips) if predicate(clip)]
        corpora = {self.clips[row].corpus for row in rows}
        return replace(
            self,
            attributions=tuple(each for each in self.attributions if each.name in corpora),
            clips=tuple(self.clips[row] for row in rows),
            utterances=tuple(self.utterances[row] for row in rows),
        )


def load_dataset(
    corpora: Sequence[Corpus],
    encoder: str | Encoder,
    *,
    versions: int = 1,
    pool: Pool | None = None,
    on_progress: ProgressCallback = ignore_progress,
) -> Dataset:
    """Extract the features of each clip and of `versions - 1` augmented copies.

    `encoder` is one of `ENCODER_NAMES`, the directory of a trained encoder, or a bundle's `encoder`.
    """
    encoder, clips = Encoder.load(encoder), tuple(clip for corpus in corpora for clip in corpus.clips)
    for_speaker = cache(lambda speaker: [get_training_augmentation(speaker, index) for index in range(versions)])
    utterances = extract_features(
        clips, encoder, get_augmentations=lambda clip: for_speaker(clip.speaker), pool=pool, on_progress=on_progress
    )
    attributions = tuple(Attribution(corpus.name, corpus.licence, corpus.credit) for corpus in corpora)
    return Dataset(encoder, attributions, clips, tuple(utterances))


def get_training_augmentation(speaker: str, copy_index: int) -> Augmentation:
    """Return the augmentation of all of a speaker's clips in one copy, so that each copy simulates another user.

    Copies come in pairs that share a speed perturbation: the first is clean, and the second is noisy and may be
    reverberant, narrowband or compressed. Every third pair is randomly cropped. Copy 0 is the original.
    """
    if copy_index == 0:
        return Augmentation()
    pair, is_noisy = divmod(copy_index, 2)
    seed = int(compute_content_id(speaker), 16)
    pair_rng, rng = np.random.default_rng([seed, pair, 0]), np.random.default_rng([seed, copy_index, 1])
    speed = round(float(np.exp((-1) ** pair * pair_rng.uniform(0.03, 0.15))), 2) if pair else 1.0
    clean = Augmentation(speed=speed, microphone=int(rng.integers(2**31)), random_crop=pair % 3 == 2)
    if not is_noisy:
        return clean
    return replace(
        clean,
        rt60_s=rng.uniform(0.1, 0.6) if rng.random() < 0.4 else 0.0,
        snr_db=rng.uniform(8, 35),
        noise_slope=rng.uniform(0, 2),
        telephone=rng.random() < 1 / 3,
        rumble_snr_db=rng.uniform(-5, 15) if rng.random() < 0.4 else None,
        compression_ratio=rng.uniform(2, 8) if rng.random() < 0.35 else 1.0,
    )
