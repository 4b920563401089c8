// What one model derives from a user's tables. Each part is cached until its tables change, in any tab or process.

import type { Floats } from "../arithmetic.js";
import { getErrorMessage, ModelError } from "../errors.js";
import type { DeviceModel } from "../model/device.js";
import { Head } from "../model/head.js";
import { computeChecksum } from "../model/manifest.js";
import type { Projection } from "../model/projection.js";
import { Attributor, loadSpeakerTables, SPEAKER_TABLES } from "./attribution.js";
import { fitCorrections, loadActiveCorrections } from "./corrections.js";
import { CorruptRecordError } from "./records.js";
import type { HeadState } from "./results.js";
import type { SegmentRow } from "./schema.js";
import type { Snapshot } from "./store.js";
import { canMigrate, migrateFeatures } from "./vector-migration.js";

export interface LoadedHead {
  /** The base head, unless `state` is "personal". */
  head: Head;
  state: HeadState;
  /** The id of the upload that a personal head was fitted to. */
  uploadId?: string;
}

/** The user's head with their corrections. */
export interface PersonalScorer extends LoadedHead {
  /** Changes whenever the scores do. */
  id: string;
  /** The labels of the active corrections, by hash. */
  labels: ReadonlyMap<string, Floats>;
  project(rows: readonly Pick<SegmentRow, "encoderId" | "features">[]): Promise<Projection>;
  score(projection: Projection): Promise<Floats[]>;
}

export class UserContext {
  readonly #cacheAttributor = memoizeLatest<Attributor>();
  readonly #cacheHead = memoizeLatest<LoadedHead>();
  readonly #cacheScorer = memoizeLatest<PersonalScorer>();

  constructor(readonly model: DeviceModel) {}

  /** Each bundle's head has its own table, so an app that still runs another model keeps its head. */
  get headTable(): `head-${string}` {
    return `head-${this.model.manifest.bundle_id}`;
  }

  loadAttributor(snapshot: Snapshot): Promise<Attributor> {
    const build = async (): Promise<Attributor> => Attributor.build(this.model, await loadSpeakerTables(snapshot));
    return this.#cacheAttributor(snapshot.getVersion(...SPEAKER_TABLES), build);
  }

  loadHead(snapshot: Snapshot): Promise<LoadedHead> {
    const [{ head, runtime, manifest }, tables] = [this.model, snapshot.listTables("head-")];
    return this.#cacheHead(snapshot.getVersion(...tables), async () => {
      try {
        const stored = await snapshot.get(this.headTable);
        if (!stored) return { head, state: tables.length ? "other bundle" : "base" };
        const personal = await Head.load(runtime, stored.onnx, manifest.bundle_id);
        return { head: personal, state: "personal", uploadId: stored.uploadId };
      } catch (error) {
        if (!(error instanceof ModelError || (error instanceof CorruptRecordError && snapshot.isLocked))) throw error;
        console.warn(`voicekin: the base head is used until the user personalizes again: ${getErrorMessage(error)}`);
        return { head, state: "damaged" };
      }
    });
  }

  async loadScorer(snapshot: Snapshot): Promise<PersonalScorer> {
    const [{ model }, head] = [this, await this.loadHead(snapshot)];
    const version = snapshot.getVersion(...snapshot.listTables("head-"), "corrections", "labels");
    return this.#cacheScorer(version, async () => {
      const rows = (await loadActiveCorrections(snapshot)).filter((row) => canMigrate(model.manifest, row.encoderId));
      const project: PersonalScorer["project"] = async (segments) =>
        model.project(await migrateFeatures(model, segments));
      // Format 2, which stored no duration, applied even one correction with the full kernel. Migration keeps that.
      const isMigrated = rows.some((row) => !row.seconds && row.encoderId === model.manifest.encoder_id);
      const config = { ...model.manifest.corrections, ...(isMigrated && { full_bandwidth_count: 1 }) };
      const score = await fitCorrections(head.head, await project(rows), rows, config);
      const labels = new Map(rows.map((row) => [row.hash, row.labels]));
      const inputs = [this.headTable, head.state, snapshot.getVersion(this.headTable), ...labels].join();
      const id = computeChecksum(new TextEncoder().encode(inputs)).slice(0, 12);
      return { ...head, id, labels, project, score };
    });
  }
}

/** Returns a function that calls `compute` only if `key` differs from that of its last successful call. */
function memoizeLatest<Value>(): (key: string, compute: () => Promise<Value>) => Promise<Value> {
  let latest: { key: string; value: Value } | undefined;
  return async (key, compute) => {
    if (latest?.key !== key) latest = { key, value: await compute() };
    return latest.value;
  };
}
