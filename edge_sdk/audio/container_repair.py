"""Finds the byte range of each recording in a file, and presents it to a decoder as a separate file.

Decoders stop after the first of several concatenated files, trust the stale WAV header of a killed recorder, and decode
a tag's cover art as audio.
"""

import io
import re
from collections.abc import Iterator, Sequence
from struct import Struct
from typing import IO, Any, Final, NamedTuple

_ID3V2: Final = re.compile(rb"ID3[\x02-\x04]\x00[\x00\x10\x20\x40\x80\xc0][\x00-\x1f][\x00-\x7f]{3}")

# A format's magic bytes, and their offset in the file. Each pattern is too long to occur by chance in audio data, and
# starts with a literal, which makes the search much faster.
type _Signature = tuple[re.Pattern[bytes], int]
_OGG: Final = re.compile(rb"OggS\x00\x02\x00{8}"), 0
_FLAC: Final = re.compile(rb"fLaC[\x00\x80]\x00\x00\x22"), 0
_WEBM: Final = re.compile(rb"\x1a\x45\xdf\xa3.{1,8}\x42[\x86\x82]", re.DOTALL), 0
_MP4: Final = re.compile(rb"ftyp(?<=\x00\x00\x00.ftyp)[ -~]{4}", re.DOTALL), 4
_WAV: Final = re.compile(rb"WAVE(?<=(?:RIFF|RIFX|RF64)....WAVE)(?<!riff.{12})", re.DOTALL), 8  # FLAC may keep a header
_AIFF: Final = re.compile(rb"AIF[FC](?<=FORM.{8})(?<!aiff.{12})", re.DOTALL), 8
_CONTAINER_SIGNATURES: Final = _OGG, _FLAC, _WEBM, _MP4, _WAV, _AIFF
_ALL_SIGNATURES: Final = *_CONTAINER_SIGNATURES, (_ID3V2, 0)
_TERMINATING_SIGNATURES: Final = {
    _OGG: _ALL_SIGNATURES,
    _FLAC: _CONTAINER_SIGNATURES,
    _WEBM: (_WEBM, _OGG, _MP4, _WAV),
    _MP4: (_MP4, _OGG, _WEBM),
}
"""The signatures that end a recording of each format. The others can occur inside it, in a track header or a tag."""

_MIN_RECORDING_BYTES: Final = 256  # a closer signature starts a second track of the same Ogg file
_HEAD_BYTES: Final = 32
_SEARCH_BYTES: Final = 1 << 16

_CHUNK_ID: Final = re.compile(rb"[\w ]{4}")
_UINT32_LE, _UINT32_BE, _UINT64_LE = Struct("<I"), Struct(">I"), Struct("<Q")
_RF64_SIZE_OFFSET: Final = 28
_MAX_HEADER_BYTES: Final = 16 << 20

_ID3V1_BYTES: Final = 128


class ByteRange(NamedTuple):
    """The bytes [start, end) of a file. `header` overrides the first `len(header)` of them."""

    start: int
    end: int
    header: bytes = b""


class FileSlice(io.RawIOBase):
    """A read-only file object over a byte range of another."""

    def __init__(self, file: IO[bytes], byte_range: ByteRange) -> None:
        self._file = file
        self._byte_range = byte_range
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._byte_range.end - self._byte_range.start)[whence], 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, end, header = self._byte_range
        stop = min(self._position + len(buffer), end - start)
        data = header[self._position : stop]
        data += read_at(self._file, start + self._position + len(data), stop - self._position - len(data))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def read_at(file: IO[bytes], position: int, length: int) -> bytes:
    file.seek(position)
    return file.read(max(length, 0))


def split_concatenated(file: IO[bytes], size: int) -> list[ByteRange]:
    """Return the byte range of each recording in `file`. Most files contain one."""
    return list(_find_recording_ranges(file, size)) or [ByteRange(0, size)]


def _find_recording_ranges(file: IO[bytes], size: int) -> Iterator[ByteRange]:
    start = 0
    while start < size:
        head = read_at(file, start, _HEAD_BYTES)
        if tag := _get_id3v2_size(head):
            start += tag
        elif (signature := _match_signature(head)) in (_WAV, _AIFF):
            yield (byte_range := _get_chunked_range(file, start, size))
            start = byte_range.end
        elif signature:
            yield (
                byte_range := ByteRange(
                    start, _find_signature(file, _TERMINATING_SIGNATURES[signature], start + _MIN_RECORDING_BYTES, size)
                )
            )
            start = byte_range.end
        elif start or head.startswith(
            b"\xff"
        ):  # MP3 and AAC have no container, so only tags mark the boundary of files
            next_start = _find_signature(file, _ALL_SIGNATURES, start + 1, size)
            if (end := _find_trailing_tags(file, next_start)) > start:
                yield ByteRange(start, end)
            start = next_start
        else:
            return


