"""Tables of data, as pandas, Polars, DuckDB and Delta Lake write them."""

import uuid
from decimal import Decimal

import deltalake
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from embag.export import export, export_delta, export_difference
from embag.export.cli import main

ROWS = np.arange(12, dtype=np.float32).reshape(4, 3) / 4
IDS, WORDS = [101, 7, 309, 42], ["tea", "jam", "oat", "fig"]


def with_duckdb(options):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    return lambda table, path: connection.from_arrow(table).query(
        "t", f"COPY t TO '{path}' ({options})"
    )


# Those with a star cannot write lists.
WRITERS = {
    "pandas parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "pandas feather": lambda table, path: table.to_pandas().to_feather(path),
    "pandas csv": lambda table, path: pd.DataFrame(table.to_pydict()).to_csv(path),
    "pandas tsv": lambda t, path: pd.DataFrame(t.to_pydict()).to_csv(path, sep="\t", index=False),
    "pandas json": lambda t, path: t.to_pandas().to_json(path, orient="records", lines=True),
    "polars parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "polars stream": lambda table, path: pl.from_arrow(table).write_ipc_stream(path),
    "polars json": lambda table, path: pl.from_arrow(table).write_ndjson(path),
    "polars csv *": lambda table, path: pl.from_arrow(table).write_csv(path, separator=";"),
    "duckdb parquet": with_duckdb("FORMAT parquet"),
    "duckdb csv": with_duckdb("FORMAT csv"),
    "duckdb json": with_duckdb("FORMAT json"),
}


def random_table(random, may_have_lists):
    """Returns the table, its vectors and its keys."""
    rows, width = int(random.integers(2, 60)), int(random.integers(2, 14))
    matrix = (random.integers(-999, 999, (rows, width)) * 2 + 1) / 64
    matrix = matrix.astype(random.choice(["f4", "f8"]))
    ids = random.choice(2**30, rows, replace=False)
    words = [random.choice(["a b", "é", "x,y", 'q"', "NA", "r 6;"]) + str(i) for i in ids]
    keys, stored = [
        (ids.tolist(), pa.array(ids, pa.int32())),
        ((ids << 32).tolist(), pa.array(ids << 32)),
        (ids.tolist(), pa.array(ids, pa.float64())),
        (words, pa.array(words)),
    ][random.integers(4)]
    columns = {random.choice(["id", "ITEM_ID", "key", "movieId"]): stored}
    if may_have_lists and random.random() < 0.5:
        kind = pa.list_(pa.from_numpy_dtype(matrix.dtype), random.choice([-1, width]))
        columns[random.choice(["v", "embedding", "Features 2"])] = pa.array(matrix.tolist(), kind)
    else:
        name, start = random.choice(["{}", "d{}", "emb_{}", "V{}"]), random.integers(2)
        columns |= {name.format(start + i): matrix[:, i] for i in range(width)}
    extras = {"score": random.random(rows), "lang": ["en"] * rows, "seen": [True] * rows}
    columns |= {name: values for name, values in extras.items() if random.random() < 0.3}
    return pa.table({str(n): columns[n] for n in random.permutation(list(columns))}), matrix, keys


@pytest.mark.parametrize("writer", WRITERS)
def test_a_random_table_comes_back_as_it_was_written(exported, tmp_path, writer):
    for seed in range(8):
        random = np.random.default_rng([seed, list(WRITERS).index(writer)])
        table, matrix, keys = random_table(random, "*" not in writer)
        WRITERS[writer](table, tmp_path / "t")
        file = exported(tmp_path / "t")
        assert_array_equal(file["t"], matrix, f"seed {seed}")
        assert file.has_keys("t", keys), seed


