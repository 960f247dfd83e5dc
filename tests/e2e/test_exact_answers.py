"""Where an answer could be silently wrong, it is right or refused: alone, routed and on a GPU."""

import numpy as np
import pytest

from tests.support.cluster import serving_on
from tests.support.server import refused, write_model
from tests.support.updates import UpdatedServer, erase_rows, set_rows

A = np.array([[1, 2], [3, -4], [-5, -6], [7, 8]], np.float32)
WIDE_INTEGERS = ["int32", "uint32", "int64", "uint64"]


@pytest.fixture(scope="module", params=["cpu", "gpu", "router"])
def server(request, tmp_path_factory):
    tables = {name: np.array([[2**24 + 1], [1], [5]], name) for name in WIDE_INTEGERS}
    tables |= {"huge": np.array([[2**53 + 1]], np.int64), "a": A}
    path = tmp_path_factory.mktemp("exact") / "m.safetensors"
    write_model(path, tables, {"a.pooling": "unknown"})
    with serving_on(request.param, path) as server:
        yield server


@pytest.mark.parametrize("table", WIDE_INTEGERS)
def test_wide_integers_are_exact_in_float64(server, table):
    sums = server.pool(table, [0, 0, 1, 2], "DATA_TYPE_FLOAT64", lengths=[1, 3])
    assert sums.tolist() == [[2**24 + 1], [2**24 + 7]]


@pytest.mark.parametrize("table", WIDE_INTEGERS)
def test_integers_that_float32_would_round_are_refused(server, table):
    assert server.pool(table, [1, 2], bag_size=2).tolist() == [[6]]
    with refused("OUT_OF_RANGE", "bag 1 reaches 2^24", "set output_dtype to float64"):
        server.pool(table, [1, 0], bag_size=1)


def test_integers_that_float64_would_round_are_left_to_gather(server):
    with refused("OUT_OF_RANGE", "2^53", "use Gather"):
        server.pool("huge", [0], "DATA_TYPE_FLOAT64", bag_size=1)
    assert server.gather("huge", [0]).tolist() == [[2**53 + 1]]


def test_an_unknown_pooling_must_be_named_unless_no_bag_has_two_ids(server):
    assert [table.name for table in server.models()[0].tables if table.pooling_unknown] == ["a"]
    for bags in ({"bag_size": 2}, {"lengths": [0, 2]}):
        with refused("INVALID_ARGUMENT", 'table "a"', "set pooling"):
            server.pool("a", [0, 1], **bags)
    assert server.pool("a", [0, 1], bag_size=2, pooling="POOLING_MEAN").tolist() == [[2, -1]]
    assert server.pool("a", [0, 1], lengths=[1, 0, 1]).tolist() == [[1, 2], [0, 0], [3, -4]]


def test_an_erase_is_refused_where_ids_share_rows(tmp_path):
    path = write_model(tmp_path / "m.safetensors", {"a": A}, {"a.id_mapping": "mod"})
    with UpdatedServer(tmp_path, path) as server:
        with refused("FAILED_PRECONDITION", "id_mapping"):
            server.update(erase_rows("a", [5]))
        assert server.pool("a", [1], bag_size=1).tolist() == [[3, -4]]


@pytest.mark.parametrize(
    ("updates", "sums"),
    [
        ([set_rows("a", [30], A[:1])], [3, 3, -11, 15]),
        ([erase_rows("a", [30]), set_rows("a", [30], A[1:2])], [15, -11, -1, 3]),
        ([set_rows("a", [99], A[:1]), erase_rows("a", [99])], [15, -11, -1, 3]),
        ([erase_rows("a", [77])], [15, -11, -1, 3]),
        ([erase_rows("a", [30]), set_rows("a", [99, 5], A[:2] * 100)], [-100, 15, -11, 3, 300]),
    ],
)
def test_a_whole_keyed_table_keeps_its_order_across_a_restart(tmp_path, updates, sums):
    path = write_model(tmp_path / "m.safetensors", {"a": A, "a.keys": np.array([40, 30, 20, 10])})
    for updates_to_send in (updates, []):
        with UpdatedServer(tmp_path, path) as server:
            for update in updates_to_send:
                server.update(update)
            assert server.reduce("a", "sum")[0].tolist() == sums
