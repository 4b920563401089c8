"""Runs a stream under asyncio."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Iterable, Iterator

from edge_sdk.segment import Segment
from edge_sdk.stream import Chunk, Stream


async def score_chunks(
    open_stream: Callable[[], Stream], chunks: AsyncIterable[Chunk] | Iterable[Chunk]
) -> AsyncGenerator[Segment]:
    """Yield a stream's segments, with all blocking work on a worker thread.

    The next chunk is requested only after the previous one's segments are consumed, so there is no queue to grow.
    """
    stream = await _run_in_thread(open_stream)
    async for chunk in chunks if isinstance(chunks, AsyncIterable) else _iterate_in_thread(iter(chunks)):
        for segment in await _run_in_thread(stream.push, chunk):
            yield segment
    for segment in await _run_in_thread(stream.flush):
        yield segment


async def _run_in_thread[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """On cancellation, wait for `function` to return, so that it cannot write to a user's store afterwards."""
    future = asyncio.get_running_loop().run_in_executor(None, function, *arguments)
    try:
        await asyncio.wait([future])
    except asyncio.CancelledError:
        await asyncio.gather(future, return_exceptions=True)
        raise
    return future.result()


async def _iterate_in_thread(chunks: Iterator[Chunk]) -> AsyncIterator[Chunk]:
    while (chunk := await asyncio.to_thread(next, chunks, None)) is not None:
        yield chunk
