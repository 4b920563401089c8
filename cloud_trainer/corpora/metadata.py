"""A corpus's licence, credit and rating scale, from the TOML file beside its manifest or from built-in defaults."""

import json
import tomllib
from collections.abc import Collection
from dataclasses import asdict, dataclass
from pathlib import Path

from cloud_trainer.corpora.clips import Scale, is_valid_scale
from cloud_trainer.corpora.csv_reader import read_text
from cloud_trainer.corpora.validation import ManifestError

FORMAT_VERSION = 1
NOT_STATED = "not stated"


@dataclass(frozen=True)
class CorpusMetadata:
    licence: str = NOT_STATED
    credit: str = NOT_STATED
    scale: Scale | None = None
    """The scale of the ratings in the manifest."""
    original_scale: Scale | None = None
    """The scale of the corpus that the manifest was imported from. Informational only."""


_AGREEMENT = "your licence agreement with the owners of"
PUBLISHED_METADATA = {
    "crema-d": CorpusMetadata(
        "ODbL 1.0", "Cao, Cooper, Keutmann, Gur, Nenkova and Verma, IEEE Trans. Affective Computing 5(4), 2014"
    ),
    "emodb": CorpusMetadata("CC0 1.0", "Burkhardt, Paeschke, Rolfes, Sendlmeier and Weiss, Interspeech 2005"),
    "banglaser": CorpusMetadata("CC BY 4.0", "Das, Islam, Ahmed, Islam, Shatabda and Islam, Data in Brief 42, 2022"),
    "indowave": CorpusMetadata("CC BY 4.0", "Bustamin, Rizky, Warni, Areni and Indrabayu, Data in Brief 57, 2024"),
    "common-voice": CorpusMetadata("CC0 1.0", "Common Voice, by Mozilla and its contributors"),
    "speechocean": CorpusMetadata("CC BY 4.0", "speechocean762, by Zhang and others, Interspeech 2021"),
    "librispeech": CorpusMetadata("CC BY 4.0", "LibriSpeech, by Panayotov, Chen, Povey and Khudanpur, ICASSP 2015"),
    "nemo": CorpusMetadata("CC BY-NC-SA 4.0", "Christop, LREC-COLING 2024"),
    "ravdess": CorpusMetadata("CC BY-NC-SA 4.0", "Livingstone and Russo, PLoS ONE 13(5), 2018"),
    "msp-podcast": CorpusMetadata(
        f"{_AGREEMENT} MSP-Podcast", "Lotfian and Busso, IEEE Trans. Affective Computing 10(4), 2019"
    ),
    "iemocap": CorpusMetadata(
        f"{_AGREEMENT} IEMOCAP",
        "Busso, Bulut, Lee, Kazemzadeh, Mower, Kim, Chang, Lee and Narayanan, "
        "Language Resources and Evaluation 42(4), 2008",
    ),
    "msp-improv": CorpusMetadata(
        f"{_AGREEMENT} MSP-IMPROV",
        "Busso, Parthasarathy, Burmania, AbdelWahab, Sadoughi and Mower Provost, "
        "IEEE Trans. Affective Computing 8(1), 2017",
    ),
    "semaine": CorpusMetadata(
        f"{_AGREEMENT} SEMAINE",
        "McKeown, Valstar, Cowie, Pantic and Schroeder, IEEE Trans. Affective Computing 3(1), 2012",
    ),
    "recola": CorpusMetadata(
        f"{_AGREEMENT} RECOLA", "Ringeval, Sonderegger, Sauer and Lalanne, IEEE Face and Gesture 2013"
    ),
}


def get_metadata_path(manifest: Path) -> Path:
    return manifest.with_suffix(".corpus.toml")


def infer_metadata(name: str, speakers: Collection[str]) -> CorpusMetadata:
    """Return the metadata of the published corpora that `speakers` are prefixed with (as in emodb-03), or of `name`.

    Matching by speaker keeps the licence attached to rows that were copied into another manifest.
    """
    origins = {
        next((corpus for corpus in PUBLISHED_METADATA if speaker.startswith(f"{corpus}-")), name.lower())
        for speaker in speakers or [""]
    }
    metadata = [PUBLISHED_METADATA.get(origin, CorpusMetadata()) for origin in sorted(origins)]
    return CorpusMetadata(
        "; ".join(dict.fromkeys(entry.licence for entry in metadata)),
        "; ".join(dict.fromkeys(entry.credit for entry in metadata)),
    )


def read_metadata(manifest: Path, defaults: CorpusMetadata) -> CorpusMetadata:
    """Return `defaults`, overridden by the metadata file beside `manifest` if there is one."""
    path = get_metadata_path(manifest)
    if not path.exists():
        return defaults
    try:
        entries = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise ManifestError(f"{path}: not valid TOML: {error}") from error
    if (version := entries.pop("format", FORMAT_VERSION)) != FORMAT_VERSION:
        raise ManifestError(f"{path}: has format {version!r}, and this voicekin reads format {FORMAT_VERSION}")

    values = asdict(defaults)
    for key, value in entries.items():
        match key.lower().replace("license", "licence"), value:
            case ("licence" | "credit") as field, str():
                values[field] = " ".join(value.split()) or values[field]
            case ("scale" | "original_scale") as field, [int() | float() as low, int() | float() as high] if (
                is_valid_scale(low, high)
            ):
                values[field] = (low, high)
            case _:
                raise ManifestError(
                    f'{path}: invalid {key} = {value!r}; expected licence = "...", credit = "..." or scale = [1, 7]'
                )
    return CorpusMetadata(**values)


def read_directory_metadata(directory: Path) -> CorpusMetadata:
    """Read `sounds.corpus.toml` in a `directory` of recordings that has no manifest."""
    return read_metadata(directory / "sounds", CorpusMetadata())


def format_metadata(metadata: CorpusMetadata) -> str:
    entries = {"format": FORMAT_VERSION} | {key: value for key, value in asdict(metadata).items() if value is not None}
    return "".join(f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in entries.items())