@pytest.mark.parametrize("write", [pd.DataFrame.to_parquet, pd.DataFrame.to_feather])
@pytest.mark.parametrize(
    ("index", "keys"),
    [
        (pd.RangeIndex(4), None),
        (pd.RangeIndex(4, name="item"), None),
        (pd.RangeIndex(1, 5), [1, 2, 3, 4]),
        (pd.RangeIndex(40, 0, -10, name="sku"), [40, 30, 20, 10]),
        (pd.Index(IDS), IDS),
        (pd.Index(WORDS, name="title"), WORDS),
        (pd.CategoricalIndex(WORDS), WORDS),
    ],
)
def test_a_pandas_index_gives_the_keys(exported, tmp_path, write, index, keys):
    for frame in [pd.DataFrame({"v": list(ROWS)}, index), pd.DataFrame(ROWS, index)]:
        write(frame.rename(columns=str), tmp_path / "t")
        file = exported(tmp_path / "t")
        assert_array_equal(file["t"], ROWS, strict=True)
        assert file.has_keys("t", keys)


def test_a_range_index_is_followed_through_parts_and_checked(exported, refusal, tmp_path):
    (folder := tmp_path / "t").mkdir()
    for start, keys in [(0, None), (1, [1, 2, 3, 4])]:
        frame = pd.DataFrame({"v": list(ROWS)}, pd.RangeIndex(start, start + 4))
        frame[:2].to_parquet(folder / "a")
        frame[2:].to_parquet(folder / "b")
        assert exported(folder).has_keys("t", keys)
    pq.write_table(pa.table(frame)[:3], tmp_path / "cut")
    assert "a range of 4 keys, but it has 3 rows" in refusal(tmp_path / "cut")
    frame.rename_axis("sku").assign(maker_id=IDS).to_parquet(tmp_path / "both")
    assert 'choose --key-column from "maker_id", "sku"' in refusal(tmp_path / "both")
    assert exported(tmp_path / "both", key_column="sku").has_keys("both", keys)


UUIDS = [uuid.UUID(int=i << 100) for i in IDS]


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        (pa.array(IDS, pa.float32()), IDS),
        (pa.array(map(Decimal, IDS), pa.decimal128(12, 2)), IDS),
        (pa.array(map(Decimal, [2**64 - 1, 1, 2, 3]), pa.decimal128(38, 0)), [-1, 1, 2, 3]),
        (pa.array([key.bytes for key in UUIDS], pa.uuid()), list(map(str, UUIDS))),
    ],
)
def test_keys_of_other_types_are_read_and_rival_a_title(exported, refusal, parquet, column, keys):
    assert exported(parquet(sku=column, v=list(ROWS))).has_keys("t", keys)
    path = parquet(title=WORDS, sku=column, v=list(ROWS))
    assert 'choose --key-column from "title", "sku"' in refusal(path)
    assert exported(path, key_column="sku").has_keys("t", keys)


@pytest.mark.parametrize(
    ("columns", "phrase"),
    [
        ({"id": [1, 2, 2.5, 3]}, "row 2 has the key 2.5, which is not a whole number"),
        ({"id": [1, 2, np.nan, 3]}, "row 2 has the key nan"),
        ({"id": np.float32([1, 2, 3, 2**24])}, "too large to be exact in float32"),
        ({"id": list(map(Decimal, ["1", "2", "3.5", "4"]))}, "3.5, which is not a 64-bit integer"),
        ({"sku": [1, None, 2.0, 3], "title": WORDS}, '"sku", "title"'),
        ({"Name": WORDS, "sku": np.float64(IDS)}, '"Name", "sku"'),
        ({"user_id": [1, 1, 2, 2], "title": WORDS}, '"user_id", "title"'),
        ({"id": IDS, "tags": [[1, 2]] * 4}, 'choose --vector-column from "tags", "v"'),
    ],
)
def test_keys_that_are_inexact_or_in_doubt_are_refused(refusal, parquet, columns, phrase):
    assert phrase in refusal(parquet(**columns, v=list(ROWS)))


