import os
import shutil
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from threading import Thread

import pytest
from playwright.sync_api import expect, sync_playwright

from examples.journal.run import Site
from tests.examples.journal.driver import VIEWPORT, Journal
from tests.support import concatenate_clips, encode_wav, make_utterances

BUILD_DIRECTORY = Path(__file__).parents[3] / "examples" / "journal" / "dist"
PHONE = {"viewport": VIEWPORT, "is_mobile": True, "has_touch": True, "locale": "en-GB", "timezone_id": "UTC"}


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    """Chromium with a fake microphone that plays two short utterances. Permissions are denied unless granted."""
    if not (BUILD_DIRECTORY.is_dir() and (chromium := shutil.which("chromium"))):
        pytest.skip("needs chromium on PATH, and `make typescript`")
    microphone = tmp_path_factory.mktemp("microphone") / "speech.wav"
    microphone.write_bytes(encode_wav(concatenate_clips(make_utterances(2, duration_s=1.5, seed=99), gap_s=1)))
    flags = [
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-audio-capture={microphone}%noloop",
        "--deny-permission-prompts",
        "--disable-gpu",
        "--js-flags=--no-wasm-dynamic-tiering --no-wasm-tier-up",  # optimizing the runtime costs more than it saves
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        yield browser


@contextmanager
def serve_site(directory):
    with Site(0, directory) as site:
        Thread(target=site.serve_forever, args=[0.02]).start()
        try:
            yield site
        finally:
            site.shutdown()


@pytest.fixture
def packaged_site():
    """The built journal, with the packaged model."""
    with serve_site(BUILD_DIRECTORY) as site:
        yield site


@pytest.fixture(scope="module")
def site(browser, stub_model_directory, upgraded_stub_model_directory, tmp_path_factory):
    """The built journal, with the stub model at index.html, and a stub with another encoder at upgraded.html."""
    directory = shutil.copytree(BUILD_DIRECTORY, tmp_path_factory.mktemp("journal") / "site")
    html = (directory / "index.html").read_text()
    for name, model_directory in ("index", stub_model_directory), ("upgraded", upgraded_stub_model_directory):
        shutil.copytree(model_directory, directory / name)
        meta = f'<meta name="voicekin-model" content="{name}/">'
        (directory / f"{name}.html").write_text(html.replace("<head>", f"<head>{meta}"))
    with serve_site(directory) as site:
        yield site


@pytest.fixture
def create_journal(browser):
    """Return a function that opens a blank page in a new browser profile. An uncaught page error fails the test."""
    errors = []

    def create(service_workers="block"):
        context = stack.enter_context(
            browser.new_context(**PHONE, reduced_motion="reduce", service_workers=service_workers)
        )
        context.set_default_timeout(60_000)
        context.on("weberror", lambda error: errors.append(error.error))
        return Journal(context.new_page())

    with ExitStack() as stack:
        yield create
    # idb leaves the `done` promise of a read unhandled when the browser aborts its transaction.
    assert not [error for error in errors if "Force close" not in error.message and error.name != "AbortError"]


@pytest.fixture
def journal(create_journal, site):
    """An empty journal on the stub model, after consent. It has no Wake Lock API, and IndexedDB rejects Blobs."""
    journal = create_journal()
    journal.page.context.add_init_script("""
      delete Navigator.prototype.wakeLock;
      const { put } = IDBObjectStore.prototype;
      IDBObjectStore.prototype.put = function (value, key) {
        if (value instanceof Blob) throw new DOMException("Error preparing Blob/File data", "UnknownError");
        return put.call(this, value, key);
      };""")
    journal.page.goto(site.origin)
    journal.tap("I agree")
    journal.expect_text("How was your day?")
    return journal


@pytest.fixture
def write_memo(tmp_path):
    """Return a function that writes a WAV file of distinct 4 s utterances, modified at noon on `date`."""

    def write(name, utterance_count=3, *, date="2026-03-02", **options):
        path, seed = tmp_path / name, 1000 * (1 + len(list(tmp_path.iterdir())))
        path.write_bytes(encode_wav(concatenate_clips(make_utterances(utterance_count, seed=seed, **options))))
        timestamp = datetime.fromisoformat(date).replace(hour=12, tzinfo=UTC).timestamp()
        os.utime(path, (timestamp, timestamp))
        return path

    return write
