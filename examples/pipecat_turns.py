"""Plays a recording through a Pipecat pipeline in real time, and prints the scores of each detected turn."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before Pipecat imports onnxruntime

import asyncio
import sys
from pathlib import Path

import click
import numpy as np
from loguru import logger
from pipecat.audio.vad.silero import SileroVADAnalyzer
from pipecat.frames.frames import EndFrame, Frame, InputAudioRawFrame
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.audio.vad_processor import VADProcessor
from pipecat.turns.user_start import VADUserTurnStartStrategy
from pipecat.turns.user_stop import SpeechTimeoutUserTurnStopStrategy
from pipecat.turns.user_turn_processor import UserTurnProcessor
from pipecat.turns.user_turn_strategies import UserTurnStrategies
from pipecat.workers.runner import WorkerRunner
from pipecat_processor import EmotionProcessor, InterimEmotionFrame, TurnEmotionFrame

from edge_sdk import Group, Recognizer, User, VoicekinError
from edge_sdk.audio import read
from edge_sdk.types import SAMPLE_RATE, SCALES, Floats

CHUNK_SAMPLES = SAMPLE_RATE // 50


async def play_recording(
    scorer: Recognizer | User | Group, recording: Floats, interim_interval_s: float | None
) -> None:
    strategies = UserTurnStrategies(
        start=[VADUserTurnStartStrategy()], stop=[SpeechTimeoutUserTurnStopStrategy(wait_for_transcript=False)]
    )
    turn_taking = [VADProcessor(vad_analyzer=SileroVADAnalyzer()), UserTurnProcessor(user_turn_strategies=strategies)]
    processor = EmotionProcessor(scorer, interim_interval_s=interim_interval_s)
    worker = PipelineWorker(Pipeline([processor, *turn_taking]), enable_rtvi=False)
    worker.add_reached_downstream_filter((TurnEmotionFrame, InterimEmotionFrame))

    async def print_scores(_: PipelineWorker, frame: TurnEmotionFrame | InterimEmotionFrame) -> None:
        turn = frame.segment
        parts = [f"{scale} {score:+.3f}" for scale in SCALES if (score := getattr(turn, scale)) is not None]
        if turn.emotion:
            parts.append(f"{turn.emotion} {turn.confidence:.0%}")
        status = "interim" if isinstance(frame, InterimEmotionFrame) else "UPSET" if frame.upset else None
        click.echo("  ".join(filter(None, [turn.speaker, *parts, *turn.warnings, status])))

    async def send_audio(*_: PipelineWorker | Frame) -> None:
        pcm = np.pad(recording.clip(-1, 1) * 32767, (0, 2 * SAMPLE_RATE)).astype("<i2")  # a pause ends the last turn
        for start in range(0, len(pcm), CHUNK_SAMPLES):
            await worker.queue_frame(InputAudioRawFrame(pcm[start : start + CHUNK_SAMPLES].tobytes(), SAMPLE_RATE, 1))
            await asyncio.sleep(CHUNK_SAMPLES / SAMPLE_RATE)
        await worker.queue_frame(EndFrame())

    worker.add_event_handler("on_frame_reached_downstream", print_scores)
    worker.add_event_handler("on_pipeline_started", send_audio)
    runner = WorkerRunner()
    await runner.add_workers(worker)
    await runner.run()


@click.command(help=__doc__)
@click.argument("model", type=Path)
@click.argument("recording", type=Path)
@click.option(
    "--user", type=click.Path(file_okay=False), help="Enrol the user in this directory, and report only them."
)
@click.option(
    "--member", "members", type=Path, multiple=True, help="An enrolled user's directory. Repeat it for a group."
)
@click.option("--interim", type=click.FloatRange(0.1), metavar="SECONDS", help="Also print readings during each turn.")
def main(model: Path, recording: Path, user: str | None, members: tuple[Path, ...], interim: float | None) -> None:
    logger.remove()
    logger.add(sys.stderr, level="WARNING")
    try:
        recognizer = Recognizer(model)
        scorer: Recognizer | User | Group = recognizer.user(user) if user else recognizer
        if members:
            scorer = recognizer.create_group({directory.name: recognizer.user(directory) for directory in members})
        asyncio.run(play_recording(scorer, read(recording), interim))
    except VoicekinError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
