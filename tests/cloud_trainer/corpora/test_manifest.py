import csv
import io
import math
import shutil
import unicodedata

import click
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from cloud_trainer.cli.manifest_options import manifests_argument, scale_option
from cloud_trainer.corpora import ManifestError, read_manifests

AUDIO = dict.fromkeys(("a.wav", "b.wav", "c.wav", "sub/d.wav"), "")
PLAIN = "file,speaker,valence,arousal,start,end\na.wav,Zoë,2.5,7,,\nsub/d.wav,Bo,1,4,0.5,1203.75\n"
SAVED_VARIANTS = {
    "plain": PLAIN,
    "excel utf-8": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "decomposed accents": PLAIN.replace("ë", "e\u0308"),
    "tabs": PLAIN.replace(",", "\t"),
    "german": "File;Speaker;Valence;Arousal;Start;End\na.wav;Zoë;2,5;7;;\nsub\\d.wav;Bo;1;4;0,5;1.203,75\n",
    "french": "sep=;\nfile;speaker;valence;arousal;start;end\na.wav;Zoë;2,5;7\nsub/d.wav;Bo;1;4;0,5;1\xa0203,75",
    "grouped": PLAIN.replace("1203.75", '"1,203.75"'),
    "title and empty rows": "Ratings, spring,,\n,,,\n" + PLAIN.replace("\n", ",,\n,,,\n"),
    "padded": PLAIN.replace(",", " , "),
    "two sheets joined": PLAIN.replace("sub/", "file,speaker,valence,arousal,start,end\nsub/"),
    "other columns": 'end,notes,arousal,valence,speaker,file,start\n,"two\nlines",7,2.5,Zoë,a.wav,\n'
    "1203.75,,4,1,Bo,sub/d.wav,0.5\n",
}


@pytest.fixture
def read_manifest(create_corpus):
    def read_manifest(text, scale=None, **extra_files):
        directory = create_corpus(AUDIO | {"manifest.csv": text} | extra_files)
        return read_manifests([directory], scale=scale)[0]

    return read_manifest


@pytest.mark.parametrize("variant", SAVED_VARIANTS)
def test_spreadsheet_variants_parse_identically(read_manifest, tmp_path, variant):
    first, second = read_manifest(SAVED_VARIANTS[variant], (1, 7)).clips
    assert (first.file, first.speaker, first.labels[:2]) == (tmp_path / "corpus/a.wav", "Zoë", (-0.5, 1.0))
    assert (second.file, second.labels[:2]) == (tmp_path / "corpus/sub/d.wav", (-1.0, 0.0))
    assert (first.start, first.end, second.start, second.end) == (None, None, 0.5, 1203.75)
    assert math.isnan(first.labels[2])


@given(
    st.lists(st.integers(100, 700), min_size=1, max_size=5),
    st.text(st.characters(categories=["L", "P"]), max_size=8),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
)
def test_csv_writer_output_round_trips(tmp_path_factory, hundredths, name, separator, mark):
    directory = tmp_path_factory.mktemp("saved")
    (directory / "a.wav").touch()
    text = io.StringIO()
    rows = [["a.wav", f"x{name}", str(each / 100).replace(".", mark), index] for index, each in enumerate(hundredths)]
    csv.writer(text, delimiter=separator).writerows([["file", "speaker", "dominance", "start"], *rows])
    (directory / "manifest.csv").write_bytes(text.getvalue().encode())
    clips = read_manifests([directory], scale=(1, 7))[0].clips
    assert [clip.labels[2] for clip in clips] == pytest.approx([(each - 400) / 300 for each in hundredths])
    assert {clip.speaker for clip in clips} == {unicodedata.normalize("NFC", f"x{name}")}


