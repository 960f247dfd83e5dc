"""The compose files, as Compose itself reads them. That needs no Docker engine."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file

from tests.support.wire import ROOT

DEPLOY_DIR = ROOT / "deploy"


@pytest.fixture(scope="module")
def services():
    """services(*files, **variables) gives the services of every profile, by name."""
    for compose in ("docker compose", "docker-compose"):
        probe = subprocess.run(f"{compose} version --short", shell=True, capture_output=True)
        if probe.returncode == 0 and not probe.stdout.startswith(b"1."):
            break
    else:
        pytest.skip("Docker Compose 2 or later is not installed")

    def read(*overrides, **variables):
        files = [f"--file={DEPLOY_DIR / name}" for name in ("compose.yaml", *overrides)]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("EMBAG_")}
        command = [*compose.split(), *files, "--profile=load", "config", "--format=json"]
        return json.loads(subprocess.check_output(command, env=inherited | variables))["services"]

    return read


def as_written(name):
    return yaml.safe_load((DEPLOY_DIR / name).read_text())


def test_ports_are_on_loopback_and_images_are_pinned():
    for service in as_written("compose.yaml")["services"].values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert "build" in service or re.search(r":v?\d+\.\d+\.\d+$", service["image"])


def test_what_is_mounted_from_the_tree_exists(services):
    sharded = services("compose.shards.yaml")
    volumes = [volume for service in sharded.values() for volume in service["volumes"]]
    sources = [Path(volume["source"]) for volume in volumes if volume["type"] == "bind"]
    assert sources
    assert [source for source in sources if not source.exists()] == []


@pytest.mark.parametrize(
    ("variables", "kind", "path"),
    [({}, "volume", "/demo"), ({"EMBAG_MODEL": "/data/my shop"}, "bind", "/data/my shop")],
)
def test_one_variable_mounts_and_serves_a_model(services, variables, kind, path):
    sharded = services("compose.shards.yaml", **variables)
    for server in services(**variables)["embag"], *(sharded[f"shard-{i}"] for i in range(3)):
        [volume] = server["volumes"]
        assert (volume["type"], volume["target"], volume["read_only"]) == (kind, path, True)
        assert server["command"][-1] == path


def test_variables_pick_the_load_and_its_traffic(services):
    assert services()["requests"]["command"][-2:] == ["--batch", "16"]
    chosen = services(EMBAG_LOAD="smoke", EMBAG_TRAFFIC="--zipf 1.1")
    assert chosen["requests"]["command"][-2:] == ["--zipf", "1.1"]
    assert "--config=/config/smoke.json" in chosen["ghz"]["command"]


def test_the_gpu_override_builds_the_cuda_target_and_reserves_a_gpu(services):
    embag = services("compose.gpu.yaml")["embag"]
    assert (embag["build"]["context"], embag["build"]["target"]) == (str(ROOT), "cuda")
    [device] = embag["deploy"]["resources"]["reservations"]["devices"]
    assert device["capabilities"] == ["gpu"]


def test_the_shards_arguments_serve_the_demo_through_the_router(network, demo_model):
    services = as_written("compose.shards.yaml")["services"]
    names = [*services["embag"]["depends_on"], "embag"]
    for name in names:
        command = [
            word.replace("${EMBAG_MODEL:-/demo}", "/demo") for word in services[name]["command"]
        ]
        server = network.start(command, {"/demo": demo_model.parent})
        server.connect(server.wait_for_log(r"serving at (\S+)")[1])
        network.names[name] = [server.host]

    rows = server.pool("table_00", range(6), bag_size=1)
    np.testing.assert_array_equal(rows, load_file(demo_model)["table_00"][:6])
    [scraped] = as_written("prometheus/targets.shards.yml")
    assert set(scraped["targets"]) == {f"{name}:9464" for name in names}
