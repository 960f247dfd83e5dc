"""CPU time for each call: embag-server against grpcio + PyTorch, Redis, and the two limits.

The limits are a gRPC server that does no work, and a loop that only touches the rows.
"""

from functools import partial
from pathlib import Path

import harness
import load_generator
import numpy as np
import page
import pool_native
import redis_peer
import services
from services import CALLS_IN_FLIGHT, EMBAG, IDLE, RELEASED, STREAMED
from tables import Calls, Tables

REDIS, TOUCH = "Redis", "touch-only"
TOUCH_SECONDS = 0.1


def touch_cost(calls, forms):
    with load_generator.on_core(load_generator.SERVER_CORE):
        seconds = [pool_native.seconds_per_call(calls, form, TOUCH_SECONDS) for form in forms]
    return load_generator.Cost(min(seconds), 0)


def redis_cost(redis, calls, options):
    """Its client pipelines the small calls that are in flight together, as one larger batch."""
    if calls.batch > 1:
        return redis.cost(calls, options.seconds)
    together = CALLS_IN_FLIGHT[1]
    cost = redis.cost(Calls(options.max_rows, "uniform", together), options.seconds)
    return load_generator.Cost(cost.server / together, cost.client / together)


def measure(servers, redis, tables, calls, options):
    """Returns {name: Figure of Costs}."""
    load = f"--concurrency={CALLS_IN_FLIGHT[calls.batch]}", f"--duration={options.seconds}"
    contenders = {
        name: partial(load_generator.cost, *target, *load)
        for name, target in servers.contenders(calls).items()
    }
    np.testing.assert_array_equal(redis.lookup(calls)(), servers.sums(calls), REDIS)
    contenders[REDIS] = partial(redis_cost, redis, calls, options)
    contenders[TOUCH] = partial(touch_cost, calls, pool_native.touch_forms(tables, calls).values())
    return harness.alternate(contenders, options.rounds, warm_up_rounds=0)


def tabulate(costs):
    def cells(name, field, scale):
        return [costs[batch][name].of(field).show(scale(batch), 0) for batch in costs]

    batches = [f"batch {batch}" for batch in costs]
    names = next(iter(costs.values()))
    per_call = [[name, *cells(name, "server", lambda _: 1e6)] for name in names]
    per_sample = [
        [n, *cells(n, "total", lambda batch: 1e6 / batch)] for n in (EMBAG, STREAMED, REDIS)
    ]
    return [
        harness.table(["server's CPU for each call, µs", *batches], per_call),
        harness.table(["client's and server's for each sample, µs", *batches], per_sample),
    ]


def targets(costs):
    def cpu(batch, name, field="server"):
        return costs[batch][name].of(field)

    for batch, most in {1: 1.2, 64: 1.1, 512: 1.05}.items():
        if batch in costs:
            ratio = cpu(batch, EMBAG).over(cpu(batch, IDLE) + cpu(batch, TOUCH))
            yield page.Target(f"Batch {batch}: embag / the two limits added", ratio, at_most=most)
    if RELEASED in costs.get(1, {}):
        for way, least in {"": 1.15, ", streamed": 1.05}.items():
            ratio = cpu(1, RELEASED + way).over(cpu(1, EMBAG + way))
            yield page.Target(f"Batch 1: {RELEASED} / embag{way}", ratio, least)
    if 1 in costs:
        ratio = cpu(1, EMBAG, "total").over(cpu(1, STREAMED, "total"))
        yield page.Target("Batch 1: embag / embag, streamed, with their clients", ratio, 1.5)
    for batch in sorted(costs.keys() - {1}):
        ratio = cpu(batch, REDIS, "total").over(cpu(batch, EMBAG, "total"))
        yield page.Target(f"Batch {batch}: Redis / embag, with their clients", ratio, 10)


def main():
    parser = page.parser(__doc__, max_rows=200_000, rounds=9)
    batches = list(CALLS_IN_FLIGHT)
    parser.add_argument("--batches", nargs="+", type=int, choices=batches, default=batches)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one turn")
    parser.add_argument("--released", type=Path, help="a build folder of 0.1.0, to measure too")
    options = parser.parse_args()

    with services.synthetic_model(options.max_rows) as model, services.Services() as servers:
        servers.start(model, options.released)
        tables = Tables.read(model)
        with redis_peer.holding(tables) as redis:
            traffic = [Calls(options.max_rows, "uniform", batch) for batch in options.batches]
            costs = {c.batch: measure(servers, redis, tables, c, options) for c in traffic}
    peers = harness.setup("torch", "grpcio"), services.grpc_version(), redis_peer.version()
    blocks = [*tabulate(costs), page.footnote(", ".join(peers), options)]
    page.publish(options.page, "server", blocks, list(targets(costs)))


if __name__ == "__main__":
    main()
