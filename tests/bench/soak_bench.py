"""embag-server under load while its model is swapped and updated, and while it is killed."""

import argparse
import contextlib
import itertools
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

import harness
import load_generator
import numpy as np
from services import synthetic_model
from workload import TABLE_NAMES, WIDTH

from tests.support.crashes import survive_kills
from tests.support.server import Server, write_model
from tests.support.updates import UpdatedServer, set_rows
from tests.support.wire import pb

SWAPS = 50
KILLS = 100
ROWS_FOR_2_GB = 540_000
UPDATED_ROWS_PER_SECOND = 100_000
ROWS_PER_UPDATE = 5000
UPDATED_TABLE = TABLE_NAMES[20]  # The one that lookups read most.
# A virtual machine hands freed memory back to its host for some seconds, and stalls meanwhile.
SETTLING_SECONDS = 3


class Versions:
    """A served folder in which every version is the same file."""

    def __init__(self, model):
        self._model = model
        self._newest = 0
        self.folder = model.parent / "versions"
        self._publish()

    def _publish(self):
        self._newest += 1
        staged = self.folder / ".new"
        staged.mkdir(parents=True)
        os.link(self._model, staged / self._model.name)
        staged.rename(self.folder / str(self._newest))

    def serve(self):
        return Server("--poll-seconds=0.02", self.folder)

    def swap(self, server):
        """Returns once the old version's memory is free."""
        self._publish()
        while f"dropped version {self._newest - 1} " not in server.log:
            assert server.process.poll() is None, server.log
            time.sleep(0.02)


@contextlib.contextmanager
def repeating(step):
    """Calls `step` again and again on another thread. Yields the list of its results."""
    done, results = Event(), []

    def repeat():
        while not done.is_set():
            results.append(step())

    with ThreadPoolExecutor() as thread:
        repeated = thread.submit(repeat)
        try:
            yield results
        finally:
            done.set()
        repeated.result()


def bench(server, seconds, *flags):
    return load_generator.run(server, "--warm-up=0.3", f"--duration={seconds}", *flags)


def swaps(_options):
    with synthetic_model(100_000) as model, (versions := Versions(model)).serve() as server:

        def load():
            return bench(server, 2, "--batch=64", "--rate=200")["succeeded"]

        load()
        one_version = server.metric("process_resident_memory_bytes")
        with repeating(load) as calls:
            for _ in range(SWAPS):
                versions.swap(server)
        after = server.metric("process_resident_memory_bytes")
    yield f"Calls during {SWAPS} swaps, none of which failed", sum(calls)
    yield "Resident memory after them / before", f"{after / one_version:.3f}"


def reload(options):
    """The server has one core, for both its calls and its loading."""
    with contextlib.ExitStack() as stack:
        versions = Versions(stack.enter_context(synthetic_model(ROWS_FOR_2_GB)))
        with load_generator.on_core(load_generator.SERVER_CORE):
            server = stack.enter_context(versions.serve())
        rate = 0.5 / load_generator.cost(server, "--batch=64", "--duration=2").server

        def tail():
            return bench(server, options.seconds, "--batch=64", f"--rate={rate}")["latency_ms"][
                "p99"
            ]

        def quiet():
            time.sleep(SETTLING_SECONDS)
            return tail()

        def loading():
            with repeating(lambda: versions.swap(server)):
                return tail()

        p99 = harness.alternate({"quiet": quiet, "loading": loading}, options.rounds, 0)
    yield f"p99 at {rate:.0f} calls/s, quiet, ms", p99["quiet"].show(1, 2)
    yield "The same while 2 GB versions load / quiet", f"{p99['loading'].over(p99['quiet']):.2f}"


def kills(_options):
    with tempfile.TemporaryDirectory() as folder:
        made = survive_kills(Path(folder), KILLS)
    yield f"Updates around {KILLS} SIGKILLs, none lost, half applied or torn", made


def _random_updates(rows):
    random = np.random.default_rng(0)
    values = random.random((ROWS_PER_UPDATE, WIDTH), np.float32)
    return [(random.integers(rows, size=ROWS_PER_UPDATE), values) for _ in range(40)]


def _call_sender(server, rows):
    updates = [set_rows(UPDATED_TABLE, ids.tolist(), new) for ids, new in _random_updates(rows)]
    requests = itertools.cycle([pb.UpdateRowsRequest(updates=[update]) for update in updates])
    return lambda: server.send_update(next(requests))


def _delta_sender(folder, rows):
    deltas = folder / "deltas"
    deltas.mkdir()
    files = [
        write_model(deltas / f".{i}", {UPDATED_TABLE: new, f"{UPDATED_TABLE}.keys": ids})
        for i, (ids, new) in enumerate(_random_updates(rows))
    ]
    numbered = enumerate(itertools.cycle(files), start=1)

    def send():
        number, file = next(numbered)
        os.link(file, deltas / f"{number}.safetensors")

    return send


def _lookups_beside(source, send, server, options):
    rates = []

    def alone():
        return bench(server, options.seconds, "--batch=64", "--concurrency=8")["calls_per_second"]

    def progress():
        return np.array([server.models()[0].revision * ROWS_PER_UPDATE, time.monotonic()])

    def updated():
        due = itertools.count(time.monotonic(), ROWS_PER_UPDATE / UPDATED_ROWS_PER_SECOND)
        with repeating(lambda: (time.sleep(max(next(due) - time.monotonic(), 0)), send())):
            time.sleep(0.5)  # Delta files arrive two polls late.
            start = progress()
            lookups = alone()
            rows, seconds = progress() - start
        rates.append(rows / seconds)
        return lookups

    lookups = harness.alternate({"alone": alone, "updated": updated}, options.rounds, 0)
    yield f"{source}: rows updated a second", f"{statistics.median(rates):.0f}"
    kept = lookups["updated"].over(lookups["alone"])
    yield f"{source}: peak rate of lookups meanwhile / without", f"{kept:.2f}"


def updates(options):
    """The server, the lookups' client and the updates' sender share both cores."""
    rows = 200_000
    with synthetic_model(rows) as model:
        with UpdatedServer(model.parent, model) as server:
            yield from _lookups_beside("UpdateRows", _call_sender(server, rows), server, options)
        send = _delta_sender(model.parent, rows)
        with Server("--poll-seconds=0.1", model.parent) as server:
            yield from _lookups_beside("Delta files", send, server, options)


def main():
    parts = {part.__name__: part for part in (swaps, reload, kills, updates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=3, help="of one turn")
    options = parser.parse_args()
    harness.print_setup()
    results = (row for name in options.parts for row in parts[name](options))
    harness.print_table(["what", "measured"], results)


if __name__ == "__main__":
    main()
