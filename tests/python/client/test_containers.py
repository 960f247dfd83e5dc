"""Each library's containers, in every argument: their values arrive whole, or are refused."""

import re

import ml_dtypes
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_array_equal

import embag
from embag import RowUpdate
from tests.python.client.shop import ITEM, WORD, pool, sums

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")


def dictionary(indices, values):
    return pa.DictionaryArray.from_arrays(pa.array(indices, pa.int8()), values)


def masked_tensor(values, mask):
    return torch.masked.masked_tensor(torch.tensor(values), torch.tensor(mask))


USES_OF_INTEGERS = {
    "ids": lambda c, x: pool(c, x, bag_size=1),
    "a bag": lambda c, x: pool(c, [x]),
    "lengths": lambda c, x: pool(c, [1, 2, 3], lengths=x),
    "offsets": lambda c, x: pool(c, [1, 2, 3], offsets=x, include_last_offset=False),
    "indices": lambda c, x: c.gather("item", x).output,
    "nested indices": lambda c, x: c.gather("item", [x, x]).output,
    "coordinates": lambda c, x: c.gather_nd("item", x).output,
    "rows to reduce": lambda c, x: c.reduce_rows("item", "sum", rows=x).outputs[0],
}
USES_OF_NUMBERS = {
    "weights": lambda c, x: pool(c, [[1, 2]], weights=x),
    "a bag's weights": lambda c, x: pool(c, [[1, 2]], weights=[x]),
}
UPDATES = {
    "ids to erase": lambda c, x: c.update_rows([RowUpdate("item", x, erase=True)]),
    "rows": lambda c, x: c.update_rows([RowUpdate("float32", [1, 2], x)]),
    "a row": lambda c, x: c.update_rows([RowUpdate("user", [7], [x])]),
}


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ma.array([0, 3], mask=False),
        lambda: [np.array(0), np.uint64(3)],
        lambda: torch.tensor([0, 3], dtype=torch.int16),
        lambda: list(torch.tensor([0, 3])),
        lambda: masked_tensor([0, 3], [True, True]),
        lambda: pa.array([None, 0, 3])[1:],
        lambda: list(pa.array([0, 3])),
        lambda: pa.chunked_array([dictionary([1], [9, 0]), dictionary([0], [3])]),
        lambda: dictionary([2, 0], [3, None, 0]),
        lambda: pa.RunEndEncodedArray.from_arrays([1, 2], [0, 3]),
        lambda: pd.Series([0, 3], index=[1, 0], dtype="Int64"),
        lambda: pd.Categorical([0, 3]),
        lambda: pd.Index([0, 3], dtype="uint8[pyarrow]"),
        lambda: pl.Series([0, 3]),
    ],
)
def test_sound_integers_mean_what_a_list_means(client, make):
    for use in (USES_OF_INTEGERS | USES_OF_NUMBERS).values():
        assert_array_equal(use(client, make()), use(client, [0, 3]), strict=True)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ma.array([0, 3], mask=[False, True]),
        lambda: [0, np.ma.array(3, mask=True)],
        lambda: [0, np.ma.masked],
        lambda: [0, None],
        lambda: np.array([0, None]),
        lambda: masked_tensor([0, 3], [True, False]),
        lambda: torch.tensor([0, 3]).to_sparse(),
        lambda: torch.tensor([0, 3], device="meta"),
        lambda: pa.array([0, None]),
        lambda: list(pa.array([0, None])),
        lambda: dictionary([0, None], [0, 3]),
        lambda: dictionary([0, 1], [0, None]),
        lambda: pa.chunked_array([dictionary([0], [0]), dictionary([None], [3])]),
        lambda: pa.RunEndEncodedArray.from_arrays([1, 2], [0, None]),
        lambda: pa.array([0, 3], pa.timestamp("s")),
        lambda: np.array([0, 3], "m8[ns]"),
        lambda: list(np.array([0, 3], "m8[ns]")),
        lambda: memoryview(b"\0\3"),
        lambda: pd.Series([0, None], dtype="Int64"),
        lambda: pd.Series([0, None]),
        lambda: pd.Categorical([0, None]),
        lambda: pd.Series([0, None], dtype="int8[pyarrow]"),
        lambda: [0, pd.NA],
        lambda: pl.Series([0, None]),
    ],
)
def test_what_holds_no_number_is_refused_in_every_argument(closed, make):
    for use in (USES_OF_INTEGERS | USES_OF_NUMBERS | UPDATES).values():
        with pytest.raises(embag.InvalidArgumentError):
            use(closed, make())


