"""The personalization options of `batch` and `serve`."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Final

import click

if TYPE_CHECKING:
    from cloud_trainer.personalization import Settings


_OPTIONS: Final = (
    click.option("--paper", is_flag=True, help="Start from the paper's settings in place of voicekin's."),
    click.option(
        "--strategy",
        type=click.Choice(["unique", "oversampling", "weighting"]),
        help="How the neighbours' speech is used.  [default: unique]",
    ),
    click.option("--baseline/--no-baseline", default=None, help="Whether to apply speaker normalization."),
    click.option("--neighbours", type=int, help="The number of nearest speakers to adapt to.  [default: 5]"),
    click.option("--seconds", type=float, help="The neighbours' speech for each user; inf takes all.  [default: 200]"),
    click.option("--steps", type=int, help="Epochs of fine-tuning."),
    click.option("--learning-rate", type=float, help="The SGD learning rate of fine-tuning."),
    click.option("--momentum", type=float, help="The SGD momentum of fine-tuning."),
    click.option(
        "--stopping",
        type=click.Choice(["none", "development", "adaptation"]),
        help="Keep the epoch with the least loss on this set.",
    ),
    click.option("--seed", type=int, help="The seed for sampling the neighbours' speech.  [default: 0]"),
)


def strategy_options[Command: Callable[..., Any]](command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def pop_settings(options: dict[str, Any]) -> Settings:
    """Remove the personalization options from `options`, and return them as `Settings`."""
    from cloud_trainer.personalization import PAPER, Settings

    overrides = {
        field.name: value for field in fields(Settings) if (value := options.pop(field.name, None)) is not None
    }
    settings = replace(PAPER if options.pop("paper") else Settings(), **overrides)
    unused = {"steps", "learning_rate", "momentum"} if settings.strategy == "weighting" else {"ratio"}
    for name in sorted(unused & overrides.keys()):
        raise click.UsageError(f"--{name.replace('_', '-')} has no effect with the {settings.strategy} strategy")
    return settings
