"""The optimization loop of training and adaptation, with a recipe's schedule and early stopping."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from cloud_trainer.progress import ProgressCallback, ignore_progress
from cloud_trainer.training.recipe import Recipe


@contextmanager
def fork_seeded_rng(seed: int) -> Iterator[None]:
    """Seed torch within the context, and restore the caller's random state afterwards."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        yield


def run_optimizer_steps(losses: Iterable[Tensor], optimizer: Optimizer, schedule: LRScheduler | None = None) -> None:
    """Take one optimizer step for each loss. `losses` must be lazy, since each depends on the previous step."""
    for loss in losses:
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        if schedule:
            schedule.step()


def train_model(
    model: nn.Module,
    recipe: Recipe,
    *,
    steps_per_epoch: int,
    epoch_losses: Callable[[], Iterable[Tensor]],
    held_out_loss: Callable[[], Tensor] | None,
    on_progress: ProgressCallback = ignore_progress,
    task: str = "Training",
) -> None:
    """Train `model`, and restore the epoch with the least `held_out_loss`, or keep the last if that is None."""
    optimizer: Optimizer
    schedule = None
    if recipe.optimizer == "sgd":
        optimizer = torch.optim.SGD(
            model.parameters(), recipe.learning_rate, momentum=0.9, weight_decay=recipe.weight_decay, fused=True
        )
    else:
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=recipe.weight_decay, fused=True)
        total_steps = max(recipe.epochs * steps_per_epoch, 20)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, recipe.learning_rate, total_steps, pct_start=0.1)

    best_loss, best_epoch, best_state = math.inf, 0, None
    for epoch in range(recipe.epochs):
        model.train()
        run_optimizer_steps(epoch_losses(), optimizer, schedule)
        model.eval()
        on_progress(task, epoch + 1, recipe.epochs)
        if held_out_loss is None:
            continue
        with torch.no_grad():
            loss_value = held_out_loss().item()
        if loss_value < best_loss:
            best_loss, best_epoch, best_state = loss_value, epoch, copy.deepcopy(model.state_dict())
        elif epoch - best_epoch >= recipe.patience:
            on_progress(task, epoch + 1, epoch + 1)
            break
    if best_state:
        model.load_state_dict(best_state)


def train_on_rows(
    model: nn.Module,
    recipe: Recipe,
    *,
    rows: int,
    batch_loss: Callable[[Tensor], Tensor],
    held_out_loss: Callable[[], Tensor] | None,
    on_progress: ProgressCallback = ignore_progress,
    task: str = "Training",
) -> None:
    """Run `train_model` on `rows` shuffled rows. `batch_loss` takes the row indices of one batch.

    Batches have nearly equal sizes, since the CCC of a small remainder would be noisy.
    """
    steps = math.ceil(rows / recipe.batch_size)

    def iter_epoch_losses() -> Iterator[Tensor]:
        return map(batch_loss, torch.randperm(rows).tensor_split(steps))

    train_model(
        model,
        recipe,
        steps_per_epoch=steps,
        epoch_losses=iter_epoch_losses,
        held_out_loss=held_out_loss,
        on_progress=on_progress,
        task=task,
    )
