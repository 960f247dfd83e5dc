"""Starting, health, reflection and stopping."""

import json
import os
import shutil
import signal
import socket
import subprocess

import grpc
import numpy as np
import pytest
import torch
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from tests.support.cluster import kill
from tests.support.fakes import slow_link_to
from tests.support.processes import running
from tests.support.server import (
    HEALTH_SERVICE,
    PATIENCE_SECONDS,
    SERVER,
    SERVICE,
    failure_at_start,
    refused,
    wait_for,
)
from tests.support.wire import connect, pb, stub

SERVING = pb.HealthCheckResponse.SERVING
NOT_SERVING = pb.HealthCheckResponse.NOT_SERVING
NO_DRAIN_LIMIT = "--drain-seconds=1000"  # So that a server that waits it out fails the test.


def health_of(server, name):
    return server.health.Check(pb.HealthCheckRequest(service=name), wait_for_ready=True).status


def test_list_models_explains_each_table(serve_tables):
    tables = {"b": np.zeros((3, 2), np.float16), "b.default": np.ones(2, np.float32)}
    tables["a"] = np.zeros((5, 7), np.uint8)
    metadata = {"a.encoding": "rowwise_uint4", "a.width": "5", "b.pooling": "sqrtn"}
    metadata |= {"b.padding_id": "-1", "b.on_missing": "skip"}
    [model] = serve_tables(tables, "--device=cpu", metadata=metadata).models()
    assert (model.name, model.revision) == ("model", 0)
    assert (model.version, model.loaded_versions) == (1, [1])
    assert int(model.fingerprint, 16)
    for table in model.tables:
        assert table.resident_bytes >= tables[table.name].nbytes
        table.ClearField("resident_bytes")
    a = {"shape": [5, 5], "dtype": "DATA_TYPE_FLOAT32", "encoding": "ENCODING_ROWWISE_UINT4"}
    b = {"shape": [3, 2], "dtype": "DATA_TYPE_FLOAT16", "encoding": "ENCODING_PLAIN"}
    b |= {"pooling": "POOLING_SQRTN", "padding_id": -1, "on_missing": "ON_MISSING_SKIP"}
    assert list(model.tables) == [
        pb.TableInfo(name="a", device="cpu", **a),
        pb.TableInfo(name="b", device="cpu", has_default_row=True, **b),
    ]


def test_health_knows_the_server_the_service_and_liveness(serve, model_file):
    server = serve(model_file)
    assert [health_of(server, name) for name in ["", SERVICE, "liveness"]] == [SERVING] * 3
    with refused("NOT_FOUND", '"other"'):
        health_of(server, "other")
    unknown = server.health.Watch(pb.HealthCheckRequest(service="other"))
    assert next(unknown).status == pb.HealthCheckResponse.SERVICE_UNKNOWN
    unknown.cancel()


@pytest.fixture
def loading(model_file, tmp_path):
    """A server that stays in the middle of loading until its output is read."""
    output, log = os.pipe()
    os.set_blocking(log, False)
    with pytest.raises(BlockingIOError):  # noqa: PT012 - fills the pipe
        while True:
            os.write(log, bytes(4096))
    os.set_blocking(log, True)
    address = f"unix:{tmp_path}/socket"
    flags = "--device=cpu", f"--listen={address}", "--metrics-listen=none"
    with running(SERVER, *flags, model_file, stdout=log) as process, connect(address) as channel:
        os.close(log)
        try:
            wait_for((tmp_path / "socket").exists)
            yield process, channel, lambda: os.read(output, 1 << 20)
        finally:
            os.close(output)


def test_a_loading_server_is_alive_but_not_serving(loading):
    _, channel, finish_loading = loading
    health = stub(channel, HEALTH_SERVICE)
    watch = health.Watch(pb.HealthCheckRequest(), wait_for_ready=True)
    assert next(watch).status == NOT_SERVING
    assert health.Check(pb.HealthCheckRequest(service="liveness")).status == SERVING
    with refused("UNAVAILABLE", "loading"):
        stub(channel, SERVICE).Lookup(pb.LookupRequest())
    finish_loading()
    assert next(watch).status == SERVING


def test_sigterm_while_loading_is_a_clean_exit(loading):
    process, channel, finish_loading = loading
    stub(channel, HEALTH_SERVICE).Check(pb.HealthCheckRequest(), wait_for_ready=True)
    process.terminate()
    finish_loading()
    assert process.wait(PATIENCE_SECONDS) == 0


