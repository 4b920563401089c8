/** The base class of the errors whose cause the caller can fix. Each message is one line. */
export class VoicekinError extends Error {
  override name = "VoicekinError";
}

/** Audio is missing, cannot be decoded or has invalid samples, its turns are invalid, or the microphone failed. */
export class AudioError extends VoicekinError {
  override name = "AudioError";
}

/** A model or a head is missing, corrupt, or made for another model. */
export class ModelError extends VoicekinError {
  override name = "ModelError";
}

/** The enrolment does not allow the call, or the user's storage cannot be used. */
export class EnrolmentError extends VoicekinError {
  override name = "EnrolmentError";
}

/** The server is unreachable, or rejected the call. */
export class CloudError extends VoicekinError {
  override name = "CloudError";
  /** The call's Connect status code, such as "unauthenticated", if the call failed with one. */
  readonly code?: string;

  constructor(message?: string, options?: ErrorOptions & { code?: string }) {
    super(message, options);
    this.code = options?.code;
  }
}

/** A correction has no value, a value outside -1 to 1, an unknown emotion, or another model's segment. */
export class CorrectionError extends VoicekinError {
  override name = "CorrectionError";
}

export function getErrorMessage(error: unknown): string {
  return error instanceof Error ? error.message || error.name : String(error);
}
