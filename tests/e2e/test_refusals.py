"""Every refusal names its cause, and the server answers the next call."""

import contextlib
import random

import grpc
import numpy as np
import pytest

from tests.support.server import SERVICE, Server, refused, write_model
from tests.support.wire import pb

INVALID = "INVALID_ARGUMENT"
TOO_LARGE = "RESOURCE_EXHAUSTED"
TABLES = {
    "item": np.arange(8, dtype=np.float32).reshape(4, 2),
    "cube": np.zeros((2, 3, 4), np.int32),
    "scalar": np.float32(1),
    "wide": np.zeros((1, 1 << 18), np.float32),
    "hollow": np.zeros((1 << 40, 0), np.float32),
}
GOOD = {"table": "item", "ids": [0, 1], "bag_size": 1}
UNKNOWN_FIELD = bytes([0xF8, 0x06, 0x01])  # Field 111 holds the number 1.


@pytest.fixture(scope="module")
def running(tmp_path_factory, device):
    path = tmp_path_factory.mktemp("refusals") / "shop.safetensors"
    with Server(write_model(path, TABLES), **device) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    assert running.pool("item", [1, 2], bag_size=2).tolist() == [[6, 8]]


def send_bytes(server, method, request):
    return server.channel.unary_unary(f"/{SERVICE}/{method}")(request)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"lengths": [1, 1]}, "both lengths and bag_size"),
        ({"bag_size": 0}, "2 ids but no bags"),
        ({"bag_size": 3}, "bag_size 3 does not divide the 2 ids"),
        ({"bag_size": 0, "lengths": [1]}, "add up to 1, but there are 2 ids"),
        ({"bag_size": 0, "lengths": [2**32 - 1, 3]}, "add up to 4294967298"),
        ({"bag_size": 3, "pooling": "POOLING_NONE"}, "does not divide"),
        ({"weights": [1]}, "1 weights for 2 ids"),
        ({"weights": [1, 1], "pooling": "POOLING_MAX"}, "max pooling takes no weights"),
        ({"weights": [1, 1], "pooling": "POOLING_MIN"}, "min pooling takes no weights"),
        ({"weights": [1, 1], "pooling": "POOLING_PROD"}, "prod pooling takes no weights"),
        ({"pooling": 9}, "pooling is 9"),
        ({"pooling": -1}, "pooling is -1"),
        ({"on_missing": 257}, "on_missing is 257"),
        ({"ids": [], "keys": [b"a"]}, "has no keys"),
        ({"shared": True}, "shared needs concat"),
        ({"table": "cube"}, "[2, 3, 4]"),
        ({"table": "scalar"}, "shape is []"),
    ],
    ids=str,
)
def test_a_feature_that_contradicts_itself(server, change, phrase):
    with refused(INVALID, "features[1]", phrase):
        server.lookup(GOOD, GOOD | change)


@pytest.mark.parametrize(
    ("change", "phrase"),
    [
        ({"bag_size": 2}, "features[0] has 2 bags and features[1] has 1"),
        ({"shared": True}, "has one bag, but this has 2"),
        ({"pooling": "POOLING_NONE"}, "cannot be part of a concat"),
    ],
    ids=str,
)
def test_features_that_cannot_be_concatenated(server, change, phrase):
    with refused(INVALID, phrase):
        server.lookup(GOOD, GOOD | change, concat=True)


@pytest.mark.parametrize(("dtype", "phrase"), [("DATA_TYPE_INT32", "is int32"), (14, "is 14")])
def test_an_output_type_that_is_not_a_float(server, dtype, phrase):
    with refused(INVALID, "output_dtype", phrase):
        server.lookup(GOOD, output_dtype=dtype)


@pytest.mark.parametrize(
    ("method", "holder"),
    [
        ("Lookup", lambda request: request),
        ("Lookup", lambda request: request.features.add(**GOOD)),
        ("Gather", lambda request: request),
        ("Gather", lambda request: request.indices_shape),
        ("GatherND", lambda request: request.indices_shape),
        ("ReduceRows", lambda request: request.rows),
        ("ListModels", lambda request: request),
    ],
)
def test_an_unknown_field_at_any_depth(server, method, holder):
    request = getattr(pb, f"{method}Request")()
    holder(request).MergeFromString(UNKNOWN_FIELD)
    with refused(INVALID, "field 111"):
        getattr(server.stub, method)(request)


