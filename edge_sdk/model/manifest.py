"""manifest.json: the files of a bundle, device model or encoder, their provenance, and the constants for using them."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from typing import Any, Final, Literal, Self

from edge_sdk.errors import ModelError
from edge_sdk.model.config import (
    EMOTION_NORMS,
    AgitationConfig,
    DiarizationConfig,
    KernelConfig,
    QualityConfig,
    SpeakerVerificationConfig,
)
from edge_sdk.vad import VadOptions

FORMAT_VERSION: Final = 2
MANIFEST_NAME: Final = "manifest.json"

FORMAT_1_VAD_OPTIONS: Final = VadOptions(onset_threshold=0.2, offset_threshold=0.15, remove_dc_offset=False)
"""The VAD options of format 1, whose manifests do not list them."""
_FORMAT_1_AGITATION: Final = AgitationConfig(threshold=0.45)

type Kind = Literal["bundle", "device model", "encoder"]

_FILE_NAME: Final = re.compile(r"[a-z_]+\.[a-z]+")
_SHA256: Final = re.compile(r"[0-9a-f]{64}")
_ANSWERS_CONFIGS: Final = {
    "speaker_verification": SpeakerVerificationConfig,
    "agitation": AgitationConfig,
    "quality": QualityConfig,
}
"""The fields of `Manifest` whose keys are merged into the JSON object `answers`."""


def compute_checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def compute_content_id(*parts: object) -> str:
    """Return a 16-digit hash of the JSON values `parts`."""
    return compute_checksum(json.dumps(parts, sort_keys=True).encode())[:16]


def get_format_1_outputs(encoder: str) -> dict[str, tuple[str, ...]]:
    """Return the outputs of each graph in a device model of format 1, whose manifest does not list them."""
    return {
        "detector.onnx": ("probabilities", "next_h", "next_c"),
        **({} if encoder == "compare" else {"encoder.onnx": ("features",)}),
        "space.onnx": ("coordinates", "standardised"),
        "head.onnx": ("scores",),
    }


@dataclass(frozen=True)
class Attribution:
    """A work that a model derives from, with its licence and authors."""

    name: str
    licence: str
    credit: str


@dataclass(frozen=True, kw_only=True)
class MigrationEntry:
    """The names of the files that convert one source encoder's outputs. An absent file has an empty name."""

    feature_map: str = field(metadata={"key": "features"})
    speaker_map: str = field(default="", metadata={"key": "voice"})
    projection: str = field(default="", metadata={"key": "space"})
    """The source model's own projection. With its base `head` and its ids, it reproduces that model's scores."""
    head: str = ""
    space_id: str = ""
    bundle_id: str = ""


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of manifest.json. Format 1 is upgraded on reading, and the current format is always written."""

    kind: Kind
    encoder: str
    sources: Mapping[str, str]
    """The SHA-256 of each pretrained checkpoint that the VAD and the encoder derive from."""
    scales: tuple[str, ...] = ()
    """The scales that had training labels. A head outputs 0 for any other, and the SDK returns None."""
    emotion_labels: tuple[str, ...] = field(default=(), metadata={"key": "words"})
    """The classes of the emotion classifier, in the order of its outputs."""
    corpora: tuple[Attribution, ...]
    encoder_corpora: tuple[str, ...] = ()
    """The names of the corpora that the encoder was trained on."""
    outputs: Mapping[str, tuple[str, ...]]
    """The outputs to use from each graph of the device model."""
    vad_options: VadOptions = field(metadata={"key": "segmenter"})
    emotion_prototypes: Mapping[str, Sequence[float]] = field(default_factory=EMOTION_NORMS.copy)
    """The scores that a correction by emotion label maps to. Stored as `word_scores` under `answers`."""
    speaker_verification: SpeakerVerificationConfig = field(default_factory=SpeakerVerificationConfig)
    agitation: AgitationConfig = field(default_factory=AgitationConfig)
    quality: QualityConfig = field(default_factory=QualityConfig)
    diarization: DiarizationConfig = field(default_factory=DiarizationConfig)
    kernel: KernelConfig = field(default_factory=KernelConfig, metadata={"key": "corrections"})
    migrations: Mapping[str, MigrationEntry] = field(default_factory=dict)
    """Keyed by the id of the source encoder."""
    encoder_id: str
    space_id: str = ""
    bundle_id: str = ""
    files: Mapping[str, str] = field(default_factory=dict)
    """The SHA-256 of each file, by name."""
    unknown: Mapping[str, object] = field(default_factory=dict)
    """Top-level keys that a later version of voicekin added. They are written back unchanged."""

    @property
    def migration_file_names(self) -> set[str]:
        entries = self.migrations.values()
        return {name for e in entries for name in (e.feature_map, e.speaker_map, e.projection, e.head) if name}

    def with_checksums(self, files: Mapping[str, bytes]) -> Self:
        """Return a copy that lists exactly `files`."""
        return replace(self, files={name: compute_checksum(data) for name, data in sorted(files.items())})

    def get_stored_name(self, name: str) -> str:
        """Return the name on disk of file `name`. It includes the checksum, so an update overwrites no file in use."""
        stem, suffix = name.split(".")
        return f"{stem}-{self.files[name][:12]}.{suffix}"

    def to_json(self) -> str:
        content = json.loads(json.dumps(self, default=_encode_dataclass))
        content["answers"] = {"word_scores": content.pop("emotion_prototypes")}
        for name in _ANSWERS_CONFIGS:
            content["answers"] |= content.pop(name)
        content |= content.pop("unknown")
        paths = {name: self.get_stored_name(name) for name in self.files}
        header = {"format": FORMAT_VERSION, "id": compute_content_id(content)}
        return json.dumps({**header, **content, "paths": paths}, indent=2)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        try:
            content = json.loads(text)
            if (version := content.pop("format")) not in (1, FORMAT_VERSION):
                raise ModelError(f"its format is version {version}, and this voicekin reads {FORMAT_VERSION}: upgrade")
            expected_id, _ = content.pop("id"), content.pop("paths")
            if expected_id != compute_content_id(content):
                raise ValueError("the id does not match the content")
            if not all(_FILE_NAME.fullmatch(name) and _SHA256.fullmatch(sha) for name, sha in content["files"].items()):
                raise ValueError("a file's name or checksum is malformed")
            if version == 1:
                content["outputs"] = get_format_1_outputs(content["encoder"])
                content["segmenter"] = _encode_dataclass(FORMAT_1_VAD_OPTIONS)
                content["answers"] = _encode_dataclass(_FORMAT_1_AGITATION)
            manifest = cls._from_content(content)
            if missing := manifest.migration_file_names - manifest.files.keys():
                raise ValueError(f"migrations refers to the unlisted file {min(missing)}")
            return manifest
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"{MANIFEST_NAME} is corrupt or not voicekin's ({error})") from error

    @classmethod
    def _from_content(cls, content: dict[str, Any]) -> Self:
        answers, migrations = content.pop("answers", {}), content.get("migrations", {})
        known_keys = set(map(_get_key, fields(cls)))
        return _decode_dataclass(
            cls,
            content,
            scales=tuple(content.get("scales", ())),
            emotion_labels=tuple(content.get("words", ())),
            corpora=tuple(_decode_dataclass(Attribution, corpus) for corpus in content["corpora"]),
            encoder_corpora=tuple(content.get("encoder_corpora", ())),
            outputs={file: tuple(names) for file, names in content["outputs"].items()},
            vad_options=_decode_dataclass(VadOptions, content["segmenter"]),
            emotion_prototypes=answers.get("word_scores", EMOTION_NORMS),
            **{name: _decode_dataclass(config_class, answers) for name, config_class in _ANSWERS_CONFIGS.items()},
            diarization=_decode_dataclass(DiarizationConfig, content.get("diarization", {})),
            kernel=_decode_dataclass(KernelConfig, content.get("corrections", {})),
            migrations={source: _decode_dataclass(MigrationEntry, entry) for source, entry in migrations.items()},
            unknown={key: value for key, value in content.items() if key not in known_keys},
        )


def _get_key(dataclass_field: Field[Any]) -> str:
    return str(dataclass_field.metadata.get("key", dataclass_field.name))


def _encode_dataclass(instance: Any) -> dict[str, Any]:
    return {_get_key(each): getattr(instance, each.name) for each in fields(instance)}


def _decode_dataclass[T](data_class: type[T], content: Mapping[str, Any], **overrides: object) -> T:
    """Instantiate `data_class` from the JSON object `content`, ignoring unknown keys."""
    assert is_dataclass(data_class)
    values = {each.name: content[_get_key(each)] for each in fields(data_class) if _get_key(each) in content}
    return data_class(**values | overrides)
