"""The feature cache: one SQLite file for each encoder and set of VAD options."""

import sqlite3
from collections.abc import Iterable
from dataclasses import astuple
from typing import Final

import numpy as np

from cloud_trainer.corpora import Clip
from cloud_trainer.features.augmentation import Augmentation
from cloud_trainer.features.utterance import Utterance
from edge_sdk.cache import get_cache_directory
from edge_sdk.errors import AudioError
from edge_sdk.model.manifest import compute_content_id
from edge_sdk.types import Floats
from export.encoder import Encoder

_SCHEMA_VERSION: Final = 3


def compute_cache_keys(clip: Clip, augmentations: Iterable[Augmentation]) -> list[str]:
    """Return a key for each augmentation of `clip`. Keys change with the file's size and modification time."""
    try:
        status = clip.file.stat()
    except OSError as error:
        raise AudioError(f"{clip.file}: {error.strerror}") from error
    audio = str(clip.file.resolve()), status.st_size, status.st_mtime_ns, clip.start, clip.end
    return [compute_content_id(audio, astuple(augmentation)) for augmentation in augmentations]


class FeatureCache:
    def __init__(self, encoder: Encoder) -> None:
        name = f"{encoder.id}-{compute_content_id(_SCHEMA_VERSION, astuple(encoder.vad_options))}.sqlite"
        self._database = sqlite3.connect(get_cache_directory("features") / name, timeout=600)
        self._database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;"
            "CREATE TABLE IF NOT EXISTS utterances "
            "(key TEXT PRIMARY KEY, features BLOB, seconds BLOB, duration REAL, embeddings BLOB)"
        )

    def get(self, key: str) -> Utterance | None:
        query = "SELECT features, seconds, duration, embeddings FROM utterances WHERE key = ?"
        if (row := self._database.execute(query, [key]).fetchone()) is None:
            return None
        features, seconds = (np.frombuffer(data, "<f4") for data in row[:2])
        embeddings = np.frombuffer(row[3], "<f4").reshape(len(seconds), -1) if row[3] else None
        return Utterance(features.reshape(len(seconds), -1 if len(seconds) else 0), seconds, row[2], embeddings)

    def put(self, entries: Iterable[tuple[str, Utterance]]) -> None:
        rows = (
            (key, _to_blob(each.features), _to_blob(each.seconds), each.duration, _to_blob(each.speaker_embeddings))
            for key, each in entries
        )
        with self._database:
            self._database.executemany("INSERT OR REPLACE INTO utterances VALUES (?, ?, ?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()


def _to_blob(values: Floats | None) -> bytes:
    return b"" if values is None else values.astype("<f4").tobytes()
