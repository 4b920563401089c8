"""The gRPC client of a device, with deadlines and retries."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Final, Self

import grpc

from edge_sdk.cloud import voicekin_pb2 as messages
from edge_sdk.cloud.channel import TOKEN, add_tls_hint, open_channel
from edge_sdk.cloud.voicekin_pb2_grpc import PersonalizationStub
from edge_sdk.errors import CloudError, ModelError, VoicekinError
from edge_sdk.model import Manifest, Profile, check_writable, load_model_directory, save_model_directory
from edge_sdk.model.directory import MAX_FILE_BYTES
from edge_sdk.model.head import MAX_HEAD_BYTES
from edge_sdk.model.manifest import compute_checksum

SECRET_BYTES: Final = 32


_RETRY_DELAYS_S: Final = (0.1, 0.3, 0.9)
_TRANSIENT_CODES: Final = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.CANCELLED)
"""A server that is shutting down cancels the calls that it has not started."""


@dataclass(frozen=True)
class PersonalHead:
    """A user's head as the server sent it."""

    onnx: bytes = field(repr=False)
    neighbours: tuple[str, ...]
    """The pseudonyms of the training speakers that the head was fine-tuned on, nearest first."""
    uploaded_bytes: int
    """The size of the whole request."""
    newest_bundle_id: str
    """If this differs from the head's bundle, the server has a newer device model."""


@dataclass(frozen=True)
class StoreDescription:
    """The identity of a server's store."""

    store_id: str
    """It is the same at every address of the store, and after a restart."""
    holds_record: bool
    """Whether the store has a record for the secret that was given."""


