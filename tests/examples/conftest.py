import os
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def examples(sample_voice):
    return sample_voice.parent


@pytest.fixture(scope="session")
def recording(examples):
    """Half a minute of the sample voice."""
    return examples.parent / "protos" / "vectors" / "speech.flac"


@pytest.fixture(scope="session")
def other_python():
    """Return a function that runs the Python which an environment variable names, and returns its output."""

    def find(variable):
        if variable not in os.environ:
            pytest.skip(f"needs an environment of its own: set {variable} (see docs/architecture.md)")

        def run(*arguments):
            command = [Path(os.environ[variable]).absolute(), *arguments]
            result = subprocess.run(command, capture_output=True, text=True, timeout=300)
            assert result.returncode == 0, result.stderr
            return result

        return run

    return find
