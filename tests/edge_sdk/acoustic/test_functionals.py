"""The functionals against worked examples and against numpy's and SciPy's own routines."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013
from scipy import signal, stats

from edge_sdk.acoustic import events, functionals
from edge_sdk.acoustic.viterbi import find_viterbi_path

SEEDS = st.integers(0, 2**32 - 1)
FUNCTIONALS = (
    functionals.compute_common_functionals,
    functionals.compute_mean,
    functionals.compute_positive_mean,
    functionals.compute_magnitude_means,
    functionals.fit_polynomials,
    events.compute_segment_statistics,
    events.compute_peak_statistics,
)


def apply_functionals(*contours, row=0):
    table = np.array(contours, np.float32)
    return {name: values[row] for functional in FUNCTIONALS for name, values in functional(table).items()}


def assert_values(actual, tolerance=1e-4, **expected):
    assert {name: actual[name] for name in expected} == approx(expected, rel=tolerance, abs=tolerance)


def test_a_worked_example():
    assert_values(
        apply_functionals([0, 4, 2, 2, 10, -2, 6, 2]),
        range=12,
        max_position=4 / 7,
        min_position=5 / 7,
        share_above_25=6 / 8,
        share_above_50=2 / 8,
        share_above_75=1 / 8,
        share_above_90=1 / 8,
        share_rising=3 / 7,
        share_convex=3 / 6,
        mean=3,
        positive_mean=26 / 6,
        root_mean_square=np.sqrt(21),
        temporal_centroid=(4 + 4 + 6 + 40 + 10 + 36 + 14) / 28 / 7,
        segment_mean=0.08 / 7,
        segment_max=0.02,
        segment_min=0.01,
        segment_deviation=np.std([1, 1, 2, 1, 1, 1, 1]) / 100,
        peak_spacing_mean=0.025,
        peak_spacing_deviation=0.005,
        peak_range=6,
        peak_range_relative=6 / 12,
        peak_mean=20 / 3,
        peak_mean_distance=20 / 3 - 3,
        peak_mean_ratio=20 / 3 / 3.5,
        valley_range_relative=4 / 12,
        rising_slope_mean=800,
        rising_slope_deviation=0,
        falling_slope_mean=650,
        falling_slope_deviation=550,
    )


@given(SEEDS, st.integers(4, 500))
def test_statistics_agree_with_numpy_and_scipy(seed, frame_count):
    contour = np.random.default_rng(seed).gamma(2, size=frame_count) + 0.1
    time = np.linspace(0, 1, frame_count)
    p1, q1, q2, q3, p99 = np.percentile(contour, [1, 25, 50, 75, 99])
    line, parabola = np.polyfit(time, contour, 1), np.polyfit(time, contour, 2)
    assert_values(
        apply_functionals(contour),
        percentile_1=p1,
        quartile_1=q1,
        quartile_2=q2,
        quartile_3=q3,
        percentile_99=p99,
        quartile_range_1_2=q2 - q1,
        quartile_range_2_3=q3 - q2,
        quartile_range_1_3=q3 - q1,
        percentile_range_1_99=p99 - p1,
        deviation=contour.std(),
        skewness=np.arcsinh(stats.skew(contour)),
        kurtosis=np.log1p(stats.kurtosis(contour, fisher=False)),
        flatness=stats.gmean(contour) / contour.mean(),
        line_slope=line[0],
        line_offset=line[1],
        line_error=np.std(contour - np.polyval(line, time)),
        parabola_a=parabola[0],
        parabola_b=parabola[1],
        parabola_c=parabola[2],
        parabola_error=np.std(contour - np.polyval(parabola, time)),
    )


def test_the_predictor_recovers_an_autoregressive_process():
    contour = 7 + signal.lfilter([1], [1, -0.9, 0.4], np.random.default_rng(0).normal(0, 2, 50_000))
    weights = {f"predictor_{lag}": weight for lag, weight in enumerate([0.9, -0.4, 0, 0, 0], start=1)}
    assert_values(apply_functionals(contour), tolerance=0.02, predictor_gain=2, **weights)


def test_a_constant_contour_has_only_location_statistics():
    actual = apply_functionals([0.1] * 50)
    levels = ["mean", "positive_mean", "root_mean_square", "line_offset", "parabola_c", "percentile_1", "percentile_99"]
    expected = dict.fromkeys(actual, 0) | dict.fromkeys([*levels, "quartile_1", "quartile_2", "quartile_3"], 0.1)
    expected |= dict.fromkeys(["segment_mean", "segment_max", "segment_min", "temporal_centroid"], 0.5)
    assert_values(actual, **expected | {"flatness": 1})


@given(SEEDS, st.integers(1, 12))
def test_contours_are_processed_independently(seed, frame_count):
    contours = np.random.default_rng(seed).integers(-1, 2, (5, frame_count))  # full of ties and plateaus
    for row, contour in enumerate(contours):
        assert_values(apply_functionals(*contours, row=row), **apply_functionals(contour))


def test_voiced_runs():
    actual = events.compute_voiced_run_statistics(np.array([1, 1, 0, 0, 0, 0, 1, 1, 1, 1], bool))
    assert_values(
        {name: values[0] for name, values in actual.items()},
        voiced_share=0.6,
        voiced_run_mean=0.03,
        voiced_run_max=0.04,
        voiced_run_min=0.02,
        voiced_run_deviation=0.01,
    )


@given(SEEDS, st.integers(1, 7))
def test_the_viterbi_path_matches_exhaustive_search(seed, frame_count):
    rng = np.random.default_rng(seed)
    state_costs, transition_costs = rng.random((frame_count, 3)), rng.random((frame_count - 1, 3, 3))
    paths, steps = np.array(list(product(range(3), repeat=frame_count))), np.arange(frame_count)
    totals = state_costs[steps, paths].sum(axis=1) + transition_costs[steps[:-1], paths[:, :-1], paths[:, 1:]].sum(
        axis=1
    )
    assert find_viterbi_path(state_costs, transition_costs).tolist() == paths[totals.argmin()].tolist()
