"""Whatever changes under a path, a replica serves what a fresh one would, or shows a failure."""

import json
import os
import shutil
import subprocess
from itertools import count

import numpy as np
import pytest
from safetensors.numpy import save
from xxhash import xxh3_64_hexdigest

from tests.support.models import (
    FAST_POLLS,
    item,
    item_delta,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
    write_hole,
)
from tests.support.processes import running
from tests.support.server import COMMAND, SERVER, needs_memory, refused, wait_for, write_model


def value_of(server):
    return server.gather("item", 0)[0]


def replace(path, tensors, in_place):
    """Keeps the size and the mtime, as `cp -p` and `rsync -t` can."""
    before = path.stat()
    written = path if in_place else path.with_name(".new")
    with written.open("r+b" if in_place else "wb") as file:
        file.write(save(tensors))
    os.utime(written, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert written.rename(path).stat().st_size == before.st_size


@pytest.fixture
def shop(tmp_path):
    return publish(tmp_path / "shop", 1, item(1)).parent


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("served", ["", "1", "1/model.safetensors"])
@needs_memory
def test_a_file_replaced_with_the_same_size_and_time_is_loaded(serve, shop, served, in_place):
    server = serve(FAST_POLLS, shop / served)
    replace(shop / "1/model.safetensors", item(2), in_place)
    wait_for(lambda: value_of(server) == 2)


def test_a_replaced_file_that_only_the_index_names_is_loaded(serve, shop):
    (shop / "1/parts").mkdir()
    part = (shop / "1/model.safetensors").rename(shop / "1/parts/a.safetensors")
    index = {"weight_map": {"item": "parts/a.safetensors"}}
    (shop / "1/model.safetensors.index.json").write_text(json.dumps(index))
    server = serve(FAST_POLLS, shop)
    replace(part, item(2), in_place=False)
    wait_for(lambda: value_of(server) == 2)


def test_a_link_that_is_pointed_elsewhere_is_followed(serve, shop, tmp_path):
    publish(shop, 2, item(2))
    (tmp_path / "current").symlink_to(shop / "1")
    server = serve(FAST_POLLS, tmp_path / "current")
    (tmp_path / "next").symlink_to(shop / "2")
    (tmp_path / "next").rename(tmp_path / "current")
    wait_for(lambda: value_of(server) == 2)


def test_a_plain_folder_can_become_one_of_numbered_folders(serve, shop):
    plain = shop / "1"
    server = serve(FAST_POLLS, plain)
    publish(plain, 7, item(7))
    wait_for_failure(server, "also the version folder")
    (plain / "model.safetensors").unlink()
    wait_for_model(server, loaded_versions=[7], failures=[])


@needs_memory
def test_a_plain_file_that_is_spoiled_or_removed_shows_a_failure(serve, shop):
    file = shop / "1/model.safetensors"
    server = serve(FAST_POLLS, file)
    file.write_bytes(b"")
    wait_for_failure(server, "it is empty")
    file.unlink()
    wait_for_failure(server, "its files are gone")
    assert value_of(server) == 1


@pytest.mark.parametrize("in_place", [False, True])
def test_a_corrected_delta_is_taken(serve, shop, in_place):
    first = publish_delta(shop / "1", 1, item_delta(5))
    publish_delta(shop / "1", 2, {})
    server = serve(FAST_POLLS, shop)
    replace(first, item_delta(6), in_place)
    wait_for(lambda: value_of(server) == 6)
    wait_for_model(server, revision=2, failures=[])


def test_a_corrected_delta_is_found_among_many(serve, shop):
    publish_delta(shop / "1", 1, item_delta(5))
    for number in range(2, 1500):
        (shop / f"1/deltas/{number}.safetensors").write_bytes(save({}))
    server = serve(FAST_POLLS, shop)
    replace(shop / "1/deltas/1.safetensors", item_delta(6), in_place=True)
    wait_for(lambda: value_of(server) == 6)


def test_a_delta_that_is_only_touched_loads_nothing_again(serve, shop):
    first = publish_delta(shop / "1", 1, item_delta(5))
    server = serve(FAST_POLLS, shop)
    replace(first, item_delta(5), in_place=False)
    publish_delta(shop / "1", 2, {})
    wait_for_model(server, revision=2)
    assert server.log.count("loaded model") == 1


def test_a_delta_may_have_its_extension_in_either_case_but_needs_a_number(serve, shop):
    server = serve(FAST_POLLS, shop)
    staged = publish_delta(shop / "1", "first", item_delta(5))
    wait_for_failure(server, "first.safetensors")
    staged.rename(staged.with_name("1.SAFETENSORS"))
    wait_for_model(server, revision=1, failures=[])
    assert value_of(serve(shop)) == 5


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [(os.unlink, "delta 1 is missing"), (lambda path: os.truncate(path, 20), "1.safetensors")],
)
def test_a_fresh_replica_is_unready_while_it_lacks_a_delta(serve, shop, tmp_path, spoil, cause):
    version = publish(shop, 2, item(2))
    first = publish_delta(version, 1, {"item.erase": [0]})
    publish_delta(version, 2, {})
    running = serve(FAST_POLLS, shop)
    spoil(first)
    assert wait_for_failure(running, cause).delta == 1
    assert value_of(running) == 0

    address = f"unix:{tmp_path}/s"
    fresh = serve(FAST_POLLS, f"--listen={address}", shop, wait=False)
    fresh.wait_for_log(f"not ready: .*{cause}")
    health = subprocess.run([COMMAND, "health", "--address", address])
    assert health.returncode == 1
    fresh.connect(address)
    with refused("UNAVAILABLE", cause):
        fresh.models()
    publish_delta(version, 1, {"item.erase": [0]})
    fresh.wait_for_log("serving at")
    for server in (fresh, running):
        wait_for_model(server, version=2, revision=2, failures=[])
        assert value_of(server) == 0


