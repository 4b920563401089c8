"""An encoder as the trainer uses it: its id, its graphs and its part of a manifest."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Final, Self

import onnx

from edge_sdk import DEFAULT_MODEL
from edge_sdk.errors import ModelError
from edge_sdk.model import (
    Attribution,
    DiarizationConfig,
    FrontEnd,
    Manifest,
    SpeakerVerificationConfig,
    load_model_directory,
    save_model_directory,
)
from edge_sdk.model.front_end import ENCODER_FILE, VAD_FILE
from edge_sdk.model.manifest import (
    FORMAT_1_VAD_OPTIONS,
    MigrationEntry,
    compute_checksum,
    compute_content_id,
    get_format_1_outputs,
)
from edge_sdk.vad import VadOptions
from export.notices import NOTICES_FILE, render_notices
from export.pretrained import (
    SILERO_SHA256,
    WHISPER_BASE,
    WHISPER_SMALL,
    WHISPER_TINY,
    DownloadCallback,
    HubCheckpoint,
    build_silero_vad,
    load_or_build_graph,
)
from export.whisper_encoders import build_format_1_graph, build_large_graph

DEFAULT_ENCODER: Final = "voicekin"
LARGE_ENCODER: Final = "large"
TEACHER_FILE: Final = "teacher.onnx"

_GRAPH_FILES: Final = (VAD_FILE, ENCODER_FILE, TEACHER_FILE)
_EXTENDED_GRAPHS: Final = {
    "9baffa966241125b7714dc1033c9e99e97dc8d2b2decd4c0146e62fb5586b358": (
        "e4fc6bd727e31cf5237dad97024942cb9cd3a82f295d6af1bc917cb9e3c44d75"
    )
}
"""Maps the checksum of a graph that only adds an output to that of its original, so that both have the same id."""
_MANIFEST_FIELDS: Final = ("vad_options", "sources", "migrations", "speaker_verification", "diarization")
"""The fields that `Encoder` and `Manifest` have in common."""


@dataclass(frozen=True)
class _PretrainedSpec:
    """Specifies the graphs of an encoder that are built from third-party weights."""

    version: int
    """Incremented with any change to the features. Stored enrolments and cached features depend on it."""
    whisper: HubCheckpoint | None = None
    stride: int = 0
    """Mel frames of 10 ms per step. Whisper's own stride is 2, and 3 takes two thirds of the time."""

    @property
    def id(self) -> str:
        repository, sha256 = (self.whisper.repository, self.whisper.sha256) if self.whisper else ("", "")
        return compute_content_id(SILERO_SHA256, self.version, repository, sha256, self.stride)

    @property
    def sources(self) -> dict[str, str]:
        return {"silero-vad": SILERO_SHA256} | ({self.whisper.repository: self.whisper.sha256} if self.whisper else {})

    def build_graph(self, file: str, whisper_directory: Path | None, on_download: DownloadCallback | None) -> bytes:
        if file == VAD_FILE or not self.whisper:
            return build_silero_vad()
        path = self.whisper.fetch_weights(whisper_directory, on_download)
        if on_download:
            on_download(f"Building {file} from {self.whisper.repository}, once")
        return build_large_graph(path) if file == TEACHER_FILE else build_format_1_graph(path, stride=self.stride)


_PRETRAINED: Final = {
    LARGE_ENCODER: _PretrainedSpec(1, WHISPER_SMALL, stride=2),
    "compare": _PretrainedSpec(1),
    "whisper-tiny": _PretrainedSpec(3, WHISPER_TINY, stride=3),
    "whisper-base": _PretrainedSpec(3, WHISPER_BASE, stride=2),
}
ENCODER_NAMES: Final = (DEFAULT_ENCODER, *_PRETRAINED)


