"""The rows in Redis, fetched and pooled by the client of redis_bench.cc."""

import asyncio
import contextlib
import ctypes
import re
import socket
import subprocess
import time

import harness
import numpy as np
from load_generator import CLIENT_CORE, Cost, cpu_seconds, on_core
from services import started
from tables import bag_offsets
from workload import BAG_SIZES, WIDTH

from tests.support.server import wait_for


def version():
    banner = subprocess.run(["redis-server", "--version"], capture_output=True, text=True).stdout
    return "Redis " + re.search(r"v=(\S+)", banner)[1]


def _open_client():
    client = harness.load_kernels("redis")
    pointer, array, size = ctypes.c_void_p, np.ctypeslib.ndpointer(), ctypes.c_int64
    client.Connect.restype = pointer
    client.SetRows.argtypes = pointer, array, array, size
    client.SumBags.argtypes = client.SumBagsMerged.argtypes = pointer, array, array, size, array
    client.SetRows.restype = client.SumBags.restype = client.SumBagsMerged.restype = ctypes.c_bool
    client.RunCallers.argtypes = pointer, array, size, array, size, size, ctypes.c_double
    client.RunCallers.restype = size
    return client


class Redis:
    def __init__(self, process, port, tables):
        self.process, self._tables, self._client = process, tables, _open_client()
        self._connection = wait_for(lambda: self._client.Connect(port))
        self._shifts, self._offsets = tables.id_shifts(1), bag_offsets(1)  # Of one sample.
        self._queued = []  # Each waiting task's keys and future.
        keys = np.arange(len(tables.stacked))
        assert self._client.SetRows(self._connection, keys, tables.stacked, len(keys))

    def lookup(self, calls):
        """Returns a function that pools the current call, as [table, bag, column]."""
        shifts, bags = self._tables.id_shifts(calls.batch), len(calls.offsets) - 1
        sums = np.empty((len(BAG_SIZES), calls.batch, WIDTH), np.float32)

        def pool():
            keys = calls.ids + shifts
            assert self._client.SumBags(self._connection, keys, calls.offsets, bags, sums)
            return sums

        return pool

    def run_callers(self, samples, threads, seconds):
        """C++ threads that merge their lookups. Returns how many samples they got."""
        keys, bags = samples + self._shifts, len(BAG_SIZES)
        return self._client.RunCallers(
            self._connection, keys, len(keys), self._offsets, bags, threads, seconds
        )

    def lookup_from_thread(self, bags):
        """Pools one sample, an array for each table. It waits and merges in C++."""
        keys = np.concatenate(bags, axis=None) + self._shifts
        sums = np.empty((len(bags), WIDTH), np.float32)
        assert self._client.SumBagsMerged(self._connection, keys, self._offsets, len(bags), sums)
        return sums

    async def lookup_from_task(self, bags):
        """The same for asyncio. The merged call blocks the loop, which costs the least CPU."""
        loop = asyncio.get_running_loop()
        if not self._queued:
            loop.call_soon(self._send_queued)
        self._queued.append((np.concatenate(bags, axis=None), loop.create_future()))
        return await self._queued[-1][1]

    def _send_queued(self):
        (ids, futures), self._queued = zip(*self._queued, strict=True), []
        keys, offsets = np.stack(ids) + self._shifts, np.cumsum([0, *BAG_SIZES * len(ids)])
        sums = np.empty((len(ids), len(BAG_SIZES), WIDTH), np.float32)
        assert self._client.SumBags(self._connection, keys, offsets, len(offsets) - 1, sums)
        for future, own in zip(futures, sums, strict=True):
            future.set_result(own)

    def cost(self, calls, seconds):
        pool, count = self.lookup(calls), 0
        with on_core(CLIENT_CORE):
            server, client = cpu_seconds(self.process), time.thread_time()
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                calls.advance()
                pool()
                count += 1
            server, client = cpu_seconds(self.process) - server, time.thread_time() - client
        return Cost(server / count, client / count)


@contextlib.contextmanager
def holding(tables):
    """A Redis of its own, without persistence and on huge pages."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {"bind": "127.0.0.1", "port": str(port), "save": "", "disable-thp": "no"}
    settings |= {"loglevel": "warning", "latency-tracking": "no"}
    flags = [word for name, value in settings.items() for word in (f"--{name}", value)]
    with started(["redis-server", *flags], {"MALLOC_CONF": "thp:always"}) as process:
        yield Redis(process, port, tables)