@pytest.mark.parametrize("request_bytes", [b"\x1a\x7f", b"\xff" * 20, b"\x0a\x01\xff", b"\x00"])
def test_bytes_that_are_not_a_request(server, request_bytes):
    with refused(INVALID, "not a valid embag.v1.LookupRequest"):
        send_bytes(server, "Lookup", request_bytes)
    assert "protobuf" not in server.log


@pytest.mark.parametrize("bad_id", [4, -1, 2**63 - 1, -(2**63)])
def test_a_missing_id_names_the_first_position_the_value_and_the_bound(server, bad_id):
    phrases = ['table "item"', f"ids[2] is {bad_id}", "has 4 rows"]
    with refused("OUT_OF_RANGE", *phrases, "on_missing"):
        server.pool("item", [0, 9, bad_id, 99], bag_size=2, padding_id=9)
    with refused("OUT_OF_RANGE", *phrases):
        server.reduce("item", "sum", rows={"ids": [0, 1, bad_id, 99]})


def test_a_bad_index_names_the_first_position_the_value_and_the_bound(server):
    with refused("OUT_OF_RANGE", 'table "cube"', "indices[1] is -4", "size 3"):
        server.gather("cube", [2, -4, 7], axis=1)
    with refused("OUT_OF_RANGE", 'table "cube"', "is 3", "size 3"):
        server.gather_nd("cube", [[1, 2], [0, 3], [9, 9]])


@pytest.mark.parametrize(
    ("method", "fields", "phrase"),
    [
        ("Gather", {"axis": 3}, "axis"),
        ("Gather", {"axis": -(2**31)}, "axis"),
        ("Gather", {"table": "scalar"}, "scalar"),
        ("Gather", {"indices": [0], "indices_shape": {"dims": [2]}}, "2 indices, but 1 were"),
        ("Gather", {"indices_shape": {"dims": [-1, 0]}}, "negative"),
        ("Gather", {"indices_shape": {"dims": [2**32, 2**32]}}, "overflows"),
        ("GatherND", {"indices": [0], "batch_dims": 1}, "batch_dims"),
        ("GatherND", {"indices": [0] * 4}, "4"),
        ("GatherND", {"indices": [0], "indices_shape": {"dims": [1, 1]}, "batch_dims": 1}, "batch"),
        ("ReduceRows", {}, "reductions is empty"),
        ("ReduceRows", {"reductions": [0]}, "REDUCTION_UNSPECIFIED"),
        ("ReduceRows", {"reductions": [9]}, "reduction is 9"),
        ("ReduceRows", {"reductions": [1], "axis": -4}, "axis"),
        ("ReduceRows", {"reductions": [1], "rows": {"keys": [b"a"]}}, "has no keys"),
        ("ReduceRows", {"reductions": [1], "table": "scalar", "rows": {}}, "scalar"),
    ],
    ids=str,
)
def test_a_tensor_call_that_contradicts_itself(server, method, fields, phrase):
    with refused(INVALID, phrase):
        getattr(server.stub, method)(getattr(pb, f"{method}Request")(**{"table": "cube"} | fields))


def test_an_unknown_name_lists_some_that_exist(server):
    with refused("NOT_FOUND", '"shoe"', '"shop"'):
        server.lookup(GOOD, model="shoe")
    with refused("NOT_FOUND", '"items"', '"item"'):
        server.pool("items", [])


def test_a_callers_text_comes_back_escaped_and_short(server):
    with refused("NOT_FOUND", r'"a\nb{}%s'):
        server.pool("a\nb{}%s" + "\U0010fffd" * 100_000, [], output_dtype=None)


def test_a_version_newer_than_any_loaded_is_worth_a_retry(server):
    assert server.lookup(GOOD, version=1).version == 1
    with refused("UNAVAILABLE", "version 2"):
        server.lookup(GOOD, version=2)


