"""What two uploads reveal. The estimators know every segment count and duration."""

from itertools import combinations

import numpy as np
import pytest

from cloud_trainer.personalization import Personalizer
from edge_sdk.model import compute_profile
from edge_sdk.user.uploads import MIN_NEW_SPEECH_S, perturb_moments
from export.profile import RELEVANCE_FACTOR


@pytest.fixture(scope="module")
def speaker_segments(bundle):
    """The coordinates and durations of the utterances of each real speaker who has fifty, in a random order."""
    bank, rng = bundle.bank, np.random.default_rng(0)
    rows = [rng.permutation(indices) for indices in np.split(np.arange(len(bank.inputs)), np.cumsum(bank.counts)[:-1])]
    speakers = [(bank.inputs[indices], bank.seconds[indices]) for indices in rows if len(indices) >= 50]
    assert len(speakers) >= 50
    return speakers


def estimate_from_components(space, uploads, counts):
    """Invert the MAP step of both GMMs, and return the mean of what each component gained or lost."""
    occupancies, sums = [], []
    for upload, count in zip(uploads, counts, strict=True):
        occupancies.append(upload.gmm.weights * (count + RELEVANCE_FACTOR) - RELEVANCE_FACTOR * space.ubm.weights)
        sums.append((upload.gmm.means - space.ubm.means) * (occupancies[-1] + RELEVANCE_FACTOR)[:, None])
    changed = np.abs(gain := occupancies[1] - occupancies[0]) > 0.01
    return (sums[1] - sums[0])[changed] / gain[changed, None] + space.ubm.means[changed]


def estimate_from_means(uploads, totals, seconds):
    """Assume that one added or removed segment explains the difference of the sums, and that the others are average."""
    difference = (uploads[1].mean - uploads[0].mean) * totals[1]
    return np.array([uploads[0].mean + sign * difference / each for each in seconds for sign in (1, -1)])


def compute_reconstruction_error(space, segments, first, second):
    """Return the smallest error in the leading coordinates of any segment that only one upload describes."""
    (coordinates, seconds), windows, dimensions = segments, (first, second), space.ubm.means.shape[1]
    uploads = [compute_profile(space, coordinates[rows], seconds[rows]) for rows in windows]
    changed_rows = sorted(set(first) ^ set(second))
    return compute_min_error(
        space, uploads, [seconds[rows] for rows in windows], coordinates[changed_rows, :dimensions]
    )


def compute_min_error(space, uploads, durations_s, targets):
    """Return it relative to the segment's norm, or to twice its distance from the mean if that is smaller.

    For a voice far from the origin, the profile's mean is itself close to every segment, with no attack at all.
    """
    by_component = estimate_from_components(space, uploads, map(len, durations_s))
    by_mean = estimate_from_means(uploads, [each.sum() for each in durations_s], np.unique(np.concatenate(durations_s)))
    estimates = np.vstack([by_component, by_mean[:, : targets.shape[1]]])
    sizes = np.linalg.norm([targets, 2 * (targets - uploads[1].mean[: targets.shape[1]])], axis=2).min(axis=0)
    return (np.linalg.norm(estimates[:, None] - targets, axis=2) / sizes).min()


@pytest.mark.parametrize(
    "windows",
    [
        pytest.param([range(end) for end in (5, 10, 20, 40, 45, 50)], id="growing"),
        pytest.param([range(start, end) for start, end in ((0, 35), (1, 40), (7, 45), (15, 50))], id="rolling"),
        pytest.param([range(40), range(41)], id="enrolled again after forget"),
    ],
)
def test_no_two_profiles_reveal_a_segment(bundle, speaker_segments, windows):
    errors = [
        min(compute_reconstruction_error(bundle.space, segments, *pair) for pair in combinations(windows, 2))
        for segments in speaker_segments
    ]
    assert sum(error < 0.1 for error in errors) == 0


@pytest.mark.parametrize(("long", "second"), [(40, range(45)), (0, range(1, 45))], ids=["added", "removed"])
def test_a_long_segment_is_not_revealed_among_short_ones(bundle, speaker_segments, long, second):
    seconds = np.r_[np.full(40, 4.0), np.full(5, 0.25)]
    seconds[long] = 10
    assert (
        min(
            compute_reconstruction_error(bundle.space, (rows, seconds), range(40), second)
            for rows, _ in speaker_segments
        )
        > 0.1
    )


def test_a_first_profile_is_not_its_one_long_segment(bundle, speaker_segments):
    for rows, _ in speaker_segments:
        profile = compute_profile(bundle.space, rows[:5], np.float32([10, 0.25, 0.25, 0.25, 0.25]))
        assert np.linalg.norm(profile.mean - rows[0]) > 0.25 * np.linalg.norm(rows[0] - rows.mean(axis=0))


def test_the_gmm_depends_only_on_the_mean_and_std(bundle, speaker_segments):
    """Shuffling each coordinate on its own makes other segments, with the same mean and std."""
    rows, seconds = speaker_segments[0][0][:40], np.ones(40)
    others = np.random.default_rng(0).permuted(rows, axis=0)
    assert (
        compute_profile(bundle.space, others, seconds).to_bytes()
        == compute_profile(bundle.space, rows, seconds).to_bytes()
    )


@pytest.mark.parametrize("count", [6, 15, 50])
def test_the_quantization_error_is_below_the_sampling_error(bundle, speaker_segments, count):
    errors = []
    for rows, seconds in ((rows[:count], seconds[:count]) for rows, seconds in speaker_segments):
        profile, mean = compute_profile(bundle.space, rows, seconds), np.average(rows, axis=0, weights=seconds)
        std = np.sqrt(np.average((rows - mean) ** 2, axis=0, weights=seconds))
        errors.append(np.linalg.norm([profile.mean - mean, profile.std - std], axis=1) / np.linalg.norm(std))
    assert np.median(errors, axis=0).max() < 1.75 / count


def test_a_profile_still_finds_its_own_speaker(bundle):
    bank = bundle.bank
    speaker_rows = np.split(np.arange(len(bank.inputs)), np.cumsum(bank.counts)[:-1])
    profiles = [compute_profile(bundle.space, bank.inputs[rows[::2]], bank.seconds[rows[::2]]) for rows in speaker_rows]
    nearest = Personalizer(bundle).find_neighbours(profiles).numpy()
    assert (nearest == np.arange(len(speaker_rows))[:, None]).any(axis=1).mean() > 0.9


def test_an_added_segment_is_identified_at_most_twice_as_often_as_by_chance(bundle):
    """Independent coordinates are the worst case, because no correlation between them hides a segment."""
    rng, projection, successes = np.random.default_rng(0), bundle.space, []
    first_count, durations_s = 10, np.full(10 + round(MIN_NEW_SPEECH_S / 4), 4, np.float32)
    for _ in range(600):
        rows = rng.standard_normal((len(durations_s) + 19, projection.dimensions), np.float32)
        first = compute_profile(projection, rows[:first_count], durations_s[:first_count])
        second = compute_profile(projection, perturb_moments(rows[:-19], durations_s, rng), durations_s)
        added_sum = len(durations_s) * second.mean - first_count * first.mean
        successes.append((rows[-20:] @ added_sum).argmax() == 0)
    assert np.mean(successes) <= 2 / 20
