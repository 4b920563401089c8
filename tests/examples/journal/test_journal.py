"""Drives the journal in Chromium at a phone's width. Each test is a scenario, because a page load is expensive."""

import gzip
import re
import shutil
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile
from playwright.sync_api import expect

from cloud_trainer.service import Security, serve
from edge_sdk import Recognizer
from edge_sdk.cloud import voicekin_pb2 as messages
from tests.examples.journal.driver import Journal

TOKEN = "0123456789abcdef"
RESTORE_STORAGE = """async (json) => {
  const decoders = {
    Blob: (bytes, { mediaType }) => new Blob([bytes], { type: mediaType }),
    Date: (_, { time }) => new Date(time),
    ArrayBuffer: (bytes) => bytes.buffer,
    Uint8Array: (bytes) => bytes,
    Float32Array: (bytes) => new Float32Array(bytes.buffer),
  };
  const decodeBase64 = (text = "") => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const dump = JSON.parse(json, (_, value) => decoders[value?.$type]?.(decodeBase64(value.base64), value) ?? value);
  Object.assign(localStorage, dump.localStorage);
  for (const [name, stores] of Object.entries(dump.databases)) {
    const request = indexedDB.open(name, 1);
    request.onupgradeneeded = () => {
      for (const [storeName, { keyPath, indexes, records }] of Object.entries(stores)) {
        const store = request.result.createObjectStore(storeName, { keyPath });
        for (const index of indexes) store.createIndex(index, index);
        for (const [key, value] of records) store.put(value, keyPath ? undefined : key);
      }
    };
    await new Promise((resolve) => (request.onsuccess = resolve));
    request.result.close();
  }
}"""


def test_a_released_journal_opens_whole_and_works_offline_and_only_the_profile_is_sent(
    create_journal, packaged_site, speech_waveform, tmp_path
):
    """On the packaged model. The dump is the storage of version 0.1.0 after four memos, a correction and an upload."""
    journal, origin, requests = create_journal(service_workers="allow"), packaged_site.origin, []
    page = journal.page
    page.goto(f"{origin}/icon.svg")
    page.evaluate(
        RESTORE_STORAGE, gzip.decompress(Path(__file__).with_name("released_journal.json.gz").read_bytes()).decode()
    )
    page.context.on("request", lambda request: requests.append(request))
    page.goto(origin)
    expect(journal.memos).to_have_count(4)
    journal.expect_enrolled_seconds(33)
    journal.expect_text("4 memos, 1 correction")
    expect(page.locator(".upload")).not_to_contain_text("failed")
    journal.expect_trend("from 1 day")
    journal.tap("Earlier")
    journal.expect_text("from 2 days")
    assert journal.get_trend_values() == pytest.approx([-0.40, -0.27, -0.15, -0.23, -0.21, -0.23], abs=0.05)

    assert len(journal.open_memo("tuesday copy.ogg")) == 9
    journal.tap("Delete memo", "Delete$")
    expect(journal.memos).to_have_count(3)
    journal.expect_enrolled_seconds(33)
    journal.open_memo("monday walk.ogg")
    expect(journal.sentences.last).to_contain_text(re.compile("sad.*corrected by you"))
    journal.tap("Correct", "Undo correction")
    expect(journal.sentences.last).not_to_contain_text("corrected by you")
    journal.play_memo()

    soundfile.write(original := tmp_path / "new.wav", speech_waveform[:200_000], 16_000)
    soundfile.write(lossy_copy := tmp_path / "new.mp3", speech_waveform[:200_000], 16_000)
    assert len(journal.add_file(original)) == 3 * len(Recognizer().predict(original))
    journal.pick_files(lossy_copy)
    expect(journal.banner).to_contain_text("already in your journal")

    page.wait_for_function("navigator.serviceWorker.controller")
    with serve(web_port=0, web_origins=[origin]) as server:
        packaged_site.server_url = server.web_url  # changed after the service worker was installed
        journal.expect_enrolled_seconds(r"\d+")
        if journal.find_control("Use the standard model").count():  # the old head is kept only for its own bundle
            journal.tap("Use the standard model")
        journal.tap("Personalize")
        expect(page.locator(".upload")).to_have_count(2)
        journal.expect_text("Tuned to your voice")
    displayed = [float(number) for number in page.locator(".numbers").first.text_content().split()]
    (upload,) = (request for request in requests if request.url.startswith(server.web_url))
    sent = messages.PersonalizeRequest.FromString(upload.post_data_buffer[5:])
    assert [field.name for field, _ in sent.ListFields()] == ["bundle_id", "space_id", "profile"]
    assert displayed == pytest.approx(np.frombuffer(sent.profile, "<f2").tolist(), rel=0.001)
    assert not upload.headers.get("referer")
    other_requests = [request for request in requests if request != upload and not request.url.startswith("blob:")]
    for request in other_requests:
        assert (request.method, request.post_data, urlsplit(request.url).query) == ("GET", None, "")
        assert request.url.startswith(f"{origin}/")
    from_service_worker = {bool(request.service_worker) for request in other_requests if "encoder" in request.url}
    assert from_service_worker == {True, False}, "requests of both kinds of worker are recorded"

    page.context.set_offline(True)
    page.reload()
    journal.expect_text("Tuned to your voice")
    assert len(journal.open_memo("tuesday.ogg")) == 9
    journal.tap("Your voice", "Erase everything", "Erase$")
    journal.expect_text("I agree")
    assert journal.count_records() == 0


