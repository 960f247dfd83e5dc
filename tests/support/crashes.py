"""Kills a server again and again while it takes updates, and checks what it then holds."""

import random
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np

from tests.support.server import write_model
from tests.support.updates import UpdatedServer, erase_rows, set_rows
from tests.support.wire import to_array

ROWS = 64
IDS = list(range(ROWS))


def _update(server, revision):
    """Fills both tables with the revision. Each revision also replaces the key of the last."""
    rows = np.full((ROWS, 128), revision, np.float32)
    server.update(
        set_rows("dense", IDS, rows),
        erase_rows("keyed", [-(revision - 1) - 1]),
        set_rows("keyed", [*IDS[1:], -revision - 1], rows),
        if_revision=revision - 1,
    )


def _whole_revision(server):
    """The revision that a lookup sees, if it sees all of that and nothing else."""
    reply = server.lookup(
        {"table": "dense", "ids": IDS, "bag_size": 1},
        {"table": "keyed", "ids": IDS[1:], "bag_size": 1},
    )
    assert all((to_array(rows) == reply.revision).all() for rows in reply.embeddings)
    return reply.revision


def _until_killed(work):
    try:
        while True:
            work()
    except grpc.RpcError as error:
        if error.code() != grpc.StatusCode.UNAVAILABLE:
            raise


def _update_and_kill(server, revision, delay):
    """Returns the last revision that was acknowledged, or that a lookup saw."""
    known = [revision, revision]
    under_way = threading.Event()

    def write():
        _update(server, known[0] + 1)
        known[0] += 1
        under_way.set()

    def read():
        known[1] = _whole_revision(server)

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(_until_killed, work) for work in (write, read)]
        callers[0].add_done_callback(lambda _: under_way.set())
        under_way.wait()
        threading.Timer(delay, server.process.kill).start()
    for caller in callers:
        caller.result()
    server.exit_status = -signal.SIGKILL
    return max(known)


def survive_kills(folder, kills, **device):
    """Returns how many updates were made."""
    zeros = np.zeros((ROWS, 128), np.float32)
    tables = {"dense": zeros, "keyed": zeros, "keyed.keys": np.array([-1, *IDS[1:]])}
    model = write_model(folder / "model.safetensors", tables)
    delays = random.Random(kills)
    known = 0
    for kill in range(kills + 1):
        with UpdatedServer(folder, model, **device) as server:
            revision = _whole_revision(server)
            assert revision in (known, known + 1)  # The last call may have lost only its reply.
            assert server.models()[0].tables[1].shape == [ROWS, 128]
            assert (server.pool("keyed", [-revision - 1], bag_size=1) == revision).all()
            if kill < kills:
                known = _update_and_kill(server, revision, delays.uniform(0, 0.03))
    return revision
