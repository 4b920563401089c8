"""Imports the files of formats 1 and 2 into the database in one transaction, and then deletes them.

Every import is idempotent, so a process that is killed between the commit and the deletions loses and repeats nothing.
No model is needed: the vectors keep their encoder's id, and `History` computes the past scores.
"""

import hashlib
import json
import logging
import re
import sqlite3
import struct
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Final

import numpy as np

from edge_sdk.atomic import PARTIAL_SUFFIX
from edge_sdk.errors import EnrolmentError
from edge_sdk.types import SCALES
from edge_sdk.user.corrections import Correction
from edge_sdk.user.credentials import RecordCredential, load_credentials, replace_credentials
from edge_sdk.user.enrolment import EnrolledSegment
from edge_sdk.user.fingerprint import FRAME_BYTES
from edge_sdk.user.history import create_recording_id, quantize_embedding
from edge_sdk.user.records import decode_vector, hash_features
from edge_sdk.user.store import UserStore, insert_row, set_meta

_MARKER_NAME: Final = "voicekin-user.json"
_CREDENTIALS_NAME: Final = "voicekin-record.json"
_LEGACY_NAME: Final = re.compile(
    r"voicekin-(?P<kind>sent|enrolment|voice|corrections|history|head|permit)-(?P<id>[0-9a-f]{16})\.[a-z]+(-journal)?"
    rf"|voicekin-(user\.json|record\.json|enrolment\.lock)|\.[0-9a-f]{{16}}{re.escape(PARTIAL_SUFFIX)}"
)
_UPLOAD_ID: Final = "migrated"
_COMPARE_FEATURE_BYTES: Final = 4 * 6373
"""Format 2 stored features as float16, except for the ComParE-style set, whose rows have this size in float32."""
_logger = logging.getLogger("voicekin")


def list_legacy_files(store: UserStore) -> list[Path]:
    return [path for path in store.list_files("*voicekin-*") if _LEGACY_NAME.fullmatch(path.name)]


def read_legacy_marker(store: UserStore) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError, TypeError):
        return dict(json.loads((store.directory / _MARKER_NAME).read_bytes()))
    return {}


def read_legacy_credentials(store: UserStore) -> list[RecordCredential]:
    path = store.directory / _CREDENTIALS_NAME
    try:
        content = json.loads(path.read_bytes())
        if "servers" in content:  # format 1
            secret, addresses = bytes.fromhex(content["secret"]), content["servers"]
            return [RecordCredential(address, secret, shared=len(addresses) > 1) for address in addresses]
        return [
            RecordCredential(each["address"], bytes.fromhex(each["secret"]), *(each[key] for key in keys))
            for each in content["receipts"]
            for keys in [("store_id", "answered", "shared")]
        ]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError) as error:
        raise EnrolmentError(f"{path} is corrupt: restore it") from error


def migrate_legacy_files(store: UserStore) -> bool:
    """Migrate any files of formats 1 and 2, and return True if there were any. A corrupt file is left in place."""
    if not list_legacy_files(store):
        return False
    with store.lock("cloud"), store.lock("write"):
        paths, credentials = list_legacy_files(store), load_credentials(store)
        matches = {path: match for path in paths if (match := _LEGACY_NAME.fullmatch(path.name))}
        with store.write("speaker", "corrections", "heads") as database:
            if read_legacy_marker(store).get("made_folder"):
                set_meta(database, created_directory=True)
            try:
                replace_credentials(database, dict.fromkeys(read_legacy_credentials(store) + credentials))
            except EnrolmentError as error:
                _logger.warning("the secrets of stored records were not migrated: %s", error)
                paths.remove(store.directory / _CREDENTIALS_NAME)
            for kind, import_file in _IMPORTERS.items():
                for path, match in matches.items():
                    if match["kind"] == kind and not path.name.endswith("-journal"):
                        try:
                            import_file(database, path, match["id"])
                        except (ValueError, struct.error) as error:
                            _logger.warning("%s is corrupt, and was not migrated: %s", path, error)
                            paths.remove(path)
        for path in paths:
            path.unlink(missing_ok=True)
    return True


def _read_with_crc(path: Path) -> bytes:
    data = path.read_bytes()
    if len(data) <= 4 or zlib.crc32(data[:-4]) != int.from_bytes(data[-4:], "little"):
        raise ValueError("its checksum does not match")
    return data[:-4]


def _import_enrolment(database: sqlite3.Connection, path: Path, encoder_id: str) -> list[int]:
    """Import two counts, the hashes, durations and features, and the fingerprints. Return the segments' hashes."""
    data = _read_with_crc(path)
    hash_count, segment_count = struct.unpack_from("<II", data)
    hashes = np.frombuffer(data, "<i8", hash_count, 8).tolist()
    durations_s = np.frombuffer(data, "<f4", segment_count, 8 + 8 * hash_count).tolist()
    offset, window_hashes = 8 + 8 * hash_count + 4 * segment_count, hashes[-segment_count:]
    width = _find_feature_count(data[offset:], window_hashes[0])
    rows = np.frombuffer(data, "<f4", segment_count * width, offset).reshape(segment_count, width)
    offset, fingerprints = offset + rows.nbytes, [b""] * segment_count  # only the newest segments have one
    while offset < len(data):
        size = FRAME_BYTES * struct.unpack_from("<I", data, offset)[0]
        fingerprints.append(data[offset + 4 : (offset := offset + 4 + size)])
    existing = {each for (each,) in database.execute("SELECT hash FROM enrolment")}
    segments = zip(window_hashes, durations_s, rows, fingerprints[-segment_count:], strict=True)
    for segment_hash, duration_s, features, fingerprint in segments:
        if segment_hash not in existing:
            segment = EnrolledSegment(segment_hash, encoder_id, duration_s, None, features, fingerprint)
            insert_row(database, "enrolment", **segment.to_columns())
    database.executemany("INSERT OR IGNORE INTO enrolled_hashes (hash) VALUES (?)", zip(hashes))
    return list(window_hashes)


