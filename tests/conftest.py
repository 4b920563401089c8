import os
from functools import cache
from pathlib import Path

import pytest
import soundfile
import soxr
from hypothesis import settings

from tests.support import make_utterances

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def corpora():
    """The root directory of the speech corpora and the non-speech recordings."""
    if "VOICEKIN_CORPORA" not in os.environ:
        pytest.skip("needs real speech: set VOICEKIN_CORPORA")
    return Path(os.environ["VOICEKIN_CORPORA"])


@pytest.fixture(scope="session")
def bundle():
    from cloud_trainer.bundle import Bundle

    return Bundle.load()


@pytest.fixture(scope="session")
def model_directory():
    """The packaged device model, which belongs to `bundle`."""
    from edge_sdk import DEFAULT_MODEL

    return DEFAULT_MODEL


@pytest.fixture(scope="session")
def server():
    from cloud_trainer.service import serve

    with serve() as running_server:
        yield running_server


@pytest.fixture(scope="session")
def stub_bundle():
    from tests.support.stub_model import build_stub_bundle

    return build_stub_bundle()


@pytest.fixture(scope="session")
def stub_model_directory(tmp_path_factory):
    """The device model of `stub_bundle`. It decodes the utterances of `tests.support`."""
    from tests.support.stub_model import save_stub_model

    return save_stub_model(tmp_path_factory.mktemp("stub-model"))


@pytest.fixture(scope="session")
def upgraded_stub_model_directory(tmp_path_factory):
    """A stub model with the same scores as the first, and another encoder."""
    from tests.support.stub_model import save_stub_model

    return save_stub_model(tmp_path_factory.mktemp("upgraded-stub-model"), encoder_version=2)


@pytest.fixture(scope="session")
def stub_recognizer(stub_model_directory):
    from edge_sdk import Recognizer

    return Recognizer(stub_model_directory)


@pytest.fixture(scope="session")
def stub_server(stub_bundle):
    from cloud_trainer.service import serve

    with serve([stub_bundle]) as running_server:
        yield running_server


@pytest.fixture(scope="session")
def target_clips():
    """60 stub utterances of 4 s by speaker 0, with scores of 0. The first 50 complete an enrolment."""
    return make_utterances(60, seed=1_000)


@pytest.fixture(scope="session")
def impostor_clips():
    """12 stub utterances of 4 s by speaker 1, with scores of 0."""
    return make_utterances(12, speaker=1, seed=1_000)


@pytest.fixture(scope="session")
def sample_voice():
    """Over 200 s of synthetic speech, for tests that must run without corpora."""
    return Path(__file__).parents[1] / "examples" / "sample_voice.ogg"


@pytest.fixture(scope="session")
def speech_waveform(sample_voice):
    """The first 30 s of `sample_voice` at 16 kHz, for end-to-end tests of the packaged model."""
    with soundfile.SoundFile(sample_voice) as file:
        return soxr.resample(file.read(30 * file.samplerate, "float32"), file.samplerate, 16_000)


@pytest.fixture(scope="session")
def speaker_clips(corpora):
    """A function that returns the clips of the speaker at `index` in a corpus."""
    from cloud_trainer.corpora import read_manifests

    @cache
    def load_clips(corpus):
        return read_manifests([corpora / corpus])[0].clips

    def get_speaker_clips(corpus, part=None, index=0):
        speaker = sorted({clip.speaker for clip in load_clips(corpus)})[index]
        return [clip for clip in load_clips(corpus) if clip.speaker == speaker and part in (None, clip.part)]

    return get_speaker_clips


@pytest.fixture(scope="session")
def quick_recipe():
    """Trains on a few hundred clips in seconds."""
    from cloud_trainer.training import Recipe

    return Recipe(versions=2, dimensions=32, units=(32, 32), epochs=3, learning_rate=0.01)
