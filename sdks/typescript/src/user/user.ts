import { computeMedian, dot, type Floats } from "../arithmetic.js";
import { type AudioOptions, isSamples } from "../audio/convert.js";
import { type Audio, getSourceName } from "../audio/reader.js";
import type { CloudClient } from "../cloud/client.js";
import { AudioError, CorrectionError, EnrolmentError, getErrorMessage } from "../errors.js";
import { DeviceModel } from "../model/device.js";
import { SCALES } from "../model/manifest.js";
import { MIN_SEGMENTS } from "../model/profile.js";
import type { EncodedSegment } from "../pipeline.js";
import type { ModelFiles, Platform } from "../platform.js";
import { type HeadOutput, type PredictOptions, Scorer } from "../scorer.js";
import type { Segment, UnscoredSegment } from "../segment.js";
import { emitWarning, type Stream, type StreamOptions } from "../stream.js";
import { type Summary, sumSeconds } from "../summary.js";
import { UserContext } from "./context.js";
import { addCorrection, type Correction, parseLabels } from "./corrections.js";
import { Credentials, CREDENTIALS_NAME } from "./credentials.js";
import { computeHistoryFingerprint } from "./duplicates.js";
import { Enroller } from "./enroller.js";
import { getProgress, selectWindow } from "./enrolment.js";
import { HistoryCache } from "./history-cache.js";
import { dropHistory } from "./history.js";
import { migrateFormat2 } from "./migrations.js";
import { fetchHead, personalize, type PersonalizeOptions, renewHead } from "./personalization.js";
import { HistoryWriter, type RecordedSegment, type RecordingOptions } from "./recording.js";
import { CorruptRecordError, type Records } from "./records.js";
import type { Personalization, Progress, Skipped, Status } from "./results.js";
import * as revisions from "./revisions.js";
import { hashFeatures, toSegmentRow } from "./schema.js";
import { CONTEXT_SEGMENTS } from "./speaker-verification.js";
import { ForgottenError, importTables, type Snapshot, Store } from "./store.js";
import { buildTrend, type Period } from "./trend.js";
import { wouldProfileChange } from "./upload.js";
import { canMigrate, migrateFeatures } from "./vector-migration.js";

/** The number of a recording's segments in one transaction, unless the caller follows them with `onSegment`. */
const BATCH_SEGMENTS = 128;

export interface UserOptions {
  /** Continue enrolling past 200 s of speech, and keep the latest 200 s. */
  rolling?: boolean;
  /** Store the segments as they are scored, without audio, for `trend`. */
  history?: boolean;
}

export interface UserPredictOptions extends PredictOptions, RecordingOptions, Pick<StreamOptions, "onWarning"> {
  /** Receives each segment that the history already holds, from the same audio or a re-encoded copy. */
  onDuplicate?: (segment: Segment) => unknown;
}

export interface EnrollOptions extends AudioOptions {
  /** All of this audio is the user's: skip speaker verification, and enrol it even if the enrolment is full. */
  vouch?: boolean;
  /** Receives the progress after each clip, or each segment of a stream, once it is stored. */
  onProgress?: (progress: Progress) => unknown;
}

export interface UserStreamOptions extends StreamOptions, Omit<EnrollOptions, "sampleRate"> {
  /** Also enrol each segment, as `enroll` would. */
  enroll?: boolean;
}

export interface UpdateModelOptions extends Pick<PersonalizeOptions, "onUpload"> {
  /** Is awaited before the switch, for the app to save `files`. If it throws, the user stays on the old model. */
  onModel?: (files: ModelFiles) => unknown;
}

/** Stores the scored segments of one call or stream. */
export interface Recording {
  add(encoded: EncodedSegment, segment: Segment): Promise<void>;
  close(): Promise<void>;
}

/**
 * Scores with a user's personal head and corrections, and manages what is stored about the user.
 *
 * All state is in the storage, which several tabs or processes may share. A call that needs the storage throws an
 * `EnrolmentError` if that fails. Scoring continues without it, with a warning.
 */
export class User extends Scorer<UserPredictOptions> {
  readonly #store: Store;
  readonly #credentials: Credentials;
  readonly #history: HistoryCache;
  #context: UserContext;

