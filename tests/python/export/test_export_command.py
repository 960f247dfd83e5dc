"""Names, options, the command line, and how the output appears."""

import errno
import json
import os
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from embag.export import ExportError, export
from embag.export.cli import main
from tests.support.wire import ROOT

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "a.npz", **{"item.weight": ROWS, "user.weight": ROWS, "bias": ROWS[0]})
    return tmp_path / "a.npz"


@pytest.mark.parametrize(
    "names",
    [
        {"model.sparse_arch.ebc.embedding_bags.item.weight": "item"},
        {"bert.embeddings.word_embeddings.weight": "word_embeddings"},
        {"state_dict.module._orig_mod.tower.item.weight": "tower.item"},
        {"embeddings.0.weight": "embeddings.0", "model.weight": "model"},
        {"a.embeddings.t.weight": "a.embeddings.t", "b.embeddings.t.weight": "b.embeddings.t"},
        {"t": "t", "t.weight": "t.weight"},
    ],
)
def test_a_table_takes_its_shortest_name_that_is_its_own(exported, names):
    assert list(exported(dict.fromkeys(names, ROWS)).report.tables) == list(names.values())


def test_tables_are_picked_and_set_by_any_of_their_names_or_a_glob(exported, source):
    assert 'left out "bias"' in str(exported(source).report)
    pooling = {"*": "sum", "item": "max", "b*": None}
    padding = {"sku": np.int64(-1)}
    options = {"rename": {"item.weight": "sku"}, "pooling": pooling, "padding_id": padding}
    file = exported(source, tables=["item", "b*"], **options)
    settings = {name: table.settings for name, table in file.report.tables.items()}
    assert settings == {"sku": {"pooling": "max", "padding_id": "-1"}, "bias": {}}


def test_plain_lists_in_a_mapping_are_arrays(exported, refusal):
    rows = ROWS.tolist()
    file = exported({"a": rows, "b": {"c": rows}, "bias": [1, 2], "bad": [[1], [2, 3]], "epoch": 3})
    assert {name: file[name].tolist() for name in file.tensors} == {"a": rows, "b.c": rows}
    assert 'left out "bias"' in str(file.report)
    assert 'left out "bad", which is a ragged list' in str(file.report)
    assert "ragged" in refusal({"bad": [[1], [2, 3]]})


def test_keys_can_be_given_for_a_table(exported):
    file = exported(ROWS, keys={"model": ["a", b"\xff\0", "", "é"]})
    assert file.has_words("model", [b"a", b"\xff\0", b"", "é".encode()])
    ids = [0, -1, 2**63, 2**64 - 2]
    assert exported(ROWS, keys={"*": ids})["model.keys"].tolist() == [0, -1, -(2**63), -2]


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"tables": "itme"}, '--table names "itme", but the tables are "item", "user", "bias"'),
        ({"pooling": {"bias": "sum"}}, '--pooling names "bias"'),
        ({"pooling": "avg"}, "must be one of sum, mean,"),
        ({"quantize": 3}, "must be one of 8, 4, 2"),
        ({"padding_id": 2**63}, "signed 64-bit"),
        ({"padding_id": True}, "signed 64-bit"),
        ({"rename": {"item": "user"}}, "the name of 2 tables"),
        ({"rename": {"item": "user.keys"}}, 'a part of the table "user"'),
        ({"rename": {"item": ""}}, "cannot be a table's name"),
        ({"keys": {"item": [1, 2]}}, "the shape [4, 3], but 2 keys"),
        ({"keys": {"item": [1, "2", 3, 4]}}, "all 64-bit integers or all text"),
        ({"keys": {"item": [0.5, 1, 2, 3]}}, "all 64-bit integers or all text"),
        ({"keys": {"item": [1, 2, 3, 4]}, "id_mapping": "mod"}, "rows and no keys"),
        ({"key_column": "id"}, "the source has no columns"),
        ({"vector_column": "v"}, "only for tables of data"),
        ({"on_duplicate": "any"}, "must be one of first, last"),
    ],
)
def test_a_bad_option_is_refused_by_name(refusal, source, options, phrase):
    assert phrase in refusal(source, **options)


def test_an_unknown_option_is_a_type_error(source, output):
    with pytest.raises(TypeError, match="quantise"):
        export(source, output, quantise=8)


