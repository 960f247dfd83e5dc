"""The reference workload's tables and ids, in the memory of a benchmark's own process."""

import mmap
from dataclasses import dataclass

import numpy as np
from safetensors import safe_open
from workload import BAG_SIZES, TABLE_NAMES, TABLE_ROWS, WIDTH

ZIPF_EXPONENT = 1.1
# Ids come round again only after this many samples: 3.5 million rows, far more than a cache holds.
DRAWN_SAMPLES = 1 << 14


@dataclass(frozen=True)
class Format:
    dtype: int  # Of the values and of their sums. It and `encoding` are numbered as on the wire.
    encoding: int
    bits: int


FORMATS = {
    "float32": Format(1, 1, 32),
    "float16": Format(2, 1, 16),
    "bfloat16": Format(3, 1, 16),
    "8-bit": Format(1, 2, 8),
    "4-bit": Format(1, 3, 4),
    "2-bit": Format(1, 4, 2),
}


def capped_rows(max_rows):
    return [min(rows, max_rows) for rows in TABLE_ROWS]


def huge_pages(size):
    """Bytes that take memory only once they are written."""
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(memory, np.uint8)


class Tables:
    """The tables' bytes, one table after another, at the start of `memory` or in fresh pages."""

    def __init__(self, rows, format_name="float32", width=WIDTH, row_bytes=4 * WIDTH, memory=None):
        self.format_name, self.format, self.width = format_name, FORMATS[format_name], width
        self.row_bytes, size = row_bytes, sum(rows) * row_bytes
        self.first_rows = np.cumsum([0, *rows[:-1]])
        self.stacked = (huge_pages(size) if memory is None else memory[:size]).reshape(
            -1, row_bytes
        )
        self.each = np.split(self.stacked, self.first_rows[1:])

    @classmethod
    def repeating(cls, block, max_rows, format_name, width, memory=None):
        """Filled with the rows of `block`, a matrix of bytes."""
        tables = cls(capped_rows(max_rows), format_name, width, block.shape[1], memory)
        for start in range(0, len(tables.stacked), len(block)):
            part = tables.stacked[start : start + len(block)]
            part[:] = block[: len(part)]
        return tables

    @classmethod
    def read(cls, model):
        """From a file of `embag synth`, in float32."""
        with safe_open(model, "numpy") as file:
            tables = cls([file.get_slice(name).get_shape()[0] for name in TABLE_NAMES])
            for table, name in zip(tables.each, TABLE_NAMES, strict=True):
                table[:] = file.get_tensor(name).view(np.uint8)
        return tables

    def id_shifts(self, batch):
        """What turns each id of a call into a row of `stacked`."""
        return np.repeat(self.first_rows, np.multiply(BAG_SIZES, batch))


def bag_offsets(batch):
    """Where each bag starts among the ids of a call, and where the last ends."""
    return np.cumsum([0, *np.repeat(BAG_SIZES, batch)])


def _draw(rng, distribution, rows, shape):
    if distribution == "uniform":
        return rng.integers(rows, size=shape)
    # A power law over ranks 1 to `rows`. A prime stride then scatters the popular rows.
    power = 1 - ZIPF_EXPONENT
    ranks = (1 + rng.random(shape) * ((rows + 1) ** power - 1)) ** (1 / power)
    return ranks.astype(np.int64) * 2654435761 % rows


class Calls:
    """The ids of one call after another. They arrive in the same buffer, as a server's do."""

    def __init__(self, max_rows, distribution, batch):
        rng = np.random.default_rng(0)
        features = [
            _draw(rng, distribution, rows, (DRAWN_SAMPLES // batch, batch * size))
            for rows, size in zip(capped_rows(max_rows), BAG_SIZES, strict=True)
        ]
        self._drawn, self._next = np.hstack(features), 0
        self.batch = batch
        self.ids = self._drawn[-1].copy()  # Table after table, and in each bag after bag.
        self.each = np.split(self.ids, np.cumsum(BAG_SIZES[:-1]) * batch)
        self.offsets = bag_offsets(batch)

    def advance(self):
        self.ids[:] = self._drawn[self._next % len(self._drawn)]
        self._next += 1
