"""The callback through which long-running functions report their progress."""

from collections.abc import Callable

type ProgressCallback = Callable[[str, int, int], None]
"""Called with a task's name, its completed step count and its total step count."""


def ignore_progress(task: str, completed: int, total: int) -> None:
    """Do nothing. This is the default `ProgressCallback`."""
