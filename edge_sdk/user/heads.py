"""Personal heads. The store has one per bundle, so an app that still runs an older model keeps its head."""

import logging
from typing import NamedTuple

from edge_sdk.errors import ModelError
from edge_sdk.model import Head
from edge_sdk.user.results import HeadState
from edge_sdk.user.store import UserStore, insert_row

_logger = logging.getLogger("voicekin")


class LoadedHead(NamedTuple):
    head: Head
    state: HeadState
    upload_id: str | None = None
    """Identifies the profile that a personal head was fitted to."""


def load_head(store: UserStore, bundle_id: str, base_head: Head) -> LoadedHead:
    """Return the personal head for `bundle_id`, or else `base_head` with the reason."""
    for graph, upload_id in store.query("SELECT onnx, upload_id FROM heads WHERE bundle_id = ?", bundle_id):
        try:
            return LoadedHead(Head(graph, bundle_id), "personal", upload_id)
        except ModelError as error:
            _logger.warning("the head in %s is corrupt, so the base head scores: personalize (%s)", store.path, error)
            return LoadedHead(base_head, "damaged")
    return LoadedHead(base_head, "other bundle" if store.query("SELECT 1 FROM heads") else "base")


def install_head(store: UserStore, bundle_id: str, graph: bytes, upload_id: str | None) -> None:
    """Validate `graph` and store it. If it is invalid, raise `ModelError` and keep the previous head."""
    Head(graph, bundle_id)
    with store.write("heads") as database:
        database.execute("DELETE FROM heads WHERE bundle_id = ?", [bundle_id])
        insert_row(database, "heads", bundle_id=bundle_id, onnx=graph, upload_id=upload_id)
