// Decides which segments of one call or stream are enrolled.

import { AudioError } from "../errors.js";
import type { DeviceModel } from "../model/device.js";
import { TARGET_SECONDS } from "../model/profile.js";
import type { EncodedSegment } from "../pipeline.js";
import { sumSeconds } from "../summary.js";
import { type Candidate, Enrolment, ENROLMENT_TABLES, getProgress } from "./enrolment.js";
import { computeFingerprint } from "./fingerprint.js";
import type { Progress, Skipped } from "./results.js";
import { hashFeatures } from "./schema.js";
import type { Store, WriteLease } from "./store.js";

const MESSAGES = {
  "no speech": "no speech was found",
  "already counted": "this speech has been counted before",
  "another voice": "speech that does not match this user's voice was excluded",
  "enrolment full": "the enrolment is full",
};
const MAX_REJECTED_SEGMENTS = 500;

type Candidates = AsyncIterable<Candidate> | Candidate[];

interface Selection {
  accepted: Candidate[];
  /** The candidates that failed speaker verification. */
  rejected: Candidate[];
  reason: keyof typeof MESSAGES | null;
}

export class Enroller {
  /** The segments that failed verification, by the entry of `skipped` that reports them. */
  readonly #rejected = new Map<Skipped, Candidate[]>();
  #addedS = 0;

  /** With `vouch`, speaker verification is skipped, and a full enrolment accepts up to `TARGET_SECONDS` more. */
  constructor(
    private readonly store: Store,
    private readonly lease: WriteLease,
    private readonly options: { rolling?: boolean; vouch?: boolean; isLive?: boolean },
  ) {}

  /**
   * Enrols one clip, which is read only as far as necessary.
   *
   * Nothing is written before the reading ends, so a clip that turns out to be corrupt leaves no trace.
   */
  async addClip(
    model: DeviceModel,
    clip: AsyncIterable<EncodedSegment> | EncodedSegment[],
    source: string | null,
  ): Promise<Progress> {
    const canSelectChannel = async (enrolment: Enrolment, candidate: Candidate): Promise<boolean> =>
      !this.options.vouch && (await enrolment.verify(candidate, false)) !== null;
    const [progress, { rejected, reason }] = await this.#add(model, async function* (enrolment) {
      const channels = new Set<number>();
      let isVoiceKnown: boolean | undefined;
      for await (const { features, speakerEmbedding: embedding, encoderId, start, end, samples, channel } of clip) {
        const [hash, fingerprint] = [hashFeatures(features.slice().buffer), computeFingerprint(samples)];
        const candidate = { hash, encoderId, seconds: end - start, features, embedding, fingerprint };
        isVoiceKnown ??= await canSelectChannel(enrolment, candidate);
        if (channel !== null && channels.add(channel).size > 1 && !isVoiceKnown) {
          throw new AudioError(
            prefixSource(source, "the channels contain different speakers: choose the user's channel"),
          );
        }
        yield candidate;
      }
    });
    if (!reason) return progress;
    const skipped = { source, reason, message: prefixSource(source, MESSAGES[reason]) };
    const hasCapacity = [...this.#rejected.values()].flat().length < MAX_REJECTED_SEGMENTS;
    if (reason === "another voice" && hasCapacity) this.#rejected.set(skipped, rejected);
    return { ...progress, skipped: [skipped] };
  }

  /**
   * Verifies the rejected segments again until no more are accepted, since later clips have widened the reference.
   *
   * @param total The combined progress of all calls of `addClip`.
   */
  async retryRejected(model: DeviceModel, total: Progress): Promise<Progress> {
    let [latest, pending] = [total, [...this.#rejected.values()].flat()];
    const accepted = new Set<Candidate>();
    while (pending.length && this.#addedS) {
      const [progress, selection] = await this.#add(model, () => pending);
      if (!selection.accepted.length) break;
      for (const candidate of selection.accepted) accepted.add(candidate);
      [latest, pending] = [progress, selection.rejected];
    }
    const skipped = total.skipped.filter((each) => !this.#rejected.get(each)?.every((row) => accepted.has(row)));
    return { ...latest, addedSeconds: this.#addedS, skipped };
  }

  async #add(model: DeviceModel, getCandidates: (enrolment: Enrolment) => Candidates): Promise<[Progress, Selection]> {
    let enrolment = await this.store.read((snapshot) => Enrolment.load(model, snapshot));
    let selection = await this.#select(enrolment, getCandidates(enrolment));
    if (selection.accepted.length) {
      await this.lease.write(async (transaction) => {
        if (transaction.getVersion(...ENROLMENT_TABLES) !== enrolment.version) {
          enrolment = await Enrolment.load(model, transaction); // another writer committed first
          const { accepted, rejected, reason } = await this.#select(enrolment, selection.accepted);
          selection = { accepted, rejected: [...selection.rejected, ...rejected], reason: reason ?? selection.reason };
        }
        await enrolment.save(transaction);
      });
    }
    const addedSeconds = sumSeconds(selection.accepted);
    this.#addedS += addedSeconds;
    return [{ ...getProgress(enrolment.window), addedSeconds }, selection];
  }

  async #select(enrolment: Enrolment, candidates: Candidates): Promise<Selection> {
    const { rolling = false, vouch = false, isLive } = this.options;
    const selection: Selection = { accepted: [], rejected: [], reason: null };
    for await (const candidate of candidates) {
      const isFull = vouch ? this.#addedS + sumSeconds(selection.accepted) >= TARGET_SECONDS : enrolment.isFull;
      if (isFull && !rolling) return { ...selection, reason: "enrolment full" };
      if (enrolment.isDuplicate(candidate)) selection.reason ??= "already counted";
      else if ((await enrolment.verify(candidate, vouch, isLive)) === false) {
        selection.reason = "another voice";
        selection.rejected.push(candidate);
      } else {
        enrolment.add(candidate, vouch);
        selection.accepted.push(candidate);
      }
    }
    return { ...selection, reason: selection.reason ?? (selection.accepted.length ? null : "no speech") };
  }
}

function prefixSource(source: string | null, message: string): string {
  return source ? `${source}: ${message}` : message;
}
