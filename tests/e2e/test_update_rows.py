"""UpdateRows, across restarts, rollbacks, kills and a full disk."""

import contextlib
import resource
import shutil
import subprocess

import grpc
import numpy as np
import pytest

from tests.support.contents import Contents, answers
from tests.support.crashes import survive_kills
from tests.support.models import FAST_POLLS, publish, wait_for_model
from tests.support.server import failure_at_start, refused, write_model
from tests.support.updates import UpdatedServer, erase_rows, fold_into, set_item, set_rows
from tests.support.wire import to_array


def row_of(value):
    return np.full((1, 2), value, np.float32)


def first_row(server, **fields):
    reply = server.lookup({"table": "item", "ids": [0], "bag_size": 1}, **fields)
    return reply.revision, to_array(reply.embeddings[0])[0, 0]


def test_random_updates_give_the_answers_of_a_model_written_whole(serve, tmp_path, device):
    contents = Contents(seed=2)
    model = contents.write(tmp_path / "shop.safetensors")
    written = model.read_bytes()
    with UpdatedServer(tmp_path, model, **device) as server:
        for revision in range(1, 21):
            assert server.update(*contents.next_updates()).revision == revision
        whole = contents.write(tmp_path / "whole.safetensors")
        expected = answers(serve(whole))
        assert answers(server) == expected
        folded, state = tmp_path / "folded.safetensors", f"--state-dir={server.state}"
        refusal = failure_at_start(f"--fold-into={folded}", state, f"other={model}")
        assert 'under the name "shop"' in refusal
        assert answers(serve(fold_into(folded, state, model))) == expected
    with UpdatedServer(tmp_path, model, **device) as restarted:
        assert answers(restarted) == expected
        assert restarted.models()[0].revision == 20
    assert model.read_bytes() == written


def test_an_update_names_rows_as_a_lookup_does(tmp_path):
    tables = {"hashed": np.zeros((5, 2), np.float32), "words": np.zeros((0, 2), np.float32)}
    tables |= {"words.keys": np.zeros(0, np.int64), "cube": np.zeros((2, 1, 3), bool)}
    metadata = {"hashed.id_mapping": "mod", "words.key_type": "text"}
    model = write_model(tmp_path / "m.safetensors", tables, metadata)
    with UpdatedServer(tmp_path, model) as server:
        server.update(
            set_rows("hashed", [-1], row_of(7)),
            set_rows("words", [], row_of(8), keys=[b"red"]),
            set_rows("cube", [1], np.array([[[0, 2, 1]]], np.uint8).view(bool)),
        )
        assert server.gather("hashed", 4).tolist() == [7, 7]
        assert server.pool("words", [], keys=[b"red"], bag_size=1).tolist() == [[8, 8]]
        assert server.gather("cube", 1).view(np.uint8).tolist() == [[0, 1, 1]]
        with refused("INVALID_ARGUMENT", "keys are text"):
            server.update(set_rows("words", [1], row_of(8)))


def test_a_call_with_one_bad_update_changes_nothing(tmp_path):
    tables = {"item": row_of(0), "scalar": np.array(1.0), "packed": np.zeros((1, 5), np.uint8)}
    model = write_model(tmp_path / "m.safetensors", tables, {"packed.encoding": "rowwise_uint4"})
    good = set_item(1)
    with UpdatedServer(tmp_path, "--max-read-bytes=1000", model) as server:
        for code, cause, bad in [
            ("OUT_OF_RANGE", 'updates[1], table "item": ids[0] is -1', good | {"ids": [-1]}),
            ("NOT_FOUND", '"other"', good | {"table": "other"}),
            ("INVALID_ARGUMENT", "both rows and erase", good | {"erase": True}),
            ("INVALID_ARGUMENT", "either rows or erase", {"table": "item", "ids": [0]}),
            ("INVALID_ARGUMENT", "must be [2, 2]", good | {"ids": [0, 0]}),
            ("INVALID_ARGUMENT", "1 bytes", good | {"rows": good["rows"] | {"data": b"1"}}),
            ("INVALID_ARGUMENT", "dtype", good | {"rows": good["rows"] | {"dtype": 0}}),
            ("INVALID_ARGUMENT", "negative", good | {"rows": good["rows"] | {"shape": [-1, -2]}}),
            ("INVALID_ARGUMENT", "99 dim", good | {"rows": good["rows"] | {"shape": [1] * 99}}),
            ("INVALID_ARGUMENT", "scalar", good | {"table": "scalar"}),
            ("INVALID_ARGUMENT", "not finite", set_rows("packed", [0], row_of(np.nan))),
            ("INVALID_ARGUMENT", "rowwise_uint4", set_rows("packed", [0], row_of(1e6))),
            ("RESOURCE_EXHAUSTED", "--max-read", erase_rows("item", [0] * 200)),
        ]:
            with refused(code, cause):
                server.update(good, bad)
        with refused("INVALID_ARGUMENT", "empty"):
            server.update()
        with refused("ABORTED", "is at revision 0"):
            server.update(good, if_revision=1)
        assert first_row(server) == (0, 0)
        assert server.update(good, if_revision=0).revision == 1