def test_all_errors_are_listed_with_row_numbers(create_corpus):
    rows = [
        "Title",
        "file,speaker,valence,fold,part,split,start,end",
        "gone.wav,ann,3,,,,,",
        "a.wav,,3,,,,,",
        "",
        "b.wav,ann,good,1.5,C,all,,",
        "c.wav,ann,8,,,,4,2",
        "b.wav,bo,3,,,,,",
        "sub/d.wav,bo,3,5,,,,,,x",
    ]
    directory = create_corpus(AUDIO | {"one.csv": "\n".join(rows), "two.csv": "path,speaker,valence\n"})
    with pytest.raises(ManifestError) as raised:
        read_manifests([directory / "one.csv", directory / "two.csv", directory / "three.csv"], scale=(1, 5))
    assert str(raised.value).replace(f"{directory}/", "").splitlines() == [
        "two.csv: no column 'file'; the header has 'path', 'speaker', 'valence'",
        "three.csv: No such file or directory",
        "one.csv: more cells than the header has; quote a cell that contains ',': row 9",
        "one.csv: audio file not found relative to the manifest's directory: row 3 ('gone.wav')",
        "one.csv: no speaker; write 'unknown' if the speaker is not known: row 4",
        "one.csv: valence is not a number such as 2.5 or 2,5: row 6 ('good')",
        "one.csv: fold is not a non-negative integer: row 6 ('1.5')",
        "one.csv: part is not A or B: row 6 ('C')",
        "one.csv: split is not train, development or test: row 6 ('all')",
        "one.csv: valence is outside 1 to 5: row 7 ('8')",
        "one.csv: end is not after start: row 7 ('4.0 to 2.0')",
        "one.csv: the clip is listed twice: row 8 ('b.wav, as in row 6')",
    ]


def test_missing_scale_is_reported_in_one_line(read_manifest):
    with pytest.raises(ManifestError, match=r"^[^\n]*as in --scale 1-7\): rows 2-501 \('4'\)$"):
        read_manifest("file,speaker,valence,start\n" + "".join(f"a.wav,ann,4,{start}\n" for start in range(500)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no column 'file'"),
        ("file,speaker,valence\n", "no rows below the header"),
        ("file,speaker,valence\na.wav,ann,n/a\n", "no row has a rating"),
        ("file,speaker,valence,Valence\n", "duplicate column 'valence'"),
        ("file,speaker,valence\na.wav,ann,inf\n", "valence is not a number"),
        ('file,speaker,valence,notes\na.wav,ann,0,"open\nb.wav,ann,0,\n', "unterminated quote: row 2"),
        ("file;speaker;valence;end\na.wav;ann;0,5;1.234\n", "end has an ambiguous decimal or thousands mark"),
        ("file,speaker,valence,fold\na.wav,ann,0,0\nb.wav,ann,0,1\n", "more than one fold: row 3"),
        ("file,speaker,valence,split\na.wav,ann,0,train\nb.wav,ann,0,test\n", "more than one split: row 3"),
        ("file,speaker,valence\na.wav,ann,0\nb.wav,Ann,0\n", "more than one spelling: row 3"),
        ("file,speaker,valence\na.wav,Zo\xeb,0\nb.wav,Zoe\u0308\u200b,0\n", "more than one spelling: row 3"),
    ],
)
def test_invalid_manifest_is_rejected(read_manifest, text, message):
    with pytest.raises(ManifestError, match=message):
        read_manifest(text)


def test_non_utf8_manifest_is_rejected_with_a_hint(tmp_path):
    (tmp_path / "m.csv").write_text(PLAIN, encoding="cp1252")
    with pytest.raises(ManifestError, match="save it as 'CSV UTF-8'"):
        read_manifests([tmp_path / "m.csv"])


def test_each_unknown_speaker_clip_gets_a_unique_id(read_manifest):
    clips = read_manifest("file,speaker,valence\na.wav,Unknown,0\nb.wav,Unknown,0\nc.wav,007,0\n").clips
    assert [clip.known_speaker for clip in clips] == [False, False, True]
    assert clips[0].speaker != clips[1].speaker
    assert clips[2].speaker == "007"


