"""What only a server with tables on disk does. Other modules hold it to the rules of each call."""

import os

import numpy as np
import pytest
import xxhash
from numpy.testing import assert_array_equal

from embag.export import erase
from tests.support.key_text import hashes, listed
from tests.support.models import (
    FAST_POLLS,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
    write_hole,
)
from tests.support.server import (
    ON_GPU,
    failure_at_start,
    measures_memory,
    refused,
    wait_for,
    write_model,
)
from tests.support.updates import UpdatedServer, fold, fold_into, set_rows
from tests.support.wire import pb

MIB = 1 << 20
LIMIT = ["--device=cpu", "--host-memory-limit=1MiB", "--row-cache-limit=1MiB"]
SEARCH = pb.ScoreRequest(table="big", query=[{"table": "big", "ids": [0], "bag_size": 1}], top_k=1)


def table(mebibytes, start=0):
    """Rows of 256 bytes, each of its number plus `start`."""
    numbers = np.arange(int(mebibytes * 4096), dtype=np.float32) + start
    return np.repeat(numbers[:, None], 64, axis=1)


def values(server, ids, name="big"):
    return server.pool(name, ids, pooling="POOLING_NONE")[:, 0].tolist()


def reads(server):
    return server.metric("embag_disk_reads_total")


@pytest.fixture
def path(tmp_path):
    return write_model(tmp_path / "m.safetensors", {"big": table(4)})


def test_the_smallest_tables_stay_in_memory(serve_tables):
    tables = {"big": table(4), "middle": table(0.6), "small": table(0.3), "tiny": table(0.1)}
    server = serve_tables(tables, *LIMIT)
    assert server.devices() == {"big": "disk", "middle": "disk", "small": "cpu", "tiny": "cpu"}
    server.wait_for_log(r'"model" has 2 tables on disk, 4.8 MB, read with (Linux AIO|plain reads)')
    features = [{"table": name, "ids": [5, 7], "bag_size": 2} for name in tables]
    assert len({tensor.data for tensor in server.lookup(*features).embeddings}) == 1


def test_a_model_that_fits_uses_no_disk(serve_tables):
    assert serve_tables({"t": table(0.99)}, *LIMIT).devices() == {"t": "cpu"}


def test_the_order_is_gpu_then_memory_then_disk(serve, tmp_path):
    tables = {"big": table(8), "large": table(1.9), "middle": table(1.5), "small": table(0.5)}
    model = write_model(tmp_path / "m.safetensors", tables)
    server = serve(*LIMIT, "--device=auto", "--gpu-memory-limit=4MiB", model, **ON_GPU)
    assert server.devices() == {"big": "disk", "large": "cuda:0", "middle": "disk", "small": "cpu"}
    for count in [3, 100_000]:  # The second is streamed.
        ids = (np.arange(count) % 2000).tolist()
        features = [{"table": name, "ids": ids, "bag_size": count} for name in tables]
        assert len({tensor.data for tensor in server.lookup(*features).embeddings}) == 1


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.asfortranarray(table(2)), "Fortran"), (table(2).astype(">f4"), "big-endian")],
)
def test_a_layout_that_cannot_be_read_in_place_is_resident_or_refused(
    serve, tmp_path, array, cause
):
    np.save(tmp_path / "big.npy", array)
    error = failure_at_start(*LIMIT, tmp_path / "big.npy")
    assert all(phrase in error for phrase in [cause, "embag-export", "--host-memory-limit"])
    server = serve("--device=disk", "--host-memory-limit=3MiB", tmp_path / "big.npy")
    assert server.devices() == {"big": "cpu"}
    assert values(server, [9]) == [9]


def test_a_key_index_over_the_limit_is_refused(tmp_path):
    tables = {"t": np.zeros((60_000, 1), np.float32), "t.keys": np.arange(60_000)}
    error = failure_at_start(*LIMIT, write_model(tmp_path / "m.safetensors", tables))
    assert "even with its rows on disk" in error