def test_the_model_must_be_named_among_several(serve, model_file):
    server = serve(f"a={model_file}", f"b={model_file}")
    with refused(INVALID, '"a"', '"b"'):
        server.lookup(GOOD)
    assert server.lookup(GOOD, model="b").version == 1


def test_the_default_limits(server):
    with refused(TOO_LARGE, "67108864", "--max-request-bytes"):
        send_bytes(server, "Lookup", bytes((64 << 20) + 1))
    with refused(TOO_LARGE, "268435456", "--max-reply-bytes"):
        server.pool("wide", [], lengths=[0] * 257)
    with refused(TOO_LARGE, "17179869184", "--max-read-bytes"):
        server.pool("wide", [0] * 16385, bag_size=16385)
    with refused(TOO_LARGE, "4097 features", "--max-features"):
        server.lookup(*[GOOD] * 4097)
    with refused(TOO_LARGE, "4097 reductions", "--max-features"):
        server.reduce("item", *["sum"] * 4097)
    with refused(TOO_LARGE, "9 dimensions", "--max-rank"):
        server.gather("item", np.zeros([1] * 9))
    assert len(server.lookup(*[GOOD] * 4096).embeddings) == 4096


def test_every_way_to_a_large_reply_meets_the_limit(server):
    user = {"table": "wide", "ids": [0], "bag_size": 1, "shared": True}
    for call in [
        lambda: server.lookup(user, {"table": "item", "lengths": [0] * 300}, concat=True),
        lambda: server.gather("wide", [0] * 300),
        lambda: server.gather_nd("wide", [[0]] * 300),
        lambda: server.reduce("wide", *["sum"] * 300, axis=0),
        lambda: server.reduce("hollow", "sum"),
    ]:
        with refused(TOO_LARGE, "--max-reply-bytes"):
            call()


@pytest.mark.parametrize(
    ("flag", "size"),
    [
        ("--max-request-bytes", pb.LookupRequest(features=[GOOD, GOOD]).ByteSize()),
        ("--max-reply-bytes", 32),
        ("--max-read-bytes", 32),
        ("--max-features", 2),
    ],
)
def test_a_limit_admits_exactly_its_value(serve, model_file, flag, size):
    assert len(serve(f"{flag}={size}", model_file).lookup(GOOD, GOOD).embeddings) == 2
    with refused(TOO_LARGE, flag, f"limit of {size - 1}"):
        serve(f"{flag}={size - 1}", model_file).lookup(GOOD, GOOD)


def test_reduce_rows_counts_only_the_rows_that_it_reads(serve, model_file):
    server = serve("--max-read-bytes=16", model_file)
    assert server.reduce("item", "sum", rows={"ids": [3, 0]})[0].tolist() == [13, 1]
    with refused(TOO_LARGE, "--max-read-bytes"):
        server.reduce("item", "sum")


def test_health_is_held_to_the_request_limit_too(serve, model_file):
    with refused(TOO_LARGE, "--max-request-bytes"):
        serve("--max-request-bytes=99", model_file).health.Check(
            pb.HealthCheckRequest(service="x" * 99)
        )


def test_damaged_requests_never_bring_the_server_down(server, seed):
    rng = random.Random(seed)
    feature = GOOD | {"weights": [1, 2], "padding_id": 3, "on_missing": 2, "pooling": 2}
    indices = {"table": "cube", "indices": [0, 1], "indices_shape": {"dims": [2, 1]}}
    requests = {
        "Lookup": pb.LookupRequest(features=[feature, GOOD], concat=True, output_dtype=2),
        "Gather": pb.GatherRequest(axis=1, **indices),
        "GatherND": pb.GatherNDRequest(batch_dims=1, **indices),
        "ReduceRows": pb.ReduceRowsRequest(table="cube", reductions=[1, 7], rows={"ids": [1]}),
    }
    for method, request in requests.items():
        answered = 0
        for _ in range(150):
            damaged = bytearray(request.SerializeToString())
            damaged[rng.randrange(len(damaged))] = rng.choice([0, 1, 2, 3, 127, 128, 255])
            with contextlib.suppress(grpc.RpcError):
                answered += bool(send_bytes(server, method, bytes(damaged)))
        assert 0 < answered < 150
