"""Named features, sequences and TensorFlow's hash: on the CPU, on a GPU, and through a router."""

import dataclasses
import json

import farmhash
import numpy as np
import pytest

import embag as package
from embag import Client, Feature, FeatureInfo, Sequence
from tests.support.cluster import serving_on
from tests.support.key_text import hashes
from tests.support.models import FAST_POLLS, metadata_of, publish, publish_delta, wait_for_model
from tests.support.server import PATIENCE_SECONDS, failure_at_start, refused, write_model
from tests.support.updates import UpdatedServer, fold_into, set_rows

# Small integers, so that sums are the same in any order.
ITEM = np.arange(1, 31, dtype=np.float32).reshape(10, 3)
BUCKETS = 100_003
NUMBERS = np.arange(BUCKETS, dtype=np.float32)  # Each row holds its own number.
CODES = np.hstack([ITEM.astype(np.uint8), np.tile(np.float32([2, -1]), (10, 1)).view(np.uint8)])
TABLES = {
    "item": ITEM,
    "item.default": np.float32([-1, -2, -3]),
    "packed": CODES,
    "word": ITEM,
    "word.keys": hashes("0123456789"),
    "unsure": ITEM,
    "cube": np.zeros((2, 2, 2), np.float32),
    "hashed": NUMBERS,
    "masked": NUMBERS,
    "three": NUMBERS[:3],
    "one": NUMBERS[7:8],
}
FEATURES = {
    "clicked": {"table": "item", "pooling": "mean", "padding_id": 0},
    "history": {"table": "item", "pooling": "none", "sequence": {"length": 3, "keep_last": True}},
    "plain": {"table": "item", "pooling": None, "sequence": None},
    "unit é": {"table": "unsure", "pooling": "sum", "on_missing": "skip", "normalize": True},
}
METADATA = {
    "embag.features": json.dumps(FEATURES),
    "item.pooling": "max",
    "item.padding_id": "-1",
    "packed.encoding": "rowwise_uint8",
    "word.key_type": "text",
    "unsure.pooling": "unknown",
    "masked.hash_mask": "",
    "one.hash_mask": "0",
    **{f"{name}.id_mapping": "farmhash" for name in ["hashed", "masked", "three", "one"]},
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model") / "shop.safetensors", TABLES, METADATA)


@pytest.fixture(scope="module", params=["cpu", "gpu", "router"])
def server(request, path):
    with serving_on(request.param, path) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address, timeout=PATIENCE_SECONDS) as client:
        yield client


def one(client, *arguments, **fields):
    return client.lookup([Feature(*arguments, **fields)]).embeddings[0].tolist()


def test_the_call_wins_over_the_named_feature_and_that_over_the_table(client):
    bags = [[0, 1, 2]]
    assert one(client, name="plain", ids=[[0, 1, -1]]) == [ITEM[1].tolist()]
    assert one(client, name="clicked", ids=bags) == [ITEM[1:3].mean(0).tolist()]
    assert one(client, name="clicked", ids=bags, pooling="sum") == [ITEM[1:3].sum(0).tolist()]
    assert one(client, name="clicked", ids=bags, padding_id=2) == [ITEM[:2].mean(0).tolist()]
    [unit] = one(client, name="unit é", ids=[[1, 99]], normalize=False)
    assert unit == pytest.approx(ITEM[1] / np.linalg.norm(ITEM[1]))
    with pytest.raises(
        package.OutOfRangeError, match=r'features\[0\], feature "unit é", table "unsure"'
    ):
        one(client, name="unit é", ids=[[1, 99]], on_missing="error")


def test_a_calls_sequence_replaces_the_named_one_whole(client):
    bags = [[1, 2, 3, 4]]
    assert one(client, name="history", ids=bags) == [ITEM[2:5].tolist()]
    assert one(client, name="history", ids=bags, sequence=Sequence(2)) == [ITEM[1:3].tolist()]


def test_list_models_shows_named_features_and_the_hash(client, server):
    model = client.list_models()["shop"]
    assert [*model.features.values()] == [
        FeatureInfo("clicked", "item", "mean", 0),
        FeatureInfo("history", "item", "none", sequence=Sequence(3, keep_last=True)),
        FeatureInfo("plain", "item"),
        FeatureInfo("unit é", "unsure", "sum", on_missing="skip", normalize=True),
    ]
    hashed, masked = model.tables["hashed"], model.tables["masked"]
    assert (hashed.id_mapping, hashed.hash_mask, masked.hash_mask) == ("farmhash", None, "")
    # Released clients fail on an IdMapping that they do not know.
    assert not any(table.id_mapping for table in server.models()[0].tables)


