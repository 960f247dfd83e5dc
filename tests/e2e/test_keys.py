"""Keyed tables, text keys and hashed ids."""

import json

import numpy as np
import pytest
from google.protobuf import json_format
from numpy.testing import assert_array_equal

from tests.support.command import Command
from tests.support.key_text import hashes
from tests.support.server import Server, failure_at_start, measures_memory, refused, write_model
from tests.support.wire import pb, to_array

ROWS = np.array([[1, 2], [10, 20], [100, 200], [1000, 2000]], np.float32)
KEYS = np.array([0, -1, 2**63 - 1, -(2**63)])
WORDS = [b"cat", b"", "café".encode(), b"\xff\x00"]


@pytest.fixture(scope="module")
def server(tmp_path_factory, device):
    tables = dict.fromkeys(["user", "word", "either", "mod", "mod_unsigned"], ROWS)
    tables |= {"mod": ROWS[:3], "mod_unsigned": ROWS[:3], "none": ROWS[:0], "none.keys": KEYS[:0]}
    tables |= {"user.keys": KEYS, "user.default": np.array([0.5, 0.25])}
    tables |= {"word.keys": hashes(WORDS), "either.keys": hashes(WORDS).view(np.uint64)}
    metadata = {"user.key_type": "int", "word.key_type": "text"}
    metadata |= {f"{name}.id_mapping": name for name in ["mod", "mod_unsigned"]}
    path = tmp_path_factory.mktemp("keys") / "keyed.safetensors"
    with Server(write_model(path, tables, metadata), **device) as server:
        yield server


def test_every_64_bit_value_can_be_a_key(server):
    assert_array_equal(server.pool("user", KEYS[::-1], bag_size=1), ROWS[::-1])


def test_any_bytes_can_be_a_text_key(server):
    assert_array_equal(server.pool("word", [], keys=WORDS, bag_size=1), ROWS)


def test_a_caller_may_hash_text_keys_itself(server):
    assert_array_equal(
        server.pool("word", hashes(WORDS), bag_size=1, ids_are_hashed_keys=True), ROWS
    )


def test_a_table_without_a_key_type_takes_either_kind(server):
    assert_array_equal(server.pool("either", hashes(WORDS), bag_size=1), ROWS)
    assert_array_equal(server.pool("either", [], keys=WORDS, bag_size=1), ROWS)


def test_unknown_keys_are_skipped_and_counted_unless_told_otherwise(server):
    feature = {"table": "user", "ids": [-1, 1, 2], "bag_size": 3, "pooling": "POOLING_MEAN"}
    with_default = feature | {"on_missing": "ON_MISSING_DEFAULT_ROW", "pooling": "POOLING_SUM"}
    reply = server.lookup(feature, with_default, feature | {"table": "none"})
    assert [to_array(t).tolist() for t in reply.embeddings] == [[[10, 20]], [[11, 20.5]], [[0, 0]]]
    assert reply.missing == [2, 2, 3]


def test_an_unknown_key_can_be_an_error_that_names_it(server):
    with refused("OUT_OF_RANGE", "ids[1] is 7", "4 keys"):
        server.pool("user", [0, 7], bag_size=1, on_missing="ON_MISSING_ERROR")
    with refused("OUT_OF_RANGE", r'keys[1] is "dog\n"', "4 keys"):
        server.reduce("word", "sum", rows={"keys": [b"cat", b"dog\n"]})


def test_padding_is_compared_with_the_key_and_weights_follow_their_keys(server):
    assert server.pool("user", [0, -1], bag_size=2, padding_id=-1).tolist() == [[1, 2]]
    words = {"keys": [b"cat", b"dog", b""], "weights": [5, 7, 3], "lengths": [3]}
    assert server.pool("word", [], padding_id=hashes([b"cat"])[0], **words).tolist() == [[30, 60]]


@pytest.mark.parametrize(
    ("fields", "phrase"),
    [
        ({"table": "user", "keys": [b"0"]}, "keys are integers"),
        ({"table": "word", "ids": [0]}, "keys are text"),
        ({"table": "either", "ids": [0], "keys": [b"cat"]}, "both ids and keys"),
        ({"table": "mod", "keys": [b"cat"]}, "has no keys"),
    ],
)
def test_the_wrong_kind_of_key_is_an_error_not_a_miss(server, fields, phrase):
    with refused("INVALID_ARGUMENT", phrase):
        server.lookup(fields | {"bag_size": 1})


@pytest.mark.parametrize(("table", "modulus"), [("mod", None), ("mod_unsigned", 2**64)])
def test_hashed_ids_are_mapped_by_the_row_count_after_padding_is_left_out(server, table, modulus):
    ids = [0, 5, -1, -3, 2**63 - 1, -(2**63)]
    rows = [(id % modulus if modulus else id) % 3 for id in ids]
    assert_array_equal(server.pool(table, ids, bag_size=1), ROWS[rows])
    assert server.pool(table, [0, 3], bag_size=2, padding_id=0).tolist() == [[1, 2]]
    assert_array_equal(server.reduce(table, "sum", rows={"ids": ids})[0], ROWS[rows].sum(1))


def test_reduce_rows_picks_by_key_but_gathers_point_to_lookup(server):
    assert server.reduce("word", "max", rows={"keys": [b"", b"cat"]})[0].tolist() == [20, 2]
    for gather in [server.gather, server.gather_nd]:
        with refused("FAILED_PRECONDITION", "POOLING_NONE"):
            gather("user", [0])