def test_each_missing_row_is_read_once_and_then_found_in_the_cache(serve, path):
    server = serve(*LIMIT, path)
    feature = {"table": "big", "ids": [100, 5000, 100, 9000], "bag_size": 2}
    first = server.lookup(feature, feature)
    assert reads(server) == 3
    assert server.lookup(feature, feature) == first
    assert reads(server) == server.metric("embag_row_cache_rows") == 3
    assert server.metric("embag_disk_read_duration_seconds_count") == 3
    assert 3 * 4096 <= server.metric("embag_disk_read_bytes_total") <= 6 * 4096
    for name in ["embag_row_cache_hits_total", "embag_row_cache_misses_total"]:
        assert server.metric(name, model="m", table="big") == 8


def test_calls_that_read_more_than_the_cache_holds_do_not_flush_it(serve, tmp_path):
    server = serve(*LIMIT, write_model(tmp_path / "m.safetensors", {"big": table(40)}))
    hot, everything = list(range(0, 160_000, 100)), list(range(40 * 4096))
    values(server, hot)
    for _ in range(4):
        server.reduce("big", "sum")
        server.gather("big", [0], axis=1)
        server.stub.Score(SEARCH)
        server.pool("big", everything, bag_size=len(everything))
        server.pool("big", everything[:50_000], bag_size=50_000)
    before = reads(server)
    assert values(server, hot) == hot
    assert reads(server) == before


@measures_memory
def test_memory_stays_within_the_limit_and_the_buffers_of_a_call(serve, tmp_path):
    model = write_model(tmp_path / "m.safetensors", {"big": table(256)})
    server = serve(*LIMIT, "--host-memory-limit=16MiB", "--row-cache-limit=1GiB", model)
    at_start = server.resident_bytes()
    random = np.random.default_rng(0)
    for _ in range(20):
        server.pool("big", random.integers(0, 256 * 4096, 4000).tolist(), bag_size=4000)
    server.reduce("big", "sum")
    server.pool("big", list(range(256 * 4096)), bag_size=256 * 4096)
    used = server.metric("embag_row_cache_bytes") + server.metric("embag_host_memory_used_bytes")
    assert 14 * MIB < used <= server.metric("embag_host_memory_limit_bytes") == 16 * MIB
    assert server.peak_resident_bytes() < at_start + 110 * MIB


def test_a_gather_counts_the_whole_rows_that_it_reads(serve, path):
    with refused("RESOURCE_EXHAUSTED", "--max-read-bytes"):
        serve(*LIMIT, "--max-read-bytes=1MiB", path).gather("big", [0], axis=1)


@pytest.mark.parametrize("change", [os.remove, lambda path: path.rename(path.with_name("other"))])
def test_a_file_that_is_removed_or_renamed_keeps_serving(serve, path, change):
    server = serve(*LIMIT, path)
    change(path)
    assert values(server, [3, 16_000]) == [3, 16_000]


