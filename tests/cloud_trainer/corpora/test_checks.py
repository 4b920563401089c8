"""Validation across rows: spans and rating scales."""

import pytest

from cloud_trainer.corpora import ManifestError, read_manifests


@pytest.fixture
def read_manifest(create_corpus):
    def read_manifest(header, rows, scale=None, **extra_files):
        text = "\n".join([f"file,speaker,{header}", *rows])
        return read_manifests([create_corpus({"a.wav": 30, "manifest.csv": text} | extra_files)], scale=scale)[0].clips

    return read_manifest


def test_spans_in_milliseconds_are_rejected(read_manifest):
    spans = "0,4", "1500,4200", "0,3000", "30,", ",31.5", "28,31"
    with pytest.raises(ManifestError) as raised:
        read_manifest("valence,start,end", [f"a.wav,ann,-0.5,{span}" for span in spans])
    assert str(raised.value).endswith(
        "manifest.csv: the span runs past the end of its file; start and end are seconds, not milliseconds or samples:"
        " rows 3 ('1500 to 4200 in a.wav of 30.0 s'), 4 ('0 to 3000 in a.wav of 30.0 s'),"
        " 5 ('from 30 in a.wav of 30.0 s'), 6 ('0 to 31.5 in a.wav of 30.0 s')"
    )


def test_span_check_ignores_a_wrong_wav_header_size(read_manifest, create_corpus):
    wav = bytearray((create_corpus({"a.wav": 30}) / "a.wav").read_bytes())
    wav[40:44] = (2_048).to_bytes(4, "little")
    (create_corpus({}) / "killed.wav").write_bytes(wav)
    assert read_manifest("valence,start,end", ["killed.wav,ann,-0.5,20,30"])[0].end == 30


def test_ratings_from_0_to_1_require_a_scale(read_manifest):
    header, rows = "valence,arousal,start", ["a.wav,ann,0.5,1,0", "a.wav,ann,0,0.75,1"]
    with pytest.raises(ManifestError, match=r"^[^\n]*no rating is negative.*--scale 0-1 or --scale -1\.\.1$"):
        read_manifest(header, rows)
    assert [clip.labels[:2] for clip in read_manifest(header, rows, (0, 1))] == [(0, 1), (-1, 0.5)]
    assert [clip.labels[:2] for clip in read_manifest(header, rows, (-1, 1))] == [(0.5, 1), (0, 0.75)]
    assert read_manifest(header, rows, **{"manifest.corpus.toml": "scale = [0, 1]"})[0].labels[0] == 0


def test_columns_on_different_scales_are_rejected(read_manifest):
    header, rows = "valence,arousal,start", [f"a.wav,ann,{n / 10 - 1},{n / 20},{n}" for n in range(20)]
    with pytest.raises(ManifestError, match=r"^[^\n]*arousal is never negative, though other ratings are[^\n]*$"):
        read_manifest(header, rows)
    assert len(read_manifest(header, rows, (-1, 1))) == 20
    assert len(read_manifest(header, rows[:5])) == 5


def test_non_negative_column_with_many_zeros_is_accepted(read_manifest):
    ratings = ["0,0", "-0.51,0.59", "0.81,0.51", "0.4,0.67"] * 10
    assert (
        len(read_manifest("valence,arousal,start", [f"a.wav,ann,{rating},{n / 2}" for n, rating in enumerate(ratings)]))
        == 40
    )


def test_published_corpus_needs_no_scale_and_can_be_relabelled_from_0_to_1(read_manifest):
    assert read_manifest("valence", ["a.wav,emodb-03,0.5"])[0].labels[0] == 0.5
    assert read_manifest("valence", ["a.wav,emodb-03,0.5"], (0, 1))[0].labels[0] == 0
    assert read_manifest("valence", ["a.wav,emodb-03,-0.5"], (0, 1))[0].labels[0] == -0.5
