import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from cloud_trainer.cli.import_corpus import command


@pytest.fixture
def create_corpus(tmp_path):
    """Create files under tmp_path/corpus from {path: content}. A number means that many seconds of silence."""

    def create(files):
        for name, content in files.items():
            path = tmp_path / "corpus" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, str):
                path.write_text(content, encoding="utf-8", newline="")
            else:
                soundfile.write(path, np.zeros(round(content * 8000), np.int16), 8000)
        return tmp_path / "corpus"

    return create


@pytest.fixture
def run_import(tmp_path, monkeypatch):
    """Run the subcommand in tmp_path. ManifestError propagates, because only the command group prints it."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
