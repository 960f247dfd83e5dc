"""Delta files: what they hold, how they are numbered, and what is refused."""

import errno
import os
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import xxhash
from numpy.testing import assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

from embag.export import ExportError, export, export_delta, export_difference, staging
from embag.export.cli import main
from tests.support.key_text import hashes
from tests.support.models import metadata_of

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)
MODEL = {
    "item": ROWS,
    "count": ROWS.astype(np.uint8),
    "word": ROWS,
    "word.keys": ["a", "b", "c", "d"],
    "word.default": ROWS[0],
}
ONE_ROW = {"item": ROWS[:1], "item.keys": [2]}


def read(report):
    return {name: tensor.tolist() for name, tensor in load_file(report.output).items()}


@pytest.fixture
def version(tmp_path):
    return export(MODEL, tmp_path / "shop/1", quiet=True).output


@pytest.fixture
def refused(version):
    def check(function, source, phrase, **options):
        before = sorted(version.glob("deltas/*"))
        with pytest.raises(ExportError, match=re.escape(phrase)):
            function(source, version, **options)
        assert sorted(version.glob("deltas/*")) == before

    return check


def test_a_delta_holds_rows_as_they_are_stored_with_checksums_and_a_stamp(version):
    rows = {"item": [[1, 2, 3]], "count": [[4, 5, 255]], "word": ROWS[:1].astype(np.float16)}
    keys = {"item": [3], "count": [0], "word": ["new"]}
    erase = {"item": [1, 0, 1], "word": ["a"]}
    report = export_delta(rows, version, keys=keys, erase=erase, fingerprint="0" * 16)
    assert (report.output, report.number) == (version / "deltas/1.safetensors", 1)
    assert '"item": 1 set, 2 erased' in str(report)
    tensors = load_file(report.output)
    assert_array_equal(tensors["item"], np.float32([[1, 2, 3]]), strict=True)
    assert_array_equal(tensors["count"], np.uint8([[4, 5, 255]]), strict=True)
    assert_array_equal([*tensors["word.keys"], *tensors["word.erase"]], hashes(["new", "a"]))
    base = load_file(next(version.glob("*.safetensors")))
    stamps = {f"{name}.base_xxh3": xxhash.xxh3_64_hexdigest(base[name].tobytes()) for name in rows}
    with safe_open(report.output, "numpy") as file:
        assert file.metadata() == {"embag.format": "2", "embag.fingerprint": "0" * 16} | stamps | {
            f"{name}.xxh3": xxhash.xxh3_64_hexdigest(t.tobytes()) for name, t in tensors.items()
        }
    assert read(export_delta(report.output, version)) == read(report)


def test_rows_for_a_quantised_table_get_the_bytes_of_a_whole_export(tmp_path):
    export(ROWS, tmp_path / "old/1", quantize=4)
    report = export_delta(ROWS[2:], tmp_path / "old/1", keys={"old": [0, 1]})
    assert (
        read(report)["old"] == load_file(tmp_path / "old/1/model.safetensors")["old"][2:].tolist()
    )


@pytest.mark.parametrize(
    ("source", "options", "phrase"),
    [
        ({"itme": ROWS}, {}, 'the base has no such table, and a delta cannot add one; it has "'),
        ({"item": ROWS}, {}, "its rows have no ids"),
        (ONE_ROW | {"item.keys": [4]}, {}, "row 0 (key 4) is not among its 4 rows"),
        (ONE_ROW | {"item.keys": ["a"]}, {}, "its keys must be integers"),
        (ONE_ROW | {"item": ROWS[:1, :2]}, {}, "the shape [3], but the given ones [2]"),
        (ONE_ROW | {"item": [[1e39, 0, 0]]}, {}, "too large for float32"),
        (ONE_ROW | {"item.default": ROWS[0]}, {}, "cannot change its default row"),
        (ONE_ROW, {"pooling": "max"}, "cannot change its pooling from undeclared to max"),
        (ONE_ROW, {"number": 0}, "must be an integer from 1"),
        (ONE_ROW, {"fingerprint": "abc"}, "16 hexadecimal digits"),
        ({"count": ROWS[:1], "count.keys": [0]}, {}, "cannot be given as floats"),
        ({"count": [[1, -1, 1]], "count.keys": [0]}, {}, "holds -1, which uint8 cannot"),
        ({"epoch": 3}, {}, "it holds no tensors"),
        (ONE_ROW | {"items.erase": [1]}, {}, '"items.erase" would erase nothing'),
        (None, {"erase": {"item": [-1]}}, "is not among its 4 rows"),
        (None, {"erase": {"word": [1]}}, "its keys must be text"),
        (None, {"erase": {"word": "abc"}}, "not one string"),
    ],
)
def test_a_delta_that_would_stop_a_server_is_not_written(refused, source, options, phrase):
    refused(export_delta, source, phrase, **options)