def overwrite(path):
    with open(path, "r+b") as file:
        file.seek(-2 * MIB, os.SEEK_END)
        file.write(np.full(MIB // 2, -1, np.float32))


def overwrite_and_restore_the_time(path):
    before = path.stat()
    overwrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def truncate(path):
    os.truncate(path, 2 * MIB)


def checksummed(path, rows):
    return write_model(path, {"big": rows}, {"big.xxh3": xxhash.xxh3_64_hexdigest(rows)})


@pytest.mark.parametrize(
    ("spoil", "flags"),
    [(spoil, []) for spoil in [overwrite, overwrite_and_restore_the_time, truncate]]
    + [(truncate, ["--trust-checksums"])],
)
def test_a_spoiled_file_gives_unavailable_until_it_is_replaced(serve, path, spoil, flags):
    server = serve(*LIMIT, FAST_POLLS, *flags, checksummed(path, table(4)))
    assert values(server, [16_000]) == [16_000]
    spoil(path)
    calls = [
        lambda: values(server, [16_001]),
        lambda: server.gather("big", [16_001]),
        lambda: server.gather("big", [0], axis=1),
        lambda: server.reduce("big", "sum"),
        lambda: server.pool("big", [16_001] * 70_000, bag_size=70_000),
        lambda: server.stub.Score(SEARCH),
    ]
    for call in calls:
        with refused("UNAVAILABLE", "m.safetensors", 'cannot read table "big"'):
            call()
    assert values(server, [16_000]) == [16_000]  # It is cached, as it was at the load.
    wait_for_failure(server, 'cannot read table "big"')
    assert server.metric("embag_disk_read_failures_total") >= len(calls)

    checksummed(path.with_name(".new"), table(4, start=1)).rename(path)
    wait_for_model(server, failures=[])
    assert values(server, [16_000, 16_001]) == [16_001, 16_002]


def test_trusted_checksums_spare_the_read_and_keep_the_fingerprint(serve, path):
    verified = serve(*LIMIT, checksummed(path, table(4)))
    trusted = serve(*LIMIT, "--trust-checksums", path)
    assert trusted.models()[0].fingerprint == verified.models()[0].fingerprint
    assert trusted.metric("embag_host_memory_used_bytes") == 0
    overwrite(path)
    with refused("UNAVAILABLE", "changed while it was served"):
        values(trusted, [0])
    assert "XXH3" in failure_at_start(*LIMIT, path)
    assert values(serve(*LIMIT, "--trust-checksums", path), [16_000]) == [-1]  # So it did not read.


def test_a_file_without_checksums_is_checked_also_under_trust(serve, path):
    server = serve(*LIMIT, "--trust-checksums", path)
    overwrite_and_restore_the_time(path)
    with refused("UNAVAILABLE", "changed while it was served"):
        values(server, [16_000])


@pytest.mark.parametrize("keyed", [False, True])
def test_a_new_version_is_warm_when_it_goes_live(serve, tmp_path, keyed):
    def version(number):
        order = np.random.default_rng(number).permutation(16_384)
        tensors = {"big": table(4, number)[order], "big.keys": order}
        publish(tmp_path / "shop", number, tensors if keyed else {"big": table(4, number)})

    version(1)
    server = serve(*LIMIT, "--host-memory-limit=2MiB", FAST_POLLS, tmp_path / "shop")
    hot = list(range(0, 16_000, 50))
    values(server, hot)
    version(2)
    server.wait_for_log("dropped version 1")
    before = reads(server)
    assert values(server, hot) == [i + 2 for i in hot]
    assert reads(server) == before
    wait_for(lambda: server.metric("embag_row_cache_rows") == len(hot))


def test_a_new_version_gets_the_memory_of_the_one_before_it(serve, tmp_path):
    def version(number):
        tables = {"big": table(4, number), "small": table(0.6, number)}
        staged = publish(tmp_path / "shop", "staged", tables)
        publish_delta(staged, 1, {"small": table(4, -50)[:1], "small.keys": [7]})
        staged.rename(tmp_path / "shop" / str(number))

    version(1)
    server = serve(*LIMIT, FAST_POLLS, tmp_path / "shop")
    for number in [2, 3]:
        version(number)
        wait_for_model(server, version=number)
        wait_for(lambda: server.devices() == {"big": "disk", "small": "cpu"})
        assert values(server, [6, 7], "small") == [6 + number, -50]
    wait_for(lambda: server.log.count("moved 1 tables") == 2)


def test_updated_rows_take_the_caches_memory_and_then_are_refused(serve, path, tmp_path):
    with UpdatedServer(tmp_path, *LIMIT, path) as server:
        for first in range(0, 8000, 1000):
            values(server, list(range(first, first + 1000)))
        assert server.metric("embag_row_cache_bytes") > 0.8 * MIB
        for _ in range(50):  # The same rows again take no more.
            server.update(set_rows("big", range(200), table(4, -1)[:200]))
        done = 0
        with refused("RESOURCE_EXHAUSTED", "--host-memory-limit", "--fold-into"):
            while True:
                ids = range(done, done + 200)
                server.update(set_rows("big", ids, table(4, 0.5)[ids]))
                done += 200
        assert done > 1500
        used = server.metric("embag_host_memory_used_bytes")
        assert used + server.metric("embag_row_cache_bytes") <= MIB
        expected = np.arange(16_384) + (np.arange(16_384) < done) / 2
        assert_array_equal(values(server, range(16_384)), expected)

    folded = fold_into(tmp_path / "folded.safetensors", *LIMIT, f"--state-dir={server.state}", path)
    assert_array_equal(values(serve(folded), range(16_384)), expected)
    with UpdatedServer(tmp_path, *LIMIT, path) as server:  # What it took, it can load again.
        assert_array_equal(values(server, range(16_384)), expected)


def test_an_erasure_takes_effect_when_deltas_have_filled_the_memory(serve, tmp_path):
    version = publish(tmp_path / "shop", 1, {"big": table(4, start=1)})
    server = serve(*LIMIT, FAST_POLLS, version.parent)
    for number in range(1, 30):
        ids = list(range(200 * number, 200 * number + 200))
        publish_delta(version, number, {"big": table(4)[ids], "big.keys": ids})
    wait_for_failure(server, "--fold-into")
    erase(version.parent, "big", range(16_000))
    wait_for(lambda: not any(values(server, range(16_000))))
    assert values(server, [16_000]) == [16_001]


def test_inserted_text_keys_stay_within_the_limit_and_their_fold_goes_live(tmp_path):
    words = [b"word %d" % i for i in range(20_000)]
    shop = tmp_path / "shop"
    tensors = {"big": table(5)[:20_000], "big.keys": hashes(words), "big.keys.text": listed(words)}
    publish(shop, 1, tensors)
    limit = [*LIMIT, "--host-memory-limit=4MiB"]
    with UpdatedServer(tmp_path, *limit, FAST_POLLS, shop) as server:
        with refused("RESOURCE_EXHAUSTED", "--fold-into"):
            for batch in range(100):
                keys = [(b"%d %d" % (batch, i)).ljust(500) for i in range(50)]
                server.update(set_rows("big", [], table(1)[:50], keys=keys), version=1)
        assert 5 < batch < 60
        fold(shop, *limit, f"--state-dir={server.state}").rename(shop / "2")
        wait_for_model(server, version=2, failures=[])


def test_updates_leave_the_next_version_room_for_a_table_that_must_be_resident(tmp_path):
    def version(number):
        staged = publish(tmp_path / "shop", "staged", {"big": table(8)})
        np.save(staged / "fortran.npy", np.asfortranarray(table(2)))
        staged.rename(tmp_path / "shop" / str(number))

    version(1)
    limit = [*LIMIT, "--host-memory-limit=5MiB"]
    with UpdatedServer(tmp_path, *limit, FAST_POLLS, tmp_path / "shop") as server:
        with refused("RESOURCE_EXHAUSTED", "--fold-into"):
            for first in range(0, 32_000, 200):
                server.update(set_rows("big", range(first, first + 200), table(1)[:200]), version=1)
        assert first > 0
        version(2)
        wait_for_model(server, version=2, failures=[])


def test_a_model_too_large_for_the_machine_names_the_flag_and_is_served_with_it(serve, tmp_path):
    rows, path = 1 << 32, tmp_path / "m.safetensors"
    write_hole(path, "big", "F32", [rows, 64], rows * 256, {"big.xxh3": "0" * 16})
    with open(path, "r+b") as file:
        file.seek(-256, os.SEEK_END)
        file.write(np.full(64, 7, np.float32))
    without = {"EMBAG_DEVICE": "cpu", "EMBAG_HOST_MEMORY_LIMIT": "", "EMBAG_ROW_CACHE_LIMIT": ""}
    assert "--host-memory-limit" in failure_at_start(path, env=without)
    assert values(serve(*LIMIT, "--trust-checksums", path), [0, rows - 1]) == [0, 7]
