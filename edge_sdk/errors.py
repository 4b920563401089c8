"""The exceptions that voicekin raises for causes that the caller can fix. Each message is one line."""


class VoicekinError(Exception):
    """The base class of all voicekin exceptions."""


class AudioError(VoicekinError, ValueError):
    """The audio is missing, cannot be decoded or has invalid samples, or an argument that describes it is invalid."""


class ModelError(VoicekinError):
    """A model, bundle, head or profile is missing, corrupt, or built for another model."""


class EnrolmentError(VoicekinError):
    """The user's state does not allow the call, for example because the enrolment is too short."""


class CloudError(VoicekinError):
    """The server is unreachable, or rejected the call."""
