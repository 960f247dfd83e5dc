import fcntl
import json
import os
import re
import time

import grpc
import numpy as np
import pytest

from tests.support.cluster import Cluster
from tests.support.models import FAST_POLLS, publish, publish_delta
from tests.support.processes import running
from tests.support.server import (
    ADMIN_SERVICE,
    DEFAULTS,
    PATIENCE_SECONDS,
    SERVER,
    SERVICE,
    failure_at_start,
    needs_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.updates import TOKEN, UpdatedServer, erase_rows
from tests.support.wire import connect, pb, stub

JSON = "--log-format=json"
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
GOOD = {"table": "item", "ids": [0, 1, 2], "bag_size": 3}
BAD = GOOD | {"ids": [0, 1, 987654321]}
STAGES = ["queue_ms", "decode_ms", "wait_ms", "compute_ms"]


def events(server, message, count=1):
    """The lines with this message, once there are `count`. Every line must be JSON."""

    def found():
        lines = map(json.loads, server.log.split("\n")[:-1])
        matching = [line for line in lines if line["message"] == message]
        return len(matching) >= count and matching

    return wait_for(found)


def test_a_failed_call_gives_one_line_and_a_quick_one_none(serve, model_file):
    server = serve(model_file)
    server.lookup(GOOD)
    with refused("OUT_OF_RANGE"):
        server.lookup(BAD)
    server.wait_for_log(
        r"(?m)^[\d-]+T[\d:.]+Z warning call failed method=Lookup code=OUT_OF_RANGE "
        r"peer=ipv4:127.0.0.1:\d+ model=shop version=1 ids=3 request_bytes=36 reply_bytes=0 "
        r'.* error="features\[0\], table \\"item\\": ids\[2\] is \?, but .*"$'
    )
    assert server.log.count("method=") == 1


@needs_memory
def test_a_slow_call_shows_its_sizes_and_stages(serve, model_file):
    server = serve(JSON, "--slow-call-seconds=0.000001", model_file)
    reply = server.lookup(GOOD | {"ids": [1] * 30_000})
    [line] = events(server, "slow call")
    expected = {"level": "warning", "model": "shop", "version": 1, "revision": 0, "ids": 30_000}
    assert expected.items() < line.items()
    assert line["request_bytes"] > 240_000
    assert line["reply_bytes"] == pytest.approx(reply.ByteSize(), abs=8)
    assert min(line["decode_ms"], line["compute_ms"]) > line["wait_ms"] == 0
    assert sum(line[stage] for stage in STAGES) == pytest.approx(line["total_ms"], abs=0.003)


def test_no_line_shows_an_id_a_key_or_a_token(tmp_path):
    odd = 'a"b\nc'
    tables = {odd: np.ones((1, 2)), f"{odd}.keys": [5], "item": np.ones((4, 2))}
    model = write_model(tmp_path / "m.safetensors", tables)
    keyed = {"table": odd, "bag_size": 1, "on_missing": "ON_MISSING_ERROR"}
    with UpdatedServer(tmp_path, JSON, "--log-level=debug", model) as server:
        calls = [
            lambda: server.lookup(BAD),
            lambda: server.lookup(keyed | {"ids": [-987654321]}),
            lambda: server.lookup(keyed | {"keys": [b'x" model "private \xff\\']}),
            lambda: server.lookup(keyed | {"keys": [b"private" * 99]}),
            lambda: server.gather("item", [987654321]),
            lambda: server.gather_nd("item", [[0, 987654321]]),
            lambda: server.reduce("item", "sum", rows={"ids": [987654321]}),
            lambda: server.update(erase_rows("item", [987654321])),
        ]
        for call in calls:
            with pytest.raises(grpc.RpcError, match=r"987654321|private"):
                call()
        with refused("UNAUTHENTICATED"):
            stub(server.channel, ADMIN_SERVICE).UpdateRows(
                pb.UpdateRowsRequest(),
                metadata=[("authorization", "Bearer private"), ("traceparent", "private")],
            )
        server.update({"table": odd, "keys": [b"private", b"b"], "erase": True})
        [update] = events(server, "update applied")
        assert {"level": "info", "model": "m", "revision": 1, "ids": 2}.items() < update.items()
        assert len(events(server, "call failed")) == len(calls) + 1
        assert not re.search(f"987654321|private|{TOKEN}", server.log)


def test_a_delta_gives_one_line(serve, tmp_path):
    version = publish(tmp_path / "shop", 7, {"item": np.ones((4, 2))})
    server = serve(JSON, FAST_POLLS, tmp_path / "shop")
    publish_delta(version, 1, {"item.erase": [1, 3]})
    [line] = events(server, "delta applied")
    assert {"model": "shop", "version": 7, "revision": 1, "ids": 2}.items() < line.items()
    assert line["read_ms"] > 0


def test_a_flood_of_failures_is_rationed_and_hides_no_other_kind(serve, model_file):
    server = serve(JSON, "--log-level=debug", model_file)
    start = time.monotonic()
    for version in range(2, 102):
        with refused("UNAVAILABLE"):
            server.lookup(GOOD, version=version)
    server.lookup(GOOD)
    lines = events(server, "call answered") + (failures := events(server, "call failed"))
    assert 20 <= len(failures) <= 21 + time.monotonic() - start
    assert (failures[0]["model"], failures[0]["version"]) == ("shop", 2)
    assert len(failures) + sum(line.get("skipped_lines", 0) for line in lines) == 100


@needs_memory
def test_a_router_passes_the_trace_on_and_times_its_shards(model_file):
    with Cluster() as cluster:
        cluster.start(model_file, model_file, flags=[JSON, "--log-level=debug"])
        request = pb.LookupRequest(features=[GOOD])
        cluster.router.stub.Lookup(request, metadata=[("traceparent", TRACEPARENT)])
        for server in [*cluster.replicas, cluster.router]:
            server.wait_for_log(TRACEPARENT + r".*\n")
            [line] = [line for line in events(server, "call answered") if "traceparent" in line]
            assert (line["traceparent"], line["model"]) == (TRACEPARENT, "shop")
            assert (line["wait_ms"] > 0) == (server is cluster.router)


def test_the_level_warning_leaves_out_the_rest(serve, model_file, embag):
    server = serve("--log-level=warning", f"--listen={embag.address}", model_file, wait=False)
    embag("health", "--wait=100")
    embag.error("lookup", "item", "9")
    server.wait_for_log("call failed.*\n")
    assert server.log.count("\n") == 1
    assert "debug,info,warning,error" in failure_at_start("--log-level=loud", model_file)


def test_a_log_that_nobody_reads_stops_neither_calls_nor_the_exit(model_file, embag):
    reader, writer = os.pipe()
    os.write(writer, bytes(fcntl.fcntl(writer, fcntl.F_GETPIPE_SZ)))
    command = [SERVER, "--threads=1", f"--listen={embag.address}", model_file]
    with running(*command, env=os.environ | DEFAULTS, stdout=writer) as server:
        try:
            embag("health", "--wait=100")
            with connect(embag.address) as channel:
                for _ in range(3):
                    with refused("OUT_OF_RANGE"):
                        stub(channel, SERVICE).Lookup(pb.LookupRequest(features=[BAD]))
            server.terminate()
            assert server.wait(PATIENCE_SECONDS) == 0
        finally:
            os.close(reader)
            os.close(writer)
