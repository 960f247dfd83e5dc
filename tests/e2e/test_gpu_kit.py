"""The kit of scripts/gpu-check, unpacked away from the checkout and run on the simulator."""

import os
import subprocess
import sys

import pytest

from tests.support.server import SANITIZED, needs_cuda
from tests.support.wire import BUILD_DIR, ROOT

pytestmark = [needs_cuda, pytest.mark.skipif(SANITIZED, reason="the kit has no sanitizers")]
PROGRAMS = ["embag", "embag-simulated-server", "simulated_gpu_bench", "gpu_service_test"]


@pytest.fixture(scope="module")
def kit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    pack = [ROOT / "scripts/gpu/pack", folder / "kit.tar", *PROGRAMS]
    subprocess.run(pack, env=os.environ | {"EMBAG_BUILD_DIR": str(BUILD_DIR)}, check=True)
    subprocess.run(["tar", "-xf", "kit.tar"], cwd=folder, check=True)
    return folder


def rehearse(kit, **env):
    env |= {"PATH": os.environ["PATH"]}
    command = ["gpu-check/run", "--rehearse"]
    return subprocess.run(command, cwd=kit, env=env, capture_output=True, text=True)


def test_every_step_passes(kit):
    result = rehearse(kit, PYTHON=sys.executable)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "PyTorch, one call on joined tables" in result.stdout
    assert "every answer was right on: simulated GPU" in result.stdout


def test_a_step_that_fails_is_named_and_the_later_ones_still_run(kit):
    result = rehearse(kit, PYTHON="false", SIMULATED_GPU_WRONG_KERNEL="ScoreKernel")
    assert result.returncode == 1
    assert "FAILED: Every kernel, once" in result.stdout
    assert "us a call" in result.stdout  # The last step's figure.
    assert "every answer was right" not in result.stdout
