"""What a user keeps of one recording or stream: its history entries and, optionally, enrolment."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from typing import Final

from edge_sdk.errors import EnrolmentError
from edge_sdk.pipeline import EncodedSegment
from edge_sdk.segment import Segment
from edge_sdk.user.history import HistoryEntry, HistoryWriter
from edge_sdk.user.results import Progress
from edge_sdk.user.state import UserState
from edge_sdk.user.store import ForgottenError, WriteLease
from edge_sdk.user.trend import expire_segments

HISTORY_BATCH_SIZE: Final = 256
"""A file's segments are committed in batches, because each commit waits for the disk."""

_logger = logging.getLogger("voicekin")


class Recording:
    """Stores the final segments of one recording. A storage failure is logged, so that the caller keeps its scores.

    Args:
        state: The user.
        lease: Once the user is forgotten, a live recording stores nothing more, and a file raises `ForgottenError`.
        history: Add the segments to the history.
        live: Commit each segment at once, dated by the wall clock.
        at: When a file's recording began. The default is the time at which each segment is added.
        keep_date: Do not move segments that are already in the history to `at`.
        enrol: Enrols a segment.
        on_progress: Is called with each result of `enrol`.
    """

    def __init__(
        self,
        state: UserState,
        lease: WriteLease,
        *,
        history: bool,
        live: bool,
        at: datetime | None = None,
        keep_date: bool = False,
        enrol: Callable[[EncodedSegment], Progress] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> None:
        if not isinstance(at, datetime | None):
            raise TypeError(f"at must be a datetime, not {type(at).__name__}")
        self._state, self._lease, self._live, self._at = state, lease, live, at
        self._enrol, self._on_progress = enrol, on_progress
        update_times = at is not None and not keep_date
        self._writer = HistoryWriter(state, lease, detect_lossy_copies=not live, update_times=update_times)
        self._keeps_history = history
        self._entries: list[HistoryEntry] = []
        if live and (history or enrol):
            with suppress(EnrolmentError):  # reported when a segment is written
                lease.acquire()

    def add(self, encoded: EncodedSegment, segment: Segment) -> None:
        progress = None
        if self._enrol:
            with self._handle_storage_errors("enrolled"):
                progress = self._enrol(encoded)
        if self._keeps_history:
            spoken_at = self._at + timedelta(seconds=encoded.start) if self._at else datetime.now()
            self._entries.append(HistoryEntry.from_encoded(encoded, spoken_at, segment.is_user))
            if self._live or len(self._entries) == HISTORY_BATCH_SIZE:
                self.close()
            elif len(self._entries) == 1:
                with suppress(EnrolmentError):
                    self._lease.acquire()  # from here on, forgetting the user ends this call
        if progress and self._on_progress:
            self._on_progress(progress)

    def close(self) -> None:
        """Commit the pending history entries."""
        entries, self._entries = self._entries, []
        if entries:
            with self._handle_storage_errors("added to the history"):
                self._writer.write(entries)
                expire_segments(self._state)

    @contextmanager
    def _handle_storage_errors(self, action: str) -> Iterator[None]:
        try:
            yield
        except ForgottenError as error:
            self._keeps_history, self._enrol = False, None
            if not self._live:
                raise
            _logger.warning("the stream stores nothing more: %s", error)
        except EnrolmentError as error:
            _logger.warning("speech was scored, but not %s: %s", action, error)