def test_bad_input_names_its_cause(server):
    def feature(**fields):
        server.lookup({"ids": [1, 2], "bag_size": 2, **fields})

    with refused("NOT_FOUND", 'no feature "histroy"; the nearest names are "history"'):
        feature(name="histroy")
    with refused("NOT_FOUND", "it has such a table"):
        feature(name="item")
    with refused("INVALID_ARGUMENT", "both name and table"):
        feature(name="history", table="item")
    with refused("INVALID_ARGUMENT", "sequence.length is 0"):
        feature(table="item", sequence={})
    with refused("INVALID_ARGUMENT", "a sequence needs bags"):
        feature(name="history", bag_size=0)
    with refused("INVALID_ARGUMENT", "lengths add up to 3"):
        feature(name="history", bag_size=0, lengths=[3])
    with refused("INVALID_ARGUMENT", "concat"):
        server.lookup({"name": "history", "ids": [1], "bag_size": 1}, concat=True)
    with refused("RESOURCE_EXHAUSTED", "--max-reply-bytes"):
        feature(name="history", sequence={"length": 2**32 - 1})
    with refused("OUT_OF_RANGE", "ids[4] is 50"):
        feature(name="history", ids=[99, 1, -1, 2, 50, -1], bag_size=6)
    with refused("INVALID_ARGUMENT", "ids_are_hashed_keys"):
        feature(table="hashed", ids_are_hashed_keys=True)


def random_feature(random, batch):
    """With a sequence, and the positions that it keeps of each bag."""
    table = random.choice(["item", "packed", "word", "three"])
    pooling = random.choice(["none", "none", "sum", "mean", "max", "prod", "mean_by_count"])
    sequence = Sequence(
        random.integers(1, 5), keep_last=random.random() < 0.5, pad_front=random.random() < 0.5
    )
    bags = [random.integers(0, 13, random.integers(0, 7)).tolist() for _ in range(batch)]
    ids, lengths, padding = [id for bag in bags for id in bag], [*map(len, bags)], 4
    starts = np.cumsum([0, *lengths])
    kept = [
        [s + i for i, id in enumerate(bag) if id != 4] for s, bag in zip(starts, bags, strict=False)
    ]
    kept = [
        bag[-sequence.length :] if sequence.keep_last else bag[: sequence.length] for bag in kept
    ]
    if table == "word":
        ids, padding = [*map(str, ids)], hashes(["4"])[0]
    is_weighted = pooling not in ("max", "prod") and random.random() < 0.5
    feature = Feature(
        table,
        ids,
        lengths=lengths,
        weights=random.integers(1, 4, len(ids)).tolist() if is_weighted else None,
        pooling=pooling,
        padding_id=padding,
        on_missing=random.choice(["skip", "default_row"]),
        normalize=random.random() < 0.2,
        sequence=sequence,
    )
    return feature, kept


def cut_by_hand(feature, kept):
    flat = [position for bag in kept for position in bag]
    return dataclasses.replace(
        feature,
        ids=[feature.ids[i] for i in flat],
        weights=feature.weights and [feature.weights[i] for i in flat],
        lengths=[*map(len, kept)],
        sequence=None,
    )


def padded_by_hand(rows, kept, sequence):
    padded = np.zeros((len(kept), sequence.length, rows.shape[1]), rows.dtype)
    for out, bag in zip(
        padded, np.split(rows, np.cumsum([*map(len, kept)], dtype=int)), strict=False
    ):
        start = sequence.length - len(bag) if sequence.pad_front else 0
        out[start : start + len(bag)] = bag
    return padded


