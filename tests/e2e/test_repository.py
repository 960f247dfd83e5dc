"""--model-repository: models that come and go."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.cluster import Cluster
from tests.support.models import FAST_POLLS, publish
from tests.support.server import SANITIZED, failure_at_start, refused, wait_for, write_model
from tests.support.updates import UpdatedServer, set_rows


def add(repository, name, value=1, rows=4):
    staged = write_model(repository / ".staged", {"t": np.full((rows, 2), value, np.float32)})
    return staged.rename(repository / f"{name}.safetensors")


def versions(server):
    return {model.name: model.version for model in server.models()}


def failure(server, name):
    return wait_for(
        lambda: [f.message for m in server.models() if m.name == name for f in m.failures]
    )[0]


@pytest.fixture
def repository(tmp_path):
    (tmp_path / "models").mkdir()
    return tmp_path / "models"


def test_a_model_that_does_not_load_is_listed_and_stops_nothing(
    serve, repository, model_file, embag
):
    publish(repository / "good", 3, {"t": [1.0]})
    (repository / "bad.safetensors").touch()
    (repository / os.fsdecode(b"\xff")).mkdir()
    server = serve(FAST_POLLS, f"--model-repository={repository}", model_file)
    assert versions(server) == {"good": 3, "bad": 0, "shop": 1, r"\xff": 0}
    assert server.metric("embag_model_failed_versions", model="bad") == 1
    assert "bad: not loaded\nFAILED" in embag("models", "--address", server.address)
    with refused("UNAVAILABLE", "it is empty"):
        server.gather("t", 0, model="bad")
    add(repository, "bad")
    wait_for(lambda: versions(server)["bad"] == 1)

    for name in "good", "shop":
        add(repository, name)
        assert "would both be this model" in failure(server, name)
    assert versions(server)["good"] == 3
    repository.rename(repository.with_name("unmounted"))
    server.wait_for_log("its models stay")
    assert len(versions(server)) == 4
    assert "--model-repository" in failure_at_start(f"--model-repository={repository}")


def test_a_call_in_flight_finishes_on_a_model_that_is_removed(serve, repository):
    file = add(repository, "m", rows=2_000_000)
    server = serve(FAST_POLLS, f"--model-repository={repository}")

    def call_until_gone():
        with refused("NOT_FOUND", 'no model "m"'):
            while True:
                assert server.reduce("t", "sum", model="m", axis=0)[0].tolist() == [2e6] * 2

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(call_until_gone) for _ in range(2)]
        wait_for(lambda: server.in_flight("ReduceRows"))
        file.unlink()
    for caller in callers:
        caller.result()
    server.wait_for_log("dropped version 1")


def test_200_models_come_and_go_and_leave_nothing_behind(serve, repository):
    server = serve("--poll-seconds=0.05", f"--model-repository={repository}")

    def come_and_go(names):
        files = [add(repository, name, rows=32_000) for name in names]
        wait_for(lambda: list(versions(server).values()) == [1] * len(names))
        for name in names:
            server.lookup({"table": "t", "ids": [0], "bag_size": 1}, model=name)
        assert server.metric("embag_table_ids_total", model=names[-1]) == 1
        for file in files:
            file.unlink()
        wait_for(lambda: not versions(server))

    def series():
        return {(sample.name, *sample.labels.values()) for sample in server.samples()}

    come_and_go(["first"])
    before, memory = series(), server.resident_bytes()
    come_and_go([f"m{i}" for i in range(200)])  # 51 MB
    assert series() == before
    wait_for(lambda: SANITIZED or server.resident_bytes() < memory + 20e6)


def test_a_model_that_comes_back_has_its_updates(repository, tmp_path):
    with UpdatedServer(tmp_path, FAST_POLLS, f"--model-repository={repository}") as server:
        file = add(repository, "m")
        wait_for(lambda: versions(server) == {"m": 1})
        server.update(set_rows("t", [0], np.full((1, 2), 7, np.float32)))
        renamed = file.rename(repository / "other.safetensors")
        assert 'under the name "m"' in failure(server, "other")
        renamed.rename(file)
        wait_for(lambda: versions(server) == {"m": 1})
        assert server.gather("t", 0)[0] == 7


def test_a_router_follows_the_repository_of_its_shards(serve, repository):
    bad = repository / "bad.npy"
    bad.touch()
    flag = f"--model-repository={repository}"
    with Cluster().start(flag, flag, flags=[FAST_POLLS]) as cluster:
        router = cluster.router
        assert "it is empty" in failure(router, "bad")
        bad.unlink()
        wait_for(lambda: not versions(router))
        file = add(repository, "m", 5)
        wait_for(lambda: versions(router) == {"m": 1})
        assert router.gather("t", [0, 1]).tolist() == [[5, 5]] * 2
        file.unlink()
        wait_for(lambda: not versions(router))
