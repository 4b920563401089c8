"""Runs an importer, and writes the manifest and its metadata file."""

import csv
import io
import math
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cloud_trainer.corpora.clips import UNIT_SCALE, Scale
from cloud_trainer.corpora.importers import acted, iemocap, msp_improv, msp_podcast, recola, semaine
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow
from cloud_trainer.corpora.manifest import MANIFEST_NAME
from cloud_trainer.corpora.metadata import PUBLISHED_METADATA, CorpusMetadata, format_metadata, get_metadata_path
from cloud_trainer.corpora.rows import UNKNOWN_SPEAKER
from cloud_trainer.corpora.validation import ManifestError
from edge_sdk.atomic import replace_file
from edge_sdk.types import SCALES

_OPTIONAL_COLUMNS = ("emotion", "sex", "fold", "split", "start", "end")


@dataclass(frozen=True)
class Importer:
    """The reader of one published corpus, in the layout that its owners distribute."""

    read_rows: Callable[..., Iterable[ManifestRow]]
    """Takes a `CorpusDirectory`, and the corpus's options as keyword arguments."""
    expected_files: str
    """Describes the layout in the error for a directory with no matching files."""
    scale: Scale = UNIT_SCALE


IMPORTERS: Mapping[str, Importer] = {
    "crema-d": Importer(acted.read_crema_d, "named like 1001_DFA_ANG_XX.wav"),
    "emodb": Importer(acted.read_emodb, "named like 03a01Fa.wav"),
    "banglaser": Importer(acted.read_banglaser, "named like 03-01-05-01-03-03-34.wav"),
    "nemo": Importer(acted.read_nemo, "named like EB0_anger_1.wav"),
    "ravdess": Importer(acted.read_ravdess, "named like 03-01-08-02-02-02-24.wav"),
    "msp-podcast": Importer(msp_podcast.read_rows, "Labels/labels_consensus.csv and Audios/", (1.0, 7.0)),
    "iemocap": Importer(iemocap.read_rows, "Session*/dialog/EmoEvaluation/ and Session*/sentences/wav/", (1.0, 5.0)),
    "msp-improv": Importer(msp_improv.read_rows, "Evalution.txt and session*/", (1.0, 5.0)),
    "semaine": Importer(semaine.read_rows, "Sessions/*/session.xml with audio, word timings and traces beside it"),
    "recola": Importer(recola.read_rows, "recordings like P16.wav or dev_1.wav, with traces in arousal/ and valence/"),
}


@dataclass(frozen=True)
class ImportReport:
    manifest: Path
    metadata: CorpusMetadata
    clip_count: int
    speaker_count: int
    unknown_speaker_clip_count: int
    skipped_counts: Mapping[str, int]
    """The number of skipped clips or recordings, by reason."""
    notes: tuple[str, ...]


def import_corpus(
    corpus: str, directory: Path, output_path: Path, *, overwrite: bool = False, **options: object
) -> ImportReport:
    """Write the manifest and the metadata file of a published corpus. Nothing is written if validation fails.

    Args:
        corpus: A key of `IMPORTERS`.
        directory: A directory that contains the corpus at any depth.
        output_path: A .csv file, or a directory in which to write manifest.csv.
        overwrite: Whether to replace an existing manifest.
        options: Keyword arguments of the corpus's importer, such as `delay_s`.

    Raises:
        ManifestError: The manifest exists, or the corpus is missing or invalid.
    """
    if corpus not in IMPORTERS:
        raise ManifestError(f"cannot import {corpus!r}; choose from {', '.join(IMPORTERS)}")
    importer = IMPORTERS[corpus]
    manifest = output_path if output_path.suffix.lower() == ".csv" else output_path / MANIFEST_NAME
    for path in (manifest, get_metadata_path(manifest)):
        if os.path.lexists(path) and not overwrite:
            raise ManifestError(f"{path} exists; choose another path with --out, or replace it with --force")

    metadata = replace(PUBLISHED_METADATA[corpus], scale=UNIT_SCALE, original_scale=importer.scale)
    try:
        corpus_directory = CorpusDirectory(directory.resolve(), importer.scale)
        rows = _filter_rows(corpus_directory, importer.read_rows(corpus_directory, **options))
        corpus_directory.errors.raise_if_any()
        if not rows:
            reasons = "".join(
                f"; {count:,} skipped: {reason}" for reason, count in corpus_directory.skipped_counts.items()
            )
            raise ManifestError(
                f"{directory}: found no rated clip of {corpus}, whose files are {importer.expected_files}{reasons}"
            )
        table = _format_rows(corpus, rows, manifest.parent.resolve())
        _write_files(
            manifest.parent, {get_metadata_path(manifest).name: format_metadata(metadata), manifest.name: table}
        )
    except OSError as error:
        raise ManifestError(f"{error.filename2 or error.filename or manifest}: {error.strerror}") from error
    except UnicodeEncodeError as error:
        raise ManifestError(f"{directory}: contains a file or directory whose name is not UTF-8; rename it") from error

    speakers = [row.speaker for row in rows]
    speaker_count = len(set(speakers) - {None})
    return ImportReport(
        manifest,
        metadata,
        len(rows),
        speaker_count,
        speakers.count(None),
        corpus_directory.skipped_counts,
        tuple(corpus_directory.notes),
    )


def _filter_rows(corpus_directory: CorpusDirectory, rows: Iterable[ManifestRow]) -> list[ManifestRow]:
    unique_rows: dict[object, ManifestRow] = {}
    for row in rows:
        if all(map(math.isnan, row.labels)):
            corpus_directory.skipped_counts["no rating"] += 1
        elif (first := unique_rows.setdefault((row.file, row.start, row.end), row)) is not row:
            corpus_directory.skipped_counts["listed twice"] += 1
            if repr(first) != repr(row):  # NaN does not equal itself
                corpus_directory.errors.add(row.file, "is listed twice, with different labels or speakers")
    return list(unique_rows.values())


def _format_rows(corpus: str, rows: Sequence[ManifestRow], directory: Path) -> str:
    optional = [column for column in _OPTIONAL_COLUMNS if any(getattr(row, column) is not None for row in rows)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["file", "speaker", *SCALES, *optional])
    for row in rows:
        speaker = UNKNOWN_SPEAKER if row.speaker is None else f"{corpus}-{row.speaker}"
        cells = [*row.labels, *(getattr(row, column) for column in optional)]
        writer.writerow([_format_file(row.file, directory), speaker, *map(_format_cell, cells)])
    return text.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:z.4f}"
    return value


def _format_file(file: Path, directory: Path) -> str:
    """Return `file` relative to `directory` if it lies below it, so that the two can be moved together."""
    absolute = file.as_posix()
    path = absolute.removeprefix(f"{directory.as_posix()}/")
    # A spreadsheet would evaluate a cell that starts with =, +, - or @ as a formula.
    return path if path == absolute or path[0].isalnum() else f"./{path}"


def _write_files(directory: Path, texts: Mapping[str, str]) -> None:
    """Write all `texts` to a staging directory first, so that a full disk leaves the old files intact."""
    directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".import-", dir=directory) as staging:
        for name, text in texts.items():
            Path(staging, name).write_text(text, encoding="utf-8")
        for name in texts:
            replace_file(Path(staging, name), directory / name)
