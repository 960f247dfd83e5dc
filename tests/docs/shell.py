"""A reader's terminal: one bash process, in which commands are typed one after another."""

import contextlib
import os
import signal
import subprocess
import sys

from tests.support.server import COMMAND, DEFAULTS
from tests.support.wire import ROOT

_END = "-- exit status "
# What pip would put on the PATH, but running the checkout's sources.
_PYTHON_PROGRAMS = f"""
python() {{ "{sys.executable}" "$@"; }}
embag-export() {{ python -c 'from embag.export.cli import main; raise SystemExit(main())' "$@"; }}
"""


class Shell:
    """A context manager. Leaving it ends the shell and whatever it left in the background."""

    def __init__(self, folder, **variables):
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EMBAG_")}
        paths = {
            "PATH": f"{COMMAND.parent}:{os.environ['PATH']}",
            "PYTHONPATH": ROOT / "client/python",
        }
        self._process = subprocess.Popen(
            ["bash"],
            cwd=folder,
            env=inherited | DEFAULTS | paths | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self.run(_PYTHON_PROGRAMS)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._process, contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)

    def run(self, command):
        """Returns the exit status, and all that the command printed."""
        print(f'{command}\necho "{_END}$?"', file=self._process.stdin, flush=True)
        printed = ""
        for line in self._process.stdout:
            text, end, status = line.partition(_END)
            printed += text
            if end:
                return int(status), printed
        raise AssertionError(f"the shell ended at `{command}`: {printed}")
