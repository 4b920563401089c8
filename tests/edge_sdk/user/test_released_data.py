"""The files that earlier releases wrote open whole, and give the scores that they gave."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from cloud_trainer.service import serve
from edge_sdk import (
    CloudClient,
    Recognizer,
)
from tests.edge_sdk.user.helpers import get_scores
from tests.support.command import run_command

SCALES = "valence", "arousal", "dominance"


@pytest.fixture
def copy_release(tmp_path):
    """A function that copies the files of a format, and returns their directory and the content of expected.json."""
    if "VOICEKIN_RELEASED" not in os.environ:
        pytest.skip("needs the files of earlier releases: set VOICEKIN_RELEASED to the directory that holds format-1")

    def copy(version):
        directory = shutil.copytree(Path(os.environ["VOICEKIN_RELEASED"], f"format-{version}"), tmp_path / "released")
        for path in directory, *directory.rglob("*"):
            path.chmod(0o700)
        return directory, json.loads((directory / "expected.json").read_text())

    return copy


def test_format_1_gives_its_scores_with_its_own_model(copy_release, corpora):
    directory, expected = copy_release(1)
    recognizer = Recognizer(directory / "model")
    user = recognizer.user(directory / "user")
    for scorer, head in (recognizer, "base"), (user, "personal"):
        segments = [scorer.score(corpora / name) for name in expected["scores"]]
        # The encoder is quantized to int8, so rounding differences between processors grow.
        assert get_scores(segments) == pytest.approx(
            np.array([each[head] for each in expected["scores"].values()]), abs=0.02
        )
        assert {(each.emotion, each.is_user, each.scored_by) for each in segments} == {(None, None, head)}


@pytest.mark.parametrize("version", [1, 2])
def test_the_enrolment_corrections_and_record_open_under_the_packaged_model(copy_release, version):
    directory, expected = copy_release(version)
    user = Recognizer().user(directory / "user")
    status = user.status()
    assert status.progress.seconds == pytest.approx(expected["enrolled_seconds"], abs=0.001)
    assert (status.progress.segments, status.corrections, status.other_encoder) == (expected["segments"], 3, False)
    assert status.stored_at == (expected["stored_at"],)
    with serve(store=f"sqlite:///{directory / 'users.db'}") as server, CloudClient(server.address) as cloud:
        user.update_model(cloud)
        assert user.status().personalized
        user.forget(cloud)
    assert not user.folder.exists()


def test_format_2_keeps_its_trend_and_voice_under_the_packaged_model(copy_release, corpora):
    directory, expected = copy_release(2)
    user = Recognizer().user(directory / "user")
    trend = {
        str(day): [each.segments, *(getattr(each, scale).mean for scale in SCALES)]
        for day, each in user.trend().items()
    }
    assert trend == {day: pytest.approx(values, abs=0.05) for day, values in expected["trend"].items()}
    assert (user.status().history, user.status().voice_known) == (expected["history"], True)
    assert sum(user.score(corpora / name).is_user for name in expected["scores"]) >= 3


def test_a_node_users_directory_is_not_reported_as_forgotten(copy_release):
    directory = copy_release(2)[0] / "node-user"
    assert "TypeScript" in run_command("forget", "--user", directory, exit_code=1).stderr
    assert len(list(directory.iterdir())) == 5
