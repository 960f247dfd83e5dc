"""`embag update`, and what `embag models` says of versions and shards."""

import numpy as np
import pytest

from tests.support.models import publish
from tests.support.server import write_model

TABLES = {
    "item": np.ones((4, 2), np.float32),
    "half": np.ones(4, np.float16),
    "cube": np.ones((2, 2, 2), np.uint64),
    "word": np.ones((1, 2), np.float64),
    "word.keys": np.array([1]),
}


@pytest.fixture
def server(serve_tables, embag, tmp_path):
    token = tmp_path / "token"
    token.write_text("s3cret\n")
    embag.env = {"EMBAG_TOKEN_FILE": str(token)}
    flags = f"--admin-token-file={token}", f"--state-dir={tmp_path}/state"
    return serve_tables(TABLES, f"--listen={embag.address}", *flags)


def test_typed_rows_take_the_tables_type_and_shape(embag, server):
    assert embag("update", "item", "1=-0.5,2", "--erase=0,1", "3=4,5") == "version 1, revision 1\n"
    assert server.gather("item", range(4)).tolist() == [[0, 0], [-0.5, 2], [1, 1], [4, 5]]
    assert embag.json("update", "half", "2=0.25") == {"version": 1, "revision": 2}
    assert server.gather("half", [2]).tolist() == [0.25]
    embag("update", "cube", f"1=1,2,3,{2**64 - 1}")
    assert server.gather("cube", 1).tolist() == [[1, 2], [3, 2**64 - 1]]


def test_keys_are_inserted_and_erased_by_number_or_by_text(embag, server):
    embag("update", "word", "-7=0.1,0.2")
    assert server.pool("word", [-7], "DATA_TYPE_FLOAT64", bag_size=1).tolist() == [[0.1, 0.2]]
    embag("update", "word", "--text", "a=b=3,4", "cat=5,6")
    embag("update", "word", "--erase=cat", "--text")
    assert embag.array("lookup", "word", "--text", "a=b", "cat").tolist() == [[3, 4], [0, 0]]


def test_an_unsigned_key_is_the_signed_one_with_the_same_bits(embag, server, tmp_path):
    key, ids, rows = 2**63 + 5, tmp_path / "ids.npy", tmp_path / "rows.npy"
    np.save(ids, np.array([2**64 - 1], np.uint64))
    np.save(rows, [[5.0, 6]])
    embag("update", "word", f"{key}=3,4", "--ids-file", ids, "--rows-file", rows)
    assert server.pool("word", [key - 2**64, -1], bag_size=1).tolist() == [[3, 4], [5, 6]]
    assert embag.array("lookup", "word", f"{key},1").tolist() == [[4, 5]]
    assert embag.array("lookup", "word", f"{key},1", f"--padding-id={key}").tolist() == [[1, 1]]
    assert embag.json("reduce", "word", "sum", f"--rows={key}")["outputs"]["sum"]["values"] == [7]
    embag("update", "word", f"--erase={key}")
    assert embag.json("lookup", "word", f"{key}")["missing"] == 1


def test_a_text_key_is_never_taken_for_another(embag, server):
    typed = {"cat": "cat", " cat": r"\ cat", "a, b": r"a\, b", "-": r"\-", r"C:\d": r"C:\d"}
    typed |= {key: key for key in ("[CLS]", "[1]", "++", "{}", "%%", "\\")}
    embag("update", "word", "--text", "--", *(f"{key}={i},1" for i, key in enumerate(typed)))
    rows = embag.array("lookup", "word", "--text", *typed.values())
    assert rows.tolist() == [[i, 1] for i in range(len(typed))]
    assert "a space" in embag.error("lookup", "word", "--text", "dog, cat", status=2)
    embag("update", "word", "--text", "--erase", "[CLS]")
    assert embag.json("lookup", "word", "--text", "[CLS]")["missing"] == 1


