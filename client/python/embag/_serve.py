"""Runs embag-server as a child process, for a notebook or a test."""

import atexit
import contextlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import tempfile
import threading
import time

from embag._access import File
from embag._clients import Client
from embag._errors import Error, InvalidArgumentError

_PROGRAM = "embag-server"
_POLL_SECONDS = 0.01
_STOP_SECONDS = 30.0  # The server's default --drain-seconds is 20.
_LOG_LINES_IN_ERROR = 10

# This shell script is the server's parent. Its arguments are the socket's folder and the server's
# command line, and its input is a pipe from Python. A line on the pipe stops the server gracefully.
# If the pipe closes, as it does however Python ends, the server is killed. Linux's parent-death
# signal is no substitute: it fires when the calling thread ends, and it removes no files.
_SUPERVISOR = """
folder=$1
shift
exec 3<&0
"$@" 3<&- &
server=$!
{ read -r _ && kill $server && read -r _; kill -KILL $server; } <&3 2>/dev/null &
reader=$!
wait $server
status=$?
{ kill -KILL $reader; wait; } 2>/dev/null
command -p rm -rf "$folder"
exit $status
"""


class ServerStartError(Error, RuntimeError):
    """`serve` could not find embag-server, or the server did not start serving."""


class Server:
    """A server that `serve` has started. Leaving a `with` block stops it.

    Attributes:
        address: Where the server listens, in the form that `Client` and `embag --address` take.
        client: A `Client` with default settings. For a token or TLS, make your own from `address`.
    """

    address: str
    client: Client

    def __init__(self, program: str, arguments: list[str]) -> None:
        self._lock = threading.Lock()  # Guards `_log_file` and `_final_log`, and orders stops.
        self._final_log = ""
        # A file, because a pipe would fill up. It has no name, so it cannot be left behind.
        self._log_file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed by `stop`
        folder = _make_socket_folder()
        defaults = [f"--listen=unix:{folder}/socket", "--metrics-listen=none"]
        try:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "sh", folder, program, *defaults, *arguments],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=self._log_file,
                stderr=subprocess.STDOUT,
                env={key: os.environ[key] for key in os.environ if not key.startswith("EMBAG_")},
                start_new_session=True,  # Ctrl-C and a notebook's interrupt go to a process group.
            )
        except BaseException:
            self._log_file.close()
            shutil.rmtree(folder, ignore_errors=True)
            raise
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        _running.add(self)

    @property
    def log(self) -> str:
        """The server's log so far. It can be read after `stop`, but not in a forked child."""
        with self._lock:
            return self._final_log if self._log_file.closed else self._read_log()

    def stop(self, timeout: float = _STOP_SECONDS) -> None:
        """Closes `client`, stops the server, and waits until the server has exited.

        The server is killed if its calls in flight take over `timeout` seconds. A second `stop`
        does nothing, and so does a `stop` in a forked child of the process that called `serve`.
        """
        with self._lock:
            if self._log_file.closed:
                return
            if hasattr(self, "client"):
                self.client.close()
            ignored = BrokenPipeError, subprocess.TimeoutExpired
            with contextlib.closing(self._pipe), contextlib.suppress(*ignored):
                if not self._pipe.closed and self._process.poll() is None:
                    self._pipe.write(b"\n")
                    self._process.wait(timeout)
            self._process.wait()
            self._final_log = self._read_log()
            self._log_file.close()
            _running.discard(self)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<embag.Server at {getattr(self, 'address', 'no address yet')}>"

    def _read_log(self) -> str:
        """Leaves the file's offset alone, because the server writes at that same offset."""
        descriptor = self._log_file.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def _wait_until_serving(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while not (serving := re.search(r"serving at (.+) with \d+ threads", self.log)):
            if (status := self._process.poll()) is not None:
                raise self._start_error(f"exited with status {status} before it served")
            if time.monotonic() >= deadline:
                raise self._start_error(f"was not serving after timeout={timeout} seconds")
            time.sleep(_POLL_SECONDS)
        self.address = serving[1]
        self.client = Client(self.address)

    def _start_error(self, what: str) -> ServerStartError:
        lines = self.log.splitlines()
        prefix = f"{_PROGRAM}: "  # The server begins the cause of a failed startup with this.
        causes = [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
        detail = "\n".join(causes or lines[-_LOG_LINES_IN_ERROR:])
        return ServerStartError(f"{_PROGRAM} {what}: {detail or 'it logged nothing'}")


def serve(*arguments: File, timeout: float = 600.0, program: File | None = None) -> Server:
    """Starts embag-server, and returns once it serves its models.

        with embag.serve("shop.safetensors", "--threads=2") as server:
            server.client.lookup([embag.Feature("item", [[1, 2, 3]])])

    The server runs until `stop` is called or this process ends. It listens on a Unix socket that
    only this user can reach, and serves no metrics; pass `--listen` or `--metrics-listen` to change
    that. It does not see the `EMBAG_` variables of this process.

    Args:
        arguments: The server's command line: the paths of the models, and any flags.
        timeout: Seconds that the models may take to load. May be `math.inf`.
        program: The embag-server to run. The default is the one from the `embag-server` wheel in
            this Python environment, or else the one on PATH.

    Raises:
        ServerStartError: The program is missing, or the server exited or ran out of time.
    """
    words = _check_arguments(arguments)
    server = Server(_find_program(program), words)
    try:
        server._wait_until_serving(timeout)
    except BaseException:
        server.stop(timeout=0)
        raise
    return server


def _check_arguments(arguments: tuple[File, ...]) -> list[str]:
    for argument in arguments:
        if not isinstance(argument, str | os.PathLike):
            raise InvalidArgumentError(
                f"serve got {argument!r}, but each argument must be a str or a path, "
                'as in serve("shop.safetensors", "--threads=2")'
            )
    words = [os.fspath(argument) for argument in arguments]
    if quiet := re.search(r"(?:^|\0)--log-level[=\0](warning|error)", "\0".join(words)):
        raise InvalidArgumentError(
            f"--log-level={quiet[1]} would hide the log line that serve waits for; leave the flag "
            "out, since the log goes only to Server.log"
        )
    return words


def _find_program(program: File | None) -> str:
    if program is not None:
        if found := shutil.which(program):
            return os.path.abspath(found)
        raise ServerStartError(f"program is {os.fspath(program)!r}, which is not an executable")
    # A notebook's kernel often runs without its environment's bin folder on PATH.
    for candidate in [*_programs_from_wheel(), _PROGRAM]:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise ServerStartError(
        f"{_PROGRAM} is not installed in this Python environment and is not on PATH; install the "
        "wheel that scripts/build-wheels makes (see docs/how-to/install.md), or pass program=PATH"
    )


def _programs_from_wheel() -> list[str]:
    try:
        wheel = importlib.metadata.distribution(_PROGRAM)
    except importlib.metadata.PackageNotFoundError:
        return []
    recorded = [str(file) for file in wheel.files or [] if file.name == _PROGRAM]
    # `pip install --target` puts the program in bin/, but records another path.
    return [str(wheel.locate_file(path)) for path in [f"bin/{_PROGRAM}", *recorded]]


def _make_socket_folder() -> str:
    """Makes a folder that only this user can enter."""
    parent = tempfile.gettempdir()
    # A socket's path holds at most 107 bytes, and gRPC parses the path as a URI.
    is_usable = re.fullmatch(r"[\w/.-]{1,80}", parent, re.ASCII)
    return tempfile.mkdtemp(prefix="embag-", dir=parent if is_usable else "/tmp")


def _stop_all() -> None:
    for server in list(_running):
        server.stop()


def _disown_all() -> None:
    """Makes each server look stopped in a forked child, which leaves it running for the parent."""
    for server in _running:
        server._lock = threading.Lock()  # A thread of the parent may have held it.
        server._pipe.close()  # Otherwise the server would live as long as the child.
        server._log_file.close()
        server._process.poll()  # Tells Popen that this process has no such child to warn about.
    _running.clear()


# A server keeps running when the caller drops it, as in `client = embag.serve(path).client`.
_running: set[Server] = set()
atexit.register(_stop_all)
if hasattr(os, "register_at_fork"):  # Windows has no fork.
    os.register_at_fork(after_in_child=_disown_all)
