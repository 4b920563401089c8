"""The batch job: fits a head for every user of a source, one page of users per worker task."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched
from typing import Final, Literal, NamedTuple

import numpy as np

from cloud_trainer.batch.sinks import POOL_USER, DirectorySink, Sink
from cloud_trainer.batch.sources import BatchError, Source, UserEntry
from cloud_trainer.personalization import Personalizer, PersonalWeights
from cloud_trainer.pool import Pool
from cloud_trainer.progress import ProgressCallback, ignore_progress
from edge_sdk.errors import ModelError
from edge_sdk.model import Profile
from edge_sdk.types import Ints

type Status = Literal["fitted", "current", "withdrawn", "failed"]
"""`current`: the sink already had the head. `withdrawn`: the profile was deleted or replaced during fitting."""

USERS_PER_PAGE: Final = {"cpu": 256, "cuda": 4096}


@dataclass(frozen=True)
class UserResult:
    """The outcome of a batch job for one user."""

    user: str
    status: Status
    neighbours: tuple[str, ...] = ()
    error: str | None = None


class _FittedHead(NamedTuple):
    data: bytes
    """Serialized personal weights, or the ONNX graph of a retrained head."""
    neighbours: tuple[str, ...]


def run_batch(
    personalizer: Personalizer,
    source: Source,
    sink: Sink,
    pool: Pool,
    *,
    on_result: Callable[[UserResult], object] = lambda _: None,
    on_progress: ProgressCallback = ignore_progress,
) -> Counter[Status]:
    """Fit every head that `sink` does not have yet.

    If the global scope gives all users the same head, a `DirectorySink` receives it once, as pool.onnx.

    Args:
        personalizer: The bundle and the settings.
        source: The profiles.
        sink: The destination of the heads.
        pool: The workers.
        on_result: Called once per user, after their head is written.
        on_progress: Called with the number of finished users.

    Returns:
        The number of users by status. An invalid profile counts as failed and does not stop the job.

    Raises:
        BatchError: `source` has no profile for the bundle, or `sink` cannot hold these heads.
        StoreError: The store failed. Results that were already reported are durable.
    """
    settings, manifest = personalizer.settings, personalizer.bundle.manifest
    if settings.strategy == "weighting" and not isinstance(sink, DirectorySink):
        raise BatchError("weighting retrains whole heads, which are too large for the store: pass --out")
    total, counts = source.count_users(manifest.space_id), Counter[Status]()
    iter_entries = partial(source.iter_entries, manifest.space_id, manifest.bundle_id)
    page_size = USERS_PER_PAGE[personalizer.device.type]

    def report_result(result: UserResult) -> None:
        counts[result.status] += 1
        on_result(result)
        on_progress("Users", counts.total(), total)

    method_id, pool_weights = settings.id, None
    if settings.scope == "global":
        pages = batched(iter_entries(), page_size, strict=False)
        neighbour_counts, valid_count = _count_neighbours(personalizer, pages, pool, total, on_progress)
        method_id = personalizer.pool_strategy.get_method_id(neighbour_counts)
        fit_pool = partial(personalizer.pool_strategy.fit_pool, neighbour_counts, valid_count)
        if not valid_count or (isinstance(sink, DirectorySink) and personalizer.network.normalizer is None):
            status: Status = "current"
            pool_entry = UserEntry(POOL_USER, b"")
            if valid_count and not sink.has_head(personalizer, method_id, pool_entry):
                sink.write_heads(
                    personalizer, method_id, [(pool_entry, _serialize_head(personalizer, fit_pool()).data)]
                )
                status = "fitted"
            for entry in iter_entries():
                if isinstance(error := _decode_profile(personalizer, entry), str):
                    report_result(UserResult(entry.user, "failed", error=error))
                else:
                    report_result(UserResult(entry.user, status))
            return counts
        pool_weights = fit_pool()

    def iter_pending_entries() -> Iterator[UserEntry]:
        for entry in iter_entries():
            if sink.has_head(personalizer, method_id, entry):
                report_result(UserResult(entry.user, "current"))
            else:
                yield entry

    pages = batched(iter_pending_entries(), 1 if settings.strategy == "weighting" else page_size, strict=False)
    for page, results in pool.map(partial(_fit_page, personalizer, pool_weights), pages):
        pairs = list(zip(page, results, strict=True))
        heads = [(entry, result.data) for entry, result in pairs if not isinstance(result, str)]
        withdrawn = sink.write_heads(personalizer, method_id, heads)
        for entry, result in pairs:
            if isinstance(result, str):
                report_result(UserResult(entry.user, "failed", error=result))
            else:
                status = "withdrawn" if entry.user in withdrawn else "fitted"
                report_result(UserResult(entry.user, status, result.neighbours))
    return counts


def _count_neighbours(
    personalizer: Personalizer,
    pages: Iterable[Sequence[UserEntry]],
    pool: Pool,
    total: int,
    on_progress: ProgressCallback,
) -> tuple[Ints, int]:
    """Return how many valid profiles have each bank speaker as a neighbour, and the number of valid profiles."""
    counts, valid_count, completed = np.zeros(len(personalizer.bundle.bank.speakers), np.int64), 0, 0
    for page, (page_counts, page_valid_count) in pool.map(partial(_count_page_neighbours, personalizer), pages):
        counts += page_counts
        valid_count += page_valid_count
        completed += len(page)
        on_progress("Neighbours", completed, total)
    return counts, valid_count


def _count_page_neighbours(personalizer: Personalizer, page: Sequence[UserEntry]) -> tuple[Ints, int]:
    profiles = [profile for entry in page if isinstance(profile := _decode_profile(personalizer, entry), Profile)]
    return personalizer.pool_strategy.count_neighbours(personalizer.find_neighbours(profiles)), len(profiles)


def _decode_profile(personalizer: Personalizer, entry: UserEntry) -> Profile | str:
    """Return the profile of `entry`, or an error message."""
    try:
        return entry.error or Profile.from_bytes(entry.profile, personalizer.bundle.space)
    except ModelError as error:
        return str(error)


def _serialize_head(personalizer: Personalizer, weights: PersonalWeights) -> _FittedHead:
    return _FittedHead(personalizer.head(weights) if weights.retrained else weights.to_bytes(), weights.neighbours)


def _fit_page(
    personalizer: Personalizer, pool_weights: PersonalWeights | None, page: Sequence[UserEntry]
) -> list[_FittedHead | str]:
    """Return a head or an error message for each entry of `page`."""
    decoded = [_decode_profile(personalizer, entry) for entry in page]
    profiles = [result for result in decoded if isinstance(result, Profile)]
    weights = iter(
        personalizer.pool_strategy.apply_pool(profiles, pool_weights) if pool_weights else personalizer.fit(profiles)
    )
    return [result if isinstance(result, str) else _serialize_head(personalizer, next(weights)) for result in decoded]
