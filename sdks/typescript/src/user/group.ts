// A group of users: open-set speaker identification, and scoring with the identified member's head.

import { argmax, sum } from "../arithmetic.js";
import type { Audio } from "../audio/reader.js";
import { EnrolmentError, ModelError } from "../errors.js";
import type { DeviceModel } from "../model/device.js";
import type { EncodedSegment } from "../pipeline.js";
import type { Platform } from "../platform.js";
import { type HeadOutput, Scorer } from "../scorer.js";
import { getTurnLabel, type Segment, type UnscoredSegment } from "../segment.js";
import type { Stream, StreamOptions } from "../stream.js";
import type { Progress } from "./results.js";
import { type Recording, User, type UserPredictOptions } from "./user.js";

export type GroupPredictOptions = Omit<UserPredictOptions, "onDuplicate">;

export interface GroupStreamOptions extends StreamOptions {
  /** Also enrol each final segment for the member who is identified as its speaker. */
  enroll?: boolean;
  /** Receives that member's name and their progress. */
  onProgress?: (name: string, progress: Progress) => unknown;
}

/**
 * Users who share a microphone, created by `Recognizer.createGroup`. The encoder runs once for all of them.
 *
 * A member's segment gets their head and corrections, and is stored for that member alone. A guest's segment gets the
 * base head, and is not stored. The group has no state of its own.
 */
export class Group extends Scorer<GroupPredictOptions> {
  private constructor(
    model: DeviceModel,
    platform: Platform,
    private readonly members: ReadonlyMap<string, User>,
  ) {
    super(model, platform);
  }

  static async create(model: DeviceModel, platform: Platform, members: Readonly<Record<string, User>>): Promise<Group> {
    const entries = Object.entries(members);
    if (Symbol.iterator in members || !entries.every(([, user]) => user instanceof User)) {
      throw new TypeError("members must be an object that maps names to the results of recognizer.user()");
    }
    if (entries.some(([name]) => !name.trim()) || Object.getOwnPropertySymbols(members).length) {
      throw new EnrolmentError("each name in members must be a non-empty string");
    }
    if (!entries.length) throw new EnrolmentError("a group needs at least one member");
    if (!Object.values(model.manifest.outputs).flat().includes("voice")) {
      throw new ModelError("a group needs speaker embeddings, which this model lacks: use a newer model");
    }
    const group = new Group(model, platform, new Map(entries));
    await group.#checkEncoders();
    const namesByCentroid = new Map<string, string>();
    for (const [name, user] of entries) {
      const centroid = (await user.getSpeakerCentroid())?.join();
      const minS = model.manifest.answers.voice_known_s;
      if (!centroid)
        throw new EnrolmentError(`member "${name}" cannot be identified: enrol at least ${minS} s of their speech`);
      const firstName = namesByCentroid.get(centroid);
      if (firstName !== undefined)
        throw new EnrolmentError(`members "${firstName}" and "${name}" have the same enrolment`);
      namesByCentroid.set(centroid, name);
    }
    return group;
  }

  /**
   * Scores as `User.predict` does, and sets each segment's `speaker` and `speakerProbability`.
   *
   * A label in `turns` replaces identification: it selects the member with that name, and any other is a guest.
   */
  override async predict(audio: Audio, options: GroupPredictOptions = {}): Promise<Segment[]> {
    const { at, keepDate, onWarning } = options;
    const recordings = await this.#openRecordings(() => ({ at, keepDate, onWarning }));
    const segments: Segment[] = [];
    try {
      for await (const encoded of this.encodeSegments(audio, options)) {
        const segment = await this.#scoreAndStore(recordings, encoded);
        segments.push(segment);
        await options.onSegment?.(segment);
      }
    } finally {
      await Promise.all([...recordings.values()].map((recording) => recording.close()));
    }
    return segments;
  }

  /** Opens a stream as `User.stream` does. */
  override async stream(options: GroupStreamOptions): Promise<Stream> {
    const { enroll, onProgress, onWarning } = options;
    const recordings = await this.#openRecordings((name) => ({
      ...{ live: true, enroll, onWarning },
      onProgress: (progress) => onProgress?.(name, progress),
    }));
    return this.openStream(options, (encoded) => this.#scoreAndStore(recordings, encoded));
  }

  /** Returns `User.soundsUpset` for the segment's speaker, or null for a guest. */
  async soundsUpset(segment: Segment): Promise<boolean | null> {
    return this.#getMember(segment.speaker)?.soundsUpset(segment) ?? null;
  }

  protected override async runHead(segment: UnscoredSegment): Promise<HeadOutput> {
    await this.#checkEncoders(); // `updateModel` can replace a member's model at any time
    const label = getTurnLabel(segment);
    const attribution = label === null ? await this.#identifySpeaker(segment) : { speaker: label };
    const member = this.#getMember(attribution.speaker);
    const output = member
      ? await member.runPersonalHead(segment)
      : { ...(await super.runHead(segment)), isUser: false };
    return { ...output, ...attribution };
  }

  /** Returns the most probable of a guest (null) and the members, with its posterior probability. */
  async #identifySpeaker({
    voice,
    seconds,
  }: UnscoredSegment): Promise<Pick<Segment, "speaker" | "speakerProbability">> {
    const { identification_scale: scale, identification_threshold: threshold } = this.model.manifest.diarization;
    const logits = [0];
    for (const user of this.members.values()) {
      const similarity = voice && (await user.computeSimilarity(new Float32Array(voice), seconds));
      logits.push(similarity === null ? -Infinity : scale * (similarity - threshold));
    }
    const index = argmax(logits);
    const speakerProbability = 1 / sum(logits.map((logit) => Math.exp(logit - logits[index])));
    return { speaker: [null, ...this.members.keys()][index], speakerProbability };
  }

  async #openRecordings(
    getOptions: (name: string) => Parameters<User["openRecording"]>[0],
  ): Promise<Map<string | null, Recording>> {
    const recordings = new Map<string | null, Recording>();
    for (const [name, user] of this.members) recordings.set(name, await user.openRecording(getOptions(name)));
    return recordings;
  }

  async #scoreAndStore(recordings: Map<string | null, Recording>, encoded: EncodedSegment): Promise<Segment> {
    const segment = await this.scoreEncoded(encoded);
    await recordings.get(segment.speaker)?.add(encoded, segment);
    return segment;
  }

  #getMember(name: string | null): User | undefined {
    return name === null ? undefined : this.members.get(name);
  }

  async #checkEncoders(): Promise<void> {
    for (const [name, user] of this.members) {
      if ((await user.describeModel()).encoder_id === this.model.manifest.encoder_id) continue;
      throw new ModelError(`member "${name}" uses another encoder: open all members with the group's recognizer`);
    }
  }
}
