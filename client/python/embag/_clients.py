"""The two clients."""

import threading
from typing import Any, ClassVar

import grpc
import grpc.aio

from embag import _calls
from embag._connection import Connection, awaitable, blocking
from embag._streams import AsyncLookupStream, LookupStream

_CLOSE_SECONDS = 1


class Client(Connection):
    """Calls embag-server and waits. Make one, and share it between threads.

    A failed call raises `embag.Error`, or the subclass for its status.
    """

    _grpc: ClassVar[Any] = grpc

    lookup = blocking(_calls.lookup)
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
        if channel := self._stop_calls():
            # gRPC waits for as long as a hung server leaves a stream's request half sent.
            closing = threading.Thread(target=channel.close, daemon=True)
            closing.start()
            closing.join(_CLOSE_SECONDS)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(Connection):
    """`Client` for asyncio. It belongs to the event loop of its first call.

    A call reads its arguments when it is first awaited. Cancelling its task cancels it.
    """

    _grpc: ClassVar[Any] = grpc.aio

    lookup = awaitable(_calls.lookup)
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
        if channel := self._stop_calls():
            await channel.close()

    async def __aenter__(self) -> "AsyncClient":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
