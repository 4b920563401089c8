"""Decodes and converts audio to 16 kHz mono float32."""

from edge_sdk.audio.convert import Converter
from edge_sdk.audio.reader import Audio, duration_s, find_recordings, iter_clips, read, read_blocks, read_tracks
from edge_sdk.audio.tracks import ChannelChoice, should_split_channels

__all__ = [
    "Audio",
    "ChannelChoice",
    "Converter",
    "duration_s",
    "find_recordings",
    "iter_clips",
    "read",
    "read_blocks",
    "read_tracks",
    "should_split_channels",
]
