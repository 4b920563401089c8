"""A Pipecat processor that scores each user turn. Put it directly after the transport's input:

    Pipeline([transport.input(), EmotionProcessor(user), stt, user_aggregator, llm, tts, transport.output()])

pipecat_turns.py runs it in a pipeline that needs no service.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final

from pipecat.frames.frames import (
    EndFrame,
    Frame,
    InputAudioRawFrame,
    StartFrame,
    SystemFrame,
    UserStartedSpeakingFrame,
    UserStoppedSpeakingFrame,
)
from pipecat.processors.frame_processor import FrameDirection, FrameProcessor

from edge_sdk import Group, Recognizer, Segment, User, VoicekinError

_MAX_QUEUED_S: Final = 60.0


@dataclass
class TurnEmotionFrame(SystemFrame):
    """The scores of one speaker in a turn. It is a system frame, so that an interruption does not discard it."""

    segment: Segment
    """The emotion, the scores and a group's `speaker`. Its times count from the start of the turn's audio."""
    upset: bool | None
    """The result of `sounds_upset`. None with a `Recognizer`."""


@dataclass
class InterimEmotionFrame(SystemFrame):
    """The scores of the utterance so far, while the turn continues."""

    segment: Segment


class EmotionProcessor(FrameProcessor):
    """Forwards every frame immediately, scores in a background task, and sends a TurnEmotionFrame after each turn.

    A `Recognizer` reports any speaker. A `User` reports only that user, once their first seconds have defined their
    voice. A `Group` reports each member who spoke. Users are enrolled as they speak, unless `enroll` is false.

    Pipecat announces a turn after it has started, so the preceding `lead_s` are included. Of a longer turn, the last
    `max_turn_s` count. With `interim_interval_s`, InterimEmotionFrames are sent during the turn.
    """

    def __init__(
        self,
        scorer: Recognizer | User | Group,
        *,
        enroll: bool = True,
        lead_s: float = 1.0,
        max_turn_s: float = 60.0,
        interim_interval_s: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._scorer, self._lead_s, self._max_turn_s = scorer, lead_s, max_turn_s
        self._stream_options: dict[str, Any] = {"channel": "mix", "interim_interval_s": interim_interval_s}
        if not isinstance(scorer, Recognizer):
            self._stream_options["enroll"] = enroll
        self._lead_frames: deque[InputAudioRawFrame] = deque()
        self._queue: asyncio.Queue[InputAudioRawFrame | None] = asyncio.Queue()  # None ends a turn
        self._queued_s = 0.0
        self._is_in_turn = False
        self._scoring_task: asyncio.Task[None] | None = None

    async def process_frame(self, frame: Frame, direction: FrameDirection) -> None:
        await super().process_frame(frame, direction)
        if isinstance(frame, EndFrame) and self._scoring_task:  # the last results must precede it
            self._queue.shutdown()
            await self._scoring_task
        await self.push_frame(frame, direction)
        if isinstance(frame, StartFrame):
            self._scoring_task = self.create_task(self._score_turns())
        elif isinstance(frame, InputAudioRawFrame) and self._is_in_turn:
            self._enqueue(frame)
        elif isinstance(frame, InputAudioRawFrame):
            self._lead_frames.append(frame)
            while sum(each.num_frames for each in self._lead_frames) > self._lead_s * frame.sample_rate:
                self._lead_frames.popleft()
        elif isinstance(frame, UserStartedSpeakingFrame | UserStoppedSpeakingFrame):
            while self._lead_frames:
                self._enqueue(self._lead_frames.popleft())
            self._is_in_turn = isinstance(frame, UserStartedSpeakingFrame)
            if not self._is_in_turn:
                self._enqueue(None)

    async def cleanup(self) -> None:
        if self._scoring_task:
            await self.cancel_task(self._scoring_task)
        await super().cleanup()

    def _enqueue(self, frame: InputAudioRawFrame | None) -> None:
        """Never blocks. If the scoring is over a minute behind, audio is dropped."""
        if frame is None or self._queued_s < _MAX_QUEUED_S:
            with suppress(asyncio.QueueShutDown):
                self._queue.put_nowait(frame)
            self._queued_s += frame.num_frames / frame.sample_rate if frame else 0

    async def _dequeue(self) -> InputAudioRawFrame | None:
        frame = await self._queue.get()
        self._queued_s -= frame.num_frames / frame.sample_rate if frame else 0
        return frame

    async def _score_turns(self) -> None:
        with suppress(asyncio.QueueShutDown):
            while True:
                if first_frame := await self._dequeue():
                    try:
                        await self._score_turn(first_frame)
                    except VoicekinError as error:
                        await self.push_error(f"emotion scoring failed: {error}")

    async def _score_turn(self, first_frame: InputAudioRawFrame) -> None:
        async def read_chunks() -> AsyncIterator[bytes]:
            yield first_frame.audio
            while frame := await self._dequeue():
                yield frame.audio

        segments: list[Segment] = []
        async for segment in self._scorer.predict_async(
            read_chunks(),
            sample_rate=first_frame.sample_rate,
            channels=first_frame.num_channels,
            **self._stream_options,
        ):
            if segment.is_user is False:
                continue
            if segment.is_final:
                segments = [each for each in segments if each.start >= segment.end - self._max_turn_s] + [segment]
            else:
                await self.push_frame(InterimEmotionFrame(segment))
        for result in await asyncio.to_thread(self._pool_by_speaker, segments):
            await self.push_frame(result)

    def _pool_by_speaker(self, segments: list[Segment]) -> list[TurnEmotionFrame]:
        scorer, results = self._scorer, []
        for speaker in dict.fromkeys(each.speaker for each in segments):
            if pooled := scorer.pool([each for each in segments if each.speaker == speaker]):
                upset = None if isinstance(scorer, Recognizer) else scorer.sounds_upset(pooled)
                results.append(TurnEmotionFrame(pooled, upset))
        return results
