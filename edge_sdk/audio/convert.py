"""The sample conversion that files and streams share: validate, scale, downmix and resample."""

from typing import Any, Final, NamedTuple

import numpy as np
import soxr
from numpy.typing import NDArray

from edge_sdk.errors import AudioError
from edge_sdk.types import SAMPLE_RATE, Floats

BLOCK_FRAMES: Final = 1 << 17
TIME_TOLERANCE_S: Final = 0.1
"""The error allowed in a file's timestamps, for jitter and codec padding."""

MIN_SAMPLE_RATE: Final = 4_000
MAX_SAMPLE_RATE: Final = 768_000
MAX_CHANNELS: Final = 32
MAX_PEAK: Final = 8.0  # decoders and effects overshoot 1, but a peak 18 dB over it indicates another scale

Buffer = bytes | bytearray | memoryview
_Number = int | float | np.integer | np.floating
_INTEGER_SCALES: Final = {width: np.array(2.0 ** (1 - 8 * width), np.float32) for width in (1, 2, 4)}

_RESAMPLER_NOISE_FLOOR: Final = 2.0**-20
_MIN_FLOAT_SAMPLES: Final = 32
_MIN_FLOAT_AMPLITUDE, _MAX_FLOAT_AMPLITUDE = 1e-12, 2.0**15


class Block(NamedTuple):
    """Decoded samples of shape (frames, channels) at the source's rate, with their start time in the recording."""

    frames: NDArray[Any]
    sample_rate: float
    start_s: float

    @property
    def end_s(self) -> float:
        return self.start_s + len(self.frames) / self.sample_rate


