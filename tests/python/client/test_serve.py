"""embag.serve, with the real server."""

import concurrent.futures
import contextlib
import os
import re
import signal
import stat
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import numpy as np
import pytest

import embag
from tests.support.processes import running
from tests.support.server import SERVER, wait_for, write_model
from tests.support.wire import ROOT

FEATURES = [embag.Feature("item", [[1, 2]])]
POOLED = [[6, 8]]
PRELUDE = """
import os, signal, sys, time, embag
server = embag.serve(sys.argv[1])
def look_up():
    print(server.client.lookup([embag.Feature("item", [[1, 2]])]).embeddings[0], flush=True)
"""


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "shop.safetensors", {"item": np.arange(8.0).reshape(4, 2)})


@pytest.fixture(autouse=True)
def temporary_folder(monkeypatch, model):
    """Puts the server on PATH, and checks that each test leaves no process or file behind."""
    monkeypatch.setenv("PATH", f"{SERVER.parent}:{os.environ['PATH']}")
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("TMPDIR", folder)
        monkeypatch.setattr(tempfile, "tempdir", folder)
        yield Path(folder)
        assert not processes_of(model)
        assert not os.listdir(folder)


def processes_of(model):
    """Returns the id and the program of each server of this model, and of its supervisor."""
    found = {}
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            words = os.fsdecode(path.read_bytes()).split("\0")
            if str(model) in words and "--metrics-listen=none" in words:
                found[int(path.parent.name)] = words[0]
    return found


def server_id(model):
    [pid] = [pid for pid, program in processes_of(model).items() if program == str(SERVER)]
    return pid


def look_up(client):
    return client.lookup(FEATURES).embeddings[0].tolist()


def python(model, code):
    """A context with a Python process, in a group of its own, that calls serve and runs `code`."""
    command = sys.executable, "-W", "error::ResourceWarning", "-c", PRELUDE + code, model
    return running(
        *command,
        env=os.environ | {"PYTHONPATH": str(ROOT / "client/python")},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def test_serves_inside_a_with_block_and_stops_gracefully_after_it(model):
    with embag.serve(model) as server:
        assert look_up(server.client) == POOLED
        assert server.address in repr(server)
    assert server.log.endswith("stopping\n")
    with pytest.raises(embag.FailedPreconditionError, match="closed"):
        look_up(server.client)
    server.stop()


def test_two_servers_run_at_once_on_private_sockets_and_open_no_port(model):
    with embag.serve(model) as first, embag.serve(model) as second:
        assert first.address != second.address
        for server in first, second:
            folder = Path(server.address.removeprefix("unix:")).parent
            assert stat.S_IMODE(folder.stat().st_mode) == 0o700
            assert "metrics at" not in server.log
            with embag.Client(server.address) as client:
                assert look_up(client) == POOLED


def test_flags_override_the_defaults(model):
    flags = ["--listen", "127.0.0.1:0", "--metrics-listen=127.0.0.1:0", "--log-format=json"]
    with embag.serve(model, f"other={model}", *flags) as server:
        assert re.fullmatch(r"127\.0\.0\.1:[1-9]\d*", server.address)
        assert set(server.client.list_models()) == {"shop", "other"}
        with urllib.request.urlopen(re.search(r"http://\S+/metrics", server.log)[0]) as page:
            assert b"embag_" in page.read()


def test_the_server_does_not_see_embag_variables(model, monkeypatch):
    monkeypatch.setenv("EMBAG_READER_TOKEN_FILE", "/absent")
    monkeypatch.setenv("EMBAG_LOG_LEVEL", "error")
    with embag.serve(model) as server:
        assert look_up(server.client) == POOLED


@pytest.mark.parametrize("name", ["long" * 30, "a b?c%20"])
def test_works_when_tmpdir_cannot_hold_a_socket(name, model, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / name))
    with embag.serve(model) as server:
        assert look_up(server.client) == POOLED
    assert not Path(server.address.removeprefix("unix:")).parent.exists()


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("absent.npy", r"exited with status 1 before it served: [^\n]*absent\.npy[^\n]*$"),
        ("--thread=2", r"exited with status 2 .*did you mean --threads\?$"),
        ("--version", r"exited with status 0 before it served: embag-server \d"),
    ],
)
def test_a_failed_startup_raises_the_servers_message(argument, message, model):
    with pytest.raises(embag.ServerStartError, match=message):
        embag.serve(model, argument)


