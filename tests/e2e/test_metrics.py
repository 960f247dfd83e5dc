import subprocess

import numpy as np
import pytest

from tests.support.models import FAST_POLLS, publish, publish_delta, wait_for_model
from tests.support.server import needs_memory, refused, wait_for, write_model
from tests.support.updates import UpdatedServer, erase_rows


def test_calls_are_counted_by_method_and_status(serve, model_file):
    server = serve(model_file)
    for _ in range(3):
        server.pool("item", [0], bag_size=1)
    with refused("OUT_OF_RANGE"):
        server.pool("item", [9], bag_size=1)
    server.gather("item", [0])

    assert server.answered("Lookup") == 3
    assert server.answered("Lookup", "OUT_OF_RANGE") == 1
    assert server.answered("Gather") == 1
    assert server.metric("embag_request_duration_seconds_count", method="Lookup") == 4
    assert server.metric("embag_request_duration_seconds_sum", method="Lookup") > 0
    wait_for(lambda: server.in_flight("Lookup") == 0)


@pytest.mark.parametrize("routed", [False, True], ids=["server", "router"])
@needs_memory
def test_each_loaded_version_has_its_own_series_until_it_is_unloaded(serve, tmp_path, routed):
    folder = tmp_path / "shop"
    for version in [1, 2]:
        publish(folder, version, {"item": np.zeros((1024 * version, 4), np.float32)})
    publish_delta(folder / "1", 1, {"item.erase": [0]})
    limit = "--max-features=1"
    holder = serve(FAST_POLLS, limit, "--keep-versions=2", *["--shard=0/1"] * routed, folder)
    server = serve(FAST_POLLS, limit, f"--route={holder.address}") if routed else holder
    wait_for_model(server, loaded_versions=[1, 2])

    def of(version, name, **labels):
        return server.metric(f"embag_version_{name}", model="shop", version=str(version), **labels)

    far = {"table": "item", "ids": [2000], "bag_size": 1}
    server.lookup(far)
    server.lookup(far, version=2)
    server.gather("item", [0], version=1)
    with refused("OUT_OF_RANGE"):
        server.lookup(far, version=1)
    with refused("RESOURCE_EXHAUSTED"):
        server.lookup(far, far, model="shop", version=1)
    assert [of(v, "requests_total", code="RESOURCE_EXHAUSTED") for v in (1, 2)] == [1, 0]
    assert [of(v, "requests_total", code="OK") for v in (1, 2)] == [1, 2]
    assert [of(v, "requests_total", code="OUT_OF_RANGE") for v in (1, 2)] == [1, 0]
    assert [of(v, "request_duration_seconds_count", kind="lookup") for v in (1, 2)] == [2, 2]
    assert of(1, "request_duration_seconds_sum", kind="other") > 0
    assert [of(v, "revision") for v in (1, 2)] == [1, 0]
    assert holder.metric("embag_version_resident_bytes", version="2", device="cpu") == 2 * 16384

    publish(folder, 3, {"item": np.zeros((2048, 4), np.float32)})
    wait_for_model(server, loaded_versions=[2, 3])
    with refused("NOT_FOUND"):
        server.lookup(far, version=1)
    assert {sample.labels.get("version") for sample in server.samples()} == {None, "2", "3"}
    assert [of(v, "requests_total", code="OK") for v in (2, 3)] == [2, 0]
    assert server.metric("embag_unloaded_version_requests_total", model="shop") == 1


@needs_memory
def test_each_table_counts_its_ids_bags_missing_ids_and_bytes(serve_tables):
    server = serve_tables({"used": np.zeros((1024, 4), np.float32), "idle": np.zeros(3)})
    for _ in range(2):
        server.pool("used", [0, 1, -5, 2, 3], lengths=[4, 0, 1], on_missing="ON_MISSING_SKIP")

    def series(table):
        names = ["ids_total", "bags_total", "missing_ids_total"]
        return [server.metric(f"embag_table_{n}", model="model", table=table) for n in names]

    assert series("used") == [10, 6, 2]
    assert series("idle") == [0, 0, 0]
    assert server.metric("embag_table_resident_bytes", table="used") == 1024 * 4 * 4


@needs_memory
def test_memory_is_reported_over_all_loaded_versions(serve, tmp_path):
    for version in [1, 2]:
        publish(tmp_path / "shop", version, {"item": np.zeros((1024 * version, 4), np.float32)})
    server = serve("--keep-versions=2", tmp_path / "shop")
    assert server.metric("embag_table_resident_bytes", table="item") == 2 * 16384
    wait_for(lambda: server.metric("embag_model_loaded_versions") == 2)
    assert server.metric("embag_model_resident_bytes", model="shop", device="cpu") == 3 * 16384


def test_updated_rows_are_counted_for_each_table(tmp_path):
    model = write_model(tmp_path / "m.safetensors", {"a": np.ones((4, 2)), "b": np.ones((4, 2))})
    with UpdatedServer(tmp_path, model) as server:
        server.update(erase_rows("a", [0, 3]))
        assert [server.metric("embag_rows_updated_total", table=name) for name in "ab"] == [2, 0]


def test_names_that_a_caller_makes_up_create_no_series(serve, model_file):
    server = serve(model_file)
    before = [(sample.name, sample.labels) for sample in server.samples()]
    with refused("NOT_FOUND"):
        server.pool("made-up", [])
    with refused("NOT_FOUND"):
        server.lookup(model="made-up")
    with refused("UNAVAILABLE"):
        server.lookup(version=99)
    assert server.metric("embag_unknown_model_requests_total") == 1
    with refused("UNIMPLEMENTED"):
        server.channel.unary_unary("/embag.v1.EmbeddingService/MadeUp")(b"")
    assert [(sample.name, sample.labels) for sample in server.samples()] == before


def test_the_page_passes_promtool_also_with_an_oddly_named_table(serve_tables):
    name = 'a"b\\c\nd é{}'
    server = serve_tables({name: np.zeros(4)})
    server.pool(name, [0, 1, 2], bag_size=3)
    subprocess.run(["promtool", "check", "metrics"], input=server.scrape().encode(), check=True)
    assert server.metric("embag_table_ids_total", table=name) == 3
