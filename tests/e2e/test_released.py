"""What earlier releases stored opens whole, and gives the answers that it gave then."""

import json
import shutil
import subprocess

import numpy as np
import pytest

from tests.support.server import SERVER, SHARED_DIR, failure_at_start, needs_shared
from tests.support.updates import UpdatedServer, erase_rows, fold_into
from tests.support.wire import to_array

pytestmark = needs_shared


@pytest.fixture
def stored(tmp_path):
    copy = shutil.copytree(SHARED_DIR / "released/format-1", tmp_path / "stored")
    subprocess.run(["chmod", "-R", "u+w", copy], check=True)
    return copy


def check_answers(server, stored, name, identity=("version", "revision", "fingerprint")):
    listed = json.loads((stored / "expected.json").read_text())
    expected = listed[name]
    features = [
        feature | {"keys": [key.encode() for key in feature.get("keys", [])]}
        for feature in listed["features"]
    ]
    reply = server.lookup(*features)
    [model] = server.models()
    assert [getattr(model, field) for field in identity] == [expected[f] for f in identity]
    assert (list(reply.missing), list(model.failures)) == (expected["missing"], [])
    for rows, wanted in zip(reply.embeddings, expected["embeddings"], strict=True):
        np.testing.assert_allclose(to_array(rows), wanted, rtol=1e-6)


def test_a_version_with_delta_files_opens(serve, stored, device):
    check_answers(serve(stored / "with_deltas", **device), stored, "with_deltas")


def test_a_state_folder_opens_and_takes_more_updates(stored, device):
    for _ in range(2):
        with UpdatedServer(stored, stored / "with_state", **device) as server:
            check_answers(server, stored, "with_state")
    assert not (stored / "state/rocksdb").exists()
    with UpdatedServer(stored, stored / "with_state", **device) as server:
        assert server.update(erase_rows("user", [7]), version=3, if_revision=2).revision == 3


def test_a_state_folder_can_be_folded_before_any_server_has_converted_it(serve, stored):
    state = f"--state-dir={stored}/state"
    folded = fold_into(stored / "folded.safetensors", state, stored / "with_state")
    check_answers(serve(folded), stored, "with_state", identity=())


def test_a_conversion_that_is_cut_off_at_any_step_starts_again(stored):
    state, model = stored / "state", stored / "with_state"
    database = shutil.copytree(state / "rocksdb", stored / "database")
    full_disk = "prlimit", "--fsize=100"
    failed = subprocess.run(
        [*full_disk, SERVER, f"--state-dir={state}", model], capture_output=True
    )
    assert b"File too large" in failed.stderr
    assert (state / "format").read_text() == "1\n"
    # As a kill leaves it: with a log half written, with all written, and with the format changed.
    (state / ".0123456789abcdef").mkdir()
    for format_number in (1, 1, 2):
        shutil.copytree(database, state / "rocksdb", dirs_exist_ok=True)
        (state / "format").write_text(f"{format_number}\n")
        with UpdatedServer(stored, model) as server:
            check_answers(server, stored, "with_state")
        assert len([path for path in state.iterdir() if path.is_dir()]) == 1


def test_a_state_folder_is_not_opened_for_a_renamed_model(stored):
    renamed = (stored / "with_state").rename(stored / "renamed")
    assert '"with_state"' in failure_at_start(f"--state-dir={stored}/state", renamed)
