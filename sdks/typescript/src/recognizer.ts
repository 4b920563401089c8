import { DeviceModel } from "./model/device.js";
import type { Platform } from "./platform.js";
import { Scorer } from "./scorer.js";
import { Group } from "./user/group.js";
import { Records } from "./user/records.js";
import { User, type UserOptions } from "./user/user.js";

/** A loaded device model. It scores with the base head, and serves any number of users. */
export class Recognizer extends Scorer {
  /**
   * Opens a user, who scores as this recognizer does until they personalize.
   *
   * @param name A directory in Node, and any name in a browser. It is created on the first write.
   * @throws {EnrolmentError} The storage cannot be read.
   */
  async user(name: string, options: UserOptions = {}): Promise<User> {
    const records = new Records(this.platform.storage(name));
    await records.list();
    return new User(this.model, this.platform, records, options);
  }

  /**
   * Returns a group, which identifies the speaker of each segment among `members` and scores it as that user.
   *
   * @param members Enrolled users of this recognizer, by the names that `Segment.speaker` reports.
   * @throws {EnrolmentError} There is no member, a name is blank or a symbol, a member's voice is unknown, or two
   *   members are the same user.
   * @throws {TypeError} `members` is not an object whose values are users.
   * @throws {ModelError} The model has no speaker embeddings, or a member uses another encoder.
   */
  createGroup(members: Readonly<Record<string, User>>): Promise<Group> {
    return Group.create(this.model, this.platform, members);
  }
}

/**
 * Loads a model on the caller's `platform`. Inference runs on the calling thread.
 *
 * @throws {ModelError} The model is missing or corrupt.
 */
export async function createRecognizer(platform: Platform): Promise<Recognizer> {
  return new Recognizer(await DeviceModel.load(platform), platform);
}
