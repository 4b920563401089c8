"""Speaker turns from an external diarizer: a list of (start, end, label), or an RTTM file."""

import math
import os
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Final

from edge_sdk.audio.convert import TIME_TOLERANCE_S
from edge_sdk.errors import AudioError
from edge_sdk.types import SAMPLE_RATE
from edge_sdk.vad import SpeechSegment

type Turn = tuple[float, float, str]
"""The start and end in seconds, and the speaker's label."""
type Turns = Iterable[Turn] | str | os.PathLike[str]
"""Turns in any order, or the path of an RTTM file."""

MAX_RTTM_CHARACTERS: Final = 50_000_000
_ANONYMOUS_FILE_IDS: Final = ("<NA>", "waveform")  # pyannote writes these for audio without a name


class Timeline:
    """A partition of time into intervals with one label each. Gaps and overlaps of speakers have the label None."""

    def __init__(self, turns: Iterable[Turn]) -> None:
        deltas: defaultdict[float, Counter[str]] = defaultdict(Counter)
        self._last_start_s = 0.0
        for index, turn in enumerate(turns):
            start, end, label = _validate_turn(turn, f"turns[{index}]")
            deltas[start][label] += 1
            deltas[end][label] -= 1
            self._last_start_s = max(self._last_start_s, start)
        self._boundaries_s: list[float] = [-math.inf]
        self._labels: list[str | None] = [None]
        active: Counter[str] = Counter()
        for time_s in sorted(deltas):
            active += deltas[time_s]  # removes the labels whose count falls to 0
            if (sole_label := next(iter(active)) if len(active) == 1 else None) != self._labels[-1]:
                self._boundaries_s.append(time_s)
                self._labels.append(sole_label)

    def split(self, speech: SpeechSegment) -> Iterator[tuple[SpeechSegment, str | None]]:
        """Yield the part of `speech` in each interval, with its label. Parts under 0.25 s are dropped."""
        first, end = (bisect_right(self._boundaries_s, time_s) for time_s in (speech.start, speech.end))
        cuts = [round((time_s - speech.start) * SAMPLE_RATE) for time_s in self._boundaries_s[first:end]]
        for start, stop, label in zip(
            [0, *cuts], [*cuts, len(speech.samples)], self._labels[first - 1 : end], strict=True
        ):
            if part := speech.crop(start, stop):
                yield part, label

    def check_duration(self, duration_s: float) -> None:
        """Raise `AudioError` if a turn starts after the end of the audio."""
        if self._last_start_s > duration_s + TIME_TOLERANCE_S:
            raise AudioError(
                f"a turn starts at {self._last_start_s:g} s, but the audio ends at {duration_s:.2f} s:"
                " turns must be in seconds, and belong to this recording"
            )


def load_timeline(turns: Turns, audio_path: Path | None) -> Timeline:
    """Validate `turns`. If it is an RTTM file, select the turns of the recording at `audio_path`."""
    return Timeline(read_rttm(Path(turns), audio_path) if isinstance(turns, str | os.PathLike) else turns)


def read_rttm(path: Path, audio_path: Path | None) -> list[Turn]:
    """Return the turns whose file id is the name of `audio_path`. Without a path, the file must have one file id."""
    recordings = parse_rttm(path)
    matches = list(recordings)
    if audio_path:
        names = ["_".join(name.split()) for name in (audio_path.name, audio_path.stem)]
        matches = [file_id for file_id in recordings if PureWindowsPath(file_id).name in names]
        matches = matches or [file_id for file_id in recordings if file_id in _ANONYMOUS_FILE_IDS]
    if len(matches) == 1:
        return recordings[matches[0]]
    file_ids = ", ".join(map(repr, list(matches or recordings)[:5]))
    if matches:
        raise AudioError(f"{path} has turns of several recordings ({file_ids}), and the audio's name selects none")
    raise AudioError(f"{path} has turns of {file_ids}, and none of {names[1]!r}: the file id must be the audio's name")


def parse_rttm(path: Path) -> dict[str, list[Turn]]:
    """Return the turns of each file id. Raise `AudioError` if the file is unreadable, malformed or without turns."""
    try:
        with path.expanduser().open(encoding="utf-8-sig") as file:
            text = file.read(MAX_RTTM_CHARACTERS + 1)
    except OSError as error:
        raise AudioError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise AudioError(f"{path} is not UTF-8 text: save the RTTM file as UTF-8") from error
    if len(text) > MAX_RTTM_CHARACTERS:
        raise AudioError(f"{path} exceeds the limit of {MAX_RTTM_CHARACTERS:,} characters for an RTTM file")
    recordings: dict[str, list[Turn]] = {}
    for line_number, line in enumerate(text.splitlines(), 1):
        location = f"{path}, line {line_number}"
        match line.replace("\ufeff", "").split():  # concatenated files have inner byte order marks
            case ["SPEAKER", *fields] if len(fields) > 9:
                raise AudioError(
                    f"{location} has {len(fields) + 1} fields, and RTTM has at most 10:"
                    " write one turn per line, with _ for spaces in labels and file ids"
                )
            case ["SPEAKER", file_id, _, onset, duration, _, _, label, *_]:
                try:
                    turn = float(onset), float(onset) + float(duration), label
                except ValueError:
                    raise AudioError(f"{location}: onset {onset!r} and duration {duration!r} must be numbers") from None
                recordings.setdefault(file_id, []).append(_validate_turn(turn, location))
            case [kind, *fields] if not kind.startswith((";", "#")) and (len(fields) < 8 or not kind.isupper()):
                raise AudioError(f"{location}: expected RTTM, as in SPEAKER name 1 0.5 4.2 <NA> <NA> label <NA> <NA>")
    if not recordings:
        raise AudioError(f"{path} has no SPEAKER line: check the diarizer's output, or score without turns")
    return recordings


def _validate_turn(turn: Turn, location: str) -> Turn:
    try:
        start, end, label = turn
        start, end = float(start), float(end)
    except TypeError, ValueError:
        raise AudioError(f"{location} must be (start, end, label), not {turn!r:.80}") from None
    if not 0 <= start <= end < math.inf:
        raise AudioError(f"{location}: a turn needs finite times with 0 <= start <= end, not {start:g} s to {end:g} s")
    # Rounding closes the gap of one ulp between onset + duration and the next onset.
    return round(start, 6), round(end, 6), str(label)
