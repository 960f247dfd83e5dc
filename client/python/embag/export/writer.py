"""Writes a safetensors file with checksums, a block of rows at a time.

The safetensors library takes only tensors that are whole in memory, so it cannot do this.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import xxhash
from tqdm import tqdm

from embag.export import features, key_text
from embag.export.conventions import FORMAT_ENTRY, FORMAT_VERSION, NEWEST_FORMAT
from embag.export.errors import ExportError, about, quote
from embag.export.permissions import Permissions
from embag.export.staging import synced_file, writing
from embag.export.table import DTYPES, FEATURES_ENTRY, Table, Tensor, bytes_of

_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


@dataclass(frozen=True)
class Contents:
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, str]

    @staticmethod
    def of_model(tables: Mapping[str, Table]) -> "Contents":
        tensors: dict[str, Tensor] = {}
        metadata: dict[str, str] = {}
        for name, table in tables.items():
            metadata |= {f"{name}.{entry}": value for entry, value in _metadata_of(table).items()}
            tensors |= {name + suffix: tensor for suffix, tensor in tensors_of(table).items()}
        if entries := features.entries_of(tables):
            metadata[FEATURES_ENTRY] = json.dumps(entries, separators=(",", ":"))
        if entries or any(table.uses_farmhash for table in tables.values()):
            metadata[FORMAT_ENTRY] = NEWEST_FORMAT
        return Contents(tensors, metadata)

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


def tensors_of(table: Table) -> dict[str, Tensor]:
    """Returns the table's tensors, keyed by the suffix that each adds to the table's name."""
    tensors = {"": table.values}
    if table.keys:
        tensors[".keys"] = Tensor.of(table.keys.ids)
        if table.keys.text:
            tensors[key_text.SUFFIX] = key_text.tensor_of(table.keys.text(), table.keys.ids)
    if table.default is not None:
        tensors[".default"] = Tensor.of(table.default)
    return tensors


def write(
    path: Path, output: Path, contents: Contents, permissions: Permissions, *, show_progress: bool
) -> None:
    """Writes the file `path`. Error messages call it `output`, its final name."""
    has_text = any(name.endswith(key_text.SUFFIX) for name in contents.tensors)
    metadata = {FORMAT_ENTRY: NEWEST_FORMAT if has_text else FORMAT_VERSION, **contents.metadata}
    # The widest type first keeps every tensor aligned, for readers that map the file.
    tensors = dict(sorted(contents.tensors.items(), key=lambda item: -item[1].dtype.itemsize))
    # Checksums have a fixed length, so the header can be written again once they are known.
    metadata |= {f"{name}.xxh3": xxhash.xxh3_64_hexdigest(b"") for name in tensors}
    total = contents.nbytes

    with (
        synced_file(path, output, permissions) as file,
        tqdm(total=total, unit="B", unit_scale=True, leave=False, disable=not show_progress) as bar,
    ):

        def append(data: bytes | memoryview) -> None:
            with writing(output):
                file.write(data)
            bar.update(min(len(data), total - bar.n))

        append(_header(tensors, metadata))
        for name, tensor in tensors.items():
            with about(f"table {quote(name)}"):
                metadata[f"{name}.xxh3"] = _copy(tensor, append)
        with writing(output):
            file.seek(0)
        append(_header(tensors, metadata))


def _metadata_of(table: Table) -> dict[str, str]:
    entries = dict(table.settings)
    if table.keys and table.keys.type:
        entries["key_type"] = table.keys.type
    if table.packing:
        entries |= {"encoding": table.packing.encoding, "width": str(table.packing.width)}
    return entries


def _header(tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> bytes:
    entries: dict[str, object] = {"__metadata__": metadata}
    end = 0
    for name, tensor in tensors.items():
        start, end = end, end + tensor.nbytes
        dtype = _DTYPE_NAMES[tensor.dtype]
        entries[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _copy(tensor: Tensor, append: Callable[[memoryview], None]) -> str:
    """Returns the checksum."""
    digest, size = xxhash.xxh3_64(), 0
    for data in map(bytes_of, tensor.blocks()):
        digest.update(data)
        append(data)
        size += len(data)
    if size != tensor.nbytes:
        raise ExportError(f"it has {size} bytes, not {tensor.nbytes}; did the source change?")
    return digest.hexdigest()
