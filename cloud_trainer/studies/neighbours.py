"""Search methods that rank a trial's training speakers by their distance from each test speaker."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Final, Literal, NamedTuple

import numpy as np

from cloud_trainer.bundle import build_bank
from cloud_trainer.personalization import PAPER
from cloud_trainer.personalization.reference import compute_paper_divergences
from cloud_trainer.studies.context import NamedArrays, Similarity
from cloud_trainer.studies.harness import EnrolledSpeakers, PaperHarness
from edge_sdk.types import Ints

type SearchMethod = Similarity | Literal["reseeded", "random"]
"""`reseeded` is the paper's search with another seed, which measures its repeatability."""


class NeighbourSearchResult(NamedTuple):
    candidate_count: int
    nearest_indices: dict[str, list[int]]
    """For each test speaker whose enrolment is accepted: indices into `PaperHarness.candidates`."""


def find_nearest_speakers(
    harness: PaperHarness, search_method: SearchMethod, *, count: int, enrolment_s: float
) -> NeighbourSearchResult:
    def compute_rankings() -> NamedArrays:
        users = [
            (speaker, enrolment) for speaker, enrolment in harness.enrol_speakers(enrolment_s) if enrolment.profile
        ]
        return {
            "users": np.array([harness.speakers.index(speaker) for speaker, _ in users], np.int64),
            "rankings": np.array(_RANKING_FUNCTIONS[search_method](harness, users, count), np.int64),
            "candidates": np.array([len(harness.candidates)]),
        }

    # Only the common space's search depends on the count, and the paper's is too slow to repeat for each.
    cached = harness.get_or_compute(
        (search_method, enrolment_s, count if search_method == "common" else None), compute_rankings
    )
    pairs = zip(cached["users"].tolist(), cached["rankings"].tolist(), strict=True)
    return NeighbourSearchResult(
        cached["candidates"].item(), {harness.speakers[user].name: ranking[:count] for user, ranking in pairs}
    )


def _rank_by_paper_search(
    harness: PaperHarness, users: EnrolledSpeakers, _count: int, *, seed_mask: int = 0
) -> Sequence[Ints]:
    space, seed = harness.bundle.space, harness.seed ^ seed_mask
    bank = build_bank(harness.training, space, "standardised")
    speakers = np.split(bank.inputs, np.cumsum(bank.counts)[:-1])
    features = (space.project(enrolment.features).standardised for _, enrolment in users)
    return [compute_paper_divergences(rows, speakers, seed=seed).argsort(stable=True).numpy() for rows in features]


def _rank_in_common_space(harness: PaperHarness, users: EnrolledSpeakers, count: int) -> Sequence[Ints]:
    personalizer = harness.get_personalizer(replace(PAPER, neighbours=count))
    nearest = [
        personalizer.find_neighbours([enrolment.profile])[0].numpy() for _, enrolment in users if enrolment.profile
    ]
    return [np.searchsorted(personalizer.candidates, indices) for indices in nearest]


def _rank_randomly(harness: PaperHarness, users: EnrolledSpeakers, _count: int) -> Sequence[Ints]:
    candidate_count = len(harness.candidates)
    return [
        np.array(harness.create_rng("neighbours", user.name).sample(range(candidate_count), candidate_count))
        for user, _ in users
    ]


_RANKING_FUNCTIONS: Final[Mapping[SearchMethod, Callable[[PaperHarness, EnrolledSpeakers, int], Sequence[Ints]]]] = {
    "paper": _rank_by_paper_search,
    "reseeded": partial(_rank_by_paper_search, seed_mask=1),
    "common": _rank_in_common_space,
    "random": _rank_randomly,
}