def test_a_delta_belongs_in_a_version_unless_its_base_is_named(version, tmp_path):
    with pytest.raises(ExportError, match=re.escape(f'one version, such as "{version}"')):
        export_delta(ONE_ROW, version.parent)
    with pytest.raises(ExportError, match="it is not a model; give --base"):
        export_delta(ONE_ROW, tmp_path)
    assert export_delta(ONE_ROW, tmp_path, base=version).output.parent == tmp_path / "deltas"


def bound_to(report):
    return metadata_of(report.output).get("item.base_xxh3")


def test_a_delta_is_bound_to_the_versions_own_files_whatever_the_base(version, tmp_path):
    checksum = xxhash.xxh3_64_hexdigest(ROWS.tobytes())
    later = export(MODEL | {"item": -ROWS}, tmp_path / "shop/later.safetensors").output
    (outbox := tmp_path / "outbox").mkdir()
    assert bound_to(export_difference(MODEL, version, base=later)) == checksum
    for _ in range(2):
        assert bound_to(export_delta(ONE_ROW, outbox, base=version)) == checksum
    with pytest.raises(ExportError, match="the base may be a later export; give --fingerprint"):
        export_difference(MODEL, outbox, base=later)
    assert bound_to(export_difference(MODEL, outbox, base=later, fingerprint="0" * 16)) is None


def test_no_id_is_erased_from_a_table_whose_rows_are_shared(tmp_path):
    version = export({"item": ROWS}, tmp_path / "1", id_mapping="mod").output
    for source, erase in [(None, {"item": [1]}), ({"item.erase": [1]}, None)]:
        with pytest.raises(ExportError, match="would zero every id that shares its row"):
            export_delta(source, version, erase=erase)


def test_a_versions_deltas_count_in_any_case_and_never_past_a_gap(version, exported, refusal):
    export_delta(None, version, erase={"word": ["a"]}).output.rename(
        first := version / "deltas/01.SAFETENSORS"
    )
    second = export_delta(None, version, erase={"word": ["c"]}).output
    for source in [version, version / "model.safetensors.index.json"]:
        assert exported(source).has_words("word", [b"b", b"d"])
    assert "it lacks the deltas beside it" in refusal(version / "model.safetensors")
    os.link(second, twin := version / "deltas/2.SafeTensors")
    assert "have the same number" in refusal(version)
    twin.unlink()
    first.unlink()
    assert '1.safetensors" is missing' in refusal(version)


@pytest.mark.parametrize(
    ("tensors", "metadata", "phrase"),
    [
        ({}, {"embag.fingerprint": "0" * 16}, "made for the fingerprint"),
        ({}, {"item.base_xxh3": "0" * 16}, "made for other contents"),
        ({}, {"item.xxh3": "0" * 16}, "it is damaged"),
        ({}, {"item.encoding": "rowwise_uint8"}, "but the table as plain"),
        ({"item.keys": np.array([4])}, {}, "not among its 4 rows"),
        ({"item.keys": np.array([0, 1])}, {}, "the shape [1, 3], but 2 keys"),
        ({"user.erase": np.array([0])}, {}, "no such table"),
        ({"count": ROWS}, {}, "neither rows"),
    ],
)
def test_a_delta_that_a_server_would_refuse_is_not_applied(
    version, refusal, refused, tensors, metadata, phrase
):
    (version / "deltas").mkdir()
    rows = {"item": ROWS[:1], "item.keys": np.array([0])}
    save_file(rows | tensors, version / "deltas/1.safetensors", metadata or None)
    assert phrase in refusal(version)
    refused(export_difference, MODEL, phrase)


