import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { encodeWav, makeUtterance, recognizer } from "./stub.js";
import { assertClose, createUserDirectory } from "./support.js";

const meeting = new File([encodeWav(makeUtterance({ durationS: 6 }))], "team meeting.wav");
const formatRttm = (fileId, onset, duration, label) =>
  `SPEAKER ${fileId} 1 ${onset} ${duration} <NA> <NA> ${label} <NA> <NA>`;
const predictTurns = async (turns, audio = meeting) =>
  (await recognizer.predict(audio, { turns })).map(({ start, end, speaker }) => [start, end, speaker]);

test("unordered turns label segments, and gaps and overlaps get no speaker", async () => {
  const turns = [[4, 9, "B"], [1, 2, "A"], [0, 1.5, "A"], [3, 5, "C"]]; // prettier-ignore
  const expected = [[0, 2, "A"], [2, 3, null], [3, 4, "C"], [4, 5, null], [5, 6, "B"]]; // prettier-ignore
  assertClose(await predictTurns(turns), expected, 1e-6);
});

test("rescore keeps a label, and score rejects several", async () => {
  const [segment] = await recognizer.rescore(await recognizer.predict(meeting, { turns: [[0, 6, "A"]] }));
  assert.deepEqual([segment.speaker, segment.speakerProbability], ["A", null]);
  await assert.rejects(recognizer.score(meeting, { turns: [[0, 3, "A"], [3, 6, "B"]] }), /different speakers: A, B/); // prettier-ignore
});

test("an RTTM file is read in any common encoding, and only the recording's own turns are used", async () => {
  const lines = [";; comment", formatRttm("other", 0, 6, "X"), "", formatRttm("calls/team_meeting", 0.1, 0.2, "Zoë")];
  const text = [...lines, formatRttm("calls/team_meeting", 0.3, 5.7, "Zoë").replaceAll(" ", "\t")].join("\r\n");
  const directory = createUserDirectory();
  mkdirSync(directory);
  writeFileSync(join(directory, "turns.rttm"), text);
  const encoded = [Buffer.from(`\ufeff${text}`), Buffer.from(`\ufeff${text}`, "utf16le"), Buffer.from(text, "latin1")];
  for (const turns of [join(directory, "turns.rttm"), ...encoded.map((bytes) => new Blob([bytes]))]) {
    assertClose(await predictTurns(turns), [[0.1, 6, "Zoë"]], 1e-6);
  }
});

test("invalid turns are rejected with their cause", async () => {
  const twoRecordings = new Blob([`${formatRttm("first", 0, 1, "A")}\n${formatRttm("second", 0, 1, "A")}`]);
  const cases = [
    [[[2, 1, "A"]], /turns\[0\]: .*0 <= start <= end/],
    [[[0, 1]], /turns\[0\] must be \[start, end, label\]/],
    [[[4200, 5000, "A"]], /starts at 4200 s, but the audio ends at 6.00 s/],
    [twoRecordings, /turns of first, second, and none of team_meeting/],
    [twoRecordings, /several recordings/, new Blob([meeting])],
    [new Blob([formatRttm("team_meeting", "0,5", 1, "A")]), /line 1 .* must be numbers/],
    [new Blob(["start,end,speaker"]), /line 1 .* expected RTTM/],
    [new Blob([formatRttm("team_meeting", 0, 1, "Speaker 1")]), /line 1 .* has 11 fields/],
    [new Blob([";; comment"]), /no SPEAKER line/],
    ["missing.rttm", /cannot be read: .*missing.rttm/],
    [{ A: [0, 1] }, /turns must be a list/],
  ];
  for (const [turns, message, audio] of cases)
    await assert.rejects(predictTurns(turns, audio), { name: "AudioError", message });
});
