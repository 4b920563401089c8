"""MSP-IMPROV: one label file, with a summary line for each turn above the lines of its raters."""

import math
import re
from collections.abc import Sequence
from statistics import fmean

from cloud_trainer.corpora.csv_reader import read_text
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow

_NAME = re.compile(r"(?:UTD|MSP)(?P<rest>-IMPROV-\w+-(?P<speaker>(?P<sex>[FM])0(?P<session>[1-9]))-[\w-]+)\.\w+")
_SEXES = {"F": "female", "M": "male"}
_EMOTIONS = {"A": "anger", "H": "happiness", "N": "neutral", "O": "other", "S": "sadness"}


def read_rows(corpus: CorpusDirectory, *, reverse_arousal: bool = False) -> list[ManifestRow]:
    """Read all turns. Each session is one fold. `emotion` is the perceived one, not the one in the file name."""
    path = corpus.require_file("Evalution.txt", "Evaluation.txt")
    rows = []
    for row, line in enumerate(read_text(path).splitlines(), 1):
        name, *fields = (field.strip() for field in line.split(";"))
        if "-IMPROV-" not in name:
            continue
        turn = _NAME.fullmatch(name)
        ratings = {field[0]: field[2:] for field in fields if field[1:2] == ":"}
        if not turn or not ratings.keys() >= set("VAD"):
            corpus.errors.add(path, "a turn does not match NAME.avi; EMOTION; A:..; V:..; D:..;", row, line)
            continue
        valence, arousal, dominance = corpus.parse_labels([ratings[scale] for scale in "VAD"], path, row)
        if file := corpus.find_audio(f"MSP{turn['rest']}"):
            labels = (valence, -arousal if reverse_arousal else arousal, dominance)
            emotion, sex = _EMOTIONS.get(fields[0]), _SEXES[turn["sex"]]
            rows.append(ManifestRow(file, turn["speaker"], labels, emotion, sex, fold=int(turn["session"]) - 1))

    # Sources disagree on whether arousal 1 is calm or excited.
    angry, sad = _select_arousals(rows, "anger"), _select_arousals(rows, "sadness")
    if not angry or not sad:
        corpus.notes.append("Without both angry and sad turns, the direction of arousal could not be checked.")
    elif fmean(angry) <= fmean(sad):
        action = "remove" if reverse_arousal else "add"
        corpus.errors.add(
            path, f"mean arousal is not higher for angry turns than for sad ones; {action} --reverse-arousal"
        )
    return rows


def _select_arousals(rows: Sequence[ManifestRow], emotion: str) -> list[float]:
    return [row.labels[1] for row in rows if row.emotion == emotion and not math.isnan(row.labels[1])]
