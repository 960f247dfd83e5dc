"""Lookups that share one LookupStream call, yet succeed or fail each by itself.

The server ends a stream at its first failed lookup, and when it stops. Whatever is unanswered then
is sent again as a call of its own, which gives it the usual retries and a status that is its own.
The next lookup opens a new stream. A lookup with metadata goes alone too, since gRPC sends that
only at the start of a call.
"""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import queue
import threading
import time
from collections import deque
from collections.abc import AsyncIterator
from typing import Any, ClassVar, TypeAlias

import grpc

from embag import _calls, _fork
from embag._calls import Call
from embag._connection import Connection, awaitable, blocking
from embag._errors import DeadlineExceededError, FailedPreconditionError
from embag._settings import Settings
from embag._wire import Method

_LOOKUP_STREAM = Method("LookupStream")

# Gets a lookup's reply, or None if the stream ends first.
_Reply: TypeAlias = concurrent.futures.Future[bytes | None] | asyncio.Future[bytes | None]


class _Line:
    """One gRPC call, which answers in order."""

    _requests: queue.SimpleQueue[bytes | None] | asyncio.Queue[bytes | None]  # None ends them.
    _call: Any

    def __init__(self, client: Connection) -> None:
        self._lock = threading.Lock()  # Guards the two below, and the order of the requests.
        self._unanswered: deque[_Reply] = deque()
        self.is_open = True

    def send(self, request: bytes, reply: _Reply) -> None:
        with self._lock:
            if self.is_open:
                self._unanswered.append(reply)
                self._requests.put_nowait(request)
            else:
                reply.set_result(None)

    def close(self) -> None:
        with self._lock:
            if self.is_open:
                _fork.process.note_stream_end()
            self.is_open = False
        self._requests.put_nowait(None)
        self._call.cancel()
        while self._answer_next(None):
            pass

    def abandon(self) -> None:
        """Has the line end soon. It takes no lock, since the garbage collector calls it."""
        raise NotImplementedError

    def takes_lookups(self) -> bool:
        return self.is_open

    def _answer_next(self, message: bytes | None) -> bool:
        """Returns whether any lookup was waiting."""
        with self._lock:
            # While close() empties the line, a late message would meet another lookup's future.
            if not self._unanswered or not (self.is_open or message is None):
                return False
            reply = self._unanswered.popleft()
        if not reply.cancelled():
            reply.set_result(message)
        return True


class _ThreadLine(_Line):
    def __init__(self, client: Connection) -> None:
        super().__init__(client)
        self._requests = queue.SimpleQueue()
        self._call = client._start(_LOOKUP_STREAM, iter(self._requests.get, None), None)
        threading.Thread(target=self._read, name="embag stream", daemon=True).start()

    def abandon(self) -> None:
        _fork.process.note_stream_end()
        self._requests.put_nowait(None)

    def _read(self) -> None:
        with contextlib.closing(self), contextlib.suppress(grpc.RpcError):
            for message in self._call:
                self._answer_next(message)


class _TaskLine(_Line):
    def __init__(self, client: Connection) -> None:
        super().__init__(client)
        requests = self._requests = asyncio.Queue()

        async def each_request() -> AsyncIterator[bytes]:
            while (request := await requests.get()) is not None:
                yield request

        self._call = client._start(_LOOKUP_STREAM, each_request(), None)
        self.reader = asyncio.create_task(self._read())

    def abandon(self) -> None:
        with contextlib.suppress(RuntimeError):  # Its loop is closed.
            self.reader.get_loop().call_soon_threadsafe(self.close)

    def takes_lookups(self) -> bool:
        return self.is_open and self.is_on_this_loop()

    def is_on_this_loop(self) -> bool:
        return self.reader.get_loop() is asyncio.get_running_loop()

    async def _read(self) -> None:
        with contextlib.closing(self), contextlib.suppress(grpc.RpcError):
            async for message in self._call:
                self._answer_next(message)


