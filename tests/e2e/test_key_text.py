"""A search answers in text, wherever its keys came from."""

import numpy as np
import pytest
from safetensors import safe_open

import embag
from embag.export import export, export_delta, export_difference
from tests.support.cluster import Cluster
from tests.support.key_text import hashes, listed
from tests.support.models import FAST_POLLS, metadata_of, publish, publish_delta, wait_for_model
from tests.support.server import failure_at_start, wait_for, write_model
from tests.support.updates import UpdatedServer, bytes_in, fold_into, set_rows

WORDS = [b"cat", b"", "été".encode(), b"\xff\n"]
FOUND = [b"\xff\n", "été", "", "cat"]


def column(first, count):
    return np.arange(first, first + count, dtype=np.float32)[:, None]


def table(words, first=0):
    return {"w": column(first, len(words)), "w.keys": hashes(words), "w.keys.text": listed(words)}


def search(server, k=99, **options):
    with embag.Client(server.address) as client:
        return client.top_k("w", [1], k, **options)


def test_text_is_no_table_and_no_part_of_the_fingerprint(serve, tmp_path):
    tensors, metadata = table(WORDS), {"w.key_type": "text"}
    kept = serve(write_model(tmp_path / "a.safetensors", tensors, metadata))
    del tensors["w.keys.text"]
    bare = serve(write_model(tmp_path / "b.safetensors", tensors, metadata))
    assert kept.models()[0].fingerprint == bare.models()[0].fingerprint
    assert [each.name for each in kept.models()[0].tables] == ["w"]
    assert search(kept).keys == [FOUND]
    assert search(kept, candidates=["dog", "cat"], on_missing="default_row").keys == [
        ["dog", "cat"]
    ]

    best = search(bare, 2)
    assert (best.keys, best.ids[0].tolist()) == (None, hashes(WORDS[:1:-1]).tolist())
    rest = search(bare, exclude=best.ids[0], ids_are_hashed_keys=True)
    assert rest.ids[0].tolist() == hashes(WORDS[1::-1]).tolist()
    with pytest.raises(embag.InvalidArgumentError, match="keys are text"):
        search(bare, exclude=best.ids[0])


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (listed([b"cat", b"dog"]), 'has "dog" twice, or its hash is not among the keys'),
        (listed([b"cat", b"cat"]), 'has "cat" twice'),
        (listed(WORDS)[:-1], "must be a vector of uint8"),
        (hashes(WORDS), "must be a vector of uint8"),
    ],
)
def test_text_that_does_not_fit_the_keys_is_refused(tmp_path, text, phrase):
    path = write_model(tmp_path / "m.safetensors", table(WORDS) | {"w.keys.text": text})
    assert phrase in failure_at_start(path)


def test_the_text_counts_towards_the_limit_on_a_reply(serve_tables):
    server = serve_tables(table([b"a" * 600, b"b" * 600]), "--max-reply-bytes=1000")
    assert search(server, 1).keys == [["b" * 600]]
    with pytest.raises(embag.ResourceExhaustedError, match="top_k is 2: the reply would hold 1228"):
        search(server, 2)


def test_shards_keep_the_text_of_their_keys_and_of_a_deltas(tmp_path):
    version = publish(tmp_path / "m", 1, table(WORDS), {"w.key_type": "text"})
    with Cluster() as cluster:
        router = cluster.start(*[tmp_path / "m"] * 2, flags=[FAST_POLLS]).router
        delta = table([b"dog", b"hen", b"owl"], 10) | {"w.keys.text": listed([b"owl", b"dog"])}
        publish_delta(version, 1, delta | {"w.erase": hashes([b"cat"])})
        wait_for_model(router, revision=1)
        assert search(router).keys == [["owl", None, "dog", *FOUND[:3]]]
        picked = search(router, candidates=hashes([b"cat", b"dog"]), ids_are_hashed_keys=True)
        assert picked.keys == [["dog"]]
        with embag.Client(router.address) as client:
            sums = client.reduce_rows("w", "sum", rows=picked.ids[0], ids_are_hashed_keys=True)
        assert sums.outputs[0].tolist() == [10]


def test_updates_keep_text_through_a_restart_a_compaction_and_a_fold(serve, tmp_path):
    model = tmp_path / "m"
    publish(model, 1, table(WORDS))

    def update(server, words, first):
        server.update(set_rows("w", [], column(first, len(words)), keys=words), version=1)

    expected = [[None, "dog", "cat", *FOUND[:3]]]
    with UpdatedServer(tmp_path, FAST_POLLS, model) as server:
        server.update({"table": "w", "keys": [b"cat"], "erase": True}, version=1)
        update(server, [b"dog", b"cat"], 9)  # The first takes the row of the erased key.
        server.update(set_rows("w", hashes([b"dog", b"hen"]), column(20, 2)), version=1)
        assert search(server).keys == expected
    with UpdatedServer(tmp_path, FAST_POLLS, model) as server:
        assert search(server).keys == expected
        passing = [b"secret-%d" % i + b"." * 1000 for i in range(2000)]
        erase = {"table": "w", "keys": passing, "erase": True}
        server.update(set_rows("w", [], column(0, 2000), keys=passing), erase, version=1)
        wait_for(lambda: bytes_in(server.state) < 100_000)
    with UpdatedServer(tmp_path, model) as server:
        assert search(server).keys == expected

    folded = fold_into(tmp_path / "folded.safetensors", f"--state-dir={server.state}", model)
    assert search(serve(folded)).keys == expected
    assert metadata_of(folded)["embag.format"] == "2"


def test_the_exporter_keeps_text_in_models_and_deltas_and_drops_that_of_erased_keys(
    serve, tmp_path
):
    def source(words, first):
        return {"w": column(first, len(words)), "w.keys": words}

    model, copy = tmp_path / "m", tmp_path / "copy.safetensors"
    model.mkdir()
    export(source(WORDS, 0), model / "model.safetensors", quiet=True)
    export_delta(source(["dog", "secret"], 10), model, erase={"w": ["cat"]}, quiet=True)
    export_difference(source([*WORDS[1:], b"dog", b"owl"], 1), model, quiet=True)
    export(model, copy, quantize=8, quiet=True)
    for path in (model, copy):
        assert search(serve(path)).keys == [["owl", "dog", *FOUND[:3]]]
    assert b"secret" not in copy.read_bytes()


def test_without_text_the_exporter_writes_format_1_also_in_deltas(tmp_path):
    rows = {"w": column(0, 1), "w.keys": ["secret"]}
    export(rows, tmp_path / "model.safetensors", key_text=False, quiet=True)
    export_delta(rows, tmp_path, quiet=True)
    for name in ("model", "deltas/1"):
        with safe_open(tmp_path / f"{name}.safetensors", "np") as file:
            assert (file.metadata()["embag.format"], file.keys()) == ("1", ["w", "w.keys"])
