"""Short of descriptors or threads, or among idle and pinging connections."""

import contextlib
import functools
import os
import resource
import socket
import subprocess
import urllib.error
import urllib.request

import numpy as np
import pytest

from tests.support.models import publish
from tests.support.server import DEFAULTS, PATIENCE_SECONDS, SANITIZED, SERVER, SERVICE, wait_for
from tests.support.wire import connect, pb, stub


def open_socket(address):
    host, _, port = address.rpartition(":")
    return socket.create_connection((host.strip("[]"), int(port)))


@contextlib.contextmanager
def idle_connections(address, count):
    with contextlib.ExitStack() as sockets:
        yield [sockets.enter_context(open_socket(address)) for _ in range(count)]


def look_up_afresh(address):
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.initial_reconnect_backoff_ms", 100)]
    with connect(address, *options) as channel:
        return stub(channel, SERVICE).Lookup(
            pb.LookupRequest(), wait_for_ready=True, timeout=PATIENCE_SECONDS
        )


def limit_descriptors(server, count):
    resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (count, 64))


def test_connections_leave_descriptors_for_loading_and_metrics_and_give_theirs_back(
    serve, tmp_path
):
    publish(tmp_path / "shop", 1, {"item": np.zeros(2)})
    server = serve("--poll-seconds=0.05", tmp_path / "shop")
    limit_descriptors(server, 64)
    with idle_connections(server.address, 100) as sockets:
        sockets[-1].settimeout(PATIENCE_SECONDS)
        assert sockets[-1].recv(1) == b""
        publish(tmp_path / "shop", 2, {"item": np.zeros(2)})
        wait_for(lambda: server.metric("embag_model_version") == 2)
    assert look_up_afresh(server.address).version == 2
    server.wait_for_log("file descriptors")


def test_the_server_accepts_again_after_it_had_no_descriptor_at_all(serve, model_file):
    server = serve(model_file)
    limit_descriptors(server, 4)
    with idle_connections(server.address, 1):
        server.wait_for_log("file descriptors|Too many open files")
    limit_descriptors(server, 64)
    assert look_up_afresh(server.address).version == 1


def test_the_soft_limit_on_descriptors_is_raised(serve, model_file):
    server = serve("--nofile=100:500", SERVER, model_file, binary="prlimit")
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE) == (500, 500)


@pytest.mark.skipif(SANITIZED, reason="sanitizers need terabytes of address space")
def test_a_thread_that_cannot_start_is_an_ordinary_failure(model_file):
    command = ["prlimit", "--as=1000000000", "--stack=8388608", SERVER, "--threads=500", model_file]
    result = subprocess.run(command, env=os.environ | DEFAULTS, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("embag-server: cannot start a thread")


def test_idle_connections_do_not_hold_up_a_scrape(serve, model_file):
    server = serve(model_file)
    with idle_connections(server.metrics_address, 50) as sockets:
        for half_sent in sockets[::2]:
            half_sent.sendall(b"GET /metrics HTTP/1.1\r\n")
        assert server.metric("embag_models_loaded") == 1
        # The scrape has not waited for any of them to time out.
        sockets[0].sendall(b"Host: x\r\n\r\n")
        assert sockets[0].recv(12) == b"HTTP/1.1 200"


def test_the_metrics_port_has_no_other_page(serve, model_file):
    with pytest.raises(urllib.error.HTTPError, match="404"):
        urllib.request.urlopen(f"http://{serve(model_file).metrics_address}/")


@functools.cache
def has_ipv6():
    with contextlib.suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6")
def test_every_port_takes_ipv6(serve, model_file):
    server = serve("--listen=[::1]:0", "--metrics-listen=[::1]:0", model_file)
    assert server.lookup().version == 1
    assert server.metrics_address.startswith("[::1]:")
    assert server.metric("embag_models_loaded") == 1


def test_a_caller_may_ping_as_often_as_it_likes(serve, model_file):
    settings, ping, goaway = 4, 6, 7

    def frame(kind, payload=b""):
        return len(payload).to_bytes(3, "big") + bytes([kind]) + bytes(5) + payload

    with open_socket(serve(model_file).address) as caller, caller.makefile("rb") as replies:
        caller.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings))
        for number in range(10):
            sent = number.to_bytes(8, "big")
            caller.sendall(frame(ping, sent))
            received = None
            while received != (ping, sent):
                header = replies.read(9)
                received = header[3], replies.read(int.from_bytes(header[:3], "big"))
                assert received[0] != goaway, received
