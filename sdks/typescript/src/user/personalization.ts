// The calls that obtain a personal head from a server and install it.

import type { CloudClient, PersonalHead } from "../cloud/client.js";
import { ModelError } from "../errors.js";
import type { DeviceModel } from "../model/device.js";
import { decodeFloat16 } from "../model/float16.js";
import { Head } from "../model/head.js";
import { Credentials } from "./credentials.js";
import type { Personalization, Upload } from "./results.js";
import type { Store, WriteLease } from "./store.js";
import { checkEnrolment, prepareUpload } from "./upload.js";

export interface PersonalizeOptions {
  /** Accept under 200 s of speech, from five segments. */
  early?: boolean;
  /** Let the server store the profile, and refit it for later bundles. By default it stores nothing. */
  store?: boolean;
  /** Is awaited before the profile is sent, so that an app can also record the uploads that fail. */
  onUpload?: (upload: Upload) => unknown;
}

/** No request holds the write lock, so an unresponsive server delays neither a stream nor erasure. */
export async function personalize(
  model: DeviceModel,
  userStore: Store,
  cloud: CloudClient,
  { early = false, store = false, onUpload }: PersonalizeOptions,
): Promise<Personalization> {
  const [lease, { space_id: spaceId, bundle_id: bundleId }] = [await userStore.openLease(), model.manifest];
  await userStore.read(async (snapshot) => checkEnrolment(model.manifest, await snapshot.getRows("enrolment"), early));
  const send = async (credential?: {
    secret: Uint8Array;
    storeId: string;
  }): Promise<[PersonalHead, Upload, string]> => {
    const { profile, uploadId } = await lease.write((transaction) => prepareUpload(model, transaction, early));
    const head = await cloud.personalize(
      { profile, spaceId, bundleId, ...credential },
      async (uploadedBytes, attempt) => {
        if (!attempt) await onUpload?.({ profile: decodeFloat16(profile), uploadedBytes });
        await lease.write(() => Promise.resolve()); // no attempt is made after the user has been forgotten
      },
    );
    return [head, { profile: decodeFloat16(profile), uploadedBytes: head.uploadedBytes }, uploadId];
  };
  const credentials = new Credentials(userStore.records);
  const [head, upload, uploadId] = await (store ? credentials.runStoringUpload(cloud, lease, send) : send());
  return { ...(await installHead(model, lease, head, uploadId, store)), ...upload };
}

export async function fetchHead(model: DeviceModel, store: Store, cloud: CloudClient): Promise<Personalization> {
  const [lease, upload] = [await store.openLease(), await store.read((snapshot) => snapshot.get("upload"))];
  const secret = await new Credentials(store.records).getSecret(cloud);
  const head = await cloud.fetchHead(secret, model.manifest.bundle_id);
  const installed = await installHead(model, lease, head, upload?.storedId ?? "", false);
  return { ...installed, profile: new Float32Array(), uploadedBytes: head.uploadedBytes };
}

/** Installs a head for the bundle of `model` if the user has personalized, from the stored record if that is current. */
export async function renewHead(
  model: DeviceModel,
  store: Store,
  cloud: CloudClient,
  onUpload: PersonalizeOptions["onUpload"],
): Promise<void> {
  const [heads, upload] = await store.read(
    async (snapshot) => [snapshot.listTables("head-"), await snapshot.get("upload")] as const,
  );
  if (!heads.length) return;
  const hasRecord = (await new Credentials(store.records).list()).some((each) => each.url === cloud.url);
  if (hasRecord && upload?.storedId === upload?.id) {
    await fetchHead(model, store, cloud).catch((error: unknown) => {
      if (!(error instanceof ModelError)) throw error;
      return personalize(model, store, cloud, { early: true, store: true, onUpload }); // the record is for another space
    });
  } else if (!heads.includes(`head-${model.manifest.bundle_id}`))
    await personalize(model, store, cloud, { early: true, onUpload });
}

/** Validates `head`, and only then replaces the previous one. */
async function installHead(
  { runtime, manifest }: DeviceModel,
  lease: WriteLease,
  { onnx, neighbours, newestBundleId }: PersonalHead,
  uploadId: string,
  isStored: boolean,
): Promise<Omit<Personalization, keyof Upload>> {
  await Head.load(runtime, onnx, manifest.bundle_id);
  await lease.write(async (transaction) => {
    await transaction.set(`head-${manifest.bundle_id}`, { onnx, uploadId });
    const upload = await transaction.get("upload");
    if (upload && isStored) await transaction.set("upload", { ...upload, storedId: uploadId });
  });
  return { headBytes: onnx.length, neighbours, newerBundle: newestBundleId !== manifest.bundle_id };
}
