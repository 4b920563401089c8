"""The median of each descriptor's contour, on signals with known expected values."""

import numpy as np
import pytest
from pytest import approx  # noqa: PT013
from scipy import signal

TIME = np.arange(32_000) / 16_000
NOISE = np.random.default_rng(0).normal(0, 0.1, len(TIME))


def synthesize_tone(hz, amplitude=0.1):
    return amplitude * np.sin(2 * np.pi * hz * TIME + 0.1)


@pytest.fixture
def extract_medians(extract_named_features):
    def extract(samples):
        return {
            name.split(".")[0]: value
            for name, value in extract_named_features(samples).items()
            if name.endswith(".quartile_2")
        }

    return extract


@pytest.mark.parametrize(
    ("hz", "signal_band", "other_band"),
    [(450, "energy_250_650_db", "energy_1000_4000_db"), (2000, "energy_1000_4000_db", "energy_250_650_db")],
)
def test_a_tone_has_its_level_and_frequency(extract_medians, hz, signal_band, other_band):
    actual = extract_medians(synthesize_tone(hz))
    level = 100 + 10 * np.log10(0.1**2 / 2)
    assert actual["rms_energy_db"] == approx(level, abs=0.05)
    assert actual[signal_band] == approx(level, abs=0.05)
    assert actual[other_band] < level - 35
    assert actual["zero_crossing_rate"] == approx(2 * hz / 16_000, abs=0.004)
    assert actual["spectral_centroid_khz"] == approx(hz / 1000, abs=0.005)
    for percent in (25, 50, 75, 90):
        assert actual[f"roll_off_{percent}_khz"] == approx(hz / 1000, abs=0.06)


def test_white_noise_has_the_moments_of_a_uniform_distribution(extract_medians):
    actual = extract_medians(NOISE)
    assert actual["spectral_centroid_khz"] == approx(4, abs=0.1)
    assert actual["spectral_deviation_khz"] == approx(8 / np.sqrt(12), abs=0.05)
    assert actual["spectral_skewness"] == approx(0, abs=0.05)
    assert np.expm1(actual["spectral_kurtosis"]) == approx(1.8, abs=0.05)
    assert actual["spectral_slope_db_per_khz"] == approx(0, abs=0.1)
    # Each bin's power is exponentially distributed, which costs 1 - Euler's constant nats.
    assert actual["spectral_entropy"] == approx(np.log2(257) - (1 - np.euler_gamma) / np.log(2), abs=0.05)
    for percent in (25, 50, 75, 90):
        assert actual[f"roll_off_{percent}_khz"] == approx(8 * percent / 100, abs=0.15)


def test_two_tones_have_the_moments_of_a_bernoulli_distribution(extract_medians):
    actual = extract_medians(synthesize_tone(1000, 0.2) + synthesize_tone(3000, 0.1))  # 80% and 20% of the power
    assert actual["spectral_centroid_khz"] == approx(1.4, abs=0.01)
    assert actual["spectral_deviation_khz"] == approx(0.8, abs=0.01)
    assert np.sinh(actual["spectral_skewness"]) == approx(1.5, abs=0.02)
    assert np.expm1(actual["spectral_kurtosis"]) == approx(3.25, abs=0.05)


def test_spectral_tilt_changes_slope_sharpness_and_first_cepstral_coefficient(extract_medians):
    khz = np.fft.rfftfreq(len(NOISE), 1 / 16)
    flat, tilted = extract_medians(NOISE), extract_medians(np.fft.irfft(np.fft.rfft(NOISE) * 10 ** (-3 * khz / 20)))
    assert tilted["spectral_slope_db_per_khz"] == approx(-3, abs=0.1)
    assert tilted["spectral_sharpness"] < 0.8 * flat["spectral_sharpness"]
    # The change of the cepstrum is the cosine transform of the change in decibels at the band centers.
    centers_khz = (np.geomspace(720, 8700, 28)[1:-1] - 700) / 1000
    cosine = np.sqrt(2 / 26) * np.cos(np.pi * (np.arange(26) + 0.5) / 26)
    assert tilted["mfcc_1"] - flat["mfcc_1"] == approx(-3 * centers_khz @ cosine, rel=0.03)


def test_gain_changes_levels_but_not_spectral_shape(extract_medians):
    loud, quiet = extract_medians(NOISE), extract_medians(NOISE / 10)
    assert loud["rms_energy_db"] - quiet["rms_energy_db"] == approx(20, abs=0.01)
    assert loud["loudness"] / quiet["loudness"] == approx(100**0.33, rel=1e-3)
    for name in loud:
        if name.startswith(("mfcc", "rasta", "roll_off", "spectral_sharpness")):
            assert loud[name] == approx(quiet[name], abs=0.01), name


