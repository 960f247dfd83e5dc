"""Loading a table from the page cache, against one plain read of its file into fresh memory."""

import ctypes
import mmap
import tempfile
from pathlib import Path

import harness
import numpy as np
import page
from safetensors.numpy import save_file
from workload import WIDTH

Use = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def plain_read(path):
    """Uses huge pages, as embag does: with small ones the faults cost more than the copy."""
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    with mmap.mmap(-1, path.stat().st_size, flags) as memory, path.open("rb") as file:
        memory.madvise(mmap.MADV_HUGEPAGE)
        assert file.readinto(memory) == len(memory)


def measure(library, path, save, table, rounds):
    def load(use=lambda data: None):
        assert library.Load(bytes(path), Use(use))

    save(path)
    loaded = np.zeros_like(table)
    load(lambda data: ctypes.memmove(loaded.ctypes.data, data, loaded.nbytes))
    assert np.array_equal(loaded, table)
    figures = harness.race({"embag": load, "read": lambda: plain_read(path)}, rounds)
    path.unlink()
    return figures.values()


def main():
    options = page.parser(__doc__, max_rows=500_000, rounds=7).parse_args()
    table = np.random.default_rng(0).random((options.max_rows, WIDTH), np.float32)
    files = [
        ("safetensors", "t.safetensors", lambda path: save_file({"t": table}, path)),
        (".npy, big-endian", "t.npy", lambda path: np.save(path, table.astype(">f4"))),
        (".npy, Fortran order", "t.npy", lambda path: np.save(path, np.asfortranarray(table))),
    ]
    library = harness.load_kernels("load")
    rows, ratios = [], {}
    with tempfile.TemporaryDirectory() as folder:
        for label, name, save in files:
            ours, plain = measure(library, Path(folder, name), save, table, options.rounds)
            ratios[label] = ours.over(plain)
            rows.append([label, ours.show(1e3, 0), plain.show(1e3, 0), f"{ratios[label]:.2f}"])
    header = [f"{table.nbytes / 1e6:.0f} MB of float32", "embag, ms", "plain read, ms", "ratio"]
    blocks = [harness.table(header, rows), page.footnote(harness.setup(), options)]
    target = page.Target("Safetensors, over a plain read", ratios["safetensors"], at_most=1.5)
    page.publish(options.page, "load", blocks, [target])


if __name__ == "__main__":
    main()
