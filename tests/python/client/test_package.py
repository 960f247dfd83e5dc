"""The package as users get it."""

import shutil
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

import embag
from embag import _wire
from embag._version import __version__
from tests.support.wire import BUILD_DIR, ROOT

UV = Path(sys.executable).with_name("uv")

# Runs with the installed package first on its path, and the packages it must not need hidden.
FIRST_PROGRAM = """
import sys
sys.path.insert(0, sys.argv[1])
sys.modules.update(dict.fromkeys(["torch", "safetensors", "pyarrow", "xxhash", "tqdm"]))

# As the program's own generated code would.
from google.protobuf import descriptor_pb2, descriptor_pool
descriptor_pool.Default().Add(descriptor_pb2.FileDescriptorProto(
    name="embag/v1/lookup.proto", package="embag.v1", message_type=[{"name": "Feature"}]))

import embag
assert embag.__file__.startswith(sys.argv[1])
with embag.Client(sys.argv[2]) as client:
    print(client.lookup([embag.Feature("int8", [[2, 3]])]).embeddings[0])
try:
    import embag.torch
except ImportError as error:
    print(error)
"""


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def uv(*arguments, cwd):
    """Builds with the tests' own hatchling, so that no network is needed."""
    options = ["--offline", "--no-cache", "--no-build-isolation", "--python", sys.executable]
    return run(UV, *arguments, *options, cwd=cwd)


def built_wheel(folder):
    uv("build", "--out-dir", folder / "dist", ROOT, cwd=folder)  # By way of the sdist.
    [wheel] = (folder / "dist").glob("embag-*-py3-none-any.whl")
    return wheel


def git_url(folder):
    """A repository of the working tree, so that what git would ignore is missed."""
    repository = folder / "repository"
    shutil.copytree(ROOT / "client/python", repository / "client/python")
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, repository)
    author = ["-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=no"]
    for command in [["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Test"]]:
        run("git", *command, cwd=repository)
    return f"embag @ git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_installs_outside_the_checkout_and_works_without_torch(source, tmp_path, shop):
    site = tmp_path / "site"
    uv("pip", "install", "--no-deps", "--target", site, source(tmp_path), cwd=tmp_path)
    assert (site / "embag/py.typed").exists()
    assert (site / "bin/embag-export").exists()
    output = run(sys.executable, "-I", "-c", FIRST_PROGRAM, site, shop.address, cwd=tmp_path)
    assert output.startswith("[[5.]]\n")
    assert "pip install torch" in output


def test_the_shipped_descriptors_are_those_of_proto():
    def own_files(path):
        files = descriptor_pb2.FileDescriptorSet.FromString(path.read_bytes()).file
        return {file.name: file for file in files if file.package.startswith("embag.")}

    built, shipped = BUILD_DIR / "generated/embag.protoset", ROOT / "client/python/embag"
    assert own_files(shipped / "embag.protoset") == own_files(built), f"cp {built} {shipped}"


@pytest.mark.parametrize(
    ("names", "enum"),
    [
        (embag.Pooling, _wire.POOLING),
        (embag.OnMissing, _wire.ON_MISSING),
        (embag.Reduction, _wire.REDUCTION),
    ],
)
def test_the_typed_names_are_those_of_the_wire(names, enum):
    assert set(typing.get_args(names)) == set(enum._numbers)


def test_the_version_is_the_servers():
    assert f"project(embag VERSION {__version__} " in (ROOT / "CMakeLists.txt").read_text()
