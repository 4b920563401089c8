import math

import pytest

from cloud_trainer.corpora import ManifestError, read_manifests
from cloud_trainer.corpora.emotions import get_emotion_label

AUDIO = {"a.wav": 2, "b.wav": 2}


def test_unlabelled_manifest_requires_rated_false(create_corpus):
    directory = create_corpus(AUDIO | {"manifest.csv": "file,speaker,Source\na.wav,ann, Podcasts\nb.wav,bo,\n"})
    clips = read_manifests([directory], rated=False)[0].clips
    assert [(clip.file.name, clip.speaker, clip.source) for clip in clips] == [
        ("a.wav", "ann", "podcasts"),
        ("b.wav", "bo", None),
    ]
    assert all(math.isnan(label) for clip in clips for label in clip.labels)
    with pytest.raises(ManifestError, match="none of the columns 'valence', 'arousal', 'dominance'"):
        read_manifests([directory])


def test_rated_false_ignores_rating_columns(create_corpus):
    directory = create_corpus(
        AUDIO | {"manifest.csv": "file,speaker,valence,arousal\na.wav,ann,7,high\nb.wav,bo,0.5,\n"}
    )
    clips = read_manifests([directory], rated=False)[0].clips
    assert [math.isnan(label) for clip in clips for label in clip.labels] == [True] * 6


@pytest.mark.parametrize(
    ("rows", "message"),
    [("", "no rows below the header"), ("gone.wav,ann,\n", "not found"), ("a.wav,ann,500\n", "past the end")],
)
def test_unlabelled_manifest_is_still_validated(create_corpus, rows, message):
    with pytest.raises(ManifestError, match=message):
        read_manifests([create_corpus(AUDIO | {"manifest.csv": f"file,speaker,start\n{rows}"})], rated=False)


@pytest.mark.parametrize(
    "text", ["file,speaker,Emotion\na.wav,ann,Anger\n", "file,speaker,emotion,valence\na.wav,ann,anger,\n"]
)
def test_emotion_only_manifest_requires_allow_emotion_only(create_corpus, text):
    directory = create_corpus(AUDIO | {"manifest.csv": text})
    (clip,) = read_manifests([directory], allow_emotion_only=True)[0].clips
    assert get_emotion_label(clip) == "angry"
    assert all(map(math.isnan, clip.labels))
    with pytest.raises(ManifestError, match=r"none of the columns|no row has a rating"):
        read_manifests([directory])


def test_allow_emotion_only_still_reads_ratings(create_corpus):
    directory = create_corpus(AUDIO | {"manifest.csv": "file,speaker,valence\na.wav,ann,-0.5\n"})
    assert read_manifests([directory], allow_emotion_only=True)[0].clips[0].labels[0] == -0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file,speaker\na.wav,ann\n", "none of the columns 'valence', 'arousal', 'dominance', 'emotion'"),
        ("file,speaker,emotion\na.wav,ann,3\n", "no row has a rating, or an emotion among neutral, happy"),
    ],
)
def test_allow_emotion_only_rejects_a_manifest_without_usable_labels(create_corpus, text, message):
    with pytest.raises(ManifestError, match=message):
        read_manifests([create_corpus(AUDIO | {"manifest.csv": text})], allow_emotion_only=True)
