import subprocess

import pytest

from tests.deploy.network import Network
from tests.support.server import COMMAND, Server


@pytest.fixture(scope="session")
def demo_model(tmp_path_factory):
    """The model that the image holds."""
    path = tmp_path_factory.mktemp("demo") / "demo.safetensors"
    subprocess.run([COMMAND, "synth", path, "--max-rows", "1000"], check=True, capture_output=True)
    return path


@pytest.fixture
def demo_server(demo_model):
    with Server(demo_model, "--device=cpu") as server:
        yield server


@pytest.fixture
def network():
    with Network() as network:
        yield network
