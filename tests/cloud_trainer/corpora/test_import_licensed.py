"""The licensed corpora cannot be shared, so these are small synthetic directory trees in their layouts."""

import math
import tomllib

import pytest

from cloud_trainer.corpora import ManifestError, read_manifests

NAN = math.nan


@pytest.fixture
def import_and_read(create_corpus, run_import, tmp_path):
    def run(name, files, *options):
        output = run_import(name, create_corpus(files), "--force", *options).output
        (corpus,) = read_manifests([tmp_path / f"{name}.csv"])
        assert name in corpus.licence.lower()
        return corpus.clips, output

    return run


def approx_labels(*labels):
    return pytest.approx(labels, abs=0.003, nan_ok=True)


def make_podcast_files(*rows, name="labels_consensus.csv"):
    lines = [f"MSP-PODCAST_9001_{number:04}.wav,{row}" for number, row in enumerate(rows)]
    header = "FileName,EmoClass,EmoAct,EmoVal,EmoDom,SpkrID,Gender,Split_Set"
    audio = {f"Audios/{line.split(',')[0]}": "" for line in lines}
    return audio | {f"Labels/{name}": "\n".join([header, *lines]), "Audios/MSP-PODCAST_test3_0001.wav": ""}


@pytest.mark.parametrize("name", ["labels_consensus.csv", "labels_concensus.csv"])
def test_msp_podcast(import_and_read, tmp_path, name):
    rows = [
        "H,5.5,7,2.5,7001,Female,Train",
        "S,1,1,1,7002,Male,Validation",
        "N,4,4,4,7003,Male,Test1",
        "X,4,4,4,Unknown,Unknown,Test2",
        "O,4,4,4,Unknown,Unknown,Train",
    ]
    clips, output = import_and_read("msp-podcast", make_podcast_files(*rows, name=name))
    first = clips[0]
    assert (first.speaker, first.labels, first.sex) == ("msp-podcast-7001", (1.0, 0.5, -0.5), "female")
    assert [clip.emotion for clip in clips] == ["happiness", "sadness", "neutral", None, "other"]
    assert [clip.split for clip in clips] == ["train", "development", "test", "test", "train"]
    assert [clip.known_speaker for clip in clips] == [True, True, True, False, False]
    assert len({clip.speaker for clip in clips}) == 5
    assert "5 clips (2 of unknown speakers), 3 speakers" in output
    assert tomllib.loads((tmp_path / "msp-podcast.corpus.toml").read_text())["original_scale"] == [1, 7]


def test_msp_podcast_counts_skipped_clips(import_and_read):
    files = make_podcast_files(*(f"N,4,4,4,7001,Male,{split}" for split in ("Test2", "Train", "Train", "Train")))
    del files["Audios/MSP-PODCAST_9001_0003.wav"]
    clips, output = import_and_read("msp-podcast", files)
    assert [clip.split for clip in clips] == ["train", "train"]
    assert "Skipped 1: no audio file" in output
    assert "Skipped 1: most of the speaker's clips are in another partition" in output


def test_msp_podcast_lists_all_bad_rows(import_and_read):
    with pytest.raises(ManifestError, match=r"from 1 to 7: rows 2 \('9'\), 3 \('x'\)\n.*Split_Set.*row 3"):
        import_and_read("msp-podcast", make_podcast_files("N,9,4,4,1,Male,Train", "N,4,x,4,1,Male,Spare"))


def make_iemocap_files(*turns):
    files = {"Session1/dialog/EmoEvaluation/._Ses01F_impro09.txt": "[", "Session1/dialog/EmoEvaluation/Self/a.txt": "["}
    for name, rest in turns:
        session, dialogue = f"Session{name[4]}", name.rsplit("_", 1)[0]
        path = f"{session}/dialog/EmoEvaluation/{dialogue}.txt"
        block = f"[12.3400 - 15.0100]\t{name}\t{rest}\nC-E1:\tFrustration;\t()\nA-E3:\tval 2; act 4; dom  ;\t()\n\n"
        files[path] = files.get(path, "% [START_TIME - END_TIME] TURN_NAME EMOTION [V, A, D]\n\n") + block
        files[f"{session}/sentences/wav/{dialogue}/{name}.wav"] = ""
    return files


