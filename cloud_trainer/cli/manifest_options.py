"""The argument and the option of every subcommand that reads manifests."""

import re
from pathlib import Path

import click

from cloud_trainer.corpora.clips import Scale, is_valid_scale

_BOUND = r"\s*([-+]?\d+(?:[.,]\d+)?)\s*"
_SCALE = re.compile(rf"{_BOUND}(?:-|\.\.|:|to){_BOUND}")


def _parse_scale(_context: click.Context, _option: click.Parameter, text: str | None) -> Scale | None:
    if text is None:
        return None
    if match := _SCALE.fullmatch(text):
        low, high = (float(bound.replace(",", ".")) for bound in match.groups())
        if is_valid_scale(low, high):
            return low, high
    raise click.BadParameter(f"{text!r} is not a LOW-HIGH range, such as 1-7 or -3..3")


manifests_argument = click.argument(
    "manifests", metavar="MANIFEST...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
"""Passes `manifests: tuple[Path, ...]`."""

scale_option = click.option(
    "--scale",
    metavar="LOW-HIGH",
    callback=_parse_scale,
    help="The rating scale of the manifests, such as 1-7, 0-1 or -3..3.  [default: -1..1, if some are negative]",
)
"""Passes `scale: tuple[float, float] | None`."""
