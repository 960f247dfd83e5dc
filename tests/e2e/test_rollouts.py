"""Checked versions, the file `current`, and embag check, diff and promote."""

import shutil
import subprocess

import numpy as np
import pytest
from xxhash import xxh3_64_hexdigest

from embag.export import ExportError, export, export_delta
from tests.support.cluster import Cluster
from tests.support.command import failure_of
from tests.support.load import filled, read, under_load
from tests.support.models import (
    FAST_POLLS,
    publish,
    publish_delta,
    wait_for_failure,
    wait_for_model,
)
from tests.support.server import COMMAND, failure_at_start, refused, wait_for, write_model


def ones(*shape, last=1, dtype=np.float32):
    values = np.ones(shape or (5, 3), dtype)
    values.flat[-1] = last
    return values


def packed(code, scale, bias):
    """Two rows of 4-bit codes."""
    return np.tile(np.uint8([code, *np.float16([scale, bias]).view(np.uint8)]), (2, 1))


GOOD = {"t": ones(), "k": ones(), "k.keys": np.arange(5), "q": packed(1, 1, 0)}
DECLARED = {"t.pooling": "mean", "k.key_type": "int", "q.encoding": "rowwise_uint4"}
DECLARED["embag.features"] = '{"f": {"table": "q"}}'
# What replaces some of those, or with None removes it, and what the failure then says.
BAD = [
    ({"t": ones(5, 4)}, {}, '"t": its width is 4, and was 3'),
    ({"t": ones(4, 3)}, {}, '"t": it has 4 rows, and had 5'),
    ({"t": None}, {"t.pooling": None}, '"t": it is missing'),
    ({"k.keys": None}, {"k.key_type": None}, '"k": its kind of key is the row number, and was int'),
    ({}, {"k.key_type": "text"}, '"k": its kind of key is text'),
    ({}, {"t.pooling": "sum"}, '"t": its pooling is sum, and was mean'),
    ({}, {"t.padding_id": "0"}, '"t": its padding_id is 0'),
    ({}, {"t.id_mapping": "mod"}, '"t": its id_mapping is mod'),
    ({}, {"embag.features": None}, 'feature "f": it is missing'),
    ({}, {"embag.features": '{"f": {"table": "q", "pooling": "max"}}'}, "pooling=max, and was"),
    ({"t": ones(last=np.nan)}, {}, '"t": it holds NaN or infinity'),
    ({"t": ones(last=-np.inf, dtype=np.float16)}, {}, '"t": it holds NaN or infinity'),
    ({"k": ones(last=np.inf, dtype=np.float64)}, {}, '"k": it holds NaN or infinity'),
    ({"t.default": ones(3, last=np.nan)}, {}, '"t": it holds NaN or infinity'),
    ({"q": packed(1, np.nan, 0)}, {}, '"q": it holds NaN or infinity'),
    ({"t": ones() * -0.0}, {}, '"t": it holds only zeros'),
    ({"q": packed(0, 1, 0)}, {}, '"q": it holds only zeros'),
    ({"k": ones()[:0], "k.keys": np.arange(0)}, {}, '"k": it is empty'),
]


def publish_changed(folder, version, tensors=None, metadata=None):
    def changed(entries, changes):
        return {name: v for name, v in (entries | (changes or {})).items() if v is not None}

    return publish(folder, version, changed(GOOD, tensors), changed(DECLARED, metadata))


@pytest.fixture
def shop(tmp_path):
    return publish_changed(tmp_path / "shop", 1).parent


@pytest.mark.parametrize("flags", [(), ("--shard=1/2",)])
def test_each_kind_of_bad_version_is_held_back_also_after_a_restart(serve, shop, flags, device):
    def verdicts(server):
        [model] = server.models()
        return model.loaded_versions, {f.version: f.message for f in model.failures}

    running = serve(FAST_POLLS, *flags, shop, **device)
    for version, (tensors, metadata, _) in enumerate(BAD, 2):
        publish_changed(shop, version, tensors, metadata)
    wait_for(lambda: len(verdicts(running)[1]) == len(BAD))
    loaded, failures = verdicts(running)
    assert loaded == [1]
    for version, (*_, cause) in enumerate(BAD, 2):
        assert cause in failures[version]
        assert " in version 1;" in failures[version]
    assert verdicts(serve(*flags, shop, **device)) == (loaded, failures)

    longer = ones(9, 3, last=65504, dtype=np.float16)
    publish_changed(shop, 99, {"t": longer, "k": ones(1, 3), "k.keys": [9], "n": [0]})
    wait_for_model(running, version=99)
    assert serve(*flags, shop).models()[0].version == 99
    shutil.rmtree(shop / "99")
    wait_for_model(running, version=1)


