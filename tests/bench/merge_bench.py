"""CPU time for each sample when many threads or tasks each ask for one: embag against Redis.

Both clients may merge whatever queued while their last call was out.
"""

import asyncio
import itertools
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import harness
import numpy as np
import page
import redis_peer
import services
from load_generator import CLIENT_CORE, Cost, cpu_seconds, on_core
from tables import DRAWN_SAMPLES, Calls, Tables
from workload import BAG_SIZES, TABLE_NAMES

import embag
from tests.support.wire import BUILD_DIR

ALONE, MERGED, REDIS = "alone", "merged", "Redis"
CPP_THREADS, CPP_CALLBACKS = "C++ threads", "C++ callbacks"
THREADS, TASKS = "Python threads", "Python tasks"


def draw_samples(max_rows):
    """[sample, id]"""
    calls, samples = Calls(max_rows, "uniform", 1), []
    for _ in range(DRAWN_SAMPLES):
        calls.advance()
        samples.append(calls.ids.copy())
    return np.stack(samples)


def cost(server, run):
    """`run` returns how many samples it got, and the CPU seconds of any child process."""
    with on_core(CLIENT_CORE):
        served, spent = cpu_seconds(server.process), time.process_time()
        count, in_child = run()
        spent = time.process_time() - spent if in_child is None else in_child
    return Cost((cpu_seconds(server.process) - served) / count, spent / count)


def run_cpp(server, way, merging, ids_file, options):
    features = [f"{name}={size}" for name, size in zip(TABLE_NAMES, BAG_SIZES, strict=True)]
    load = [way, merging, str(options.callers), str(options.seconds), ids_file, *features]
    command = [BUILD_DIR / "bench/callers_bench", server.address, *load]
    count, seconds = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.split()
    return int(count), float(seconds)


def run_threads(lookup, traffic, options):
    end = time.monotonic() + options.seconds

    def call_in_turn(_):
        count = 0
        while time.monotonic() < end:
            lookup(next(traffic))
            count += 1
        return count

    with ThreadPoolExecutor(options.callers) as threads:
        return sum(threads.map(call_in_turn, range(options.callers))), None


def run_tasks(loop, lookup, traffic, options):
    end = time.monotonic() + options.seconds

    async def call_in_turn():
        count = 0
        while time.monotonic() < end:
            await lookup(next(traffic))
            count += 1
        return count

    return sum(gather(loop, (call_in_turn() for _ in range(options.callers)))), None


def gather(loop, coroutines):
    return loop.run_until_complete(asyncio.gather(*map(loop.create_task, coroutines)))


def through(client):
    return lambda bags: client.lookup(list(map(embag.Feature, TABLE_NAMES, bags)))


def measure(server, redis, ids_file, options):
    """Returns {(callers, contender): Figure of Costs}."""
    samples = draw_samples(options.max_rows)
    samples.tofile(ids_file)
    split = [np.split(ids[None], np.cumsum(BAG_SIZES[:-1]), axis=1) for ids in samples]
    traffic, loop = itertools.cycle(split), asyncio.new_event_loop()
    first = split[: options.callers]
    expected = gather(loop, map(redis.lookup_from_task, first))
    with ThreadPoolExecutor(options.callers) as threads:
        np.testing.assert_array_equal(list(threads.map(redis.lookup_from_thread, first)), expected)

    runs, async_clients = {}, []
    for name in ALONE, MERGED:
        client = embag.Client(server.address, merge_lookups=name == MERGED)
        async_clients.append(embag.AsyncClient(server.address, merge_lookups=name == MERGED))
        blocking, awaited = through(client), through(async_clients[-1])
        with ThreadPoolExecutor(options.callers) as threads:
            for results in threads.map(blocking, first), gather(loop, map(awaited, first)):
                sums = [np.concatenate(result.embeddings) for result in results]
                np.testing.assert_array_equal(sums, expected)
        runs[CPP_THREADS, name] = partial(run_cpp, server, "threads", name, ids_file, options)
        runs[CPP_CALLBACKS, name] = partial(run_cpp, server, "callbacks", name, ids_file, options)
        runs[THREADS, name] = partial(run_threads, blocking, traffic, options)
        runs[TASKS, name] = partial(run_tasks, loop, awaited, traffic, options)
    contenders = {key: partial(cost, server, run) for key, run in runs.items()}

    # With no thread to wake, Redis's client is simply given a batch of all its callers' samples.
    batches = Calls(options.max_rows, "uniform", options.callers)

    def redis_batches():
        each = redis.cost(batches, options.seconds)
        return Cost(each.server / options.callers, each.client / options.callers)

    contenders[CPP_CALLBACKS, REDIS] = redis_batches
    runs = {
        CPP_THREADS: lambda: (redis.run_callers(samples, options.callers, options.seconds), None),
        THREADS: partial(run_threads, redis.lookup_from_thread, traffic, options),
        TASKS: partial(run_tasks, loop, redis.lookup_from_task, traffic, options),
    }
    contenders |= {(callers, REDIS): partial(cost, redis, run) for callers, run in runs.items()}
    costs = harness.alternate(contenders, options.rounds, warm_up_rounds=0)
    gather(loop, (client.close() for client in async_clients))
    return costs


def main():
    parser = page.parser(__doc__, max_rows=200_000, rounds=7)
    parser.add_argument("--callers", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=0.4, help="of one turn")
    options = parser.parse_args()

    with (
        services.synthetic_model(options.max_rows) as model,
        services.embag_server(model) as server,
        redis_peer.holding(Tables.read(model)) as redis,
        on_core(CLIENT_CORE),  # So that gRPC's own threads start there too.
    ):
        costs = measure(server, redis, model.with_name("ids"), options)

    rows, targets = [], []
    for callers in CPP_THREADS, CPP_CALLBACKS, THREADS, TASKS:
        alone, merged, peer = (costs[callers, name].of("total") for name in (ALONE, MERGED, REDIS))
        figures = alone, merged, costs[callers, MERGED].of("client"), peer
        rows.append([callers, *(each.show(1e6, 0) for each in figures), f"{peer.over(merged):.2f}"])
        targets.append(page.Target(f"{callers}: Redis / embag, merged", peer.over(merged), 8))
    header = ["callers", "embag, µs", "embag, merged", "of that, the client", "Redis, merged"]
    peers = harness.setup("grpcio"), services.grpc_version(), redis_peer.version()
    blocks = [
        harness.table([*header, "Redis / merged"], rows),
        page.footnote(", ".join(peers), options),
    ]
    page.publish(options.page, "merge", blocks, targets)


if __name__ == "__main__":
    main()