def test_what_is_left_out_or_may_be_the_vectors_is_named(exported, refusal, parquet):
    file = exported(parquet(id=IDS, rating=[1.0, 2, 3, 4], lang=["en"] * 4, v=list(ROWS)))
    assert 'vectors from the column "v"; keys from the column "id"' in str(file.report)
    assert 'left out the columns "rating", "lang"' in str(file.report)
    tags, written = [[1, 2]] * 4, list(map(str, ROWS.tolist()))
    assert '"tags", "v"' in refusal(parquet(id=IDS, tags=tags, v=written))
    assert '"tags", "f*"' in refusal(parquet(id=IDS, tags=tags, f0=ROWS[:, 0], f1=ROWS[:, 1]))
    assert "may be quantised" in refusal(parquet(id=IDS, codes=tags, scale=ROWS[:, 1]))


def spark(row):
    at = np.flatnonzero(row).tolist()
    if len(at) == len(row):
        return {"type": 1, "size": None, "indices": None, "values": row}
    return {"type": 0, "size": len(row), "indices": at, "values": [row[i] for i in at]}


@pytest.mark.parametrize(
    "form",
    [
        spark,
        lambda row: [[row]],
        lambda row: [[value] for value in row],
        lambda row: {"list": [{"item": value} for value in row]},
        lambda row: {"data": row, "shape": [3]},
        lambda row: list(map(Decimal, row)),
        lambda row: " ".join(map(str, row)),
    ],
)
def test_a_vector_may_be_wrapped_or_written_out(exported, parquet, form):
    assert_array_equal(exported(parquet(id=IDS, v=list(map(form, ROWS.tolist()))))["t"], ROWS)


@pytest.mark.parametrize("kind", [pa.float16(), pa.int8(), pa.decimal128(5, 1)])
def test_hundreds_of_columns_are_put_together_in_order(exported, tmp_path, kind):
    matrix = np.random.default_rng(0).integers(-99, 99, (9, 300))
    columns = {f"e{i}": pa.array(matrix[:, i] * 1.0).cast(kind) for i in range(300)}
    table = pa.table(dict(sorted(columns.items())) | {"id": range(9)})
    pq.write_table(table, tmp_path / "t", row_group_size=5)
    assert_array_equal(exported(tmp_path / "t")["t"], matrix)


def test_polars_enums_and_partitions_are_read(exported, tmp_path):
    frame = pl.DataFrame({"title": pl.Series(WORDS, dtype=pl.Enum(WORDS)), "v": ROWS})
    frame.write_ipc(tmp_path / "a")
    frame.with_columns(day=pl.Series([1, 1, 2, 2])).write_parquet(
        tmp_path / "b", partition_by="day"
    )
    for name in "ab":
        assert exported(tmp_path / name).has_keys(name, WORDS)


def test_a_tensor_column_keeps_its_axes_in_their_order(exported, parquet):
    cube = np.arange(24, dtype=np.float16).reshape(4, 2, 3).transpose(0, 2, 1)
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(cube)
    assert_array_equal(exported(parquet(id=IDS, v=column))["t"], cube, strict=True)


def test_parts_are_read_in_numeric_order_whatever_they_are_called(exported, parquet, tmp_path):
    for row, name in enumerate(
        ["day=9/b_2", "day=9/b_10.pq", "day=10/0.parq", "day=10/01/x.parquet"]
    ):
        parquet(
            f"t/{name}", v=pa.array([ROWS[row]], pa.list_([pa.float32(), pa.float64()][row % 2]))
        )
    parquet("t/day=11/empty.parquet", v=[])
    (tmp_path / "t/_SUCCESS").touch()
    (tmp_path / "t/notes.txt").write_text("Made on Monday")
    file = exported(tmp_path / "t", key_column="")
    assert_array_equal(file["t"], ROWS.astype("f8"), strict=True)
    assert 'left out the folder\'s "notes.txt"' in str(file.report)