def test_a_server_that_is_not_ready_in_time_is_stopped(tmp_path):
    with pytest.raises(embag.ServerStartError, match=r"not serving after timeout=0\.2 seconds"):
        embag.serve(f"--route=unix:{tmp_path}/absent", timeout=0.2)  # It waits for its shard.
    assert not processes_of(f"--route=unix:{tmp_path}/absent")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([["--threads=2"]], r"got \[.--threads=2.\], but"),
        (["--threads", 2], "got 2, but"),
        (["--log-level=error"], "would hide the log line"),
        (["--log-level", "warning"], "would hide the log line"),
    ],
)
def test_unusable_arguments_are_refused(arguments, message, model):
    with pytest.raises(embag.InvalidArgumentError, match=message):
        embag.serve(model, *arguments)


def test_finds_the_program_by_argument_or_in_the_wheel_when_it_is_not_on_path(
    model, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(embag.ServerStartError, match=r"not installed .* scripts/build-wheels"):
        embag.serve(model)
    with pytest.raises(embag.ServerStartError, match="not an executable"):
        embag.serve(model, program=model)
    with embag.serve(model, program=SERVER) as server:
        assert look_up(server.client) == POOLED

    # What pip leaves of the wheel. scripts/check-packages tries the real one.
    record = tmp_path / "site/embag_server-1.dist-info/RECORD"
    record.parent.mkdir(parents=True)
    record.write_text("../bin/embag-server,,\n")
    (tmp_path / "bin").symlink_to(SERVER.parent)
    monkeypatch.syspath_prepend(tmp_path / "site")
    with embag.serve(model) as server:
        assert look_up(server.client) == POOLED


def test_an_unread_log_may_grow_past_the_size_of_a_pipe(model):
    names = [f"{'m' * 100}{number}={model}" for number in range(600)]
    with embag.serve(model, *names) as server:
        assert len(server.log) > 2**16


def test_the_server_outlives_the_thread_that_started_it(model):
    with concurrent.futures.ThreadPoolExecutor() as pool:
        server = pool.submit(embag.serve, model).result()
    assert look_up(server.client) == POOLED
    with concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(embag.Server.stop, [server] * 4))


def test_stop_kills_a_server_that_hangs(model):
    server = embag.serve(model)
    os.kill(server_id(model), signal.SIGSTOP)
    server.stop(timeout=0.1)


def test_a_crashed_server_is_cleaned_up_and_can_still_be_stopped(model, temporary_folder):
    with embag.serve(model):
        os.kill(server_id(model), signal.SIGKILL)
        wait_for(lambda: not processes_of(model))
        assert not os.listdir(temporary_folder)


def test_a_dropped_server_runs_until_python_exits(model):
    code = "import gc\nclient = server.client\ndel server\ngc.collect()\nprint(client.is_serving())"
    with python(model, code) as process:
        assert process.communicate()[0] == "True\n"


def test_killing_python_ends_the_server_although_a_forked_child_lives_on(model):
    code = "if os.fork() == 0: print('forked', flush=True)\nsys.stdin.read()"
    with python(model, code) as process:
        assert process.stdout.readline() == "forked\n"
        assert processes_of(model)
        process.kill()
        wait_for(lambda: not processes_of(model))


def test_killing_pythons_process_group_leaves_nothing(model):
    with python(model, "look_up()\nsys.stdin.read()") as process:
        assert process.stdout.readline() == "[[6. 8.]]\n"
        os.killpg(process.pid, signal.SIGKILL)
        wait_for(lambda: not processes_of(model))


def test_a_forked_child_can_call_the_server_but_does_not_stop_it(model):
    code = """
if os.fork() == 0:
    with server:
        look_up()
    sys.exit()
os.wait()
look_up()
"""
    with python(model, code) as process:
        assert process.communicate()[0] == "[[6. 8.]]\n" * 2


def test_an_interrupt_of_the_process_group_does_not_reach_the_server(model):
    code = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    os.killpg(0, signal.SIGINT)
    time.sleep(60)
except KeyboardInterrupt:
    look_up()
sys.stdin.read()
"""
    with python(model, code) as process:
        assert process.stdout.readline() == "[[6. 8.]]\n"
        assert os.getpgid(server_id(model)) != process.pid
        assert process.communicate()[0] == ""


def test_a_stop_that_was_interrupted_can_be_finished(model, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    server = embag.serve(model)
    with monkeypatch.context() as patch:
        patch.setattr(subprocess.Popen, "wait", interrupt)
        with pytest.raises(KeyboardInterrupt):
            server.stop()
    server.stop()
    assert "serving at" in server.log
