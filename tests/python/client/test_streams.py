"""Lookups on a stream, which behave as calls of their own would."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import embag
from embag import Feature
from tests.python.client.shop import ITEM, lookups_served, row
from tests.support.cluster import hung
from tests.support.fakes import fake_server
from tests.support.server import PATIENCE_SECONDS, Server, wait_for
from tests.support.wire import pb


def answer(version):
    return pb.LookupResponse(version=version).SerializeToString()


def test_a_stream_makes_no_single_calls_and_outlives_a_failed_lookup(either_client, shop):
    with either_client.lookup_stream() as stream:
        with pytest.raises(embag.OutOfRangeError, match="is 100"):
            stream.lookup(row(100))
        before = lookups_served(shop, code="OK")
        for number in range(3):
            [rows] = stream.lookup(row(number), output_dtype="float64").embeddings
            assert_array_equal(rows[0], ITEM[number].astype("f8"), strict=True)
        assert lookups_served(shop, code="OK") == before
    with pytest.raises(embag.FailedPreconditionError, match="stream is closed"):
        stream.lookup(row(0))


def test_threads_and_tasks_each_get_their_own_answer_or_error(client, shop):
    numbers = [100 if number % 25 == 24 else number for number in range(100)]

    async def in_tasks():
        async with embag.AsyncClient(shop.address) as client, client.lookup_stream() as stream:
            lookups = (stream.lookup(row(number)) for number in numbers)
            return await asyncio.gather(*lookups, return_exceptions=True)

    with client.lookup_stream() as stream, ThreadPoolExecutor(8) as threads:
        futures = [threads.submit(stream.lookup, row(number)) for number in numbers]
        in_threads = [future.exception() or future.result() for future in futures]
    for outcomes in [in_threads, asyncio.run(in_tasks())]:
        for number, outcome in zip(numbers, outcomes, strict=True):
            if number == 100:
                assert isinstance(outcome, embag.OutOfRangeError)
            else:
                assert_array_equal(outcome.embeddings[0][0], ITEM[number])


def test_a_stream_that_the_server_ends_fails_no_lookup(either_kind):
    def answer_one(requests, context):
        next(requests)
        yield answer(1)
        next(requests, None)
        context.abort(grpc.StatusCode.UNAVAILABLE, "stopping")

    with (
        fake_server(LookupStream=answer_one, Lookup=lambda *_: answer(2)) as address,
        either_kind(address, retries=0) as client,
        client.lookup_stream() as stream,
    ):
        assert [stream.lookup(row(0)).version for _ in range(4)] == [1, 2, 1, 2]


def test_a_stream_outlives_its_replica(either_kind, shop_file, tmp_path):
    address = f"unix:{tmp_path}/socket"
    with either_kind(address, wait_for_ready=True) as client, client.lookup_stream() as stream:
        for number in range(2):
            with Server(f"--listen={address}", shop_file):
                result = stream.lookup(row(number), timeout=PATIENCE_SECONDS)
                assert_array_equal(result.embeddings[0][0], ITEM[number])


def test_a_silent_stream_times_out_and_is_replaced(either_kind):
    def silent_about_row_1(requests, _):
        for request in requests:
            if pb.LookupRequest.FromString(request).features[0].ids != [1]:
                yield answer(1)

    with (
        fake_server(LookupStream=silent_about_row_1) as address,
        either_kind(address) as client,
        client.lookup_stream() as stream,
    ):
        with pytest.raises(embag.DeadlineExceededError):
            stream.lookup(row(1), timeout=0.01)
        assert stream.lookup(row(0)).version == 1


def test_a_cancelled_lookups_reply_goes_to_no_other():
    arrived, cancelled = threading.Event(), threading.Event()

    def count(requests, _):
        for version, _request in enumerate(requests, 1):
            arrived.set()
            cancelled.wait(PATIENCE_SECONDS)
            yield answer(version)

    async def second_version(address):
        async with embag.AsyncClient(address) as client, client.lookup_stream() as stream:
            first = asyncio.create_task(stream.lookup(row(0)))
            assert await asyncio.to_thread(arrived.wait, PATIENCE_SECONDS)
            first.cancel()
            cancelled.set()
            return (await stream.lookup(row(0))).version

    with fake_server(LookupStream=count) as address:
        assert asyncio.run(second_version(address)) == 2


def test_a_dropped_stream_ends_its_threads(client):
    before = set(threading.enumerate())
    streams = [client.lookup_stream() for _ in range(3)]
    assert all(stream.lookup(row(0)) for stream in streams)
    assert set(threading.enumerate()) - before
    del streams
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_a_dropped_stream_ends_its_tasks(shop):
    async def drop():
        async with embag.AsyncClient(shop.address) as client:
            stream = client.lookup_stream()
            await stream.lookup(row(0))
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            del stream
            return (await asyncio.wait(tasks, timeout=PATIENCE_SECONDS))[1]

    assert not asyncio.run(drop())


def test_a_client_closes_although_a_hung_server_has_not_read_its_request(shop_file):
    large = [Feature("item", np.zeros((1, 1_500_000), np.int64))]
    with Server(shop_file) as server, ThreadPoolExecutor() as thread:
        client = embag.Client(server.address)
        stream = client.lookup_stream()
        stream.lookup(row(0))
        with hung(server):
            with pytest.raises(embag.DeadlineExceededError):
                stream.lookup(large, timeout=0.3)
            thread.submit(client.close).result(PATIENCE_SECONDS)
