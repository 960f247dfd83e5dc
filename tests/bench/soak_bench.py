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
from workload import TABLE_NAMES

from tests.support.crashes import survive_kills
from tests.support.server import Server
from tests.support.updates import UpdatedServer, set_rows
from tests.support.wire import pb

SWAPS = 50
KILLS = 100
ROWS_FOR_2_GB = 540_000
UPDATED_ROWS_PER_SECOND = 100_000
ROWS_PER_UPDATE = 2000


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

    def serve(self, *flags):
        return Server("--poll-seconds=0.02", *flags, self.folder)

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
    return load_generator.run(server, "--warm-up=0", f"--duration={seconds}", *flags)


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
    """The server has one thread for calls. It shares both cores with its loader and the client."""
    with (
        synthetic_model(ROWS_FOR_2_GB) as model,
        (versions := Versions(model)).serve("--threads=1") as server,
    ):
        for batch in (1, 64):
            cost = load_generator.cost(server, f"--batch={batch}", "--duration=2").server

            def quiet(flags=(f"--batch={batch}", f"--rate={0.5 / cost}")):
                return bench(server, options.seconds, *flags)["latency_ms"]["p99"]

            def loading():
                with repeating(lambda: versions.swap(server)):
                    return quiet()

            p99 = harness.alternate({"quiet": quiet, "loading": loading}, options.rounds, 0)
            ratio = p99["loading"].over(p99["quiet"])
            yield (
                f"Batch {batch} at {0.5 / cost:.0f} calls/s: p99 while 2 GB versions load / quiet",
                f"{ratio:.2f} ({p99['loading'].show(1, 2)} ms / {p99['quiet'].show(1, 2)} ms)",
            )


def kills(_options):
    with tempfile.TemporaryDirectory() as folder:
        made = survive_kills(Path(folder), KILLS)
    yield f"Updates around {KILLS} SIGKILLs, none lost, half applied or torn", made


def _paced_updates(server, rows):
    """A function that sends the next update when it is due."""
    random = np.random.default_rng(0)
    values = random.random((ROWS_PER_UPDATE, 128), np.float32)
    batches = (random.integers(rows, size=ROWS_PER_UPDATE).tolist() for _ in range(100))
    requests = itertools.cycle(
        [pb.UpdateRowsRequest(updates=[set_rows(TABLE_NAMES[20], ids, values)]) for ids in batches]
    )
    due = itertools.count(time.monotonic(), ROWS_PER_UPDATE / UPDATED_ROWS_PER_SECOND)

    def send():
        time.sleep(max(next(due) - time.monotonic(), 0))
        server.send_update(next(requests))
        return time.monotonic()

    return send


def updates(options):
    """The server, the lookups' client and the updates' client share both cores."""
    rows = 200_000
    with synthetic_model(rows) as model, UpdatedServer(model.parent, model) as server:
        rates = []

        def alone():
            report = bench(server, options.seconds, "--batch=64", "--concurrency=8")
            return report["calls_per_second"]

        def updated():
            with repeating(_paced_updates(server, rows)) as times:
                lookups = alone()
            rates.append((len(times) - 1) * ROWS_PER_UPDATE / (times[-1] - times[0]))
            return lookups

        lookups = harness.alternate({"alone": alone, "updated": updated}, options.rounds, 0)
    yield f"Rows updated a second, {ROWS_PER_UPDATE} a call", f"{statistics.median(rates):.0f}"
    yield (
        "Peak rate of lookups meanwhile / without",
        f"{lookups['updated'].over(lookups['alone']):.2f}",
    )


def main():
    parts = {part.__name__: part for part in (swaps, reload, kills, updates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="of one turn")
    options = parser.parse_args()
    harness.print_setup()
    results = (row for name in options.parts for row in parts[name](options))
    harness.print_table(["what", "measured"], results)


if __name__ == "__main__":
    main()
