"""The teacher's members. Each takes the layer outputs of a frozen backbone."""

import copy
from dataclasses import dataclass
from typing import Final, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cloud_trainer.encoder.dataset import EMOTION_COUNT
from cloud_trainer.encoder.pretrained import Backbone, apply_layer_norm
from edge_sdk.types import SCALES

SCALE_COUNT: Final = len(SCALES)
OUTPUT_COUNT: Final = SCALE_COUNT + EMOTION_COUNT
SPEAKER_DIMENSIONS: Final = 128

_HIDDEN_UNITS: Final = 512
_RIDGE_LOGIT_SCALE: Final = 6.0
_SPEAKER_MARGIN: Final = 0.2
_SPEAKER_LOGIT_SCALE: Final = 30.0


class EmotionOutput(NamedTuple):
    frames: Tensor
    embedding: Tensor
    outputs: Tensor
    """The three scores, and then the emotion logits."""


@dataclass(frozen=True)
class RidgeConfig:
    backbone: str
    layers: tuple[int, ...]
    ridge: float
    nuisance_weight: float
    """Penalizes the directions in which unlabelled speech varies, such as accents and microphones."""


@dataclass(frozen=True)
class FineTuningConfig:
    backbone: str
    layers: tuple[int, ...]
    frozen_depth: int
    learning_rate: float