def test_the_command_prints_each_table_and_no_progress_off_a_terminal(source, output, capsys):
    flags = "--quantize item=8 --dtype float16 --pooling item=mean --padding-id -1 --rename user=u"
    assert main([str(source), "-o", str(output), *flags.split()]) == 0
    out, err = capsys.readouterr()
    item, user, *notes = out.splitlines()
    assert item.startswith('"item": [4, 3] rowwise_uint8, 44 B, pooling mean, padding_id -1, quant')
    assert user == '"u": [4, 3] float16, 24 B, padding_id -1, NO POOLING DECLARED'
    assert notes[-1] == f'wrote "{output}", 68 B'
    assert not err


def test_progress_shows_on_a_terminal(source, output, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    export(source, output)
    assert "0%" in capsys.readouterr().err


def test_the_command_fails_in_one_line(tmp_path, output, capsys):
    assert main([str(tmp_path / "no\nfile"), "-o", str(output)]) == 1
    assert capsys.readouterr().err == f'embag-export: "{tmp_path}/no\\nfile": it does not exist\n'
    with pytest.raises(SystemExit, match="2"):
        main(["a", "-o", str(output), "--quantize", "four"])
    assert capsys.readouterr().err.count("\n") == 1


def test_the_source_is_never_replaced(tmp_path, output):
    export(ROWS, output, quiet=True)
    (tmp_path / "link").symlink_to(output)
    for source in [output, output.parent, tmp_path / "link"]:
        with pytest.raises(ExportError, match="would replace the source"):
            export(source, output, quantize=8)


@pytest.mark.parametrize(("name", "phrase"), [("a.pt", "named"), ("no/a.safetensors", "exist")])
def test_an_output_that_cannot_be_served_or_made_is_refused(tmp_path, name, phrase):
    with pytest.raises(ExportError, match=phrase):
        export(ROWS, tmp_path / name)


def test_a_version_appears_with_its_index_in_one_rename(tmp_path, monkeypatch):
    version = tmp_path / "shop/7"
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(version.exists()))
    seen = []
    export(ROWS, version, keys={"shop": [5, 6, 7, 8]}, quiet=True)
    assert seen == [False, False, False, True]  # Two files and their folder; then its parent.
    index = json.loads((version / "model.safetensors.index.json").read_text())
    assert index["weight_map"] == dict.fromkeys(["shop.keys", "shop"], "model.safetensors")
    assert "version 7 is higher" in str(export(version, tmp_path / "shop/6", quiet=True))
    for taken in ["6", "006"]:
        with pytest.raises(ExportError, match="never replaced; the next is 8"):
            export(ROWS, version.with_name(taken))
    with pytest.raises(ExportError, match="cannot be quantised"):
        export(ROWS + np.inf, tmp_path / "shop/8", quantize=8)
    assert sorted(os.listdir(version.parent)) == ["6", "7"]


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize(
    ("fail", "phrase"),
    [(full_disk, "No space left"), (lambda: signal.raise_signal(signal.SIGTERM), "interrupted")],
)
def test_the_old_file_stays_until_the_new_is_on_disk(
    source, output, monkeypatch, capsys, fail, phrase
):
    def sync(_):
        assert [p.name for p in output.parent.iterdir() if p.name[0] != "."] == [output.name]
        fail()

    output.write_text("old")
    monkeypatch.setattr(os, "fsync", sync)
    assert main([str(source), "-o", str(output)]) == 1
    assert phrase in capsys.readouterr().err
    assert [path.read_text() for path in output.parent.iterdir()] == ["old"]


@pytest.mark.parametrize("package", ["tqdm", "torch"])
def test_a_missing_package_is_named(refusal, tmp_path, monkeypatch, package):
    for module in ["pipeline", "writer", "sources.checkpoint"]:
        monkeypatch.delitem(sys.modules, f"embag.export.{module}", raising=False)
        monkeypatch.delattr(f"embag.export.{module}", raising=False)
    monkeypatch.setitem(sys.modules, package, None)
    with zipfile.ZipFile(tmp_path / "a.pt", "w") as archive:
        archive.writestr("a/data.pkl", "")
    to_install = refusal(tmp_path / "a.pt").partition("run pip install ")[2]
    assert package in to_install.split()
    assert "embag" not in to_install


def test_the_command_starts_without_the_extra_and_arrays_need_no_torch(source, output):
    program = """if True:
        import sys
        from embag.export.cli import main
        assert not {"pyarrow", "safetensors", "tqdm"} & sys.modules.keys()
        assert main() == 0 and "torch" not in sys.modules
    """
    command = [sys.executable, "-c", program, source, "-o", output, "--quantize", "4"]
    subprocess.run(command, cwd=ROOT / "client/python", check=True)