def test_a_sequence_gives_what_cutting_and_padding_by_hand_gives(client):
    random, other = np.random.default_rng(0), Feature("item", [[1, 2]])
    for _ in range(60):
        features, kept = zip(
            *(random_feature(random, random.integers(5)) for _ in "abc"), strict=True
        )
        options = {"list_missing": True, "output_dtype": random.choice(["float32", "float16"])}
        actual = client.lookup([*features, other], **options)
        expected = client.lookup([*map(cut_by_hand, features, kept), other], **options)
        assert (actual.missing, actual.lengths[3], expected.lengths) == (expected.missing, None, [])
        for i, (feature, bags) in enumerate(zip(features, kept, strict=True)):
            rows = expected.embeddings[i]
            if feature.pooling == "none":
                rows = padded_by_hand(rows, bags, feature.sequence)
            assert np.array_equal(actual.embeddings[i], rows), feature
            assert actual.lengths[i].dtype == np.int32
            assert actual.lengths[i].tolist() == [*map(len, bags)]
            as_sent = np.int64([position for bag in bags for position in bag])
            assert np.array_equal(
                actual.missing_positions[i], as_sent[expected.missing_positions[i]]
            )


def test_a_skipped_id_keeps_its_place_and_one_that_was_cut_is_not_missing(client):
    feature = Feature(name="history", ids=[[77, 1, -1, 99, 2], [5]], on_missing="skip")
    result, zeros = client.lookup([feature], list_missing=True), [0, 0, 0]
    rows = ITEM.tolist()
    assert result.embeddings[0].tolist() == [[rows[1], zeros, rows[2]], [rows[5], zeros, zeros]]
    assert (result.lengths[0].tolist(), result.missing_positions[0].tolist()) == ([3, 1], [3])


def test_a_pooled_sequence_takes_part_in_a_concat(client):
    last = Feature("unsure", [[1, 2, 3]], sequence=Sequence(1, keep_last=True), shared=True)
    result = client.lookup([last, Feature(name="clicked", ids=[[4], [5]])], concat=True)
    assert np.array_equal(result.embeddings[0], np.hstack([ITEM[[3, 3]], ITEM[4:6]]))


def rows_of(client, table, keys, **fields):
    return [int(row) for [row] in one(client, table, keys, pooling="none", **fields)]


def test_farmhash_is_fingerprint64_for_keys_of_any_length(client):
    random = np.random.default_rng(0)
    keys = [random.bytes(size) for size in [*range(301), 1024, 5000] for _ in range(3)]
    hashes = [*map(farmhash.fingerprint64, keys)]
    assert rows_of(client, "hashed", keys) == [hash % BUCKETS for hash in hashes]
    masked = [key and 1 + hash % (BUCKETS - 1) for key, hash in zip(keys, hashes, strict=True)]
    assert rows_of(client, "masked", keys) == [row or 0 for row in masked]
    assert rows_of(client, "three", [*"ABCDE"]) == [1, 0, 1, 1, 2]
    assert rows_of(client, "one", [0, 1]) == [7, 7]


def test_farmhash_writes_an_id_in_decimal_after_padding_is_left_out(client):
    ids = [1, 0, -5, 2**63 - 1, -(2**63)]
    rows = rows_of(client, "hashed", ids)
    assert rows == rows_of(client, "hashed", [*map(str, ids)])
    assert rows[0] == 9304157803607034849 % BUCKETS
    assert rows_of(client, "hashed", ids, padding_id=rows[0]) == rows
    assert rows_of(client, "hashed", ids, padding_id=1) == [0, *rows[1:]]
    assert rows_of(client, "hashed", ["1", "0"], padding_id=hashes(["0"])[0]) == [rows[0], 0]
    for named in [ids, [*map(str, ids)]]:
        assert client.reduce_rows("hashed", "sum", axis=0, rows=named).outputs == [sum(rows)]
    assert client.gather("hashed", [5]).output == [5]


