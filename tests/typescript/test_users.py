"""The TypeScript SDK's users: their tests in Node against real servers, and their storage in Chromium."""

import os
import re

import pytest

from cloud_trainer.service import serve
from tests.support.stub_model import build_stub_bundle, save_stub_model

STORAGE_PAGE = """
<script type="importmap">{"imports": {"idb": "/node_modules/idb/build/index.js"}}</script>
<script type="module">
  import { BrowserStorage } from "/sdks/typescript/dist/browser/storage.js";
  window.storage = new BrowserStorage("ana");
  window.readAll = async () => {
    const names = [...(await storage.list(""))];
    return Promise.all(names.map(async (name) => [name, ...(await storage.read(name))]));
  };
</script>
"""
# Each one breaks the next transaction, in a way that WebKit does when its network process ends.
CONNECTION_FAILURES = {
    "closed": "(db, begin) => { db.close(); return begin(); }",
    "close event": "(db, begin) => { db.close(); db.dispatchEvent(new Event('close')); return begin(); }",
    "unknown error": "() => { throw new DOMException('Connection to Indexed Database server lost', 'UnknownError'); }",
    "aborted": "(_, begin) => { const started = begin(); queueMicrotask(() => started.abort()); return started; }",
}


@pytest.fixture
def storage_page(browser, package):
    """A page in private mode, with the SDK's storage and nothing stored."""
    with browser.new_page() as page:
        page.route("**/*.js", lambda route: route.fulfill(path=package.parents[1] / route.request.url.split("/", 3)[3]))
        page.route("**/", lambda route: route.fulfill(body=STORAGE_PAGE, content_type="text/html"))
        page.goto("http://127.0.0.1/")
        yield page


def test_users_pass_their_tests_in_node(
    package, run_command, stub_bundle, stub_model_directory, upgraded_stub_model_directory, tmp_path
):
    with (
        serve([stub_bundle], web_port=0, store=f"sqlite:///{tmp_path / 'users.db'}") as server,
        serve([build_stub_bundle(encoder_version=2, score_offset=0.2)], web_port=0) as upgraded_server,
    ):
        environment = os.environ | {
            "VOICEKIN_TEST_MODEL": stub_model_directory,
            "VOICEKIN_TEST_UPGRADED_MODEL": upgraded_stub_model_directory,
            "VOICEKIN_TEST_RETRAINED_MODEL": save_stub_model(tmp_path / "model", score_offset=0.2, with_migration=True),
            "VOICEKIN_TEST_SERVER": server.web_url,
            "VOICEKIN_TEST_UPGRADED_SERVER": upgraded_server.web_url,
        }
        output = run_command("node", "--test-reporter=tap", "test/user/index.js", cwd=package, env=environment)
    assert re.search(r"^# pass [1-9]", output, re.MULTILINE)


@pytest.mark.parametrize("failure", CONNECTION_FAILURES.values(), ids=CONNECTION_FAILURES)
def test_a_lost_connection_is_reopened_with_all_records(storage_page, failure):
    storage_page.evaluate("storage.write('first', Uint8Array.of(1))")
    break_connection = f"""() => {{
      const {{ transaction }} = IDBDatabase.prototype;
      IDBDatabase.prototype.transaction = function (...values) {{
        IDBDatabase.prototype.transaction = transaction;
        return ({failure})(this, () => transaction.apply(this, values));
      }};
    }}"""
    storage_page.evaluate(break_connection)
    storage_page.evaluate("storage.write('second', Uint8Array.of(2))")
    storage_page.evaluate(break_connection)
    assert storage_page.evaluate("readAll()") == [["first", 1], ["second", 2]]


def test_a_connection_that_stays_lost_is_an_error_and_not_an_empty_storage(storage_page):
    storage_page.evaluate(f"() => {{ IDBDatabase.prototype.transaction = {CONNECTION_FAILURES['unknown error']}; }}")
    assert storage_page.evaluate("readAll().catch((error) => error.name)") == "UnknownError"


def test_the_database_of_format_2_is_upgraded_with_its_records(storage_page):
    storage_page.evaluate("""async () => {
      const { openDB } = await import("idb");
      const upgrade = (database) => ["records", "stamps"].forEach((name) => database.createObjectStore(name));
      const database = await openDB("voicekin", 1, { upgrade, blocking: () => database.close() });
      for (const user of ["ana", "anabel"]) await database.put("records", Uint8Array.of(user.length), [user, "name"]);
    }""")
    assert storage_page.evaluate("readAll()") == [["name", 3]]
