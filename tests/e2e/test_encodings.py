"""Small lookups in the usual encoding take a shortcut past protobuf, which must change nothing."""

import random

import grpc
import numpy as np

from tests.support.server import SERVICE
from tests.support.wire import pb

# `version: 0`, with a tag of two bytes where one would do. Only protobuf reads that.
UNUSUAL = b"\x90\x00\x00"
FEATURES = [
    {"table": "item", "ids": [3, 1, -1], "lengths": [2, 1], "padding_id": -1, "normalize": True},
    {
        "table": "item",
        "ids": [0, 9],
        "bag_size": 1,
        "weights": [2, 3],
        "on_missing": 3,
        "pooling": 2,
    },
    {"table": "item", "ids": [2], "bag_size": 1, "shared": True},
    {"table": "word", "keys": [b"a", b""], "bag_size": 1},
    {"table": "word", "ids": [7, 8], "bag_size": 1, "ids_are_hashed_keys": True},
]


def test_a_request_means_the_same_on_either_path_however_it_is_damaged(serve_tables):
    rows = np.arange(8, dtype=np.float32).reshape(4, 2)
    tables = {"item": rows, "word": rows, "word.keys": np.arange(5, 9)}
    flags = ["--max-features=5", "--max-keys=3", "--max-reply-bytes=1MB"]
    server = serve_tables(tables, *flags, metadata={"word.key_type": "text"})
    lookup = server.channel.unary_unary(f"/{SERVICE}/Lookup")

    def outcome(request):
        try:
            return lookup(request)
        except grpc.RpcError as error:
            return error.code(), error.details()

    rng = random.Random(0)
    answered = 0
    for _ in range(400):
        features = rng.choices(FEATURES, k=rng.randint(1, 6))
        fields = {"model": "model", "version": 1, "output_dtype": 4, "concat": rng.random() < 0.7}
        request = bytearray(pb.LookupRequest(features=features, **fields).SerializeToString())
        for _ in range(rng.randint(0, 2)):
            request[rng.randrange(len(request))] ^= 1 << rng.randrange(8)
        expected = outcome(UNUSUAL + bytes(request))
        assert outcome(bytes(request)) == expected, request
        answered += isinstance(expected, bytes)
    assert 50 < answered < 350
