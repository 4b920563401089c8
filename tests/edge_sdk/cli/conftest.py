from pathlib import Path

import pytest

from tests.support import encode_wav


@pytest.fixture(autouse=True)
def working_directory(stub_model_directory, target_clips, tmp_path, monkeypatch):
    """Select the stub model, and change to a directory with memos/0.wav to memos/5.wav of speaker 0."""
    monkeypatch.chdir(tmp_path)
    for name in ("USER", "SERVER", "TOKEN"):
        monkeypatch.delenv(f"VOICEKIN_{name}", raising=False)
    monkeypatch.setenv("VOICEKIN_MODEL", str(stub_model_directory))
    Path("memos").mkdir()
    for index, clip in enumerate(target_clips[:6]):
        Path(f"memos/{index}.wav").write_bytes(encode_wav(clip))
