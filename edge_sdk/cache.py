"""The cache directory, for results that are slow to compute and can be recomputed."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def get_cache_directory(name: str) -> Path:
    """Return the subdirectory `name` of the cache, creating it if necessary."""
    directory = Path(os.environ.get("VOICEKIN_CACHE") or user_cache_path("voicekin")) / name
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory
