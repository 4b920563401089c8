"""Accuracy of a teacher or a student on development speakers, measured while it trains."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Final

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cloud_trainer.encoder.dataset import Utterance
from cloud_trainer.encoder.spectra import HOP_SAMPLES, WINDOW_SAMPLES, compute_power, normalize_power
from edge_sdk.types import SCALES

_MIN_FRAMES, _MAX_FRAMES, _FRAME_GRANULARITY = 24, 640, 16
_MAX_BATCH_SIZE: Final = 128


class ValidationSet:
    """Whole utterances, batched by length."""

    def __init__(self, utterances: Sequence[Utterance], device: torch.device) -> None:
        by_frame_count = defaultdict(list)
        for utterance in utterances:
            frame_count = len(utterance.samples) // HOP_SAMPLES // _FRAME_GRANULARITY * _FRAME_GRANULARITY
            by_frame_count[min(max(frame_count, _MIN_FRAMES), _MAX_FRAMES)].append(utterance)
        self._utterances = [utterance for group in by_frame_count.values() for utterance in group]
        self._batches: list[Tensor] = []
        for frame_count, group in by_frame_count.items():
            waveforms = np.stack([np.resize(utterance.samples, frame_count * HOP_SAMPLES) for utterance in group])
            padding = WINDOW_SAMPLES // 2, WINDOW_SAMPLES // 2 - 1
            padded = functional.pad(torch.from_numpy(waveforms).to(device).float(), padding, "reflect")
            power = normalize_power(compute_power(padded.unfold(1, WINDOW_SAMPLES, HOP_SAMPLES)))
            self._batches += torch.split(power, _MAX_BATCH_SIZE)

    def compute_correlations(self, model: Callable[[Tensor], Tensor]) -> dict[str, list[float]]:
        """Return each corpus's Pearson r on the three scales, which are the first outputs of `model` for spectra."""
        if not self._batches:
            return {}
        with torch.no_grad():
            scores = torch.cat([model(power)[:, : len(SCALES)].float() for power in self._batches]).cpu()
        labels = torch.tensor([utterance.labels for utterance in self._utterances])
        corpora, correlations = np.array([utterance.corpus for utterance in self._utterances]), {}
        for corpus in np.unique(corpora).tolist():
            predicted, expected = (values[torch.from_numpy(corpora == corpus)] for values in (scores, labels))
            centred = (
                (predicted - predicted.mean(0)) * expected.isfinite(),
                (expected - expected.nanmean(0)).nan_to_num(),
            )
            correlations[corpus] = functional.cosine_similarity(*centred, 0).tolist()
        return correlations