def test_iemocap(import_and_read):
    files = make_iemocap_files(
        ("Ses01F_impro09_M004", "fru\t[2.0000, 3.5000, 3.0000]"),
        ("Ses01F_impro09_F000", "xxx\t[5.5000, 1.0000, 4.0000]"),
        ("Ses05M_script01_1b_F012", "exc\t[4.0000, 4.0000, 0.5000]"),
    )
    clips, _ = import_and_read("iemocap", files)
    assert [(clip.speaker, clip.sex, clip.fold, clip.emotion, clip.labels, clip.start) for clip in clips] == [
        ("iemocap-1M", "male", 0, "frustration", (-0.5, 0.25, 0.0), None),
        ("iemocap-1F", "female", 0, None, (1.0, -1.0, 0.5), None),
        ("iemocap-5F", "female", 4, "excitement", (0.5, 0.5, -1.0), None),
    ]


@pytest.mark.parametrize(
    ("second", "message"), [("fru\t[2.0, 3.5]", "a turn does not match.*row 7"), ("fru\t[1, 1, 1]", "listed twice")]
)
def test_iemocap_rejects_an_invalid_turn(import_and_read, second, message):
    with pytest.raises(ManifestError, match=message):
        import_and_read(
            "iemocap", make_iemocap_files(("Ses01F_impro09_M004", "fru\t[2, 3, 3]"), ("Ses01F_impro09_M004", second))
        )


def make_improv_files(angry, sad):
    rater = "rater-17; Happy; Excited,Surprised; A:4.000000; V:5.000000; D:NaN; N:4.000000;\n\n"
    return {
        "Evalution.txt": f"UTD-IMPROV-S07H-F02-S-FM03.avi; A; A:{angry}; V:2.000000; D:3.500000 ; N:1.0;\n{rater}"
        f"UTD-IMPROV-S01A-M06-P-MM01.avi; S; A:{sad}; V:1.000000; D:NaN ; N:4.000000;\n{rater}",
        "Audio/session2/S07H/S/MSP-IMPROV-S07H-F02-S-FM03.wav": "",
        "session6/S01A/P/MSP-IMPROV-S01A-M06-P-MM01.wav": "",
    }


@pytest.mark.parametrize(
    ("files", "options"), [(make_improv_files(5, 2), []), (make_improv_files(1, 4), ["--reverse-arousal"])]
)
def test_msp_improv(import_and_read, files, options):
    (angry, sad), _ = import_and_read("msp-improv", files, *options)
    assert (angry.speaker, angry.emotion, angry.fold, angry.labels) == ("msp-improv-F02", "anger", 1, (-0.5, 1, 0.25))
    assert (sad.speaker, sad.sex, sad.fold, sad.labels) == ("msp-improv-M06", "male", 5, approx_labels(-1, -0.5, NAN))


def test_msp_improv_rejects_reversed_arousal(import_and_read):
    with pytest.raises(ManifestError, match="add --reverse-arousal"):
        import_and_read("msp-improv", make_improv_files(1, 4))
    with pytest.raises(ManifestError, match="remove --reverse-arousal"):
        import_and_read("msp-improv", make_improv_files(5, 2), "--reverse-arousal")


def format_trace(seconds, step, line):
    return "".join(f"{line(round(tick * step, 2))}\n" for tick in range(1, round(seconds / step) + 1))


def make_session_files(number, user, character="Poppy"):
    subject = f'<subject id="{user}" role="User"/>' if user else ""
    words = [(1000, 2000), (2000, 3000), None, None, (9000, 11000), None, (17000, 19000), None, (19500, 21000)]
    lines = (f"{word[0]} {word[1]} HELLO\n" if word else ".\n---recording 9 user turn 2---\n" for word in words)
    files = {
        "session.xml": f'<session recording="{number}" character="{character}">{subject}'
        '<subject id="99" role="Operator"/></session>',
        "2009.01.01_Operator HeadMounted_Poppy.wav": 1,
        "2009.01.01_User HeadMounted_Poppy.wav": 20,
        "wordLevel_alignedTranscript_9_user": "---recording 9 user turn 1---\n" + "".join(lines) + ".\n",
        "R1S9TUCPoDV.txt": "\n" + format_trace(20, 0.02, lambda t: f"{t} {t / 20}"),
        "R2S9TUCPoDV.txt": format_trace(8, 0.02, lambda t: f"{t} -0.4"),
        "R1S9TUCPoDP.txt": format_trace(8, 0.02, lambda t: f"{t} 0.3"),
        "R1S9TUCPoDAn.txt": format_trace(20, 0.02, lambda t: f"{t} 1"),
        "R1S9TOCPoDA.txt": format_trace(20, 0.02, lambda t: f"{t} 1"),
    }
    return {f"Sessions/{number}/{name}": content for name, content in files.items()}


