import csv
import re
import runpy
import socket
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from edge_sdk import Recognizer
from tests.support import concatenate_clips, encode_wav, make_utterance, make_utterances


@pytest.fixture
def run_example(examples, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(examples)
    main = runpy.run_path(str(examples / "enroll_and_predict.py"))["main"]
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def parse_table(result):
    """Return each row's base and personal values, with shape (2, 3), by row name."""
    assert result.exit_code == 0, result.stderr
    rows = re.findall(r"^ *(\S.*?)((?: +[-+]\S+ -> \S+){3}) *$", result.stdout, re.MULTILINE)
    return {name: np.array(cells.replace("->", "").split(), float).reshape(3, 2).T for name, cells in rows}


def write_corpus(speaker_count, *, with_parts=True):
    """Write 10 clips per part and speaker. Scores are the labels plus 0.3, and part A has 8 neutral clips."""
    rows = [["file", "speaker", "valence", "arousal", "dominance", "emotion", "part"]]
    for speaker in range(speaker_count):
        for index, label in enumerate([*[0] * 8, 0.5, -0.5, *np.linspace(-0.5, 0.5, 10)]):
            file, part = Path(f"{speaker}-{index}.wav"), "AB"[index // 10] if with_parts else ""
            file.write_bytes(encode_wav(make_utterance(speaker, [label + 0.3] * 3, 2, seed=index)))
            rows.append([file, f"speaker{speaker}", *[label] * 3, "happy" if label else "neutral", part])
    with Path("corpus.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return "corpus.csv"


def test_default_run_enrols_the_sample_voice_and_scores_the_rest(run_example, sample_voice):
    result = run_example()
    rows = parse_table(result)
    assert "Enrolled 200 of 200 s of speech from a synthetic voice" in result.stdout
    assert 0 < int(re.search(r"Uploaded ([\d,]+) bytes", result.stdout)[1].replace(",", "")) <= 2048
    assert len(set(re.search(r"Nearest training speakers: (.*)", result.stdout)[1].split(", "))) == 5

    segments = Recognizer().predict(sample_voice)
    enrolled, scored = segments[: -len(rows)], segments[-len(rows) :]
    assert list(rows) == [f"sample_voice.ogg at {segment.start:.0f} s" for segment in scored]
    assert sum(segment.end - segment.start for segment in enrolled) > 200
    base, personal = np.stack(list(rows.values()), axis=1)
    assert np.abs(base - [[s.valence, s.arousal, s.dominance] for s in scored]).mean() < 0.03
    assert (personal != base).any()
    assert sample_voice.stat().st_size < 1_500_000


def test_short_recordings_in_files_and_directories_personalize_early(run_example, stub_server):
    clips = make_utterances(6, scores=(0.4, 0.4, 0.4))
    Path("memos").mkdir()
    Path("first.wav").write_bytes(encode_wav(concatenate_clips(clips[:3])))
    Path("memos/[bold]é.wav").write_bytes(encode_wav(concatenate_clips(clips[3:])))
    result = run_example("--server", stub_server.address, "--audio", "first.wav", "memos")
    ((name, (base, personal)),) = parse_table(result).items()
    assert name == "[bold]é.wav at 9 s"
    assert base == pytest.approx([0.4] * 3, abs=0.01)
    assert (personal < base - 0.03).all()
    assert "Enrolled 20 of 200 s of speech from your recordings" in result.stdout


def test_manifest_reports_the_ccc_of_part_b(run_example, stub_server):
    options = "--server", stub_server.address, "--manifest", write_corpus(2)
    rows = parse_table(run_example(*options, "--all-speakers"))
    assert list(rows) == ["speaker0", "speaker1", "pooled"]
    variance = np.linspace(-0.5, 0.5, 10).var()
    for base, personal in rows.values():
        assert base == pytest.approx([2 * variance / (2 * variance + 0.3**2)] * 3, abs=0.01)
        assert (personal > base).all()

    speaker_rows = parse_table(run_example(*options, "--speaker", "speaker1"))
    assert (speaker_rows.pop("speaker1") == rows["speaker1"]).all()
    assert set(speaker_rows) == {f"1-{index}.wav" for index in range(10, 20)}


def test_manifest_without_parts_is_split(run_example, stub_server):
    result = run_example("--server", stub_server.address, "--manifest", write_corpus(1, with_parts=False))
    assert "Scored 10 of 10 utterances" in result.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--audio", "missing.wav"], "missing.wav"),
        (["--audio", "no-speaker.csv"], "no-speaker.csv"),
        (["--audio", "silence.wav"], "segments of speech, and found 0"),
        (["--manifest", "no-speaker.csv"], "speaker"),
        (["--manifest", "ann.csv", "--speaker", "bo"], "no speaker 'bo': try ann"),
        (["--manifest", "ann.csv"], "personalizing"),
        (["--speaker", "ann"], "--manifest"),
    ],
)
def test_invalid_input_prints_a_one_line_error(run_example, stub_server, arguments, cause):
    Path("silence.wav").write_bytes(encode_wav(np.zeros(16_000)))
    Path("no-speaker.csv").write_text("file,valence\nsilence.wav,0\n")
    Path("ann.csv").write_text("file,speaker,valence\nsilence.wav,ann,0\n")
    result = run_example("--server", stub_server.address, *arguments)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert cause in line


def test_unavailable_server_prints_a_one_line_error(run_example):
    with socket.socket() as reserved:  # bound, and not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        result = run_example("--server", address)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1
    assert address in line
