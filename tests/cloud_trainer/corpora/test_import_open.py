import pytest
from numpy.testing import assert_allclose

from cloud_trainer.corpora import ManifestError, read_manifests

EMODB = {"wav/03a01Fa.wav": "", "wav/08b02Tb.wav": ""}


@pytest.mark.parametrize("name", ["crema-d", "emodb", "banglaser", "nemo", "ravdess"])
def test_import_equals_the_reference_manifest(corpora, run_import, tmp_path, name):
    output = run_import(name, corpora / name).output
    (actual,), (expected,) = read_manifests([tmp_path / f"{name}.csv"]), read_manifests([corpora / name])

    def get_attributes(corpus):
        return {clip.file: (clip.speaker, clip.emotion, clip.sex) for clip in corpus.clips}

    def get_labels(corpus):
        return [clip.labels for clip in sorted(corpus.clips, key=lambda clip: clip.file.name)]

    assert get_attributes(actual) == get_attributes(expected)
    # A mean of votes that ends in 5 at the fifth decimal may be rounded either way.
    assert_allclose(get_labels(actual), get_labels(expected), rtol=0, atol=1.01e-4 if name == "crema-d" else 0)
    assert (actual.name, actual.licence, actual.credit) == (name, expected.licence, expected.credit)
    assert f"{len(expected.clips):,} clips" in output
    assert f"Licence: {expected.licence}" in output


def test_audio_is_found_at_any_depth_and_deduplicated(create_corpus, run_import, tmp_path):
    names = ["mp3/03a01Fa.mp3", "a/b/03a01Fa.WAV", "copy/03a01Fa.wav", "08b02Tb.m4a", "._09a01Wa.wav", "09a01Wa.txt"]
    directory = create_corpus(dict.fromkeys([*names, "jingle.wav"], ""))
    (directory / "a/loop").symlink_to(directory)
    assert "Skipped 1: the file name does not match" in run_import("EmoDB", directory).output
    clips = read_manifests([tmp_path / "emodb.csv"])[0].clips
    assert [clip.file for clip in clips] == [directory / "a/b/03a01Fa.WAV", directory / "08b02Tb.m4a"]


def test_ravdess_songs_and_videos_are_skipped(create_corpus, run_import):
    directory = create_corpus(
        dict.fromkeys(["03-01-02-01-01-01-01.wav", "03-02-02-01-01-01-01.wav", "01-01-02-01-01-01-01.mp4"], "")
    )
    assert ": 1 clips" in run_import("ravdess", directory).output


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("ravdess", {"03-01-05-01-03-03-34.wav": ""}, "is a clip of BanglaSER"),
        ("banglaser", {"03-01-08-02-02-02-24.wav": ""}, "is a clip of RAVDESS"),
        ("crema-d", {"1001_DFA_ANG_XX.wav": ""}, "contains no tabulatedVotes.csv"),
        ("nemo", EMODB, "found no rated clip of nemo, whose files are named like EB0_anger_1.wav"),
        ("emodb", {"old/03a01Fa.wav": "1", "new/03a01Fa.wav": "2"}, "differ"),
    ],
)
def test_wrong_directory_is_rejected_and_nothing_is_written(create_corpus, run_import, tmp_path, name, files, message):
    with pytest.raises(ManifestError, match=message):
        run_import(name, create_corpus(files))
    assert [path.name for path in tmp_path.iterdir()] == ["corpus"]


@pytest.mark.parametrize("existing", ["emodb.csv", "emodb.corpus.toml"])
def test_existing_file_is_replaced_only_with_force(create_corpus, run_import, tmp_path, existing):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(ManifestError, match=f"{existing} exists"):
        run_import("emodb", create_corpus(EMODB))
    with pytest.raises(ManifestError, match="found no rated clip"):
        run_import("nemo", create_corpus(EMODB), "--out", "emodb.csv", "--force")
    assert (tmp_path / existing).read_text() == "mine"
    run_import("emodb", create_corpus(EMODB), "--force")
    assert len(read_manifests([tmp_path / "emodb.csv"])[0].clips) == 2


def test_unwritable_output_path_is_reported(create_corpus, run_import, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(ManifestError, match=r"notes\.txt: File exists"):
        run_import("emodb", create_corpus(EMODB), "--out", "notes.txt", "--force")


def test_relative_paths_are_portable_and_not_formulas(create_corpus, run_import, tmp_path):
    directory = create_corpus({"=1+1/03a01Fa.wav": ""})
    run_import("emodb", directory, "--out", directory)
    moved = directory.rename(tmp_path / "moved")
    assert (moved / "manifest.csv").read_text().splitlines()[1].startswith("./=1+1/")
    assert read_manifests([moved], scale=(1, 7))[0].clips[0].labels == (0.81, 0.51, 0.46)


def test_option_of_another_corpus_is_rejected(create_corpus, run_import):
    result = run_import("emodb", create_corpus(EMODB), "--delay", 0)
    assert (result.exit_code, "--delay does not apply to emodb" in result.output) == (2, True)