@pytest.mark.parametrize(
    "make",
    [
        lambda: [False, True],
        lambda: [0, True],
        lambda: [np.False_, np.True_],
        lambda: np.array([0, True], object),
        lambda: torch.tensor([False, True]),
        lambda: list(torch.tensor([False, True])),
        lambda: pa.array([False, True]),
        lambda: pd.Series([False, True], dtype="boolean"),
        lambda: pl.Series([False, True]),
    ],
)
def test_booleans_are_weights_but_never_ids(client, closed, make):
    for use in [*USES_OF_INTEGERS.values(), UPDATES["ids to erase"]]:
        with pytest.raises(embag.InvalidArgumentError, match="flatnonzero"):
            use(closed, make())
    assert_array_equal(pool(client, [[1, 2]], weights=make()), ITEM[2:3])


@pytest.mark.parametrize(
    "weights",
    [
        np.array([0.5, -2], ml_dtypes.bfloat16),
        list(np.array([0.5, -2], ml_dtypes.bfloat16)),
        np.array([0.5, -2], ml_dtypes.float8_e4m3fn),
        torch.tensor([0.5, -2], dtype=torch.bfloat16),
        torch.tensor([0.5, -2]).to(torch.float8_e5m2),
        torch.tensor([0.5, -2], requires_grad=True),
        list(torch.tensor([0.5, -2], requires_grad=True)),
        pa.array(np.array([0.5, -2], np.float16)),
    ],
)
def test_weights_of_any_floating_point_type(client, weights):
    for use in USES_OF_NUMBERS.values():
        assert_array_equal(use(client, weights), use(client, [0.5, -2]))


@pytest.mark.parametrize(
    ("make", "bags"),
    [
        (lambda: pa.array([[9], [1, 2], [], [3]])[1:], [[1, 2], [], [3]]),
        (lambda: pa.array([[9, 9], [1, 2]], pa.list_(pa.int8(), 2))[1:], [[1, 2]]),
        (lambda: pa.table({"a": [1, 3], "b": [2, 4]}), [[1, 2], [3, 4]]),
        (lambda: torch.nested.nested_tensor([[1, 2], [3]], layout=torch.jagged), [[1, 2], [3]]),
        (lambda: pd.Series([[1, 2], [3]]), [[1, 2], [3]]),
        (lambda: pd.DataFrame({"a": [1, 3], "b": [2, 4]}), [[1, 2], [3, 4]]),
        (lambda: pl.Series([[1, 2], [3]]), [[1, 2], [3]]),
    ],
)
def test_columns_of_lists_are_bags(client, make, bags):
    assert_array_equal(pool(client, make()), sums(ITEM, bags))


@pytest.mark.parametrize(
    "make",
    [
        lambda: pa.array([[1.0], None]),
        lambda: pa.array([[1.0], [None]]),
        lambda: pa.table({"a": [1.0, None]}),
        lambda: pd.Series([[1.0], [None]], dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
        lambda: pl.Series([[1.0], [None]]),
    ],
)
def test_a_null_inside_a_column_of_lists_is_refused(closed, make):
    with pytest.raises(embag.InvalidArgumentError, match=r"null|None"):
        pool(closed, [[1], [2]], weights=make())


@pytest.mark.parametrize(
    "column",
    [
        pa.array,
        lambda keys: pa.array(keys).dictionary_encode(),
        lambda keys: pa.chunked_array([pa.array(keys).dictionary_encode()]),
        lambda keys: list(pa.array(keys)),
        lambda keys: [key and bytearray(key.encode()) for key in keys],
        lambda keys: pd.Series(keys, dtype="category"),
        lambda keys: pd.Series(keys, dtype="string"),
        lambda keys: pl.Series(keys, dtype=pl.Categorical),
    ],
)
def test_a_null_among_text_keys_never_becomes_another_key(client, column):
    assert_array_equal(pool(client, column(["naïve", "cat"]), "word", bag_size=1), WORD[[1, 0]])
    with pytest.raises(embag.InvalidArgumentError, match=r"null|None"):
        pool(client, column(["naïve", None, "cat"]), "word", bag_size=1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.gather("item", True), "indices[0] is True"),
        (lambda c: c.gather("item", np.ma.array(3, mask=True)), "masked"),
        (lambda c: c.gather("item", [np.arange(2), [1]]), "different lengths"),
        (lambda c: c.gather("item", 0, axis=True), "axis is True"),
        (lambda c: pool(c, [[1]], padding_id=False), "padding_id is False"),
        (lambda c: pool(c, [[1]], normalize="false"), "normalize is 'false'"),
        (lambda c: pool(c, [[1]], weights=[1e39]), "too large for float32"),
        (lambda c: c.update_rows([RowUpdate("item", [1], erase="no")]), "erase is 'no'"),
    ],
)
def test_a_near_miss_is_refused_by_name(closed, call, message):
    with pytest.raises(embag.InvalidArgumentError, match=re.escape(message)):
        call(closed)
