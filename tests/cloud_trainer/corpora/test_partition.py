from collections import Counter
from dataclasses import replace
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.corpora import Clip, assign_folds, assign_parts


def make_clips(speaker, count, **fields):
    return [Clip(Path(f"{speaker}-{n}.wav"), speaker, "corpus", (0.0, 0.0, 0.0), **fields) for n in range(count)]


def test_part_a_stops_at_200_seconds_or_half_of_the_clips():
    clips = assign_parts(make_clips("much", 100) + make_clips("little", 7) + make_clips("once", 1), [10.0] * 108)
    assert Counter(clip.speaker for clip in clips if clip.part == "A") == {"much": 20, "little": 3}
    assert Counter(clip.speaker for clip in clips if clip.part == "B") == {"much": 80, "little": 4, "once": 1}


def test_explicit_parts_are_kept_and_counted():
    clips = make_clips("ann", 100)
    clips[:15] = [replace(clip, part="A") for clip in clips[:15]]
    assigned = assign_parts(clips, [10.0] * 100)
    assert assigned[:15] == clips[:15]
    assert sum(clip.part == "A" for clip in assigned) == 20


@given(st.lists(st.integers(1, 6), min_size=1, max_size=14), st.integers(1, 6), st.randoms(use_true_random=False))
def test_folds_are_balanced_speaker_disjoint_and_independent_of_row_order(counts, folds, random):
    clips = [clip for number, count in enumerate(counts) for clip in make_clips(f"s{number}", count)]
    assigned = assign_parts(assign_folds(clips, folds=folds), [3.0] * len(clips))
    speakers = {(clip.speaker, clip.fold) for clip in assigned}
    sizes = [sum(fold == each for _, fold in speakers) for each in range(folds)]
    assert sum(sizes) == len(counts)
    assert max(sizes) - min(sizes) <= 1
    random.shuffle(clips)
    assert set(assign_parts(assign_folds(clips, folds=folds), [3.0] * len(clips))) == set(assigned)


def test_explicit_fold_applies_to_all_clips_of_the_speaker():
    first, second = make_clips("ann", 2)
    assert [clip.fold for clip in assign_folds([first, replace(second, fold=3)])] == [3, 3]


def test_every_fold_gets_a_known_speaker():
    known = [clip for number in range(5) for clip in make_clips(f"s{number}", 2)]
    unknown = [clip for number in range(50) for clip in make_clips(f"u{number}", 1, known_speaker=False)]
    assert {clip.fold for clip in assign_folds(unknown + known) if clip.known_speaker} == {0, 1, 2, 3, 4}