class CloudClient:
    """A connection to a voicekin server, which threads may share.

    A call to a server that is down or busy is attempted four times. A call that still fails, or is rejected,
    raises `CloudError`.

    Args:
        address: HOST:PORT. The connection uses TLS unless the host is loopback.
        token: The bearer token, if the server asks for one.
        insecure: Send plain text to a host that is not loopback.
        root_certificates: A private certificate authority to trust instead of the public ones, as PEM bytes or a path.
            It enables TLS on loopback too.
        timeout_s: The deadline of a call, with its retries. A download extends it while it makes progress.

    Raises:
        CloudError: The address, the token or the certificates are malformed.
    """

    def __init__(
        self,
        address: str,
        *,
        token: str | None = None,
        insecure: bool = False,
        root_certificates: bytes | str | Path | None = None,
        timeout_s: float = 30.0,
    ) -> None:
        if token is not None and not TOKEN.fullmatch(token):
            raise CloudError("token must be printable ASCII, with no spaces or line breaks")
        self.address = address
        self._timeout_s = timeout_s
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channel = open_channel(address, insecure=insecure, root_certificates=root_certificates)
        self._stub = PersonalizationStub(self._channel)
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Any later call raises `CloudError`."""
        self._closed = True
        self._channel.close()

    def describe_model(self) -> Manifest:
        """Return the manifest of the server's newest device model, or raise `CloudError`."""
        return self._fetch_description()[0]

    def download_model(self, folder: str | Path, *, on_progress: Callable[[int, int], object] | None = None) -> Path:
        """Update a directory to the server's newest device model, downloading only the files that it lacks.

        Args:
            folder: The directory. It keeps its old model until all files of the new one have been verified.
            on_progress: Is called with the bytes completed and the total bytes.

        Returns:
            The directory, which `Recognizer` takes.

        Raises:
            CloudError: The call failed, or a file arrived corrupt.
            ModelError: `folder` holds something other than a device model, or the model's format is too new.
        """
        directory = Path(folder)
        check_writable(directory, "device model")
        manifest, files = self.fetch_model(directory, on_progress=on_progress)
        with suppress(ModelError):
            if load_model_directory(directory, "device model")[0] == manifest:
                return directory
        save_model_directory(directory, manifest, files)
        return directory

    def fetch_model(
        self, cache_directory: Path | None, *, on_progress: Callable[[int, int], object] | None = None
    ) -> tuple[Manifest, dict[str, bytes]]:
        """Return the server's newest device model, downloading only the files that `cache_directory` lacks."""
        manifest, sizes = self._fetch_description()
        files: dict[str, bytes] = {}

        def report_progress(received_bytes: int) -> None:
            if on_progress:
                on_progress(sum(map(len, files.values())) + received_bytes, sum(sizes.values()))

        if cache_directory:
            with suppress(ModelError):
                cached, cached_files = load_model_directory(cache_directory, "device model")
                files = {name: cached_files[name] for name, _ in cached.files.items() & manifest.files.items()}
        report_progress(0)
        for name, sha256 in manifest.files.items():
            if name not in files:
                files[name] = self._download_file(sha256, sizes[name], report_progress)
        return manifest, files

    def describe_store(self, secret: bytes | None = None) -> StoreDescription:
        """Return the id of the server's store, and whether it holds the record of `secret`.

        Raises:
            CloudError: The call failed, or the server has no store.
        """
        request = messages.DescribeStoreRequest(secret=secret or b"")
        response = self._call_with_retries(
            lambda timeout_s: self._stub.DescribeStore(request, timeout_s, self._metadata)
        )
        return StoreDescription(response.store_id, response.holds_record)

    def personalize(
        self, profile: Profile, bundle_id: str, *, secret: bytes | None = None, store_id: str = ""
    ) -> PersonalHead:
        """Upload a profile and get its head. `User.personalize` makes this call for an enrolled user.

        Args:
            profile: The statistics of the user's enrolment.
            bundle_id: The bundle of the device's model.
            secret: 32 random bytes, which ask the server to store the profile. Without them it keeps nothing.
            store_id: The only store that may keep the profile, from `describe_store`.

        Returns:
            The head, whose checksum has been verified.

        Raises:
            CloudError: The call failed, or the server rejected the profile or cannot store it.
            ModelError: The server does not serve this bundle, or the profile is of another space.
        """
        request = messages.PersonalizeRequest(
            bundle_id=bundle_id,
            space_id=profile.space_id,
            profile=profile.to_bytes(),
            secret=secret or b"",
            store_id=store_id,
        )
        call = partial(self._stub.Personalize, request, metadata=self._metadata)
        return self._call_with_retries(
            lambda timeout_s: self._receive_head(call(timeout=timeout_s), request.ByteSize())
        )

    def fetch_head(self, secret: bytes, bundle_id: str) -> PersonalHead:
        """Get the head, for the bundle `bundle_id`, of the profile that was stored with `secret`.

        Raises:
            CloudError: The call failed, or nothing is stored for this secret.
            ModelError: The server does not serve this bundle, or the stored profile is of another space.
        """
        request = messages.FetchHeadRequest(secret=secret, bundle_id=bundle_id)
        call = partial(self._stub.FetchHead, request, metadata=self._metadata)
        return self._call_with_retries(
            lambda timeout_s: self._receive_head(call(timeout=timeout_s), request.ByteSize())
        )

    def delete_record(self, secret: bytes, *, store_id: str = "") -> None:
        """Erase what was stored with a secret.

        Args:
            secret: The secret that `personalize` was given.
            store_id: The store that the profile was sent to. That one confirms even if the profile never arrived.

        Raises:
            CloudError: The call failed, or this server's store never held the record. Keep the secret, and try again.
        """
        request = messages.DeleteRecordRequest(secret=secret, store_id=store_id)
        if not self._call_with_retries(
            lambda timeout_s: self._stub.DeleteRecord(request, timeout_s, self._metadata)
        ).store_id:
            raise CloudError(
                f"the server at {self.address} is too old to report whether it stored the record: upgrade it"
            )

    def _fetch_description(self) -> tuple[Manifest, dict[str, int]]:
        request = messages.DescribeModelRequest()
        description = self._call_with_retries(
            lambda timeout_s: self._stub.DescribeModel(request, timeout_s, self._metadata)
        )
        manifest = Manifest.from_json(description.manifest)
        sizes = {name: description.file_sizes[name] for name in manifest.files}
        if manifest.kind != "device model" or sum(sizes.values()) > MAX_FILE_BYTES:
            raise CloudError(f"the model of {self.address} is not a device model of at most {MAX_FILE_BYTES} bytes")
        return manifest, sizes

    def _download_file(self, sha256: str, size: int, on_progress: Callable[[int], None]) -> bytes:
        data = bytearray()

        def resume_download(timeout_s: float) -> None:
            request = messages.DownloadFileRequest(sha256=sha256, offset=len(data))
            try:
                for chunk in self._stub.DownloadFile(request, timeout_s, self._metadata):
                    data.extend(chunk.data)
                    if len(data) > size:
                        break
                    on_progress(len(data))
            except grpc.RpcError:
                if len(data) == request.offset:
                    raise
            if len(data) == request.offset:
                raise self._create_integrity_error("file")

        while len(data) < size:
            self._call_with_retries(resume_download)
        if compute_checksum(file := bytes(data)) != sha256:
            raise self._create_integrity_error("file")
        return file

    def _receive_head(self, chunks: Iterator[messages.HeadChunk], uploaded_bytes: int) -> PersonalHead:
        data, chunk = bytearray(), messages.HeadChunk()
        for chunk in chunks:
            data.extend(chunk.onnx.data)
            if len(data) > min(chunk.onnx.size, MAX_HEAD_BYTES):
                raise self._create_integrity_error("head")
        if compute_checksum(onnx := bytes(data)) != chunk.onnx.sha256:
            raise self._create_integrity_error("head")
        return PersonalHead(onnx, tuple(chunk.neighbours), uploaded_bytes, chunk.newest_bundle_id)

    def _call_with_retries[Result](self, attempt: Callable[[float], Result]) -> Result:
        """Retry `attempt` on transient errors. gRPC's own retries do not cover a stream that has begun."""
        deadline = time.monotonic() + self._timeout_s
        delays_s = (delay_s * random.uniform(0.7, 1.3) for delay_s in _RETRY_DELAYS_S)
        while not self._closed:
            try:
                return attempt(deadline - time.monotonic())
            except grpc.RpcError as error:
                delay_s = next(delays_s, self._timeout_s)
                if error.code() not in _TRANSIENT_CODES or time.monotonic() + delay_s >= deadline:
                    raise self._convert_error(error) from error
                time.sleep(delay_s)
        raise CloudError(f"the client of {self.address} is closed")

    def _convert_error(self, error: grpc.RpcError) -> VoicekinError:
        details = " ".join((error.details() or "").split())
        match error.code():
            case grpc.StatusCode.FAILED_PRECONDITION:
                return ModelError(f"{self.address}: {details}")
            case grpc.StatusCode.UNAVAILABLE:
                return CloudError(f"the server at {self.address} is unavailable: {add_tls_hint(details)}")
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return CloudError(f"the server at {self.address} did not answer within {self._timeout_s:g} s")
            case code:
                return CloudError(f"the server at {self.address} answered {code.name}: {details}")

    def _create_integrity_error(self, kind: str) -> CloudError:
        return CloudError(f"a {kind} from {self.address} does not match its length or its checksum")
