"""safetensors, .npy, .npz and Parquet."""

import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

from embag.export import export

ROWS = np.arange(120, dtype=np.float32).reshape(40, 3)
WORDS = [f"wörd {i}".encode() for i in range(40)]
WRITERS = {
    "t.npy": np.save,
    "t.npz": lambda path, rows: np.savez(path, t=rows),
    "deflated.npz": lambda path, rows: np.savez_compressed(path, t=rows),
    "t.safetensors": lambda path, rows: save_file({"t": rows}, path),
    "t.parquet": lambda path, rows: pq.write_table(pa.table({"v": list(rows)}), path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_is_known_by_its_contents_and_refused_if_cut_short(
    exported, refusal, tmp_path, name
):
    WRITERS[name](tmp_path / name, ROWS)
    path = (tmp_path / name).rename(tmp_path / "t")
    assert_array_equal(exported(path)["t"], ROWS, strict=True)
    path.write_bytes(path.read_bytes()[:-30])
    assert str(path) in refusal(path)


@pytest.mark.parametrize("name", ["t.npy", "t.npz", "t.safetensors"])
def test_a_table_is_never_whole_in_memory(tmp_path, output, monkeypatch, name):
    monkeypatch.setattr("embag.export.table.BLOCK_BYTES", 1 << 16)
    rows = np.ones((20_000, 100), np.float32)
    WRITERS[name](tmp_path / name, rows)
    export(tmp_path / name, output, quiet=True)  # Imports the reader.
    tracemalloc.start()
    export(tmp_path / name, output, quantize=8, quiet=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < rows.nbytes / 5


@pytest.mark.parametrize("name", ["t.npy", "t.npz"])
@pytest.mark.parametrize(
    "rows", [np.asfortranarray(ROWS), ROWS.astype(">f8"), ROWS[:0], np.empty((2**40, 0), "i1")]
)
def test_any_order_of_axes_and_bytes_is_read(exported, tmp_path, name, rows):
    WRITERS[name](tmp_path / name, rows)
    written = exported(tmp_path / name)["t"]
    assert written.shape == rows.shape
    assert written.tobytes() == rows.astype(rows.dtype.newbyteorder("<")).tobytes()


def test_an_archive_may_hold_keys_and_a_default_row(exported, tmp_path):
    words = np.array([word.decode() for word in WORDS])
    np.savez(tmp_path / "a.npz", **{"t": ROWS, "t.keys": words, "t.default": [1, 2, 3]})
    file = exported(tmp_path / "a.npz")
    assert file.has_words("t", WORDS)
    assert file["t.default"].tolist() == [1.0, 2.0, 3.0]


def test_pickled_and_sparse_arrays_are_refused(exported, refusal, tmp_path):
    objects = np.array([[{}, {}]])
    np.save(tmp_path / "a.npy", objects)
    assert "pickled objects" in refusal(tmp_path / "a.npy")
    np.savez(tmp_path / "a.npz", t=ROWS, objects=objects)
    assert 'left out "objects", which is pickled' in str(exported(tmp_path / "a.npz").report)
    assert "pickled objects" in refusal(tmp_path / "a.npz", tables=["t", "objects"])
    np.savez(tmp_path / "a.npz", format="csr", shape=[1, 1], data=[1.0])
    assert "sparse" in refusal(tmp_path / "a.npz")


def test_exporting_a_model_file_keeps_all_of_it_and_verifies_it(refusal, tmp_path):
    first, second = tmp_path / "first.safetensors", tmp_path / "second.safetensors"
    tables = {"a.weight": ROWS, "a.weight.keys": WORDS, "a.weight.default": ROWS[0], "b": ROWS[0]}
    options = {"pooling": {"a": "max"}, "quantize": {"a": 4}, "rename": {"a": "a.weight"}}
    export(tables, first, tables="*", quiet=True, **options)
    export(first, second, quiet=True)
    assert second.read_bytes() == first.read_bytes()
    first.write_bytes(first.read_bytes()[:-1] + b"!")
    assert 'table "a.weight": it is damaged' in refusal(first)


@pytest.mark.parametrize(
    ("metadata", "phrase"),
    [
        ({"embag.format": "3"}, 'format version "3"'),
        ({"t.pooling": "avg"}, "'avg'"),
        ({"t.encoding": "rowwise_uint8"}, "does not fit the encoding"),
        ({"t.width": "2"}, '"t.encoding" is not set'),
        ({"t.key_type": "int"}, 'there is no tensor "t.keys"'),
    ],
)
def test_metadata_that_the_server_would_refuse_is_refused(refusal, tmp_path, metadata, phrase):
    save_file({"t": ROWS}, tmp_path / "t.safetensors", metadata)
    assert phrase in refusal(tmp_path / "t.safetensors")


def test_an_index_says_which_shard_holds_each_tensor(exported, refusal, tmp_path):
    save_file({"a": ROWS, "b": ROWS}, tmp_path / "1.safetensors")
    save_file({"a": -ROWS, "b": -ROWS}, tmp_path / "2.safetensors")
    assert 'another file holds "a"' in refusal(tmp_path)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": {"a": "1.safetensors", "b": "2.safetensors"}}))
    for source in [tmp_path, index]:
        file = exported(source)
        assert_array_equal([file["a"], file["b"]], [ROWS, -ROWS])
    (tmp_path / "2.safetensors").unlink()
    assert '"2.safetensors"' in refusal(tmp_path)


def test_files_of_one_model_must_agree_on_its_settings(refusal, tmp_path):
    save_file({"a": ROWS}, tmp_path / "1.safetensors", {"a.pooling": "mean"})
    save_file({"b": ROWS}, tmp_path / "2.safetensors", {"a.pooling": "sum"})
    assert '"a.pooling" is "sum", but "mean" in another file' in refusal(tmp_path)


@pytest.mark.parametrize("lists", [pa.list_(pa.float32(), 3), pa.large_list(pa.float64())])
def test_parquet_gives_vectors_with_integer_or_text_keys(exported, parquet, lists):
    vectors = pa.array(ROWS.tolist(), lists)
    ids = np.arange(40, dtype=np.uint64) + np.uint64(2**63)
    file = exported(parquet(id=ids, v=vectors, score=ROWS[:, 0]))
    assert_array_equal(file["t"], ROWS)
    assert_array_equal(file["t.keys"], ids.view(np.int64))
    strings = pa.array(WORDS, pa.string())
    for words in [WORDS, strings, strings.dictionary_encode()]:
        assert exported(parquet(word=words, v=vectors)).has_words("t", WORDS)


def test_parquet_columns_are_chosen_when_several_fit(exported, refusal, parquet):
    path = parquet(id=range(40), word=WORDS, v=list(ROWS), w=list(-ROWS))
    assert 'choose --vector-column from "v", "w"' in refusal(path)
    assert 'choose --key-column from "id", "word"' in refusal(path, vector_column="w")
    assert '"x", but the columns of' in refusal(path, vector_column="w", key_column="x")
    assert exported(path, vector_column="v", key_column="word").has_words("t", WORDS)
    file = exported(path, vector_column="w", key_column="")
    assert list(file.tensors) == ["t"]
    assert_array_equal(file["t"], -ROWS)


def test_parquet_rows_are_not_numbered_unasked_beside_another_column(exported, refusal, parquet):
    path = parquet(sku=np.arange(100.5, 140), v=list(ROWS))
    assert 'none of "sku" holds integer or text keys' in refusal(path)
    assert list(exported(path, key_column="").tensors) == ["t"]
    assert "numbered from 0" in str(exported(parquet(v=list(ROWS))).report)


def test_a_folder_of_parquet_parts_is_one_table(exported, parquet, tmp_path):
    parquet("part-1.parquet", word=WORDS[25:], v=list(ROWS[25:]))
    parquet("part-0.parquet", word=WORDS[:25], v=list(ROWS[:25]))
    file = exported(tmp_path, rename={"*": "t"})
    assert_array_equal(file["t"], ROWS)
    assert file.has_words("t", WORDS)


@pytest.mark.parametrize(
    ("key", "vector", "phrase"),
    [
        (40, [1.0, 2.0], "row 40 (key 40) has 2 values, but row 0 has 3"),
        (40, [1.0, None, 3.0], "row 40 (key 40) has a null"),
        (40, None, 'row 40 (key 40) has a null in the column "v"'),
        (None, [1.0, 2.0, 3.0], 'row 40 has a null in the column "id"'),
        (7, [1.0, 2.0, 3.0], "row 7 (key 7) and row 40 (key 7) have the same key"),
    ],
)
def test_a_bad_parquet_row_is_refused_by_number_and_key(refusal, parquet, key, vector, phrase):
    assert phrase in refusal(parquet(id=[*range(40), key], v=[*ROWS.tolist(), vector]))