def test_semaine(import_and_read):
    files = (
        make_session_files(2, "7") | make_session_files(3, "8", "FORBIDDEN") | {"Sessions/4/session.xml": "<session/>"}
    )
    (first, second), output = import_and_read("semaine", files)
    assert (first.speaker, first.start, first.end, second.start, second.end) == ("semaine-7", 1, 3, 9, 11)
    assert "User HeadMounted" in first.file.name
    assert first.labels == approx_labels((4 / 20 - 0.4) / 2, NAN, 0.3)
    assert second.labels == approx_labels(12 / 20, NAN, NAN)
    for reason in ("no rating", "the turn is empty or runs past the audio", "a whole session"):
        assert f"Skipped 1: {reason}" in output

    clips, _ = import_and_read("semaine", files, "--delay", 0)
    assert [clip.labels[0] for clip in clips] == approx_labels((2 / 20 - 0.4) / 2, 10 / 20, 18 / 20)


def test_semaine_does_not_merge_unidentified_speakers(import_and_read, tmp_path):
    clips, _ = import_and_read("semaine", make_session_files(1, None) | make_session_files(2, None))
    assert len({clip.speaker for clip in clips if not clip.known_speaker}) == 4

    same_id = make_session_files(1, "1") | make_session_files(2, "1")
    with pytest.raises(ManifestError, match="name them with --speakers"):
        import_and_read("semaine", same_id)
    (tmp_path / "users.csv").write_text("Session;Speaker\n001;ann\n")
    clips, _ = import_and_read("semaine", same_id, "--speakers", "users.csv")
    assert [clip.known_speaker and clip.speaker for clip in clips] == ["semaine-ann", "semaine-ann", False, False]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("R1S9TUCPoDV.txt", "0.02 0.1\n0.04 high\n", "DV.txt: is not a table of numbers"),
        ("R1S9TUCPoDV.txt", "0.1\n0.2\n", "DV.txt: has one column"),
        ("R1S9TUCPoDV.txt", "0 50\n4 50\n20 50\n", "a rating is not a number from -1 to 1"),
        ("session.xml", "<session", "not valid XML"),
        ("2009.01.01_User HeadMounted_Poppy.wav", "", "Poppy.wav: the file is empty"),
    ],
)
def test_semaine_names_a_corrupt_file(import_and_read, name, content, message):
    with pytest.raises(ManifestError, match=message):
        import_and_read("semaine", make_session_files(1, "7") | {f"Sessions/1/{name}": content})


def test_recola(import_and_read):
    header, ratings = "time;FM1 ;FM2 \n", "RECOLA-Annotation/emotional_behaviour"
    files = {
        "RECOLA-Audio-recordings/P99.wav": 20,
        f"{ratings}/valence/P99.csv": header + format_trace(20, 0.04, lambda t: f"{t};{t / 20};0"),
        f"{ratings}/arousal/P99.csv": header + format_trace(20, 0.04, lambda t: f"{t};-0.2;-0.4"),
        "RECOLA-Annotation/social_behaviour/dominance/P99.csv": "FM1;FM2\n3;3\n",
        "RECOLA-Audio_timings/P99.csv": "start;stop\n1.125;4.875\n17;19.5\n",
    }
    (clip,), _ = import_and_read("recola", files, "--delay", 3)
    assert (clip.speaker, clip.start, clip.end, clip.split) == ("recola-P99", 1.125, 4.875, None)
    assert clip.labels == approx_labels(6 / 20 / 2, -0.3, NAN)


def test_recola_in_avec_layout(import_and_read):
    arff = "@relation gold\n\n@attribute time numeric\n@data\n\n" + format_trace(13, 0.04, lambda t: f"dev_1,{t},0.25")
    raters = "time;FM1;FM2\n" + format_trace(13, 0.04, lambda t: f"{t};0.4;0.6")
    files = {f"recordings_audio/{name}.wav": 13 for name in ("dev_1", "train_1", "test_1")} | {
        "features_audio/valence/dev_1.arff": arff,
        "ratings_gold_standard/arousal/dev_1.arff": arff,
        "ratings_individual/arousal/dev_1.csv": raters,
        "labels/individual/valence/train_1.csv": raters,
    }
    clips, output = import_and_read("recola", files)
    spans = [("development", 0, 5), ("development", 5, 10), ("train", 0, 5), ("train", 5, 10)]
    assert [(clip.split, clip.start, clip.end) for clip in clips] == spans
    assert (clips[0].labels, clips[2].labels) == (approx_labels(NAN, 0.25, NAN), approx_labels(0.5, NAN, NAN))
    assert "Skipped 1: a whole recording without traces" in output