def test_files_are_added_or_named_and_deletion_removes_them_everywhere(journal, write_memo, tmp_path):
    page, first = journal.page, write_memo("<b>first.wav", scores=(0.5, -0.25, 0))
    assert page.get_by_label("Add a recording").get_attribute("accept") is None
    assert journal.add_file(first) == pytest.approx([0.5, -0.25, 0] * 3, abs=0.01)
    journal.expect_text("<b>first.wav")

    (text := tmp_path / "notes.mp3").write_text("not audio")
    soundfile.write(silence := tmp_path / "silence.wav", [0.0] * 16_000, 16_000)
    soundfile.write(lossless_copy := tmp_path / "copy.flac", *soundfile.read(first, dtype="int16"))
    renamed_copy = Path(shutil.copy(first, tmp_path / "renamed.wav"))
    journal.pick_files(renamed_copy, text, lossless_copy, silence, write_memo("last.wav", 2, date="2026-03-03"))
    causes = "renamed.wav.*already.*notes.mp3.*audio.*copy.flac.*already.*silence.wav.*No speech"
    expect(journal.banner).to_contain_text(re.compile(f"Added 1 of 5 files.*{causes}", re.DOTALL))
    expect(journal.memos).to_have_count(2)
    journal.expect_trend("20 s of your speech, from 2 days")
    journal.expect_enrolled_seconds(20)

    journal.open_memo("last.wav")
    banner = journal.banner.bounding_box()
    for name in "Back", "Delete memo":
        assert journal.find_control(name).bounding_box()["y"] >= banner["y"] + banner["height"]
    # The dialog's Delete button lies over the tab bar.
    journal.tap("Delete memo")
    journal.find_control("Delete$").dblclick()
    expect(journal.memos).to_have_count(1)
    assert urlsplit(page.url).fragment == ""
    journal.expect_trend("12 s of your speech, from 1 day")
    journal.expect_enrolled_seconds(12)


@pytest.mark.parametrize("next_page", ["index.html", "upgraded.html"])
def test_an_interrupted_import_resumes_with_its_enrolment_and_corrections(journal, write_memo, site, next_page):
    page = journal.page
    journal.add_file(write_memo("earlier.wav", 2, scores=(0, 0.5, 0), content=-0.9))
    page.evaluate("""() => {
      const { postMessage } = MessagePort.prototype;
      MessagePort.prototype.postMessage = function (message, transfer) {
        if (message.argumentList?.[0]?.value !== "enroll") postMessage.call(this, message, transfer);
      };
    }""")
    journal.pick_files(write_memo("memo.wav"))
    expect(journal.sentences).to_have_count(3)
    journal.tap("Correct")
    page.get_by_label("Mood").fill("-0.8")
    journal.tap("happy", "Save")
    correction = re.compile("happy.*corrected by you.*Mood\N{MINUS SIGN}0.80")
    expect(journal.sentences.last).to_contain_text(correction)
    expect(page.get_by_label("Delete memo")).to_be_disabled()

    page.goto(f"{site.origin}/{next_page}")
    journal.expect_enrolled_seconds(20)
    journal.expect_trend("20 s of your speech")
    journal.open_memo("memo.wav")
    expect(journal.sentences.last).to_contain_text(correction)
    journal.tap("Correct", "Undo correction")
    expect(journal.sentences.last).to_contain_text("neutral")
    assert journal.get_scores() == pytest.approx([0] * 9, abs=0.01)

    assert journal.open_memo("earlier.wav") == pytest.approx([0, 0.5, 0] * 2, abs=0.01)
    journal.tap("Correct", "sad", "Save")
    expect(journal.sentences.last).to_contain_text(re.compile("sad.*corrected by you"))
    journal.tap("Delete memo", "Delete$")
    expect(journal.memos).to_have_count(1)
    journal.expect_enrolled_seconds(12)
    journal.expect_trend("12 s of your speech")