def test_manifests_must_have_disjoint_speakers_and_clips(create_corpus):
    header = "file,speaker,valence\n"
    rows = {"x.csv": "a.wav,ann,0", "y.csv": "b.wav,ann,0", "z.csv": "a.wav,bo,0", "sub/x.csv": "d.wav,cy,0"}
    directory = create_corpus(AUDIO | {name: header + row for name, row in rows.items()})
    for other, message in [("y.csv", "shares speaker names"), ("z.csv", "shares clips"), ("x.csv", "given twice")]:
        with pytest.raises(ManifestError, match=message):
            read_manifests([directory / "x.csv", directory / other])
    assert [corpus.name for corpus in read_manifests([directory / "x.csv", directory / "sub/x.csv"])] == ["x", "x-2"]


def test_metadata_file_overrides_the_scale_option(read_manifest):
    metadata_file = {"manifest.corpus.toml": 'license = "CC BY 4.0"\ncredit = "Our lab"\nscale = [1, 5]\n'}
    corpus = read_manifest("file,speaker,valence\na.wav,ann,4\n", (1, 7), **metadata_file)
    assert (corpus.licence, corpus.credit, corpus.clips[0].labels[0]) == ("CC BY 4.0", "Our lab", 0.5)


@pytest.mark.parametrize("line", ["scale = [7, 1]", 'scale = "1-7"', "sacle = [1, 7]", "format = 2", "scale: 1"])
def test_invalid_metadata_file_is_rejected(read_manifest, line):
    with pytest.raises(ManifestError, match=r"manifest\.corpus\.toml: "):
        read_manifest("file,speaker,valence\na.wav,ann,0\n", **{"manifest.corpus.toml": line})


def test_licence_is_inferred_from_speaker_prefixes(read_manifest):
    corpus = read_manifest("file,speaker,valence\na.wav,emodb-03,0\nb.wav,nemo-EB0,0\nc.wav,ann,0\n")
    assert set(corpus.licence.split("; ")) == {"CC0 1.0", "CC BY-NC-SA 4.0", "not stated"}
    assert "Burkhardt" in corpus.credit
    assert "Christop" in corpus.credit


def test_scale_option_applies_to_a_published_corpus_only_if_relabelled(read_manifest):
    assert read_manifest("file,speaker,valence\na.wav,emodb-03,0.75\n", (-3, 3)).clips[0].labels[0] == 0.75
    assert read_manifest("file,speaker,valence\na.wav,emodb-03,1.5\n", (-3, 3)).clips[0].labels[0] == 0.5
    assert read_manifest("file,speaker,valence\na.wav,ann,0.75\n", (-3, 3)).clips[0].labels[0] == 0.25


def test_open_corpora_have_built_in_metadata(corpora):
    expected = {
        "crema-d": (7438, 91, "ODbL 1.0", "Cao"),
        "emodb": (535, 10, "CC0 1.0", "Burkhardt"),
        "banglaser": (1466, 34, "CC BY 4.0", "Das"),
        "nemo": (4481, 9, "CC BY-NC-SA 4.0", "Christop"),
        "ravdess": (1440, 24, "CC BY-NC-SA 4.0", "Livingstone"),
    }
    actual = {
        each.name: (len(each.clips), len({c.speaker for c in each.clips}), each.licence, each.credit.split()[0])
        for each in read_manifests([corpora / name for name in expected])
    }
    assert {name: (*rest, author.rstrip(",")) for name, (*rest, author) in actual.items()} == expected


def test_renamed_open_corpus_keeps_its_licence(corpora, tmp_path):
    shutil.copy(corpora / "emodb/manifest.csv", tmp_path / "german.csv")
    (tmp_path / "audio").symlink_to(corpora / "emodb/audio")
    assert read_manifests([tmp_path / "german.csv"])[0].licence == "CC0 1.0"


@pytest.mark.parametrize(
    ("text", "expected_output"),
    [
        ("1-7", "(1.0, 7.0)"),
        ("-3..3", "(-3.0, 3.0)"),
        ("1 to 5", "(1.0, 5.0)"),
        ("7-1", "such as 1-7"),
        ("7", "such as 1-7"),
    ],
)
def test_scale_option_parsing(text, expected_output):
    @click.command()
    @manifests_argument
    @scale_option
    def command(manifests, scale):
        click.echo(scale)

    assert expected_output in CliRunner().invoke(command, ["m.csv", "--scale", text]).output
