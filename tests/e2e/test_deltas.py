"""Delta files, and folding them into a new model."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from tests.support.contents import METADATA, Contents, answers
from tests.support.models import (
    FAST_POLLS,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.server import SERVER, failure_at_start, write_model


def set_row(value, row=0):
    return {"item": np.full((1, 2), value, np.float32), "item.keys": [row]}


def first_row(server):
    return server.pool("item", [0], bag_size=1)[0, 0]


@pytest.fixture
def version(tmp_path):
    return publish(tmp_path / "shop", 1, {"item": np.zeros((4, 2), np.float32)})


def test_random_deltas_give_the_answers_of_a_model_written_whole(serve, tmp_path, device):
    contents = Contents(seed=1)
    folder = publish(tmp_path / "shop", 1, contents.tensors(), METADATA)
    server = serve(FAST_POLLS, folder.parent, **device)
    for number in range(1, 31):
        tensors = {}
        for name, erased, ids, rows in contents.change():
            tensors |= {name: rows, f"{name}.keys": ids, f"{name}.erase": erased}
        publish_delta(folder, number, tensors)
    wait_for_model(server, revision=30, failures=[])

    expected = answers(serve(write_model(tmp_path / "m.safetensors", contents.tensors(), METADATA)))
    assert answers(server) == expected
    assert answers(serve(folder.parent)) == expected  # A new replica, as soon as it serves.
    subprocess.run([SERVER, f"--fold-into={tmp_path}/folded.safetensors", folder], check=True)
    assert answers(serve(tmp_path / "folded.safetensors")) == expected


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
    for number in (1, 3, 4):
        publish_delta(version, number, set_row(number))
    server = serve(FAST_POLLS, version.parent)
    [failure] = wait_for_model(server, revision=1).failures
    assert (failure.version, failure.delta) == (1, 2)
    assert "delta 2 is missing" in failure.message
    assert server.metric("embag_model_stuck_deltas") == 2
    assert server.lookup().revision == first_row(server) == 1
    assert "delta 2 is missing" in failure_at_start(
        f"--fold-into={version}/../folded.safetensors", version
    )

    publish_delta(version, 2, {})
    wait_for_model(server, revision=4, failures=[])
    assert server.metric("embag_model_revision") == first_row(server) == 4
    assert server.metric("embag_model_stuck_deltas") == 0
    assert server.metric("embag_rows_updated_total") == 3


def test_a_bad_delta_changes_nothing_until_it_is_mended(serve, version):
    server = serve(FAST_POLLS, version.parent)
    good = set_row(5)
    for cause, tensors, metadata in [
        ("XXH3", good, {"item.xxh3": "1"}),
        ("metadata says 0000000000000002", good, {"item.keys.xxh3": "2"}),
        ("made for the fingerprint", good, {"embag.fingerprint": "0123456789abcdef"}),
        ("upgrade embag", good, {"embag.format": "2"}),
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
    publish_delta(version, 1, set_row(5))
    server = serve(FAST_POLLS, version.parent)
    publish(version.parent, 2, {"item": np.ones((4, 2), np.float32)})
    wait_for_model(server, version=2, revision=0)
    assert first_row(server) == 1
    shutil.rmtree(version.parent / "2")
    wait_for_model(server, version=1, revision=1)
    assert first_row(server) == 5


def test_a_delta_is_not_laid_over_files_that_were_replaced(serve, version):
    server = serve(FAST_POLLS, version)
    write_model(version / "model.safetensors", {"item": np.ones((5, 2), np.float32)})
    publish_delta(version, 1, set_row(5))
    wait_for_failure(server, "files have changed")
    assert first_row(server) == 0


def test_a_version_that_is_published_again_has_the_deltas_that_came_with_it(serve, version):
    publish_delta(version, 1, set_row(5))
    publish_delta(version, 2, set_row(6))
    server = serve(FAST_POLLS, version.parent)
    corrected = publish(version.parent, "staged", {"item": np.zeros((4, 2), np.float32)})
    publish_delta(corrected, 1, set_row(7))
    shutil.rmtree(version)
    corrected.rename(version)
    wait_for_model(server, revision=1, failures=[])
    assert first_row(server) == 7


def test_folding_does_not_fall_back_on_an_earlier_version(version, tmp_path):
    os.truncate(publish(version.parent, 2, {"item": [0]}) / "model.safetensors", 0)
    fold = f"--fold-into={tmp_path}/folded.safetensors"
    assert "it is empty" in failure_at_start(fold, version.parent)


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
    original = write_model(tmp_path / "original.safetensors", tensors, metadata)
    folded = tmp_path / "folded.safetensors"
    subprocess.run([SERVER, f"--fold-into={folded}", original], check=True)
    assert len({model.fingerprint for model in serve(original, folded).models()}) == 1
    assert "must be a new file" in failure_at_start(f"--fold-into={folded}", original)
