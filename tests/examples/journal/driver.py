"""A page object for the journal."""

import re

from playwright.sync_api import expect

VIEWPORT = {"width": 360, "height": 740}
TABS = ("Journal", "Trend", "Your voice")


class Journal:
    def __init__(self, page):
        self.page, self.banner = page, page.get_by_role("alert")
        self.memos, self.sentences = page.locator(".memo"), page.locator(".sentence")

    def find_control(self, name, within=None):
        scope = within or self.page
        by_text = scope.locator("a, button").filter(has_text=re.compile(f"^ ?{name}"))
        return by_text.or_(scope.get_by_label(name, exact=True)).filter(visible=True).last

    def tap(self, *names, within=None):
        """Activate the last control with each name, and assert that the page does not scroll horizontally.

        It uses the keyboard, because the app drops a quick second click at the same position.
        """
        for name in names:
            expect(control := self.find_control(name, within)).to_be_enabled()
            control.press("Enter")
            if name in TABS:
                expect(self.page.locator("h1")).to_have_text(name)
            assert self.page.evaluate("document.documentElement.scrollWidth") == VIEWPORT["width"]

    def expect_text(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def pick_files(self, *paths):
        self.tap("Journal")
        self.page.get_by_label("Add a recording").set_input_files(paths)

    def add_file(self, path):
        self.pick_files(path)
        return self.wait_for_scores()

    def add_files(self, *paths):
        self.tap("Journal")
        expect(self.page.locator(".memo, .empty").first).to_be_visible()
        expected_count = self.memos.count() + len(paths)
        self.pick_files(*paths)
        expect(self.memos).to_have_count(expected_count)
        expect(self.find_control("Record")).to_be_visible()

    def open_memo(self, text):
        self.tap("Journal")
        self.memos.filter(has_text=text).press("Enter")
        return self.wait_for_scores()

    def wait_for_scores(self):
        """Wait until the open memo is no longer being scored, and return its sentences' scores as a flat list."""
        expect(self.page.get_by_label("Delete memo")).to_be_enabled()
        return self.get_scores()

    def get_scores(self):
        return self.sentences.locator("[data-score]").evaluate_all("cells => cells.map(cell => +cell.dataset.score)")

    def start_recording(self, sentence_count=1):
        self.page.context.grant_permissions(["microphone"])
        self.tap("Journal", "Record")
        expect(self.sentences.nth(sentence_count - 1)).to_be_visible()

    def play_memo(self):
        """Play the open memo until its position passes 1 s. Polling could miss that, so the page observes it."""
        self.find_control("Play memo").evaluate("""(button) => {
          const onChange = () => (window.hasPlayed ||= /0:(?!00)/.test(button.textContent));
          new MutationObserver(onChange).observe(button, { subtree: true, childList: true, characterData: true });
        }""")
        self.tap("Play memo")
        self.page.wait_for_function("window.hasPlayed")

    def expect_enrolled_seconds(self, seconds):
        self.tap("Your voice")
        self.expect_text(re.compile(f"^{seconds} of 200 seconds heard"))

    def expect_trend(self, text):
        self.tap("Trend", "Days")
        self.expect_text(text)

    def get_trend_values(self):
        """Return the daily means of the open trend page, by scale and then by day."""
        labels = " ".join(chart.get_attribute("aria-label") for chart in self.page.locator(".chart").all())
        return [float(value) for value in re.findall(r": ([-+]?\d\.\d\d)", labels.replace("\N{MINUS SIGN}", "-"))]

    def count_records(self):
        """Return the number of entries in localStorage and all IndexedDB databases."""
        return self.page.evaluate("""async () => {
          const getResult = (request) => new Promise((resolve) => (request.onsuccess = () => resolve(request.result)));
          let count = localStorage.length;
          for (const { name } of await indexedDB.databases()) {
            const database = await getResult(indexedDB.open(name));
            for (const store of database.objectStoreNames) {
              count += await getResult(database.transaction(store).objectStore(store).count());
            }
            database.close();
          }
          return count;
        }""")
