"""The Muon optimizer, batched over matrices of one shape."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Final

import torch
from torch import Tensor, nn

_MOMENTUM: Final = 0.95
_NEWTON_SCHULZ_STEPS: Final = 5


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without AVX-512, a CPU multiplies matrices in bfloat16 tens of times slower than in float32."""
    return device.type == "cuda" or torch.backends.cpu.get_cpu_capability() == "AVX512"


class Muon(torch.optim.Optimizer):
    """Updates have AdamW's RMS. `torch.optim.Muon` launches 20 kernels a matrix, and always computes in bfloat16."""

    def __init__(self, matrices: Iterable[nn.Parameter], *, lr: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__([{"params": group} for group in by_shape.values()], {"lr": lr, "weight_decay": weight_decay})

    def step(self, closure: Any = None) -> Any:
        with torch.no_grad():
            for group in self.param_groups:
                matrices = group["params"]
                gradients = torch.stack([matrix.grad for matrix in matrices])
                if not (state := self.state[matrices[0]]):
                    state["momentum"] = torch.zeros_like(gradients)
                updates = _orthogonalize(gradients.lerp_(state["momentum"].lerp_(gradients, 1 - _MOMENTUM), _MOMENTUM))
                torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(matrices, list(updates), alpha=-0.2 * group["lr"] * max(updates.shape[1:]) ** 0.5)


def _orthogonalize(matrices: Tensor) -> Tensor:
    is_tall = matrices.shape[1] > matrices.shape[2]
    result = (matrices.mT if is_tall else matrices) / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    result = result.bfloat16() if has_fast_bfloat16(result.device) else result
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    updates: Tensor = (result.mT if is_tall else result).float().contiguous()
    return updates
