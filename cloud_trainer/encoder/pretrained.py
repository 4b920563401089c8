"""The lower layers of Whisper's encoder and of w2v-BERT 2.0, on clips of any length and without transformers."""

import math
from collections.abc import Mapping
from typing import Final

import torch
from torch import Tensor, nn
from torch.nn import functional

from cloud_trainer.encoder.spectra import compute_fbank, compute_log_mel

type Weights = Mapping[str, Tensor]

_HEAD_WIDTH: Final = 64
_LEFT_CONTEXT, _RIGHT_CONTEXT = 64, 8
"""w2v-BERT clips relative positions to this range of frames."""


def apply_layer_norm(frames: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
    """Normalize in the dtype of `frames`, where autocast would widen to float32."""
    if torch.compiler.is_exporting():  # onnxruntime 1.17 aborts on a LayerNormalization without a bias
        bias = frames.new_zeros(frames.shape[-1]) if bias is None else bias
        return functional.layer_norm(frames, frames.shape[-1:], weight, bias)
    with torch.autocast(frames.device.type, enabled=False):
        weight, bias = (None if part is None else part.to(frames.dtype) for part in (weight, bias))
        return functional.layer_norm(frames, frames.shape[-1:], weight, bias)


def apply_attention(query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None) -> Tensor:
    """Take tensors of shape (clips, heads, frames, width), and return the shape (clips, frames, heads * width)."""
    if torch.compiler.is_exporting():  # the exported form of the fused operator adds slow checks for NaN
        context: Tensor = (query * query.shape[-1] ** -0.5 @ key.mT).softmax(3) @ value
    else:
        context = functional.scaled_dot_product_attention(query, key, value, bias)
    return context.transpose(1, 2).flatten(2)


class _PretrainedModule(nn.Module):
    """Holds a copy of the checkpoint's tensors whose names start with `prefix`."""

    def __init__(self, weights: Weights, prefix: str | tuple[str, ...]) -> None:
        super().__init__()
        self.weights = nn.ParameterDict()
        for name in sorted(name for name in weights if name.startswith(prefix)):
            key = name.removeprefix(prefix) if isinstance(prefix, str) else name.rsplit("encoder.")[-1]
            tensor = weights[name].flatten(1) if weights[name].ndim > 1 else weights[name]
            self.weights[key.replace(".", "/")] = nn.Parameter(tensor.to(torch.float32, copy=True))

    def apply_linear(self, frames: Tensor, name: str) -> Tensor:
        return functional.linear(frames, self.weights[f"{name}/weight"], self.weights.get(f"{name}/bias"))

    def apply_norm(self, frames: Tensor, name: str) -> Tensor:
        return apply_layer_norm(frames, self.weights[f"{name}/weight"], self.weights[f"{name}/bias"])

    def project_heads(self, frames: Tensor, name: str) -> Tensor:
        return torch.unflatten(self.apply_linear(frames, name), 2, (-1, _HEAD_WIDTH)).transpose(1, 2)


class WhisperStem(_PretrainedModule):
    """Maps a log-mel spectrogram to frames of 20 ms. The convolutions are matrix products, which run well in int8."""

    def __init__(self, weights: Weights) -> None:
        kernels_last = {name: value.mT if value.ndim == 3 else value for name, value in weights.items()}
        super().__init__(kernels_last, ("model.encoder.conv1", "model.encoder.conv2"))

    def forward(self, mel: Tensor) -> Tensor:
        frames = self._convolve(self._convolve(mel, "conv1", 1), "conv2", 2)
        half_width = frames.shape[2] // 2
        frequencies = (-math.log(10_000) / (half_width - 1) * torch.arange(half_width, device=mel.device)).exp()
        angles = torch.arange(frames.shape[1], device=mel.device)[:, None] * frequencies
        return frames + torch.cat([angles.sin(), angles.cos()], 1).to(frames.dtype)

    def _convolve(self, frames: Tensor, name: str, stride: int) -> Tensor:
        padded = functional.pad(frames, (0, 0, 1, 1))
        taps = torch.cat([padded[:, :-2:stride], padded[:, 1:-1:stride], padded[:, 2::stride]], 2)
        return functional.gelu(self.apply_linear(taps, name))


class WhisperLayer(_PretrainedModule):
    def __init__(self, weights: Weights, index: int) -> None:
        super().__init__(weights, f"model.encoder.layers.{index}.")

    def forward(self, frames: Tensor) -> Tensor:
        frames = self._attend(frames)
        return frames + self.apply_linear(self._expand(frames), "fc2")

    @torch.no_grad()
    def prune_units(self, frames: Tensor, unit_count: int) -> None:
        """Keep the feed-forward units that change the output most on `frames`. The others' mean joins the bias."""
        std, mean = torch.std_mean(self._expand(self._attend(frames)), (0, 1))
        output_weight = self.weights["fc2/weight"]
        order = (std * output_weight.norm(dim=0)).argsort(descending=True)
        kept, pruned = order[:unit_count], order[unit_count:]
        self.weights["fc2/bias"].add_(output_weight[:, pruned] @ mean[pruned])
        self.weights["fc2/weight"] = nn.Parameter(output_weight[:, kept].contiguous())
        for name in ("fc1/weight", "fc1/bias"):
            self.weights[name] = nn.Parameter(self.weights[name][kept])

    def _attend(self, frames: Tensor) -> Tensor:
        normalized = self.apply_norm(frames, "self_attn_layer_norm")
        context = apply_attention(*(self.project_heads(normalized, f"self_attn/{part}_proj") for part in "qkv"))
        return frames + self.apply_linear(context, "self_attn/out_proj")

    def _expand(self, frames: Tensor) -> Tensor:
        return functional.gelu(self.apply_linear(self.apply_norm(frames, "final_layer_norm"), "fc1"))


class _ConformerStem(_PretrainedModule):
    def forward(self, fbank: Tensor) -> Tensor:
        return self.apply_linear(self.apply_norm(fbank, "layer_norm"), "projection")


class _ConformerLayer(_PretrainedModule):
    def forward(self, frames: Tensor) -> Tensor:
        frames = self._convolve(self._attend(self._feed_forward(frames, "ffn1")))
        return self.apply_norm(self._feed_forward(frames, "ffn2"), "final_layer_norm")

    def _feed_forward(self, frames: Tensor, name: str) -> Tensor:
        units = self.apply_linear(self.apply_norm(frames, f"{name}_layer_norm"), f"{name}/intermediate_dense")
        return frames.add(self.apply_linear(functional.silu(units), f"{name}/output_dense"), alpha=0.5)

    def _attend(self, frames: Tensor) -> Tensor:
        normalized = self.apply_norm(frames, "self_attn_layer_norm")
        query, key, value = (self.project_heads(normalized, f"self_attn/linear_{part}") for part in "qkv")
        positions = torch.arange(frames.shape[1], device=frames.device)
        distances = (positions - positions[:, None]).clamp(-_LEFT_CONTEXT, _RIGHT_CONTEXT) + _LEFT_CONTEXT
        by_distance = self.apply_linear(query, "self_attn/distance_embedding") * _HEAD_WIDTH**-0.5
        bias = by_distance.gather(3, distances.expand(*query.shape[:2], -1, -1))
        return frames + self.apply_linear(apply_attention(query, key, value, bias), "self_attn/linear_out")

    def _convolve(self, frames: Tensor) -> Tensor:
        normalized = self.apply_norm(frames, "conv_module/layer_norm")
        gated = functional.glu(self.apply_linear(normalized, "conv_module/pointwise_conv1")).mT
        kernel = self.weights["conv_module/depthwise_conv/weight"].detach()[:, None]  # its gradient is slow
        mixed = functional.conv1d(functional.pad(gated, (kernel.shape[2] - 1, 0)), kernel, groups=len(kernel)).mT
        activations = functional.silu(self.apply_norm(mixed, "conv_module/depthwise_layer_norm"))
        return frames + self.apply_linear(activations, "conv_module/pointwise_conv2")


class Backbone(nn.Module):
    """A frozen Whisper or w2v-BERT, with every layer that `weights` holds."""

    def __init__(self, weights: Weights) -> None:
        super().__init__()
        self.is_whisper = "model.encoder.conv1.weight" in weights
        depth = sum("encoder.layers." in name and name.endswith("final_layer_norm.weight") for name in weights)
        self.stem = WhisperStem(weights) if self.is_whisper else _ConformerStem(weights, "feature_projection.")
        self.layers = nn.ModuleList(
            WhisperLayer(weights, index) if self.is_whisper else _ConformerLayer(weights, f"encoder.layers.{index}.")
            for index in range(depth)
        )
        self.width = len(self.stem.weights["conv2/bias" if self.is_whisper else "projection/bias"])
        self.requires_grad_(False)

    def forward(self, power: Tensor, depth: int) -> list[Tensor]:
        """Return the output of the stem and of the first `depth` layers, in frames of 20 ms."""
        outputs = [self.stem(compute_log_mel(power) if self.is_whisper else compute_fbank(power))]
        for layer in list(self.layers)[:depth]:
            outputs.append(layer(outputs[-1]))
        return outputs