@dataclass(frozen=True)
class Encoder:
    """A VAD and the graphs that encode its segments. Encoders with equal ids produce equal outputs."""

    id: str
    name: str = field(compare=False)
    outputs: Mapping[str, tuple[str, ...]] = field(compare=False)
    vad_options: VadOptions = field(compare=False, repr=False)
    sources: Mapping[str, str] = field(compare=False, repr=False)
    """The SHA-256 of each pretrained checkpoint that the encoder derives from."""
    bundled_files: Mapping[str, bytes] = field(compare=False, repr=False, default_factory=dict)
    """The graphs from our own training, including migrations. A bundle stores these, and others are built on demand."""
    attributions: tuple[Attribution, ...] = field(compare=False, repr=False, default=())
    """The corpora that the bundled graphs were trained on."""
    migrations: Mapping[str, MigrationEntry] = field(compare=False, repr=False, default_factory=dict)
    speaker_verification: SpeakerVerificationConfig = field(
        compare=False, repr=False, default_factory=SpeakerVerificationConfig
    )
    """Like `diarization`, it is specific to the speaker embedding, so every bundle on this encoder inherits it."""
    diarization: DiarizationConfig = field(compare=False, repr=False, default_factory=DiarizationConfig)

    @classmethod
    def load(cls, source: str | os.PathLike[str] | Encoder) -> Encoder:
        """Load one of `ENCODER_NAMES`, or a directory that `voicekin-cloud encoder` wrote."""
        if isinstance(source, Encoder):
            return source
        if isinstance(source, str) and source in ENCODER_NAMES:
            return _load_by_name(source)
        if not Path(source).is_dir():
            raise ModelError(f"the encoder {source} is neither a directory nor one of {', '.join(ENCODER_NAMES)}")
        return cls.from_manifest(*load_model_directory(Path(source), "encoder"))

    @classmethod
    def from_graphs(
        cls,
        *,
        vad: bytes,
        network: bytes,
        attributions: tuple[Attribution, ...],
        vad_options: VadOptions,
        sources: Mapping[str, str],
    ) -> Self:
        """Create an encoder from the two graphs that `voicekin-cloud encoder` trains."""
        graphs = {VAD_FILE: vad, ENCODER_FILE: network}
        outputs = {
            file: tuple(output.name for output in onnx.load_from_string(graph).graph.output)
            for file, graph in graphs.items()
        }
        encoder_id = _compute_encoder_id(DEFAULT_ENCODER, graphs)
        return cls(encoder_id, DEFAULT_ENCODER, outputs, vad_options, sources, graphs, attributions)

    @classmethod
    def from_manifest(cls, manifest: Manifest, files: Mapping[str, bytes]) -> Self:
        """Return the encoder of a bundle or device model. Raise `ModelError` if this version cannot build it."""
        name, encoder_id = manifest.encoder, manifest.encoder_id
        outputs = {file: names for file, names in manifest.outputs.items() if file in _GRAPH_FILES}
        trained = (VAD_FILE, ENCODER_FILE) if name in (DEFAULT_ENCODER, LARGE_ENCODER) else ()
        bundled_files = {file: files[file] for file in (*trained, *sorted(manifest.migration_file_names))}
        if name not in ENCODER_NAMES or _compute_encoder_id(name, bundled_files) != encoder_id:
            raise ModelError(f"the {manifest.kind} needs encoder {name} {encoder_id}, which this voicekin lacks")
        attributions = tuple(corpus for corpus in manifest.corpora if corpus.name in manifest.encoder_corpora)
        shared = {key: getattr(manifest, key) for key in _MANIFEST_FIELDS}
        return cls(encoder_id, name, outputs, bundled_files=bundled_files, attributions=attributions, **shared)

    def build_files(
        self, *, whisper: Path | None = None, on_download: DownloadCallback | None = None
    ) -> dict[str, bytes]:
        """Return all of the encoder's graphs. Whisper's weights come from the directory `whisper`, or from the hub."""
        files = dict(self.bundled_files)
        for file in sorted(self.outputs.keys() - files.keys()):
            spec = _PRETRAINED[self.name]
            files[file] = load_or_build_graph(
                f"{spec.id}-{file}", partial(spec.build_graph, file, whisper, on_download)
            )
        return files

    def load_front_end(self) -> FrontEnd:
        return FrontEnd(self.build_files(), self.outputs, self.vad_options)

    def build_manifest(self, attributions: tuple[Attribution, ...] = ()) -> Manifest:
        """Return the encoder's manifest, which a bundle extends. `attributions` are the bundle's own corpora."""
        return Manifest(
            kind="encoder",
            encoder=self.name,
            corpora=tuple(dict.fromkeys([*attributions, *self.attributions])),
            encoder_corpora=tuple(corpus.name for corpus in self.attributions),
            outputs=self.outputs,
            encoder_id=self.id,
            **{key: getattr(self, key) for key in _MANIFEST_FIELDS},
        )

    def save(self, directory: Path) -> None:
        files = {**self.bundled_files, NOTICES_FILE: render_notices(self.sources, self.attributions)}
        save_model_directory(directory, self.build_manifest().with_checksums(files), files)

    def with_teacher(self) -> Self:
        """Return the `large` encoder: Whisper-small produces the features, and this encoder all other outputs."""
        graphs = {file: self.bundled_files[file] for file in (VAD_FILE, ENCODER_FILE)}
        other_outputs = tuple(name for name in self.outputs[ENCODER_FILE] if name != "features")
        return replace(
            self,
            id=_compute_encoder_id(LARGE_ENCODER, graphs),
            name=LARGE_ENCODER,
            outputs={**self.outputs, ENCODER_FILE: other_outputs, TEACHER_FILE: ("features",)},
            sources={**self.sources, **_PRETRAINED[LARGE_ENCODER].sources},
            bundled_files=graphs,
            migrations={},
        )


def _compute_encoder_id(name: str, bundled_files: Mapping[str, bytes]) -> str:
    """Hash the trained graphs and the specification of the built ones. Migrations do not affect the id."""
    spec_id = _PRETRAINED[name].id if name in _PRETRAINED else ""
    checksums = {file: compute_checksum(graph) for file, graph in bundled_files.items() if file in _GRAPH_FILES}
    checksums = {file: _EXTENDED_GRAPHS.get(checksum, checksum) for file, checksum in checksums.items()}
    return compute_content_id(spec_id, checksums) if checksums else spec_id


@cache
def _load_by_name(name: str) -> Encoder:
    if name == DEFAULT_ENCODER:
        return Encoder.from_manifest(*load_model_directory(DEFAULT_MODEL, "device model"))
    if name == LARGE_ENCODER:
        return _load_by_name(DEFAULT_ENCODER).with_teacher()
    outputs = {file: names for file, names in get_format_1_outputs(name).items() if file in _GRAPH_FILES}
    return Encoder(_PRETRAINED[name].id, name, outputs, FORMAT_1_VAD_OPTIONS, _PRETRAINED[name].sources)
