"""The entry point of the SDK."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from edge_sdk import DEFAULT_MODEL
from edge_sdk.model import DeviceModel
from edge_sdk.scorer import Scorer

if TYPE_CHECKING:
    from edge_sdk.user import Group, User


class Recognizer(Scorer):
    """A loaded device model. It scores with the base head, and serves any number of users and threads."""

    def __init__(self, model: str | os.PathLike[str] | DeviceModel = DEFAULT_MODEL) -> None:
        """Load a model.

        Args:
            model: A directory that `CloudClient.download_model` or `voicekin-cloud export` wrote. The default is
                packaged, and needs no server and no download. "large" names a slower model on Whisper-small,
                which is downloaded and built on first use and needs the `cloud` extra.

        Raises:
            ModelError: The model is missing or corrupt, or cannot be built.
        """
        super().__init__(model if isinstance(model, DeviceModel) else DeviceModel.load(model))

    def user(self, folder: str | os.PathLike[str], *, rolling: bool = False, history: bool = False) -> User:
        """Open a user, who scores with the base head until they personalize.

        Args:
            folder: The directory of the user's state. It is created on the first write.
            rolling: Continue enrolling past 200 s of speech, and keep the latest 200 s.
            history: Store the segments as they are scored, without audio, for `User.trend`.

        Raises:
            EnrolmentError: The directory cannot be read, or a newer voicekin wrote it.
        """
        from edge_sdk.user import User  # scoring without a user loads no database

        return User(self.model, folder, rolling=rolling, history=history)

    def create_group(self, members: Mapping[str, User]) -> Group:
        """Return a scorer that identifies the speaker of each segment among `members`, and uses their head.

        Args:
            members: Enrolled users of this recognizer, by the name that `Segment.speaker` reports.

        Raises:
            EnrolmentError: `members` is not a mapping of non-empty strings to users, is empty, contains a user twice,
                or contains one whose voice is not known yet.
            ModelError: The model has no speaker embedding, or a member uses another encoder.
        """
        from edge_sdk.user import Group

        return Group(self.model, members)
