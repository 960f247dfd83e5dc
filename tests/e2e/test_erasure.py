"""The folder erased/, embag erase, and getting the bytes off the disk."""

import shutil
import stat

import numpy as np
import pytest
from safetensors.numpy import load_file

from embag.export import ExportError, erase, export, export_delta
from tests.support.cluster import Cluster
from tests.support.command import failure_of
from tests.support.models import (
    FAST_POLLS,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.processes import umask
from tests.support.server import failure_at_start, wait_for, write_model
from tests.support.updates import UpdatedServer, fold, fold_served, set_rows
from tests.support.wire import pb, to_array, to_tensor

KEYS = [10, 11, 12, 13]
SECRET = np.full((1, 2), 123.456, np.float32)


def tables(value):
    rows = np.full((4, 2), value, np.float32)
    return {"user": rows, "user.keys": np.int64(KEYS), "dense": rows}


def columns(server, **fields):
    """The first value of each row of both tables. A missing key gives 0."""
    features = [
        {"table": t, "ids": ids, "bag_size": 1} for t, ids in [("user", KEYS), ("dense", range(4))]
    ]
    return [to_array(rows)[:, 0].tolist() for rows in server.lookup(*features, **fields).embeddings]


def without_erased(value):
    return [[value, 0, value, value], [value, value, value, 0]]


def erase_both(embag, shop):
    embag("erase", shop, "user", "11", "99")
    erase(shop, "dense", [3])


def holders(embag, *arguments):
    """The files that --verify lists."""
    out, _ = failure_of(embag.start("erase", *arguments, "--verify"))
    return sorted({line.split('"')[1] for line in out.splitlines()})


@pytest.fixture
def shop(tmp_path):
    return publish(tmp_path / "shop", 1, tables(1)).parent


def test_it_holds_against_pins_deltas_new_versions_rollbacks_and_restarts(
    serve, shop, embag, device
):
    publish(shop, 2, tables(2))
    server = serve(FAST_POLLS, "--keep-versions=2", shop, **device)
    [before] = server.models()
    erase_both(embag, shop)
    for version in (1, 2):
        wait_for(lambda v=version: columns(server, version=v) == without_erased(v))
    wait_for_model(server, revision=0, fingerprint=before.fingerprint)
    assert list(server.lookup({"table": "user", "ids": KEYS, "bag_size": 4}).missing) == [1]

    publish_delta(shop / "2", 1, tables(5) | {"dense.keys": [0, 1, 2, 3]})
    wait_for_model(server, revision=1)
    assert columns(server) == columns(serve(shop, **device)) == without_erased(5)
    publish(shop, 3, tables(3))
    wait_for_model(server, version=3)
    assert columns(server) == without_erased(3)
    embag("promote", shop, "1")
    wait_for_model(server, version=1)
    (shop.parent / "link").symlink_to(shop / "1")
    alone = serve(f"a={shop}/1", f"b={shop}/1/model.safetensors", f"c={shop.parent}/link")
    assert [columns(server), *(columns(alone, model=m) for m in "abc")] == [without_erased(1)] * 4

    shutil.rmtree(shop / "erased")
    wait_for(lambda: columns(server) == [[1] * 4] * 2)


def test_it_holds_on_every_replica_of_every_shard(shop, embag):
    with Cluster().start(shop, shop, replicas=2, flags=[FAST_POLLS]) as cluster:
        erase_both(embag, shop)
        wait_for(lambda: all(columns(cluster.router) == without_erased(1) for _ in range(8)))
        publish_delta(shop / "1", 1, tables(5) | {"dense.keys": [0, 1, 2, 3]})
        cluster.replace(1)
        for server in *cluster.replicas, cluster.router:
            wait_for_model(server, revision=1)
        assert [columns(cluster.router) for _ in range(8)] == [without_erased(5)] * 8


def test_an_unreadable_erasure_stops_loads_and_brings_no_row_back(serve, shop, embag):
    file = erase(shop, "user", [11])
    server = serve(FAST_POLLS, shop)
    whole = file.read_bytes()
    file.write_bytes(whole[:-1])
    wait_for_failure(server, file.name)
    publish(shop, 2, tables(2))
    embag("erase", shop, "dense", "3")
    wait_for(lambda: {f.version for f in server.models()[0].failures} == {1, 2})
    wait_for(lambda: columns(server) == without_erased(1))
    assert file.name in failure_at_start(shop)
    with pytest.raises(ExportError, match=file.name):
        export(tables(3), shop / "3")
    write_model(file, {"user": [11]})
    wait_for_failure(server, "TABLE.erase")
    file.write_bytes(whole)
    wait_for_model(server, version=2, failures=[])
    assert columns(server) == without_erased(2)


def test_the_state_folder_is_rid_of_the_rows_of_every_version(tmp_path, shop, embag):
    def is_on_disk():
        return any(SECRET.tobytes() in log.read_bytes() for log in server.state.glob("*/log"))

    def update(version):
        others = set_rows("user", [10, 12, 13], np.full((3, 2), 1, np.float32))
        secrets = set_rows("user", [11], SECRET), set_rows("dense", [3], SECRET)
        return server.update(
            others, *secrets, set_rows("dense", [0], SECRET * 0 + 1), version=version
        ).revision

    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        update(1)
        publish(shop, 2, tables(1) | {"another": [1]})  # So the tables have other places.
        wait_for_model(server, loaded_versions=[2])
        update(2)
    erase_both(embag, shop)
    state = f"--state-dir={server.state}"
    assert sum(path.endswith("/log") for path in holders(embag, shop, state)) == 2
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        wait_for(lambda: not is_on_disk())
        assert update(2) == 2
        assert columns(server) == without_erased(1)
        assert not is_on_disk()
        server.update(set_rows("user", [12], SECRET), version=2)
        embag("erase", shop, "user", "12")
        wait_for(lambda: not is_on_disk())
        fold_served(server, shop).rename(shop / "3")
        wait_for_model(server, version=3)
        for version in "12":
            shutil.rmtree(shop / version)
        assert "nor does the state folder" in embag("erase", shop, "--verify", state)


def test_verify_lists_each_file_until_a_new_version_replaces_them(serve, shop, embag):
    delta = publish_delta(shop / "1", 1, {"user": SECRET, "user.keys": [11]})
    publish_delta(shop / "1", 2, {"user": SECRET * 0 + 1, "user.keys": [10], "user.erase": [99]})
    (shop / ".cut-off").mkdir()
    np.save(shop / ".cut-off/dense.npy", tables(1)["dense"])
    (shop / ".cut-off/broken.npy").touch()
    erase_both(embag, shop)
    files = [*(shop / ".cut-off").iterdir(), delta, shop / "1/model.safetensors"]
    assert holders(embag, shop) == sorted(map(str, files))

    fold(shop).rename(shop / "2")
    export(shop / "1", shop / "3", quiet=True)
    export(tables(4), shop / "4", quantize=4, accept_changes=True, quiet=True)
    export_delta(tables(5) | {"dense.keys": np.arange(4)}, shop / "4", quiet=True)
    export(shop / "1", shop.parent / "copy.safetensors", quiet=True)
    assert load_file(shop.parent / "copy.safetensors")["user.keys"].tolist() == [10, 12, 13]
    for name in "1", ".cut-off":
        shutil.rmtree(shop / name)
    assert "no file" in embag("erase", shop, "--verify")
    shutil.rmtree(shop / "erased")
    server = serve("--keep-versions=3", shop)
    assert [columns(server, version=v) for v in (2, 3, 4)] == [without_erased(v) for v in (1, 1, 5)]


def test_text_keys_are_erased_alike_by_the_command_a_file_and_python(serve, embag, tmp_path):
    words = ["a,b", "-é", "[x]", "7", "stays"]
    shop = tmp_path / "shop"
    export({"word": np.ones((5, 2))}, shop / "1", keys={"word": words}, quiet=True)
    (tmp_path / "keys.txt").write_bytes(b"\xef\xbb\xbf[x]\r\n\r\n")
    embag("erase", shop, "word", f"--keys-file={tmp_path}/keys.txt")
    embag("erase", shop, "word", "--", "a,b", "-é")
    embag("erase", shop, "word", "7")
    erase(shop, "word", ["7"])
    assert len(list((shop / "erased").iterdir())) == 3
    assert "--keys-file" in embag.error("erase", shop, "word", "[x]", status=2)
    feature = {"table": "word", "keys": [word.encode() for word in words], "bag_size": 1}
    assert to_array(serve(shop).lookup(feature).embeddings[0])[:, 0].tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("folder", "table", "key", "cause"),
    [
        ("", "users", 1, '"user"'),
        ("", "hashed", 1, "id_mapping"),
        ("", "dense", 4, "4 rows"),
        ("", "dense", "cat", "integer"),
        ("1", "user", 1, "give the model's folder"),
    ],
)
def test_an_erasure_that_would_not_do_what_was_meant_is_refused(
    shop, embag, folder, table, key, cause
):
    publish(shop, 2, tables(2) | {"hashed": np.ones(3)}, {"hashed.id_mapping": "mod"})
    assert cause in embag.error("erase", shop / folder, table, str(key))
    with pytest.raises(ExportError, match=cause):
        erase(shop / folder, table, [key])
    assert not list(shop.rglob("erased"))


