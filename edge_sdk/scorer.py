"""The scoring methods that `Recognizer`, `User` and `Group` share."""

import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edge_sdk.audio import Audio, ChannelChoice
from edge_sdk.audio.tracks import TrackConverter
from edge_sdk.errors import AudioError, ModelError
from edge_sdk.model import DeviceModel, pool_features, pool_speaker_embeddings
from edge_sdk.pipeline import EncodedSegment, SegmentPipeline, encode_recording
from edge_sdk.quality import check_audio_quality, pool_quality_warnings
from edge_sdk.segment import ScoredBy, Segment
from edge_sdk.stream import Chunk, Stream
from edge_sdk.turns import Turns, load_timeline
from edge_sdk.types import SCALES, Floats


class HeadOutput(NamedTuple):
    """One segment's scores, of shape (1, 3), with the head that was used and the attribution to a speaker."""

    scores: Floats
    is_user: bool | None
    scored_by: ScoredBy
    speaker: str | None = None
    speaker_probability: float | None = None


class Scorer:
    """Scores audio with the base head. Subclasses select another head. All methods are thread-safe."""

    def __init__(self, model: DeviceModel) -> None:
        self.model = model

    def predict(
        self, audio: Audio, *, sample_rate: int | None = None, channel: ChannelChoice = None, turns: Turns | None = None
    ) -> list[Segment]:
        """Find the speech in a recording, and score each segment.

        Args:
            audio: A path, a binary file object, the bytes of a file, or an array of samples.
            sample_rate: The sample rate of an array, in Hz. A file has its own.
            channel: A channel index, or "mix". With "each" or a list of indices, each channel is scored separately
                and crosstalk is removed. By default, channels are mixed unless they contain different speakers.
            turns: A diarizer's output, as (start, end, label) in seconds or as the path of an RTTM file. Segments end
                at turn boundaries, and `Segment.speaker` is the label. `channel` then defaults to "mix".

        Returns:
            The segments, ordered by start time. The list is empty for audio without speech.

        Raises:
            AudioError: The audio cannot be read or lacks `channel`, or `turns` is invalid for it.
        """
        return list(self.iter_predict(audio, sample_rate=sample_rate, channel=channel, turns=turns))

    def iter_predict(
        self, audio: Audio, *, sample_rate: int | None = None, channel: ChannelChoice = None, turns: Turns | None = None
    ) -> Iterator[Segment]:
        """Yield the segments of `predict` while the audio is read, in constant memory.

        The arguments and errors are those of `predict`. An error can follow some segments.
        """
        return map(self._score_segment, self._encode(audio, sample_rate, channel, turns))

    def predict_async(
        self, chunks: AsyncIterable[Chunk] | Iterable[Chunk], *, sample_rate: int, **stream_options: Any
    ) -> AsyncGenerator[Segment]:
        """Yield the segments of live audio without blocking the event loop.

        Args:
            chunks: The audio, as for `Stream.push`. At most one chunk is read ahead of the consumer.
            sample_rate: The sample rate of the chunks, in Hz.
            stream_options: The other arguments of `stream`.

        Raises:
            AudioError: As for `stream` and `Stream.push`.
        """
        from edge_sdk.async_stream import score_chunks  # asyncio would add 30 ms to the command's start-up

        return score_chunks(partial(self.stream, sample_rate=sample_rate, **stream_options), chunks)

    def score(self, audio: Audio, *, sample_rate: int | None = None, channel: ChannelChoice = None) -> Segment | None:
        """Score a recording as one utterance. The arguments are those of `predict`.

        Returns:
            One segment from the first speech to the last, or None if there is no speech.

        Raises:
            AudioError: The audio cannot be read, or its channels contain different speakers and `channel` is None.
        """
        return self.pool(self.predict(audio, sample_rate=sample_rate, channel=channel))

    def pool(self, segments: Sequence[Segment]) -> Segment | None:
        """Score `segments` as one utterance, with this object's head, whichever object produced them.

        Args:
            segments: Segments of one recording or stream, in order.

        Returns:
            One segment, scored from their duration-weighted mean features, or None if `segments` is empty.

        Raises:
            AudioError: The segments have different channels, or different turn labels.
            ModelError: A segment comes from another encoder.
        """
        if any(segment.encoder_id != self.model.manifest.encoder_id for segment in segments):
            raise ModelError("a segment comes from another encoder: score its audio with this model")
        if len(segments) < 2:
            return self._rescore(segments[0]) if segments else None
        if len(channels := {segment.channel for segment in segments} - {None}) > 1:
            raise AudioError('cannot pool channels that contain different speakers: choose a channel, or "mix"')
        if len(labels := {_get_turn_label(segment) for segment in segments} - {None}) > 1:
            raise AudioError(f"cannot pool turns of different speakers: {', '.join(sorted(map(repr, labels)))}")
        durations_s = np.array([segment.seconds for segment in segments], np.float32)
        embeddings = [segment.voice for segment in segments if segment.voice is not None]
        pooled = replace(
            segments[0],
            end=segments[-1].end,
            seconds=sum(segment.seconds for segment in segments),
            features=pool_features(np.array([segment.features for segment in segments]), durations_s),
            voice=pool_speaker_embeddings(np.array(embeddings), durations_s) if embeddings else None,
            warnings=pool_quality_warnings(
                [each.warnings for each in segments], durations_s, self.model.manifest.quality
            ),
            channel=next(iter(channels), None),
            speaker=next(iter(labels), None),
            speaker_probability=None,
            is_final=all(segment.is_final for segment in segments),
            parts=tuple(part for segment in segments for part in segment.parts or [segment]),
        )
        return self._rescore(pooled)

    def stream(
        self,
        *,
        sample_rate: int,
        channels: int | None = None,
        channel: ChannelChoice = None,
        interim_interval_s: float | None = None,
    ) -> Stream:
        """Open a stream that scores live audio.

        Args:
            sample_rate: The sample rate of the chunks, in Hz.
            channels: The number of interleaved channels. By default, it is taken from the first chunk's shape.
            channel: As for `predict`, but without look-ahead: by default the channels are mixed until two of them
                have each been dominant for a second, and are scored separately from then on.
            interim_interval_s: Also return the utterance so far at this interval, with `is_final=False`.

        Raises:
            AudioError: An argument is outside its limits, or `channel="each"` is given without `channels`.
        """
        return self._open_stream(
            self._score_segment,
            sample_rate=sample_rate,
            channels=channels,
            channel=channel,
            interim_interval_s=interim_interval_s,
        )

    def _encode(
        self, audio: Audio, sample_rate: int | None, channel: ChannelChoice, turns: Turns | None = None
    ) -> Iterator[EncodedSegment]:
        timeline = None
        if turns is not None:
            timeline = load_timeline(turns, Path(audio) if isinstance(audio, str | os.PathLike) else None)
            channel = "mix" if channel is None else channel
        return encode_recording(self.model, audio, sample_rate, channel, timeline)

    def _open_stream(
        self,
        score: Callable[[EncodedSegment], Segment],
        *,
        sample_rate: int,
        channels: int | None,
        channel: ChannelChoice,
        interim_interval_s: float | None,
    ) -> Stream:
        """Open a stream that passes its final segments to `score`, which may store them. Interim ones bypass it."""
        return Stream(
            TrackConverter(sample_rate, channels=channels, channel=channel),
            SegmentPipeline(self.model),
            lambda encoded: score(encoded) if encoded.is_final else self._score_segment(encoded),
            interim_interval_s,
        )

    def _run_head(self, features: Floats, speaker_embedding: Floats | None, duration_s: float) -> HeadOutput:
        """Score one segment's features. `User` adds speaker verification, the personal head and corrections."""
        return HeadOutput(self.model.head(self.model.projection.project(features[None])), None, "base")

    def _run_head_for_turn(
        self, features: Floats, speaker_embedding: Floats | None, duration_s: float, turn_label: str | None
    ) -> HeadOutput:
        """Like `_run_head`, given the label of the segment's turn. `Group` adds speaker identification."""
        return self._run_head(features, speaker_embedding, duration_s)

    def _score_segment(self, encoded: EncodedSegment) -> Segment:
        output = self._run_head_for_turn(
            encoded.features, encoded.speaker_embedding, encoded.duration_s, encoded.speaker
        )
        return self._build_segment(encoded, output)

    def _build_segment(self, encoded: EncodedSegment, output: HeadOutput) -> Segment:
        return Segment(
            encoded.start,
            encoded.end,
            **self._postprocess(output, encoded.duration_s, encoded.speaker),
            seconds=encoded.duration_s,
            warnings=check_audio_quality(encoded.samples, self.model.manifest.quality),
            channel=encoded.channel,
            is_final=encoded.is_final,
            features=encoded.features,
            voice=encoded.speaker_embedding,
            encoder_id=self.model.manifest.encoder_id,
        )

    def _rescore(self, segment: Segment) -> Segment:
        """Return `segment` as this object scores it now."""
        turn_label = _get_turn_label(segment)
        output = self._run_head_for_turn(segment.features, segment.voice, segment.seconds, turn_label)
        return replace(segment, **self._postprocess(output, segment.seconds, turn_label))

    def _postprocess(self, output: HeadOutput, duration_s: float, turn_label: str | None) -> dict[str, Any]:
        """Return the fields of `Segment` that depend on the scorer."""
        manifest, classifier = self.model.manifest, self.model.emotion_classifier
        scores = zip(SCALES, output.scores[0].tolist(), strict=True)
        emotions = classifier(output.scores, np.array([duration_s], np.float32))[0].tolist() if classifier else None
        return {
            **{scale: min(max(score, -1.0), 1.0) if scale in manifest.scales else None for scale, score in scores},
            "probabilities": dict(zip(manifest.emotion_labels, emotions, strict=True)) if emotions else None,
            "is_user": output.is_user,
            "scored_by": output.scored_by,
            "speaker": output.speaker if turn_label is None else turn_label,
            "speaker_probability": output.speaker_probability,
        }


def _get_turn_label(segment: Segment) -> str | None:
    """Return `speaker` if it comes from the caller's turns. One from speaker identification has a probability."""
    return segment.speaker if segment.speaker_probability is None else None