def test_sigterm_finishes_the_calls_in_flight_and_refuses_new_ones(serve_tables):
    server = serve_tables(
        {"wide": np.ones((1, 1 << 18), np.float32)}, "--threads=2", NO_DRAIN_LIMIT
    )
    watch = server.health.Watch(pb.HealthCheckRequest())
    assert next(watch).status == SERVING
    slow = pb.LookupRequest(features=[{"table": "wide", "ids": [0] * 8000, "bag_size": 8000}])
    call = server.stub.Lookup.future(slow)
    wait_for(lambda: server.in_flight("Lookup") or call.done())

    server.process.terminate()

    assert next(watch).status == NOT_SERVING
    # Health turns first, so a few more calls may get in.
    refusal = wait_for(lambda: server.stub.Lookup.future(pb.LookupRequest()).exception())
    assert refusal.code() == grpc.StatusCode.UNAVAILABLE
    assert call.result().embeddings[0].data == np.full(1 << 18, 8000, np.float32).tobytes()
    assert server.process.wait(PATIENCE_SECONDS) == 0


def test_a_first_call_that_crosses_the_servers_goodbye_may_be_retried(serve, model_file):
    server = serve(model_file)
    host, port = server.address.split(":")

    def has_closed_its_port():
        with socket.socket() as probe:
            return probe.connect_ex((host, int(port))) != 0

    with slow_link_to((host, port)) as (address, delay), connect(address) as channel:
        stub(channel, SERVICE).ListModels(pb.ListModelsRequest())
        server.process.terminate()
        delay()
        wait_for(has_closed_its_port)
        with refused("UNAVAILABLE"):
            stub(channel, SERVICE).ListModels(pb.ListModelsRequest(), timeout=PATIENCE_SECONDS)


def test_an_endless_call_holds_up_neither_health_nor_the_exit(serve_tables):
    flags = ["--threads=1", "--device=cpu", "--drain-seconds=0.1", "--max-read-bytes=1000GiB"]
    server = serve_tables({"wide": np.ones((1, 1 << 22), np.uint8)}, *flags)
    rows = {"ids": [0] * 200_000}
    call = server.stub.ReduceRows.future(
        pb.ReduceRowsRequest(table="wide", reductions=[5] * 8, rows=rows)
    )
    wait_for(lambda: server.in_flight("ReduceRows"))

    assert server.health.Check(pb.HealthCheckRequest(), timeout=PATIENCE_SECONDS).status == SERVING
    server.process.terminate()

    assert server.process.wait(PATIENCE_SECONDS) == 0
    assert call.exception().code().name == "UNAVAILABLE"


def test_the_shutdown_delay_keeps_serving_while_health_says_not_to_come(serve, model_file):
    server = serve("--shutdown-delay-seconds=1000", "--health-listen=127.0.0.1:0", model_file)
    with connect(server.wait_for_log(r"health at (\S+)")[1]) as probes:
        watch = stub(probes, HEALTH_SERVICE).Watch(pb.HealthCheckRequest())
        assert next(watch).status == SERVING
        server.process.terminate()
        assert next(watch).status == NOT_SERVING
    assert health_of(server, "") == NOT_SERVING
    assert server.pool("item", [3], bag_size=1).tolist() == [[6, 7]]
    kill(server)


def test_old_connections_are_replaced_and_no_call_fails(serve, model_file):
    server = serve("--max-connection-age-seconds=0.1", "--shutdown-delay-seconds=0.1", model_file)
    states = []
    server.channel.subscribe(states.append)

    def replaced_twice():
        for call in [server.stub.Lookup.future(pb.LookupRequest()) for _ in range(20)]:
            call.result()
        return states.count(grpc.ChannelConnectivity.READY) > 2

    wait_for(replaced_twice)
    server.channel.unsubscribe(states.append)


def test_sigint_is_a_clean_exit_too(serve, model_file):
    server = serve(NO_DRAIN_LIMIT, model_file)
    server.models()  # Leaves an idle connection open.
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(PATIENCE_SECONDS) == 0


