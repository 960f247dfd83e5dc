"""The reference workload's tables and ids, in the memory of a benchmark's own process."""

import mmap
from dataclasses import dataclass

import numpy as np
from workload import BAG_SIZES, TABLE_ROWS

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
    """The tables one after another at the start of `memory`, filled with the rows of `block`."""

    def __init__(self, memory, block, max_rows, format_name, width):
        self.format_name, self.format, self.width = format_name, FORMATS[format_name], width
        self.rows = capped_rows(max_rows)
        self.first_rows = np.cumsum([0, *self.rows[:-1]])
        block = block.view(np.uint8)
        self.row_bytes = block.shape[1]
        self.stacked = memory[: sum(self.rows) * self.row_bytes].reshape(-1, self.row_bytes)
        for start in range(0, len(self.stacked), len(block)):
            self.stacked[start : start + len(block)] = block[: len(self.stacked) - start]
        self.each = np.split(self.stacked, self.first_rows[1:])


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
        # Where each bag starts in `ids`, and where the last ends.
        self.offsets = np.cumsum([0, *np.repeat(BAG_SIZES, batch)])

    def advance(self):
        self.ids[:] = self._drawn[self._next % len(self._drawn)]
        self._next += 1