def test_recordings_survive_a_closed_tab_and_an_interrupted_microphone(journal, write_memo):
    journal.tap("Record")
    expect(journal.banner).to_contain_text("The microphone was refused")
    other = Journal(journal.page.context.new_page())
    other.page.goto(journal.page.url)
    other.expect_text("How was your day?")

    journal.start_recording()
    journal.tap("Correct", within=journal.sentences.first)
    journal.tap("angry", "Save")
    expect(journal.sentences.first).to_contain_text("angry")
    expect(other.memos).to_contain_text(re.compile("[1-9] sentence"))
    other.pick_files(write_memo("memo.wav"))
    expect(other.banner).to_contain_text("another tab")
    journal.page.close()
    other.open_memo("cut short")
    expect(other.sentences.first).to_contain_text(re.compile("angry.*corrected by you"))
    other.play_memo()
    other.expect_enrolled_seconds("[1-9]")

    other.start_recording()
    other.tap("Stop")
    assert other.wait_for_scores()
    other.page.evaluate("Object.defineProperty(MediaStreamTrack.prototype, 'muted', { get: () => true }), null")
    other.tap("Journal", "Record")
    expect(other.banner).to_contain_text("The microphone was interrupted")
    other.tap("Journal")
    expect(other.memos).to_have_count(3)


def test_a_wrong_speaker_is_repaired_and_a_stale_head_prompts(journal, write_memo, site, stub_bundle):
    journal.add_files(write_memo("guest.wav", 6, speaker=1), write_memo("mine.wav", 5, scores=(0.4, 0, 0)))
    journal.expect_trend("24 s of your speech, from 1 day. Left out as another voice: 20 s")
    with serve([stub_bundle], web_port=0, web_origins=[site.origin]) as server:
        site.server_url = server.web_url
        journal.tap("Your voice", "Personalize")
        journal.expect_text("Tuned to your voice")

        journal.tap("Relearn my voice", "Relearn$")
        journal.expect_enrolled_seconds(0)
        journal.add_file(write_memo("again.wav", 7, scores=(0.4, 0, 0)))
        journal.expect_trend("48 s of your speech, from 1 day. Left out as another voice: 24 s")
        journal.tap("Journal", ".*Time to personalize again", "Personalize again")
        journal.expect_text("Tuned to your voice")
    assert journal.open_memo("mine.wav")[0] == pytest.approx(0.2, abs=0.05)

    journal.tap("Correct", "This is not me")
    expect(journal.sentences.last).to_contain_text("Another voice")
    journal.tap("This is me", within=journal.sentences.last)
    expect(journal.sentences.filter(has_text="Another voice")).to_have_count(0)
    journal.open_memo("guest.wav")
    journal.tap("This is me", within=journal.page.locator(".memo-actions"))
    journal.expect_trend(re.compile(r"72 s of your speech, from 1 day\.$"))


def test_server_failures_are_explained_and_logged_and_never_delay_erasure(
    journal, write_memo, site, stub_bundle, tmp_path
):
    page = journal.page
    journal.add_file(write_memo("memo.wav", 6))
    journal.tap("Your voice")
    site.server_url, pattern = f"{site.origin}/api", f"{site.origin}/api/**"
    for status, expected in (404, "no personalization server"), (500, "had a problem"), (503, "can't be reached"):
        page.context.route(pattern, lambda route, _request, status=status: route.fulfill(status=status))
        journal.tap("Personalize")
        expect(journal.banner).to_contain_text(expected)
        expect(journal.banner).not_to_contain_text(re.compile(r"http|\d", re.IGNORECASE))

    (token_file := tmp_path / "tokens").write_text(TOKEN)
    with serve(
        [stub_bundle], web_port=0, web_origins=[site.origin], security=Security(token_file=token_file)
    ) as server:
        site.server_url = server.web_url
        journal.tap("Personalize")
        expect(journal.banner).to_contain_text("needs a valid access token")
        page.get_by_label("Access token").fill(TOKEN)
        journal.tap("Personalize", "Use the standard model", "Personalize")
        journal.expect_text("Tuned to your voice")
    expect(page.locator(".upload")).to_have_count(6)
    expect(page.locator(".upload").filter(has_text="failed")).to_have_count(4)

    site.server_url, hanging_routes = f"{site.origin}/api", []
    page.context.route(pattern, lambda route: hanging_routes.append(route))
    journal.tap("Use the standard model")
    with page.context.expect_event("request", lambda request: request.method == "POST") as request_event:
        journal.tap("Personalize")
    assert "authorization" not in request_event.value.headers, "the token is not sent to another server"
    journal.expect_text("sending")
    journal.tap("Erase everything", "Erase$")
    expect(page.get_by_text("I agree")).to_be_visible(timeout=25_000)  # below the upload's 30 s deadline
    assert journal.count_records() == 0


