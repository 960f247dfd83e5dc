"""The state folder: whose updates it holds, for how long, at what size, and after damage."""

import json
import os
import shutil

import numpy as np
import pytest

from tests.support.models import (
    FAST_POLLS,
    item,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.server import failure_at_start, measures_memory, refused, wait_for, write_model
from tests.support.updates import UpdatedServer, bytes_in, erase_rows, set_item, set_rows
from tests.support.wire import pb


def value_of(server):
    return server.gather("item", 0)[0]


def keyed(keys, width):
    keys = np.array(keys, np.int64)
    return {"item": np.repeat(keys, width).reshape(-1, width).astype("f4"), "item.keys": keys}


@pytest.fixture
def shop(tmp_path):
    """A plain model whose one row was updated from 1 to 5."""
    folder = publish(tmp_path, "shop", item(1))
    with UpdatedServer(tmp_path, folder) as server:
        server.update(set_item(4))
        server.update(set_item(5))
    return folder


def test_a_renamed_model_is_not_served_without_its_updates(tmp_path, shop):
    renamed = shop.rename(tmp_path / "store")
    refusal = failure_at_start(f"--state-dir={tmp_path}/state", renamed)
    assert 'under the name "shop"' in refusal
    with UpdatedServer(tmp_path, f"shop={renamed}", f"twin={renamed}") as server:
        assert [server.gather("item", 0, model=name)[0] for name in ("shop", "twin")] == [5, 1]
    [members] = tmp_path.glob("state/*/versions.json")
    members.write_text(members.read_text().replace('"shop"', '"store"'))
    with UpdatedServer(tmp_path, renamed) as server:
        assert value_of(server) == 5


def test_no_lower_version_serves_in_place_of_one_whose_updates_are_out_of_reach(tmp_path):
    shop = publish(tmp_path / "shop", 1, item(1)).parent
    publish(shop, 7, item(2))
    with UpdatedServer(tmp_path, shop) as server:
        server.update(set_item(9), version=7)
    state = f"--state-dir={server.state}"
    assert 'under the name "shop"' in failure_at_start(state, f"store={shop}")
    assert "as version 7, not 1" in failure_at_start(state, f"shop={shop}/7")
    (shop / "7").rename(shop / "8")
    assert "as version 7, not 8" in failure_at_start(state, shop)
    (shop / "8").rename(shop / "7")
    [log] = server.state.glob("*/log")
    log.write_bytes(log.read_bytes()[:-1] + b"?")
    assert log.parent.name in failure_at_start(state, shop)


def test_the_same_contents_may_be_published_as_a_new_version(tmp_path):
    shop = publish(tmp_path / "shop", 1, item(1)).parent
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        server.update(set_item(9), version=1)
        publish(shop, 2, item(1))
        wait_for_model(server, version=2, revision=0)
    shutil.rmtree(shop / "1")
    with UpdatedServer(tmp_path, shop) as server:
        assert value_of(server) == 1


def test_updates_are_kept_from_the_retirement_of_their_version_on(tmp_path, shop):
    [members] = tmp_path.glob("state/*/versions.json")

    def retired_since():
        return json.loads(members.read_text())["versions"][0]["retired_seconds"]

    def put(value):
        write_model(shop / ".new", item(value)).rename(shop / "model.safetensors")

    with UpdatedServer(tmp_path, FAST_POLLS, "--keep-updates-seconds=3600", shop) as server:
        assert retired_since() == 0
        put(2)
        server.wait_for_log("keeping the updates of version 1 ")
        assert (value_of(server), retired_since() > 0) == (2, True)
        put(1)
        wait_for(lambda: value_of(server) == 5 and retired_since() == 0)
        put(2)
        since = wait_for(retired_since)
    for age, kept in (3000, True), (4000, False):
        members.write_text(members.read_text().replace(str(retired_since()), str(since - age)))
        with UpdatedServer(tmp_path, "--keep-updates-seconds=3600", shop):
            assert members.exists() == kept


def test_no_update_is_acknowledged_for_files_that_have_been_replaced(tmp_path, shop):
    with UpdatedServer(tmp_path, "--poll-seconds=1000", shop) as server:
        write_model(shop / ".new", item(2)).rename(shop / "model.safetensors")
        with refused("UNAVAILABLE", "have changed"):
            server.update(set_item(6))


def test_files_that_are_only_touched_keep_their_updates(tmp_path, shop):
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        (shop / "model.safetensors").touch()
        server.wait_for_log("dropped version 1")
        assert (value_of(server), server.update(set_item(6)).revision) == (5, 3)


@pytest.mark.parametrize("name", ["1.safetensors", "2.SAFETENSORS", "9.safetensors"])
def test_any_delta_file_beside_a_state_folder_is_an_error(tmp_path, shop, name):
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        publish_delta(tmp_path, 1, {"item.erase": [0]}).rename(tmp_path / "deltas" / name)
        (tmp_path / "deltas").rename(shop / "deltas")
        wait_for_failure(server, "--state-dir")
        assert value_of(server) == 5
    assert "not from delta files" in failure_at_start(f"--state-dir={server.state}", shop)


def test_only_its_owner_can_read_it(tmp_path, shop):
    state = tmp_path / "state"
    assert [path for path in [state, *state.rglob("*")] if path.stat().st_mode & 0o077] == []


def test_a_state_folder_that_cannot_be_used_is_named(tmp_path, model_file):
    flag = f"--state-dir={tmp_path}/state"
    with UpdatedServer(tmp_path, model_file):
        assert "another server" in failure_at_start(flag, model_file)
    assert (tmp_path / "state/format").read_text() == "2\n"
    (tmp_path / "state/format").write_text("3\n")
    assert "this release reads formats 1 to 2" in failure_at_start(flag, model_file)
    assert "cannot create it" in failure_at_start(f"--state-dir={model_file}/state", model_file)
    assert "--shard" in failure_at_start(flag, "--shard=0/2", model_file)


def test_damage_to_any_acknowledged_update_is_refused(tmp_path, shop):
    [log] = tmp_path.glob("state/*/log")
    whole = log.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 1]) + whole[i + 1 :] for i in (3, 41, 100, 190)]
    for damaged in [*flipped, whole[:-1], whole[:113], b""]:
        log.write_bytes(damaged)
        assert "damaged" in failure_at_start(f"--state-dir={tmp_path}/state", shop)