def test_reflection_describes_both_services(serve, model_file):
    reflection = ProtoReflectionDescriptorDatabase(serve(model_file).channel)
    for service in [SERVICE, HEALTH_SERVICE]:
        assert service in reflection.get_services()
        [described] = reflection.FindFileContainingSymbol(service).service
        assert service.endswith(described.name)


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not installed")
def test_grpcurl_needs_no_proto_files(serve, model_file):
    server = serve(model_file)

    def call(method, request):
        command = ["grpcurl", "-plaintext", "-d", json.dumps(request), server.address, method]
        return json.loads(subprocess.check_output(command))

    assert call("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
    reply = call(f"{SERVICE}/Lookup", {"features": [{"table": "item", "ids": [1], "bag_size": 1}]})
    two_and_three = {"dtype": "DATA_TYPE_FLOAT32", "shape": ["1", "2"], "data": "AAAAQAAAQEA="}
    assert reply["embeddings"] == [two_and_three]


@pytest.mark.parametrize("flag", ["--listen", "--metrics-listen", "--health-listen"])
def test_a_port_in_use_is_an_error_even_if_its_owner_would_share(model_file, flag):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as owner:
        message = failure_at_start(f"{flag}=127.0.0.1:{owner.getsockname()[1]}", model_file)
    assert flag in message
    assert "already in use" in message


def test_a_unix_socket_is_taken_over_only_from_a_dead_server(serve, model_file, tmp_path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{tmp_path}/socket")
    server = serve(f"--listen=unix:{tmp_path}/socket", model_file)
    assert "already in use" in failure_at_start(f"--listen=unix:{tmp_path}/socket", model_file)
    assert server.models()[0].name == "shop"


@pytest.mark.parametrize(
    "flag",
    [
        "--listen=50051",
        "--listen=127.0.0.1:70000",
        "--listen=unix:/no/such/folder/socket",
        "--metrics-listen=127.0.0.1:http",
        "--threads=0",
        "--threads=010",
        "--threads=two\nlines",
        "--device=tpu",
        "--drain-seconds=nan",
        "--max-reply-bytes=4GiB",
        "--max-request-bytes=-1",
        "--no-such-flag",
    ],
)
def test_a_bad_flag_is_named(model_file, flag):
    assert flag.partition("=")[0] in failure_at_start(flag, model_file)


def test_a_mistyped_flag_gets_the_right_one_suggested(model_file):
    for typed in ["--thread", "--thraeds=2", "-threads"]:
        assert "did you mean --threads?" in failure_at_start(typed, "2", model_file)
    assert "no flag --colour; see --help" in failure_at_start("--colour")


def test_a_checkpoint_is_pointed_to_the_exporter(tmp_path):
    torch.save({"item.weight": torch.ones(2, 2)}, tmp_path / "ck.pt")
    assert "embag-export" in failure_at_start(tmp_path / "ck.pt")


def test_the_queue_grows_with_the_threads_unless_it_is_set(serve, model_file):
    assert "thread groups: 3; queue limit: 2560 calls;" in serve("--threads=10", model_file).log
    assert "queue limit: 7 calls;" in serve("--threads=10", "--max-queued-calls=7", model_file).log


def test_flags_are_read_from_the_environment_too(serve, model_file):
    env = {"EMBAG_THREADS": "5", "EMBAG_MAX_REPLY_BYTES": "1KiB"}
    server = serve(model_file, env=env)
    assert "with 5 threads" in server.log
    with refused("RESOURCE_EXHAUSTED", "limit of 1024"):
        server.pool("item", [], lengths=[0] * 129)
    assert "with 3 threads" in serve("--threads=3", model_file, env=env).log
    assert "--threads" in failure_at_start(model_file, env={"EMBAG_THREADS": "many"})
    assert "--shard" in failure_at_start(model_file, env={"EMBAG_SHARD": "2/2"})
    assert "--device" in failure_at_start(model_file, env={"EMBAG_DEVICE": "cdua"})


def test_cuda_without_a_gpu_is_an_error(model_file):
    assert "CUDA" in failure_at_start("--device=cuda", model_file, env={"CUDA_VISIBLE_DEVICES": ""})


def test_a_bad_model_is_named_with_the_cause(model_file, tmp_path):
    assert "absent.npy" in failure_at_start(tmp_path / "absent.npy")
    assert "--max-header-bytes" in failure_at_start("--max-header-bytes=10", model_file)
    assert "--max-rank" in failure_at_start("--max-rank=1", model_file)
    model_file.write_bytes(model_file.read_bytes()[:-1])
    message = failure_at_start(model_file)
    assert model_file.name in message
    assert "truncated" in message
