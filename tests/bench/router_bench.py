"""What sharding costs: CPU and network through a router against one server, and a shard's memory.

The servers share one core and have one thread each; `embag bench` has another core.
"""

import argparse
import re
import subprocess
from dataclasses import dataclass
from functools import partial

import harness
import load_generator
import numpy as np
import page
import services
from tables import Calls

from tests.support.cluster import Cluster
from tests.support.server import Server, write_model

FLAGS = ["--threads=1", "--poll-seconds=86400"]


@dataclass(frozen=True)
class Cost:
    """For each call."""

    front_seconds: float  # Of the server that the caller reaches.
    shard_seconds: float
    to_shards_bytes: float
    from_shards_bytes: float

    @property
    def seconds(self):
        return self.front_seconds + self.shard_seconds


def traffic(shards):
    """The bytes that these servers have received and sent on their open TCP connections."""
    ports = " or ".join(f"sport = :{shard.address.rpartition(':')[2]}" for shard in shards)
    sockets = subprocess.check_output(["ss", "-Htin", ports], text=True) if shards else ""
    counters = "bytes_received", "bytes_acked"
    return [sum(map(int, re.findall(rf"{name}:(\d+)", sockets))) for name in counters]


def cost(front, shards, *flags):
    def totals():
        seconds = [load_generator.cpu_seconds(server.process) for server in (front, *shards)]
        calls = front.metric("embag_requests_total", method="Lookup", code="OK")
        return np.array([calls, seconds[0], sum(seconds[1:]), *traffic(shards)])

    before = totals()
    load_generator.run(front, "--warm-up=0", *flags)
    calls, *spent = totals() - before
    return Cost(*(np.array(spent) / calls))


def idle_bytes(folder):
    """What a shard takes that holds next to nothing."""
    model = write_model(folder / "tiny.safetensors", {"item": np.zeros((1, 1), np.float32)})
    with Server(*FLAGS, "--shard=0/1", model) as server:
        return server.peak_resident_bytes()


def measure(model, whole, count, options):
    """Returns the highest peak of a shard while it loads, and {batch: (whole, routed) Figures}."""
    with Cluster() as cluster:
        with load_generator.on_core(load_generator.SERVER_CORE):
            cluster.start(*[model] * count, flags=FLAGS)
        peak = max(shard.peak_resident_bytes() for shard in cluster.replicas)
        costs = {}
        for batch in options.batches:
            calls = Calls(options.max_rows, "uniform", batch)
            sums = [services.sums(server, calls) for server in (cluster.router, whole)]
            np.testing.assert_allclose(*sums, atol=1e-4)
            in_flight = services.CALLS_IN_FLIGHT[batch]
            load = f"--batch={batch}", f"--concurrency={in_flight}", f"--duration={options.seconds}"
            contenders = {
                "whole": partial(cost, whole, [], *load),
                "routed": partial(cost, cluster.router, cluster.replicas, *load),
            }
            contenders["routed"]()  # Until each of the router's threads has had a call.
            costs[batch] = tuple(harness.alternate(contenders, options.rounds, 0).values())
        return peak, costs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=200_000, help="cap on each table")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shards", nargs="+", type=int, default=[2, 3, 8, 16])
    batches = list(services.CALLS_IN_FLIGHT)
    parser.add_argument("--batches", nargs="+", type=int, choices=batches, default=[64, 1])
    parser.add_argument("--seconds", type=float, default=0.5, help="of one turn")
    options = parser.parse_args()

    speed, memory, targets = [], [], []
    with services.synthetic_model(options.max_rows) as model, services.embag_server(model) as whole:
        idle, model_bytes = idle_bytes(model.parent), model.stat().st_size
        for count in options.shards:
            peak, costs = measure(model, whole, count, options)
            share = (peak - idle) / (model_bytes / count)
            memory.append([count, *(f"{n / 1e6:.0f}" for n in (model_bytes / count, peak, idle))])
            targets.append(
                page.Target(f"{count} shards: peak less idle / share", share, at_most=1.1)
            )
            for batch, (one, routed) in costs.items():
                ratio = routed.of("seconds").over(one.of("seconds"))
                cpu = one.of("seconds"), routed.of("front_seconds"), routed.of("shard_seconds")
                network = routed.of("to_shards_bytes"), routed.of("from_shards_bytes")
                kilobytes = [f"{figure.median / batch / 1e3:.1f}" for figure in network]
                microseconds = [figure.show(1e6, 0) for figure in cpu]
                speed.append([batch, count, *microseconds, f"{ratio:.1f}", *kilobytes])
                if (count, batch) == (3, 64):
                    targets.append(page.Target("3 shards: CPU / one server's", ratio, at_most=4))
    cpu = ["one server, µs", "router, µs", "all shards, µs", "total / one server"]
    network = ["to shards, KB a sample", "from shards, KB a sample"]
    blocks = [
        harness.table(["batch", "shards", *cpu, *network], sorted(speed)),
        harness.table(["shards", "share, MB", "peak resident, MB", "idle, MB"], memory),
        page.footnote(harness.setup(), options),
    ]
    page.publish(None, "router", blocks, targets)


if __name__ == "__main__":
    main()
