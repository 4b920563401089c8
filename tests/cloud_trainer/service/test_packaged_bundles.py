"""The `serve` command with the real starter bundle."""

from edge_sdk import CloudClient, Recognizer
from edge_sdk.model import load_model_directory


def test_default_server_personalizes_the_packaged_model_without_downloads(
    start_server_process, model_directory, speech_waveform, tmp_path, monkeypatch
):
    for variable in ("HF_HOME", "HF_HUB_CACHE", "VOICEKIN_CACHE"):
        monkeypatch.setenv(variable, str(tmp_path / "caches"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    _, address = start_server_process()
    recognizer = Recognizer()
    user = recognizer.user(tmp_path / "user")
    user.enroll(speech_waveform, sample_rate=16_000, vouch=True)
    with CloudClient(address) as cloud:
        assert not user.personalize(cloud, early=True).newer_bundle
        served = load_model_directory(cloud.download_model(tmp_path / "model"), "device model")
    base, personal = (scorer.score(speech_waveform, sample_rate=16_000) for scorer in (recognizer, user))
    assert personal.valence != base.valence
    assert served == load_model_directory(model_directory, "device model")
    assert not (tmp_path / "caches").exists()
    assert "Downloading" not in (tmp_path / "serve.log").read_text()