def test_what_a_folded_file_continues_is_not_copied(exported, tmp_path):
    metadata = {"embag.format": "1", "embag.continues": "0" * 16, "embag.continues.revision": "3"}
    save_file({"item": ROWS}, tmp_path / "folded.safetensors", metadata)
    copied = exported(tmp_path / "folded.safetensors").metadata
    assert copied.keys() == {"embag.format", "item.xxh3"}


def no_link(*_):
    raise OSError(errno.EPERM, "")


def test_without_hard_links_two_writers_never_place_the_same_number(version, monkeypatch):
    def rename_after_a_rival(source, target):
        monkeypatch.setattr(Path, "rename", rename)
        with pytest.raises(ExportError, match="another writer is placing"):
            export_delta(ONE_ROW, version)
        return rename(source, target)

    rename = Path.rename
    monkeypatch.setattr(os, "link", no_link)
    monkeypatch.setattr(Path, "rename", rename_after_a_rival)
    export_delta(ONE_ROW, version)
    assert os.listdir(version / "deltas") == ["1.safetensors"]


def test_numbers_follow_each_other_and_are_never_reused(version, refused):
    assert [export_delta(ONE_ROW, version).number for _ in range(2)] == [1, 2]
    (version / "deltas/2.safetensors").rename(version / "deltas/002.safetensors")
    refused(export_delta, ONE_ROW, "a delta is never replaced", number=2)
    refused(export_difference, MODEL, "must be delta 3, not 4", number=4)
    assert "only once it has delta 3" in str(export_delta(ONE_ROW, version, number=4))
    refused(export_delta, ONE_ROW, '3.safetensors" is missing')


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_a_quicker_writers_delta_is_kept(version, monkeypatch, has_hard_links):
    def race(staged, output):
        if rivals:
            output.write_text(rivals.pop())
        return place(staged, output)

    place, rivals = staging.place_unless_taken, ["rival"]
    monkeypatch.setattr(staging, "place_unless_taken", race)
    if not has_hard_links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(ExportError, match="never replaced"):
        export_difference(MODEL, version)  # It would be the difference from a past revision.
    (version / "deltas/1.safetensors").unlink()
    rivals.append("rival")
    assert export_delta(ONE_ROW, version).number == 2
    assert (version / "deltas/1.safetensors").read_text() == "rival"
    assert sorted(os.listdir(version / "deltas")) == ["1.safetensors", "2.safetensors"]


def test_a_difference_compares_bytes_with_what_earlier_deltas_left(version):
    item = ROWS.copy()
    item[0, 0], item[2, 0] = -0.0, np.nan
    new = MODEL | {"item": item, "word": ROWS[[3, 0, 0]], "word.keys": ["d", "e", "a"]}
    delta = read(export_difference(new, version))
    assert set(delta) == {"item", "item.keys", "word", "word.keys", "word.keys.text", "word.erase"}
    assert (delta["item.keys"], delta["word.keys"]) == ([0, 2], list(hashes(["e"])))
    assert delta["word.erase"] == sorted(hashes(["b", "c"]))
    assert read(export_difference(new, version)) == {}
    back = read(export_difference(MODEL, version))
    assert (back["item.keys"], back["word.erase"]) == ([0, 2], list(hashes(["e"])))
    assert back["word.keys"] == list(hashes(["b", "c"]))


