"""The encoder that a device runs: a trunk over the log-mel spectrogram, and heads for features, speech and speaker."""

from collections.abc import Sequence
from typing import Final, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from cloud_trainer.encoder.pretrained import Weights, WhisperLayer, WhisperStem, apply_attention, apply_layer_norm
from cloud_trainer.encoder.targets import FEATURE_COUNT
from cloud_trainer.encoder.teacher_heads import SPEAKER_DIMENSIONS, pool_statistics
from export.mel import MEL_BANDS

_ATTENTION_HEADS: Final = 4
_KERNEL_SIZE: Final = 7


class StudentOutput(NamedTuple):
    frames: Tensor
    features: Tensor
    speech_logits: Tensor
    speaker_frames: Tensor
    """Of shape (clips, steps of 80 ms, SPEAKER_DIMENSIONS). The mean over any window is its speaker embedding."""


class CompactTrunk(nn.Module):
    """Convolutional blocks at 40 ms, and then blocks with attention at 80 ms. It is trained from scratch."""

    def __init__(self, early_width: int = 160, early_depth: int = 2, width: int = 256, depth: int = 6) -> None:
        super().__init__()
        self.width = width
        self.early = nn.Sequential(
            _Subsampling(MEL_BANDS, early_width),
            nn.ReLU(),
            _Subsampling(early_width, early_width),
            *(_Block(early_width, has_attention=False) for _ in range(early_depth)),
            _Subsampling(early_width, width),
        )
        self.blocks = nn.ModuleList(_Block(width, has_attention=index % 2 == 1) for index in range(depth))

    def forward(self, mel: Tensor) -> list[Tensor]:
        outputs = [self.early(3 * mel - 1)]
        for block in self.blocks:
            outputs.append(block(outputs[-1]))
        return [outputs[1], outputs[-3], outputs[-1]]


class WhisperTrunk(nn.Module):
    """Whisper's first three layers. Frames are averaged in pairs before each of `pooled_layers`, from 20 to 80 ms."""

    def __init__(
        self, weights: Weights, mel: Tensor, *, pooled_layers: Sequence[int] = (0, 1), unit_count: int = 1280
    ) -> None:
        """Each feed-forward layer is pruned to the `unit_count` units that matter most on the batch `mel`."""
        super().__init__()
        self.stem, self.pooled_layers = WhisperStem(weights), pooled_layers
        layers = [WhisperLayer(weights, index) for index in range(3)]
        self.layers = nn.ModuleList(layers)
        self.to(mel.device)
        with torch.no_grad():
            frames = self.stem(mel)
            for index, layer in enumerate(layers):
                frames = _average_pairs(frames) if index in pooled_layers else frames
                layer.prune_units(frames, unit_count)
                frames = layer(frames)
        self.width = frames.shape[2]

    def forward(self, mel: Tensor) -> list[Tensor]:
        frames, outputs = self.stem(mel), list[Tensor]()
        for index, layer in enumerate(self.layers):
            if index in self.pooled_layers:
                outputs = [_average_pairs(output) for output in outputs]
                frames = outputs[-1] if outputs else _average_pairs(frames)
            outputs.append(frames := layer(frames))
        return outputs


class Student(nn.Module):
    def __init__(self, trunk: CompactTrunk | WhisperTrunk) -> None:
        """`trunk` returns the outputs of an early, a middle and the last layer, in steps of 80 ms."""
        super().__init__()
        self.trunk, width = trunk, trunk.width
        self.feature_head = _PooledHead(2 * width, 384, FEATURE_COUNT)
        self.speech_head = _PooledHead(2 * width, 64, 1)
        self.speaker_head = nn.Sequential(nn.Linear(2 * width, 512), nn.ReLU(), nn.Linear(512, SPEAKER_DIMENSIONS))

    def encode(self, mel: Tensor) -> StudentOutput:
        """`mel` has shape (clips, frames, MEL_BANDS)."""
        early, middle, last = map(apply_layer_norm, self.trunk(mel))
        frames = torch.cat([middle, last], 2)
        speaker_frames = self.speaker_head(torch.cat([early, middle], 2)).float()
        return StudentOutput(frames, self.feature_head(frames), self.speech_head(frames), speaker_frames)

    def forward(self, mel: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Return the graph's outputs `features`, `speech`, `voice` and `voice_frames` for one segment's `mel`."""
        _, features, speech_logits, speaker_frames = self.encode(mel[None])
        return features, speech_logits.sigmoid(), functional.normalize(speaker_frames.mean(1)), speaker_frames[0]


class _PooledHead(nn.Module):
    def __init__(self, input_width: int, unit_count: int, output_width: int) -> None:
        super().__init__()
        self.hidden, self.output = nn.Linear(input_width, unit_count), nn.Linear(2 * unit_count, output_width)

    def forward(self, frames: Tensor) -> Tensor:
        outputs: Tensor = self.output(apply_layer_norm(pool_statistics(self.hidden(frames).relu())))
        return outputs.float()


class _Subsampling(nn.Module):
    """A convolution with kernel size 4 and stride 2, written as a matrix product, which runs well in int8."""

    def __init__(self, input_width: int, output_width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(4 * input_width, output_width)

    def forward(self, frames: Tensor) -> Tensor:
        count = frames.shape[1] // 2
        padded = torch.cat([frames[:, :1], frames, frames[:, -1:]], 1)
        pairs = padded[:, : 2 * count + 2].reshape(frames.shape[0], count + 1, -1)
        outputs: Tensor = self.linear(torch.cat([pairs[:, :-1], pairs[:, 1:]], 2))
        return outputs


class _Block(nn.Module):
    """Optional self-attention without positions, a depthwise convolution and a feed-forward layer."""

    def __init__(self, width: int, *, has_attention: bool) -> None:
        super().__init__()
        self.has_attention = has_attention
        self.depthwise = nn.Conv2d(width, width, (1, _KERNEL_SIZE), padding="same", groups=width, bias=False)
        self.expansion, self.reduction = nn.Linear(width, 3 * width), nn.Linear(3 * width, width)
        with torch.no_grad():
            self.depthwise.weight[..., _KERNEL_SIZE // 2] += 0.5
            self.reduction.weight *= 0.3
            if has_attention:
                self.query_key_value, self.attention_output = nn.Linear(width, 3 * width), nn.Linear(width, width)
                self.attention_output.weight *= 0.3

    def forward(self, frames: Tensor) -> Tensor:
        if self.has_attention:
            heads = self.query_key_value(apply_layer_norm(frames)).unflatten(2, (3 * _ATTENTION_HEADS, -1))
            frames = frames + self.attention_output(apply_attention(*heads.transpose(1, 2).chunk(3, 1)))
        mixed = self.depthwise(frames.transpose(1, 2).unsqueeze(2)).squeeze(2).transpose(1, 2)
        residual: Tensor = self.reduction(self.expansion(apply_layer_norm(mixed)).relu())
        return frames + residual


def _average_pairs(frames: Tensor) -> Tensor:
    count = frames.shape[1] // 2
    return frames[:, : 2 * count].reshape(frames.shape[0], count, 2, -1).mean(2)
