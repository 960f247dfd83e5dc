"""The model that the client's tests read, and what else they share."""

import numpy as np

from embag import Feature
from tests.support.key_text import hashes
from tests.support.wire import DTYPES

_random = np.random.default_rng(0)

ITEM = _random.standard_normal((100, 4), np.float32)
TAG = _random.standard_normal((10, 3), np.float32)
USER = _random.standard_normal((4, 2), np.float32)
USER_KEYS = [7, -5, 2**63 + 1, 2**64 - 1]
WORD = _random.standard_normal((5, 2), np.float32)
WORDS = [b"cat", "naïve".encode(), b"", b"\xff\xfe", b"cat\0"]
WORD_HASHES = hashes(WORDS).view(np.uint64)
CUBE = np.arange(24, dtype=np.int32).reshape(2, 3, 4)

TENSORS = {
    "item": ITEM,
    "tag": TAG,
    "user": USER,
    "user.keys": np.array([key % 2**64 for key in USER_KEYS], np.uint64).view(np.int64),
    "word": WORD,
    "word.keys": WORD_HASHES.view(np.int64),
    "cube": CUBE,
    "wide": np.ones((1, 2**16), np.float32),
} | {dtype.name: np.arange(6).astype(dtype) for dtype in DTYPES}
METADATA = {
    "tag.pooling": "mean",
    "tag.padding_id": "0",
    "user.pooling": "sum",
    "word.key_type": "text",
}


def sums(table, bags):
    """What "sum" gives, to the bit."""
    zeros = np.zeros(table.shape[1], table.dtype)
    return np.reshape([sum(table[list(bag)], zeros) for bag in bags], (-1, table.shape[1]))


def row(number):
    """The features of a lookup of one row of "item"."""
    return [Feature("item", [[number]])]


def pool(client, ids, table="item", **fields):
    [pooled] = client.lookup([Feature(table, ids, **fields)]).embeddings
    return pooled


def lookups_served(server, **labels):
    return sum(
        sample.value
        for sample in server.samples()
        if sample.name == "embag_requests_total"
        and ({"method": "Lookup"} | labels).items() <= sample.labels.items()
    )
