"""safetensors files."""

import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from embag.export.table import DTYPES, FLOAT8, Array, Source, Tensor


def read_safetensors(path: Path) -> Source:
    file: Any = safe_open(path, framework="numpy")

    @cache
    def offsets() -> dict[str, int]:
        with path.open("rb") as raw:
            header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
            return {name: raw.tell() + header[name]["data_offsets"][0] for name in names}

    def tensor(name: str) -> Tensor:
        view = file.get_slice(name)
        dtype, shape = view.get_dtype(), tuple(view.get_shape())
        if dtype in DTYPES:
            return Tensor.sliced(
                DTYPES[dtype], shape, lambda rows: view[rows] if shape else file.get_tensor(name)
            )
        obstacle = f"of {dtype}, a type that the server does not support"
        if dtype not in FLOAT8:
            return Tensor.unreadable(shape, obstacle)

        def blocks() -> Iterator[Array]:
            """The library gives FP8 only to PyTorch."""
            return Tensor.of(np.memmap(path, FLOAT8[dtype], "r", offsets()[name], shape)).blocks()

        return Tensor(FLOAT8[dtype], shape, blocks, obstacle)

    names = file.keys()
    source = Source.of({name: tensor(name) for name in names})
    source.metadata = file.metadata() or {}
    return source