class Converter:
    """Converts the chunks of one stream to 16 kHz mono. The result does not depend on the chunking.

    Bytes are 16-bit little-endian PCM. Bytes and flat arrays interleave their `channels`. Without `channels`, the count
    is taken from the first chunk's shape. `channel` selects one by index, and by default all are mixed. With
    `keep_channels`, which needs `channels`, the output has one column per channel.
    """

    def __init__(
        self,
        sample_rate: float,
        *,
        channels: int | None = None,
        channel: int | None = None,
        keep_channels: bool = False,
    ) -> None:
        check_sample_rate(sample_rate)
        if channels is not None:
            check_channels(channels, channel)
        self._channels = channels
        self._channel = channel
        self._keep_channels = keep_channels
        width = channels if keep_channels and channels else 1
        self._empty: Floats = np.empty((0, width) if keep_channels else 0, np.float32)
        self._resampler = None if sample_rate == SAMPLE_RATE else soxr.ResampleStream(sample_rate, SAMPLE_RATE, width)
        self._partial_frame = b""
        self._mix_energy_margin = 0.0
        self._bytes_are_integers = False

    @property
    def pcm_frame_bytes(self) -> int | None:
        """The size of a frame, once earlier chunks have established that any further bytes are valid PCM."""
        return 2 * self._channels if self._bytes_are_integers and self._channels else None

    def push(self, chunk: Buffer | NDArray[Any]) -> Floats:
        """Return the samples that `chunk` completes. An invalid chunk raises, and leaves the state unchanged."""
        return self.convert(self.parse_chunk(chunk))

    def parse_chunk(self, chunk: Buffer | NDArray[Any]) -> Floats:
        """Validate `chunk`, and return its complete frames as floats at the source's rate, one column per channel."""
        partial_frame = self._partial_frame
        if isinstance(chunk, Buffer):
            data = partial_frame + bytes(chunk)
            self._bytes_are_integers = self._bytes_are_integers or _check_integer_pcm(data)
            complete_bytes = len(data) - len(data) % (2 * (self._channels or 1))
            chunk, partial_frame = np.frombuffer(data, "<i2", complete_bytes // 2), data[complete_bytes:]
        frames = scale_to_float(reshape_to_frames(chunk, self._channels))
        if len(frames) and self._channels is None:
            check_channels(frames.shape[1], self._channel)
            self._channels = frames.shape[1]
        self._partial_frame = partial_frame
        return frames

    def convert(self, frames: Floats) -> Floats:
        """Downmix and resample the output of `parse_chunk`."""
        if not len(frames):
            return self._empty
        samples = np.ascontiguousarray(frames if self._keep_channels else self._downmix(frames))
        return samples if self._resampler is None else _zero_rounding_noise(self._resampler.resample_chunk(samples))

    def flush(self) -> Floats:
        """Return the remaining samples, and discard an incomplete frame. The stream can continue afterwards."""
        self._partial_frame = b""
        return self.flush_resampler()

    def flush_resampler(self) -> Floats:
        """Return the samples in the resampler's delay line."""
        tail = self._empty
        if self._resampler is not None:
            tail = _zero_rounding_noise(self._resampler.resample_chunk(tail, last=True))
            self._resampler.clear()
        return tail

    def _downmix(self, frames: Floats) -> Floats:
        if self._channel is not None or frames.shape[1] == 1:
            return frames[:, self._channel or 0]
        first, *others = frames.T
        total = sum(others, first)
        # Channels of opposite polarity cancel. While the cumulative energy of their sum is under a quarter of the
        # first channel's, that channel replaces the mix.
        energy_margin = (total * total - first * first / 4).astype(np.float64)
        energy_margin[0] += self._mix_energy_margin
        np.cumsum(energy_margin, out=energy_margin)
        self._mix_energy_margin = energy_margin[-1]
        mono: Floats = np.where(energy_margin < 0, first, total / np.float32(frames.shape[1]))
        return mono


def _zero_rounding_noise(samples: Floats) -> Floats:
    """The resampler's FFT noise would shorten digital silence, and so shift the VAD's frame grid between SDKs."""
    samples[np.abs(samples) < _RESAMPLER_NOISE_FLOOR] = 0
    return samples


def reshape_to_frames(samples: NDArray[Any], channels: int | None = None) -> NDArray[Any]:
    """Return a view of shape (frames, channels), transposed if necessary."""
    samples = np.asarray(samples)
    if samples.ndim == 1 and len(samples) % (channels or 1) == 0:
        return samples.reshape(-1, channels or 1)
    if samples.ndim == 2:
        rows, columns = samples.shape
        if samples.size == 0:
            return samples.reshape(0, channels or 1)
        if channels is None:
            channels = columns if columns <= max(rows, 2) else rows
        if channels in samples.shape:
            return samples if columns == channels else samples.T
    expected = f"{channels}-channel audio" if channels else "audio: pass (frames,) or (frames, channels)"
    raise AudioError(f"an array of shape {samples.shape} is not {expected}")


def check_sample_rate(sample_rate: float) -> None:
    if not (isinstance(sample_rate, _Number) and MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE):
        raise AudioError(f"sample_rate must be {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz, not {sample_rate!r}")


def check_channels(channels: int, channel: int | None) -> None:
    if channels not in range(1, MAX_CHANNELS + 1):
        raise AudioError(f"audio must have 1 to {MAX_CHANNELS} channels, not {channels!r}")
    if channel is not None and channel not in range(channels):
        raise AudioError(f"there is no channel {channel!r}: the audio has channels 0 to {channels - 1}")


def scale_to_float(samples: NDArray[Any]) -> Floats:
    """Return `samples` as float32 from -1 to 1. It is always a copy, since callers reuse their buffers."""
    kind, width = samples.dtype.kind, samples.dtype.itemsize
    if kind == "f":
        peak = np.maximum(samples.max(initial=0), -samples.min(initial=0))
        if not np.isfinite(peak):
            raise AudioError("the samples contain NaN or infinity")
        if peak > MAX_PEAK:
            raise AudioError(f"float samples must be in -1 to 1, but reach {peak:.0f}: divide 16-bit values by 32768")
        return samples.astype(np.float32)
    if kind == "i" and width <= 4:
        return samples.astype(np.float32) * _INTEGER_SCALES[width]
    if kind == "u" and width == 1:
        return samples.astype(np.float32) / np.float32(128) - np.float32(1)
    raise AudioError(f"samples must be floats, int16, int32, int8 or uint8, not {samples.dtype}")


def _check_integer_pcm(data: bytes) -> bool:
    """Raise if `data` contains float samples. Return True if it is integer PCM, and False if undecided, as in silence.

    Floats parsed as 16-bit PCM are loud noise, which would silently produce no segments. 16-bit PCM parsed as floats is
    NaN or huge wherever a sample is slightly negative.
    """
    is_integer = True
    for name, dtype in (("float32", np.dtype("<f4")), ("float64", np.dtype("<f8"))):
        values: NDArray[Any] = np.frombuffer(data, dtype, len(data) // dtype.itemsize)
        with np.errstate(invalid="ignore"):
            if not (np.abs(values) <= _MAX_FLOAT_AMPLITUDE).all():
                continue
        is_integer = False
        nonzero = values[np.abs(values) > _MIN_FLOAT_AMPLITUDE]
        is_varied = len(np.unique(nonzero)) >= _MIN_FLOAT_SAMPLES // 2 and float(nonzero.min()) < 0 < float(
            nonzero.max()
        )
        if is_varied and len(nonzero) >= max(_MIN_FLOAT_SAMPLES, 0.9 * np.count_nonzero(values)):
            raise AudioError(
                f"bytes must be 16-bit PCM, and these contain {name} samples: push np.frombuffer(data, np.{name}),"
                " or record as s16le"
            )
    return is_integer