def test_a_backup_restores_an_evicted_journal_or_merges_into_a_new_one(journal, write_memo, site, tmp_path):
    page, first = journal.page, write_memo("first.wav", scores=(0.3, 0, 0))
    journal.add_file(first)
    journal.tap("Correct", "sad", "Save")
    journal.expect_text("corrected by you")
    expected_scores = journal.get_scores()
    journal.tap("Journal", "This browser may delete your journal")
    journal.expect_text("Add to Home Screen")
    with page.expect_download() as download:
        journal.tap("Export")
    download.value.save_as(backup := tmp_path / "backup.zip")
    with zipfile.ZipFile(backup) as archive:
        assert archive.read("audio/1-2026-03-02.wav") == first.read_bytes()

    def evict_and_restart():
        page.context.new_cdp_session(page).send(
            "Storage.clearDataForOrigin", {"origin": site.origin, "storageTypes": "indexeddb"}
        )
        expect(journal.banner).to_contain_text("The browser cleared this journal's storage")
        page.wait_for_load_state()
        page.goto(f"{site.origin}/?next-visit")
        expect(journal.banner).to_contain_text("The browser cleared this journal's storage")
        journal.tap("I agree")

    def import_backup(path, expected_message):
        journal.tap("Your voice")
        page.get_by_label("Import a backup").set_input_files(path)
        expect(journal.banner).to_contain_text(expected_message)
        expect(page.get_by_label("Import a backup")).to_be_attached()

    evict_and_restart()
    data = backup.read_bytes()
    (corrupt := tmp_path / "corrupt.zip").write_bytes(data[:9000] + bytes(100) + data[9100:])
    for path in corrupt, first:
        import_backup(path, f"{path.name}” is not a backup")
    import_backup(backup, "Added 1 memo")
    journal.expect_enrolled_seconds(12)
    assert journal.open_memo("first.wav") == expected_scores
    import_backup(backup, "Added 0 memos")

    journal.add_file(write_memo("second.wav", 2, date="2026-03-04"))
    journal.open_memo("first.wav")
    journal.tap("Delete memo", "Delete$")
    expect(journal.memos).to_have_count(1)
    import_backup(backup, "Added 1 memo")
    journal.expect_text("2 memos, 1 correction")
    journal.expect_trend("20 s of your speech, from 2 days")
    assert journal.open_memo("first.wav") == pytest.approx(expected_scores, abs=0.01)


def test_a_lost_connection_and_a_full_disk_lose_nothing(create_journal, write_memo, site):
    journal = create_journal()
    page = journal.page
    page.context.new_cdp_session(page).send("Storage.overrideQuotaForOrigin", {"origin": site.origin, "quotaSize": 2e6})
    page.add_init_script("""
      const { transaction } = IDBDatabase.prototype;
      IDBDatabase.prototype.transaction = function (...parameters) {
        return transaction.apply((window.lastConnection = this), parameters);
      };""")
    page.goto(site.origin)
    journal.expect_text("It estimates emotion from your voice")
    assert journal.count_records() == 0
    journal.tap("I agree")
    expected_scores = journal.add_file(write_memo("small.wav", 1))

    for event in "close", "none":
        page.evaluate("type => { lastConnection.close(); lastConnection.dispatchEvent(new Event(type)); }", event)
        assert journal.open_memo("small.wav") == expected_scores
        expect(journal.banner).to_be_hidden()

    journal.pick_files(write_memo("large.wav", 30))
    expect(journal.banner).to_contain_text("no room left")
    expect(journal.memos).to_have_count(1)
    assert journal.open_memo("small.wav") == expected_scores


def test_the_trend_has_pages_dates_and_gaps(journal, write_memo):
    valence_by_date = {"2025-06-10": -0.5, "2026-03-01": 0.1, "2026-03-02": 0.2, "2026-03-09": 0.3}
    journal.add_files(
        *(write_memo(f"{date}.wav", 1, date=date, scores=(v, 0, 0)) for date, v in valence_by_date.items())
    )
    journal.expect_trend("from 3 days")
    chart, selection = journal.page.locator(".chart").first, journal.page.locator(".selection").first
    assert re.findall("[ML]", chart.locator(".line").get_attribute("d")) == ["M", "L", "M"]
    expect(selection).to_have_text("Mon 9 Mar 2026 +0.30")
    chart.tap(position={"x": 5, "y": 60})
    expect(selection).to_have_text("Sun 1 Mar 2026 +0.10")
    journal.tap("Earlier")
    expect(selection).to_have_text("Tue 10 Jun 2025 \N{MINUS SIGN}0.50")
    expect(journal.find_control("Earlier")).to_be_disabled()
    journal.tap("Weeks")
    expect(selection).to_have_text("Week of 9 Mar 2026 +0.30")
