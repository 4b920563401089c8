"""IEMOCAP: a label file for each dialogue, and a recording for each turn."""

import re
from collections.abc import Iterator

from cloud_trainer.corpora.csv_reader import read_text
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow

# The letter after Ses01 is the actor who wore the markers. The speaker is in the last field.
_TURN = re.compile(
    r"\[[^]]*\]\s+(?P<name>Ses0(?P<session>[1-9])[FM]_\w+_(?P<sex>[FM])\d+)\s+(?P<emotion>\w+)\s+"
    r"\[(?P<valence>[^,]*),(?P<arousal>[^,]*),(?P<dominance>[^,]*)\]"
)
_SEXES = {"F": "female", "M": "male"}
_EMOTIONS = {
    "ang": "anger",
    "dis": "disgust",
    "exc": "excitement",
    "fea": "fear",
    "fru": "frustration",
    "hap": "happiness",
    "neu": "neutral",
    "oth": "other",
    "sad": "sadness",
    "sur": "surprise",
}


def read_rows(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    """Read all turns. Each session is one fold, because its two actors' microphones have crosstalk."""
    for path in corpus.files:
        if path.suffix != ".txt" or path.parent.name != "EmoEvaluation":
            continue
        for row, line in enumerate(read_text(path).splitlines(), 1):
            if not line.startswith("["):
                continue
            turn = _TURN.match(line)
            if not turn:
                corpus.errors.add(path, "a turn does not match [START - END] NAME EMOTION [V, A, D]", row, line)
                continue
            labels = corpus.parse_labels(turn.group("valence", "arousal", "dominance"), path, row)
            if file := corpus.find_audio(turn["name"]):
                speaker, emotion = turn["session"] + turn["sex"], _EMOTIONS.get(turn["emotion"])
                yield ManifestRow(file, speaker, labels, emotion, _SEXES[turn["sex"]], fold=int(turn["session"]) - 1)