def _match_signature(head: bytes) -> _Signature | None:
    return next(((pattern, offset) for pattern, offset in _CONTAINER_SIGNATURES if pattern.match(head, offset)), None)


def _find_signature(file: IO[bytes], signatures: Sequence[_Signature], start: int, size: int) -> int:
    """Return the first offset >= `start` at which a file with one of `signatures` begins, or `size`."""
    for position in range(start, size, _SEARCH_BYTES):
        data = read_at(file, position, min(_SEARCH_BYTES + _HEAD_BYTES, size - position))
        if offsets := [
            match.start() - offset for pattern, offset in signatures if (match := pattern.search(data, offset))
        ]:
            return position + min(offsets)
    return size


def _get_chunked_range(file: IO[bytes], start: int, size: int) -> ByteRange:
    """Return the range of the WAV or AIFF at `start`, with a repaired header if its data size is wrong."""
    magic = read_at(file, start, 4)
    field = _UINT32_LE if magic in (b"RIFF", b"RF64") else _UINT32_BE
    data_offset = start + 12
    while True:
        head = read_at(file, data_offset, 8)
        data_offset += 8
        if len(head) < 8 or data_offset - start > _MAX_HEADER_BYTES:
            return ByteRange(start, size)
        if head[:4] in (b"data", b"SSND"):
            break
        (length,) = field.unpack_from(head, 4)
        data_offset += length + length % 2

    size_field, size_field_offset = (
        (_UINT64_LE, start + _RF64_SIZE_OFFSET) if magic == b"RF64" else (field, data_offset - 4)
    )
    if size_field_offset + size_field.size > data_offset:
        return ByteRange(start, size)
    (declared_size,) = size_field.unpack(read_at(file, size_field_offset, size_field.size))
    if (
        data_offset + declared_size <= size
        and (end := _find_metadata_end(file, data_offset + declared_size, size, field)) is not None
    ):
        return ByteRange(start, end)
    end = _find_signature(file, _CONTAINER_SIGNATURES, data_offset, size)
    repaired_size = size_field.pack(min(end - data_offset, 256**size_field.size - 1))
    return ByteRange(start, end, read_at(file, start, size_field_offset - start) + repaired_size)


def _find_metadata_end(file: IO[bytes], declared_end: int, size: int, field: Struct) -> int | None:
    """Return the offset of the next file, or `size`. Return None if audio data continues past `declared_end`."""
    position, has_metadata = declared_end, False
    while position + 8 <= size:
        head = read_at(file, position, _HEAD_BYTES)
        if head[0] == 0:  # pads a chunk of odd length
            position, head = position + 1, head[1:].ljust(8, b"\0")
        if _match_signature(head) or (
            has_metadata and head.startswith(b"\xff")
        ):  # after a tag, that byte starts an MP3
            return position
        length = _ID3V1_BYTES if head.startswith(b"TAG") else _get_id3v2_size(head)
        if not length and _CHUNK_ID.match(head):
            length = 8 + field.unpack_from(head, 4)[0]
        if not 0 < length <= size - position:
            return size if has_metadata else None
        position, has_metadata = position + length, True
    return size


def _get_id3v2_size(head: bytes) -> int:
    """Return the size of the ID3v2 tag at the start of `head`, or 0 if there is none."""
    if not _ID3V2.match(head):
        return 0
    header_and_footer = 20 if head[5] == 0x10 else 10
    return header_and_footer + (head[6] << 21 | head[7] << 14 | head[8] << 7 | head[9])


def _find_trailing_tags(file: IO[bytes], end: int) -> int:
    """Return the offset of the ID3v1 and APE tags that end at `end`, or `end` if there are none."""
    if end >= _ID3V1_BYTES and read_at(file, end - _ID3V1_BYTES, 3) == b"TAG":
        end -= _ID3V1_BYTES
    if end >= 32 and (footer := read_at(file, end - 32, 32)).startswith(b"APETAGEX"):
        header = 32 if footer[23] & 0x80 else 0
        end -= header + int.from_bytes(footer[12:16], "little")
    return end
