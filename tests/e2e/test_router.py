"""A router over shards answers as one whole server does."""

import grpc
import ml_dtypes
import numpy as np
import pytest

from tests.support import contents as shop
from tests.support.cluster import Cluster
from tests.support.key_text import hashes
from tests.support.models import FAST_POLLS, publish_delta, wait_for_model
from tests.support.server import (
    SERVICE,
    Server,
    measures_memory,
    needs_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import pb, stub, to_array

SHARDS = 3
LIMITS = ("--max-reply-bytes=40000", "--max-read-bytes=60000", "--max-features=6")
WORDS = [f"word {i}".encode() for i in range(12)]
POOLINGS = ["UNSPECIFIED", "SUM", "MEAN", "MAX", "MIN", "SQRTN", "PROD", "NONE", "MEAN_BY_COUNT"]
ON_MISSING = ["UNSPECIFIED", "ERROR", "SKIP", "SKIP", "DEFAULT_ROW", "DEFAULT_ROW"]
REDUCTIONS = ["SUM", "MEAN", "MAX", "MIN", "PROD", "L1", "L2", "SUM_SQUARE"]
# Their sums and products do not depend on the order, so the very bits must agree.
VALUES = [-2, -1, -0.5, 0, 0.5, 1, 2, 4]
QUANTISED = ["dense_8", "keyed_4", "dense_2"]


def make_tables():
    random = np.random.default_rng(0)

    def rows(*shape, dtype=np.float32):
        return random.choice(VALUES, shape).astype(dtype)

    tables = {
        "dense": rows(11, 5),
        "dense.default": rows(5),
        "half": rows(7, 19, dtype=np.float16),
        "brain": rows(7, 3, dtype=ml_dtypes.bfloat16),
        "double": rows(9, 2, dtype=np.float64) * 2.0**60,
        "integers": random.integers(-2, 3, (8, 3), np.int16),
        "declared": rows(10, 4),
        "unknown_pooling": np.ones((4, 2), np.float32),
        "large": np.array([[2**24 + 1, 7], [2**24 + 1, -3], [2**24 + 1, 2**53]] * 3 + [[5, 5]]),
        "mod": rows(7, 2),
        "mod_unsigned": rows(7, 2),
        "keyed": rows(9, 4),
        "keyed.keys": np.array([-(2**63), -3, -1, 0, 2, 3, 5, 8, 11]),
        "keyed.default": rows(4),
        "text": rows(8, 3),
        "text.keys": hashes(WORDS[:8]),
        "odd": np.array([[np.nan, 1], [np.inf, -np.inf], [2, np.nan], [-1, -2]], np.float32),
        "vector": rows(10),
        "two_rows": rows(2, 3),
        "one_key": rows(1, 2),
        "one_key.keys": np.array([4]),
        "no_rows": rows(0, 3),
        "no_columns": rows(5, 0),
        "cube": random.integers(0, 3, (5, 2, 3), np.uint8),
        "scalar": np.float32(3),
    }
    contents = shop.Contents(seed=0).tensors()
    return tables | {name: t for name, t in contents.items() if name.split(".")[0] in QUANTISED}


TABLES = make_tables()
NAMES = [name for name in TABLES if "." not in name and name not in ("unknown_pooling", "large")]
METADATA = shop.METADATA | {
    "declared.pooling": "mean",
    "declared.padding_id": "1",
    "declared.on_missing": "default_row",
    "unknown_pooling.pooling": "unknown",
    "mod.id_mapping": "mod",
    "mod.padding_id": "0",
    "mod_unsigned.id_mapping": "mod_unsigned",
    "keyed.key_type": "int",
    "text.key_type": "text",
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("router") / "all.safetensors", TABLES, METADATA)


@pytest.fixture(scope="module")
def whole(model):
    with Server(*LIMITS, model) as server:
        yield server


@pytest.fixture(scope="module")
def cluster(model, device):
    with Cluster() as cluster:
        yield cluster.start(*[model] * SHARDS, flags=LIMITS, **device)


def outcome(server, method, request):
    """The tensors and the other fields of the reply, or nothing and the error."""
    try:
        reply = getattr(server.stub, method)(request)
    except grpc.RpcError as error:
        return [], (error.code().name, error.details())
    field = reply.DESCRIPTOR.fields_by_number[2].name
    tensors = getattr(reply, field)
    arrays = [to_array(t) for t in ([tensors] if isinstance(tensors, pb.Tensor) else tensors)]
    reply.ClearField(field)
    return arrays, reply


def assert_same(router, whole, method, request, tolerance=0):
    """Returns the error's code, or OK."""
    (routed, rest), (expected, expected_rest) = (
        outcome(s, method, request) for s in (router, whole)
    )
    assert rest == expected_rest, request
    for ours, theirs in zip(routed, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), request
        ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        assert np.allclose(ours, theirs, tolerance, tolerance, equal_nan=True), request
    return rest[0] if isinstance(rest, tuple) else "OK"


def random_rows(random, table, count):
    known = random.random() < 0.5
    if table == "text":
        return {"keys": [WORDS[i] for i in random.integers(0, 8 if known else 12, count)]}
    ids = TABLES.get(f"{table}.keys", range(max(len(np.atleast_1d(TABLES[table])), 1)))
    return {"ids": random.choice(ids if known else [*range(-3, 13), -(2**63)], count).tolist()}


def random_feature(random, tables, batch, concat):
    table, pooling = random.choice(tables), random.choice(POOLINGS)
    shared = concat and random.random() < 0.3
    lengths = random.choice([0, 1, 1, 2, 3, 7], 1 if shared else batch)
    feature = {
        "table": table,
        "pooling": f"POOLING_{pooling}",
        "on_missing": f"ON_MISSING_{random.choice(ON_MISSING)}",
        "normalize": random.random() < 0.25,
        "shared": shared,
        "lengths": lengths.tolist(),
    }
    if random.random() < 0.3:
        lengths[:] = feature["bag_size"] = random.integers(1, 4)
        del feature["lengths"]
    if random.random() < (0.02 if pooling in ("MAX", "MIN", "PROD") else 0.5):
        feature["weights"] = random.choice([-1, 0, 0.5, 1, 2], lengths.sum()).tolist()
    if random.random() < 0.3:
        feature["padding_id"] = random.integers(-1, 4)
    return feature | random_rows(random, table, lengths.sum())


def test_any_lookup_gives_the_answer_or_the_error_of_one_server(cluster, whole, seed):
    random = np.random.default_rng(seed)
    codes = []
    for _ in range(120):
        quantised, concat = random.random(2) < (0.15, 0.3)
        tables = QUANTISED if quantised else [name for name in NAMES if name not in QUANTISED]
        batch = random.integers(0, 5)
        request = pb.LookupRequest(
            features=[random_feature(random, tables, batch, concat) for _ in range(batch % 3 + 1)],
            concat=bool(concat),
            list_missing=len(codes) % 2 == 0,
            output_dtype=1 if quantised else random.integers(0, 5),
        )
        codes.append(assert_same(cluster.router, whole, "Lookup", request, 1e-4 * quantised))
    assert codes.count("OK") > 40
    assert {"OUT_OF_RANGE", "INVALID_ARGUMENT"} < set(codes)


def test_any_gather_of_rows_gives_the_answer_or_the_error_of_one_server(cluster, whole):
    random = np.random.default_rng(2)
    codes = []
    for table in NAMES:
        for dims in [(), (0,), (6,), (2, 2)]:
            size = len(np.atleast_1d(TABLES[table]))
            indices = random.integers(-size - 1, size + 1, dims).ravel().tolist()
            axis = random.choice([0, 0, -np.ndim(TABLES[table]), 5])
            request = pb.GatherRequest(
                table=table, indices=indices, indices_shape={"dims": dims}, axis=axis
            )
            codes.append(assert_same(cluster.router, whole, "Gather", request))
    assert set(codes) == {"OK", "OUT_OF_RANGE", "INVALID_ARGUMENT", "FAILED_PRECONDITION"}


def test_any_reduction_gives_the_answer_or_the_error_of_one_server(cluster, whole):
    random = np.random.default_rng(3)
    codes = []
    for table in NAMES:
        for axis in [0, -1, 1]:
            picks = [random_rows(random, table, count) for count in (0, 2, 7)]
            for rows in picks if f"{table}.keys" in TABLES else [*picks, None]:
                names = [f"REDUCTION_{name}" for name in random.choice(REDUCTIONS, 5)]
                request = pb.ReduceRowsRequest(table=table, reductions=names, axis=axis, rows=rows)
                tolerance = 1e3 * 2.0**-52 if table in ("double", "integers") else 1e-4
                codes.append(assert_same(cluster.router, whole, "ReduceRows", request, tolerance))
    assert set(codes) == {"OK", "OUT_OF_RANGE", "INVALID_ARGUMENT"}


@pytest.mark.parametrize(
    ("code", "fields"),
    [
        ("OK", {"features": [{"table": "half", "ids": [0] * 1052, "bag_size": 1}]}),
        ("RESOURCE_EXHAUSTED", {"features": [{"table": "half", "ids": [0] * 1053, "bag_size": 1}]}),
        ("RESOURCE_EXHAUSTED", {"features": [{"table": "half", "ids": [0] * 1600, "bag_size": 8}]}),
        ("RESOURCE_EXHAUSTED", {"features": [{"table": "half"}] * 7}),
        ("INVALID_ARGUMENT", {"features": [{"table": "text", "ids": [1], "bag_size": 1}]}),
        ("INVALID_ARGUMENT", {"features": [{"table": "dense", "keys": [b"a"], "bag_size": 1}]}),
        ("OK", {"features": [{"table": "unknown_pooling", "ids": [0, 1], "bag_size": 1}]}),
        (
            "INVALID_ARGUMENT",
            {"features": [{"table": "unknown_pooling", "ids": [0, 1], "bag_size": 2}]},
        ),
        ("NOT_FOUND", {"features": [{"table": "absent"}]}),
        ("NOT_FOUND", {"model": "absent"}),
        ("UNAVAILABLE", {"version": 2}),
    ],
)
def test_limits_and_refusals_are_those_of_one_server(cluster, whole, code, fields):
    request = pb.LookupRequest(output_dtype="DATA_TYPE_FLOAT16", **fields)
    assert assert_same(cluster.router, whole, "Lookup", request) == code


def test_integers_are_as_exact_as_on_one_server(cluster, whole):
    def look_up(ids, dtype):
        feature = {"table": "large", "ids": ids, "bag_size": len(ids)}
        request = pb.LookupRequest(features=[feature], output_dtype=f"DATA_TYPE_{dtype}")
        return assert_same(cluster.router, whole, "Lookup", request)

    assert look_up([0, 1], "FLOAT64") == "OK"
    assert look_up([0, 1], "FLOAT32") == look_up([0, 2], "FLOAT64") == "OUT_OF_RANGE"
    rows = {"ids": [0, 1, 3, 4, 6, 7, 9]}
    names = ["sum", "mean", "max", "prod", "l2", "sum_square"]
    routed, expected = (
        s.reduce("large", *names, axis=0, rows=rows) for s in (cluster.router, whole)
    )
    assert [array.tolist() for array in routed] == [array.tolist() for array in expected]


def test_calls_of_many_pieces_give_the_answers_of_one_server(serve, tmp_path):
    table = np.random.default_rng(5).choice(VALUES, (50, 4096)).astype(np.float32)
    model = write_model(tmp_path / "m.safetensors", {"item": table})
    ids = np.random.default_rng(6).integers(0, 50, 1200).tolist()
    each = {"table": "item", "ids": ids, "bag_size": 4, "pooling": "POOLING_MEAN"}
    shared = {"table": "item", "ids": ids[:9], "bag_size": 9, "shared": True}
    whole = serve(model)
    with Cluster() as cluster:
        router = cluster.start(model, model).router
        request = pb.LookupRequest(features=[each, shared], concat=True)
        assert assert_same(router, whole, "Lookup", request) == "OK"
        assert np.array_equal(router.gather("item", ids), table[ids])


def test_weights_that_cancel_on_one_server_cancel_across_shards(cluster):
    # In this order 1 is lost; summed shard by shard, it would be the divisor.
    weights = [2.0**30, 1, -(2.0**30)]
    mean = cluster.router.pool("dense", [0, 1, 3], bag_size=3, weights=weights, pooling=2)
    assert not mean.any()


def test_a_stream_is_routed_call_by_call(cluster, whole):
    features = [{"table": "dense", "ids": range(n), "bag_size": n} for n in (1, 4, 11)]
    requests = [pb.LookupRequest(features=[feature]) for feature in features]
    replies = list(cluster.router.stub.LookupStream(iter(requests)))
    assert replies == [whole.stub.Lookup(request) for request in requests]


def test_the_router_lists_the_whole_model(cluster, whole):
    [routed], [expected] = cluster.router.models(), whole.models()
    shares = [shard.models()[0] for shard in cluster.replicas]
    assert [(s.shard.index, s.shard.count) for s in shares] == [(0, 3), (1, 3), (2, 3)]
    for i, table in enumerate(expected.tables):
        devices = {share.tables[i].device for share in shares}  # An empty share needs no disk.
        table.device = devices.pop() if len(devices) == 1 else "mixed"
        table.resident_bytes = sum(share.tables[i].resident_bytes for share in shares)
    assert routed == expected


def test_sampled_keys_are_different_keys_of_the_table(cluster):
    for count in (0, 5, 100):
        reply = cluster.router.stub.SampleKeys(pb.SampleKeysRequest(table="keyed", count=count))
        keys = to_array(reply.keys).tolist()
        assert len(keys) == len(set(keys) & set(TABLES["keyed.keys"])) == min(count, 9)
    with refused("FAILED_PRECONDITION", "no keys"):
        cluster.router.stub.SampleKeys(pb.SampleKeysRequest(table="dense", count=1))


def test_the_router_says_why_it_serves_no_pieces_of_rows(cluster):
    with refused("UNIMPLEMENTED", "only along axis 0"):
        cluster.router.gather("dense", [0], axis=1)
    with refused("UNIMPLEMENTED", "GatherND", "use Gather"):
        cluster.router.gather_nd("dense", [[0, 0]])
    with refused("UNIMPLEMENTED", "name them in rows"):
        cluster.router.reduce("keyed", "sum")


@pytest.mark.parametrize("method", ["Lookup", "Gather", "GatherND", "ReduceRows", "SampleKeys"])
def test_a_shard_refuses_the_public_calls(cluster, method):
    with refused("FAILED_PRECONDITION", "shard 1/3", "--route"):
        cluster.replicas[1].channel.unary_unary(f"/{SERVICE}/{method}")(b"")


def test_a_shard_refuses_a_share_of_no_call(cluster):
    with refused("INVALID_ARGUMENT", "no call"):
        stub(cluster.replicas[0].channel, "embag.v1.ShardService").AnswerShare(pb.ShareRequest())


def test_only_the_owners_are_asked_and_the_router_counts_the_ids(cluster):
    def counts():
        asked = [shard.answered("AnswerShare") for shard in cluster.replicas]
        return np.array([*asked, cluster.router.metric("embag_table_ids_total", table="dense")])

    before = counts()
    cluster.router.pool("dense", [1, 4, 99], bag_size=3, on_missing="ON_MISSING_SKIP")
    assert (counts() - before).tolist() == [0, 1, 0, 3]


def test_each_shard_takes_its_share_of_the_delta_files(serve, tmp_path, device):
    contents = shop.Contents(seed=4)
    contents.write(tmp_path / "model.safetensors")
    whole = serve(FAST_POLLS, tmp_path)
    with Cluster() as cluster:
        router = cluster.start(tmp_path, tmp_path, flags=[FAST_POLLS], **device).router
        for number in (1, 2, 3):
            publish_delta(tmp_path, number, contents.next_delta())
        expected = wait_for_model(whole, revision=3).tables
        shapes = [table.shape for table in expected]
        wait_for(lambda: [t.shape for t in wait_for_model(router, revision=3).tables] == shapes)
        for table in expected:
            ids = shop.KEYS if table.keyed else range(shop.ROWS)
            feature = {"table": table.name, "ids": ids, "pooling": "POOLING_NONE"}
            request = pb.LookupRequest(features=[feature])
            assert assert_same(router, whole, "Lookup", request) == "OK"


@measures_memory
@pytest.mark.parametrize("keyed", [False, True])
@needs_memory
def test_a_shard_holds_only_its_share_also_while_loading(serve_tables, keyed):
    tables = {"item": np.ones((1 << 17, 256), np.float32)}
    if keyed:
        tables["item.keys"] = np.arange(1 << 17)
    empty = serve_tables({"item": tables["item"][:1]}, "--shard=1/4").peak_resident_bytes()
    held = serve_tables(tables, "--shard=1/4").peak_resident_bytes() - empty
    share = tables["item"].nbytes / 4
    # Beside the share: a block of the file, and the rest of a huge page.
    assert 0.9 * share < held < 1.1 * share + (4 << 20)
