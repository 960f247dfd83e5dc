"""Versions and delta files, published as a trainer would: written aside, then renamed."""

import numpy as np

from tests.support.server import wait_for, write_model

FAST_POLLS = "--poll-seconds=0.01"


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
