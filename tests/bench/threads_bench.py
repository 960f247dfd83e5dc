"""One large call on two threads against one: in the kernel alone, and as its caller sees it."""

from functools import partial

import harness
import load_generator
import numpy as np
import page
import pool_native
import services
from tables import Calls, Tables

from tests.support.server import Server

BATCH = 512
THREADS = 1, 2
TURN_SECONDS = 0.4


def kernel_alone(model, options):
    tables, calls = Tables.read(model), Calls(options.max_rows, "uniform", BATCH)
    pools, sums = zip(*(pool_native.pool(tables, calls, n) for n in THREADS), strict=True)
    assert all(pool() for pool in pools)
    np.testing.assert_array_equal(*sums)
    turns = [partial(pool_native.seconds_per_call, calls, pool, TURN_SECONDS) for pool in pools]
    return harness.alternate(dict(enumerate(turns)), options.rounds).values()


def through_grpc(model, options):
    def latency(server):
        flags = f"--batch={BATCH}", "--concurrency=1", "--warm-up=0.1", f"--duration={TURN_SECONDS}"
        return load_generator.run(server, *flags)["latency_ms"]["p50"] / 1e3

    with Server("--threads=1", model) as one, Server("--threads=2", model) as two:
        turns = {server: partial(latency, server) for server in (one, two)}
        return harness.alternate(turns, options.rounds, warm_up_rounds=0).values()


def main():
    options = page.parser(__doc__, max_rows=200_000, rounds=9).parse_args()
    ways = {"the kernel alone": kernel_alone, "from request to reply": through_grpc}
    rows, targets = [], []
    with services.synthetic_model(options.max_rows) as model:
        for name, measure in ways.items():
            one, two = measure(model, options)
            ratio = one.over(two)
            rows.append([name, one.show(1e3), two.show(1e3), f"{ratio:.2f}"])
            targets.append(
                page.Target(
                    f"Two threads against one, {name}",
                    ratio,
                    1.6 if measure is kernel_alone else 1.5,
                )
            )
    table = harness.table([f"batch {BATCH}", "one thread, ms", "two, ms", "speed-up"], rows)
    page.publish(options.page, "threads", [table, page.footnote(harness.setup(), options)], targets)


if __name__ == "__main__":
    main()
