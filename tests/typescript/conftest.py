import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def package():
    """The directory of the built TypeScript SDK."""
    directory = Path(__file__).parents[2] / "sdks" / "typescript"
    if not (shutil.which("node") and (directory / "dist").is_dir()):
        pytest.skip("needs Node, and `make typescript`")
    return directory


@pytest.fixture(scope="session")
def run_command():
    """A function that runs a command, asserts that it succeeds, and returns its output."""

    def run_command(*command, **options):
        result = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run_command


@pytest.fixture(scope="module")
def browser():
    """Chromium with a fake microphone. It reaches only loopback, and denies the permissions that no test grants."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    flags = [
        "--use-fake-device-for-media-stream",
        "--deny-permission-prompts",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        yield browser
