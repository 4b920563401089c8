"""Calibrates a trained head on held-out speakers: its output scale, its zero and its emotion probabilities.

Scores of training speakers are overconfident, because the encoder and the head have both been fitted to them.
"""

from collections import Counter
from collections.abc import Sequence, Set
from typing import Final

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from cloud_trainer.bundle.emotion_classifier import EmotionClassifierWeights
from cloud_trainer.corpora import Clip
from cloud_trainer.corpora.emotions import EMOTION_LABELS, NEUTRAL, get_emotion_label
from edge_sdk.types import Floats
from export.emotion_classifier import INVERSE_TEMPERATURE, NEUTRAL_LOGIT_BIAS

_MIN_CALIBRATION_CLIPS: Final = 30
_MAX_OUTPUT_SCALE: Final = 3.0
_MIN_CLIPS_PER_EMOTION: Final = 10
_MIN_EMOTIONS: Final = 3
_EMOTION_PRIORS: Final = {NEUTRAL: 4.0, "happy": 2.0, "sad": 2.0, "angry": 2.0}
"""Relative class priors. The other emotions, which are rarer outside acted corpora, have 1."""
_EVERYDAY_NEUTRAL_FRACTION: Final = 0.78
# Held-out speakers share their corpora with training. These two simulate the scores of an unseen corpus.
_DOMAIN_GAIN: Final = 0.7
_DOMAIN_NOISE_STD: Final = (0.19, 0.14, 0.11)
_NOISY_COPIES: Final = 8


def select_calibration_rows(
    clips: Sequence[Clip], held_out: Set[str], min_count: int = _MIN_CALIBRATION_CLIPS
) -> NDArray[np.bool_]:
    """Return a mask of the clips of the `held_out` speakers, or of all clips if those are fewer than `min_count`."""
    mask = np.array([clip.speaker in held_out for clip in clips])
    return mask if mask.sum() >= min_count else np.ones_like(mask)


def fit_output_scale(scores: Floats, labels: Floats) -> Floats:
    """Return the factors that give `scores` the standard deviation of `labels`, which maximizes CCC.

    The factor is 1 for a scale whose labels are missing or constant.
    """
    masked = np.ma.masked_invalid(labels)
    ratios = np.ma.masked_equal(masked.std(axis=0), 0) / np.ma.array(scores, mask=masked.mask).std(axis=0)
    factors: Floats = ratios.filled(1).clip(max=_MAX_OUTPUT_SCALE).astype(np.float32)
    return factors


def fit_emotion_classifier(
    clips: Sequence[Clip], scores: Floats, *, held_out: Set[str], everyday_scores: Floats | None, seed: int
) -> EmotionClassifierWeights | None:
    """Fit the emotion probabilities as a function of the scores, so that the two never contradict each other.

    Args:
        clips: The labelled clips.
        scores: The calibrated head's scores for `clips`.
        held_out: Each emotion is fitted on these speakers alone, if they have enough clips of it.
        everyday_scores: The scores of unlabelled speech. They set the decision threshold of neutral.
        seed: The seed of the noise.

    Returns:
        The weights, or None unless neutral and two other emotions each have enough clips.
    """
    targets = [get_emotion_label(clip) for clip in clips]
    counts = Counter(targets)
    labels = tuple(label for label in EMOTION_LABELS if counts[label] >= _MIN_CLIPS_PER_EMOTION)
    if NEUTRAL not in labels or len(labels) < _MIN_EMOTIONS:
        return None
    class_rows = []
    for label in labels:
        rows = [row for row, target in enumerate(targets) if target == label]
        class_rows.append(
            np.array(rows)[select_calibration_rows([clips[row] for row in rows], held_out, _MIN_CLIPS_PER_EMOTION)]
        )
    sizes = np.array([len(rows) for rows in class_rows]) * _NOISY_COPIES
    inputs = _DOMAIN_GAIN * scores[np.concatenate(class_rows).repeat(_NOISY_COPIES)]
    inputs += np.random.default_rng(seed).normal(0, _DOMAIN_NOISE_STD, inputs.shape)
    priors = np.array([_EMOTION_PRIORS.get(label, 1.0) for label in labels])
    sample_weights = (sizes.sum() * priors / priors.sum() / sizes).repeat(sizes)
    model = LogisticRegression().fit(inputs, np.arange(len(labels)).repeat(sizes), sample_weight=sample_weights)
    weights, bias = model.coef_.T, model.intercept_
    if everyday_scores is not None:
        logits = everyday_scores @ weights + bias
        bias[0] += np.quantile(logits[:, 1:].max(axis=1) - logits[:, 0], _EVERYDAY_NEUTRAL_FRACTION)
    # The exported graph applies these two constants, which the stored weights of older bundles rely on.
    weights, bias = weights / INVERSE_TEMPERATURE, bias / INVERSE_TEMPERATURE
    bias[0] -= NEUTRAL_LOGIT_BIAS
    return EmotionClassifierWeights(labels, torch.tensor(weights).float(), torch.tensor(bias).float())
