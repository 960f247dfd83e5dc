"""The image's entrypoint, outside the image. scripts/check-image tries it inside, as its user."""

import os
import subprocess

import pytest

from tests.deploy.network import ENTRYPOINT, SERVER_ON_PATH
from tests.support.server import FREE_PORTS, PATIENCE_SECONDS, Server


def refusal(*arguments):
    env = os.environ | FREE_PORTS | SERVER_ON_PATH
    command = [ENTRYPOINT, *arguments]
    result = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS
    )
    assert result.returncode != 0
    return result.stderr


@pytest.mark.parametrize("form", ["{}", "shop={}", "--threads=1 {}", "--threads 1 {}"])
def test_a_missing_folder_is_told_how_to_mount(tmp_path, form):
    folder = tmp_path / "day=1"
    message = refusal(*form.format(folder).split())
    assert f"{folder} does not exist" in message
    assert f"-v /your/folder:{folder}:ro" in message


def test_a_folder_without_a_model_is_told_how_to_mount(tmp_path):
    (tmp_path / "model.pt").touch()
    assert f"{tmp_path} holds no model file: mount" in refusal(tmp_path)


def test_a_flags_value_is_not_taken_for_a_model(demo_model):
    assert refusal("--device", "/absent", demo_model).startswith("embag-server: --device")


@pytest.mark.parametrize("is_folder", [False, True])
def test_it_becomes_the_server_so_that_sigterm_reaches_it(demo_model, is_folder):
    path = demo_model.parent if is_folder else demo_model
    with Server(path, binary=ENTRYPOINT, env=SERVER_ON_PATH) as server:
        assert len(server.models()) == 1
