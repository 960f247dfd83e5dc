"""Timeouts, retries, balancing, and a client's life."""

import asyncio
import math
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import embag
from embag import Feature
from tests.python.client.shop import ITEM, lookups_served
from tests.support.fakes import fake_server
from tests.support.server import ADMIN_SERVICE, PATIENCE_SECONDS, Server, wait_for
from tests.support.wire import pb


def reply(**tensor):
    return pb.GatherResponse(output=tensor).SerializeToString()


def test_messages_may_pass_grpcs_4_mib(either_client):
    assert either_client.gather("wide", [0] * 20).output.nbytes == 5 * 2**20
    [pooled] = either_client.lookup([Feature("int8", np.ones((1, 2**20), int))]).embeddings
    assert pooled == 2**20


@pytest.mark.parametrize("retries", [0, 2])
def test_unavailable_is_retried_even_when_the_request_is_large(either_kind, shop, retries):
    before = lookups_served(shop)
    with (
        either_kind(shop.address, version=2, retries=retries) as client,
        pytest.raises(embag.UnavailableError, match="version 2"),
    ):
        client.lookup([Feature("item", np.zeros((1, 100_000), int))])
    wait_for(lambda: lookups_served(shop) >= before + retries + 1)
    assert lookups_served(shop) == before + retries + 1


def test_a_retry_hides_a_passing_failure_and_no_other_status_is_retried(either_kind):
    statuses = [grpc.StatusCode.DATA_LOSS, None, grpc.StatusCode.UNAVAILABLE]

    def gather(_, context):
        if status := statuses.pop():
            context.abort(status, "on purpose")
        return reply(dtype="DATA_TYPE_UINT8", data=b"\7")

    with fake_server(Gather=gather) as address, either_kind(address) as client:
        assert client.gather("item", 0).output == 7
        with pytest.raises(embag.Error, match=r"^on purpose$") as caught:
            client.gather("item", 0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.code, str(copy)) == (grpc.StatusCode.DATA_LOSS, "on purpose")


def test_an_update_is_never_repeated(either_kind):
    requests = []

    def update(request, context):
        requests.append(pb.UpdateRowsRequest.FromString(request))
        context.abort(grpc.StatusCode.UNAVAILABLE, "applied, for all the caller knows")

    with (
        fake_server(ADMIN_SERVICE, UpdateRows=update) as address,
        either_kind(address, version=3) as client,
        pytest.raises(embag.UnavailableError),
    ):
        client.update_rows([embag.RowUpdate("item", [-1], erase=True)], if_revision=0)
    updates = [{"table": "item", "ids": [-1], "erase": True}]
    assert requests == [pb.UpdateRowsRequest(version=3, updates=updates, if_revision=0)]


def test_list_models_tells_of_versions_failures_and_the_shard():
    model = {
        "versions": [{"version": 2, "revision": 5, "fingerprint": "f"}],
        "failures": [{"version": 3, "message": "cut"}, {"version": 2, "delta": 6}],
        "shard": {"index": 0, "count": 4},
    }
    listed = pb.ListModelsResponse(models=[model, {"name": "whole"}]).SerializeToString()
    with fake_server(ListModels=lambda *_: listed) as address, embag.Client(address) as client:
        share, whole = client.list_models().values()
    assert share.versions == (embag.VersionInfo(2, 5, "f"),)
    assert share.failures == (embag.LoadFailure(3, None, "cut"), embag.LoadFailure(2, 6, ""))
    assert (share.shard, whole.shard) == (embag.ShardInfo(0, 4), None)


def test_more_retries_than_grpc_would_make_are_refused():
    with pytest.raises(embag.InvalidArgumentError, match="retries is 5, but must be from 0 to 4"):
        embag.Client(retries=5)


def test_an_absent_server_is_unavailable_unless_waited_for(either_kind, tmp_path):
    address = f"unix:{tmp_path}/absent"
    with either_kind(address, retries=0) as client, pytest.raises(embag.UnavailableError):
        client.list_models()
    with (
        either_kind(address, wait_for_ready=True, timeout=0.01) as client,
        pytest.raises(embag.DeadlineExceededError),
    ):
        client.list_models()