def _find_feature_count(data: bytes, expected_hash: int) -> int:
    """Return the width of the float32 row at the start of `data`. The files do not store it, but store its hash."""
    hasher, expected = hashlib.blake2b(digest_size=8), expected_hash.to_bytes(8, "little", signed=True)
    for offset in range(0, len(data), 4):
        hasher.update(data[offset : offset + 4])
        if hasher.digest() == expected:
            return offset // 4 + 1
    raise ValueError("its features do not match their hashes")


def _import_uploaded_enrolment(database: sqlite3.Connection, path: Path, encoder_id: str) -> None:
    hashes = _import_enrolment(database, path, encoder_id)
    database.executemany("UPDATE enrolment SET uploaded = TRUE WHERE hash = ?", zip(hashes))
    set_meta(database, upload_id=_UPLOAD_ID, stored_upload_id=_UPLOAD_ID)


def _import_centroid(database: sqlite3.Connection, path: Path, encoder_id: str) -> None:
    data = _read_with_crc(path)
    (duration_s,), embedding = struct.unpack_from("<f", data), data[4:]
    database.execute("DELETE FROM centroids WHERE embedding = ?", [embedding])
    insert_row(database, "centroids", encoder_id=encoder_id, duration_s=duration_s, embedding=embedding)


def _import_corrections(database: sqlite3.Connection, path: Path, encoder_id: str) -> None:
    """Import rows of three labels, the features and a CRC-32. Corrupt and partly written rows are skipped."""
    data = path.read_bytes()

    def is_valid(offset: int, size: int) -> bool:
        end = offset + size - 4
        return zlib.crc32(data[offset:end]).to_bytes(4, "little") == data[end : end + 4]

    sizes = range(4 * (len(SCALES) + 2), min(len(data), 2 * _COMPARE_FEATURE_BYTES) + 1, 4)
    if not (row_size := next((size for size in sizes if is_valid(0, size) or is_valid(size, size)), 0)):
        raise ValueError("its checksums do not match")
    existing = {each for (each,) in database.execute("SELECT hash FROM corrections")}
    for offset in range(0, len(data), row_size):
        if is_valid(offset, row_size):
            scores, features = np.split(np.frombuffer(data, "<f4", row_size // 4 - 1, offset), [len(SCALES)])
            correction = Correction(hash_features(features), encoder_id, 0.0, None, features, scores)
            if correction.hash not in existing:
                insert_row(database, "corrections", **correction.to_columns())


def _import_history(database: sqlite3.Connection, path: Path, encoder_id: str) -> None:
    """Import format 2's history, with one recording per day. Its rows without an embedding were verified."""
    query = "SELECT fingerprint, time, day, seconds, voice, features FROM segments JOIN features USING (id) ORDER BY id"
    recording_ids: dict[int, int] = {}
    try:
        with closing(sqlite3.connect(path)) as source:
            if not source.execute("PRAGMA user_version").fetchone()[0]:
                return
            for segment_hash, time, day, duration_s, embedding, features in source.execute(query):
                if day not in recording_ids:
                    feature_type = "<f4" if len(features) == _COMPARE_FEATURE_BYTES else "<f2"
                    recording_ids[day] = create_recording_id()
                    insert_row(
                        database, "recordings", id=recording_ids[day], encoder_id=encoder_id, feature_type=feature_type
                    )
                columns = {"recording_id": recording_ids[day], "hash": segment_hash, "time": time, "day": day}
                columns |= {"duration_s": duration_s, "is_user": None if embedding else True}
                columns |= {"embedding": quantize_embedding(decode_vector(embedding))}
                if segment_id := insert_row(database, "segments", **columns):
                    insert_row(database, "features", id=segment_id, features=features)
    except sqlite3.OperationalError:  # such as a full disk, which must abort the transaction
        raise
    except sqlite3.DatabaseError as error:
        raise ValueError(error) from error


def _import_head(database: sqlite3.Connection, path: Path, bundle_id: str) -> None:
    database.execute("DELETE FROM heads WHERE bundle_id = ?", [bundle_id])
    insert_row(database, "heads", bundle_id=bundle_id, onnx=path.read_bytes(), upload_id=_UPLOAD_ID)


_IMPORTERS: Final[Mapping[str, Callable[[sqlite3.Connection, Path, str], object]]] = {
    "sent": _import_uploaded_enrolment,  # first, because its segments are the older ones
    "enrolment": _import_enrolment,
    "voice": _import_centroid,
    "corrections": _import_corrections,
    "history": _import_history,
    "head": _import_head,
}