  constructor(
    model: DeviceModel,
    platform: Platform,
    records: Records,
    private readonly options: UserOptions,
  ) {
    super(model, platform);
    this.#store = new Store(records, (commit) => migrateFormat2(records, commit));
    this.#credentials = new Credentials(records);
    this.#history = new HistoryCache(this.#store);
    this.#context = new UserContext(model);
  }

  /**
   * Scores as `Recognizer.predict` does, with the user's head and corrections. Other speakers get the base head.
   *
   * Attribution looks ahead, so `onSegment` trails by up to 16 segments. It follows the segment's history write.
   *
   * @throws {EnrolmentError} The user was forgotten during the call.
   */
  override async predict(audio: Audio, options: UserPredictOptions = {}): Promise<Segment[]> {
    const writeHistory = await this.#openHistoryWriter(options);
    const segments: Segment[] = [];
    const pending: { segment: UnscoredSegment; fingerprint: number[] }[] = [];
    const scorePending = async (count: number): Promise<void> => {
      const context = segments.slice(-CONTEXT_SEGMENTS);
      const decisions = await this.#attribute([...context, ...pending.map((each) => each.segment)]);
      const batch: RecordedSegment[] = [];
      for (const [index, { segment, fingerprint }] of pending.splice(0, count).entries()) {
        batch.push({ segment: await this.#scoreAttributed(segment, decisions[context.length + index]), fingerprint });
      }
      const duplicates = await writeHistory?.(batch);
      for (const { segment } of batch) {
        segments.push(segment);
        if (duplicates?.has(segment)) await options.onDuplicate?.(segment);
        await options.onSegment?.(segment);
      }
    };
    const batchSize = options.onSegment ? CONTEXT_SEGMENTS : BATCH_SEGMENTS;
    try {
      for await (const encoded of this.encodeSegments(audio, options)) {
        if (!segments.length && !pending.length) await writeHistory?.([]);
        const fingerprint = writeHistory ? computeHistoryFingerprint(encoded.samples) : [];
        pending.push({ segment: this.toUnscoredSegment(encoded), fingerprint });
        if (pending.length === batchSize + CONTEXT_SEGMENTS) await scorePending(batchSize);
      }
    } catch (error) {
      if (error instanceof AudioError) await scorePending(Infinity); // the speech before the error is valid
      throw error;
    }
    if (pending.length) await scorePending(Infinity);
    return segments;
  }

  /**
   * Scores stored segments again, and returns them with their original vectors.
   *
   * A segment in the history gets the `isUser` that the trend uses and, if an earlier model scored it, the trend's scores.
   */
  override async rescore(segments: readonly Segment[]): Promise<Segment[]> {
    const view = await this.#history.load(this.#context).catch(warnOfStorageError);
    const rescored: Segment[] = [];
    for (const segment of segments) {
      const row = view?.rows.get(hashFeatures(segment.features));
      const isUser = row ? row.isUser : (await this.#attribute([segment]))[0];
      const scores = row && isUser !== false && !view?.usesCurrentHead(row) && view?.getScores(row);
      const output = scores ? { scores, isUser, scoredBy: segment.scoredBy } : await this.#runHeadFor(segment, isUser);
      rescored.push(await this.scoreSegment(segment, output));
    }
    return rescored;
  }

  /**
   * Adds this user's speech to their enrolment.
   *
   * The first seconds define the speaker reference, so they must be the user's alone. Later speech is verified.
   *
   * @param audio One clip in any form that `predict` takes, or a list of clips. A list of sample arrays is the
   *   channels of one clip, so pass one list per clip.
   * @returns The progress, with the reason for each clip that was not enrolled in full.
   * @throws {AudioError} A single clip cannot be read. In a list it is reported in `skipped`, and the others count.
   * @throws {EnrolmentError} The user was forgotten during the call.
   */
  async enroll(audio: Audio | readonly Audio[], options: EnrollOptions = {}): Promise<Progress> {
    const { model } = this;
    const enroller = new Enroller(this.#store, await this.#store.openLease(), {
      ...this.options,
      vouch: options.vouch,
    });
    let latest = getProgress(selectWindow(model.manifest, await this.#store.read((each) => each.getRows("enrolment"))));
    const skipped: Skipped[] = [];
    for (const clip of isSamples(audio) ? [audio] : [audio].flat()) {
      const source = getSourceName(clip);
      try {
        latest = await enroller.addClip(model, this.encodeSegments(clip, options), source);
      } catch (error) {
        if (clip === audio || !(error instanceof AudioError)) throw error;
        latest = { ...latest, addedSeconds: 0, skipped: [{ source, reason: "unreadable", message: error.message }] };
      }
      skipped.push(...latest.skipped);
      await options.onProgress?.(latest);
    }
    return enroller.retryRejected(model, { ...latest, skipped });
  }

  /**
   * Opens a stream as `Recognizer.stream` does, which can also enrol.
   *
   * If the storage fails or the user is forgotten, it calls `onWarning` and continues to score.
   */
  override async stream(options: UserStreamOptions): Promise<Stream> {
    const recording = await this.openRecording({ ...options, live: true });
    let window: UnscoredSegment[] = [];
    return this.openStream(options, async (encoded) => {
      const unscored = this.toUnscoredSegment(encoded);
      window = [...window.slice(-CONTEXT_SEGMENTS), unscored];
      const segment = await this.#scoreAttributed(unscored, (await this.#attribute(window))[window.length - 1]);
      await recording.add(encoded, segment);
      return segment;
    });
  }

  /**
   * Uploads the profile, and installs the head that the server returns. After any failure, the old head stays.
   *
   * @param cloud The client of a server that has this model's bundle.
   * @throws {EnrolmentError} Too little speech is enrolled, or the user was forgotten during the call.
   * @throws {CloudError} The server is unreachable, or rejected the call.
   * @throws {ModelError} The server lacks this model's bundle, or the returned head is corrupt.
   */
  personalize(cloud: CloudClient, options: PersonalizeOptions = {}): Promise<Personalization> {
    return this.#changeHead(personalize(this.model, this.#store, cloud, options));
  }

  /**
   * Installs the newest head that the server has made from the stored record. No profile is uploaded.
   *
   * The result and the errors are those of `personalize`. Without a stored record it throws an `EnrolmentError`.
   */
  fetchHead(cloud: CloudClient): Promise<Personalization> {
    return this.#changeHead(fetchHead(this.model, this.#store, cloud));
  }

  /**
   * Switches this object to the server's newest model. A user with a personal head first gets one for that model.
   *
   * That head comes from the stored record where the space is unchanged, and otherwise from a new upload. After any
   * failure, the old model and head stay. The errors are those of `personalize`.
   *
   * @returns The model's files, for `createRecognizer({ model })` in later sessions.
   */
  async updateModel(cloud: CloudClient, { onModel, onUpload }: UpdateModelOptions = {}): Promise<ModelFiles> {
    const files = await cloud.downloadModel();
    const model = await DeviceModel.load({ ...this.platform, model: () => Promise.resolve(files) });
    await this.#history.load(this.#context); // stores the scores that the trend has shown so far
    await renewHead(model, this.#store, cloud, onUpload);
    await onModel?.(files);
    [this.model, this.#context] = [model, new UserContext(model)];
    return files;
  }

  /** Discards the personal head. The corrections and the enrolment stay, so `personalize` restores it. */
  async useBaseModel(): Promise<void> {
    await this.#changeHead(
      this.#store.writeIfExists((transaction) => transaction.drop(...transaction.listTables("head-"))),
    );
  }

  /**
   * Records how `segment` should have scored, and attributes it to the user.
   *
   * It then has exactly the given values, and the scores of similar speech move toward them.
   *
   * @returns The segment with its new scores.
   * @throws {CorrectionError} `correction` is empty or invalid, or the model cannot use the segment's features.
   */
  async correct(segment: Segment, correction: Correction): Promise<Segment> {
    const [labels, row] = [parseLabels(this.model.manifest, correction), revisions.parseSegment(segment)];
    const features = canMigrate(this.model.manifest, row.encoderId) ? await migrateFeatures(this.model, [row]) : null;
    if (features?.[0].length !== this.model.featureCount) {
      throw new CorrectionError("this model cannot convert the segment's features: score its audio again");
    }
    await this.#store.write((transaction) => addCorrection(transaction, { ...row, labels }));
    return this.#scoreAttributed(segment, true);
  }

  /** Removes the latest correction, or all those of `segment`, and returns the number removed. */
  async undoCorrection(segment?: Segment): Promise<number> {
    const hashes = segment && revisions.getHashes(revisions.parseSegments([segment]));
    const removed = await this.#store.writeIfExists(async (transaction) => {
      const latest = (await transaction.getRows("corrections")).at(-1);
      return transaction.removeRows("corrections", (row) => hashes?.has(row.hash) ?? row === latest);
    });
    return removed?.length ?? 0;
  }

  /** Erases all corrections, and nothing else. */
  async clearCorrections(): Promise<void> {
    await this.#store.writeIfExists((transaction) => transaction.drop("corrections"));
  }

  /**
   * States whether `segments` are the user's speech. Similar speech in the history is attributed again accordingly.
   *
   * Another speaker's segments also leave the enrolment.
   *
   * @throws {CorrectionError} A segment has no features.
   */
  async attributeSegments(segments: readonly Segment[], { isUser }: { isUser: boolean }): Promise<void> {
    if (typeof isUser !== "boolean") throw new TypeError(`isUser must be true or false, not ${String(isUser)}`);
    const rows = revisions.parseSegments(segments);
    if (rows.length) await this.#store.write((transaction) => revisions.labelSegments(transaction, rows, isUser));
  }

  /**
   * Erases `segments` from the history, the enrolment, the attributions and the corrections, in one transaction.
   *
   * @returns The number of segments that were found.
   * @throws {CorrectionError} A segment has no features.
   */
  async removeSegments(segments: readonly Segment[]): Promise<number> {
    const hashes = revisions.getHashes(revisions.parseSegments(segments));
    return (await this.#store.writeIfExists((transaction) => revisions.removeSegments(transaction, hashes))) ?? 0;
  }

  /** Erases the enrolment and the speaker reference. The history stays, and the next enrolment attributes it again. */
  async resetEnrolment(): Promise<void> {
    await this.#store.writeIfExists(revisions.resetEnrolment);
  }

  /**
   * Returns true if `segment` is clearly more aroused and less pleasant than the median of the user's enrolment.
   *
   * @returns Null for another speaker, with under five enrolled segments, or if the model lacks valence or arousal.
   */
  soundsUpset(segment: Segment): Promise<boolean | null> {
    const [context, { model }] = [this.#context, this];
    return this.#store.read(async (snapshot) => {
      const window = selectWindow(model.manifest, await snapshot.getRows("enrolment"));
      if (segment.isUser === false || window.length < MIN_SEGMENTS) return null;
      if (segment.valence === null || segment.arousal === null) return null;
      const scorer = await context.loadScorer(snapshot);
      // A segment's own correction also moves the enrolment's scores toward it, which would hide the difference.
      const enrolled = await (scorer.labels.has(hashFeatures(segment.features)) ? scorer.head : scorer).score(
        await scorer.project(window),
      );
      const changes = SCALES.map((scale, i) => (segment[scale] ?? 0) - computeMedian(enrolled.map((row) => row[i])));
      const { upset_weights: weights, upset_rise: threshold } = model.manifest.answers;
      return dot(changes, weights) > threshold && changes[0] < 0 && changes[1] > 0;
    });
  }

  /**
   * Summarises the history. It is attributed and scored again as necessary, so a change of head or model shows no jump.
   *
   * @returns A summary for each day, or each week from Monday, that has speech. The keys are the first dates, such as
   *   "2027-01-04", oldest first.
   */
  async trend({ by = "day" }: { by?: Period } = {}): Promise<Record<string, Summary>> {
    if (!["day", "week"].includes(by)) throw new RangeError(`by must be "day" or "week", not "${by}"`);
    return buildTrend(this.model, await this.#history.load(this.#context), by);
  }

  /** Erases `segments` from the history only. `removeSegments` erases them everywhere. */
  async removeFromHistory(segments: readonly Segment[]): Promise<void> {
    const hashes = revisions.getHashes(revisions.parseSegments(segments));
    await this.#store.writeIfExists((transaction) => revisions.removeFromHistory(transaction, hashes));
  }

  /** Erases the history, and nothing else. */
  async clearHistory(): Promise<void> {
    await this.#store.writeIfExists(dropHistory);
  }

  /** Describes the enrolment, the head and the other stored data. */
  async status(): Promise<Status> {
    const [context, { manifest }] = [this.#context, this.model];
    const history = [...(await this.#history.load(context)).rows.values()];
    const acknowledged = (await this.#credentials.list()).filter((each) => each.answered);
    return this.#store.read(async (snapshot) => {
      const [rows, { state, uploadId }] = [await snapshot.getRows("enrolment"), await context.loadHead(snapshot)];
      const [window, canPersonalize] = [selectWindow(manifest, rows), wouldProfileChange(manifest, rows)];
      return {
        progress: getProgress(window),
        head: state,
        personalized: state === "personal",
        headIsStale:
          state !== "base" && (canPersonalize || !uploadId || uploadId !== (await snapshot.get("upload"))?.id),
        canPersonalize,
        newSegments: window.filter((row) => !row.isUploaded).length,
        newSeconds: sumSeconds(window.filter((row) => !row.isUploaded)),
        corrections: (await snapshot.getRows("corrections")).length,
        voiceKnown: (await context.loadAttributor(snapshot)).reference !== null,
        history: history.filter((row) => row.isUser !== false && row.scores).length,
        excludedSeconds: sumSeconds(history.filter((row) => row.isUser === false)),
        carriedSeconds: sumSeconds(window.filter((row) => row.encoderId !== manifest.encoder_id)),
        otherEncoder: rows.some((row) => !canMigrate(manifest, row.encoderId)),
        storedAt: [...new Set(acknowledged.map((each) => each.url))],
      };
    });
  }

  /** Returns a backup of the user. It is unencrypted, and holds voice data and the secrets of stored records. */
  exportRecords(): Promise<Record<string, Uint8Array>> {
    return this.#store.exportRecords();
  }

  /**
   * Replaces the user's data with a backup from `exportRecords`, in one transaction. Existing secrets are kept.
   *
   * @throws {EnrolmentError} A record is corrupt or missing. Nothing has changed.
   */
  importRecords(records: Record<string, Uint8Array>): Promise<void> {
    return this.#store.write(async (transaction) => {
      try {
        await importTables(transaction, records);
        await this.#credentials.import(records);
      } catch (cause) {
        if (!(cause instanceof CorruptRecordError)) throw cause;
        throw new EnrolmentError(`the backup's record ${cause.recordName} is corrupt or missing`, { cause });
      }
    });
  }

  /**
   * Erases all that voicekin stored for this user on the device, and then the record on each server that stored one.
   *
   * @param cloud A client, or a list with one for each server. None is needed unless a record was stored.
   * @param options `abandonRecord` erases the secrets even if a server does not confirm.
   * @throws {CloudError} A store that was sent the profile has not confirmed. The voice data on the device is erased,
   *   and that record's secret is kept for a later attempt.
   */
  async forget(cloud: CloudClient | readonly CloudClient[] = [], { abandonRecord = false } = {}): Promise<void> {
    if ((await this.#store.records.list()).length) await this.#store.erase(CREDENTIALS_NAME);
    this.#history.clear();
    this.#context = new UserContext(this.model);
    await this.#credentials.deleteRecords([cloud].flat(), abandonRecord);
  }

  /** @internal Returns the similarity that speaker verification thresholds, or null without a speaker reference. */
  async computeSimilarity(embedding: Floats, seconds: number): Promise<number | null> {
    const attributor = await this.#readForScoring((context, snapshot) => context.loadAttributor(snapshot));
    return attributor?.reference?.computeSimilarity({ embedding, seconds }) ?? null;
  }

  /** @internal Returns the direction of the user's longest centroid, or null without a speaker reference. */
  async getSpeakerCentroid(): Promise<Floats | null> {
    const attributor = await this.#readForScoring((context, snapshot) => context.loadAttributor(snapshot));
    return attributor?.reference?.userDirections[0] ?? null;
  }

  /** @internal Scores `segment` with the user's head and corrections, without speaker verification. */
  runPersonalHead(segment: UnscoredSegment): Promise<HeadOutput> {
    return this.#runHeadFor(segment, true);
  }

  /** @internal Opens a recording that stores segments as `predict` does or, if it is `live`, as a stream does. */
  async openRecording(
    options: Omit<UserPredictOptions & UserStreamOptions, "sampleRate"> & { live?: boolean },
  ): Promise<Recording> {
    const pending: RecordedSegment[] = [];
    let isForgotten = false;
    const reportFailure = async (error: unknown): Promise<undefined> => {
      isForgotten = error instanceof ForgottenError;
      if (!(error instanceof EnrolmentError) || (isForgotten && !options.live)) throw error;
      await emitWarning(options, `speech was scored but not stored: ${error.message}`);
    };
    const writeHistory = await this.#openHistoryWriter(options);
    const lease = options.enroll ? await this.#store.openLease().catch(reportFailure) : undefined;
    const enroller = lease && new Enroller(this.#store, lease, { ...this.options, vouch: options.vouch, isLive: true });
    // From here on, forgetting the user stops the writes. Each segment retries, and reports a failure.
    await Promise.allSettled([lease?.acquire(), options.live && writeHistory?.([])]);
    const close = async (): Promise<void> => {
      if (pending.length && !isForgotten) await writeHistory?.(pending.splice(0)).catch(reportFailure);
    };
    const add = async (encoded: EncodedSegment, segment: Segment): Promise<void> => {
      if (isForgotten) return;
      const progress = await enroller?.addClip(this.model, [encoded], null).catch(reportFailure);
      if (writeHistory) pending.push({ segment, fingerprint: computeHistoryFingerprint(encoded.samples) });
      if (options.live || pending.length === BATCH_SEGMENTS) await close();
      if (progress) await options.onProgress?.(progress);
    };
    return { add, close };
  }

  protected override async runHead(segment: UnscoredSegment): Promise<HeadOutput> {
    const [parts, [isUser]] = [await this.#attribute(segment.parts ?? []), await this.#attribute([segment])];
    return this.#runHeadFor(segment, isUser === false && parts.length && parts.every(Boolean) ? true : isUser);
  }

  /**
   * Returns a function that writes a batch to the history and returns its duplicates, or null without `history`.
   *
   * An empty batch only creates the user, so that `forget` revokes the function. Other storage errors are warnings.
   */
  async #openHistoryWriter(
    options: UserPredictOptions & { live?: boolean },
  ): Promise<((batch: RecordedSegment[]) => Promise<Set<Segment> | undefined>) | null> {
    const writer = new HistoryWriter(options);
    if (!this.options.history) return null;
    let lease = await this.#store.openLease().catch(() => undefined);
    return async (batch) => {
      try {
        lease ??= await this.#store.openLease();
        await lease.acquire();
        if (!batch.length) return undefined;
        const duplicates = await writer.write(this.#context, lease, batch);
        await this.#history.expireDaily(this.#context).catch(warnOfStorageError);
        return duplicates;
      } catch (error) {
        if (error instanceof ForgottenError || !(error instanceof EnrolmentError)) throw error;
        if (batch.length) await emitWarning(options, `speech was scored but not stored: ${error.message}`);
        return undefined;
      }
    };
  }

  /** Rescores the history after `change`, so that the scores which a later model shows never mix two heads. */
  async #changeHead<Result>(change: Promise<Result>): Promise<Result> {
    const result = await change;
    await this.#history.load(this.#context).catch(warnOfStorageError);
    return result;
  }

  /** Attributes consecutive `segments` of one recording. */
  async #attribute(segments: readonly UnscoredSegment[]): Promise<(boolean | null)[]> {
    if (!segments.length) return [];
    const attributor = await this.#readForScoring((context, snapshot) => context.loadAttributor(snapshot));
    const rows = segments.map((segment) => ({ ...toSegmentRow(segment), channel: segment.channel ?? null }));
    return attributor?.attribute(rows) ?? segments.map(() => null);
  }

  async #scoreAttributed(segment: UnscoredSegment, isUser: boolean | null): Promise<Segment> {
    return this.scoreSegment(segment, await this.#runHeadFor(segment, isUser));
  }

  async #runHeadFor(segment: UnscoredSegment, isUser: boolean | null): Promise<HeadOutput> {
    const scorer =
      isUser !== false && (await this.#readForScoring((context, snapshot) => context.loadScorer(snapshot)));
    const migrated = await this.migrateSegment(segment);
    if (!scorer) return { ...(await super.runHead(migrated)), isUser };
    const [scores] = await scorer.score(await scorer.project([toSegmentRow(segment)]));
    return { scores, isUser, scoredBy: scorer.state === "personal" ? "personal" : "base" };
  }

  #readForScoring<Value>(
    load: (context: UserContext, snapshot: Snapshot) => Promise<Value>,
  ): Promise<Value | undefined> {
    return this.#store.read((snapshot) => load(this.#context, snapshot)).catch(warnOfStorageError);
  }
}

function warnOfStorageError(error: unknown): undefined {
  if (!(error instanceof EnrolmentError)) throw error;
  console.warn(`voicekin: scoring continues without part of the user's data: ${getErrorMessage(error)}`);
}