def test_a_new_version_that_lacks_a_delta_waits_for_it(serve, shop):
    server = serve(FAST_POLLS, shop)
    staged = publish(shop, ".staged", item(2))
    publish_delta(staged, 2, {})
    staged.rename(shop / "2")
    assert wait_for_failure(server, "delta 1 is missing").version == 2
    assert value_of(server) == 1
    publish_delta(shop / "2", 1, item_delta(5))
    wait_for_model(server, version=2, revision=2, failures=[])


@pytest.mark.parametrize("name", ["v2", "2.0", "2024-06-01", "deltas"])
def test_a_folder_that_is_passed_over_is_named(serve, shop, name):
    server = serve(FAST_POLLS, shop)
    folder = publish(shop, name, item(2))
    for each in (server, serve(shop)):
        wait_for_failure(each, f'{name}" is not served')
        each.wait_for_log(f'{name}" is not served')
    folder.rename(shop / "2")
    wait_for_model(server, version=2, failures=[])


def test_a_folder_that_cannot_be_read_is_not_taken_for_removed(serve, shop, tmp_path):
    # Root reads everything, unless it gives up these rights.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.getuid() == 0)
    command = [*as_user, SERVER, FAST_POLLS, shop]
    target = publish(tmp_path, "mounted", item(2))
    (shop / "2").symlink_to(target)
    server = serve(*command[1:], binary=command[0])
    for mode in (0, 0o400):
        target.chmod(mode)
        assert wait_for_failure(server, "Permission denied").version == 2
        target.chmod(0o700)
        wait_for_model(server, version=2, failures=[])
    target.rename(tmp_path / "unmounted")
    wait_for_failure(server, "No such file")
    assert server.log.count("loaded model") == 1


def keep_open(file, size):
    file.write(bytes(size - file.tell()))


def leave_a_hole(file, size):
    file.truncate(size)
    file.close()


def reserve_room(file, size):
    os.posix_fallocate(file.fileno(), 0, size)
    file.close()