class _Stream:
    _new_line: ClassVar[type[_Line]]

    def __init__(self, client: Connection) -> None:
        self._client = client
        self._lock = threading.Lock()  # Guards the two below.
        self._line: _Line | None = None
        self._closed = False
        _fork.process.add(self)

    def __del__(self) -> None:
        if self._line:
            self._line.abandon()

    @property
    def _settings(self) -> Settings:
        return self._client

    def _ask(self, call: Call[Any], reply: _Reply) -> _Line:
        with self._lock:
            if self._closed:
                raise FailedPreconditionError("the stream is closed; make a new one")
            if self._line is None or not self._line.takes_lookups():
                if self._line:
                    self._line.abandon()
                self._line = self._new_line(self._client)
            line = self._line
        line.send(call.encode(), reply)
        return line

    def _send_alone(self, call: Call[Any], seconds: float | None, start: float) -> Any:
        if seconds is not None:
            call = dataclasses.replace(call, timeout=seconds - (time.monotonic() - start))
        return self._client._send(call)

    def _give_up(self, line: _Line, seconds: float | None) -> DeadlineExceededError:
        line.close()  # Its server may hang, and every later lookup would wait behind this one.
        return DeadlineExceededError(f"the stream gave no reply in {seconds} seconds")

    def _stop_lookups(self) -> _Line | None:
        """Returns the line that is left to close, if any."""
        with self._lock:
            line, self._line, self._closed = self._line, None, True
            return line

    def _before_fork(self) -> None:
        """A line that has ended would keep its channel alive, and with that a thread of gRPC's."""
        if self._lock.acquire(blocking=False):
            if self._line and not self._line.is_open:
                self._line = None
            self._lock.release()

    def _disown(self) -> object:
        line, self._line, self._lock = self._line, None, threading.Lock()
        return line


class LookupStream(_Stream):
    """What `Client.lookup_stream` returns. Threads may share it, and are answered in order."""

    _new_line = _ThreadLine

    lookup = blocking(_calls.lookup)

    def _run(self, call: Call[Any]) -> Any:
        if call.metadata:
            return call.decode(self._client._send(call))
        seconds, start = self._client._grpc_timeout(call.timeout), time.monotonic()
        reply: concurrent.futures.Future[bytes | None] = concurrent.futures.Future()
        with _fork.process:
            line = self._ask(call, reply)
        try:
            message = reply.result(seconds)
        except concurrent.futures.TimeoutError:
            raise self._give_up(line, seconds) from None
        return call.decode(self._send_alone(call, seconds, start) if message is None else message)

    def close(self) -> None:
        """Ends the stream. The client stays open."""
        if line := self._stop_lookups():
            with _fork.process:
                line.close()

    def _before_fork(self) -> None:
        if line := self._line:
            line.close()

    def __enter__(self) -> "LookupStream":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncLookupStream(_Stream):
    """What `AsyncClient.lookup_stream` returns. Tasks may share it, and are answered in order."""

    _new_line = _TaskLine

    lookup = awaitable(_calls.lookup)

    async def _run(self, call: Call[Any]) -> Any:
        if call.metadata:
            return call.decode(await self._client._send(call))
        seconds, start = self._client._grpc_timeout(call.timeout), time.monotonic()
        reply = asyncio.get_running_loop().create_future()
        line = self._ask(call, reply)
        try:
            message = await asyncio.wait_for(reply, seconds)
        except asyncio.TimeoutError:
            raise self._give_up(line, seconds) from None
        if message is None:
            message = await self._send_alone(call, seconds, start)
        return call.decode(message)

    async def close(self) -> None:
        """Ends the stream. The client stays open."""
        line = self._stop_lookups()
        if isinstance(line, _TaskLine) and line.is_on_this_loop():
            line.close()
            await asyncio.wait([line.reader])
        elif line:
            line.abandon()

    async def __aenter__(self) -> "AsyncLookupStream":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
