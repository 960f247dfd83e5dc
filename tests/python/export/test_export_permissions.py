"""What is written is as private as what it is made from, and as what it replaces."""

import os
import struct

import numpy as np
import pytest

from embag.export import export, export_delta, export_difference, writer
from tests.support.processes import umask

ROWS = np.ones((4, 3), np.float32)
ONE_ROW = {"item": ROWS[:1], "item.keys": [2]}
OTHERS = 65532
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture(autouse=True)
def usual_umask():
    with umask(0o022):
        yield


@pytest.fixture
def source(tmp_path):
    (tmp_path / "source").mkdir()
    np.save(tmp_path / "source/item.npy", ROWS)
    return tmp_path / "source/item.npy"


def mode(path):
    return path.stat().st_mode & 0o777


@pytest.mark.parametrize("before", [0o600, 0o640, 0o400, 0o644])
def test_a_replaced_file_keeps_its_mode(output, before):
    output.touch(before)
    assert ("may need a chmod" in str(export(ROWS, output))) == (before != 0o644)
    assert mode(output) == before


@pytest.mark.parametrize(
    ("given", "file", "folder"),
    [(0o600, 0o600, 0o700), (0o440, 0o640, 0o750), (0o666, 0o644, 0o755)],
)
def test_an_export_is_as_private_as_its_source(source, output, tmp_path, given, file, folder):
    source.chmod(given)
    output.touch(0o644)
    assert mode(export(source, output).output) == file
    version = export(source.parent, tmp_path / "shop/1").output
    assert (mode(version), *map(mode, version.iterdir())) == (folder, file, file)


def test_a_private_folder_or_delta_makes_the_export_private(source, output):
    delta = export_delta(ONE_ROW, source.parent).output
    for private in [source.parent, delta.parent, delta]:
        private.chmod((before := mode(private)) & 0o700)
        assert mode(export(source.parent, output).output) == 0o600
        private.chmod(before)
        output.unlink()


def test_a_delta_is_as_private_as_its_base_and_its_sources(source, tmp_path):
    folder, keys = source.parent, tmp_path / "keys.txt"
    keys.write_text("1\n")
    assert mode(export_delta(None, folder, erase={"item": keys}).output) == 0o644
    keys.chmod(0o600)
    assert mode(export_delta(None, folder, erase={"item": keys}).output) == 0o600
    source.chmod(0o640)
    assert mode(export_delta(ONE_ROW, folder).output) == 0o640
    assert mode(export_difference({"item": ROWS}, folder).output) == 0o640


def test_the_file_is_private_from_its_first_byte(source, output, monkeypatch):
    def header(*arguments):
        seen.extend(map(mode, output.parent.iterdir()))
        return original(*arguments)

    original, seen = writer._header, []
    monkeypatch.setattr(writer, "_header", header)
    source.chmod(0o600)
    export(source, output)
    assert set(seen) == {0o600}


@as_root
def test_the_bits_go_on_meaning_the_same_people(source, output):
    def people(path):
        return path.stat().st_uid, path.stat().st_gid, mode(path)

    output.touch(0o640)
    os.chown(output, OTHERS, OTHERS)
    assert people(export(ROWS, output).output) == (OTHERS, OTHERS, 0o640)
    source.chmod(0o640)
    assert people(export(source, output).output) == (0, OTHERS, 0o600)


def test_an_access_lists_mask_does_not_let_the_whole_group_in(source, output):
    # user::rw- user:OTHERS:r-- group::--- mask::r-- other::---
    entries = [(1, 6, -1), (2, 4, OTHERS), (4, 0, -1), (16, 4, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(source, "system.posix_acl_access", acl)
    except OSError:
        pytest.skip("the file system has no access lists")
    assert (mode(source), mode(export(source, output).output)) == (0o640, 0o600)