def test_a_calls_own_settings_beat_the_clients(either_kind, shop):
    with either_kind(shop.address, model="other", version=9, timeout=-1) as client:
        with pytest.raises(TimeoutError):
            client.gather("item", 0)
        with pytest.raises(embag.NotFoundError):
            client.gather("item", 0, timeout=math.inf)
        assert client.gather("item", 0, model="shop", version=0, timeout=math.inf).version == 1


def test_calls_go_to_each_replica_and_outlive_one(shop, shop_file):
    features = [Feature("item", [[1]])]
    with (
        Server(shop_file) as second,
        embag.Client(f"ipv4:{shop.address},{second.address}") as client,
    ):
        before = lookups_served(shop)
        wait_for(
            lambda: (
                client.lookup(features) and lookups_served(second) and lookups_served(shop) > before
            )
        )
        second.channel.close()
        second.stop()
        for _ in range(4):
            assert_array_equal(client.lookup(features).embeddings[0], ITEM[1:2])


@pytest.mark.parametrize(
    ("tensor", "message"),
    [
        ({"dtype": 1, "shape": [2], "data": bytes(4)}, "4 bytes for float32"),
        ({"dtype": 1, "shape": [-1, -1], "data": bytes(4)}, "4 bytes for float32"),
        ({"dtype": 99}, "data_type is 99"),
        ({}, "without a type"),
    ],
)
def test_a_reply_that_makes_no_sense_is_an_error(tensor, message):
    with (
        fake_server(Gather=lambda *_: reply(**tensor)) as address,
        embag.Client(address) as client,
        pytest.raises(embag.Error, match=message),
    ):
        client.gather("item", 0)


def test_a_closed_client_refuses_calls(either_client):
    assert either_client.is_serving()
    either_client.close()
    with pytest.raises(embag.FailedPreconditionError, match="closed"):
        either_client.is_serving()


def test_a_pickled_client_connects_by_itself(client):
    assert client.is_serving()
    with pickle.loads(pickle.dumps(client)) as copy:
        assert copy.is_serving()
    assert client.is_serving()


def test_threads_share_a_client(shop):
    with embag.Client(shop.address) as client, ThreadPoolExecutor(8) as threads:
        rows = threads.map(lambda row: client.gather("item", row).output, range(len(ITEM)))
        assert_array_equal(list(rows), ITEM)


def test_tasks_share_a_client(shop):
    async def gather_all():
        async with embag.AsyncClient(shop.address) as client:
            return await asyncio.gather(*(client.gather("item", row) for row in range(len(ITEM))))

    assert_array_equal([result.output for result in asyncio.run(gather_all())], ITEM)


def run_without_cleaning_up(coroutine):
    loop = asyncio.new_event_loop()
    try:
        return loop.run_until_complete(coroutine)
    finally:
        loop.close()


@pytest.mark.parametrize("run", [asyncio.run, run_without_cleaning_up])
def test_an_async_client_works_in_one_event_loop_after_another_and_keeps_no_socket(shop, run):
    def open_files():
        return len(os.listdir("/proc/self/fd"))

    client = embag.AsyncClient(shop.address)
    assert run(client.is_serving())
    before = open_files()
    for row in range(20):
        assert_array_equal(run(client.gather("item", row)).output, ITEM[row])
    wait_for(lambda: open_files() < before + 10)
    run(client.close())


def test_an_async_stream_works_in_one_event_loop_after_another(shop):
    stream = embag.AsyncClient(shop.address).lookup_stream()
    for row in range(3):
        result = asyncio.run(stream.lookup([Feature("item", [[row]])]))
        assert_array_equal(result.embeddings[0][0], ITEM[row])
    asyncio.run(stream.close())


def test_cancelling_a_task_cancels_its_call():
    arrived, ended = threading.Event(), threading.Event()

    def gather(_, context):
        context.add_callback(ended.set)
        arrived.set()
        ended.wait(PATIENCE_SECONDS)
        return b""

    async def cancel(address):
        async with embag.AsyncClient(address, timeout=math.inf) as client:
            task = asyncio.create_task(client.gather("item", 0))
            assert await asyncio.to_thread(arrived.wait, PATIENCE_SECONDS)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert await asyncio.to_thread(ended.wait, PATIENCE_SECONDS / 2)

    with fake_server(Gather=gather) as address:
        asyncio.run(cancel(address))