def test_keys_are_described_and_are_not_tables(server):
    tables = {table.name: table for table in server.models()[0].tables}
    assert list(tables) == ["either", "mod", "mod_unsigned", "none", "user", "word"]
    described = {name: (t.keyed, t.key_type, t.id_mapping) for name, t in tables.items()}
    assert described["either"] == (True, 0, 0)
    assert described["word"] == (True, 2, 0)
    assert described["mod_unsigned"] == (False, 0, 2)


def test_sampled_keys_are_held_and_differ(server):
    def sample(table, count):
        return to_array(server.stub.SampleKeys(pb.SampleKeysRequest(table=table, count=count)).keys)

    assert sorted(sample("user", 2**32 - 1)) == sorted(KEYS)
    assert len(set(sample("user", 3)) & set(KEYS)) == 3
    with refused("FAILED_PRECONDITION", "no keys"):
        sample("mod", 1)


def test_the_command_shows_keys_and_looks_up_text(server):
    embag = Command(server.address)
    assert "keyed key_type=text" in embag("models")
    reply = embag.json("lookup", "word", "cat,café", "-", "dog", "--text")
    assert (reply["output"]["values"], reply["missing"]) == ([[101, 202], [0, 0], [0, 0]], 1)


def test_the_command_takes_text_keys_that_look_like_its_own_syntax(serve_tables):
    server = serve_tables({"t": ROWS, "t.keys": hashes(["CLS", "[CLS]", "[1]", "++"])})
    embag, bags = Command(server.address), ["[CLS]", "[CLS],CLS,[1]", "[1]", "++"]
    assert embag.array("lookup", "t", "--text", *bags)[:, 0].tolist() == [10, 111, 100, 1000]
    reply = embag.json("reduce", "t", "max,max", "--keys", "[CLS],[1]")
    assert reply["outputs"]["max"]["values"] == [20, 200]


def test_sampled_keys_are_cut_to_the_reply_limit(serve_tables):
    server = serve_tables({"t": ROWS, "t.keys": KEYS}, "--max-reply-bytes=20")
    assert server.stub.SampleKeys(pb.SampleKeysRequest(table="t", count=4)).keys.shape == [2]


@pytest.mark.parametrize("miss_rate", [0, 0.25, 1])
def test_bench_asks_for_held_keys_but_for_its_miss_rate(server, tmp_path, miss_rate):
    path = tmp_path / "requests.json"
    traffic = ["--table=user", "--table=word", "--batch=50", f"--miss-rate={miss_rate}"]
    Command(server.address)("bench", *traffic, f"--write-requests={path}", "--requests=4")
    requests = [json_format.ParseDict(r, pb.LookupRequest()) for r in json.loads(path.read_text())]
    missing = np.array([server.stub.Lookup(request).missing for request in requests])
    assert missing.shape == (4, 2)
    assert missing.sum(0) / 2000 == pytest.approx([miss_rate] * 2, rel=0.15)


@pytest.mark.parametrize(
    ("keys", "metadata", "phrase"),
    [
        (np.array([5, 6, 7, 6]), {}, "rows 1 and 3 both have the key 6"),
        (KEYS[:3], {}, "must be int64 [4]"),
        (np.arange(4, dtype=np.int32), {}, "must be int64 [4]"),
        (KEYS, {"t.keys.xxh3": "1"}, "XXH3"),
        (KEYS, {"t.key_type": "string"}, "int, text"),
        (KEYS, {"t.id_mapping": "mod"}, "takes no mapping"),
        (None, {"t.key_type": "int"}, 'no tensor "t.keys"'),
        (None, {"t.id_mapping": "hash"}, "mod, mod_unsigned"),
    ],
)
def test_bad_keys_in_a_file_are_refused_by_name(tmp_path, keys, metadata, phrase):
    tables = {"t": ROWS} if keys is None else {"t": ROWS, "t.keys": keys}
    message = failure_at_start(write_model(tmp_path / "bad.safetensors", tables, metadata or None))
    assert "bad.safetensors" in message
    assert phrase in message


def test_keys_and_their_settings_change_the_fingerprint(serve, tmp_path):
    variants = [({}, None), ({}, {"t.id_mapping": "mod"}), ({"t.keys": KEYS}, None)]
    variants += [({"t.keys": KEYS[::-1]}, None), ({"t.keys": KEYS}, {"t.key_type": "int"})]
    paths = [
        write_model(tmp_path / f"{i}.safetensors", {"t": ROWS} | keys, metadata)
        for i, (keys, metadata) in enumerate(variants)
    ]
    assert len({model.fingerprint for model in serve(*paths).models()}) == len(variants)


@pytest.mark.parametrize("stride", [1, 1 << 20, 1 << 32, 1 << 45, 0x9E3779B97F4A7C15 - 2**64])
def test_every_key_of_a_large_table_is_found_and_no_other(serve_tables, stride):
    numbers = np.random.default_rng(1).permutation(200_000)
    held = numbers[:150_000]
    server = serve_tables({"t": held.astype(np.float32) + 1, "t.keys": held * stride})
    found = server.pool("t", numbers * stride, bag_size=1).ravel()
    assert_array_equal(found, np.concatenate([held + 1, np.zeros(50_000)]))


@measures_memory
def test_the_index_takes_at_most_20_bytes_a_key_also_while_loading(serve_tables):
    count = 10_000_000
    tables = {"t": np.zeros(count, np.uint8), "t.keys": np.arange(count) << 24}
    server = serve_tables(tables, "--device=cpu")
    assert server.models()[0].tables[0].resident_bytes <= count * (1 + 20)
    assert server.peak_resident_bytes() < count * (1 + 20) + 40e6
