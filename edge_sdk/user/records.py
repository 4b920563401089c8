"""The fields that identify a segment in the store, and the mapping of stored vectors to the loaded model's encoder."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import Any, Final, Self

import numpy as np

from edge_sdk.model import DeviceModel
from edge_sdk.segment import Segment
from edge_sdk.types import Floats
from edge_sdk.user.speaker_verification import normalize_rows

_VECTOR_COLUMNS: Final = {"embedding", "features", "scores"}


@dataclass(frozen=True, eq=False)
class StoredSegment:
    """Identifies a segment in a user's store. `User.find_segments` returns these."""

    hash: int
    encoder_id: str
    duration_s: float
    embedding: Floats | None = field(repr=False)

    @classmethod
    def from_row(cls, row: Sequence[Any]) -> Self:
        """Decode an SQL row whose columns are in the order of the fields. Vectors are stored as float32."""
        values = dict(zip(cls.__dataclass_fields__, row, strict=True))
        for name in values.keys() & _VECTOR_COLUMNS:
            values[name] = decode_vector(values[name])
        return cls(**values)

    def to_columns(self) -> dict[str, Any]:
        """Return the fields as SQL values, with arrays as bytes."""
        return {name: value.tobytes() if isinstance(value, np.ndarray) else value for name, value in vars(self).items()}


def hash_features(features: Floats) -> int:
    """Return the 64-bit BLAKE2 hash that identifies a segment."""
    digest = hashlib.blake2b(np.asarray(features, "<f4").tobytes(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def identify_segments(segments: Segment | StoredSegment | Iterable[Segment | StoredSegment]) -> list[StoredSegment]:
    """Return the identity of each segment. A pooled segment yields its own and those of its parts."""
    identities: list[StoredSegment] = []
    for segment in segments if isinstance(segments, Iterable) else [segments]:
        if isinstance(segment, StoredSegment):
            identities.append(segment)
        elif isinstance(segment, Segment):
            embedding = None if segment.parts or segment.voice is None else np.asarray(segment.voice, np.float32)
            identities.append(
                StoredSegment(hash_features(segment.features), segment.encoder_id, segment.seconds, embedding)
            )
            identities += identify_segments(segment.parts)
        else:
            raise TypeError(f"segments must be results of scoring or of find_segments, not {type(segment).__name__}")
    return identities


def decode_vector(blob: bytes | None) -> Floats | None:
    return None if blob is None else np.frombuffer(blob, "<f4")


def decode_matrix(blobs: Sequence[bytes], dtype: str = "<f4") -> Floats:
    return np.frombuffer(b"".join(blobs), dtype).reshape(len(blobs), -1).astype(np.float32)


class EncoderMapper:
    """Maps vectors that any encoder produced to the encoder of `model`, if the model has a migration for them."""

    def __init__(self, model: DeviceModel) -> None:
        self.encoder_id = model.manifest.encoder_id
        self.load_migration = cache(model.load_migration)

    def can_map(self, encoder_id: str) -> bool:
        return encoder_id == self.encoder_id or self.load_migration(encoder_id) is not None

    def map_features(self, encoder_id: str, features: Floats) -> Floats:
        """Map rows of `features`. `can_map(encoder_id)` must be True."""
        migration = None if encoder_id == self.encoder_id else self.load_migration(encoder_id)
        return migration.map_features(features) if migration else features

    def map_embeddings(self, encoder_id: str, embeddings: Floats) -> Floats | None:
        if encoder_id == self.encoder_id:
            return embeddings
        migration = self.load_migration(encoder_id)
        return migration.map_speaker_embeddings(normalize_rows(embeddings)) if migration else None

    def map_records[Record: StoredSegment](self, records: Iterable[Record]) -> list[Record]:
        """Map each record's `embedding` and `features`, and omit the records that cannot be mapped."""
        mapped: list[Record] = []
        for encoder_id, group in groupby(records, attrgetter("encoder_id")):
            if encoder_id == self.encoder_id:
                mapped += group
            elif self.can_map(encoder_id):
                mapped += map(self._map_record, group)
        return mapped

    def _map_record[Record: StoredSegment](self, record: Record) -> Record:
        changes: dict[str, Any] = {}
        if record.embedding is not None:
            embeddings = self.map_embeddings(record.encoder_id, record.embedding[None])
            changes["embedding"] = None if embeddings is None else embeddings[0]
        if (features := getattr(record, "features", None)) is not None:
            changes["features"] = self.map_features(record.encoder_id, features[None])[0]
        return replace(record, **changes)
