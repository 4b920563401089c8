"""The SDK with each dependency at its lower bound, because hosts such as Pipecat pin old versions."""

import json

import pytest

from edge_sdk import Recognizer

WHOLE_LOOP = """
import json, sys
from edge_sdk import CloudClient, Recognizer
import onnxruntime

address, recording, directory = sys.argv[1:]
with CloudClient(address) as cloud:
    recognizer = Recognizer(cloud.download_model(f"{directory}/model"))
    user = recognizer.user(f"{directory}/user")
    user.enroll(recording)
    user.personalize(cloud, early=True)
results = [[segment.to_dict() for segment in scorer.predict(recording)] for scorer in (recognizer, user)]
print(json.dumps([onnxruntime.__version__, *results]))
"""


def flatten_row(row):
    return row | row["probabilities"] | {"probabilities": None, "warnings": " ".join(row["warnings"])}


@pytest.fixture(scope="module")
def run_oldest_python(other_python):
    return other_python("VOICEKIN_TEST_OLD_PYTHON")


def test_scores_agree_on_onnxruntime_1_24(run_oldest_python, server, recording, tmp_path):
    version, base, personal = json.loads(
        run_oldest_python("-c", WHOLE_LOOP, server.address, recording, tmp_path).stdout
    )
    assert version.startswith("1.24.")

    recognizer = Recognizer(tmp_path / "model")
    user = recognizer.user(tmp_path / "user")
    assert user.status().personalized
    assert base != personal
    for old_rows, scorer in ((base, recognizer), (personal, user)):
        expected = [pytest.approx(flatten_row(segment.to_dict()), abs=0.02) for segment in scorer.predict(recording)]
        assert list(map(flatten_row, old_rows)) == expected


def test_example_needs_only_the_base_install_with_a_server(run_oldest_python, examples, server, recording):
    options = "--server", server.address, "--audio", recording
    assert "Scores: base -> personal" in run_oldest_python(examples / "enroll_and_predict.py", *options).stdout
