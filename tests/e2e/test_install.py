"""The projects in docs/examples, built outside the checkout against an installed tree."""

import shutil
import subprocess

import pytest

from tests.support.server import SANITIZED, needs_cuda
from tests.support.wire import BUILD_DIR, ROOT

pytestmark = pytest.mark.skipif(SANITIZED, reason="the examples are built without sanitizers")


def run(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run("cmake", "--install", BUILD_DIR, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def build_example(prefix, tmp_path):
    def build(name, *options):
        source = shutil.copytree(ROOT / "docs/examples" / name, tmp_path / name)
        folder = tmp_path / "build"
        run("cmake", "-GNinja", source, f"-B{folder}", f"-DCMAKE_PREFIX_PATH={prefix}", *options)
        run("cmake", "--build", folder)
        return folder / "example"

    return build


def test_the_kernels_need_no_grpc_and_print_what_the_manual_shows(build_example):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("gRPC", "Protobuf")]
    example = build_example("kernels", *hidden)
    assert "grpc" not in run("ldd", example)
    output = run(example)
    assert output.startswith("sum: OK 6 8 8 10\n")
    assert f"```\n{output}```" in (ROOT / "docs/reference/kernels.md").read_text()


def test_the_client_calls_the_installed_server(build_example, prefix, serve, model_file):
    server = serve(model_file, binary=prefix / "bin/embag-server")
    assert run(build_example("client"), server.address, "item").split() == ["2", "3", "6", "7"]


@needs_cuda
def test_a_callers_own_device_functors_build_and_say_when_there_is_no_gpu(build_example):
    example = build_example("cuda")
    result = subprocess.run(example, env={"CUDA_VISIBLE_DEVICES": ""}, capture_output=True)
    assert result.returncode == 2
    assert b"CUDA" in result.stdout