def test_a_nan_is_found_anywhere_in_a_table_of_many_pieces(embag, tmp_path):
    values = np.ones((700_001, 3), np.float32)
    publish(tmp_path, 1, {"t": values})
    for version, row in enumerate([0, 349_525, 700_000], 2):
        values[row, 1] = np.nan
        assert "NaN" in embag.error("check", publish(tmp_path, version, {"t": values}))
        values[row] = 1


def test_later_versions_are_compared_with_one_that_was_accepted(serve, shop, embag):
    server = serve(FAST_POLLS, shop)
    odd = {"t": ones(5, 4, last=np.nan)}
    for version in (2, 3):
        publish_changed(shop, version, odd)
    publish_changed(shop, 4)
    wait_for_model(server, version=4)
    shutil.rmtree(shop / "4")
    wait_for_model(server, version=1)
    (shop / "2/accepted").touch()
    wait_for_model(server, version=3, failures=[])
    publish_changed(shop, 4)
    assert "was 4 in version 3" in wait_for_failure(server, "its width is 3").message
    assert serve(shop).models()[0].version == 3


def test_a_damaged_version_is_not_the_one_before(serve, tmp_path):
    publish(tmp_path / "shop", 1, {"t": ones(5, 4)}, {"t.xxh3": xxh3_64_hexdigest(b"other")})
    publish(tmp_path / "shop", 2, {"t": ones()})
    assert serve(tmp_path / "shop").models()[0].version == 2


def test_a_running_server_checks_against_a_version_whose_folder_is_gone(serve, shop):
    server = serve(FAST_POLLS, shop)
    shutil.rmtree(shop / "1")
    publish_changed(shop, 2, {"t": ones(last=np.nan)})
    wait_for_failure(server, "NaN")


def test_the_file_current_picks_the_version_and_the_highest_fill_up(serve, shop, embag):
    for version in (2, 3):
        publish_changed(shop, version)
    (shop / "current").write_bytes(b"\xef\xbb\xbf1\r\n")
    server = serve(FAST_POLLS, "--keep-versions=2", shop)
    wait_for_model(server, version=1, loaded_versions=[1, 3], failures=[])
    assert server.lookup({"table": "t", "ids": [0], "bag_size": 1}).version == 1
    assert server.metric("embag_model_version") == 1
    with refused("UNAVAILABLE", "current version is 1"):
        server.gather("t", 0, version=2)
    assert "version 2 is current" in embag("promote", shop, "2")
    wait_for_model(server, version=2, loaded_versions=[2, 3])
    assert serve(shop).models()[0].loaded_versions == [2]
    (shop / "current").unlink()
    wait_for_model(server, version=3, loaded_versions=[2, 3])


@pytest.mark.parametrize(
    ("text", "cause"), [("3", "holds NaN"), ("9", "has no folder"), ("v2", "a version's number")]
)
def test_a_file_current_that_cannot_be_followed_changes_nothing(serve, shop, embag, text, cause):
    publish_changed(shop, 2)
    publish_changed(shop, 3, {"t": ones(last=np.nan)})
    embag("promote", shop, "1")
    server = serve(FAST_POLLS, shop)
    (shop / "current").write_text(text)
    wait_for_failure(server, cause)
    assert server.models()[0].loaded_versions == [1]
    assert cause in failure_at_start(shop)
    embag("promote", shop, "2")
    wait_for_model(server, loaded_versions=[2], failures=[])


def test_promote_refuses_a_bad_version_unless_its_changes_are_accepted(serve, shop, embag):
    publish_changed(shop, 2, {"t": ones(5, 4)})
    (publish_changed(shop, 3) / "model.safetensors").write_bytes(b"")
    assert "its width is 4" in embag.error("promote", shop, "2")
    assert "it is empty" in embag.error("promote", shop, "3", "--accept-changes")
    assert "the highest is 3" in embag.error("promote", shop, "4")
    assert "not a number" in embag.error("promote", shop, "0x2", status=2)
    assert not [*shop.glob("current"), *shop.glob("*/accepted")]
    server = serve(FAST_POLLS, shop)
    embag("promote", shop, "2", "--accept-changes")
    wait_for_model(server, version=2)
    embag("promote", shop, "1")
    wait_for_model(server, version=1)


def test_a_canary_a_promotion_and_a_rollback_over_shards_fail_no_call(embag, tmp_path):
    shop = publish(tmp_path / "shop", 1, filled(1)).parent
    embag("promote", shop, "1")
    with Cluster().start(shop, shop, replicas=2, flags=[FAST_POLLS]) as cluster:
        router = cluster.router
        with under_load(router) as wait_for_version:
            publish(shop, 2, filled(2))
            wait_for_model(router, version=1, loaded_versions=[1, 2])
            assert [read(router, version).version for version in (0, 2)] == [1, 2]
            for version in (2, 1):
                embag("promote", shop, str(version))
                wait_for_version(version)
            cluster.replace(0)
            publish(shop, 3, filled(3))
            wait_for_model(router, version=1, loaded_versions=[1, 3])
            embag("promote", shop, "2")  # Shards load it, and then keep neither version for it.
            wait_for_version(2)


