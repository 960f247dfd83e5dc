"""Other programs' servers, as child processes."""

import contextlib
import socket
import subprocess


def free_address():
    """For a program that cannot pick a port itself and say which."""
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