@pytest.mark.parametrize("mode", [0o644, 0o640, 0o600])
def test_an_erasure_is_as_readable_as_the_model_whatever_the_umask(shop, embag, mode):
    (shop / "1/model.safetensors").chmod(mode)
    with umask(0o077):
        erase_both(embag, shop)
    assert (shop / "erased").stat().st_mode == shop.stat().st_mode
    assert [stat.S_IMODE(file.stat().st_mode) for file in shop.glob("erased/*")] == [mode] * 2


def test_a_version_passes_over_rows_and_tables_that_it_lacks(serve, tmp_path):
    publish(tmp_path, 1, tables(1) | {"hashed": np.ones(3)}, {"hashed.id_mapping": "farmhash"})
    (tmp_path / "erased").mkdir()
    lists = {"dense.erase": [-1, 3, 4], "user.erase": [11], "hashed.erase": [7], "no.erase": [0]}
    write_model(tmp_path / "erased/by hand.safetensors", lists)
    export(tmp_path / "1", tmp_path / "2", quiet=True)
    server = serve("--keep-versions=2", tmp_path)
    assert [columns(server, version=version) for version in (1, 2)] == [without_erased(1)] * 2


def test_an_erased_key_leaves_no_text_in_a_search_or_on_disk(embag, tmp_path):
    shop = tmp_path / "shop"
    words = ["stays", "ann@example.com"]
    rows = np.float32([[1], [2]])
    export({"user": rows}, shop / "1", keys={"user": words}, quiet=True)

    def files_with_text():
        files = [file for file in tmp_path.rglob("*") if file.is_file() and file.name[0] != "."]
        return [file for file in files if words[1].encode() in file.read_bytes()]

    def update():
        server.update(set_rows("user", [], rows, keys=[word.encode() for word in words]), version=1)

    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        update()
        assert len(files_with_text()) == 2
        embag("erase", shop, "user", words[1])
        wait_for(lambda: len(files_with_text()) == 1)
        update()
        search = pb.ScoreRequest(table="user", top_k=2, vectors=to_tensor(rows[:1]))
        assert server.stub.Score(search).keys == [b"stays"]
        fold_served(server, shop).rename(shop / "2")
    export({"user": rows}, shop / "3", keys={"user": words}, quiet=True)
    export_delta({"user": rows}, shop / "3", keys={"user": words}, quiet=True)
    assert files_with_text() == [shop / "1/model.safetensors"]


