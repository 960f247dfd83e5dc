"""Gather, GatherND and ReduceRows over the wire, against numpy."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.server import Server, write_model
from tests.support.wire import DTYPES, pb, to_array

CUBE = np.arange(60).reshape(3, 4, 5) % 11


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    tables = {dtype.name: CUBE.astype(dtype) for dtype in DTYPES}
    tables |= {"empty": np.zeros((2, 0), np.float32), "huge": np.array([2**63 - 1, 1])}
    path = tmp_path_factory.mktemp("tensor_ops") / "cubes.safetensors"
    with Server(write_model(path, tables), **device) as server:
        yield server


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_gather_takes_slices_in_the_stored_type(server, dtype):
    for axis, indices in product([0, 1, -1], [-1, [], [[2, 0], [-3, 2]]]):
        expected = np.take(CUBE.astype(dtype), np.array(indices, int), axis)
        assert_array_equal(server.gather(dtype.name, indices, axis=axis), expected, strict=True)


def test_indices_without_a_shape_are_a_flat_list(server):
    gathered = server.stub.Gather(pb.GatherRequest(table="int64", indices=[2]))
    assert_array_equal(to_array(gathered.output), CUBE[[2]], strict=True)
    element = server.stub.GatherND(pb.GatherNDRequest(table="int64", indices=[2, 1]))
    assert_array_equal(to_array(element.output), CUBE[2, 1], strict=True)
    assert gathered.version == element.version == 1


def test_gather_nd_pairs_batch_dimensions(server):
    gathered = server.gather_nd("int64", [[1], [-1], [0]], batch_dims=1)
    assert_array_equal(gathered, CUBE[[0, 1, 2], [1, -1, 0]], strict=True)


@pytest.mark.parametrize(
    ("dtype", "sums_in", "means_in"),
    [
        ("float16", "f4", "f4"),
        ("float64", "f8", "f8"),
        ("int8", "i8", "f8"),
        ("uint16", "u8", "f8"),
    ],
)
@pytest.mark.parametrize("axis", [None, 0, -2])
def test_reductions_answer_in_the_widened_type(server, dtype, sums_in, means_in, axis):
    along = -1 if axis is None else axis
    expected = {
        "sum": CUBE.sum(along).astype(sums_in),
        "mean": CUBE.mean(along).astype(means_in),
        "max": CUBE.max(along).astype(sums_in),
        "min": CUBE.min(along).astype(sums_in),
        "prod": CUBE.prod(along).astype(sums_in),
        "l1": CUBE.sum(along).astype(sums_in),
        "l2": np.linalg.norm(CUBE, axis=along).astype(means_in),
        "sum_square": (CUBE**2).sum(along).astype(sums_in),
    }
    outputs = server.reduce(dtype, *expected, axis=axis)
    for output, values in zip(outputs, expected.values(), strict=True):
        assert_allclose(output, values, rtol=1e-6, strict=True)


@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("ids", [[2, 0, 2], []], ids=str)
def test_picked_rows_are_reduced_as_if_stacked(server, axis, ids):
    [sums] = server.reduce("int32", "sum", axis=axis, rows={"ids": ids})
    assert_array_equal(sums, CUBE[np.array(ids, int)].sum(axis), strict=True)


def test_reductions_over_nothing_give_their_identities(server):
    outputs = server.reduce("empty", "sum", "prod", "max", "min", "mean")
    assert_array_equal([output[0] for output in outputs], [0, 1, -np.inf, np.inf, np.nan])


def test_integer_sums_wrap(server):
    assert server.reduce("huge", "sum")[0].item() == -(2**63)


def test_replies_are_well_formed_where_a_length_gains_a_byte(server):
    for count in [*range(40), *range(2040, 2052)]:
        assert server.gather("huge", [1] * count).tolist() == [1] * count
        sums = server.reduce("float64", "sum", "max", "l1", rows={"ids": [0] * count})
        assert [output.shape for output in sums] == [(count, 4)] * 3