def test_check_says_what_a_server_would(embag, shop, tmp_path):
    assert "passes as version 1" in embag("check", shop)
    staged = publish_changed(shop, ".new", {"t": ones(5, 4)})
    assert "its width is 4" in embag.error("check", staged)
    elsewhere = staged.rename(tmp_path / "elsewhere")
    assert "passes" in embag("check", elsewhere / "model.safetensors")
    assert "its width is 4" in embag.error("check", elsewhere, "--against", shop)
    elsewhere.rename(shop / "2")
    assert "its width is 4" in embag.error("check", shop, "--shard=0/2")
    publish_delta(shop / "1", 1, {"absent.erase": [1]})
    assert 'no table "absent"' in embag.error("check", shop / "1")
    assert "no file or folder" in embag.error("check", tmp_path / "absent", status=2)
    assert "--against" in embag("help", "check")


def test_the_file_commands_name_the_program_that_they_lack(tmp_path):
    alone = shutil.copy(COMMAND, tmp_path)
    process = subprocess.Popen([alone, "check", "."], stderr=subprocess.PIPE, text=True)
    assert f"{tmp_path}/embag-server" in failure_of(process)[1]


def test_diff_counts_rows_and_measures_how_far_they_moved(embag, tmp_path):
    random = np.random.default_rng(0)
    old = random.normal(size=(5000, 4)).astype(np.float32)
    new = old.copy()
    new[:1000] += random.normal(size=(1000, 4)).astype(np.float32)
    keys = np.arange(5000) * 7
    same = {"scalar": np.float32(2), "nan": ones(last=np.nan)}
    before = same | {"k": old, "k.keys": keys, "d": ones(), "gone": [1], "wide": ones()}
    after = same | {"k": new[::-1], "k.keys": keys[::-1], "d": ones(7, 3, dtype=np.float16)}
    publish(tmp_path, 1, before)
    publish(tmp_path, 2, after | {"added": [1], "wide": ones(5, 4)})
    publish_delta(tmp_path / "2", 1, {"k.erase": keys[-2:], "k": old[:1], "k.keys": [-1]})

    diff = embag.json("diff", tmp_path / "1", tmp_path / "2")
    assert (diff["tables_added"], diff["tables_gone"]) == (["added"], ["gone"])
    tables = {table.pop("name"): table for table in diff["tables"]}
    distances = np.linalg.norm(new - old, axis=1)[:1000]
    cosines = (new * old).sum(1) / np.linalg.norm(new, axis=1) / np.linalg.norm(old, axis=1)
    counts = [1, 2, 4998, 1000, 1000 / 4998]
    movement = [distances.mean(), distances.max(), cosines[:1000].mean()]
    assert list(tables["k"].values()) == pytest.approx([*counts, *movement, None])
    assert [tables[name]["rows_changed"] for name in ("d", "scalar", "nan")] == [0, 0, 0]
    assert tables["d"]["rows_added"] == 2
    text = embag("diff", tmp_path / "1", tmp_path / "2")
    assert '"k": 1 rows added, 2 gone, 1000 of 4998 changed (20%)' in text
    assert "BREAKING: its width is 4" in text


def test_the_exporter_accepts_changes_and_keeps_deltas_to_versions_in_use(serve, embag, tmp_path):
    shop = tmp_path / "shop"
    export({"t": ones()}, shop / "1", quiet=True)
    export({"t": ones(5, 4)}, shop / "2", accept_changes=True, quiet=True)
    assert serve(shop).models()[0].version == 2

    def erase_a_row(**options):
        return export_delta(None, shop / "1", erase={"t": [0]}, quiet=True, **options).number

    with pytest.raises(ExportError, match=r"the highest is 2.*--any-version"):
        erase_a_row()
    assert erase_a_row(any_version=True) == 1
    embag("promote", shop, "1")
    assert erase_a_row() == 2
    assert "embag promote" in str(export({"t": ones(5, 4)}, shop / "3", quiet=True))


def test_a_delta_that_is_moved_into_place_waits_for_no_poll(serve, tmp_path):
    plain = tmp_path / "shop"
    plain.mkdir()
    write_model(plain / "model.safetensors", {"t": ones()})
    server = serve("--poll-seconds=86400", plain)
    for number in (1, 2):  # The first makes the folder.
        publish_delta(plain, number, {"t.erase": [number]})
        wait_for_model(server, revision=number)
    export_delta(None, plain, erase={"t": [3]}, quiet=True)
    wait_for_model(server, revision=3, failures=[])
