"""Validates the structure of WebM and Matroska. FFmpeg skips corrupt data, which would then look like a pause."""

from functools import partial
from typing import IO, Final

from edge_sdk.audio.container_repair import read_at
from edge_sdk.errors import AudioError

_MAX_HEADER_BYTES: Final = 12
_EBML_ID: Final = "1a45dfa3"
_PARENT_IDS: Final = ("18538067", "1f43b675")  # Segment and Cluster, whose size can be unknown
_CHILD_IDS: Final = (
    *(_EBML_ID, "114d9b74", "1549a966", "1654ae6b", "1c53bb6b", "1941a469", "1043a770", "1254c367"),
    *("e7", "5854", "a7", "ab", "a3", "a0", "af", "ec", "bf"),
)
"""The elements that a file, a Segment or a Cluster can contain (RFC 9559)."""


def check_matroska(file: IO[bytes]) -> None:
    """Raise `AudioError` if `file` is Matroska and has an invalid element that is not just trailing zeros."""
    if read_at(file, 0, 4).hex() != _EBML_ID:
        return
    offset = 0
    while len(header := read_at(file, offset, _MAX_HEADER_BYTES)) == _MAX_HEADER_BYTES:
        id_length = 9 - header[0].bit_length()  # a variable-size integer has one byte, plus one per leading zero bit
        element_id, size_length = header[:id_length].hex(), 9 - header[id_length].bit_length()
        if element_id in _PARENT_IDS:
            offset += id_length + size_length
        elif element_id in _CHILD_IDS and size_length <= 8:
            size = int.from_bytes(header[id_length : id_length + size_length]) - (1 << 7 * size_length)
            offset += id_length + size_length + size
        else:
            file.seek(offset)
            if any(data.strip(b"\0") for data in iter(partial(file.read, 1 << 16), b"")):
                raise AudioError(f"the file is corrupt at byte {offset}")
            return
