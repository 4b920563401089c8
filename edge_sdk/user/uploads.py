"""Decides which segments an uploaded profile describes, and exchanges profiles for personal heads."""

from typing import TYPE_CHECKING, Final

import numpy as np

from edge_sdk.errors import EnrolmentError, ModelError
from edge_sdk.model import MIN_SEGMENTS, Profile, compute_profile
from edge_sdk.types import Floats
from edge_sdk.user.credentials import (
    acknowledge_credential,
    load_credentials,
    prepare_credential,
    require_credentials,
    select_secret,
)
from edge_sdk.user.enrolment import Enrolment, sum_durations
from edge_sdk.user.heads import install_head
from edge_sdk.user.results import Personalization
from edge_sdk.user.state import UserState
from edge_sdk.user.store import create_id, insert_row, set_meta
from edge_sdk.user.trend import derive_history

if TYPE_CHECKING:
    from edge_sdk.cloud import CloudClient, PersonalHead

MIN_NEW_SPEECH_S: Final = 100.0
"""The difference of two profiles describes the new speech alone, so a profile changes only by at least this much."""
NOISE_SCALE: Final = 35.0
"""The noise in a changed profile, as a multiple of one segment's typical effect on the mean."""

_MAX_NOISE_STD: Final = 1.5


def is_profile_outdated(enrolment: Enrolment) -> bool:
    """Return True if the next upload will describe the current window instead of the segments uploaded last."""
    uploaded_count = sum(each.uploaded for each in enrolment.carried + enrolment.native)
    new_s = sum_durations([each for each in enrolment.window if not each.uploaded])
    return uploaded_count < MIN_SEGMENTS or new_s >= MIN_NEW_SPEECH_S


def is_head_stale(state: UserState) -> bool:
    """Return True if the user has personalized, and personalizing again would give a different head."""
    loaded = state.head.get()
    if loaded.state != "personal":
        return loaded.state != "base"
    return loaded.upload_id != state.store.meta.get("upload_id") or is_profile_outdated(state.evidence.get().enrolment)


def prepare_profile(state: UserState, *, early: bool) -> Profile:
    """Return the profile to upload. It is recorded first, because a call that fails may still have delivered it."""
    store, projection = state.store, state.model.projection
    store.refresh()
    _check_sufficient(state.evidence.get().enrolment, early=early)  # before locking too, which creates the directory
    with store.lock("cloud"), store.write("speaker") as database:
        _check_sufficient(enrolment := state.evidence.get().enrolment, early=early)
        segments = [each for each in enrolment.carried + enrolment.native if each.uploaded]
        if is_profile_outdated(enrolment):
            set_meta(
                database, upload_id=create_id(), upload_needs_noise=any(each in enrolment.window for each in segments)
            )
            segments = list(enrolment.window)
            evicted = [(each.hash,) for each in enrolment.native if each not in segments]
            database.executemany("DELETE FROM enrolment WHERE hash = ?", evicted)
            database.executescript("DELETE FROM profiles; UPDATE enrolment SET uploaded = FALSE")
            database.executemany(
                "UPDATE enrolment SET uploaded = TRUE WHERE hash = ?", [(each.hash,) for each in segments]
            )
        for (data,) in database.execute("SELECT profile FROM profiles WHERE space_id = ?", [projection.id]).fetchall():
            return Profile.from_bytes(data, projection)
        coordinates = projection.project(np.array([each.features for each in segments])).coordinates
        durations_s = np.array([each.duration_s for each in segments], np.float32)
        if database.execute("SELECT 1 FROM meta WHERE key = 'upload_needs_noise' AND value").fetchone():
            coordinates = perturb_moments(coordinates, durations_s, np.random.default_rng())
        profile = compute_profile(projection, coordinates, durations_s)
        insert_row(database, "profiles", space_id=projection.id, profile=profile.to_bytes())
    return profile


