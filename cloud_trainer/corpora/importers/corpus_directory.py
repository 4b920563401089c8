"""A published corpus's directory: file lookup by name, and counts of the items that an importer skips."""

import filecmp
import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from cloud_trainer.corpora.clips import Labels, Scale, normalize_rating
from cloud_trainer.corpora.rows import parse_number
from cloud_trainer.corpora.validation import ManifestError, ValidationErrors

# In order of preference, for a recording that exists in several formats.
_LOSSLESS = (".wav", ".flac", ".aiff", ".aif", ".au", ".caf", ".sph", ".w64")
_LOSSY = (".opus", ".ogg", ".oga", ".m4a", ".mp3", ".aac", ".wma", ".amr", ".webm", ".mka", ".mp4")
_AUDIO_RANKS = {suffix: rank for rank, suffix in enumerate(_LOSSLESS + _LOSSY)}
# Some of IEMOCAP's mean ratings lie half a point outside 1 to 5.
_LABEL_TOLERANCE = 0.25


@dataclass(frozen=True, slots=True)
class ManifestRow:
    """One row of the manifest to write."""

    file: Path
    speaker: str | None
    """The speaker's id within the corpus, or None if unknown."""
    labels: Labels
    emotion: str | None = None
    sex: str | None = None
    fold: int | None = None
    split: str | None = None
    start: float | None = None
    end: float | None = None


class CorpusDirectory:
    def __init__(self, directory: Path, scale: Scale) -> None:
        self.path = directory
        self.errors = ValidationErrors()
        self.skipped_counts: Counter[str] = Counter()
        self.notes: list[str] = []
        self.files = sorted(_walk_files(directory), key=str)
        self._scale = scale
        self._copies_by_name: dict[str, list[Path]] = defaultdict(list)
        for file in filter(is_audio, self.files):
            self._copies_by_name[file.stem.strip()].append(file)

    def list_recordings(self) -> list[str]:
        """Return the sorted stems of the audio files."""
        return sorted(self._copies_by_name)

    def find_audio(self, name: str) -> Path | None:
        """Return the audio file with the stem `name`, at any depth and in any format. A missing one is skipped."""
        copies = self._copies_by_name.get(name)
        if not copies:
            self.skipped_counts["no audio file"] += 1
            return None
        preferred_suffix = min((copy.suffix.lower() for copy in copies), key=_AUDIO_RANKS.__getitem__)
        return self.deduplicate_copies([copy for copy in copies if copy.suffix.lower() == preferred_suffix])

    def find_file(self, *names: str) -> Path | None:
        """Return the file that has one of `names`, in any subdirectory and ignoring case."""
        expected_names = {name.lower() for name in names}
        copies = [file for file in self.files if file.name.lower() in expected_names]
        return self.deduplicate_copies(copies) if copies else None

    def require_file(self, *names: str) -> Path:
        if path := self.find_file(*names):
            return path
        raise ManifestError(f"{self.path}: contains no {' or '.join(names)}, the file with the labels")

    def deduplicate_copies(self, copies: Sequence[Path]) -> Path:
        """Return the first of `copies`, or raise `ManifestError` if their contents differ."""
        first, *others = copies
        for other in others:
            if not filecmp.cmp(first, other, shallow=False):
                raise ManifestError(f"{first} and {other} differ; import a directory that contains only one of them")
        return first

    def parse_labels(self, ratings: Sequence[str | float], path: Path, row: int | None = None) -> Labels:
        """Map valence, arousal and dominance `ratings` to -1..1. `path` and `row` locate them in error messages."""
        valence, arousal, dominance = (self._parse_label(rating, path, row) for rating in ratings)
        return valence, arousal, dominance

    def _parse_label(self, rating: str | float, path: Path, row: int | None) -> float:
        number = parse_number(rating.strip()) if isinstance(rating, str) else rating
        if number is None or abs(label := normalize_rating(number, self._scale)) > 1 + _LABEL_TOLERANCE:
            low, high = self._scale
            self.errors.add(path, f"a rating is not a number from {low:g} to {high:g}", row, str(rating))
            return math.nan
        return math.copysign(1.0, label) if abs(label) > 1 else label


def is_audio(file: Path) -> bool:
    return file.suffix.lower() in _AUDIO_RANKS


def _walk_files(root: Path) -> Iterator[Path]:
    """Yield every file except hidden ones, such as macOS's `._` files. Each linked directory is visited once."""

    def raise_error(error: OSError) -> None:
        raise error

    visited = set()
    for name, directories, files in os.walk(root, onerror=raise_error, followlinks=True):
        directory = Path(name)
        if (resolved := directory.resolve()) in visited:
            directories.clear()
            continue
        visited.add(resolved)
        directories[:] = sorted(child for child in directories if not child.startswith("."))
        yield from (directory / file for file in files if not file.startswith("."))
