"""Child processes, and the state that they inherit."""

import contextlib
import os
import socket
import subprocess


def free_address():
    """For a program that cannot pick a port itself. Another process may take the port first."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


@contextlib.contextmanager
def running(*command, **options):
    """Yields the process, and kills it afterwards."""
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@contextlib.contextmanager
def refusing_address():
    """Yields an address at which every connection is refused: its socket does not listen."""
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound.getsockname()[1]}"
