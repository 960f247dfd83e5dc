"""Numbered version folders, under a running server."""

import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Event

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from tests.support.models import FAST_POLLS, publish, wait_for_failure, wait_for_model, write_hole
from tests.support.server import (
    failure_at_start,
    measures_memory,
    needs_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.wire import to_array


def tables(value, names="ab", rows=4):
    return {name: np.full((rows, 2), value, np.float32) for name in names}


def value_of(server, **fields):
    reply = server.lookup({"table": "a", "ids": [0], "bag_size": 1}, **fields)
    return to_array(reply.embeddings[0])[0, 0]


@pytest.fixture
def shop(tmp_path):
    publish(tmp_path / "shop", 1, tables(1))
    return tmp_path / "shop"


def test_the_highest_number_that_loads_is_current(serve, shop):
    publish(shop, "009", tables(9))
    publish(shop, 10, tables(10))
    (publish(shop, 11, tables(11)) / "model.safetensors").write_bytes(b"")
    (shop / "12.tmp").mkdir()
    server = serve(shop)
    [model] = server.models()
    assert (model.name, model.version, model.loaded_versions) == ("shop", 10, [10])
    assert [(failure.version, failure.delta) for failure in model.failures] == [(11, 0)]
    assert value_of(server) == 10


def test_a_start_without_a_usable_version_names_the_cause(shop):
    write_model(shop / "beside.safetensors", tables(0))
    assert 'also the version folder "1"' in failure_at_start(shop)
    (shop / "beside.safetensors").unlink()
    publish(shop, "01", tables(1))
    assert "have the same number" in failure_at_start(shop)
    (shop / "01").rename(shop / "0")
    (shop / "1/model.safetensors").write_bytes(b"")
    assert 'shop/1/model.safetensors": it is empty' in failure_at_start(shop)
    shutil.rmtree(shop / "1")
    assert "versions count from 1" in failure_at_start(shop)


def test_removing_a_version_rolls_back_and_removing_all_changes_nothing(serve, shop, device):
    server = serve(FAST_POLLS, shop, **device)
    value_of(server)
    publish(shop, 2, tables(2, "abc"))
    wait_for_model(server, loaded_versions=[2])
    assert value_of(server) == 2
    assert server.metric("embag_table_ids_total", table="a") == 2
    shutil.rmtree(shop / "2")
    wait_for_model(server, loaded_versions=[1], failures=[])
    assert value_of(server) == 1
    shutil.rmtree(shop / "1")
    wait_for_failure(server, "its files are gone")
    shutil.rmtree(shop)
    wait_for_failure(server, "cannot list it")
    assert value_of(server) == 1


def test_kept_versions_can_be_pinned_also_after_a_restart(serve, shop):
    publish(shop, 2, tables(2))
    server = serve(FAST_POLLS, "--keep-versions=2", shop)
    publish(shop, 3, tables(3))
    wait_for_model(server, loaded_versions=[2, 3])
    for each in (server, serve("--keep-versions=2", shop)):
        assert [value_of(each, version=version) for version in (0, 2, 3)] == [3, 2, 3]
        with refused("NOT_FOUND", "version 1", "oldest kept is 2"):
            value_of(each, version=1)
        with refused("UNAVAILABLE", "version 4"):
            value_of(each, version=4)
    assert server.metric("embag_model_loaded_versions") == 2
    shutil.rmtree(shop / "3")
    wait_for_model(server, version=2, loaded_versions=[1, 2])


def cut_short(folder):
    os.truncate(folder / "model.safetensors", (folder / "model.safetensors").stat().st_size - 1)


def flip_a_value(folder):
    checksum = {"a.xxh3": xxh3_64_hexdigest(tables(2)["a"].tobytes())}
    write_model(folder / "model.safetensors", tables(-2), checksum)


def lose_a_table(folder):
    write_model(folder / "model.safetensors", tables(2, "a"))


def lose_an_indexed_file(folder):
    index = '{"weight_map": {"a": "model.safetensors", "c": "more.safetensors"}}'
    (folder / "model.safetensors.index.json").write_text(index)


def outgrow_the_memory(folder):
    write_hole(folder / "huge.safetensors", "c", "U8", [1 << 43], 1 << 43)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (cut_short, "model.safetensors"),
        (flip_a_value, "XXH3"),
        (lose_a_table, 'table "b": it is missing'),
        (lose_an_indexed_file, "more.safetensors"),
        pytest.param(outgrow_the_memory, "bytes of memory", marks=needs_memory),
    ],
)
def test_a_bad_version_leaves_the_old_one_serving_until_it_is_fixed(serve, shop, spoil, cause):
    server = serve(FAST_POLLS, shop)
    staged = publish(shop, "staged", tables(2))
    spoil(staged)
    folder = staged.rename(shop / "2")
    assert wait_for_failure(server, cause).version == 2
    assert server.metric("embag_model_failed_versions") == 1
    assert value_of(server) == 1

    write_model(folder / ".new", tables(2)).rename(folder / "model.safetensors")
    for extra in ("model.safetensors.index.json", "huge.safetensors"):
        (folder / extra).unlink(missing_ok=True)
    wait_for_model(server, version=2, failures=[])
    assert value_of(server) == 2


