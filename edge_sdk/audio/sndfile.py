"""Decodes with libsndfile, which is always installed, fast and seekable."""

from collections.abc import Iterator
from typing import IO, Final

import numpy as np
import soundfile

from edge_sdk.audio.convert import BLOCK_FRAMES, TIME_TOLERANCE_S, Block
from edge_sdk.errors import AudioError

_UNKNOWN_FRAMES: Final = 2**63 - 1
_MP3_PADDING_S: Final = 0.25
_LOOK_AHEAD_BYTES: Final = 1 << 20


class Mp3LengthError(AudioError):
    """An MP3 continues past the length that libsndfile read in its header, or estimated from its first frame."""


class SequentialSoundFile(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Return False.

        soundfile seeks after each read of a seekable file, which restarts an MP3 decoder with a click.
        """
        return False


def decode_with_sndfile(sound: SequentialSoundFile, file: IO[bytes], start_s: float) -> Iterator[Block]:
    """Yield blocks from `start_s`, or from the start if `sound` is not seekable. The last block may be empty."""
    rate, position, failure = sound.samplerate, 0, None
    can_seek, is_mp3 = soundfile.SoundFile.seekable(sound), sound.format == "MP3"
    if start_s and can_seek and sound.frames != _UNKNOWN_FRAMES:
        # An MP3 frame depends on earlier ones. A seek to the very end would not reveal whether more audio follows.
        target = min(round(start_s * rate) - (rate if is_mp3 else 0), sound.frames - rate)
        try:
            position = sound.seek(target) if target > 0 else 0
        except soundfile.LibsndfileError:  # a FLAC file is truncated before `target`, and its decoder is now invalid
            file.seek(0)
            with SequentialSoundFile(file) as reopened:
                yield from decode_with_sndfile(reopened, file, 0)
            return
    # To convert samples, libsndfile calls back into Python for every 8 KB. So 16-bit PCM is read unconverted.
    dtype: type[np.int16 | np.float32] = np.int16 if sound.subtype == "PCM_16" else np.float32
    while True:
        frames = np.empty((min(sound.frames - position, BLOCK_FRAMES // sound.channels), sound.channels), dtype)
        if is_mp3:  # a failed read reports no frame count, so the remaining NaNs mark the position
            frames.fill(np.nan)
        try:
            frames = sound.read(out=frames)
        except soundfile.LibsndfileError as error:
            decoded_count = np.isfinite(frames[:, 0]).sum() if is_mp3 else sound.tell() - position if can_seek else 0
            failure, frames = error, frames[: max(decoded_count, 0)]
        yield Block(frames, rate, position / rate)
        position += len(frames)
        if failure or position == sound.frames or not len(frames):
            break

    if is_mp3:
        byte_rate = file.tell() * rate / max(position, rate)
        remainder = file.read(_LOOK_AHEAD_BYTES)
        if len(remainder) - remainder.count(0) > _MP3_PADDING_S * byte_rate:
            if failure:
                raise AudioError(f"the file is corrupt after {position / rate:.0f} s") from failure
            raise Mp3LengthError
    elif failure and file.read(1):  # only the last frame may be truncated
        raise AudioError(f"the file is corrupt after {position / rate:.0f} s: {failure.error_string}") from failure
    elif sound.format == "OGG" and position + TIME_TOLERANCE_S * rate < sound.frames != _UNKNOWN_FRAMES:
        lost_s = (sound.frames - position) / rate
        raise AudioError(
            f"the file is corrupt, or has gaps: {lost_s:.1f} s of it are missing, so later times would be early;"
            " for gaps, run: pip install 'voicekin[av]'"
        )
