"""Delta files."""

import os
import shutil

import numpy as np
import pytest

from tests.support.contents import METADATA, Contents, answers
from tests.support.models import (
    FAST_POLLS,
    item,
    item_delta,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.server import failure_at_start, wait_for, write_model
from tests.support.updates import fold_into


def first_row(server):
    return server.pool("item", [0], bag_size=1)[0, 0]


@pytest.fixture
def version(tmp_path):
    return publish(tmp_path / "shop", 1, item(0))


def test_random_deltas_give_the_answers_of_a_model_written_whole(serve, tmp_path, device):
    contents = Contents(seed=1)
    folder = publish(tmp_path / "shop", 1, contents.tensors(), METADATA)
    server = serve(FAST_POLLS, folder.parent, **device)
    for number in range(1, 31):
        publish_delta(folder, number, contents.next_delta())
    wait_for_model(server, revision=30, failures=[])

    expected = answers(serve(contents.write(tmp_path / "m.safetensors")))
    assert answers(server) == expected
    assert answers(serve(folder.parent)) == expected  # A new replica, as soon as it serves.
    assert answers(serve(fold_into(tmp_path / "folded.safetensors", folder))) == expected


def test_a_keyed_table_grows_from_nothing_to_many_chunks(serve, tmp_path, device):
    empty = {"item": np.zeros((0, 256), np.float32), "item.keys": np.zeros(0, np.int64)}
    folder = publish(tmp_path / "shop", 1, empty)
    for number, keys in enumerate(np.split(np.arange(9000), [1, 2000, 2100]), start=1):
        rows = np.repeat(keys, 256).reshape(-1, 256).astype(np.float32)
        publish_delta(folder, number, {"item": rows, "item.keys": keys * 7})
    server = serve(folder, **device)
    keys = np.arange(0, 9000, 41)
    assert (server.pool("item", (keys * 7).tolist(), bag_size=1) == keys[:, None]).all()
    [table] = server.models()[0].tables
    assert table.shape == [9000, 256]
    assert 9000 * 1024 < table.resident_bytes < 9000 * 1024 + (3 << 20)


def test_a_missing_delta_stops_at_the_last_good_revision(serve, version):
    server = serve(FAST_POLLS, version.parent)
    for number in (1, 3, 4):
        publish_delta(version, number, item_delta(number))
    wait_for(lambda: server.metric("embag_model_stuck_deltas") == 2)
    [failure] = wait_for_model(server, revision=1).failures
    assert (failure.version, failure.delta) == (1, 2)
    assert "delta 2 is missing" in failure.message
    assert server.lookup().revision == first_row(server) == 1
    assert "delta 2 is missing" in failure_at_start(
        f"--fold-into={version}/../folded.safetensors", version
    )

    publish_delta(version, 2, {})
    wait_for_model(server, revision=4, failures=[])
    assert server.metric("embag_model_revision") == first_row(server) == 4
    assert server.metric("embag_model_stuck_deltas") == 0
    assert server.metric("embag_rows_updated_total") == 3


def test_a_bad_delta_changes_nothing_until_it_is_fixed(serve, version):
    server = serve(FAST_POLLS, version.parent)
    good = item_delta(5)
    for cause, tensors, metadata in [
        ("XXH3", good, {"item.xxh3": "1"}),
        ("metadata says 0000000000000002", good, {"item.keys.xxh3": "2"}),
        ("made for the fingerprint", good, {"embag.fingerprint": "0123456789abcdef"}),
        ("upgrade embag", good, {"embag.format": "3"}),
        ("but the table as plain", good, {"item.encoding": "rowwise_uint4"}),
        ("ids[1] is 4, but the table has 4 rows", good | {"item.erase": [1, 4]}, None),
        ('no table "other"', good | {"other.erase": [1]}, None),
        ("neither rows", good | {"rows": good["item"]}, None),
        ("there are 2 keys", good | {"item.keys": [0, 1]}, None),
        ("list of int64", good | {"item.keys": np.zeros(1, np.int32)}, None),
        ("it must be [1, 2]", good | {"item": np.ones((1, 3), np.float32)}, None),
        ("the rows are int8", good | {"item": np.ones((1, 2), np.int8)}, None),
        ("too large for float32", good | {"item": np.full((1, 2), 1e300)}, None),
    ]:
        publish_delta(version, 1, tensors, metadata)
        assert wait_for_failure(server, cause).delta == 1
        assert server.lookup().revision == first_row(server) == 0
    os.truncate(version / "deltas/1.safetensors", 0)
    wait_for_failure(server, "it is empty")
    assert server.metric("embag_model_stuck_deltas") == 1

    publish_delta(version, 1, good, {"embag.fingerprint": server.models()[0].fingerprint})
    wait_for_model(server, revision=1, failures=[])
    assert first_row(server) == 5


def test_deltas_belong_to_their_version(serve, version):
    publish_delta(version, 1, item_delta(5))
    server = serve(FAST_POLLS, version.parent)
    publish(version.parent, 2, item(1))
    wait_for_model(server, version=2, revision=0)
    assert first_row(server) == 1
    shutil.rmtree(version.parent / "2")
    wait_for_model(server, version=1, revision=1)
    assert first_row(server) == 5


def test_a_delta_is_not_laid_over_files_that_were_replaced(serve, version):
    server = serve(FAST_POLLS, version)
    write_model(version / ".new", {"other": [0]}).rename(version / "model.safetensors")
    publish_delta(version, 1, item_delta(5))
    wait_for_failure(server, "lacks table")
    assert first_row(server) == 0


def test_replaced_files_do_not_get_the_deltas_of_the_earlier_ones(serve, version):
    publish_delta(version, 1, item_delta(5))
    server = serve(FAST_POLLS, version.parent)
    write_model(version / ".new", item(1)).rename(version / "model.safetensors")
    wait_for_failure(server, "still those of the earlier contents")
    assert server.gather("item", [0, 1])[:, 0].tolist() == [5, 0]
    shutil.rmtree(version / "deltas")
    wait_for_model(server, revision=0, failures=[])
    assert first_row(server) == 1


def test_a_delta_that_fits_no_replica_keeps_none_from_starting(serve, version):
    publish_delta(version, 1, item_delta(5))
    publish_delta(version, 2, item_delta(6, row=4))
    [model] = serve(version).models()
    assert (model.revision, [failure.delta for failure in model.failures]) == (1, [2])


def test_a_version_that_is_published_again_has_the_deltas_that_came_with_it(serve, version):
    publish_delta(version, 1, item_delta(5))
    publish_delta(version, 2, item_delta(6))
    server = serve(FAST_POLLS, version.parent)
    corrected = publish(version.parent, "staged", item(0))
    publish_delta(corrected, 1, item_delta(7))
    shutil.rmtree(version)
    corrected.rename(version)
    wait_for_model(server, revision=1, failures=[])
    assert first_row(server) == 7
