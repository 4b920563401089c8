// Exports and imports the whole journal as a ZIP archive: one audio file per memo, and all other data in MessagePack.

import { decode, encode, ExtensionCodec } from "@msgpack/msgpack";
import * as zip from "@zip.js/zip.js/lib/zip-core-native.js";
import { resumeImports } from "./capture.js";
import * as database from "./database.js";
import { formatCount } from "./format.js";
import { getUser, withWriteLock } from "./journal.js";
import { message } from "./state.js";

const FORMAT = 1;
const INDEX_PATH = "journal.msgpack";
const ZIP_OPTIONS = { level: 0, useWebWorkers: false, checkSignature: true };

interface BackupIndex {
  format: number;
  memos: { memo: database.Memo; sentences: database.Sentence[]; audioPath: string }[];
  uploads: database.Upload[];
  /** The SDK's enrolment, history, corrections and personal head. */
  userRecords: Record<string, Uint8Array>;
}

const extensionCodec = new ExtensionCodec();
extensionCodec.register({
  type: 0,
  encode: (value) => (value instanceof ArrayBuffer ? new Uint8Array(value) : null),
  decode: (bytes) => bytes.slice().buffer,
});

/** Downloads a backup. It omits the access token. */
export function exportBackup(): Promise<void> {
  return withWriteLock(async () => {
    const writer = new zip.ZipWriter(new zip.BlobWriter("application/zip"), ZIP_OPTIONS);
    const [uploads, userRecords] = [await database.readUploads(), await (await getUser()).exportRecords()];
    const index: BackupIndex = { format: FORMAT, memos: [], uploads, userRecords };
    for (const memo of (await database.readMemos()).reverse()) {
      const audio = await database.readAudio(memo);
      const extension = /\.(\w+)$/.exec(memo.file?.name ?? "")?.[1] ?? /\/(\w+)/.exec(audio.type)?.[1] ?? "bin";
      const audioPath = `audio/${index.memos.length + 1}-${memo.at.toISOString().slice(0, 10)}.${extension}`;
      await writer.add(audioPath, new zip.BlobReader(audio));
      const sentences = await database.readSentences(memo.id);
      index.memos.push({ memo: { ...memo, mediaType: audio.type }, sentences, audioPath });
    }
    await writer.add(INDEX_PATH, new zip.Uint8ArrayReader(encode(index, { extensionCodec, ignoreUndefined: true })));

    const link = document.createElement("a");
    link.href = URL.createObjectURL(await writer.close());
    link.download = `voice-journal-${new Date().toISOString().slice(0, 10)}.zip`;
    link.click();
    setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
    await database.saveSetting("lastBackup", new Date());
  });
}

/** Restores a backup exactly into an empty journal. Otherwise adds the missing memos, and scores their audio again. */
export async function importBackup(file: File): Promise<void> {
  const { index, readEntry } = await openBackup(file);
  const addedCount = await withWriteLock(async () => {
    const existingIds = new Set((await database.readMemos()).map((memo) => memo.id));
    if (!existingIds.size) await (await getUser()).importRecords(index.userRecords);
    await database.saveUploads(index.uploads);
    let count = 0;
    for (const { memo, sentences, audioPath } of index.memos.filter(({ memo }) => !existingIds.has(memo.id))) {
      const audio = await readEntry(audioPath);
      if (existingIds.size && memo.file && (await database.containsFile(audio))) continue;
      await database.saveAudio(memo.id, audio);
      await database.saveMemo(existingIds.size ? { ...memo, finished: false, needsScoring: true } : memo, sentences);
      count++;
    }
    return count;
  });
  message.value = `Added ${formatCount(addedCount, "memo")} from the backup.`;
  await resumeImports();
}

/** Reads the index and verifies the checksum of every entry, so that a corrupt archive changes nothing. */
async function openBackup(file: File): Promise<{ index: BackupIndex; readEntry: (path: string) => Promise<Blob> }> {
  const throwInvalid = (cause?: unknown): never => {
    throw new Error(`“${file.name}” is not a backup of this journal, or it is damaged. Nothing was changed`, { cause });
  };
  const entries = await new zip.ZipReader(new zip.BlobReader(file), ZIP_OPTIONS).getEntries().catch(throwInvalid);
  const entriesByPath = new Map(entries.flatMap((entry) => (entry.directory ? [] : [[entry.filename, entry]])));
  const readEntry = async (path: string): Promise<Blob> =>
    (entriesByPath.get(path) ?? throwInvalid()).getData(new zip.BlobWriter()).catch(throwInvalid);

  const index = await readEntry(INDEX_PATH)
    .then(async (blob) => decode(await blob.arrayBuffer(), { extensionCodec }) as BackupIndex)
    .catch(throwInvalid);
  if (index.format !== FORMAT) throw new Error(`“${file.name}” needs a newer version of the journal`);
  for (const { audioPath } of index.memos) await readEntry(audioPath);
  return { index, readEntry };
}
