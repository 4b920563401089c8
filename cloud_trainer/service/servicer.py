"""The RPC methods of protos/voicekin/v1/voicekin.proto."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

from grpc import StatusCode

from cloud_trainer.personalization import Personalizer, PersonalWeights
from cloud_trainer.service.batching import Batcher, RpcContext
from cloud_trainer.service.database import StoreError
from cloud_trainer.service.interceptor import RpcStatusError
from cloud_trainer.service.metrics import Metrics
from cloud_trainer.service.store import Record, Store, StoreInUseError, derive_record_key
from edge_sdk.cloud import SECRET_BYTES
from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.cloud.voicekin_pb2_grpc import PersonalizationServicer
from edge_sdk.errors import ModelError
from edge_sdk.model import Manifest, Profile
from edge_sdk.model.manifest import compute_checksum

SERVICE: Final = messages.DESCRIPTOR.services_by_name["Personalization"]
CHUNK_BYTES: Final = 2**18


def assign_pseudonyms(speakers: Sequence[str]) -> dict[str, str]:
    """Map each speaker name to its 1-based index in the bank. A hash of the name could be checked against a guess."""
    return {name: f"speaker-{index}" for index, name in enumerate(speakers, 1)}


@dataclass(frozen=True)
class ServedBundle:
    """A bundle's device model, and the batcher that fits its personal heads."""

    manifest: Manifest
    files: Mapping[str, bytes]
    personalizer: Personalizer
    batcher: Batcher[Profile, PersonalWeights]

    @cached_property
    def pseudonyms(self) -> dict[str, str]:
        """The names sent to devices instead of the bank's speaker names, which can identify real people."""
        return assign_pseudonyms(self.personalizer.bundle.bank.speakers)

    def fit(self, data: bytes, context: RpcContext) -> PersonalWeights:
        try:
            profile = Profile.from_bytes(data, self.personalizer.bundle.space)
        except ModelError as error:
            raise RpcStatusError(StatusCode.INVALID_ARGUMENT, str(error)) from error
        return self.batcher.process(profile, context)


