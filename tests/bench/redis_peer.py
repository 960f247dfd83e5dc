"""The rows in Redis, fetched and pooled by the client of redis_bench.cc."""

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
    client.SumBags.argtypes = pointer, array, array, size, array
    client.SetRows.restype = client.SumBags.restype = ctypes.c_bool
    return client


class Redis:
    def __init__(self, process, port, tables):
        self._process, self._tables, self._client = process, tables, _open_client()
        self._connection = wait_for(lambda: self._client.Connect(port))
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

    def cost(self, calls, seconds):
        pool, count = self.lookup(calls), 0
        with on_core(CLIENT_CORE):
            server, client = cpu_seconds(self._process), time.thread_time()
            end = time.monotonic() + seconds
            while time.monotonic() < end:
                calls.advance()
                pool()
                count += 1
            server, client = cpu_seconds(self._process) - server, time.thread_time() - client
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