def test_updates_belong_to_one_version_and_come_back_with_it(tmp_path):
    shop = publish(tmp_path / "shop", 1, {"item": row_of(1)}).parent
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        fold = f"--fold-into={tmp_path}/folded.safetensors", f"--state-dir={server.state}"
        assert "holds no updates" in failure_at_start(*fold, shop)
        with refused("INVALID_ARGUMENT", "set version"):
            server.update(set_item(5))
        server.update(set_item(5), version=1)
        publish(shop, 2, {"item": row_of(1)})
        wait_for_model(server, version=2)
        assert first_row(server) == (0, 1)
        with refused("NOT_FOUND", "version 1"):
            server.update(set_item(6), version=1)
        shutil.rmtree(shop / "2")
        wait_for_model(server, version=1)
        assert first_row(server) == (1, 5)


def test_updates_are_never_laid_over_other_contents(tmp_path):
    model = tmp_path / "shop.safetensors"
    with UpdatedServer(tmp_path, write_model(model, {"item": row_of(1)})) as server:
        server.update(set_item(5))
    for value, expected in [(2, (0, 2)), (1, (1, 5))]:
        with UpdatedServer(tmp_path, write_model(model, {"item": row_of(value)})) as server:
            assert first_row(server) == expected


def test_only_the_updates_of_a_retired_version_are_forgotten(tmp_path):
    shop = tmp_path / "shop"
    for version in (1, 2, 3, 4):
        publish(shop, version, {"item": row_of(0)})
    with UpdatedServer(tmp_path, "--keep-versions=4", shop) as server:
        for version in (1, 2, 3, 4):
            server.update(set_item(version), version=version)
    for version in (1, 4):
        (shop / str(version)).rename(tmp_path / str(version))
    with UpdatedServer(tmp_path, FAST_POLLS, "--keep-updates-seconds=0", shop) as server:
        server.wait_for_log("forgot the updates of version 1 ")
    for version in (1, 4):
        (tmp_path / str(version)).rename(shop / str(version))
    with UpdatedServer(tmp_path, "--keep-versions=4", shop) as server:
        assert [first_row(server, version=v)[1] for v in (1, 2, 3, 4)] == [0, 2, 3, 4]


def test_kills_lose_no_update_and_tear_nothing(tmp_path, device):
    assert survive_kills(tmp_path, 5, **device) >= 5


@pytest.fixture
def small_disk(tmp_path):
    """Puts the state folder on a disk of its own, and gives the file that `fill` writes."""
    disk = tmp_path / "state"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a tmpfs")
    yield disk / "filler"
    subprocess.run(["umount", disk], check=True)


def fill(filler):
    with filler.open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while file.write(bytes(1 << 20)):
            pass


def limit_files(server, size):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def check_updates_fail_without_room(folder, take_room, give_room):
    model = write_model(folder / "m.safetensors", {"item": np.zeros((2, 1 << 21), np.float32)})
    wide = np.ones((1, 1 << 21), np.float32)
    with UpdatedServer(folder, model) as server:
        server.update(set_rows("item", [0], wide))
        for _ in range(3):
            take_room(server)
            with pytest.raises(grpc.RpcError, match=r"No space left|File too large"):
                server.update(set_rows("item", [0, 1], np.vstack([wide, wide]) * 2))
            assert first_row(server) == (1, 1)
        give_room(server)
        assert server.update(set_rows("item", [1], wide * 3)).revision == 2
    with UpdatedServer(folder, model) as server:
        assert first_row(server) == (2, 1)
        assert server.gather("item", 1)[0] == 3


def test_a_full_disk_fails_the_update_and_changes_nothing(tmp_path, small_disk):
    check_updates_fail_without_room(
        tmp_path, lambda _: fill(small_disk), lambda _: small_disk.unlink()
    )


def test_a_limit_on_file_sizes_fails_the_update_and_changes_nothing(tmp_path):
    check_updates_fail_without_room(
        tmp_path,
        lambda server: limit_files(server, 4000),
        lambda server: limit_files(server, resource.RLIM_INFINITY),
    )


def test_a_server_starts_on_a_full_disk_and_takes_updates_once_there_is_room(tmp_path, small_disk):
    model = write_model(tmp_path / "m.safetensors", {"item": row_of(0)})
    with UpdatedServer(tmp_path, model) as server:
        server.update(set_item(5))
    fill(small_disk)
    with UpdatedServer(tmp_path, model) as server:
        assert first_row(server) == (1, 5)
        with refused("RESOURCE_EXHAUSTED", "No space left"):  # More than the log's last page holds.
            server.update(set_rows("item", [0] * 10_000, row_of(6).repeat(10_000, axis=0)))
        small_disk.unlink()
        assert server.update(set_item(6)).revision == 2
