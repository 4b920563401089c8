"""The client of a voicekin server. It is the only part of the device that uses the network."""

from edge_sdk.cloud.client import SECRET_BYTES, CloudClient, PersonalHead, StoreDescription

__all__ = ["SECRET_BYTES", "CloudClient", "PersonalHead", "StoreDescription"]
