import asyncio
import threading

import numpy as np
import pytest

from edge_sdk import AudioError
from tests.support import concatenate_clips, make_utterances

RATE = 16_000
WAVEFORM = concatenate_clips(make_utterances(3, duration_s=2), 1)[:-RATE]
CHUNKS = np.split(WAVEFORM, 80)


async def iterate_async(items):
    for item in items:
        yield item


def collect_segments(segments):
    async def collect():
        return [segment async for segment in segments]

    return asyncio.run(collect())


@pytest.mark.parametrize("wrap", [iterate_async, iter, list])
def test_final_segments_equal_those_of_predict(stub_recognizer, wrap):
    segments = collect_segments(stub_recognizer.predict_async(wrap(CHUNKS), sample_rate=RATE, interim_interval_s=0.5))
    assert [each for each in segments if each.is_final] == stub_recognizer.predict(WAVEFORM, sample_rate=RATE)
    assert not segments[0].is_final


def test_chunks_are_not_read_ahead_of_the_consumer(stub_recognizer):
    chunks = iter(CHUNKS)

    async def read_first_segment():
        segments = stub_recognizer.predict_async(iterate_async(chunks), sample_rate=RATE)
        await anext(segments)
        await asyncio.sleep(0.05)
        await segments.aclose()

    asyncio.run(read_first_segment())
    assert len(list(chunks)) >= 55


def test_an_invalid_chunk_raises_in_the_consumer(stub_recognizer):
    with pytest.raises(AudioError, match="NaN"):
        collect_segments(stub_recognizer.predict_async([np.full(9, np.nan)], sample_rate=RATE))


def test_the_loop_runs_during_scoring_and_nothing_is_stored_after_cancellation(stub_recognizer, tmp_path):
    user, is_scoring, may_continue = stub_recognizer.user(tmp_path / "alice"), threading.Event(), threading.Event()

    def block_worker(_):
        is_scoring.set()
        may_continue.wait(10)

    async def cancel_during_scoring():
        segments = user.predict_async(CHUNKS, sample_rate=RATE, enroll=True, on_progress=block_worker)
        task = asyncio.ensure_future(anext(segments))
        assert await asyncio.to_thread(is_scoring.wait, 10)
        task.cancel()
        await asyncio.sleep(0.05)
        assert not task.done()
        may_continue.set()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(cancel_during_scoring())
    assert user.status().progress.segments == 1
