"""Keeps a forked child off its parent's connections, and tells whether it can make its own.

gRPC starts afresh in a child only if no thread was inside it at the fork. So a fork first ends the
blocking streams, which reopen by themselves, and lets the blocking calls in flight finish.
"""

import ctypes
import gc
import math
import os
import sys
import threading
import time
import traceback
import weakref
from typing import Protocol

import grpc
import grpc.aio

from embag._errors import FailedPreconditionError

_PATIENCE_SECONDS = 1.0  # How long a fork waits for calls, while it holds new ones back.
_GRPC_FOLDER = os.path.join(os.path.dirname(grpc.__file__), "")


class Holder(Protocol):
    """A client or a stream: whatever holds gRPC's objects."""

    def _before_fork(self) -> None:
        """Ends what keeps a thread in gRPC, and can be reopened."""

    def _disown(self) -> object:
        """In the child: renews its locks, and gives up gRPC's objects without using them."""


class _Process:
    """Entering it marks a blocking use of gRPC, which a fork waits for."""

    def __init__(self) -> None:
        self._gate = threading.RLock()  # Held across a fork. Guards additions to the two below.
        self._holders: weakref.WeakSet[Holder] = weakref.WeakSet()
        self._uses: list[None] = []  # A count that any thread may lower, with no lock.
        self._has_connected = False
        self._last_channel: grpc.Channel | None = None
        self._stream_ended_at = -math.inf
        self._obstacle: str | None = None  # Why this process cannot use gRPC.
        self._childs_obstacle: str | None = None

    def __enter__(self) -> None:
        with self._gate:
            self._uses.append(None)

    def __exit__(self, *_: object) -> None:
        self._uses.pop()

    def add(self, holder: Holder) -> None:
        with self._gate:
            self._holders.add(holder)

    def note_stream_end(self) -> None:
        """gRPC's own threads take a moment longer to stop."""
        self._stream_ended_at = time.monotonic()

    def check_can_connect(self) -> None:
        if self._obstacle:
            raise FailedPreconditionError(
                f"gRPC cannot connect in this process, which was forked {self._obstacle}. Or start "
                'it with "spawn" or "forkserver", as in DataLoader(multiprocessing_context="spawn")'
            )

    def note_channel(self) -> None:
        if self._has_connected:
            return
        self._has_connected = True
        # gRPC shuts down in the background when its last channel goes, and a child forked just then
        # hangs. This channel stays. It makes no call, so it never connects.
        self._last_channel = grpc.insecure_channel("unix:never-used")
        if "GRPC_ENABLE_FORK_SUPPORT" in os.environ and hasattr(os, "register_at_fork"):
            # grpcio has just added a handler that freezes its threads. The newest runs first.
            os.register_at_fork(before=self._settle, after_in_parent=self.after_fork_in_parent)

    def before_fork(self) -> None:
        self._settle()
        self._childs_obstacle = self._obstacle or self._find_obstacle()

    def _settle(self) -> None:
        self._gate.acquire()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while time.monotonic() < deadline:
            in_use = bool(self._uses)  # Read first, since a use may leave a stream open.
            for holder in list(self._holders):
                holder._before_fork()
            stopping = time.monotonic() < self._stream_ended_at + _PATIENCE_SECONDS
            if not in_use and not (stopping and _a_thread_is_in_grpc()):
                break
            time.sleep(0.001)

    def after_fork_in_parent(self) -> None:
        self._gate.release()

    def after_fork_in_child(self) -> None:
        self._gate, self._uses, self._obstacle = threading.RLock(), [], self._childs_obstacle
        # Never freed, even at exit: a channel's destructor would shut the parent's socket down.
        inherited = [holder._disown() for holder in self._holders]
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))

    def _find_obstacle(self) -> str | None:
        setting = os.environ.get("GRPC_ENABLE_FORK_SUPPORT") or "1"
        if self._has_connected and setting.lower() not in ("1", "t", "true", "y", "yes"):
            return "after a call, with GRPC_ENABLE_FORK_SUPPORT off; unset that variable"
        if self._has_connected and (poller := _asyncio_poller()):
            gc.collect()  # Frees the channels that only finished calls still refer to.
            if not _asyncio_channel_exists():
                poller.join(_PATIENCE_SECONDS)  # gRPC stops this thread but does not wait for it.
        if _asyncio_poller():
            return "while an AsyncClient or another grpc.aio channel was open; close that first"
        if self._uses or _a_thread_is_in_grpc():
            return "while another thread was in a gRPC call; fork before that call, or after it"
        return None


def _a_thread_is_in_grpc() -> bool:
    return any(
        frame.f_code.co_filename.startswith(_GRPC_FOLDER)
        for thread, top in sys._current_frames().items()
        if thread != threading.get_ident()
        for frame, _ in traceback.walk_stack(top)
    )


def _asyncio_poller() -> threading.Thread | None:
    """grpc.aio keeps this thread in gRPC, with no frame there, while it has any channel."""
    return next((t for t in threading.enumerate() if t.name.endswith("(_poll_wrapper)")), None)


def _asyncio_channel_exists() -> bool:
    """Counts those of other libraries too, and servers, since they keep the same thread."""
    kinds = [*grpc.aio.Channel.__subclasses__(), *grpc.aio.Server.__subclasses__()]
    return any(type(each) in kinds for each in gc.get_referrers(*kinds))


process = _Process()
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(
        before=process.before_fork,
        after_in_parent=process.after_fork_in_parent,
        after_in_child=process.after_fork_in_child,
    )
