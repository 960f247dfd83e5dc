"""The folders that torch.distributed.checkpoint writes, with any number of ranks.

PyTorch's own reader runs whatever the pickle in .metadata says, and weights_only cannot parse that
pickle's protocol. So it is parsed here, with an inert record in place of every class and function.
"""

import io
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch

from embag.export.errors import ExportError, about, quote
from embag.export.sources.checkpoint import load
from embag.export.sources.pickles import Unpickler
from embag.export.sources.pytorch import NUMPY_TYPES, to_numpy
from embag.export.table import Array, Shape, Source, Tensor, row_ranges


@dataclass(frozen=True)
class _Chunk:
    """A box of a tensor, stored as a torch.save file inside a larger file."""

    corner: Shape
    shape: Shape
    path: Path
    offset: int
    length: int

    def load(self, dtype: np.dtype[Any]) -> Array:
        with about(quote(self.path.name)), self.path.open("rb") as file:
            if self.offset + self.length > self.path.stat().st_size:
                raise ExportError("it is cut short")
            file.seek(self.offset)
            tensor = load(io.BytesIO(file.read(self.length)))
            array = to_numpy(tensor) if isinstance(tensor, torch.Tensor) else None
            if array is None or (array.dtype, array.shape) != (dtype, self.shape):
                raise ExportError("it does not hold what .metadata says")
            return array


def read_distributed(folder: Path) -> Source:
    with about(".metadata"), (folder / ".metadata").open("rb") as file:
        metadata = Unpickler(file).load()
        if not type(metadata).__name__.endswith(".Metadata"):
            raise ExportError("it does not describe a checkpoint")
    entries, stored = (_as_dict(metadata.state[n]) for n in ["state_dict_metadata", "storage_data"])
    places = {
        (index.state["fqn"], index.state.get("offset") or ()): place.state
        for index, place in stored.items()
    }
    tensors, files = {}, {folder / ".metadata"}
    for name, entry in entries.items():
        if type(entry).__name__.endswith(".TensorStorageMetadata"):
            boxes = [box.state for box in entry.state["chunks"] if math.prod(box.state["sizes"])]
            chunks = [_chunk(folder, box, places[name, box["offsets"]]) for box in boxes]
            files |= {chunk.path for chunk in chunks if chunk.path.exists()}
            properties = entry.state["properties"].state
            dtype = properties["dtype"] if isinstance(properties, dict) else properties[0]
            tensors[name] = _tensor(dtype.__name__, entry.state["size"], chunks)
    source = Source.of(tensors)
    source.files = sorted(files)
    return source


def _as_dict(mapping: Any) -> dict[Any, Any]:
    return mapping if isinstance(mapping, dict) else mapping.items


def _chunk(folder: Path, box: dict[str, Shape], place: dict[str, Any]) -> _Chunk:
    file = Path(place["relative_path"])
    if file.is_absolute() or ".." in file.parts:
        raise ExportError(f".metadata names {quote(file)}, which is outside the folder")
    if place.get("transform_descriptors"):
        raise ExportError("it was saved with a stream extension, such as zstd; save it without")
    return _Chunk(box["offsets"], box["sizes"], folder / file, place["offset"], place["length"])


def _tensor(dtype_name: str, shape: Shape, chunks: list[_Chunk]) -> Tensor:
    if dtype_name not in NUMPY_TYPES:
        return Tensor.unreadable(shape, f"of {dtype_name}, a type that the server does not support")
    if sum(math.prod(chunk.shape) for chunk in chunks) != math.prod(shape):
        return Tensor.unreadable(shape, "incomplete: its shards do not add up to its shape")
    dtype = NUMPY_TYPES[dtype_name]

    def blocks() -> Iterator[Array]:
        if len(chunks) == 1:
            yield from Tensor.of(chunks[0].load(dtype)).blocks()
            return
        # Between two edges the same chunks cover every row, and only they are held.
        edges = {edge for c in chunks for edge in [c.corner[0], c.corner[0] + c.shape[0]]}
        held: dict[_Chunk, Array] = {}
        for top, bottom in pairwise(sorted(edges)):
            band = [c for c in chunks if c.corner[0] <= top < c.corner[0] + c.shape[0]]
            held = {chunk: held[chunk] for chunk in band if chunk in held}
            held |= {chunk: chunk.load(dtype) for chunk in band if chunk not in held}
            for rows in row_ranges((bottom - top, *shape[1:]), dtype):
                yield _assemble(held, top + rows.start, top + rows.stop, shape, dtype)

    return Tensor(dtype, shape, blocks, is_from_torch=True)


def _assemble(
    chunks: dict[_Chunk, Array], top: int, bottom: int, shape: Shape, dtype: np.dtype[Any]
) -> Array:
    block = np.empty((bottom - top, *shape[1:]), dtype)
    covered = np.zeros(shape[1:], bool)
    for chunk, array in chunks.items():
        first, *corner = chunk.corner
        box = tuple(slice(at, at + size) for at, size in zip(corner, chunk.shape[1:], strict=True))
        block[(slice(None), *box)] = array[top - first : bottom - first]
        covered[box] = True
    if not covered.all():
        raise ExportError(f"its shards leave a gap in row {top}")
    return block
