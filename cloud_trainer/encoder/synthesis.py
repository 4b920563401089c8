"""Synthetic non-speech audio: machines, wind, horns and music."""

import numpy as np
from scipy import signal

from edge_sdk.types import SAMPLE_RATE, Floats


def synthesize_machine(length: int, rng: np.random.Generator) -> Floats:
    """Return a hiss, a rumble or an engine: noise or a sawtooth with one resonance, optionally amplitude-modulated."""
    time = np.arange(length) / SAMPLE_RATE
    cycles = np.cumsum(10 ** rng.uniform(1.2, 2.6) * (1 + rng.uniform(0, 0.3) * np.sin(rng.uniform(0, 6) * time)))
    source = rng.standard_normal(length) + rng.choice([0, 10]) * rng.random() * (cycles / SAMPLE_RATE % 1 - 0.5)
    sound = signal.lfilter([1], [1, -(1 - 10 ** rng.uniform(-2.3, 0))], source)
    sound += rng.uniform(0, 4) * signal.lfilter(*signal.iirpeak(10 ** rng.uniform(2, 3.6), 3, fs=SAMPLE_RATE), sound)
    sound *= 1 + rng.choice([0, 1]) * rng.random() * np.sin(rng.uniform(10, 150) * time)
    return np.asarray(sound / np.abs(sound).max(), np.float32)


def synthesize_breath_noise(length: int, rng: np.random.Generator) -> Floats:
    """Return wind or breath on a microphone: low-passed noise, modulated at the syllable rate or slower."""
    low_pass = signal.butter(rng.integers(1, 4), 10 ** rng.uniform(1.5, 2.6), fs=SAMPLE_RATE, output="sos")
    knots = rng.normal(0, rng.uniform(0.5, 2), 2 + int(length / SAMPLE_RATE * 10 ** rng.uniform(0.2, 1.3)))
    envelope = np.exp(np.interp(np.linspace(0, len(knots) - 1, length), np.arange(len(knots)), knots))
    sound = signal.sosfilt(low_pass, envelope * rng.standard_normal(length))
    return np.asarray(sound / np.abs(sound).max(), np.float32)


def synthesize_horn(length: int, rng: np.random.Generator) -> Floats:
    """Return a horn or a beep of one or two notes at a constant pitch."""
    time, hertz = np.arange(length) / SAMPLE_RATE, 10 ** rng.uniform(2.3, 2.9) * np.array([1, rng.uniform(1.1, 1.35)])
    partials = np.outer(hertz[: rng.integers(1, 3)], np.arange(1, 10)).ravel()
    sound = rng.random(len(partials)) ** 2 @ np.sin((2 * np.pi * partials[:, None] * time).astype(np.float32))
    return np.asarray(sound / np.abs(sound).max(), np.float32)


def synthesize_music(length: int, rng: np.random.Generator) -> Floats:
    """Return two to six instruments that play notes of one major scale, often with drums."""
    mixture = np.zeros(length)
    beat_samples, tonic_hertz = int(rng.uniform(0.1, 0.3) * SAMPLE_RATE), rng.uniform(55, 110)
    for instrument in range(rng.integers(2, 7)):
        note_samples, level = beat_samples * 2 ** rng.integers(4), rng.uniform(0.2, 1)
        time = np.arange(note_samples) / SAMPLE_RATE
        envelope = level * np.exp(-time * rng.uniform(0, 12)) * np.minimum(time / 10 ** rng.uniform(-2.7, -0.8), 1)
        drum_filter = signal.butter(2, rng.uniform(100, 6000), str(rng.choice(["low", "high"])), fs=SAMPLE_RATE)
        amplitudes = rng.random(12) ** 2 * np.arange(1, 13) ** -rng.uniform(0.3, 2)
        vibrato = rng.choice([0, 3e-4]) * np.sin(2 * np.pi * rng.uniform(4, 7) * time)
        octave = rng.integers(4)
        for start in range(0, length - note_samples, note_samples):
            if instrument in (2, 4):
                note = signal.lfilter(*drum_filter, rng.standard_normal(note_samples)) * np.exp(-20 * time)
            else:
                hertz = tonic_hertz * 2 ** (octave + rng.choice([0, 2, 4, 5, 7, 9, 11]) / 12) * np.arange(1, 13)
                partials = np.sin((2 * np.pi * hertz[:, None] * (time + vibrato)).astype(np.float32))
                note = (amplitudes * (hertz < 7500)) @ partials
            mixture[start : start + note_samples] += (rng.random() < 0.85) * envelope * note
    return mixture.astype(np.float32)