def test_rasta_and_flux_ignore_a_stationary_tone_and_track_amplitude_modulation(extract_named_features):
    stationary, modulated = (
        extract_named_features(synthesize_tone(1000)),
        extract_named_features(synthesize_tone(1000) * 10 ** (3 * np.sin(2 * np.pi * 4 * TIME) / 20)),
    )
    assert stationary["rasta_band_9_db.range"] == approx(0, abs=0.01)
    assert stationary["spectral_flux.mean"] == approx(0, abs=1e-4)
    assert modulated["rasta_band_9_db.peak_spacing_mean"] == approx(0.25, abs=0.005)
    assert modulated["rasta_band_9_db.deviation"] == approx(3 / np.sqrt(2), rel=0.1)
    assert modulated["spectral_flux.peak_spacing_mean"] == approx(0.125, abs=0.01)


def test_a_linear_level_ramp_has_a_constant_delta(extract_medians):
    actual = extract_medians(synthesize_tone(1000, 0.001) * 10 ** (20 * TIME / 20))
    assert actual["rms_energy_db_delta"] == approx(20 / 100, abs=0.001)


def test_harmonics_raise_harmonicity(extract_medians, synthesize_pulse_train):
    assert (
        extract_medians(synthesize_pulse_train([80] * 400))["spectral_harmonicity_db"]
        > 1.5 * extract_medians(NOISE)["spectral_harmonicity_db"]
    )


@pytest.mark.parametrize("hz", [60, 87.3, 140, 233.1, 410, 650])
def test_a_periodic_pulse_train_has_its_pitch_and_no_perturbation(extract_medians, synthesize_pulse_train, hz):
    actual = extract_medians(synthesize_pulse_train([16_000 / hz] * int(hz)))
    assert actual["f0_hz"] == approx(hz, rel=0.002)
    assert actual["voicing_probability"] > 0.98
    assert max(actual["jitter"], actual["delta_jitter"], actual["shimmer"]) < 0.002


def test_pitch_is_found_without_its_fundamental(extract_medians, synthesize_pulse_train):
    telephone = signal.sosfilt(
        signal.butter(6, [300, 3400], "band", fs=16_000, output="sos"), synthesize_pulse_train([160] * 100)
    )
    assert extract_medians(telephone)["f0_hz"] == approx(100, rel=0.005)


def test_a_linear_f0_sweep_is_tracked(extract_named_features):
    actual = extract_named_features(0.2 * signal.sawtooth(2 * np.pi * np.cumsum(120 + 60 * TIME) / 16_000))
    assert actual["f0_hz.line_offset"] == approx(120, abs=2)
    assert actual["f0_hz.line_slope"] == approx(120, abs=3)
    assert actual["f0_hz_delta.mean"] == approx(0.6, abs=0.02)


@pytest.mark.parametrize(("polarity", "offset"), [(1, 0), (-1, 0), (1, -0.1)])
def test_jitter_and_shimmer_match_the_synthesized_perturbation(
    extract_named_features, synthesize_pulse_train, polarity, offset
):
    rng = np.random.default_rng(1)
    periods, amplitudes = rng.normal(120, 1, 400), rng.normal(1, 0.05, 400)
    actual = extract_named_features(polarity * synthesize_pulse_train(periods, amplitudes) + offset)
    assert actual["jitter.mean"] == approx(np.abs(np.diff(periods)).mean() / 120, rel=0.05)
    assert actual["delta_jitter.mean"] == approx(np.abs(np.diff(periods, 2)).mean() / 120, rel=0.05)
    assert actual["shimmer.mean"] == approx(np.abs(np.diff(amplitudes)).mean(), rel=0.05)


@pytest.mark.parametrize("decibels", [5, 10, 20])
def test_the_harmonics_to_noise_ratio_matches_the_mixing_ratio(extract_medians, decibels):
    harmonics = sum(synthesize_tone(200 * order) for order in range(1, 8))
    noise = signal.sosfilt(signal.butter(8, [150, 2500], "band", fs=16_000, output="sos"), NOISE)
    actual = extract_medians(harmonics + noise * harmonics.std() / noise.std() * 10 ** (-decibels / 20))
    assert actual["hnr_db"] == approx(decibels, abs=1)


@pytest.mark.parametrize("samples", [NOISE, 0 * NOISE, 0 * NOISE + 0.1], ids=["noise", "silence", "offset"])
def test_aperiodic_signals_are_unvoiced(extract_named_features, samples):
    actual = extract_named_features(samples)
    assert actual["f0_hz.voiced_share"] == actual["f0_hz.mean"] == actual["jitter.mean"] == 0


def test_silence_splits_voiced_runs_without_affecting_f0(extract_named_features, synthesize_pulse_train):
    silence = np.zeros(8_000)
    actual = extract_named_features(
        np.concatenate(
            [silence, synthesize_pulse_train([160] * 50), silence, synthesize_pulse_train([80] * 300), silence]
        )
    )
    assert actual["f0_hz.voiced_share"] == approx(2 / 3.5, abs=0.02)
    assert actual["f0_hz.voiced_run_min"] == approx(0.5, abs=0.04)
    assert actual["f0_hz.voiced_run_max"] == approx(1.5, abs=0.04)
    assert actual["f0_hz.mean"] == approx(175, abs=2)
    assert actual["f0_hz_delta.range"] < 5  # deltas do not span the octave jump between runs