def test_a_difference_fits_a_model_that_was_never_exported(tmp_path):
    model = {"tower.item.weight": ROWS, "bias": ROWS[0], "scale": np.array(2.0)}
    model |= {"none": np.empty((2**40, 0)), "set": np.empty((1, 0)), "set.keys": np.array([1])}
    save_file(model, tmp_path / "a.safetensors")
    (tmp_path / "deltas").mkdir()
    foreign = {"bias": np.float64([5]), "bias.keys": np.array([0])}
    save_file(foreign, tmp_path / "deltas/1.safetensors")
    delta = read(
        export_difference(model | {"set.keys": [2], "bias": np.float32([5, 1, 2])}, tmp_path)
    )
    assert delta == {"set": [[]], "set.keys": [2], "set.erase": [1]}
    with pytest.raises(ExportError, match="cannot change a scalar"):
        export_difference(model | {"scale": np.array(3.0)}, tmp_path)


@pytest.mark.parametrize(
    ("change", "options", "phrase"),
    [
        ({"item": ROWS[:3]}, {}, "its shape from [4, 3] to [3, 3]"),
        ({"word": ROWS[:, :2], "word.default": ROWS[0, :2]}, {}, "its shape from [4, 3] to [4, 2]"),
        ({}, {"quantize": {"item": 8}}, "its type from float32 to rowwise_uint8"),
        ({}, {"padding_id": 0}, "its padding_id from undeclared to 0"),
        ({"word.default": ROWS[1]}, {}, "its default row"),
        ({"word.keys": [1, 2, 3, 4]}, {}, "its keys from text to int"),
        ({"item.keys": [1, 2, 3, 4]}, {}, "from dense to keyed"),
        ({"user": ROWS}, {}, "cannot add one"),
        ({}, {"tables": ["item", "word"]}, 'also has "count", and a delta cannot remove'),
    ],
)
def test_a_difference_in_more_than_rows_is_refused(refused, change, options, phrase):
    refused(export_difference, MODEL | change, phrase, **options)


def test_a_difference_from_a_damaged_base_is_refused(version, refused):
    file = version / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    refused(export_difference, MODEL, "it is damaged")


def test_a_difference_holds_no_table_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("embag.export.table.BLOCK_BYTES", 1 << 16)
    rows, keys = np.ones((1000, 1000), np.float32), np.arange(1000)
    export({"t": rows, "t.keys": keys}, tmp_path / "1")
    new = {"t": rows + 1, "t.keys": keys[::-1]}
    export_difference({"t": rows, "t.keys": keys}, tmp_path / "1")  # Imports what it needs.
    tracemalloc.start()
    try:
        assert export_difference(new, tmp_path / "1").tables["t"].set == 1000
        assert tracemalloc.get_traced_memory()[1] < rows.nbytes / 4
    finally:
        tracemalloc.stop()


def test_the_command_writes_both_kinds(version, tmp_path, capsys):
    np.savez(tmp_path / "rows.npz", **ONE_ROW)
    np.savez(tmp_path / "new.npz", **MODEL)
    np.save(tmp_path / "ids.npy", [1])
    (tmp_path / "day=1").write_bytes("b\r\n\r\nnope\r\n".encode("utf-16"))
    erase = ["--erase", f"word={tmp_path}/day=1", "--erase", f"item={tmp_path}/ids.npy"]
    assert main(["-o", str(version), "--delta", str(tmp_path / "rows.npz")]) == 0
    assert main(["-o", str(version), "--delta", *erase]) == 0
    assert 'lacks 1 of the 2 keys to erase, first line 3 (key "nope")' in capsys.readouterr().out
    assert main([str(tmp_path / "new.npz"), "-o", str(version), "--difference"]) == 0
    delta = load_file(version / "deltas/3.safetensors")
    assert (list(delta["item.keys"]), list(delta["word.keys"])) == ([1, 2], list(hashes(["b"])))


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("", "required: SOURCE"),
        ("a --number 1", "--number needs --delta"),
        ("a --difference --erase t=f", "--erase needs --delta"),
        ("--delta --erase t=f --erase t=g", "twice"),
        ("--delta --erase f", "must be TABLE=FILE"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(capsys, flags, phrase):
    with pytest.raises(SystemExit, match="2"):
        main(["-o", "out", *flags.split()])
    assert phrase in capsys.readouterr().err