def test_the_command_shows_and_asks_for_them(embag, serve, path):
    serve(f"--listen={embag.address}", path)
    listed = [" ".join(line.split()) for line in embag("models").splitlines()]
    assert "history item pooling=none sequence=3 keep_last" in listed
    assert any(line.endswith('id_mapping=farmhash hash_mask=""') for line in listed)
    [model] = embag.json("models")["models"]
    assert model["features"][1]["sequence"] == {"length": 3, "keep_last": True, "pad_front": False}
    reply = embag.json("lookup", "--feature", "history", "1,2,3,4", "-")
    assert reply["output"]["values"] == [ITEM[2:5].tolist(), [[0, 0, 0]] * 3]
    assert reply["lengths"]["values"] == [3, 0]
    front = embag.array("lookup", "item", "1", "--pooling=none", "--sequence=2", "--pad-front")
    assert front.tolist() == [[[0, 0, 0], ITEM[1].tolist()]]
    assert embag.array("lookup", "three", "--text", "A", "E").tolist() == [[1], [2]]
    assert "--sequence" in embag.error("lookup", "item", "1", "--keep-last", status=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "not an object"),
        ('{"f": "item"}', 'feature "f": it must be an object'),
        ('{"f": {}}', "it names no table"),
        ('{"f": {"table": "itm"}}', 'there is no table "itm"'),
        ('{"f": {"table": "cube"}}', "[rows, width]"),
        ('{"f": {"table": "item"}, "f": {"table": "item"}}', "twice"),
        ('{"f": {"table": "item", "poolng": "sum"}}', '"poolng": a feature takes only'),
        ('{"f": {"table": "item", "pooling": "avg"}}', "one of sum, mean"),
        ('{"f": {"table": "item", "padding_id": 1.5}}', "64-bit integer"),
        ('{"f": {"table": "item", "normalize": "no"}}', "true or false"),
        ('{"f": {"table": "item", "sequence": 50}}', '{"length": 50}'),
        ('{"f": {"table": "item", "sequence": {}}}', "no length"),
        ('{"f": {"table": "item", "sequence": {"length": 4294967297}}}', "from 1 to"),
        ('{"f": {"table": "item", "sequence": {"length": 1, "last": true}}}', "takes only"),
    ],
)
def test_bad_named_features_refuse_the_load(tmp_path, text, cause):
    tables = {name: TABLES[name] for name in ["item", "cube"]}
    path = write_model(tmp_path / "m.safetensors", tables, {"embag.features": text})
    assert cause in failure_at_start(path)


def test_files_must_agree_and_a_mask_needs_farmhash(tmp_path):
    for name in "ab":
        metadata = {"embag.features": json.dumps({"f": {"table": name}})}
        write_model(tmp_path / f"{name}.safetensors", {name: ITEM}, metadata)
    assert "differs from that of" in failure_at_start(tmp_path)
    for metadata, cause in [
        ({"a.hash_mask": ""}, "is not farmhash"),
        ({"a.id_mapping": "farmhash", "a.mask_value": ""}, 'rename it "a.hash_mask"'),
    ]:
        assert cause in failure_at_start(
            write_model(tmp_path / "a.safetensors", {"a": ITEM}, metadata)
        )


def test_named_features_and_the_mask_enter_the_fingerprint_by_their_meaning(serve, tmp_path):
    def named(**settings):
        return {"embag.features": json.dumps({"f": {"table": "t", **settings}})}

    hashed = {"t.id_mapping": "farmhash"}
    different = [{}, named(), named(padding_id=0), named(sequence={"length": 2}), hashed]
    different += [named(sequence={"length": 2, "pad_front": True}), hashed | {"t.hash_mask": ""}]
    same = [{"embag.features": "{}"}, named(normalize=False)]
    paths = [
        write_model(tmp_path / f"{i}.safetensors", {"t": ITEM}, metadata or None)
        for i, metadata in enumerate(different + same)
    ]
    prints = [model.fingerprint for model in serve(*paths).models()]
    assert len(set(prints)) == len(different)
    assert prints[-2:] == prints[:2]


def test_a_fold_keeps_them_and_a_delta_names_hashed_rows_by_number(serve, tmp_path):
    version = publish(tmp_path / "shop", 1, TABLES, METADATA)
    server = serve(FAST_POLLS, version.parent)
    publish_delta(version, 1, {"three": np.float32([9]), "three.keys": [2]})
    before = wait_for_model(server, revision=1)
    folded = fold_into(tmp_path / "folded.safetensors", version.parent)
    assert metadata_of(folded)["embag.format"] == "2"
    other = serve(folded)
    assert other.models()[0].features == before.features
    for each in [server, other]:
        with Client(each.address) as client:
            assert rows_of(client, "three", [*"ABE"]) == [1, 0, 9]
            assert rows_of(client, "masked", [""]) == [0]


def test_an_update_finds_a_hashed_row_as_a_lookup_does(tmp_path, path):
    with UpdatedServer(tmp_path, path) as server:
        server.update(set_rows("hashed", [5], np.float32([-1])))
        server.update(set_rows("hashed", [], np.float32([-2]), keys=[b"cat"]))
        with refused("FAILED_PRECONDITION", "id_mapping"):
            server.update({"table": "hashed", "keys": [b"cat"], "erase": True})
    with UpdatedServer(tmp_path, path) as server, Client(server.address) as client:
        assert rows_of(client, "hashed", ["5", "cat"]) == [-1, -2]
