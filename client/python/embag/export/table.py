"""The exporter's data model: tables whose tensors are read a block of rows at a time."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from embag.export.errors import ExportError, quote

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

# Small enough for a block and its temporaries to stay in the cache.
BLOCK_BYTES = 1 << 20

# The types that the server has, by their names in safetensors.
DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    **{f"F{8 * size}": np.dtype(f"f{size}") for size in [2, 4, 8]},
    **{f"I{8 * size}": np.dtype(f"i{size}") for size in [1, 2, 4, 8]},
    **{f"U{8 * size}": np.dtype(f"u{size}") for size in [1, 2, 4, 8]},
}
# Types that the server lacks, which scales.py decodes to float32.
FLOAT8: dict[str, np.dtype[Any]] = {
    "F8_E4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "F8_E5M2": np.dtype(ml_dtypes.float8_e5m2),
    "F8_E4M3FNUZ": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "F8_E5M2FNUZ": np.dtype(ml_dtypes.float8_e5m2fnuz),
}


def row_ranges(shape: Shape, dtype: np.dtype[Any]) -> Iterator[slice]:
    """Cuts the first axis into blocks. A tensor without values has none, however many rows."""
    if row_bytes := math.prod(shape[1:]) * dtype.itemsize:
        step = max(1, BLOCK_BYTES // row_bytes)
        for start in range(0, shape[0], step):
            yield slice(start, min(start + step, shape[0]))


@dataclass(frozen=True)
class Tensor:
    dtype: np.dtype[Any]
    shape: Shape
    blocks: Callable[[], Iterator[Array]]
    """Yields consecutive rows, with any strides and byte order. A scalar is one block."""
    obstacle: str = ""
    """Why the tensor cannot be exported, worded to follow "it is". Empty if it can be."""
    is_from_torch: bool = False

    @staticmethod
    def sliced(dtype: np.dtype[Any], shape: Shape, read: Callable[[Any], Array]) -> "Tensor":
        """`read` takes a slice of rows, or `...` for a scalar."""
        return Tensor(
            dtype.newbyteorder("="),
            shape,
            lambda: map(read, row_ranges(shape, dtype) if shape else [...]),
        )

    @staticmethod
    def of(array: Array) -> "Tensor":
        return Tensor.sliced(array.dtype, array.shape, array.__getitem__)

    @staticmethod
    def unreadable(shape: Shape, obstacle: str) -> "Tensor":
        return Tensor(np.dtype("V"), shape, lambda: iter([]), obstacle)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def map(
        self, dtype: DTypeLike, shape: Shape, change: Callable[[Array, int], Array]
    ) -> "Tensor":
        """Applies change(block, its first row's number) as the blocks are read."""

        def blocks() -> Iterator[Array]:
            first = 0
            for block in self.blocks():
                yield change(block, first)
                first += len(block) if block.ndim else 1

        return Tensor(np.dtype(dtype), shape, blocks)

    def only(self, kept: Array) -> "Tensor":
        """The rows for which `kept` is true."""
        shape = (int(np.count_nonzero(kept)), *self.shape[1:])
        return self.map(self.dtype, shape, lambda rows, at: rows[kept[at : at + len(rows)]])

    def read(self) -> Array:
        """The whole tensor, which must have an axis."""
        return np.concatenate([np.empty((0, *self.shape[1:]), self.dtype), *self.blocks()])


@dataclass(frozen=True)
class KeyText:
    """Some keys' entries in the tensor NAME.keys.text."""

    ids: Array
    sizes: Array  # Of each entry in `data`.
    data: Array

    def only(self, kept: Array) -> "KeyText":
        return KeyText(self.ids[kept], self.sizes[kept], self.data[np.repeat(kept, self.sizes)])


Texts: TypeAlias = Callable[[], Iterable[KeyText]]


@dataclass(frozen=True)
class Keys:
    ids: NDArray[np.int64]
    type: str | None
    """Either "int" or "text", where the source says."""
    origin: Callable[[int], tuple[str, int | bytes]]
    """For messages: where a row is in the source ("line 7"), and its key as written there."""
    text: Texts | None = None
    """The keys' text, in any order. It may include other keys, and lack some of these."""


@dataclass(frozen=True)
class Packing:
    """Rows are quantised, in PyTorch's prepacked layout."""

    bits: int
    width: int

    @property
    def encoding(self) -> str:
        return f"rowwise_uint{self.bits}"

    @property
    def code_bytes(self) -> int:
        return -(-self.width * self.bits // 8)

    @property
    def scale_type(self) -> np.dtype[Any]:
        return np.dtype("<f4" if self.bits == 8 else "<f2")

    @property
    def row_bytes(self) -> int:
        return self.code_bytes + 2 * self.scale_type.itemsize


@dataclass(frozen=True)
class Table:
    values: Tensor
    keys: Keys | None = None
    default: Array | None = None
    packing: Packing | None = None
    settings: dict[str, str] = field(default_factory=dict)
    """Those of SETTINGS that are declared."""
    is_pooled: bool = True
    """False if the source is a layer that gives a row for each id."""
    values_from: str = ""
    """For the summary, if it is not simply the tensor of that name: 'the column "v"'."""
    keys_from: str = ""
    features: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The settings of each named feature that reads it."""

    @property
    def lacks_pooling(self) -> bool:
        return self.is_pooled and self.settings.get("pooling", UNKNOWN_POOLING) == UNKNOWN_POOLING

    @property
    def uses_farmhash(self) -> bool:
        return self.settings.get("id_mapping") == "farmhash"

    @property
    def stored_as(self) -> str:
        return self.packing.encoding if self.packing else str(self.values.dtype)

    @property
    def shape(self) -> Shape:
        """The shape that the server lists: for a quantised table, columns and not bytes."""
        return (self.values.shape[0], self.packing.width) if self.packing else self.values.shape


SETTINGS = ("pooling", "padding_id", "on_missing", "id_mapping", "hash_mask")
ENTRIES = (*SETTINGS, "key_type", "encoding", "width", "xxh3")  # Metadata, after a table's name.
UNKNOWN_POOLING = "unknown"
FEATURES_ENTRY = "embag.features"


@dataclass
class Source:
    """Everything that a reader found, by its name there. A lone table's name is ""."""

    tables: dict[str, Table]
    metadata: dict[str, str] = field(default_factory=dict)
    """As in a model file's header; `conventions.attach` moves it onto the tables."""
    notes: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """What it was read from; a folder comes before its files."""
    columns: dict[str, str] = field(default_factory=dict)
    """Those of a table of data, with their types."""
    origins: dict[str, str] = field(default_factory=dict)
    """Where each written table's keys and vectors came from, by its final name."""

    @staticmethod
    def of(tensors: dict[str, Tensor]) -> "Source":
        return Source({name: Table(tensor) for name, tensor in tensors.items()})

    def add_metadata(self, metadata: dict[str, str]) -> None:
        """Merges in the metadata of another file of the model. Settings must not conflict."""
        for key, value in metadata.items():
            first = self.metadata.setdefault(key, value)
            if key == "embag.format":  # The highest counts.
                self.metadata[key] = max(first, value, key=lambda number: (len(number), number))
            elif first != value and (key.rpartition(".")[2] in ENTRIES or key == FEATURES_ENTRY):
                raise ExportError(
                    f"metadata {quote(key)} is {quote(value)}, but {quote(first)} in another file"
                )


def bytes_of(block: Array) -> memoryview:
    """Returns the block's bytes as a model file stores them: row-major and little-endian."""
    if block.dtype == bool:  # A server reads any byte but 0 as 1.
        block = np.asarray(block.view(np.uint8) != 0)
    dtype = block.dtype.newbyteorder("<") if block.dtype.byteorder in "=>" else block.dtype
    return np.ascontiguousarray(block, dtype).reshape(-1).view(np.uint8).data


def byte_rows(tensor: Tensor) -> Iterator[Array]:
    """Yields the tensor's blocks as uint8 matrices, with one row of bytes for each row."""
    if not tensor.row_bytes:  # It has no blocks, but its keys count.
        yield np.empty((tensor.shape[0], 0), np.uint8)
    for block in tensor.blocks():
        yield np.frombuffer(bytes_of(block), np.uint8).reshape(len(block), tensor.row_bytes)