def perturb_moments(coordinates: Floats, durations_s: Floats, rng: np.random.Generator) -> Floats:
    """Return `coordinates` with random noise in each column's mean and standard deviation.

    It is applied to a profile that shares segments with the previous one. Without it, the difference of the two would
    show which of several candidate segments was added.
    """
    scale = min(NOISE_SCALE * np.sqrt(np.mean(durations_s**2)) / durations_s.sum(), _MAX_NOISE_STD)
    mean = np.average(coordinates, axis=0, weights=durations_s)
    mean_noise, std_noise = rng.normal(0, scale, (2, coordinates.shape[1]))
    perturbed = mean + coordinates.std(axis=0) * mean_noise + (coordinates - mean) * np.exp(std_noise / np.sqrt(2))
    return np.asarray(perturbed, np.float32)


def personalize(state: UserState, cloud: CloudClient, *, early: bool, store_record: bool) -> Personalization:
    store, bundle_id = state.store, state.model.manifest.bundle_id
    if not store.path.exists():
        raise EnrolmentError(f"nothing is enrolled in {store.directory}: enrol some speech before personalizing")
    with store.lock("cloud"):
        profile, upload_id = prepare_profile(state, early=early), store.meta.get("upload_id")
        if not store_record:
            return _install(state, cloud.personalize(profile, bundle_id), upload_id)
        credential = prepare_credential(store, cloud)
        head = cloud.personalize(profile, bundle_id, secret=credential.secret, store_id=credential.store_id)
        with store.write() as database:
            acknowledge_credential(database, credential)
            set_meta(database, stored_upload_id=upload_id)
        return _install(state, head, upload_id)


def fetch_head(state: UserState, cloud: CloudClient) -> Personalization:
    require_credentials(state.store)  # before locking, which creates the directory
    with state.store.lock("cloud"):
        head = cloud.fetch_head(select_secret(state.store, cloud), state.model.manifest.bundle_id)
        state.store.refresh()
        return _install(state, head, state.store.meta.get("stored_upload_id"))


def renew_head(state: UserState, cloud: CloudClient) -> Personalization | None:
    """Install a head for the bundle of `state.model` if the user has personalized, from the stored record if possible.

    Return None if the user has not personalized, or has a head for this bundle and no record on this server.
    """
    store = state.store
    store.refresh()
    if not (bundle_ids := {each for (each,) in store.query("SELECT bundle_id FROM heads")}):
        return None
    has_record = any(each.address == cloud.address for each in load_credentials(store))
    if has_record and store.meta.get("stored_upload_id") == store.meta.get("upload_id"):
        try:
            return fetch_head(state, cloud)
        except ModelError:  # the stored profile belongs to another space, so it is replaced
            return personalize(state, cloud, early=True, store_record=True)
    if state.model.manifest.bundle_id in bundle_ids:
        return None
    return personalize(state, cloud, early=True, store_record=False)


def _install(state: UserState, head: PersonalHead, upload_id: str | None) -> Personalization:
    bundle_id = state.model.manifest.bundle_id
    install_head(state.store, bundle_id, head.onnx, upload_id)
    derive_history(state)  # a later encoder shows the stored scores, so they must all come from this head
    return Personalization(
        uploaded_bytes=head.uploaded_bytes,
        head_bytes=len(head.onnx),
        neighbours=head.neighbours,
        newer_bundle=head.newest_bundle_id != bundle_id,
    )


def _check_sufficient(enrolment: Enrolment, *, early: bool) -> None:
    progress = enrolment.progress
    if progress.ready or (early and progress.segments >= MIN_SEGMENTS):
        return
    if not progress.segments and enrolment.has_unmapped:
        raise EnrolmentError(
            "this model cannot use the enrolment of another encoder: enrol again, or use the old model"
        )
    if early:
        raise EnrolmentError(f"personalizing needs {MIN_SEGMENTS} segments of speech, and has {progress.segments}")
    raise EnrolmentError(
        f"{int(progress.seconds)} s of {progress.target_seconds:.0f} s of speech are enrolled: "
        "enrol more, or personalize early"
    )
