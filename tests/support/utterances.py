"""Synthetic utterances whose speaker embedding and scores are amplitude-modulated onto carrier tones.

The carriers are, in order: the speaker embedding, a content vector, the three scores and a non-speech flag. Amplitudes
are relative to a pilot tone, so gain has no effect, and all tones are below 3.4 kHz, so they survive resampling and
codecs. Seeded noise outside their band makes each utterance non-stationary, with a distinct audio fingerprint.
`signal.json` holds the parameters, which `utterances.js` shares.
"""

import io
import json
import wave
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np

SIGNAL = SimpleNamespace(**json.loads(Path(__file__).with_name("signal.json").read_text()))
SAMPLE_RATE = SIGNAL.sample_rate
FEATURE_WIDTH = SIGNAL.speaker_width + SIGNAL.content_width + 3
CARRIER_HZ = SIGNAL.first_carrier_hz + SIGNAL.carrier_spacing_hz * np.arange(FEATURE_WIDTH + 1)


def get_speaker_embedding(speaker):
    """Return the unit vector of `speaker`, which is an index from 0 to 15 or a vector. Indices are orthogonal."""
    vector = np.eye(SIGNAL.speaker_width)[speaker] if np.ndim(speaker) == 0 else np.asarray(speaker, float)
    return vector / np.linalg.norm(vector)


def make_similar_speaker(speaker, cosine, *, toward=15):
    """Return an embedding with the given `cosine` to `speaker`, rotated toward the speaker `toward`."""
    origin, direction = get_speaker_embedding(speaker), get_speaker_embedding(toward)
    orthogonal = get_speaker_embedding(direction - (direction @ origin) * origin)
    return cosine * origin + np.sqrt(1 - cosine**2) * orthogonal


def make_utterance(
    speaker=0, scores=(0, 0, 0), duration_s=4.0, *, seed=0, content=None, embedding_noise=0.0, is_speech=True
):
    """Return 16 kHz float32 samples, exact in 16 bits, that the stub model decodes as one segment.

    Equal arguments return equal samples. Any other arguments return a distinct utterance.

    Args:
        speaker: An index from 0 to 15, or an embedding.
        scores: Valence, arousal and dominance, each from -1 to 1.
        duration_s: From 0.25 to 9.5 for one segment. The VAD splits a longer utterance.
        seed: Distinguishes utterances whose other arguments are equal.
        content: 13 features from -1 to 1, or one value for all. Random by default. Utterances with close `content`,
            `scores` and `speaker` are neighbours in feature space.
        embedding_noise: The expected norm of Gaussian noise that is added to the speaker embedding.
        is_speech: If False, the VAD detects the utterance and the encoder rejects it.
    """
    embedding, sample_count = get_speaker_embedding(speaker), round(duration_s * SAMPLE_RATE)
    arguments = np.hstack([embedding, scores, sample_count, seed, () if content is None else content, embedding_noise])
    rng = np.random.default_rng(zlib.crc32(arguments.tobytes()))
    embedding = get_speaker_embedding(rng.normal(embedding, embedding_noise / np.sqrt(len(embedding))))
    content = rng.uniform(-1, 1, SIGNAL.content_width) if content is None else np.full(SIGNAL.content_width, content)
    carriers = SIGNAL.carrier_amplitude * (1 + SIGNAL.modulation_depth * np.hstack([embedding, content, scores]))
    amplitudes = np.hstack([SIGNAL.pilot_amplitude, carriers, 0 if is_speech else SIGNAL.carrier_amplitude])
    phases = compute_tone_phases(SIGNAL.frame_samples) + rng.uniform(0, 2 * np.pi, (len(amplitudes), 1))
    samples = np.resize(amplitudes @ np.sin(phases), sample_count) + _make_noise(sample_count, rng)
    levels = np.rint(samples * 32768)
    levels[[0, -1]] += levels[[0, -1]] == 0  # the segmenter trims zeros, which would shorten the segment
    return (levels / 32768).astype(np.float32)


def make_utterances(count, speaker=0, scores=(0, 0, 0), duration_s=4.0, *, seed=0, **options):
    """Return `count` distinct utterances. Lists with different values of `seed` have none in common."""
    return [make_utterance(speaker, scores, duration_s, seed=(seed, index), **options) for index in range(count)]


def concatenate_clips(clips, gap_s=0.5):
    """Join `clips`, with `gap_s` of digital silence after each. A gap of at least 0.4 s ends a segment."""
    gap = np.zeros(round(gap_s * SAMPLE_RATE), np.float32)
    return np.concatenate([part for clip in clips for part in (clip, gap)])


def encode_wav(samples, sample_rate=SAMPLE_RATE):
    """Return the bytes of a 16-bit WAV file. `samples` has shape (frames,) or (frames, channels)."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((samples.size // len(samples), 2, sample_rate, 0, "NONE", ""))
        file.writeframes(np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes())
    return buffer.getvalue()


def compute_tone_phases(sample_count):
    """Return the phase of the pilot and of each carrier, with shape (tones, sample_count)."""
    return 2 * np.pi / SAMPLE_RATE * np.outer([SIGNAL.pilot_hz, *CARRIER_HZ], np.arange(sample_count))


def _make_noise(sample_count, rng):
    fft_size = 1 << (sample_count - 1).bit_length()
    hertz, spectrum = np.fft.rfftfreq(fft_size, 1 / SAMPLE_RATE), np.zeros(fft_size // 2 + 1, complex)
    for low, high in SIGNAL.noise_bands_hz:
        bins = np.flatnonzero((low < hertz) & (hertz < high))
        spectrum[bins] = rng.standard_normal(2 * len(bins)).view(complex) / np.sqrt(len(bins))
    noise = np.fft.irfft(spectrum)[:sample_count]
    # Without these bursts, the amplitude distribution has light tails, and a short utterance is reported as clipped.
    envelope = 1 + 2.5 * np.sin(np.arange(sample_count) / 1200) ** 128
    return SIGNAL.noise_rms / noise.std() * noise * envelope
