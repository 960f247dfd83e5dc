"""The two clients."""

import asyncio
import contextlib
import os
import threading
from collections.abc import AsyncGenerator
from typing import Any

import grpc
import grpc.aio

from embag import _calls, _fork
from embag._calls import Call
from embag._connection import Channel, Connection, awaitable, blocking
from embag._streams import AsyncLookupStream, LookupStream

_CLOSE_SECONDS = 1


class Client(Connection):
    """Calls embag-server and waits. Make one, and share it between threads.

    A failed call raises `embag.Error`, or the subclass for its status.
    """

    lookup = blocking(_calls.lookup)
    score = blocking(_calls.score)
    top_k = blocking(_calls.top_k)
    gather = blocking(_calls.gather)
    gather_nd = blocking(_calls.gather_nd)
    reduce_rows = blocking(_calls.reduce_rows)
    sample_keys = blocking(_calls.sample_keys)
    list_models = blocking(_calls.list_models)
    is_serving = blocking(_calls.is_serving)
    update_rows = blocking(_calls.update_rows)

    def lookup_stream(self) -> LookupStream:
        """Gives an object whose `lookup` is this client's, but sent on one long-lived call."""
        return LookupStream(self)

    def close(self) -> None:
        """Disconnects, and cancels the calls in flight."""
        for channel in self._stop_calls().values():
            # gRPC waits for as long as a hung server leaves a stream's request half sent.
            closing = threading.Thread(target=channel.close, daemon=True)
            with _fork.process:
                closing.start()
                closing.join(_CLOSE_SECONDS)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, call: Call[Any]) -> Any:
        if self.merge_lookups and call.lookup and not call.metadata:
            return self._merger.run(
                call.lookup, self._grpc_timeout(call.timeout), self._send_lookup
            )
        return call.decode(self._send(call))

    def _send(self, call: Call[Any]) -> Any:
        with _fork.process:
            return super()._send(call)

    def _send_lookup(self, request: bytes, timeout: float | None) -> Any:
        with _fork.process:
            return super()._send_lookup(request, timeout)

    def _find_or_open(self) -> Channel:
        if not self._channels:
            self._channels[None] = Channel(self, grpc)
        channel: Channel = self._channels[None]
        return channel


class AsyncClient(Connection):
    """`Client` for asyncio. It has a connection for each event loop, which ends with the loop.

    A call reads its arguments when it is first awaited. Cancelling its task cancels it.
    """

    lookup = awaitable(_calls.lookup)
    score = awaitable(_calls.score)
    top_k = awaitable(_calls.top_k)
    gather = awaitable(_calls.gather)
    gather_nd = awaitable(_calls.gather_nd)
    reduce_rows = awaitable(_calls.reduce_rows)
    sample_keys = awaitable(_calls.sample_keys)
    list_models = awaitable(_calls.list_models)
    is_serving = awaitable(_calls.is_serving)
    update_rows = awaitable(_calls.update_rows)

    def lookup_stream(self) -> AsyncLookupStream:
        """Gives an object whose `lookup` is this client's, but sent on one long-lived call."""
        return AsyncLookupStream(self)

    async def close(self) -> None:
        """Disconnects, and cancels the calls in flight."""
        for loop, (_, keeper) in self._stop_calls().items():
            if loop is asyncio.get_running_loop() or loop.is_closed():
                await keeper.aclose()  # Another loop closes its own, now that it is dropped.

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _run(self, call: Call[Any]) -> Any:
        if self.merge_lookups and call.lookup and not call.metadata:
            seconds = self._grpc_timeout(call.timeout)
            return await self._merger.run_async(call.lookup, seconds, self._send_lookup)
        return call.decode(await self._send(call))

    def _find_or_open(self) -> Channel:
        loop = asyncio.get_running_loop()
        channel: Channel | None = self._channels.get(loop, [None])[0]
        if channel is None or not channel.is_open:
            for ended in [other for other in self._channels if other.is_closed()]:
                asyncio.ensure_future(self._channels.pop(ended)[1].aclose())  # noqa: RUF006
            channel = Channel(self, grpc.aio)
            keeper = _keep_open(channel)
            with contextlib.suppress(StopIteration):
                keeper.asend(None).send(None)  # Runs it to its yield.
            self._channels[loop] = channel, keeper
        return channel


async def _keep_open(channel: Channel) -> AsyncGenerator[None, None]:
    """A loop closes its generators when they are dropped, and at the end of `asyncio.run`."""
    owner = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == owner:
            await channel.close()
