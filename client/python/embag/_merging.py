"""Queues the lookups that arrive while a like one is out, and sends them as one call when it ends.

No thread or task runs in the background. The caller with the latest deadline makes the merged
call, so that it lasts as long as anyone wants it. If it fails or is cancelled, each lookup is sent
again alone, and so gets a status of its own.
"""

import asyncio
import contextlib
import math
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import grpc

from embag._errors import DeadlineExceededError, Error
from embag._lookup import Lookup
from embag._merged_lookup import MergedLookup, measure
from embag._results import LookupResult

_FULL_BYTES = 256 << 10  # Of ids and bags: about 128 samples of the reference workload.

# Takes a request and a timeout, and gives the reply.
_Send: TypeAlias = Callable[[bytes, float | None], bytes]
_AsyncSend: TypeAlias = Callable[[bytes, float | None], Awaitable[bytes]]


class _Caller:
    """It is woken once: to lead a batch, with its result, or with neither to go alone."""

    def __init__(self, lookup: Lookup, key: Hashable, size: int, seconds: float | None) -> None:
        self.lookup, self.key, self.size = lookup, key, size
        self.deadline = math.inf if seconds is None else time.monotonic() + seconds
        self.batch: list[_Caller] = []  # Whose lookups it is to send, its own included.
        self.result: LookupResult | None = None
        self.wake: Callable[[], object] = lambda: None

    def seconds_left(self) -> float | None:
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            raise DeadlineExceededError("Deadline Exceeded")
        return None if seconds == math.inf else seconds


@dataclass
class _Queue:
    """Exists while a call of its key is out."""

    leader: _Caller  # Of the last call that was sent.
    callers: list[_Caller] = field(default_factory=list)
    size: int = 0


class Merger:
    """One client's queues, in one process."""

    def __init__(self) -> None:
        self._lock = threading.Lock()  # Guards the queues, and each caller's `batch`.
        self._queues: dict[Hashable, _Queue] = {}

    def run(self, lookup: Lookup, seconds: float | None, send: _Send) -> LookupResult:
        if (caller := _make_caller(lookup, seconds, None)) is None:
            return lookup.decode(send(lookup.encode(), seconds))
        woken = threading.Lock()
        woken.acquire()
        caller.wake = woken.release
        try:
            self._join(caller)
            woken.acquire(timeout=caller.seconds_left() or -1)
            if len(caller.batch) == 1:
                return lookup.decode(send(lookup.encode(), caller.seconds_left()))
            if caller.batch:
                merged = MergedLookup([each.lookup for each in caller.batch])
                with contextlib.suppress(grpc.RpcError, Error):
                    _hand_out(merged, send(merged.encode(), caller.seconds_left()), caller.batch)
        finally:
            self._leave(caller)
        return caller.result or lookup.decode(send(lookup.encode(), caller.seconds_left()))

    async def run_async(
        self, lookup: Lookup, seconds: float | None, send: _AsyncSend
    ) -> LookupResult:
        loop = asyncio.get_running_loop()
        if (caller := _make_caller(lookup, seconds, loop)) is None:
            return lookup.decode(await send(lookup.encode(), seconds))
        woken: asyncio.Future[None] = loop.create_future()
        caller.wake = lambda: woken.done() or woken.set_result(None)  # type: ignore[func-returns-value]
        try:
            self._join(caller)
            if not woken.done():
                timer = loop.call_later(math.inf if seconds is None else seconds, caller.wake)
                try:
                    await woken
                finally:
                    timer.cancel()
            if len(caller.batch) == 1:
                return lookup.decode(await send(lookup.encode(), caller.seconds_left()))
            if caller.batch:
                merged = MergedLookup([each.lookup for each in caller.batch])
                with contextlib.suppress(grpc.RpcError, Error):
                    reply = await send(merged.encode(), caller.seconds_left())
                    _hand_out(merged, reply, caller.batch)
        finally:
            self._leave(caller)
        return caller.result or lookup.decode(await send(lookup.encode(), caller.seconds_left()))

    def _join(self, caller: _Caller) -> None:
        with self._lock:
            is_idle = caller.key not in self._queues
            if is_idle:
                self._queues[caller.key] = _Queue(caller)
            queue = self._queues[caller.key]
            queue.callers.append(caller)
            queue.size += caller.size
            if is_idle or queue.size >= _FULL_BYTES:
                self._advance(caller.key)

    def _leave(self, caller: _Caller) -> None:
        if caller.result is not None and not caller.batch:
            return  # The usual case, in which its leader has seen to the queue.
        with self._lock:
            queue = self._queues.get(caller.key)
            if queue and caller in queue.callers:
                queue.callers.remove(caller)
                # The call ahead may hang on one server of several, so the rest wait no longer.
                # A cancellation counts too, since asyncio's own timeouts come as one.
                self._advance(caller.key)
            elif queue and queue.leader is caller:
                self._advance(caller.key)
            batch, caller.batch = caller.batch, []
        for other in batch:
            if other is not caller:
                other.wake()

    def _advance(self, key: Hashable) -> None:
        """Has those who wait send their lookups. The lock is held."""
        batch = self._queues[key].callers
        if not batch:
            del self._queues[key]
            return
        leader = max(batch, key=lambda caller: caller.deadline)
        self._queues[key] = _Queue(leader)
        leader.batch = batch
        leader.wake()


def _make_caller(lookup: Lookup, seconds: float | None, loop: Any) -> _Caller | None:
    """Gives none for a lookup that goes as it is."""
    if _is_traced() or (measured := measure(lookup)) is None:
        return None
    key, size = measured
    return _Caller(lookup, (loop, key), size, seconds)


def _is_traced() -> bool:
    """OpenTelemetry's instrumentation of gRPC would put a merged call in its leader's trace."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and bool(trace.get_current_span().is_recording())


def _hand_out(merged: MergedLookup, reply: bytes, batch: list[_Caller]) -> None:
    for caller, result in zip(batch, merged.split(reply), strict=True):
        caller.result = result
