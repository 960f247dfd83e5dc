"""Tables of every kind, random changes to them, and the answers that they should then give."""

import numpy as np
import torch

from tests.support.server import write_model
from tests.support.updates import erase_rows, set_rows
from tests.support.wire import to_array

WIDTH = 8
KEYS = [*range(-40, 40), -(2**63), 2**63 - 1]
ROWS = 20


def _quantized(step, bits, rows):
    name = f"embedding_bag_{'byte' if bits == 8 else f'{bits}bit'}_{step}"
    return getattr(torch.ops.quantized, name)(torch.as_tensor(rows)).numpy()


def prepack(bits, rows):
    """Quantises float32 rows with PyTorch."""
    return _quantized("prepack", bits, rows)


def unpack(bits, packed):
    """Decodes quantised rows with PyTorch."""
    return _quantized("unpack", bits, packed)


# How each table stores float32 rows.
STORE = {
    "dense": lambda rows: rows,
    "dense_half": lambda rows: rows.astype(np.float16),
    "keyed": lambda rows: rows,
    "keyed_double": lambda rows: rows.astype(np.float64),
    "dense_8": lambda rows: prepack(8, rows),
    "keyed_4": lambda rows: prepack(4, rows),
    "dense_2": lambda rows: prepack(2, rows),
}
METADATA = {f"{name}.encoding": f"rowwise_uint{name[-1]}" for name in STORE if name[-1].isdigit()}


class Contents:
    """What a model should hold: for each table, the float32 row that each id was last given."""

    def __init__(self, seed):
        self._random = np.random.default_rng(seed)
        self._tables = {name: dict(enumerate(self._rows(ROWS))) for name in STORE}

    def _rows(self, count):
        return self._random.normal(size=(count, WIDTH)).astype(np.float32)

    def tensors(self):
        """As a model file holds them."""
        tensors = {}
        for name, rows in self._tables.items():
            if name.startswith("keyed"):
                tensors[f"{name}.keys"] = np.array(list(rows), np.int64)
            tensors[name] = STORE[name](np.array(list(rows.values())))
            if name.startswith("dense"):
                tensors[name][[not row.any() for row in rows.values()]] = 0
        return tensors

    def _change(self):
        """For each table: its name, the ids erased, and then the ids set and their rows."""
        changes = []
        for name, table in self._tables.items():
            keyed = name.startswith("keyed")
            erased, ids = (
                self._random.choice(
                    KEYS if keyed else ROWS, self._random.integers(1, most)
                ).tolist()
                for most in (12, 30)
            )
            rows = self._rows(len(ids))
            for key in erased:
                table.pop(key, None) if keyed else table.update({key: np.zeros(WIDTH, np.float32)})
            table.update(zip(ids, rows, strict=True))
            changes.append((name, erased, ids, STORE[name](rows) if len(ids) % 2 else rows))
        return changes

    def next_delta(self):
        """Changes every table at random. Returns the tensors of a delta that does the same."""
        tensors = {}
        for name, erased, ids, rows in self._change():
            tensors |= {name: rows, f"{name}.keys": ids, f"{name}.erase": erased}
        return tensors

    def next_updates(self):
        """Changes every table at random. Returns the RowUpdates that do the same."""
        updates = []
        for name, erased, ids, rows in self._change():
            updates += [erase_rows(name, erased), set_rows(name, ids, rows)]
        return updates

    def write(self, path):
        return write_model(path, self.tensors(), METADATA)


def answers(server):
    """All that the server says of those tables."""
    said = {}
    for table in server.models()[0].tables:
        ids = KEYS if table.keyed else list(range(ROWS))
        feature = {"table": table.name, "ids": ids, "pooling": "POOLING_NONE"}
        reply = server.lookup(feature, output_dtype="DATA_TYPE_FLOAT64")
        [largest] = server.reduce(table.name, "max")
        rows = to_array(reply.embeddings[0])
        said[table.name] = (table.shape, reply.missing, rows.tolist(), sorted(largest))
    return said
