"""One user's enrolment, personal head, corrections and history, and the database that stores them."""

from edge_sdk.user.corrections import CorrectionError
from edge_sdk.user.group import Group
from edge_sdk.user.results import ModelUpdate, Personalization, Progress, Skipped, Status
from edge_sdk.user.user import User

__all__ = ["CorrectionError", "Group", "ModelUpdate", "Personalization", "Progress", "Skipped", "Status", "User"]
