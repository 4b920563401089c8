import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import concatenate_clips, encode_wav

ROOT = Path(__file__).parents[3]
PROGRAMS = Path(__file__).parent / "programs"
NAMESPACE = ["unshare", "--map-root-user", "--net"]


def run_program(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stderr
    return result


def test_kill_9_loses_nothing_that_a_call_has_reported(stub_model_directory, enrolled_user, cloud, tmp_path):
    enrolled_user.personalize(cloud, early=True)
    command = sys.executable, PROGRAMS / "killed_writers.py", stub_model_directory, enrolled_user.folder, tmp_path
    assert int(run_program(*command, env=os.environ | {"PYTHONPATH": str(ROOT)}).stdout) >= 10


@pytest.mark.parametrize("isolated", [True, False])
def test_nothing_leaves_the_device(stub_model_directory, target_clips, tmp_path, isolated):
    if isolated and not (shutil.which("unshare") and subprocess.run([*NAMESPACE, "true"]).returncode == 0):
        pytest.skip("cannot make a network namespace")
    (clip := tmp_path / "clip.wav").write_bytes(encode_wav(concatenate_clips(target_clips[:4])))
    (home := tmp_path / "home").mkdir()
    # Neither CI, which reportedly disables the telemetry, nor the opt-out itself is passed on.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), "PYTHONPATH": str(ROOT)}
    program = sys.executable, PROGRAMS / "offline_app.py", stub_model_directory, clip, home / "alice", "yes" * isolated
    result = run_program(*NAMESPACE * isolated, *program, env=environment, cwd=home)
    expected = {"segments": 8, "grpc": False, "opt_out": "1"}
    assert json.loads(result.stdout) == expected | ({"packets": 0, "counts_packets": True} if isolated else {})
    assert list(home.iterdir()) == []  # no device id, and no queue of events
    assert result.stderr == ""


@pytest.mark.parametrize("opted_out", [False, True])
def test_an_app_that_imports_onnxruntime_first_gets_a_warning(opted_out):
    program = "import sys; sys.modules['onnxruntime'] = sys; import edge_sdk"  # the real one would start sending
    result = run_program(sys.executable, "-c", program, env={"ORT_DISABLE_TELEMETRY": "1"} if opted_out else {})
    assert ("ORT_DISABLE_TELEMETRY=1" in result.stderr) != opted_out


def test_the_command_starts_without_the_heavy_libraries():
    program = "import sys, edge_sdk.cli; print({'numpy', 'onnxruntime', 'grpc', 'rich'} & set(sys.modules))"
    assert run_program(sys.executable, "-c", program).stdout == "set()\n"
