"""MSP-Podcast: one table of consensus labels, with the official partitions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from cloud_trainer.corpora.csv_reader import read_csv
from cloud_trainer.corpora.importers.corpus_directory import CorpusDirectory, ManifestRow
from cloud_trainer.corpora.rows import SPLITS

_RATINGS = ("emoval", "emoact", "emodom")
_EMOTIONS = {
    "A": "anger",
    "C": "contempt",
    "D": "disgust",
    "F": "fear",
    "H": "happiness",
    "N": "neutral",
    "O": "other",
    "S": "sadness",
    "U": "surprise",
}
_SEXES = {"female": "female", "male": "male"}


def read_rows(corpus: CorpusDirectory) -> Iterator[ManifestRow]:
    path = corpus.require_file("labels_consensus.csv", "labels_concensus.csv")
    required = ("filename", *_RATINGS, "spkrid", "split_set")
    table = read_csv(path, corpus.errors, required=required, optional=("emoclass", "gender"))
    rows = []
    for row, cells in table.rows.items():
        labels = corpus.parse_labels([cells[column] for column in _RATINGS], path, row)
        split = cells["split_set"].lower()
        if split not in SPLITS:
            corpus.errors.add(path, "Split_Set is not Train, Development, Test1 or Test2", row, cells["split_set"])
        elif file := corpus.find_audio(cells["filename"].removesuffix(".wav")):
            speaker = cells["spkrid"] if cells["spkrid"].isdecimal() else None
            emotion, sex = _EMOTIONS.get(cells["emoclass"]), _SEXES.get(cells["gender"].lower())
            rows.append(ManifestRow(file, speaker, labels, emotion, sex, split=split))
    return _remove_speaker_overlap(corpus, rows)


def _remove_speaker_overlap(corpus: CorpusDirectory, rows: Sequence[ManifestRow]) -> Iterator[ManifestRow]:
    """Keep only the rows in each speaker's majority partition, so that partitions are speaker-disjoint."""
    partitions = [SPLITS[row.split or ""] for row in rows]
    counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for row, partition in zip(rows, partitions, strict=True):
        counts[row.speaker][partition] += 1
    majority_partitions = {speaker: count.most_common(1)[0][0] for speaker, count in counts.items()}
    for row, partition in zip(rows, partitions, strict=True):
        if row.speaker is None or partition == majority_partitions[row.speaker]:
            yield row
        else:
            corpus.skipped_counts["most of the speaker's clips are in another partition"] += 1