def test_a_failed_version_is_tried_again_although_its_folder_does_not_change(serve, shop, tmp_path):
    server = serve(FAST_POLLS, shop)
    staged = publish(shop, "staged", tables(2, "a"))
    (staged / "more").symlink_to(tmp_path / "mounted", target_is_directory=True)
    (tmp_path / "mounted").mkdir()
    index = '{"weight_map": {"a": "model.safetensors", "b": "more/b.safetensors"}}'
    (staged / "model.safetensors.index.json").write_text(index)
    staged.rename(shop / "2")
    wait_for_failure(server, "b.safetensors")
    write_model(tmp_path / "mounted/b.safetensors", tables(2, "b"))
    wait_for_model(server, version=2)


def test_a_folder_is_not_loaded_while_a_file_in_it_grows(serve, shop):
    poll_seconds = 0.25
    clock = publish(shop.parent / "clock", 1, tables(1)).parent  # Shows when a load is due.
    server = serve(f"--poll-seconds={poll_seconds}", shop, clock)
    for version in count(2):
        staged = publish(shop, "staged", tables(2))
        with (staged / ".copy-under-way").open("wb", buffering=0) as partial:
            write_times = [time.monotonic()]
            staged.rename(shop / str(version))
            publish(clock, version, tables(2))
            while (models := server.models())[0].version < version:
                partial.write(b"x")
                write_times.append(time.monotonic())
            longest_pause = np.diff([*write_times, time.monotonic()]).max()
        wait_for(lambda v=version: server.models()[1].version == v)
        if models[1].version < version:
            return
        assert longest_pause > poll_seconds / 2  # A busy machine paused the writer, so try again.


def test_a_flag_lets_a_version_drop_a_table(serve, shop):
    server = serve(FAST_POLLS, "--allow-missing-tables", shop)
    publish(shop, 2, tables(2, "a"))
    assert [table.name for table in wait_for_model(server, version=2).tables] == ["a"]


def test_the_age_of_a_model_is_that_of_its_files(serve, shop):
    file = shop / "1/model.safetensors"
    os.utime(file, (0, file.stat().st_mtime - 5000))
    server = serve(shop)
    assert 5000 <= server.metric("embag_model_age_seconds") < 6000
    assert 5000 <= server.metric("embag_model_revision_age_seconds") < 6000


def test_50_swaps_under_load_fail_no_call_and_mix_no_versions(serve, shop, device):
    server = serve("--poll-seconds=0.002", shop, **device)
    done, seen = Event(), set()

    def call():
        while not done.is_set():
            reply = server.lookup(*({"table": t, "ids": [0, 3], "bag_size": 1} for t in "abab"))
            assert all((to_array(rows) == reply.version).all() for rows in reply.embeddings)
            seen.add(reply.version)

    with ThreadPoolExecutor() as threads:
        callers = [threads.submit(call) for _ in range(2)]
        try:
            for version in range(2, 52):
                publish(shop, version, tables(version))
                wait_for(lambda v=version: v in seen or any(caller.done() for caller in callers))
        finally:
            done.set()
    for caller in callers:
        caller.result()
    wait_for_model(server, loaded_versions=[51])


@measures_memory
@needs_memory
def test_a_dropped_version_gives_its_memory_back(serve, tmp_path):
    big = publish(tmp_path / "shop", 1, tables(1, rows=4_000_000))
    server = serve(FAST_POLLS, big.parent)
    one_version = server.metric("process_resident_memory_bytes")
    for version in range(2, 6):
        (big.parent / str(version)).symlink_to(big)
        server.wait_for_log(re.escape(f"dropped version {version - 1} "))
    assert server.metric("process_resident_memory_bytes") < 1.1 * one_version
