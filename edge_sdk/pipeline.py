"""From 16 kHz tracks to encoded segments: VAD, splitting by speaker, and the encoder. Files and streams share it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, pairwise
from operator import attrgetter

import numpy as np

from edge_sdk.audio import Audio, ChannelChoice, read_tracks
from edge_sdk.audio.decode import count_audio_streams
from edge_sdk.audio.reader import open_audio
from edge_sdk.audio.tracks import Tracks
from edge_sdk.model import DeviceModel, EncoderOutput
from edge_sdk.speaker_changes import find_speaker_changes
from edge_sdk.turns import Timeline
from edge_sdk.types import SAMPLE_RATE, Floats
from edge_sdk.vad import BLOCK_SAMPLES, FRAME_SAMPLES, Segmenter, SpeechSegment


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedSegment(SpeechSegment):
    """A speech segment with the encoder's outputs."""

    features: Floats
    speaker_embedding: Floats | None
    channel: int | None
    """None for the mix."""
    speaker: str | None = None
    """The label of the caller's turn that contains the segment."""
    is_final: bool = True


class SegmentPipeline:
    """One segmenter per track, on a common clock. Segments are encoded lazily, as the caller iterates.

    With a `timeline`, segments are split at its boundaries, and speaker change detection is off.
    """

    def __init__(self, model: DeviceModel, timeline: Timeline | None = None, *, batch_samples: int = 0) -> None:
        self._front_end, self._diarization = model.front_end, model.manifest.diarization
        self._timeline = timeline
        self._create_segmenter = partial(Segmenter, model.front_end.vad, batch_samples=batch_samples)
        self._segmenters: dict[int | None, Segmenter] = {}

    @property
    def elapsed_s(self) -> float:
        """The duration of all input so far."""
        return max((segmenter.elapsed_s for segmenter in self._segmenters.values()), default=0.0)

    @property
    def seconds_until_endpoint(self) -> float:
        """The minimum duration of further input before a segment can end on any track."""
        return min((segmenter.seconds_until_endpoint for segmenter in self._segmenters.values()), default=0.0)

    def push(self, tracks: Tracks) -> Iterator[EncodedSegment]:
        """Yield the segments that `tracks` complete."""
        if tracks.keys() != self._segmenters.keys():
            yield from self.flush()
            self._segmenters = {channel: self._create_segmenter(start_s=self.elapsed_s) for channel in tracks}
        for channel, samples in tracks.items():
            yield from self._encode_all(self._segmenters[channel].push(samples), channel)

    def flush(self) -> Iterator[EncodedSegment]:
        """Yield the remaining segments."""
        for channel, segmenter in self._segmenters.items():
            yield from self._encode_all(segmenter.flush(), channel)

    def encode_interim(self) -> Iterator[EncodedSegment]:
        """Yield any completed segments, and a non-final one for the current speaker of each track's open segment."""
        for channel, segmenter in self._segmenters.items():
            yield from self._encode_all(segmenter.process_buffer(), channel)
            if speech := segmenter.get_open_segment():
                for segment in self._encode_by_speaker(speech, channel, last_only=True):
                    yield replace(segment, is_final=False)

    def _encode_all(self, segments: Iterable[SpeechSegment], channel: int | None) -> Iterator[EncodedSegment]:
        for speech in segments:
            if self._timeline is None:
                yield from self._encode_by_speaker(speech, channel)
                continue
            for part, label in self._timeline.split(speech):
                if output := self._front_end.encode(part):
                    yield _combine(part, output, channel, label)

    def _encode_by_speaker(
        self, speech: SpeechSegment, channel: int | None, *, last_only: bool = False
    ) -> Iterator[EncodedSegment]:
        """Encode `speech` once. Only if its speaker changes, encode each speaker's part again."""
        if not (output := self._front_end.encode(speech)):
            return
        frames = output.speaker_frames
        if frames is None or not (changes := find_speaker_changes(speech.samples, frames, self._diarization)):
            yield _combine(speech, output, channel)
            return
        for start, end in pairwise([*(changes[-1:] if last_only else [0, *changes]), len(speech.samples)]):
            if (part := speech.crop(start, end)) and (output := self._front_end.encode(part)):
                yield _combine(part, output, channel)


def _combine(
    speech: SpeechSegment, output: EncoderOutput, channel: int | None, speaker: str | None = None
) -> EncodedSegment:
    return EncodedSegment(
        speech.start,
        speech.end,
        speech.samples,
        features=output.features,
        speaker_embedding=output.speaker_embedding,
        channel=channel,
        speaker=speaker,
    )


def encode_recording(
    model: DeviceModel, audio: Audio, sample_rate: int | None, channel: ChannelChoice, timeline: Timeline | None
) -> Iterator[EncodedSegment]:
    """Yield the segments of `audio`. Of a file's audio streams, the first that contains speech is used."""
    with open_audio(audio) as source:
        for stream_index in count():
            tracks = read_tracks(source, sample_rate=sample_rate, channel=channel, stream_index=stream_index)
            segment = None
            for segment in encode_segments(model, tracks, timeline):
                yield segment
            if segment or isinstance(source, np.ndarray) or stream_index + 1 >= count_audio_streams(source):
                return


def encode_segments(
    model: DeviceModel, recording: Iterable[Tracks], timeline: Timeline | None = None
) -> Iterator[EncodedSegment]:
    """Yield the segments of a whole recording, ordered by start time."""
    pipeline = SegmentPipeline(model, timeline, batch_samples=BLOCK_SAMPLES)
    options, get_start = model.front_end.vad.options, attrgetter("start")
    max_latency_frames = options.max_speech_frames + 2 * options.min_silence_frames
    max_latency_s = (max_latency_frames * FRAME_SAMPLES + BLOCK_SAMPLES) / SAMPLE_RATE
    pending: list[EncodedSegment] = []
    for tracks in recording:
        if len(tracks) == 1 and not pending:
            yield from pipeline.push(tracks)
            continue
        # A segment is held back until no other channel can produce one that starts earlier.
        pending = sorted([*pending, *pipeline.push(tracks)], key=get_start)
        while pending and pending[0].start < pipeline.elapsed_s - max_latency_s:
            yield pending.pop(0)
    yield from sorted([*pending, *pipeline.flush()], key=get_start)
    if timeline:
        timeline.check_duration(pipeline.elapsed_s)
