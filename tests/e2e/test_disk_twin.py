"""Random calls, updates and swaps: tables on disk against the same tables in memory."""

import grpc
import numpy as np
import pytest

from tests.support.models import FAST_POLLS, publish, wait_for_model
from tests.support.server import ON_DISK
from tests.support.updates import UpdatedServer, erase_rows, set_rows
from tests.support.wire import pb

ROWS = 3000
# Few of these rows fit a block of the file evenly. Those of "wide" take several reads each.
WIDTHS = {"dense": 37, "half": 5, "keyed": 24, "q8": 21, "wide": 9000}
METADATA = {"q8.encoding": "rowwise_uint8", "dense.padding_id": "3"}
POOLINGS = [f"POOLING_{name}" for name in ["SUM", "MEAN", "MAX", "MIN", "SQRTN", "PROD"]]
REDUCTIONS = [f"REDUCTION_{name}" for name in ["SUM", "MEAN", "MAX", "SUM_SQUARE"]]


def rows_of(name):
    return 40 if name == "wide" else ROWS


def tensors(random):
    def normal(*shape):
        return random.standard_normal(shape, np.float32)

    made = {name: normal(rows_of(name), width) for name, width in WIDTHS.items()}
    codes = random.integers(0, 256, (ROWS, 21), np.uint8)
    return made | {
        "half": made["half"].astype(np.float16),
        "q8": np.hstack([codes, normal(ROWS, 2).view(np.uint8)]),
        "keyed.keys": random.permutation(ROWS),
        "keyed.default": normal(24),
        "bias": normal(ROWS),
        "cube": random.integers(-9, 9, (50, 7, 3), np.int16),
        "flags": random.integers(0, 2, (50, 7, 3)).astype(bool),
    }


class Requests:
    def __init__(self, random):
        self.random = random

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def ids(self, name, count):
        """Some are hot, and a few are missing."""
        most = self.choose([8, rows_of(name), rows_of(name), rows_of(name) + 50])
        return self.random.integers(0, most, count).tolist()

    def count(self, name):
        """The largest are streamed."""
        return self.choose([0, 1, 30, 30, 500, 1000 if name == "wide" else 70_000])

    def feature(self, name, bags):
        lengths = self.random.multinomial(self.count(name), np.ones(bags) / bags)
        feature = {"table": name, "ids": self.ids(name, lengths.sum()), "lengths": lengths}
        feature["pooling"] = self.choose(POOLINGS)
        feature["on_missing"] = self.choose(["ON_MISSING_SKIP", "ON_MISSING_DEFAULT_ROW"])
        if feature["pooling"] in POOLINGS[:2] and self.random.random() < 0.5:
            feature["weights"] = self.random.random(lengths.sum()).tolist()
        return feature

    def lookup(self):
        bags = self.choose([1, 7, 200])
        features = [self.feature(self.choose(list(WIDTHS)), bags) for _ in range(3)]
        return "Lookup", pb.LookupRequest(features=features, list_missing=True)

    def gather(self):
        name, axis = self.choose([*WIDTHS, "cube", "flags"]), self.choose([0, 0, 1, -1])
        count = self.count(name) if axis == 0 else 4
        indices = self.random.integers(-3, self.choose([3, 40]), count).tolist()
        return "Gather", pb.GatherRequest(table=name, indices=indices, axis=axis)

    def gather_nd(self):
        batch_dims, depth = self.choose([(0, 1), (0, 2), (0, 3), (1, 1), (1, 2)])
        indices = self.random.integers(-3, self.choose([3, 3, 9]), (50, 2, depth))
        return "GatherND", pb.GatherNDRequest(
            table="cube",
            indices=indices.ravel().tolist(),
            indices_shape={"dims": indices.shape},
            batch_dims=batch_dims,
        )

    def reduce(self):
        name = self.choose(list(WIDTHS))
        picked = self.choose([None, {"ids": self.ids(name, self.count(name))}])
        return "ReduceRows", pb.ReduceRowsRequest(
            table=name, reductions=REDUCTIONS, axis=self.choose([0, 1]), rows=picked
        )

    def score(self):
        name = self.choose(list(WIDTHS))
        return "Score", pb.ScoreRequest(
            table=name,
            query=[
                self.feature(name, self.choose([1, 9])) | {"pooling": "POOLING_MEAN", "weights": []}
            ],
            candidates=self.choose([None, {"ids": self.ids(name, self.count(name))}]),
            on_missing="ON_MISSING_SKIP",
            bias_table=self.choose(["", "bias"]),
            top_k=20,
        )

    def call(self):
        kinds = [self.lookup, self.lookup, self.gather, self.gather_nd, self.reduce, self.score]
        return self.choose(kinds)()

    def update(self):
        name = self.choose(list(WIDTHS))
        ids = self.random.integers(0, ROWS + 50 if name == "keyed" else rows_of(name), 20).tolist()
        if self.random.random() < 0.3:
            return erase_rows(name, ids)
        return set_rows(name, ids, self.random.standard_normal((20, WIDTHS[name]), np.float32))


def outcome(server, method, request):
    try:
        return getattr(server.stub, method)(request).SerializeToString()
    except grpc.RpcError as error:
        return error.code(), error.details()


@pytest.mark.parametrize(("seed", "cache"), [(0, "4KiB"), (1, "256KiB")])
def test_a_table_on_disk_gives_the_bits_of_one_in_memory(tmp_path, seed, cache):
    random = np.random.default_rng(seed)
    requests, shop, answered = Requests(random), tmp_path / "shop", 0
    publish(shop, 1, tensors(random), METADATA)
    for name in ["memory", "disk"]:
        (tmp_path / name).mkdir()
    with (
        UpdatedServer(tmp_path / "memory", FAST_POLLS, "--device=cpu", shop) as memory,
        UpdatedServer(
            tmp_path / "disk", FAST_POLLS, f"--row-cache-limit={cache}", shop, **ON_DISK
        ) as disk,
    ):
        assert {table.device for table in disk.models()[0].tables} == {"disk"}
        for version in [1, 2]:
            if version > 1:
                publish(shop, version, tensors(random), METADATA)
            ours, theirs = (wait_for_model(s, version=version) for s in (disk, memory))
            assert ours.fingerprint == theirs.fingerprint
            for step in range(60):
                if step > 15 and step % 2:
                    update = requests.update()
                    ours, theirs = (s.update(update, version=version) for s in (disk, memory))
                    assert ours == theirs
                method, request = requests.call()
                expected = outcome(memory, method, request)
                same = outcome(disk, method, request) == expected
                assert same, (version, step, method)
                answered += isinstance(expected, bytes)
    assert answered > 85
