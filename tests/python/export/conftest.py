from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xxhash
from safetensors import safe_open

from embag.export import ExportError, Report, export
from tests.support.key_text import hashes, words_in


@dataclass
class Exported:
    """A written file, as the safetensors library reads it."""

    tensors: dict[str, np.ndarray]
    metadata: dict[str, str]
    report: Report

    def __getitem__(self, name):
        return self.tensors[name]

    def has_keys(self, table, keys):
        """Integers or text, in this order. None means numbered rows."""
        if keys is None:
            return f"{table}.keys" not in self.tensors
        if isinstance(keys[0], str):
            return self.has_words(table, [key.encode() for key in keys])
        is_int = self.metadata[f"{table}.key_type"] == "int"
        return is_int and self[f"{table}.keys"].tolist() == list(keys)

    def has_words(self, table, words):
        is_text = self.metadata[f"{table}.key_type"] == "text"
        has_text = sorted(words_in(self[f"{table}.keys.text"])) == sorted(words)
        return is_text and has_text and np.array_equal(self[f"{table}.keys"], hashes(words))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that small tables take several."""
    monkeypatch.setattr("embag.export.table.BLOCK_BYTES", 256)


@pytest.fixture
def output(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out/model.safetensors"


@pytest.fixture
def file(tmp_path):
    """file(text or bytes, name) writes a file, and returns its path."""

    def write(data, name="t"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return tmp_path / name

    return write


@pytest.fixture
def parquet(tmp_path):
    """parquet(name, column=values...) writes a Parquet file, and returns its path."""

    def write(name="t", /, **columns):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), tmp_path / name, row_group_size=17)
        return tmp_path / name

    return write


@pytest.fixture
def exported(output):
    """exported(source, **options) exports, and verifies the checksums."""

    def run(source, **options):
        report = export(source, output, quiet=True, **options)
        with safe_open(output, "numpy") as file:
            result = Exported(
                {n: file.get_tensor(n) for n in file.offset_keys()}, file.metadata(), report
            )
        output.unlink()
        has_text = any(name.endswith(".keys.text") for name in result.tensors)
        assert result.metadata["embag.format"] == ("2" if has_text else "1")
        for name, array in result.tensors.items():
            assert result.metadata[f"{name}.xxh3"] == xxhash.xxh3_64_hexdigest(array.tobytes())
        return result

    return run


@pytest.fixture
def refusal(output):
    """refusal(source, **options) returns the one line, and checks that nothing is left behind."""

    def run(source, **options):
        with pytest.raises(ExportError) as caught:
            export(source, output, quiet=True, **options)
        assert not list(output.parent.iterdir())
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return run
