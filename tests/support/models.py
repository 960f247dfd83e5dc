"""Versions and delta files, published as a trainer would: written aside, then renamed."""

import json
import os

import numpy as np
from safetensors import safe_open

from tests.support.server import wait_for, write_model

FAST_POLLS = "--poll-seconds=0.01"


def item(value, rows=4):
    """A model with one table, "item", whose rows are two copies of `value`."""
    return {"item": np.full((rows, 2), value, np.float32)}


def item_delta(value, row=0):
    """A delta that fills one row of that table with `value`."""
    return item(value, rows=1) | {"item.keys": np.int64([row])}


def publish(folder, version, tables, metadata=None):
    staged = folder / f".{version}"
    staged.mkdir(parents=True)
    write_model(staged / "model.safetensors", tables, metadata)
    return staged.rename(folder / str(version))


def publish_delta(folder, number, tensors, metadata=None):
    """Lists among `tensors` are ids."""
    (folder / "deltas").mkdir(exist_ok=True)
    arrays = {
        name: np.array(values, np.int64) if isinstance(values, list) else values
        for name, values in tensors.items()
    }
    staged = write_model(folder / "deltas/.staged", arrays, metadata)
    return staged.rename(folder / f"deltas/{number}.safetensors")


def write_hole(path, name, dtype, shape, size, metadata=None):
    """Writes a model file whose one tensor is a hole of `size` bytes, which takes no disk."""
    entries = {name: {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}
    header = json.dumps(entries | ({"__metadata__": metadata} if metadata else {})).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)
    return path


def metadata_of(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def wait_for_model(server, **fields):
    """Returns the only model's ModelInfo, once it has these values."""

    def matching():
        [model] = server.models()
        return all(getattr(model, name) == value for name, value in fields.items()) and model

    return wait_for(matching)


def wait_for_failure(server, phrase):
    """Returns the LoadFailure whose message holds `phrase`."""
    return wait_for(
        lambda: next((f for f in server.models()[0].failures if phrase in f.message), None)
    )
