"""Pretrained checkpoints, and the cache of graphs built from them. The repository holds no third-party weights."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from huggingface_hub import hf_hub_download, try_to_load_from_cache

from edge_sdk.atomic import write_atomically
from edge_sdk.cache import get_cache_directory
from edge_sdk.errors import ModelError
from edge_sdk.model.manifest import compute_checksum
from export.silero import build_silero_graph, get_silero_weights_path

type DownloadCallback = Callable[[str], None]
"""Receives a status message before a slow download or build starts."""

SILERO_SHA256: Final = "b8918bcf4e9e13870dd43a6eda22ab4faaa0afcb22b9c7cd6bc85900d30cffca"
_WEIGHTS_NAME: Final = "model.safetensors"


@dataclass(frozen=True)
class HubCheckpoint:
    """A model.safetensors on the Hugging Face hub."""

    repository: str
    sha256: str
    revision: str = "main"

    def fetch_weights(self, directory: Path | None = None, on_download: DownloadCallback | None = None) -> Path:
        """Return the path of the verified weights in `directory`, or else in the hub's cache, downloading them once."""
        if directory is not None:
            return _verify_checksum(directory / _WEIGHTS_NAME, self.sha256, self.repository)
        if not isinstance(path := try_to_load_from_cache(self.repository, _WEIGHTS_NAME, revision=self.revision), str):
            if on_download:
                on_download(f"Downloading {self.repository} ({_WEIGHTS_NAME}) from the Hugging Face hub, once")
            try:
                path = hf_hub_download(self.repository, _WEIGHTS_NAME, revision=self.revision)
            except Exception as error:  # the errors of the hub and of its HTTP client share no base class
                hint = f", or put its {_WEIGHTS_NAME} in a directory and run `voicekin-cloud export --whisper DIR` once"
                raise ModelError(
                    f"cannot download {self.repository} ({type(error).__name__}): check the network"
                    + (hint if "whisper" in self.repository else "")
                ) from error
        return _verify_checksum(Path(path), self.sha256, self.repository)


WHISPER_TINY: Final = HubCheckpoint(
    "openai/whisper-tiny",
    "7ebd0e69e78190ffe1438491fa05cc1f5c1aa3a4c4db3bc1723adbb551ea2395",
    "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
)
WHISPER_BASE: Final = HubCheckpoint(
    "openai/whisper-base", "07cadb9f25677c8d50df603e66a98fbd842cce45047139baeb16e6219a1e807b"
)
WHISPER_SMALL: Final = HubCheckpoint(
    "openai/whisper-small",
    "1d7734884874f1a1513ed9aa760a4f8e97aaa02fd6d93a3a85d27b2ae9ca596b",
    "973afd24965f72e36ca33b3055d56a652f456b4d",
)


def build_silero_vad() -> bytes:
    """Return the graph of Silero VAD, built from the weights in its package."""
    return build_silero_graph(_verify_checksum(get_silero_weights_path(), SILERO_SHA256, "silero-vad 6.3"))


def load_or_build_graph(key: str, build_graph: Callable[[], bytes]) -> bytes:
    """Return the graph cached under `key`. A file's name includes its checksum, so a corrupt one is rebuilt."""
    directory = get_cache_directory("graphs")
    for path in directory.glob(f"{key}.*.onnx"):
        if path.name == f"{key}.{compute_checksum(graph := path.read_bytes())}.onnx":
            return graph
    graph = build_graph()
    write_atomically(directory / f"{key}.{compute_checksum(graph)}.onnx", graph)
    return graph


def _verify_checksum(path: Path, sha256: str, source: str) -> Path:
    try:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                raise ModelError(f"{path} does not match the checksum of the weights of {source}")
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror}") from error
    return path
