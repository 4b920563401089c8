"""The training loop of every stage, with checkpoints from which it resumes exactly."""

import time
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, Self

import torch
from torch import Tensor, nn

from cloud_trainer.encoder.muon import has_fast_bfloat16
from cloud_trainer.progress import ProgressCallback
from edge_sdk.model.manifest import compute_content_id

CHECKPOINT_INTERVAL_S: Final = 300.0

_MAX_GRADIENT_NORM: Final = 2.0


@dataclass(frozen=True)
class RunContext:
    work_directory: Path
    """Holds the checkpoints of this run alone."""
    seed: int
    report_progress: ProgressCallback

    def derive(self, *settings: object) -> Self:
        """Return the context of the later stages that depend on `settings`. It has a subdirectory of its own."""
        (directory := self.work_directory / compute_content_id(*settings)).mkdir(parents=True, exist_ok=True)
        return replace(self, work_directory=directory)

    def get_checkpoint_path(self, name: str) -> Path:
        return self.work_directory / f"{name.lower().replace(' ', '-')}.pt"

    def seed_step(self, name: str, step: int = -1) -> None:
        """Seed torch for one step, so that the step does not depend on which ones this process ran before it."""
        torch.manual_seed(zlib.crc32(f"{self.seed} {name} {step}".encode()))  # the CPU generator keeps only 32 bits


@dataclass(frozen=True)
class Stage:
    """A warmup-stable-decay schedule. Until the decay starts, a run can be resumed with more `steps`."""

    name: str
    steps: int
    warmup_steps: int = 60
    decay_fraction: float = 0.7

    def get_learning_rate_factor(self, step: int) -> float:
        return min((step + 1) / self.warmup_steps, 1, (1 - step / self.steps) / self.decay_fraction)


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def save_checkpoint(state: object, path: Path) -> None:
    """Stream `state` to `path` atomically."""
    torch.save(state, partial_path := path.with_suffix(".partial"))
    partial_path.replace(path)


def run_stage(
    stage: Stage,
    model: nn.Module,
    learning_rates: Mapping[torch.optim.Optimizer, float],
    compute_loss: Callable[[int], Tensor],
    context: RunContext,
) -> None:
    """Train `model` in place. `compute_loss` takes the step, and samples its batch from torch's global generator."""
    path = context.get_checkpoint_path(stage.name)
    parts: list[nn.Module | torch.optim.Optimizer] = [model, *learning_rates]
    first_step = 0
    if path.exists():
        saved_step, saved_total, *states = torch.load(path, map_location="cpu", weights_only=True)
        if saved_total == stage.steps or saved_step <= min(saved_total, stage.steps) * (1 - stage.decay_fraction):
            first_step = saved_step
            for part, state in zip(parts, states, strict=False):  # a finished stage has no optimizer state
                part.load_state_dict(state)

    saved_at = time.monotonic()
    for step in range(first_step, stage.steps):
        context.seed_step(stage.name, step)
        model.train()
        torch.autograd.backward(loss := compute_loss(step))
        for optimizer, learning_rate in learning_rates.items():
            parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
            nn.utils.clip_grad_norm_(parameters, _MAX_GRADIENT_NORM)
            for group in optimizer.param_groups:
                group["lr"] = learning_rate * stage.get_learning_rate_factor(step)
            optimizer.step()
            optimizer.zero_grad()
        is_finished = step + 1 == stage.steps
        if is_finished or time.monotonic() - saved_at >= CHECKPOINT_INTERVAL_S:
            if not loss.isfinite():
                raise FloatingPointError(f"stage {stage.name!r} diverged: the loss is {loss.item()} at step {step}")
            states = [part.state_dict() for part in ([model] if is_finished else parts)]
            save_checkpoint([step + 1, stage.steps, *states], path)
            saved_at = time.monotonic()
        context.report_progress(stage.name, step + 1, stage.steps)
    model.eval()
