"""--fold-into, and the updates that come between a fold and its publication."""

import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import numpy as np
import pytest

from tests.support.contents import METADATA, Contents, answers
from tests.support.models import (
    FAST_POLLS,
    item,
    item_delta,
    metadata_of,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.processes import umask
from tests.support.server import failure_at_start, refused, wait_for, write_model
from tests.support.updates import (
    UpdatedServer,
    bytes_in,
    erase_rows,
    fold,
    fold_served,
    set_item,
    set_rows,
)


def column(server, **fields):
    return server.gather("item", range(4), **fields)[:, 0].tolist()


@pytest.fixture
def shop(tmp_path):
    return publish(tmp_path / "shop", 1, item(0)).parent


def test_updates_since_a_fold_are_carried_over_and_back(serve, tmp_path, device):
    contents = Contents(seed=3)
    shop = publish(tmp_path / "shop", 1, contents.tensors(), METADATA).parent

    def change(server, version):
        updates = contents.next_updates()
        for at in range(0, len(updates), 2):  # A call for each table.
            server.update(*updates[at : at + 2], version=version)

    with UpdatedServer(tmp_path, FAST_POLLS, shop, **device) as server:
        change(server, 1)
        staged = fold_served(server, shop)
        change(server, 1)
        staged.rename(shop / "2")
        wait_for_model(server, loaded_versions=[2], revision=7)
        change(server, 2)
        change(server, 1)
        after = answers(serve(contents.write(tmp_path / "m.safetensors")))
        assert answers(server) == after
    with UpdatedServer(tmp_path, FAST_POLLS, shop, **device) as server:
        assert answers(server) == after
        shutil.rmtree(shop / "2")
        wait_for_model(server, version=1, revision=28)
        assert answers(server) == after


@pytest.mark.parametrize("keep", [1, 2])
def test_a_writer_need_not_pause_for_folds(tmp_path, shop, keep):
    done = Event()

    def write(server):
        revision = 1
        while not done.is_set():
            reply = server.update(set_item(revision + 1, row=0), version=1, if_revision=revision)
            revision = reply.revision
        return revision

    flags = FAST_POLLS, f"--keep-versions={keep}", shop
    with UpdatedServer(tmp_path, *flags) as server, ThreadPoolExecutor() as threads:
        server.update(set_item(7, row=1), version=1)
        writer = threads.submit(write, server)
        try:
            for version in (2, 3, 4):
                wait_for(lambda: writer.done() or server.models()[0].revision > 1)
                fold_served(server, shop).rename(shop / str(version))
                wait_for_model(server, version=version)
        finally:
            done.set()
        last = writer.result()
        for version in server.models()[0].loaded_versions:
            assert column(server, version=version) == [last, 7, 0, 0]
    with UpdatedServer(tmp_path, *flags) as server:
        assert column(server) == [last, 7, 0, 0]


def test_a_plain_file_can_be_replaced_by_its_fold(tmp_path):
    model = write_model(tmp_path / "shop.safetensors", item(0))
    with UpdatedServer(tmp_path, "--poll-seconds=1000", model) as server:
        server.update(set_item(1, row=0))
        staged = fold_served(server, model)
        server.update(set_item(2, row=1))
        (staged / "model.safetensors").rename(model)
        server.update(set_item(3, row=2))
    with UpdatedServer(tmp_path, model) as server:
        assert (column(server), server.models()[0].revision) == ([1, 2, 3, 0], 2)


def test_a_key_that_a_fold_holds_stays_erased_however_the_log_is_compacted(tmp_path):
    empty = {"item": np.zeros((0, 256), np.float32), "item.keys": np.zeros(0, np.int64)}
    shop = publish(tmp_path / "shop", 1, empty).parent
    rows = np.ones((4000, 256), np.float32)
    flags = FAST_POLLS, "--keep-updates-seconds=0", shop
    with UpdatedServer(tmp_path, *flags) as server:
        server.update(set_rows("item", range(4000), rows), version=1)
        staged = fold_served(server, shop)
        erase = erase_rows("item", range(1, 4000))
        for _ in range(3):
            server.update(set_rows("item", range(4000), rows), version=1)
            server.update(erase, version=1)

        def is_compacted():
            # A compaction that began before the last erase keeps those rows. This asks for another.
            server.update(erase, version=1)
            return bytes_in(server.state) < 1.5 * rows.nbytes

        wait_for(is_compacted)
    staged.rename(shop / "2")
    shutil.rmtree(shop / "1")
    for _ in range(2):
        with UpdatedServer(tmp_path, *flags) as server:
            assert server.models()[0].tables[0].shape == [1, 256]
            wait_for(lambda: bytes_in(server.state) < rows.nbytes / 10)  # What was folded goes.


def test_a_fold_whose_later_updates_cannot_be_told_is_held_back(tmp_path):
    rows = np.ones((2000, 256), np.float32)
    shop = publish(tmp_path / "shop", 1, {"item": rows}).parent
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        server.update(set_rows("item", [0], rows[:1]), version=1)
        staged = fold_served(server, shop)
        [pin] = server.state.glob("*/fold-1")
        os.utime(pin, (0, 0))
        server.update(set_rows("item", range(2000), rows * 2), version=1)
        wait_for(lambda: not pin.exists())
        staged.rename(shop / "2")
        assert wait_for_failure(server, "fold again").version == 2
        fold_served(server, shop).rename(shop / "3")
        wait_for_model(server, version=3, failures=[])
        assert server.gather("item", 5)[0] == 2


def test_a_fold_of_another_state_folder_does_not_hide_this_one(tmp_path, shop):
    (tmp_path / "other").mkdir()
    with UpdatedServer(tmp_path / "other", shop) as other:
        other.update(set_item(1, row=0), version=1)
        staged = fold_served(other, shop)
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        server.update(set_item(2, row=0), version=1)
        staged.rename(shop / "2")
        wait_for_failure(server, "folded from other updates")
        assert column(server)[0] == 2


def test_other_contents_continue_nothing_though_they_have_the_metadata(tmp_path, shop):
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        server.update(set_item(1, row=0), version=1)
        folded = metadata_of(fold_served(server, shop) / "model.safetensors")
        copied = {k: v for k, v in folded.items() if k.startswith("embag.continues")}
        assert copied["embag.continues.fingerprint"] == server.models()[0].fingerprint
        server.update(set_item(2, row=1), version=1)
        publish(shop, 2, item(9), copied)
        wait_for_model(server, version=2, revision=0)
        assert column(server) == [9] * 4


@pytest.mark.parametrize("flags", [(), ("--shard=0/1",)])
def test_a_fold_that_lacks_delta_files_is_held_back(serve, shop, flags):
    publish_delta(shop / "1", 1, item_delta(1, row=0))
    staged = fold(shop)
    for number in (2, 3):
        publish_delta(shop / "1", number, item_delta(number, row=number))
    server = serve(FAST_POLLS, *flags, shop)
    staged.rename(shop / "2")
    for each in (server, serve(*flags, shop)):
        each.wait_for_log("version 2: .*folded from version 1 and lacks its deltas 2 to 3")
    if flags:
        return
    assert wait_for_failure(server, "lacks its deltas 2 to 3").version == 2
    assert column(server) == [1, 0, 2, 3]
    fold(shop).rename(shop / "3")
    wait_for_model(server, version=3, failures=[])
    assert column(server) == [1, 0, 2, 3]

    publish_delta(shop / "1", 4, item_delta(4, row=1))  # A writer that has not moved on.
    assert wait_for_failure(server, "lacks its delta 4").version == 3
    (shop / "1/deltas/4.safetensors").unlink()
    wait_for_model(server, version=3, failures=[])


def test_a_fold_is_held_back_although_the_delta_files_were_removed(serve, shop):
    publish_delta(shop / "1", 1, item_delta(1, row=0))
    staged = fold(shop)
    publish_delta(shop / "1", 2, item_delta(2, row=1))
    server = serve(FAST_POLLS, shop)
    shutil.rmtree(shop / "1")
    staged.rename(shop / "2")
    wait_for_failure(server, "lacks its delta 2")
    assert column(server) == [1, 2, 0, 0]


def test_a_fold_with_no_updates_is_refused(shop, tmp_path):
    assert "--state-dir" in failure_at_start(f"--fold-into={tmp_path}/f.safetensors", shop)
    assert not (tmp_path / "f.safetensors").exists()


def test_folding_does_not_fall_back_on_an_earlier_version(shop, tmp_path):
    os.truncate(publish(shop, 2, {"item": [0]}) / "model.safetensors", 0)
    assert "it is empty" in failure_at_start(f"--fold-into={tmp_path}/f.safetensors", shop)


def test_folding_keeps_all_that_a_table_declares_and_overwrites_nothing(serve, tmp_path):
    tensors = {
        'a"\n': np.ones((3, 2), np.float16),
        'a"\n.default': np.ones(2, np.float16),
        "cube": np.arange(8, dtype=np.int16).reshape(2, 2, 2),
        "scalar": np.array(True),
        "text": np.ones(2, np.float32),
        "text.keys": np.array([5, -5]),
    }
    settings = {"pooling": "max", "padding_id": "-1", "on_missing": "skip", "id_mapping": "mod"}
    metadata = {f'a"\n.{key}': value for key, value in settings.items()} | {"text.key_type": "text"}
    original = publish(tmp_path, "original", tensors, metadata)
    publish_delta(original, 1, {})
    folded = fold(original) / "model.safetensors"
    [fingerprint] = {model.fingerprint for model in serve(original, folded).models()}
    assert metadata_of(folded)["embag.continues.as"] == fingerprint
    assert "must be a new file" in failure_at_start(f"--fold-into={folded}", original)


@pytest.mark.parametrize(
    ("private", "mode", "expected"),
    [
        ("1/model.safetensors", 0o600, 0o600),
        ("1/model.safetensors", 0o640, 0o640),
        ("1/deltas/1.safetensors", 0o600, 0o600),
        ("1", 0o700, 0o600),
        ("1", 0o755, 0o644),
    ],
)
def test_a_folded_file_is_no_more_readable_than_its_sources(shop, private, mode, expected):
    publish_delta(shop / "1", 1, {})
    subprocess.run(["chmod", "-R", "u=rwX,go=rX", shop], check=True)
    (shop / private).chmod(mode)
    with umask(0o022):
        assert stat.S_IMODE((fold(shop) / "model.safetensors").stat().st_mode) == expected


def test_a_late_delta_does_not_strand_the_deltas_of_a_fold(serve, tmp_path, shop):
    publish_delta(shop / "1", 1, item_delta(1, row=0))
    fold(shop).rename(shop / "2")
    publish_delta(shop / "2", 1, item_delta(2, row=1))
    late = publish_delta(shop / "1", 2, item_delta(3, row=2))
    assert "lacks its delta 2" in failure_at_start(f"--fold-into={tmp_path}/m.safetensors", shop)
    fresh = serve(FAST_POLLS, shop, wait=False)
    fresh.wait_for_log("not ready: .*lacks its delta 2")
    late.rename(shop / "2/deltas/2.safetensors")
    fresh.await_serving()
    wait_for_model(fresh, version=2, revision=2)
    assert column(fresh) == [1, 2, 3, 0]


def test_a_retrained_version_gets_no_update_through_a_fold_that_had_its_number(tmp_path, shop):
    with UpdatedServer(tmp_path, FAST_POLLS, shop) as server:
        server.update(set_item(1, row=0), version=1)
        fold_served(server, shop).rename(shop / "2")
        wait_for_model(server, version=2)
    shutil.rmtree(shop / "2")
    with UpdatedServer(tmp_path, "--poll-seconds=1000", shop) as server:
        server.update(set_item(2, row=1), version=2)
        publish(shop, 2, item(1))
        with refused("UNAVAILABLE", "version 2 have changed"):
            server.update(set_item(3, row=2), version=2)
        assert column(server) == [1, 2, 0, 0]


def test_a_fold_is_as_old_as_the_model_that_it_continues(serve, shop):
    os.utime(shop / "1/model.safetensors", (1e9, 1e9))
    publish_delta(shop / "1", 1, item_delta(1, row=0))
    fold(shop).rename(shop / "2")
    server = serve(shop)
    assert server.models()[0].version == 2
    assert server.metric("embag_model_age_seconds") > 5e8