def test_a_key_is_erased_whichever_kind_of_key_a_version_has(embag, serve, tmp_path):
    shop, rows = tmp_path / "shop", np.ones((2, 2), np.float32)
    export({"user": rows}, shop / "1", keys={"user": ["4711", "x"]}, quiet=True)
    publish(shop, 2, {"user": rows, "user.keys": np.int64([4711, 2])})
    with pytest.raises(ExportError, match="only some versions have text keys"):
        erase(shop, "user", [4711])
    embag("erase", shop, "user", "4711")
    for version, key in (1, {"keys": [b"4711"]}), (2, {"ids": [4711]}):
        reply = serve(shop / str(version)).lookup({"table": "user", "bag_size": 1, **key})
        assert reply.missing == [1]


def test_an_export_into_a_staging_folder_leaves_erased_rows_out(tmp_path):
    shop = publish(tmp_path / "shop", 1, tables(1)).parent
    erase(shop, "user", [11])
    (shop / ".new").mkdir()
    export(tables(2), shop / ".new/model.safetensors", quiet=True)
    assert load_file(shop / ".new/model.safetensors")["user.keys"].tolist() == [10, 12, 13]


def test_a_version_with_a_repeated_key_holds_nothing_back_and_is_logged_without_it(serve, tmp_path):
    shop = publish(tmp_path / "shop", 1, tables(1)).parent
    server = serve(FAST_POLLS, shop)
    broken = {"user.keys": np.int64([987654] * 4), "dense": np.ones((5, 2), np.float32)}
    publish(shop, 2, tables(2) | broken)
    wait_for_failure(server, "both have the key 987654")
    server.wait_for_log("both have the key [?]")
    publish(shop, 3, tables(3))
    wait_for_model(server, version=3)
