"""RECOLA, in its original and AVEC layouts: one recording per speaker, with traces of valence and arousal."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow
from cloud_trainer.corpora.importers.traces import (
    DEFAULT_DELAY_S,
    UNRATED,
    Span,
    Trace,
    label_turns,
    read_duration_s,
    read_numbers,
    read_traces,
)

_NAME = re.compile(r"P\d+|(?P<split>train|dev|test)_\d+")
# In order of preference. Other directories contain features, also under arousal/ and valence/.
_TRACE_DIRECTORIES = ("ratings_gold_standard", "emotional_behaviour", "ratings_individual", "individual")
_SEPARATORS = {".arff": ",", ".csv": ";"}
_WINDOW_S = 5


def read_rows(corpus: CorpusDirectory, *, delay_s: float = DEFAULT_DELAY_S) -> Iterator[ManifestRow]:
    """Read all turns. Dominance is NaN, because it was rated only once per recording."""
    for name in corpus.list_recordings():
        if not (match := _NAME.fullmatch(name)) or not (audio := corpus.find_audio(name)):
            continue
        tables = [file for file in corpus.files if file.stem == name and file.suffix in _SEPARATORS]
        traces = {scale: _read_scale_traces(corpus, tables, scale) for scale in ("valence", "arousal")}
        if any(traces.values()):
            recording = ManifestRow(audio, name, UNRATED, split=match["split"])
            yield from label_turns(corpus, recording, _read_turns(corpus, tables, audio), traces, delay_s=delay_s)
        else:
            corpus.skipped_counts["a whole recording without traces"] += 1


def _read_scale_traces(corpus: CorpusDirectory, tables: Sequence[Path], scale: str) -> list[Trace]:
    for directory in _TRACE_DIRECTORIES:
        if copies := [table for table in tables if table.parts[-3:-1] == (directory, scale)]:
            path = corpus.deduplicate_copies(copies)
            return read_traces(corpus, path, _SEPARATORS[path.suffix])
    return []


def _read_turns(corpus: CorpusDirectory, tables: Sequence[Path], audio: Path) -> list[Span]:
    if timings := [table for table in tables if table.parent.name.lower().endswith("timings")]:
        return [
            (start, stop) for start, stop, *_ in read_numbers(corpus, corpus.deduplicate_copies(timings), ";").tolist()
        ]
    note = f"Recordings without speech timings are cut into windows of {_WINDOW_S} s."
    if note not in corpus.notes:
        corpus.notes.append(note)
    return list(pairwise(map(float, range(0, int(read_duration_s(audio)) + 1, _WINDOW_S))))