def test_a_partition_is_the_key_only_if_the_files_have_none(exported, refusal, parquet, tmp_path):
    for key, row in zip(sorted(IDS), ROWS, strict=True):
        parquet(f"a/item={key}/0.parquet", v=[row])
        parquet(f"b/bucket={key}/0.parquet", sku=[-key], v=[row])
    assert "no order across" in refusal(parquet("c/day=1/0.parquet", v=list(ROWS)).parents[1])
    assert exported(tmp_path / "a").has_keys("a", sorted(IDS))
    assert exported(tmp_path / "b").has_keys("b", [-key for key in sorted(IDS)])


@pytest.mark.parametrize(
    ("name", "columns", "phrase"),
    [
        ("items/1", {"id": ["a"], "v": [ROWS[0]]}, "text in some parts"),
        ("items/1", {"id": [5], "w": [ROWS[0]]}, '"items/1" differs in the column "v"'),
        ("items/1", {"id": [5], "v": [ROWS[0, :2]]}, "row 4 (key 5) has 2 values"),
        ("users/0", {"id": [5], "v": [ROWS[0]]}, '"items", "users" may hold different tables'),
        ("_temporary/0", {"id": [5], "v": [ROWS[0]]}, "has not finished"),
        ("metadata/v1.metadata.json", {"a": [1]}, "Iceberg"),
    ],
)
def test_parts_that_are_not_one_table_are_refused(
    refusal, parquet, tmp_path, name, columns, phrase
):
    parquet("t/items/0", id=IDS, v=list(ROWS))
    parquet(f"t/{name}", **columns)
    assert phrase in refusal(tmp_path / "t")


def test_a_delta_table_gives_only_its_live_rows(exported, refusal, tmp_path):
    path, rows = tmp_path / "t", pa.table({"id": WORDS, "day": [1, 1, 2, 2], "v": list(ROWS)})
    deltalake.write_deltalake(path, rows.set_column(2, "v", [list(-ROWS)]), partition_by="day")
    deltalake.write_deltalake(path, rows, mode="overwrite")
    deltalake.DeltaTable(path).delete("id = 'jam'")
    file = exported(path)
    order = file["t"][:, 0].argsort()
    assert_array_equal(file["t"][order], ROWS[[0, 2, 3]])
    assert file.has_keys("t", np.array(["tea", "oat", "fig"])[order.argsort()].tolist())
    assert "have no order" in refusal(path, key_column="")
    assert "deleted rows of the Delta table" in refusal(path / "day=1")


def test_a_dry_run_shows_the_reading_and_writes_nothing(parquet, output, capsys):
    path = parquet(word=WORDS, v=list(ROWS))
    for destination in [[], ["-o", str(output)]]:
        assert main([str(path), "--dry-run", *destination]) == 0
        assert capsys.readouterr().out.splitlines()[1:] == [
            'columns: "word" (string), "v" (list<element: float>)',
            '"t", row 0 (key "tea"): [0.0, 0.25, 0.5]',
            '"t", row 1 (key "jam"): [0.75, 1.0, 1.25]',
            '"t", row 2 (key "oat"): [1.5, 1.75, 2.0]',
            'read "t": vectors from the column "v"; keys from the column "word"',
            "would write 108 B; wrote nothing",
        ]
    assert not list(output.parent.iterdir())


def test_a_table_of_data_gives_a_delta_or_a_difference(parquet, tmp_path):
    version = export(parquet(id=IDS, v=list(ROWS)), tmp_path / "1", quantize=8).output
    (tmp_path / "new.csv").write_text("id,x,y,z\n5,1,1,1.5\n5,2,2,2.5\n")
    report = export_delta(tmp_path / "new.csv", version, on_duplicate="last")
    assert report.tables["t"].set == 1
    assert 'keys from the column "id"' in str(report)
    assert export_difference(tmp_path / "t", version, quantize=8).tables["t"].erased == 1
