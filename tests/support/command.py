"""The embag command as a child process."""

import json
import os
import re
import subprocess

import numpy as np
import pytest

from tests.support.server import COMMAND, PATIENCE_SECONDS

# At a fixed rate, `embag bench` makes every call that is due, however late the machine runs it.
BRIEFLY = ("--rate=100", "--duration=0.05", "--warm-up=0")


class Command:
    """Runs embag with EMBAG_ADDRESS set. By default nothing listens there."""

    def __init__(self, address):
        self.address = address
        self.env = {}

    def start(self, *arguments, launcher=(), **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | options
        env = os.environ | {"EMBAG_ADDRESS": self.address} | self.env
        return subprocess.Popen([*launcher, COMMAND, *arguments], env=env, **options)

    def __call__(self, *arguments):
        return output_of(self.start(*arguments))

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"), parse_constant=pytest.fail)

    def array(self, *arguments):
        return array_of(self.json(*arguments)["output"])

    def error(self, *arguments, status=1, **options):
        return failure_of(self.start(*arguments, **options), status)[1]


def output_of(process):
    out, err = process.communicate(timeout=PATIENCE_SECONDS)
    assert (process.returncode, err) == (0, "")
    return out


def failure_of(process, status=1):
    """Returns what it printed, and its one line of error."""
    out, err = process.communicate(timeout=PATIENCE_SECONDS)
    assert process.returncode == status, err
    assert re.fullmatch(r"embag: .+\n", err)
    return out, err


def array_of(tensor):
    array = np.array(tensor["values"], tensor["dtype"])
    assert list(array.shape) == tensor["shape"]
    return array
