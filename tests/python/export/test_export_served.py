"""Exported files, on the real server."""

import hashlib
import json

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from safetensors import safe_open
from safetensors.numpy import load_file

from embag.export import ExportError, export
from tests.support.server import SHARED_DIR, Server, needs_shared
from tests.support.wire import to_array

FILES = SHARED_DIR / "files"
REFUSED = {
    "numpy/py3-objarr.npy": "pickled objects",
    "npyz/structured.npy": "of records",
    "npyz/sparse/csr.npz": "SciPy sparse matrix",
    "ndarray_npy/example_c64_little_endian_standard.npy": "of complex128",
}
INDEX = "safetensors_jl/sharded/model.safetensors.index.json"


@pytest.fixture(autouse=True)
def small_blocks():
    """Leaves them at their real size."""


def test_the_server_answers_as_the_exported_layers_and_settings_say(output):
    torch.manual_seed(0)
    layer = torch.nn.EmbeddingBag(9, 5, mode="mean", padding_idx=2)
    rows = layer.weight.detach().numpy()
    model = torch.nn.ModuleDict({"item": layer})
    export(model, output)
    others = output.with_name("others.safetensors")
    tables = {"word": rows, "word.keys": list("abcdefghi"), "word.default": rows[0], "hashed": rows}
    options = {
        "quantize": {"word": 4},
        "on_missing": "default_row",
        "id_mapping": {"hashed": "mod"},
    }
    report = export(tables, others, **options)

    with Server(output.parent) as server:
        ids = [1, 2, 8, 2, 2, 3]
        expected = layer(torch.tensor(ids).view(2, 3)).detach()
        assert_allclose(server.pool("item", ids, bag_size=3), expected, rtol=1e-6)
        assert_array_equal(server.pool("hashed", [-1, 10], bag_size=1), rows[[8, 1]])
        words = server.pool("word", [], keys=[bytes([c]) for c in b"abcdefghi?"], bag_size=1)
        assert np.abs(words[:9] - rows).max() == pytest.approx(report.tables["word"].max_error)
        assert_array_equal(words[9], rows[0])


def test_the_server_finds_a_tables_rows_by_the_keys_in_its_file(tmp_path):
    (tmp_path / "word.csv").write_text('title,v\n"a, b","[1, 2]"\nc,"[3, 4]"\nc,"[5, 6]"\n')
    (tmp_path / "item.jsonl").write_text('{"id": 7.0, "v": [1, 2]}\n{"id": -3.0, "v": [3, 4]}\n')
    (folder := tmp_path / "shop").mkdir()
    for name in ["word.csv", "item.jsonl"]:
        export(tmp_path / name, folder / f"{name}.safetensors", on_duplicate="last")
    with Server(folder) as server:
        assert server.pool("word", [], keys=[b"c", b"a, b"], bag_size=2).tolist() == [[6, 8]]
        assert server.pool("item", [-3, 7], bag_size=1).tolist() == [[3, 4], [1, 2]]


def served_values(server, path, table, expected):
    """Reads a keyed table's rows in the order of the file's keys."""
    where = {"model": path.stem}
    if "first_key_hex" not in expected:
        indices = np.arange(table.shape[0])
        return server.gather(table.name, indices, **where)

    def rows(**fields):
        feature = {"table": table.name, "pooling": "POOLING_NONE", **fields}
        reply = server.lookup(feature | {"on_missing": "ON_MISSING_ERROR"}, **where)
        return to_array(reply.embeddings[0])

    with safe_open(path, "numpy") as file:
        values = rows(ids=file.get_tensor(f"{table.name}.keys"), ids_are_hashed_keys=True)
    ends = [bytes.fromhex(expected[f"{end}_key_hex"]) for end in ["first", "last"]]
    assert_array_equal(rows(keys=ends), values[[0, -1]])
    return values


@needs_shared
@pytest.mark.filterwarnings("ignore:Reading `.npy`")
def test_every_public_file_is_served_with_its_values_or_refused_for_a_reason(tmp_path):
    listed = json.loads((FILES / "expected.json").read_text())
    shards = [tensors for name, tensors in listed.items() if "/sharded/" in name]
    listed[INDEX] = {name: tensor for tensors in shards for name, tensor in tensors.items()}
    files = [path for path in FILES.glob("*/**/*") if path.is_file() and "LICENSE" not in path.name]
    assert {str(path.relative_to(FILES)) for path in files} == listed.keys()

    models = {}
    for name, tensors in listed.items():
        path = tmp_path / f"{name.replace('/', '-')}.safetensors"
        if name in REFUSED:
            with pytest.raises(ExportError, match=REFUSED[name]):
                export(FILES / name, path, tables="*")
            continue
        # The server has no text.
        lacked = [n for n, t in tensors.items() if t["dtype"].startswith(("|S", "<U"))]
        kept = {n or (FILES / name).stem: t for n, t in tensors.items() if n not in lacked}
        report = export(FILES / name, path, tables="*", rename={n: n for n in kept}, quiet=True)
        assert all(f'left out "{tensor}", which is of' in str(report) for tensor in lacked)
        models[path.stem] = path, kept

    with Server(*(path for path, _ in models.values())) as server:
        assert {model.name for model in server.models()} == models.keys()
        for model in server.models():
            path, tensors = models[model.name]
            assert {t.name: list(t.shape) for t in model.tables} == {
                name: tensor["shape"] for name, tensor in tensors.items()
            }
            for table in model.tables:
                expected = tensors[table.name]
                if table.shape:
                    values = served_values(server, path, table, expected)
                else:  # No call reads a scalar.
                    values = load_file(path)[table.name]
                digest = hashlib.sha256(values.astype("<f4").tobytes()).hexdigest()
                assert digest == expected["sha256_f32"], (model.name, table.name)