@pytest.mark.parametrize("allocate", [keep_open, leave_a_hole, reserve_room])
@pytest.mark.parametrize("name", ["2/model.safetensors", "1/deltas/1.safetensors"])
def test_a_file_that_is_still_being_filled_does_not_go_live(serve, shop, allocate, name):
    rows = 10_000
    keys = {"item.keys": np.zeros(rows, np.int64)} if "deltas" in name else {}
    whole = save(item(2, rows) | keys)
    server = serve(FAST_POLLS, shop)
    with (shop / ".new").open("wb", buffering=0) as file:
        file.write(whole[: 8 + int.from_bytes(whole[:8], "little")])
        allocate(file, len(whole))
        (shop / name).parent.mkdir()
        (shop / ".new").rename(shop / name)
        wait_for_failure(server, "never written" if file.closed else "open for writing")
        assert value_of(server) == 1
        with (shop / name).open("r+b") as filler:
            filler.write(whole)
    wait_for(lambda: value_of(server) == 2)


def publish_sparse(shop, version, checksum=False):
    tables = item(0, 100_000)
    tables["item"][0] = version
    metadata = {"item.xxh3": xxh3_64_hexdigest(tables["item"].tobytes())} if checksum else None
    dense = write_model(shop / ".dense", tables, metadata)
    os.utime(dense, (0, 0))
    (shop / ".new").mkdir()
    subprocess.run(["cp", "-p", "--sparse=always", dense, shop / ".new/m.safetensors"], check=True)
    return (shop / ".new").rename(shop / str(version))


def test_a_sparse_version_needs_checksums_or_acceptance_however_old_it_is(serve, shop):
    sparse = publish_sparse(shop, 2)
    server = serve(FAST_POLLS, shop)
    wait_for_failure(server, "never written")
    (sparse / "accepted").touch()
    wait_for_model(server, version=2)
    publish_sparse(shop, 3, checksum=True)
    wait_for_model(server, version=3)


def test_a_sparse_version_that_serves_may_be_touched(serve, tmp_path):
    version = publish_sparse(tmp_path, 1)
    server = serve(FAST_POLLS, tmp_path)
    (version / "m.safetensors").touch()
    server.wait_for_log("dropped version 1")
    publish_delta(version, 1, {"item.erase": [0]})
    wait_for_model(server, revision=1, failures=[])


@pytest.mark.parametrize("fault", ["removed", "misfit"])
def test_a_reload_does_not_bring_erased_rows_back(serve, shop, fault):
    publish_delta(shop / "1", 1, {"item.erase": [0]})
    server = serve(FAST_POLLS, shop)
    if fault == "removed":
        shutil.rmtree(shop / "1/deltas")
        (shop / "1/model.safetensors").touch()
    else:
        publish_delta(shop / "1", 1, {"itme.erase": [0]})
    wait_for_failure(server, "was applied and is missing" if fault == "removed" else "itme")
    assert (value_of(server), server.models()[0].revision) == (0, 1)


def test_a_folder_that_never_settles_shows_a_failure(serve, shop):
    server = serve("--poll-seconds=0.1", shop)
    staged = publish(shop, ".staged", item(2))
    writer = "sh", "-c", "while echo; do sleep 0.002; done"
    with (staged / "training.log").open("w") as log, running(*writer, stdout=log):
        for version in count(2):  # On a busy machine the writer may pause for a whole poll.
            staged = staged.rename(shop / str(version))
            model = wait_for(
                lambda v=version: (m := server.models()[0]) and (m.version == v or m.failures) and m
            )
            if any("keeps changing" in failure.message for failure in model.failures):
                break
            assert version < 50


@needs_memory
def test_a_load_holds_up_no_other_model(serve, shop, tmp_path):
    slow = publish(tmp_path / "slow", 1, item(1)).parent
    server = serve(FAST_POLLS, "--shard=0/4096", shop, slow)
    staged = publish(slow, ".staged", item(2))
    # A terabyte takes minutes to read, and the shard keeps little of it.
    write_hole(staged / "large.safetensors", "large", "U8", [1 << 20, 1 << 20], 1 << 40)
    (staged / "accepted").touch()
    staged.rename(slow / "2")
    for version in (2, 3):
        publish(shop, version, item(version))
        server.wait_for_log(f'loaded model "shop" .* version {version},')
    assert server.log.count('"slow"') == 1
    shutil.rmtree(slow / "2")