def test_a_row_for_an_older_version_keeps_that_versions_precision(embag, serve, tmp_path):
    for version, dtype in (1, np.float64), (2, np.float32):
        publish(tmp_path / "shop", version, {"item": np.ones((1, 1), dtype)})
    (tmp_path / "token").write_text("s3cret")
    flags = f"--admin-token-file={tmp_path}/token", f"--state-dir={tmp_path}/state"
    serve(f"--listen={embag.address}", "--keep-versions=2", *flags, tmp_path / "shop")
    embag("update", "item", "0=0.1", "--version=1", f"--token-file={tmp_path}/token")
    assert embag.array("gather", "item", "0", "--version=1").tolist() == [[0.1]]


def test_rows_come_from_npy_files(embag, server, tmp_path):
    ids, rows = tmp_path / "ids.npy", tmp_path / "rows.npy"
    np.save(ids, np.array([3, 0], np.int32))
    np.save(rows, np.asfortranarray([[5.0, 6], [7, 8]]))
    embag("update", "item", "--ids-file", ids, "--rows-file", rows)
    assert server.gather("item", [0, 3]).tolist() == [[7, 8], [5, 6]]
    swapped = embag.error("update", "item", "--ids-file", rows, "--rows-file", ids)
    assert "float64 [2, 2], not a vector of int32, int64 or uint64" in swapped
    model = tmp_path / "model.safetensors"
    assert "5 arrays" in embag.error("update", "item", "--ids-file", ids, "--rows-file", model)


def test_a_refused_update_changes_nothing(embag, server):
    assert "give rows" in embag.error("update", "item")
    assert "uint64 can hold" in embag.error("update", "cube", "1=1,2,3,-4")
    assert "float32 can hold" in embag.error("update", "item", "1=1e39,0")
    assert "INVALID_ARGUMENT" in embag.error("update", "item", "1=1,2,3")
    assert "OUT_OF_RANGE" in embag.error("update", "item", "4=1,2")
    assert "NOT_FOUND" in embag.error("update", "absent", "1=1,2")
    assert "77" in embag.error("update", "item", "1=1,2", "--version=77")
    assert "ABORTED" in embag.error("update", "item", "1=1,2", "--if-revision=1")
    assert embag.json("update", "item", "1=1,2", "--if-revision=0")["revision"] == 1
    assert "ABORTED" in embag.error("update", "item", "1=1,2", "--if-revision=0")


def test_an_update_that_would_reach_one_of_two_servers_is_refused(
    embag, serve, model_file, tmp_path
):
    (tmp_path / "token").write_text("s3cret")
    embag.env = {"EMBAG_TOKEN_FILE": f"{tmp_path}/token"}
    admin = f"--admin-token-file={tmp_path}/token"
    replicas = [serve(admin, f"--state-dir={tmp_path}/{name}", model_file) for name in "ab"]
    embag.address = "ipv4:" + ",".join(replica.address for replica in replicas)
    assert "names 2 servers" in embag.error("update", "item", "1=1,2")
    assert [replica.models()[0].revision for replica in replicas] == [0, 0]
    embag.address = "ipv4:" + replicas[0].address
    assert embag.json("update", "item", "1=1,2")["revision"] == 1


def test_models_shows_versions_failures_and_the_shard(embag, serve, tmp_path):
    folder = tmp_path / "shop"
    for version in "1", "2", "3", "2/deltas":
        (folder / version).mkdir(parents=True)
    for version in "1", "2":
        write_model(folder / version / "m.safetensors", {"item": TABLES["item"]})
    write_model(folder / "2/deltas/1.safetensors", {})
    write_model(folder / "2/deltas/2.safetensors", {"absent.erase": np.zeros(1, np.int64)})
    (folder / "3/m.safetensors").write_text("broken")
    serve(f"--listen={embag.address}", "--keep-versions=2", "--shard=1/2", folder)

    text = embag("models")
    assert text.startswith("shop: version 2 (loaded: 1, 2), revision 1, ")
    for line in "shard 1/2\n", "also version 1, revision 0", "FAILED version 2, delta 2: ":
        assert "\n" + line in text
    [model] = embag.json("models")["models"]
    assert model["shard"] == {"index": 1, "count": 2}
    assert [(each["version"], each["revision"]) for each in model["versions"]] == [(1, 0), (2, 1)]
    failures = {(each["version"], each["delta"]): each["message"] for each in model["failures"]}
    assert failures.keys() == {(3, 0), (2, 2)}
    assert "m.safetensors" in failures[3, 0]
