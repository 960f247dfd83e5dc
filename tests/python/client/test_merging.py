"""`merge_lookups`. Tasks that start together queue behind the first, so what merges is certain."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
from opentelemetry.sdk.trace import TracerProvider

import embag
from embag import Feature
from tests.python.client.shop import ITEM, METADATA, TENSORS, WORDS, lookups_served, row
from tests.support.cluster import hung
from tests.support.fakes import fake_server
from tests.support.server import PATIENCE_SECONDS, Server, wait_for, write_model

FEATURES = '{"each": {"table": "item", "pooling": "none"}}'  # The client cannot see this pooling.


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    path = tmp_path_factory.mktemp("merging") / "shop.safetensors"
    model = write_model(path, TENSORS, METADATA | {"embag.features": FEATURES})
    with Server("--max-reply-bytes=1MiB", model) as server:
        yield server


def seen(result):
    """All that a caller can see of a result or an error."""
    if isinstance(result, embag.Error):
        return type(result), str(result)
    parts = [*result.embeddings, None, *result.lengths, None, *(result.missing_positions or ())]
    arrays = [
        None if a is None else (a.dtype, a.shape, a.tobytes(), a.flags.writeable, a.flags.aligned)
        for a in parts
    ]
    return arrays, result.missing, result.version, result.revision


def outcome(client, features, **options):
    try:
        return seen(client.lookup(features, **options))
    except embag.Error as error:
        return seen(error)


def together(server, rounds):
    """Each round is a list of (features, options). Returns their outcomes, round after round."""

    async def main():
        outcomes = []
        async with embag.AsyncClient(server.address, retries=0, merge_lookups=True) as client:
            for calls in rounds:
                lookups = (client.lookup(features, **options) for features, options in calls)
                outcomes += map(seen, await asyncio.gather(*lookups, return_exceptions=True))
        return outcomes

    return asyncio.run(main())


def alone(server, rounds):
    with embag.Client(server.address, retries=0) as client:
        return [outcome(client, f, **options) for calls in rounds for f, options in calls]


def random_round(random, *, faults):
    """Lookups with the same settings, and bags of their own."""

    def pick(*choices):
        return choices[random.integers(len(choices))]

    def draw_settings():
        tables = [{"table": "item"}, {"table": "tag"}, {"table": "word"}]
        return pick(*tables, *[{"name": "each"}] * (not concat)) | {
            "pooling": pick(None, None, "mean", "sum" if concat else "none"),
            "on_missing": pick("skip", "default_row", *["error"] * faults),
            "padding_id": pick(None, 1),
            "normalize": pick(False, True),
            "sequence": pick(None, None, embag.Sequence(2, keep_last=pick(False, True))),
            "shared": faults and concat and pick(False, True),
        }

    def draw_feature(settings, weighted, batch):
        batch = 1 if settings["shared"] else batch if concat and not faults else pick(1, 2)
        lengths = pick(random.integers(0, 3, batch), np.full(batch, pick(1, 2)))
        lengths[0] += not lengths.any()
        ids = random.integers(-1, 12, lengths.sum() + (faults and pick(0, 0, 0, 1)))
        if settings.get("table") == "word":
            ids = [pick(*WORDS, "absent") for _ in ids]
        bags = {"lengths": lengths}
        if len(set(lengths)) == 1:
            bags = pick(bags, {"bag_size": lengths[0]})
        weights = random.random(len(ids)) if weighted else None
        return Feature(ids=ids, weights=weights, **bags, **settings)

    concat = pick(False, False, True)
    options = {
        "concat": concat,
        "list_missing": pick(False, True),
        "writable": pick(False, True),
        "output_dtype": pick("float32", "bfloat16", "float64"),
        "version": pick(0, 1),
    }
    columns = [(draw_settings(), pick(False, True)) for _ in range(pick(1, 2, 3))]
    batches = random.integers(1, 3, pick(3, 6))
    return [([draw_feature(*column, batch) for column in columns], options) for batch in batches]


def test_random_lookups_get_their_own_results_from_one_call(server):
    random = np.random.default_rng(0)
    rounds = [random_round(random, faults=False) for _ in range(80)]
    expected, before = alone(server, rounds), lookups_served(server)
    assert together(server, rounds) == expected
    assert lookups_served(server) - before == 2 * len(rounds)  # The first, and then all others.


def test_random_faults_fail_only_their_own_lookups(server):
    random = np.random.default_rng(1)
    rounds = [random_round(random, faults=True) for _ in range(60)]
    assert together(server, rounds) == alone(server, rounds)


@pytest.mark.parametrize(
    "calls",
    [
        [([Feature(name="each", ids=bags)], {}) for bags in ([[0]], [[1, 2]], [[]])],
        [([Feature("item", ids, pooling="none")], {}) for ids in ([0], [1, 2], [], [3])],
        [([Feature("item", ids, lengths=[2])], {}) for ids in ([0, 1], [1, 2, 3], [4])],
        [([Feature("item", np.array(ids))], {}) for ids in ([[0]], [[1, 2]], [[3], [4]])],
        [([Feature("wide", [[0]] * n)], {}) for n in (1, 3, 3, 3)],
        [([Feature("wide", [[0]] * n)], {}) for n in (1, 1, 5)],
        [(row(1), {"version": version}) for version in (1, 1, 7, 0)],
        [(row(1), {"version": 1, "min_revision": revision}) for revision in (0, 0, 1)],
    ],
    ids=[
        "as many ids as bags",
        "no bags",
        "faults that cancel out",
        "matrices",
        "over a limit together",
        "over a limit alone",
        "versions",
        "revisions",
    ],
)
def test_edge_cases_get_what_they_get_alone(server, calls):
    assert together(server, [calls]) == alone(server, [calls])


def test_large_and_traced_lookups_go_as_they_are(server):
    before = lookups_served(server)
    together(server, [[(row(1), {"metadata": {"arm": "b"}})] * 4])
    together(server, [[([Feature("item", [[1] * 3000])], {})] * 4])
    with TracerProvider().get_tracer("test").start_as_current_span("rank"):
        together(server, [[(row(1), {})] * 4])
    assert lookups_served(server) - before == 12


def test_a_full_queue_is_sent_without_waiting(server):
    before = lookups_served(server)
    calls = [([Feature("item", [[id] * 2000])], {}) for id in range(30)]
    merged = together(server, [calls])
    assert lookups_served(server) - before == 3
    assert merged == alone(server, [calls])


@pytest.mark.parametrize("cancelled", range(3), ids=["the first", "a follower", "the leader"])
def test_a_deadline_or_a_cancellation_ends_only_its_own_lookup(server, cancelled):
    async def main():
        async with embag.AsyncClient(server.address, merge_lookups=True) as client:
            with hung(server):
                tasks = [
                    asyncio.create_task(client.lookup(row(id), timeout=timeout))
                    for id, timeout in enumerate([30, 30, math.inf, 0.02])
                ]
                with pytest.raises(embag.DeadlineExceededError):
                    await tasks.pop()
                tasks[cancelled].cancel()
                await asyncio.wait([tasks[cancelled]])
            return [None if task.cancelled() else seen(await task) for task in tasks]

    expected = alone(server, [[(row(id), {}) for id in range(3)]])
    expected[cancelled] = None
    assert asyncio.run(main()) == expected


def queued(client):
    return sum(len(queue.callers) for queue in list(client._merger._queues.values()))


@pytest.mark.parametrize(("ids", "calls"), [([0, 1, 2, 3], 2), ([0, 1, -1, 3], 5)])
def test_threads_share_a_call_but_not_its_failure(server, ids, calls):
    expected, before = alone(server, [[(row(id), {}) for id in ids]]), lookups_served(server)
    with embag.Client(server.address, merge_lookups=True) as client, ThreadPoolExecutor(4) as pool:
        with hung(server):
            results = [pool.submit(outcome, client, row(ids[0]))]
            wait_for(lambda: client._merger._queues)
            results += [pool.submit(outcome, client, row(id)) for id in ids[1:]]
            wait_for(lambda: queued(client) == 3)
            with pytest.raises(embag.DeadlineExceededError):
                client.lookup(row(0), timeout=0.01)
        assert [result.result() for result in results] == expected
        assert not client._merger._queues
    assert lookups_served(server) - before == calls


def test_many_threads_each_get_their_own_rows(server):
    def fetch(id):
        return client.lookup(row(id)).embeddings[0][0]

    with embag.Client(server.address, merge_lookups=True) as client, ThreadPoolExecutor(16) as pool:
        ids = np.arange(1000) % len(ITEM)
        np.testing.assert_array_equal(list(pool.map(fetch, ids)), ITEM[ids])


def test_a_call_that_hangs_holds_up_the_queue_only_until_one_gives_up():
    arrived, released = threading.Event(), threading.Event()

    def answer(*_):
        if not arrived.is_set():
            arrived.set()
            released.wait()
        return b""

    async def main(address):
        async with embag.AsyncClient(address, merge_lookups=True, timeout=math.inf) as client:
            held = asyncio.create_task(client.lookup(row(0)))
            await asyncio.to_thread(arrived.wait)
            try:
                with pytest.raises(asyncio.TimeoutError):
                    await asyncio.wait_for(client.lookup(row(1)), 0.01)
                await client.lookup(row(2), timeout=PATIENCE_SECONDS)
            finally:
                released.set()
                await held

    with fake_server(Lookup=answer) as address:
        asyncio.run(main(address))


@pytest.mark.parametrize("merge_lookups", [False, True])
@pytest.mark.parametrize("timeout", [np.float32(30), Decimal(30)], ids=repr)
def test_a_timeout_may_be_any_kind_of_number(server, either_kind, merge_lookups, timeout):
    with either_kind(server.address, merge_lookups=merge_lookups) as client:
        result = client.lookup(row(1), timeout=timeout)
    np.testing.assert_array_equal(result.embeddings[0], ITEM[1:2])
