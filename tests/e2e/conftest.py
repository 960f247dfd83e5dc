import contextlib
import zlib

import numpy as np
import pytest

from tests.support.command import Command
from tests.support.server import ON_DISK, ON_GPU, Server, write_model


@pytest.fixture(scope="module", params=[{}, ON_GPU, ON_DISK], ids=["cpu", "gpu", "disk"])
def device(request):
    """Options for a Server, so that the tests that use it run once on each device."""
    return request.param


@pytest.fixture
def seed(request):
    """A fixed seed for each variant of a test, so that each device gets different random calls."""
    return zlib.crc32(request.node.name.encode())


@pytest.fixture
def serve():
    """serve(*arguments) starts a Server that stops with the test."""
    with contextlib.ExitStack() as servers:
        yield lambda *arguments, **options: servers.enter_context(Server(*arguments, **options))


@pytest.fixture
def serve_tables(serve, tmp_path):
    """serve_tables({name: array}, *flags, metadata={...}) serves them as the model "model"."""

    def start(tables, *flags, metadata=None):
        return serve(*flags, write_model(tmp_path / "model.safetensors", tables, metadata))

    return start


@pytest.fixture
def embag(tmp_path_factory):
    return Command(f"unix:{tmp_path_factory.mktemp('cli')}/s")


@pytest.fixture
def model_file(tmp_path):
    """One table, "item", whose row i is [2 i, 2 i + 1]."""
    table = np.arange(8, dtype=np.float32).reshape(4, 2)
    return write_model(tmp_path / "shop.safetensors", {"item": table})
