"""Assigns the folds and parts that a manifest omits, independently of labels and row order."""

import random
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from cloud_trainer.corpora.clips import Clip

PART_A_SECONDS = 200.0


def assign_parts(clips: Sequence[Clip], durations_s: Sequence[float], *, seed: int = 0) -> list[Clip]:
    """Assign part A (enrolment) or B (test) to each clip that has no part.

    Each speaker's part A takes random clips until it has 200 s or half of their clips, counting those already in A.
    """
    by_speaker: dict[str, list[tuple[int, float]]] = defaultdict(list)
    for index, (clip, duration_s) in enumerate(zip(clips, durations_s, strict=True)):
        by_speaker[clip.speaker].append((index, duration_s))

    assigned = list(clips)
    for speaker, entries in by_speaker.items():
        part_a_durations_s = [duration_s for index, duration_s in entries if clips[index].part == "A"]
        remaining_clips, remaining_s = (
            len(entries) // 2 - len(part_a_durations_s),
            PART_A_SECONDS - sum(part_a_durations_s),
        )
        entries.sort(key=lambda entry: (str(clips[entry[0]].file), clips[entry[0]].start or 0.0))
        random.Random(f"{seed} {speaker}").shuffle(entries)
        for index, duration_s in entries:
            if clips[index].part is None:
                assigned[index] = replace(clips[index], part="A" if remaining_clips > 0 and remaining_s > 0 else "B")
                remaining_clips, remaining_s = remaining_clips - 1, remaining_s - duration_s
    return assigned


def assign_folds(clips: Sequence[Clip], *, folds: int = 5, seed: int = 0) -> list[Clip]:
    """Assign each clip without a fold its speaker's fold. Speakers without one are balanced within each corpus."""
    if folds < 1:
        raise ValueError(f"folds must be at least 1, not {folds}")
    fold_by_speaker = {clip.speaker: clip.fold for clip in clips if clip.fold is not None}
    # Unknown speakers are balanced last and separately, so that every fold gets known speakers to test on.
    groups: dict[tuple[bool, str], set[str]] = defaultdict(set)
    for clip in clips:
        groups[not clip.known_speaker, clip.corpus].add(clip.speaker)

    total_counts = Counter(fold_by_speaker.values())
    for _, speakers in sorted(groups.items()):
        group_counts = Counter(fold_by_speaker[speaker] for speaker in speakers if speaker in fold_by_speaker)
        unassigned = sorted(speaker for speaker in speakers if speaker not in fold_by_speaker)
        random.Random(seed).shuffle(unassigned)
        for speaker in unassigned:
            _, _, fold = min((group_counts[fold], total_counts[fold], fold) for fold in range(folds))
            fold_by_speaker[speaker] = fold
            group_counts[fold] += 1
            total_counts[fold] += 1
    return [clip if clip.fold is not None else replace(clip, fold=fold_by_speaker[clip.speaker]) for clip in clips]
