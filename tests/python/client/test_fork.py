"""A fork leaves the parent as it was. The child works, or is told at once why it cannot."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.support.fakes import fake_server
from tests.support.server import PATIENCE_SECONDS
from tests.support.wire import ROOT, pb


@contextlib.contextmanager
def started(program, address, **env):
    path = os.pathsep.join([str(ROOT / "client/python"), os.environ.get("PYTHONPATH", "")])
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("forks.py"), program, address],
        env=os.environ | {"PYTHONPATH": path} | env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process
            assert process.wait(PATIENCE_SECONDS) == 0
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # With any child that hangs.


def outcomes(program, address, **env):
    with started(program, address, **env) as process:
        return process.communicate(timeout=PATIENCE_SECONDS)[0].splitlines()


@pytest.mark.parametrize(
    ("program", "children"),
    [
        ("both_sides", 4),
        ("busy_threads", 3),
        ("merging_threads", 2),
        ("after_asyncio_run", 1),
        ("slow_poller", 1),
    ],
)
def test_parent_and_children_each_get_their_own_rows(shop, program, children):
    assert outcomes(program, shop.address) == ["works"] * children


def test_grpcs_own_fork_handlers_do_not_get_in_the_way(shop):
    assert outcomes("both_sides", shop.address, GRPC_ENABLE_FORK_SUPPORT="1") == ["works"] * 4


def test_a_child_forked_beside_an_open_async_client_is_told_the_way_out(shop):
    same_client, new_client = outcomes("open_async_client", shop.address)
    assert same_client == new_client
    assert "AsyncClient" in same_client
    assert '"spawn"' in same_client


def test_without_grpcs_fork_support_only_a_child_forked_before_any_call_works(shop):
    before, after = outcomes("one_call", shop.address, GRPC_ENABLE_FORK_SUPPORT="0")
    assert before == "works"
    assert "GRPC_ENABLE_FORK_SUPPORT" in after


def test_a_call_that_outlasts_the_fork_finishes_in_the_parent():
    arrived, forked = threading.Event(), threading.Event()

    def lookup(*_):
        arrived.set()
        forked.wait(PATIENCE_SECONDS)
        return pb.LookupResponse(version=7).SerializeToString()

    with fake_server(Lookup=lookup) as address, started("long_call", address) as process:
        assert arrived.wait(PATIENCE_SECONDS)
        print(file=process.stdin, flush=True)
        assert "another thread was in a gRPC call" in process.stdout.readline()
        assert process.stdout.readline() == "forked\n"
        forked.set()
