"""SEMAINE: one directory per session, with a trace for each rater and scale. Only the user's turns are imported."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from xml.etree import ElementTree

from cloud_trainer.corpora.csv_reader import read_csv, read_text
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow, is_audio
from cloud_trainer.corpora.importers.traces import DEFAULT_DELAY_S, UNRATED, Span, Trace, label_turns, read_traces
from cloud_trainer.corpora.rows import is_known_speaker
from cloud_trainer.corpora.validation import ManifestError

# The whole suffix must match: DAn is anger, not activation.
_TRACE = re.compile(r"[RA]\d+[SR]\d+TUC(?:Ob|Po|Pr|Sp)2?D(?P<scale>[VAP])\.txt")
_SCALES = {"V": "valence", "A": "arousal", "P": "dominance"}
_WORD = re.compile(r"^[ \t]*(\d+)[ \t]+(\d+)[ \t]", re.MULTILINE)
_NON_CONVERSATION_CHARACTERS = {"beginning", "end", "forbidden"}


def read_rows(
    corpus: CorpusDirectory, *, delay_s: float = DEFAULT_DELAY_S, speakers: Path | None = None
) -> Iterator[ManifestRow]:
    """Read all turns. `speakers`, a CSV file with the columns session and speaker, overrides session.xml's ids."""
    files_by_directory: dict[Path, list[Path]] = defaultdict(list)
    for file in corpus.files:
        files_by_directory[file.parent].append(file)
    xml_by_directory = {file.parent: _parse_xml(file) for file in corpus.files if file.name == "session.xml"}
    sessions = {
        directory: xml
        for directory, xml in xml_by_directory.items()
        if xml.get("character", "").lower() not in _NON_CONVERSATION_CHARACTERS
    }
    users = _read_speaker_table(corpus, speakers) if speakers else _read_session_speakers(corpus, sessions)

    for directory in sessions:
        files = files_by_directory[directory]
        audio = next((file for file in files if "User HeadMounted" in file.name and is_audio(file)), None)
        words = next((file for file in files if re.fullmatch(r"wordLevel_.*_user(\.txt)?", file.name)), None)
        traces: dict[str, list[Trace]] = defaultdict(list)
        for file in files:
            if match := _TRACE.fullmatch(file.name):
                traces[_SCALES[match["scale"]]] += read_traces(corpus, file, None)
        if audio and words and traces:
            recording = ManifestRow(audio, users.get(directory.name.lstrip("0")), UNRATED)
            yield from label_turns(corpus, recording, _read_turns(words), traces, delay_s=delay_s)
        else:
            corpus.skipped_counts["a whole session that lacks the user's audio, word timings or traces"] += 1


def _parse_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise ManifestError(f"{path}: not valid XML: {error}") from error


def _read_speaker_table(corpus: CorpusDirectory, path: Path) -> dict[str, str]:
    users: dict[str, str] = {}
    for row, cells in read_csv(path, corpus.errors, required=("session", "speaker")).rows.items():
        if users.setdefault(cells["session"].lstrip("0"), cells["speaker"]) != cells["speaker"]:
            corpus.errors.add(path, "a session has more than one speaker", row, cells["session"])
    return {session: user for session, user in users.items() if is_known_speaker(user)}


def _read_session_speakers(corpus: CorpusDirectory, sessions: Mapping[Path, ElementTree.Element]) -> dict[str, str]:
    users, recording_ids = {}, set()
    for directory, xml in sessions.items():
        ids = {subject.get("id", "") for subject in xml.iter("subject") if subject.get("role", "").lower() == "user"}
        if len(ids) == 1 and is_known_speaker(user := ids.pop().strip()):
            users[directory.name.lstrip("0")] = user
            recording_ids.add(xml.get("recording"))
    # A single id across all recordings probably identifies the role and not the person.
    if len(recording_ids) > 1 and len(set(users.values())) == 1:
        corpus.errors.add(corpus.path, "all recordings have the same user id; name them with --speakers")
    return users


def _read_turns(path: Path) -> Sequence[Span]:
    """Return each turn's span in seconds, from its first word to its last. The file's unit is milliseconds."""
    blocks = re.split(r"^---recording.*$", read_text(path), flags=re.MULTILINE)[1:]
    turns = (_WORD.findall(block) for block in blocks)
    return [(int(words[0][0]) / 1000, int(words[-1][1]) / 1000) for words in turns if words]
