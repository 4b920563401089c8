"""Five open corpora of acted speech. They have no dimensional ratings, so labels are norms of their emotion classes."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from cloud_trainer.corpora.clips import Labels
from cloud_trainer.corpora.csv_reader import read_csv
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow
from cloud_trainer.corpora.validation import ManifestError

# Russell and Mehrabian (1977): valence, arousal, dominance.
EMOTION_NORMS: Mapping[str, Labels] = {
    "anger": (-0.51, 0.59, 0.25),
    "boredom": (-0.65, -0.62, -0.33),
    "disgust": (-0.60, 0.35, 0.11),
    "fear": (-0.64, 0.60, -0.43),
    "happiness": (0.81, 0.51, 0.46),
    "neutral": (0.0, 0.0, 0.0),
    "sadness": (-0.63, -0.27, -0.33),
    "surprise": (0.40, 0.67, -0.13),
}

_CREMA_D = {"ANG": "anger", "DIS": "disgust", "FEA": "fear", "HAP": "happiness", "NEU": "neutral", "SAD": "sadness"}
_CREMA_D_VOTES = {code[0].lower(): emotion for code, emotion in _CREMA_D.items()}
_CREMA_D_FAULTY = {"1064_IEO_DIS_MD", "1064_TIE_SAD_XX", "1076_MTI_NEU_XX", "1076_MTI_SAD_XX"}
_EMODB = {"W": "anger", "L": "boredom", "E": "disgust", "A": "fear", "F": "happiness", "T": "sadness", "N": "neutral"}
_EMODB_SEXES = dict.fromkeys(("03", "10", "11", "12", "15"), "male") | dict.fromkeys(
    ("08", "09", "13", "14", "16"), "female"
)
_NEMO = {emotion: emotion for emotion in EMOTION_NORMS} | {"surprised": "surprise"}
_NEMO_SEXES = dict.fromkeys(("KS0", "MP0", "SM0", "TP0", "WR0"), "male") | dict.fromkeys(
    ("EB0", "IC0", "KD0", "MK0"), "female"
)
_BANGLASER = {"01": "happiness", "02": "sadness", "03": "anger", "04": "surprise", "05": "neutral"}
_RAVDESS = {
    "01": "neutral",
    "02": "neutral",  # "calm"
    "03": "happiness",
    "04": "sadness",
    "05": "anger",
    "06": "fear",
    "07": "disgust",
    "08": "surprise",
}
_SEX_BY_ACTOR_NUMBER = {f"{number:02}": "male" if number % 2 else "female" for number in range(1, 35)}


def read_crema_d(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    votes = _read_crema_d_votes(corpus)
    sexes = {}
    if demographics := corpus.find_file("VideoDemographics.csv"):
        actors = read_csv(demographics, corpus.errors, required=("actorid", "sex")).rows.values()
        sexes = {actor["actorid"]: actor["sex"].lower() for actor in actors if actor["sex"].isalpha()}
    pattern = r"(?P<speaker>\d{4})_[A-Z]{3}_(?P<emotion>[A-Z]{3})_[A-Z]{1,2}"
    for file, speaker, emotion in _parse_file_names(corpus, pattern, _CREMA_D):
        if file.stem in _CREMA_D_FAULTY:
            corpus.skipped_counts["its authors list it as faulty"] += 1
        elif file.stem not in votes:
            corpus.skipped_counts["no rating"] += 1
        else:
            yield ManifestRow(file, speaker, votes[file.stem], emotion, sexes.get(speaker))


def _read_crema_d_votes(corpus: CorpusDirectory) -> dict[str, Labels]:
    """Return each clip's norms, averaged over the audio-only votes, whose row ids start with 1."""
    path = corpus.require_file("tabulatedVotes.csv")
    table = read_csv(path, corpus.errors, required=("", "filename", *_CREMA_D_VOTES))
    labels = {}
    for row, cells in table.rows.items():
        if not cells[""].startswith("1"):
            continue
        if not all(cells[column].isdecimal() for column in _CREMA_D_VOTES):
            corpus.errors.add(path, "a vote count is not an integer", row)
        elif total := sum(int(cells[column]) for column in _CREMA_D_VOTES):
            means = [
                sum(
                    int(cells[column]) / total * EMOTION_NORMS[emotion][scale]
                    for column, emotion in _CREMA_D_VOTES.items()
                )
                for scale in range(3)
            ]
            labels[cells["filename"]] = corpus.parse_labels(means, path, row)
    return labels


def read_emodb(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    return _label_by_intended_emotion(corpus, r"(?P<speaker>\d\d)[ab]\d\d(?P<emotion>[A-Z])[a-z]", _EMODB, _EMODB_SEXES)


def read_nemo(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    return _label_by_intended_emotion(corpus, r"(?P<speaker>[A-Z]{2}\d)_(?P<emotion>[a-z]+)_\d+", _NEMO, _NEMO_SEXES)


def read_banglaser(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    _reject_other_corpus(corpus, r"(\d\d-){2}0[6-8](-\d\d){4}", "RAVDESS")
    return _label_by_intended_emotion(
        corpus, r"(\d\d-){2}(?P<emotion>\d\d)(-\d\d){3}-(?P<speaker>\d\d)", _BANGLASER, _SEX_BY_ACTOR_NUMBER
    )


def read_ravdess(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    """Read the audio-only speech (prefix 03-01), without songs and videos."""
    _reject_other_corpus(corpus, r"(\d\d-){4}(03-\d\d-\d\d|\d\d-03-\d\d|\d\d-\d\d-(2[5-9]|3\d))", "BanglaSER")
    return _label_by_intended_emotion(
        corpus, r"03-01-(?P<emotion>\d\d)(-\d\d){3}-(?P<speaker>\d\d)", _RAVDESS, _SEX_BY_ACTOR_NUMBER
    )


def _reject_other_corpus(corpus: CorpusDirectory, pattern: str, other_corpus: str) -> None:
    """Raise if a file name matches `pattern`. BanglaSER and RAVDESS share a naming scheme but not emotion codes."""
    for name in corpus.list_recordings():
        if re.fullmatch(pattern, name):
            raise ManifestError(f"{corpus.path}: {name} is a clip of {other_corpus}, which needs its own directory")


def _label_by_intended_emotion(
    corpus: CorpusDirectory, pattern: str, emotions: Mapping[str, str], sexes: Mapping[str, str]
) -> Iterator[ManifestRow]:
    for file, speaker, emotion in _parse_file_names(corpus, pattern, emotions):
        yield ManifestRow(file, speaker, EMOTION_NORMS[emotion], emotion, sexes.get(speaker))


def _parse_file_names(
    corpus: CorpusDirectory, pattern: str, emotions: Mapping[str, str]
) -> Iterator[tuple[Path, str, str]]:
    """Yield the file, speaker and intended emotion of each recording whose name matches `pattern`."""
    corpus.notes.append("The labels are norms of emotion words (Russell and Mehrabian, 1977), not ratings.")
    for name in corpus.list_recordings():
        match = re.fullmatch(pattern, name)
        if not match or match["emotion"] not in emotions:
            corpus.skipped_counts["the file name does not match this corpus's pattern"] += 1
        elif file := corpus.find_audio(name):
            yield file, match["speaker"], emotions[match["emotion"]]
