"""Every way to give ids reaches the server unchanged, or is refused."""

import array
import re
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import embag
from embag import Feature
from tests.python.client.shop import ITEM, USER, USER_KEYS, WORD, WORD_HASHES, WORDS, pool, sums

RAGGED = [[], [1, 2, 3], [], [4, 5], []]
FLAT = [1, 2, 3, 4, 5]
SQUARE = np.array([[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("ids", "fields"),
    [
        (RAGGED, {}),
        (tuple(map(tuple, RAGGED)), {}),
        ([np.array(bag) for bag in RAGGED], {}),
        (np.array([np.array(bag, "u1") for bag in RAGGED], object), {}),
        ([(), range(1, 4), [], array.array("h", [4, 5]), np.empty(0)], {}),
        ([[np.int8(id) for id in bag] for bag in RAGGED], {}),
        (FLAT, {"lengths": [0, 3, 0, 2, 0]}),
        (range(1, 6), {"lengths": np.array([0, 3, 0, 2, 0], ">u2")}),
        (FLAT, {"offsets": [0, 0, 3, 3, 5], "include_last_offset": False}),
        (FLAT, {"offsets": np.array([0, 0, 3, 3, 5, 5], "u1"), "include_last_offset": True}),
    ],
)
def test_ragged_bags_in_any_form(client, ids, fields):
    assert_array_equal(pool(client, ids, **fields), sums(ITEM, RAGGED), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "<i2", ">i2", ">i4", ">i8", "u1", ">u4", "u8", ">u8", "O"])
def test_arrays_of_any_integer_type_and_layout(client, dtype):
    ids = SQUARE.astype(dtype)
    for view in [
        ids,
        np.asfortranarray(ids),
        ids.T,
        ids[::-1, ::2],
        np.broadcast_to(ids[0], (2, 3)),
    ]:
        assert_array_equal(pool(client, view), sums(ITEM, view.tolist()))
    assert_array_equal(pool(client, ids.ravel()[::2], bag_size=1), ITEM[[1, 3, 5]])


@pytest.mark.parametrize(
    ("ids", "fields", "bags"),
    [
        ([], {}, 0),
        ([[], []], {}, 2),
        (np.empty((3, 0)), {}, 3),
        (np.empty((0, 3), int), {}, 0),
        ([], {"offsets": [], "include_last_offset": False}, 0),
        ([], {"offsets": [0], "include_last_offset": True}, 0),
        ([], {"offsets": [0], "include_last_offset": False}, 1),
        ([[]], {"weights": [[]]}, 1),
    ],
)
def test_no_ids_keep_their_batch_size(client, ids, fields, bags):
    assert_array_equal(pool(client, ids, **fields), np.zeros((bags, 4), "f4"), strict=True)


def test_random_bags_agree_in_every_form(client):
    random = np.random.default_rng(1)
    for _ in range(30):
        lengths = random.integers(0, 4, random.integers(1, 8))
        offsets = np.cumsum([0, *lengths])
        ids = random.integers(0, len(ITEM), offsets[-1])
        bags = np.split(ids, offsets[1:-1])
        forms = [
            Feature("item", bags),
            Feature("item", [bag.tolist() for bag in bags]),
            Feature("item", ids, lengths=lengths),
            Feature("item", ids, offsets=offsets, include_last_offset=True),
            Feature("item", ids, offsets=offsets[:-1], include_last_offset=False),
        ]
        assert_array_equal(client.lookup(forms).embeddings, [sums(ITEM, bags)] * len(forms))


def test_unsigned_hashes_keep_their_bits(client):
    unsigned = [key % 2**64 for key in USER_KEYS]
    for keys in [USER_KEYS, unsigned, np.array(unsigned, ">u8")]:
        assert_array_equal(pool(client, keys, "user", pooling="none", on_missing="error"), USER)
    assert_array_equal(pool(client, [[7, 2**64 - 1]], "user", padding_id=2**64 - 1), USER[:1])


@pytest.mark.parametrize(
    ("keys", "bags"),
    [
        ([WORDS], [range(5)]),
        ([["cat", "naïve"], [], [""]], [[0, 1], [], [2]]),
        ([["naïve", b"\xff\xfe"], ["cat\0"]], [[1, 3], [4]]),
        (np.array([["cat", "naïve"], ["", "cat"]]), [[0, 1], [2, 0]]),
        (np.array([[b"cat"], [b"\xff\xfe"]]), [[0], [3]]),
        (np.array([["cat"], [b"cat\0"]], object), [[0], [4]]),
        ([np.array([]), np.array(["cat"]), ["naïve"]], [[], [0], [1]]),
    ],
)
def test_text_keys_as_str_or_bytes(client, keys, bags):
    assert_array_equal(pool(client, keys, "word", on_missing="error"), sums(WORD, bags))


def test_text_keys_may_come_hashed(client):
    assert_array_equal(
        pool(client, WORD_HASHES, "word", bag_size=1, ids_are_hashed_keys=True), WORD
    )


@pytest.mark.parametrize(
    "weights", [[[2, 0.5], [-1]], [2, 0.5, -1], np.array([2, 0, 0.5, 0, -1], ">f8")[::2]]
)
def test_weights_flat_or_shaped_as_the_ids(client, weights):
    expected = [2 * ITEM[1] + 0.5 * ITEM[2], -ITEM[3]]
    assert_allclose(pool(client, [[1, 2], [3]], weights=weights), expected, rtol=1e-6)


def ends(*offsets):
    return {"offsets": offsets, "include_last_offset": True}


def starts(*offsets):
    return {"offsets": offsets, "include_last_offset": False}


@pytest.mark.parametrize(
    ("ids", "fields", "message"),
    [
        ([[1, 2.0]], {}, "ids[1] is 2.0, but must be an integer"),
        (np.ones((1, 2)), {}, "ids has the type float64"),
        (np.ones((1, 2), bool), {}, "ids has the type bool"),
        ([[1], np.ones(1)], {}, "ids[1] has the type float64"),
        ([[0, 2**64]], {}, "ids[1] is 18446744073709551616, but must be from"),
        ([[-(2**63) - 1]], {}, "ids[0] is -9223372036854775809"),
        ([[1 << 20000]], {}, "ids[0] is 20001 bits long"),
        ([[1, None]], {}, "ids[1] is None"),
        ([[1, "cat"]], {}, "ids[1] is 'cat', but must be an integer"),
        ([["cat", 1]], {}, "ids[1] is 1, but must be str or bytes"),
        ([np.array(["cat"]), [1]], {}, "both text keys and integers"),
        ([["\ud800"]], {}, "no UTF-8 form"),
        ("cat", {}, "ids is 'cat', but must be a list or an array"),
        ([["cat"], "dog"], {}, "ids[1] is 'dog', but must be a list"),
        ([[1], 2], {}, "ids[1] is 2, but must be a list"),
        ([1, [2]], {}, "ids[1] is [2], but must be an integer"),
        ([[[1]]], {}, "ids[0] is [1], but must be an integer"),
        ({1, 2}, {}, "must be a list or an array"),
        (np.ones((1, 1, 1), int), {}, "the shape (1, 1, 1)"),
        (SQUARE, {"lengths": [6]}, "both nested or 2-D ids and lengths"),
        (FLAT, {"lengths": [5], **ends(0, 5)}, "both lengths and offsets"),
        (FLAT, {"lengths": [6, -1]}, "lengths[1] is -1, but must be from 0"),
        (FLAT, {"lengths": [2**32 + 5]}, "lengths[0] is 4294967301"),
        (FLAT, {"lengths": [2.5, 2.5]}, "lengths[0] is 2.5"),
        (FLAT, {"bag_size": 0}, "bag_size is 0"),
        (FLAT, {"offsets": [0, 5]}, "offsets need include_last_offset"),
        (FLAT, ends(0, 3, 2, 5), "offsets[2] is 2, after 3; offsets must not decrease"),
        (FLAT, starts(0, 2**63 - 1, -2), "offsets[2] is -2"),
        (FLAT, {**ends(), "offsets": np.array([0, 3, 2, 5], "u4")}, "must not decrease"),
        (FLAT, ends(0, 3), "the offsets stop at 3, short of the 5 ids"),
        (FLAT, ends(0, 6), "the last offset is 6, but there are 5 ids"),
        (FLAT, starts(0, 6), "the last offset is 6"),
        (FLAT, starts(1, 3), "offsets[0] is 1, but must be 0"),
        (FLAT, starts(), "offsets is empty"),
        ([], ends(), "offsets is empty"),
        (SQUARE, {"weights": []}, "there are 0 weights for 6 ids"),
        (SQUARE, {"weights": np.ones((3, 2))}, "bags of weights differ"),
        ([1, 2], {"bag_size": 1, "weights": [[1, 2]]}, "bags of weights differ"),
        ([[1]], {"weights": ["1"]}, "weights must hold real numbers"),
        ([[1]], {"weights": np.array([1j])}, "weights has the type complex128"),
        ([[1]], {"padding_id": 0.0}, "padding_id is 0.0"),
        ([[1]], {"pooling": "avg"}, "pooling is 'avg', but must be one of sum, mean,"),
        ([[1]], {"on_missing": 2}, "on_missing is 2"),
    ],
)
def test_bad_input_is_refused_before_anything_is_sent(closed, ids, fields, message):
    pattern = r"features\[0\], table 'item': .*" + re.escape(message)
    with pytest.raises(embag.InvalidArgumentError, match=pattern):
        pool(closed, ids, **fields)


@pytest.mark.parametrize(
    "ids", [np.empty((2**40, 0), int), np.broadcast_to(1, (2**20, 2**20)), range(2**40)]
)
def test_what_no_message_could_hold_is_refused_without_a_copy(client, ids):
    with pytest.raises(embag.ResourceExhaustedError, match="1099511627776 entries"):
        pool(client, ids)


@pytest.mark.parametrize(
    "make_ids",
    [
        lambda size: np.zeros((size, 2), ">i4"),
        lambda size: [[7, 2**63 + 1]] * size,
        lambda size: [["cat", "naïve"]] * size,
        lambda size: [[b"cat"]] * size,
    ],
)
def test_no_python_runs_for_each_id_or_bag(client, make_ids):
    def lines_run(size):
        feature = Feature("user", make_ids(size))
        events = []

        def trace(frame, event, _):
            events.append(event)
            return trace if "grpc" not in frame.f_code.co_filename else None

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            client.lookup([feature])
        finally:
            sys.settrace(previous)
        return len(events)

    assert lines_run(5000) < lines_run(1) + 1000


@pytest.mark.parametrize(
    ("features", "message"),
    [
        ({"item": [[1]]}, "features[0] is 'item', but must be an embag.Feature"),
        ([("item", [[1]])], "features[0] is ('item', [[1]]), but must be an embag.Feature"),
        ([Feature([[1]], "item")], "the table must be a name"),
        ([Feature("item", np.ma.masked_equal([[1, 0]], 0))], "ids is a masked array"),
    ],
)
def test_what_is_no_feature_is_refused(client, features, message):
    with pytest.raises(embag.InvalidArgumentError, match=re.escape(message)):
        client.lookup(features)


@pytest.mark.parametrize("timeout", [None, "1"])
def test_a_timeout_must_be_a_number(shop, timeout):
    with (
        embag.Client(shop.address, timeout=timeout) as client,
        pytest.raises(embag.InvalidArgumentError, match=r"math\.inf"),
    ):
        client.list_models()
