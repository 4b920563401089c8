// Decides which segments an uploaded profile describes.
//
// The difference between two profiles can reveal the segments that were added. So the same bytes are uploaded again
// until `MIN_NEW_SECONDS` of new speech are enrolled, and a profile that overlaps the previous one gets noise.

import { averageRows, dot, type Floats, sum } from "../arithmetic.js";
import { EnrolmentError } from "../errors.js";
import type { DeviceModel } from "../model/device.js";
import type { Manifest } from "../model/manifest.js";
import { MIN_SEGMENTS } from "../model/profile.js";
import { sumSeconds } from "../summary.js";
import { getProgress, selectWindow } from "./enrolment.js";
import type { EnrolmentRow } from "./schema.js";
import { createId, type Transaction } from "./store.js";
import { canMigrate, migrateFeatures } from "./vector-migration.js";

const MIN_NEW_SECONDS = 100;
/** The noise in a changed profile, as a multiple of one segment's typical effect on the mean. */
const NOISE_SCALE = 35;
/** In standard deviations of the coordinates. */
const MAX_NOISE = 1.5;

function selectUploaded(manifest: Manifest, rows: readonly EnrolmentRow[]): EnrolmentRow[] {
  return rows.filter((row) => row.isUploaded && canMigrate(manifest, row.encoderId));
}

/** Returns true if an early upload would be accepted, and would differ from the last one. */
export function wouldProfileChange(manifest: Manifest, rows: readonly EnrolmentRow[]): boolean {
  const window = selectWindow(manifest, rows);
  const newS = sumSeconds(window.filter((row) => !row.isUploaded));
  return (
    window.length >= MIN_SEGMENTS && (selectUploaded(manifest, rows).length < MIN_SEGMENTS || newS >= MIN_NEW_SECONDS)
  );
}

/** Throws an `EnrolmentError` unless the enrolment is complete or, with `early`, has `MIN_SEGMENTS` segments. */
export function checkEnrolment(manifest: Manifest, rows: readonly EnrolmentRow[], early: boolean): void {
  const { ready, segments, seconds, targetSeconds } = getProgress(selectWindow(manifest, rows));
  if (ready || (early && segments >= MIN_SEGMENTS)) return;
  if (!segments && rows.length) {
    throw new EnrolmentError("this model cannot convert the enrolment's features: enrol again, or use the old model");
  }
  if (early) throw new EnrolmentError(`personalizing needs ${MIN_SEGMENTS} segments of speech, and has ${segments}`);
  const enrolled = `${Math.floor(seconds)} s of ${targetSeconds} s of speech are enrolled`;
  throw new EnrolmentError(`${enrolled}: enrol more, or personalize early`);
}

/** Returns the profile to upload. It is recorded before the request, because a failed request may still arrive. */
export async function prepareUpload(
  model: DeviceModel,
  transaction: Transaction,
  early: boolean,
): Promise<{ profile: Uint8Array; uploadId: string }> {
  const { manifest } = model;
  let rows = await transaction.getRows("enrolment");
  checkEnrolment(manifest, rows, early);
  let upload = (await transaction.get("upload")) ?? { id: createId(), storedId: "", needsNoise: false, profiles: {} };
  if (wouldProfileChange(manifest, rows)) {
    const window = selectWindow(manifest, rows);
    rows = rows.filter((row) => !row.isEvicted).map((row) => ({ ...row, isUploaded: window.includes(row) }));
    upload = { ...upload, id: createId(), needsNoise: window.some((row) => row.isUploaded), profiles: {} };
    await transaction.set("enrolment", rows);
  }
  let profile = upload.profiles[manifest.space_id];
  if (!profile) {
    const uploaded = selectUploaded(manifest, rows);
    const durationsS = uploaded.map((row) => row.seconds);
    const { coordinates } = await model.project(await migrateFeatures(model, uploaded));
    profile = await model.computeProfile(
      upload.needsNoise ? perturbMoments(coordinates, durationsS) : coordinates,
      durationsS,
    );
    await transaction.set("upload", { ...upload, profiles: { ...upload.profiles, [manifest.space_id]: profile } });
  }
  return { profile: new Uint8Array(profile), uploadId: upload.id };
}

/** Returns `coordinates` with random noise in each column's mean and standard deviation. */
function perturbMoments(coordinates: readonly Floats[], durationsS: readonly number[]): Floats[] {
  const scale = Math.min(
    (NOISE_SCALE * Math.sqrt(dot(durationsS, durationsS) / durationsS.length)) / sum(durationsS),
    MAX_NOISE,
  );
  const [mean, unweightedMean] = [averageRows(coordinates, durationsS), averageRows(coordinates)];
  const variance = averageRows(coordinates.map((row) => row.map((value, i) => (value - unweightedMean[i]) ** 2)));
  const shifts = variance.map((value) => Math.sqrt(value) * scale * sampleStandardNormal());
  const gains = variance.map(() => Math.exp((scale * sampleStandardNormal()) / Math.SQRT2));
  return coordinates.map((row) => row.map((value, i) => mean[i] + shifts[i] + (value - mean[i]) * gains[i]));
}

/** The Box-Muller transform, on a cryptographic generator. */
function sampleStandardNormal(): number {
  const [radius, angle] = Array.from(crypto.getRandomValues(new Uint32Array(2)), (value) => (value + 1) / 2 ** 32);
  return Math.sqrt(-2 * Math.log(radius)) * Math.cos(2 * Math.PI * angle);
}