class Servicer(PersonalizationServicer):
    """Implements the service for both gRPC and Connect. The proto file documents each method."""

    def __init__(self, bundles: Sequence[ServedBundle], store: Store | None, metrics: Metrics) -> None:
        self._newest_manifest = bundles[0].manifest
        self._file_sizes = {name: len(data) for name, data in bundles[0].files.items()}
        self._bundles = {bundle.manifest.bundle_id: bundle for bundle in bundles}
        self._files_by_checksum = {
            bundle.manifest.files[name]: data for bundle in bundles for name, data in bundle.files.items()
        }
        self._store = store
        self._writer = Batcher(self._write_records)
        self._metrics = metrics

    def close(self) -> None:
        """Finish pending writes, and release the bundles.

        gRPC's daemon thread references the servicer briefly after the server stops. If that thread freed tensors during
        interpreter shutdown, the process would abort.
        """
        self._writer.close()
        self._bundles.clear()

    def DescribeModel(  # noqa: N802
        self, request: messages.DescribeModelRequest, context: RpcContext
    ) -> messages.ModelDescription:
        return messages.ModelDescription(manifest=self._newest_manifest.to_json(), file_sizes=self._file_sizes)

    def DownloadFile(  # noqa: N802
        self, request: messages.DownloadFileRequest, context: RpcContext
    ) -> Iterator[messages.Chunk]:
        if (data := self._files_by_checksum.get(request.sha256)) is None:
            raise RpcStatusError(StatusCode.NOT_FOUND, "no served model has a file with this checksum")
        if request.offset > len(data):
            raise RpcStatusError(StatusCode.OUT_OF_RANGE, f"offset exceeds the file's size of {len(data)} bytes")
        return _split_into_chunks(data, request.sha256, request.offset)

    def Personalize(  # noqa: N802
        self, request: messages.PersonalizeRequest, context: RpcContext
    ) -> Iterator[messages.HeadChunk]:
        bundle = self._get_bundle(request.bundle_id, request.space_id)
        if not request.secret:
            return self._stream_head(bundle, bundle.fit(request.profile, context))
        key = _validate_secret(request.secret)
        if request.store_id not in (self._require_store().id, ""):
            raise RpcStatusError(StatusCode.ABORTED, "store_id does not match this server's store")
        weights = bundle.fit(request.profile, context)
        record = Record(key, request.space_id, request.profile)
        with suppress(ModelError, StoreError):  # weights that are too large to store are refitted on each fetch
            record = replace(record, bundle_id=request.bundle_id, weights=weights.to_bytes())
        # The writer skips a cancelled RPC, whose client may since have deleted the record or sent a newer one.
        self._writer.process(record, context)
        return self._stream_head(bundle, weights)

    def FetchHead(  # noqa: N802
        self, request: messages.FetchHeadRequest, context: RpcContext
    ) -> Iterator[messages.HeadChunk]:
        if (record := self._require_store().get(_validate_secret(request.secret))) is None:
            raise RpcStatusError(StatusCode.NOT_FOUND, "nothing is stored for this secret: personalize first")
        bundle = self._get_bundle(request.bundle_id, record.space_id)
        if record.weights is not None and record.bundle_id == request.bundle_id:
            with suppress(ModelError):  # corrupt weights are refitted from the profile
                return self._stream_head(bundle, bundle.personalizer.weights_from_bytes(record.weights))
        # These weights are not stored: they would overwrite those that a batch job has fitted for the next bundle.
        return self._stream_head(bundle, bundle.fit(record.profile, context))

    def DescribeStore(  # noqa: N802
        self, request: messages.DescribeStoreRequest, context: RpcContext
    ) -> messages.StoreDescription:
        store = self._require_store()
        holds_record = bool(request.secret) and store.get(_validate_secret(request.secret)) is not None
        return messages.StoreDescription(store_id=store.id, holds_record=holds_record)

    def DeleteRecord(  # noqa: N802
        self, request: messages.DeleteRecordRequest, context: RpcContext
    ) -> messages.DeleteRecordResponse:
        key, store = _validate_secret(request.secret), self._require_store()
        self._writer.process(None, context)  # waits for pending writes, which could recreate the record
        try:
            was_stored = store.delete(key)
        except StoreInUseError as error:
            raise RpcStatusError(StatusCode.UNAVAILABLE, str(error)) from error
        if not was_stored and request.store_id != store.id:
            raise RpcStatusError(StatusCode.NOT_FOUND, "this server's store never held the record")
        return messages.DeleteRecordResponse(store_id=store.id)

    def _get_bundle(self, bundle_id: str, space_id: str) -> ServedBundle:
        if (bundle := self._bundles.get(bundle_id)) is None:
            raise RpcStatusError(
                StatusCode.FAILED_PRECONDITION,
                f"bundle {bundle_id[:32]!r} is not served: download the model of {self._newest_manifest.bundle_id}",
            )
        if space_id != bundle.manifest.space_id:
            raise RpcStatusError(
                StatusCode.FAILED_PRECONDITION,
                f"the profile was made for another model than bundle {bundle_id}: personalize again with that one",
            )
        return bundle

    def _require_store(self) -> Store:
        if self._store is None:
            raise RpcStatusError(StatusCode.UNIMPLEMENTED, "this server has no store, so it stores no profiles")
        return self._store

    def _write_records(self, records: list[Record | None]) -> list[Record | None]:
        self._require_store().put(*filter(None, records))
        return records

    def _stream_head(self, bundle: ServedBundle, weights: PersonalWeights) -> Iterator[messages.HeadChunk]:
        onnx, newest_id = bundle.personalizer.head(weights), self._newest_manifest.bundle_id
        self._metrics.heads.labels(bundle.manifest.bundle_id).inc()
        neighbours = [bundle.pseudonyms[name] for name in weights.neighbours]
        for chunk in _split_into_chunks(onnx, compute_checksum(onnx)):
            yield messages.HeadChunk(neighbours=neighbours, newest_bundle_id=newest_id, onnx=chunk)


def _validate_secret(secret: bytes) -> bytes:
    """Return the record key for `secret`, or reject the RPC if its length is wrong."""
    if len(secret) != SECRET_BYTES:
        raise RpcStatusError(StatusCode.INVALID_ARGUMENT, f"secret must have {SECRET_BYTES} bytes, not {len(secret)}")
    return derive_record_key(secret)


def _split_into_chunks(data: bytes, sha256: str, offset: int = 0) -> Iterator[messages.Chunk]:
    for start in range(offset, len(data), CHUNK_BYTES):
        yield messages.Chunk(size=len(data), sha256=sha256, data=data[start : start + CHUNK_BYTES])