def test_a_power_cut_loses_only_an_update_that_was_torn(tmp_path, shop):
    [log] = tmp_path.glob("state/*/log")
    before = log.read_bytes()
    with UpdatedServer(tmp_path, shop) as server:
        server.update(set_item(6), set_item(7))
    tail = log.read_bytes()[len(before) :]
    half = len(tail) // 2
    for torn, value in (tail, 7), (tail[:-1], 5), (tail[:half], 5), (bytes(half) + tail[half:], 5):
        log.write_bytes(before + torn)  # The head is written after the sync, and may be lost.
        with UpdatedServer(tmp_path, shop) as server:
            assert value_of(server) == value
            server.update(set_item(8))
        with UpdatedServer(tmp_path, shop) as server:
            assert value_of(server) == 8


def test_an_update_fails_once_the_folder_has_been_removed(tmp_path, shop):
    with UpdatedServer(tmp_path, shop) as server:
        shutil.rmtree(server.state)
        with refused("UNAVAILABLE", "cannot open it"):
            server.update(set_item(6))
        assert value_of(server) == 5


def test_it_grows_with_the_rows_and_not_with_the_calls(tmp_path):
    rows = np.ones((1000, 512), np.float32)
    model = write_model(tmp_path / "m.safetensors", {"item": rows})
    with UpdatedServer(tmp_path, model) as server:
        for value in range(30):
            server.update(set_rows("item", range(1000), rows * value))
        wait_for(lambda: bytes_in(server.state) < 2.2 * rows.nbytes)
    with UpdatedServer(tmp_path, model) as server:
        assert (server.gather("item", range(1000)) == 29).all()


def test_keys_that_came_and_went_leave_nothing_but_the_order_of_the_table(tmp_path):
    model = write_model(tmp_path / "m.safetensors", keyed([-1, -3, -2], 256))
    rows = np.ones((2000, 256), np.float32)
    with UpdatedServer(tmp_path, model) as server:
        for first in range(0, 10_000, 2000):
            keys = range(first, first + 2000)
            server.update(set_rows("item", keys, rows))
            server.update(erase_rows("item", keys))
        wait_for(lambda: bytes_in(server.state) < 30_000)
        [before] = server.reduce("item", "max")
    with UpdatedServer(tmp_path, model) as server:
        assert server.reduce("item", "max")[0].tolist() == before.tolist() == [-3, -2, -1]
        assert server.models()[0].revision == 10


def test_a_restart_reuses_the_rows_of_keys_that_were_replaced_by_lower_ones(tmp_path):
    tensors = keyed(range(10_000, 20_000), 256)
    model = write_model(tmp_path / "m.safetensors", tensors)
    with UpdatedServer(tmp_path, model) as server:
        server.update(set_rows("item", range(10_000), tensors["item"]))
        server.update(erase_rows("item", range(10_000, 20_000)))
        [log] = server.state.glob("*/log")
        # The first record is an erase once the two updates have been merged.
        wait_for(lambda: log.read_bytes()[60] == 1)
    with UpdatedServer(tmp_path, model) as server:
        assert server.models()[0].tables[0].resident_bytes < 1.5 * tensors["item"].nbytes


def test_random_updates_survive_compactions_under_way(tmp_path):
    random = np.random.default_rng(5)
    expected = {key: key for key in range(0, 600, 2)}
    model = write_model(tmp_path / "m.safetensors", keyed(list(expected), 256))
    for _ in range(3):
        with UpdatedServer(tmp_path, model) as server:
            assert server.models()[0].tables[0].shape[0] == len(expected)
            held = server.pool("item", list(expected), bag_size=1)[:, 0]
            assert held.tolist() == list(expected.values())
            for _ in range(60):
                updates = []
                for erases in random.integers(2, size=3):
                    keys = random.integers(600, size=100).tolist()
                    new = keyed(random.integers(1000, size=100), 256)["item"]
                    updates.append(
                        erase_rows("item", keys) if erases else set_rows("item", keys, new)
                    )
                    for key, row in zip(keys, new, strict=True):
                        expected.pop(key, None) if erases else expected.update({key: row[0]})
                server.update(*updates)
    assert bytes_in(server.state) < 3 << 20


@measures_memory
def test_an_erase_takes_less_than_six_times_its_size(tmp_path):
    model = write_model(tmp_path / "m.safetensors", keyed([1], 1))
    ids = np.arange(5 << 20)  # Large enough that malloc maps each copy, and unmaps it when freed.
    with UpdatedServer(tmp_path, model) as server:
        server.update(erase_rows("item", [0]))
        idle = server.peak_resident_bytes()
        server.send_update(pb.UpdateRowsRequest(updates=[erase_rows("item", ids.tolist())]))
        [log] = server.state.glob("*/log")
        wait_for(lambda: os.path.getsize(log) < 1000)
        assert server.peak_resident_bytes() - idle < 6 * ids.nbytes
