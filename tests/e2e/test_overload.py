"""Shedding load, and calls whose callers have gone or do not read."""

import contextlib
import queue

import grpc
import numpy as np
import pytest
from google.protobuf.unknown_fields import UnknownFieldSet

from tests.support.server import (
    ADMIN_SERVICE,
    ON_GPU,
    PATIENCE_SECONDS,
    SERVICE,
    needs_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import bearer, connect, pb, stub

MIB = 1 << 20
TABLES = {"wide": np.ones((1, MIB // 4), np.float32), "narrow": np.ones((1, 1024), np.float32)}
ONE_THREAD = ["--threads=1", "--max-read-bytes=1000000GiB"]
SMALL = pb.LookupRequest(features=[{"table": "narrow", "ids": [0], "bag_size": 1}])
ONE_MIB_REPLY = pb.LookupRequest(features=[{"table": "wide", "ids": [0], "bag_size": 1}])
GATHER = pb.GatherRequest(table="narrow", indices=[0])
# Each reads terabytes.
ENDLESS = {
    "Lookup": pb.LookupRequest(
        features=[{"table": "wide", "ids": [0] * 1_000_000, "bag_size": 4000}]
    ),
    "ReduceRows": pb.ReduceRowsRequest(table="wide", reductions=[5], rows={"ids": [0] * 4_000_000}),
}


@contextlib.contextmanager
def occupied(server, method="ReduceRows"):
    """Keeps a thread of the server busy."""
    call = getattr(server.stub, method).future(ENDLESS[method])
    wait_for(lambda: server.in_flight(method))
    yield
    assert call.cancel()


@pytest.mark.parametrize("method", ENDLESS)
@needs_memory
def test_a_cancelled_call_stops_midway_even_on_the_only_thread(serve_tables, method):
    server = serve_tables(TABLES, *ONE_THREAD)
    with occupied(server, method):
        busy_since = server.metric("process_cpu_seconds_total")
        wait_for(lambda: server.metric("process_cpu_seconds_total") > busy_since + 0.3)
    server.stub.Lookup(SMALL, timeout=PATIENCE_SECONDS)
    assert server.answered(method, "CANCELLED") == 1


def test_a_cancelled_call_stops_between_the_pieces_of_a_gpu(serve, tmp_path):
    model = write_model(tmp_path / "model.safetensors", TABLES)
    server = serve(*ONE_THREAD, "--gpu-slot-bytes=64KiB", model, **ON_GPU)
    call = server.stub.Lookup.future(
        pb.LookupRequest(features=[{"table": "narrow", "ids": [0] * 4_000_000, "bag_size": 100}])
    )
    wait_for(lambda: server.metric("embag_gpu_batch_calls_count"))
    call.cancel()
    wait_for(lambda: server.answered("Lookup", "CANCELLED"))


def test_an_expired_call_stops_midway(serve_tables):
    server = serve_tables(TABLES, *ONE_THREAD)

    def expires_on_the_server():
        with refused("DEADLINE_EXCEEDED"):
            server.stub.ReduceRows(ENDLESS["ReduceRows"], timeout=0.5)
        server.stub.Lookup(SMALL, timeout=PATIENCE_SECONDS)
        return server.metric("embag_request_duration_seconds_count", method="ReduceRows")

    wait_for(expires_on_the_server)
    assert server.answered("ReduceRows", "OK") == 0


def reasons_in(status):
    """The type, reason and domain of each detail of a google.rpc.Status."""

    def fields(message):
        return [field.data for field in UnknownFieldSet(pb.ListModelsRequest.FromString(message))]

    _code, _message, *details = fields(status)
    return [(kind, *fields(info)) for kind, info in map(fields, details)]


def test_a_full_queue_sheds_lookups_at_once_but_no_update(serve_tables, tmp_path):
    (tmp_path / "token").write_text("secret")
    flags = ["--max-queued-calls=3", f"--admin-token-file={tmp_path / 'token'}"]
    server = serve_tables(TABLES, *ONE_THREAD, *flags)
    with occupied(server):
        queued = [server.stub.Lookup.future(SMALL) for _ in range(3)]
        wait_for(lambda: server.in_flight("Lookup") == 3)
        with refused("UNAVAILABLE", "overloaded", "--max-queued-calls"):
            server.stub.Lookup(SMALL)
        shed = server.stub.Lookup.future(SMALL).exception()
        assert reasons_in(dict(shed.trailing_metadata())["grpc-status-details-bin"]) == [
            (b"type.googleapis.com/google.rpc.ErrorInfo", b"OVERLOADED", b"embag")
        ]
        with refused("FAILED_PRECONDITION", "--state-dir"):
            stub(server.channel, ADMIN_SERVICE).UpdateRows(
                pb.UpdateRowsRequest(), metadata=bearer("secret")
            )
        queued.pop().cancel()
    assert [call.result().version for call in queued] == [1, 1]
    assert server.metric("embag_shed_total", reason="queue") == 2
    wait_for(lambda: server.metric("embag_bytes_in_flight") == 0)
    assert server.metric("embag_table_ids_total", table="narrow") == 2


@needs_memory
def test_two_groups_share_one_connections_calls_and_one_bound_on_the_queue(serve_tables):
    flags = ["--threads=2", "--threads-per-group=1", "--max-queued-calls=3"]
    server = serve_tables(TABLES, *ONE_THREAD, *flags)
    with occupied(server):
        for call in [server.stub.Lookup.future(SMALL, timeout=PATIENCE_SECONDS) for _ in range(3)]:
            call.result()
        with occupied(server, "Lookup"), contextlib.ExitStack() as channels:
            wait_for(lambda: server.metric("embag_bytes_in_flight") >= 2 * 8 * 5_000_000)
            calls = []
            for _ in range(4):  # They go to both groups in turn.
                channel = connect(server.address, ("grpc.use_local_subchannel_pool", 1))
                calls.append(stub(channels.enter_context(channel), SERVICE).Gather.future(GATHER))
                wait_for(lambda: server.in_flight("Gather") == len(calls) or calls[-1].done())
            assert [call.done() for call in calls] == [False, False, False, True]
            assert "--max-queued-calls" in calls[-1].exception().details()


@needs_memory
def test_a_call_that_would_expire_in_the_queue_is_shed_on_arrival(serve_tables):
    server = serve_tables(TABLES, *ONE_THREAD)
    with occupied(server):
        patient = server.stub.Lookup.future(SMALL)
        wait_for(lambda: server.in_flight("Lookup"))

        def shed():
            error = server.stub.Lookup.future(SMALL, timeout=0.2).exception()
            return error.code().name == "UNAVAILABLE" and error.details()

        assert "deadline" in wait_for(shed)
    assert patient.result().version == 1


@contextlib.contextmanager
def never_reading(server, streams):
    """A connection whose streams each ask for a large reply, and read nothing."""
    requests = queue.SimpleQueue()
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.http2.bdp_probe", 0)]

    def ask():
        yield ONE_MIB_REPLY
        requests.get()

    def handled():
        return server.metric("embag_request_duration_seconds_count", method="LookupStream")

    expected = handled() + streams
    with connect(server.address, *options) as channel:
        calls = [stub(channel, SERVICE).LookupStream(ask()) for _ in range(streams)]
        wait_for(lambda: handled() == expected)
        yield
    for _ in calls:
        requests.put(None)


@needs_memory
def test_a_caller_that_never_reads_fills_only_part_of_the_budget(serve_tables):
    server = serve_tables(TABLES, "--max-bytes-in-flight=16MiB")
    with never_reading(server, streams=40):
        assert 8 * MIB < server.metric("embag_bytes_in_flight") < 13 * MIB
        assert server.metric("embag_shed_total", reason="memory") > 25
        server.stub.Lookup(ONE_MIB_REPLY)
    wait_for(lambda: server.metric("embag_bytes_in_flight") == 0)


@needs_memory
def test_unread_replies_give_way_once_they_are_stale(serve_tables):
    server = serve_tables(TABLES, "--max-bytes-in-flight=4MiB", "--unread-reply-seconds=0")
    with contextlib.ExitStack() as connections:
        for _ in range(3):
            connections.enter_context(never_reading(server, streams=1))
        with refused("UNAVAILABLE", "--max-bytes-in-flight"):
            server.stub.Lookup(ONE_MIB_REPLY)
        wait_for(lambda: server.in_flight("LookupStream") == 1)
        server.stub.Lookup(ONE_MIB_REPLY)
    assert server.metric("embag_shed_total", reason="unread") == 2


def test_a_call_larger_than_the_budget_is_answered_if_it_is_alone(serve_tables):
    server = serve_tables(TABLES, "--max-bytes-in-flight=1")
    assert len(server.stub.Lookup(ONE_MIB_REPLY).embeddings[0].data) == MIB


def test_a_compressed_request_is_refused_before_it_is_inflated(serve_tables):
    with refused("UNIMPLEMENTED", "gzip"):
        serve_tables(TABLES).stub.Lookup(SMALL, compression=grpc.Compression.Gzip)
