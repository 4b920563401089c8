"""Loading, assembling, saving and exporting a bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, Self

from cloud_trainer.bundle.bank import Bank
from cloud_trainer.bundle.network import Network
from edge_sdk import DEFAULT_MODEL
from edge_sdk.model import (
    Attribution,
    FeatureProjection,
    Manifest,
    ProjectedFeatures,
    load_model_directory,
    save_model_directory,
)
from edge_sdk.model.emotion_classifier import EMOTION_CLASSIFIER_FILE
from edge_sdk.model.head import HEAD_FILE
from edge_sdk.model.manifest import compute_content_id
from edge_sdk.model.profile import PROFILE_FILE, read_profile_graph
from edge_sdk.model.projection import PROJECTION_FILE
from export.encoder import Encoder
from export.notices import NOTICES_FILE, render_notices
from export.pretrained import DownloadCallback

STARTER: Final = Path(__file__).parents[1] / "starter"
PACKAGED: Final = {"starter": STARTER, "large": STARTER.with_name("large")}
"""The bundles in the package. Their directories omit the files that the SDK's default model already has."""

_BANK_FILE: Final = "bank.safetensors"
_BASE_FILE: Final = "base.safetensors"
_PERSONAL_FILE: Final = "personal.safetensors"
_OUTPUTS: Final = {PROJECTION_FILE: ProjectedFeatures._fields, HEAD_FILE: ("scores", "bundle_id", "probe_scores")}


def resolve_bundle_directory(source: Path | str | None) -> Path:
    """Return the directory of a packaged bundle's name, or the starter's for None. Any other `source` is a path."""
    return PACKAGED.get(source, Path(source)) if isinstance(source, str) else source or STARTER


class Bundle:
    """An encoder, a feature projection, a speaker bank and the heads.

    It is always parsed from its serialized files, so a new bundle behaves exactly as it will after saving and loading.

    Attributes:
        base: The network for users who have not personalized.
        personal: The network that personal heads are initialized from. It is `base` without a speaker normalizer.
    """

    def __init__(self, manifest: Manifest, files: Mapping[str, bytes]) -> None:
        self.encoder = Encoder.from_manifest(manifest, files)
        self.manifest, self.files = manifest, files
        self.space = FeatureProjection.from_manifest(manifest, files)
        self.bank = Bank.from_bytes(files[_BANK_FILE], self.space)
        self.base = Network.from_bytes(files[_BASE_FILE])
        self.personal = Network.from_bytes(files[_PERSONAL_FILE]) if _PERSONAL_FILE in files else self.base

    @classmethod
    def load(cls, source: Path | str | None = None) -> Self:
        """Load "starter" (the default), "large" or a bundle's directory, or raise `ModelError`."""
        directory = resolve_bundle_directory(source)
        shared_directory = DEFAULT_MODEL if directory in PACKAGED.values() else None
        return cls(*load_model_directory(directory, "bundle", shared_directory=shared_directory))

    @classmethod
    def assemble(
        cls,
        *,
        encoder: Encoder,
        space: FeatureProjection,
        bank: Bank,
        base: Network,
        personal: Network,
        scales: Sequence[str],
        corpora: Sequence[Attribution],
    ) -> Self:
        """Create a bundle from its parts. `scales` are those that had labels, and `corpora` those to credit."""
        manifest = encoder.build_manifest(tuple(corpora))
        files = {**encoder.bundled_files, **space.files, _BANK_FILE: bank.to_bytes(), _BASE_FILE: base.to_bytes()}
        files[NOTICES_FILE] = render_notices(manifest.sources, manifest.corpora)
        if personal is not base:
            files[_PERSONAL_FILE] = personal.to_bytes()
        if classifier := base.emotion_classifier:
            prototypes = classifier.find_prototypes(manifest.emotion_prototypes, scales)
            manifest = replace(manifest, emotion_labels=classifier.labels, emotion_prototypes=prototypes)
        manifest = replace(
            manifest,
            kind="bundle",
            scales=tuple(scales),
            outputs={**encoder.outputs, **_OUTPUTS},
            space_id=space.id,
        ).with_checksums(files)
        return cls(replace(manifest, bundle_id=compute_content_id(space.id, manifest.files)), files)

    def save(self, directory: Path | str) -> None:
        """Write the bundle to `directory`, replacing any bundle there. Another kind of model raises `ModelError`."""
        save_model_directory(Path(directory), self.manifest, self.files)

    def export_base_head(self) -> bytes:
        """Return the base head's ONNX file."""
        return self.base.export_head(self.base.build_template(self.manifest.bundle_id))

    def export_device_model(
        self, whisper: Path | None = None, on_download: DownloadCallback | None = None
    ) -> tuple[Manifest, dict[str, bytes]]:
        """Return a device model's manifest and files. `whisper` is a directory that holds Whisper's weights."""
        files = {
            **self.encoder.build_files(whisper=whisper, on_download=on_download),
            **self.space.files,
            HEAD_FILE: self.export_base_head(),
            PROFILE_FILE: read_profile_graph(),
            NOTICES_FILE: self.files.get(NOTICES_FILE) or render_notices(self.manifest.sources, self.manifest.corpora),
        }
        outputs = {**self.manifest.outputs, **_OUTPUTS, PROFILE_FILE: ("profile",)}
        if classifier := self.base.emotion_classifier:
            files[EMOTION_CLASSIFIER_FILE] = classifier.export_graph(self.manifest.scales)
            outputs[EMOTION_CLASSIFIER_FILE] = ("words",)
        return replace(self.manifest, kind="device model", outputs=outputs).with_checksums(files), files