class RidgeHead(nn.Module):
    """Ridge regression on pooled statistics of frozen layers, fitted on the offsets from each speaker's mean."""

    def __init__(self, config: RidgeConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config, self.frozen_depth = config, max(config.layers)
        width = 2 * backbone.width * len(config.layers)
        self.mean, self.std, self.origin = (nn.Buffer(torch.zeros(width)) for _ in range(3))
        self.weight = nn.Buffer(torch.zeros(width, OUTPUT_COUNT))

    def pool_layers(self, layers: list[Tensor]) -> Tensor:
        pooled = [torch.std_mean(layers[index].float(), 1) for index in self.config.layers]
        return torch.cat([part for std, mean in pooled for part in (mean, (std + 1e-3).log())], 1)

    def fit(self, pooled: Tensor, labels: Tensor, emotions: Tensor, speakers: Tensor) -> None:
        """Unlabelled rows score 0 on average, and each output gets 80% of its target's standard deviation."""
        self.std[:], self.mean[:] = torch.std_mean(pooled, 0)
        features, is_labelled = self._standardize(pooled), labels.isfinite().any(1)
        classes = functional.one_hot(emotions + 1, EMOTION_COUNT + 1)[:, 1:]
        targets = torch.cat([labels.where(labels.isfinite(), labels.nanmean(0).nan_to_num()), classes], 1)
        membership = functional.one_hot(torch.unique(speakers[is_labelled], return_inverse=True)[1]).float()
        inputs, targets = (
            rows[is_labelled] - membership @ (membership.T @ rows[is_labelled] / membership.sum(0)[:, None])
            for rows in (features, targets)
        )
        reference = features if is_labelled.all() else features[~is_labelled]
        penalty = self.config.nuisance_weight * reference.T.cov(correction=0)
        penalty.diagonal().add_(self.config.ridge)
        weight = torch.linalg.solve(inputs.T @ inputs / len(inputs) + penalty, inputs.T @ targets / len(inputs))
        self.weight[:] = weight * 0.8 * targets.std(0) / ((inputs @ weight).std(0) + 1e-9)
        self.weight[:, SCALE_COUNT:] *= _RIDGE_LOGIT_SCALE
        self.origin[:] = reference.mean(0)

    def forward(self, layers: list[Tensor]) -> EmotionOutput:
        embedding = self._standardize(self.pool_layers(layers))
        with torch.autocast(embedding.device.type, enabled=False):
            return EmotionOutput(layers[self.frozen_depth], embedding, (embedding - self.origin) @ self.weight)

    def _standardize(self, pooled: Tensor) -> Tensor:
        return ((pooled - self.mean) / (self.std + 1e-6)).clamp(-3, 3)


class FineTunedHead(nn.Module):
    """A trainable copy of the backbone's layers above `config.frozen_depth`, statistics pooling and a linear output."""

    def __init__(self, config: FineTuningConfig, backbone: Backbone) -> None:
        super().__init__()
        self.config, self.frozen_depth = config, config.frozen_depth
        self.layers = copy.deepcopy(nn.ModuleList(list(backbone.layers)[config.frozen_depth : max(config.layers)]))
        self.layers.requires_grad_()
        width = backbone.width * len(config.layers)
        self.frame_head = nn.Sequential(
            nn.BatchNorm1d(width, affine=False, momentum=0.03),
            nn.Dropout(0.1),
            nn.Linear(width, _HIDDEN_UNITS),
            nn.GELU(),
        )
        self.pooled_norm = nn.BatchNorm1d(2 * _HIDDEN_UNITS, affine=False, momentum=0.03)
        self.output = nn.Linear(2 * _HIDDEN_UNITS, OUTPUT_COUNT)
        nn.init.zeros_(self.output.weight)

    def forward(self, layers: list[Tensor]) -> EmotionOutput:
        layers = layers[: self.frozen_depth + 1]
        for layer in self.layers:
            layers.append(layer(layers[-1]))
        stacked = torch.cat([apply_layer_norm(layers[index]) for index in self.config.layers], 2)
        frames = self.frame_head(stacked.flatten(0, 1)).unflatten(0, stacked.shape[:2])
        embedding = self.pooled_norm(pool_statistics(frames))
        outputs = 0.3 * self.output(functional.dropout(embedding, 0.3, self.training)).float()
        return EmotionOutput(frames, embedding, outputs)


class SpeakerHead(nn.Module):
    """A speaker embedding from the first `frozen_depth` layers."""

    def __init__(self, backbone: Backbone, frozen_depth: int) -> None:
        super().__init__()
        self.frozen_depth = frozen_depth
        self.adapters = nn.ModuleList(nn.Linear(backbone.width, 192) for _ in range(frozen_depth))
        self.hidden = nn.Linear(192 * frozen_depth, 1024)
        self.output = nn.Sequential(
            nn.BatchNorm1d(2048),
            nn.Dropout(0.1),
            nn.Linear(2048, SPEAKER_DIMENSIONS),
            nn.BatchNorm1d(SPEAKER_DIMENSIONS, affine=False),
        )

    def forward(self, layers: list[Tensor]) -> Tensor:
        adapted = [
            apply_layer_norm(adapter(frames)) for adapter, frames in zip(self.adapters, layers[1:], strict=False)
        ]
        frames = self.hidden(functional.gelu(torch.cat(adapted, 2))).relu()
        return functional.normalize(self.output(pool_statistics(frames)).float())


class SpeakerClassifier(nn.Module):
    """Computes the additive-margin softmax loss of speaker embeddings."""

    def __init__(self, class_count: int) -> None:
        super().__init__()
        self.centroids = nn.Parameter(0.02 * torch.randn(class_count, SPEAKER_DIMENSIONS))

    def forward(self, embeddings: Tensor, classes: Tensor) -> Tensor:
        cosines = (embeddings @ functional.normalize(self.centroids).T).float()
        cosines = cosines.scatter_add(1, classes[:, None], cosines.new_full((len(classes), 1), -_SPEAKER_MARGIN))
        return functional.cross_entropy(_SPEAKER_LOGIT_SCALE * cosines, classes, reduction="none")


def pool_statistics(frames: Tensor) -> Tensor:
    """Return the mean and the standard deviation over time."""
    frames = frames.float()
    mean = frames.mean(1, keepdim=True)
    return torch.cat([mean[:, 0], ((frames - mean).square().mean(1) + 1e-4).sqrt()], 1)
