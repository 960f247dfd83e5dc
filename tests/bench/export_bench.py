"""The time and memory that embag-export takes on one large table, against a plain file copy.

With --many, what it takes on many small files, deltas or tables instead.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import print_setup, print_table
from safetensors import safe_open
from safetensors.numpy import save_file

from tests.support.wire import BUILD_DIR

WIDTH = 128
ROW_BYTES = 4 * WIDTH
MAX_HEAP_BYTES = 10**9
SMALL = np.ones((10, 4), np.float32)
# The limit covers every private, writable mapping, so the kernel checks the peak between samples.
PROGRAM = f"""
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, ({MAX_HEAP_BYTES}, {MAX_HEAP_BYTES}))
resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
from embag.export.cli import main
sys.exit(main())
"""


def write_source(path, rows):
    """A sparse file of zeros, but for its last row."""
    with path.open("wb") as file:
        if path.suffix == ".npy":
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, WIDTH)}
            np.lib.format.write_array_header_1_0(file, header)
        else:
            entry = {"dtype": "F32", "shape": [rows, WIDTH], "data_offsets": [0, rows * ROW_BYTES]}
            header = json.dumps({path.stem: entry}).encode()
            file.write(len(header).to_bytes(8, "little") + header)
        file.seek((rows - 1) * ROW_BYTES, os.SEEK_CUR)
        file.write(np.arange(WIDTH, dtype="<f4").tobytes())


def run_export(source, output, flags):
    """Returns the seconds, and the most anonymous memory that was seen resident."""
    command = [sys.executable, "-c", PROGRAM, source, "-o", output, "--quiet", *flags]
    start, peak = time.perf_counter(), 0
    with subprocess.Popen(command, cwd=Path(__file__).parents[2] / "client/python") as process:
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            peak = max([peak, *(int(kb) * 1024 for kb in re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.02)
    assert process.returncode == 0
    return time.perf_counter() - start, peak


def copy_seconds(source, output):
    start = time.perf_counter()
    with source.open("rb") as reader, output.open("wb") as writer:
        shutil.copyfileobj(reader, writer, 1 << 20)
        writer.flush()
        os.fsync(writer.fileno())
    seconds = time.perf_counter() - start
    output.unlink()
    return seconds


def measure(folder, suffix, rows, flags):
    source, output = folder / f"t.{suffix}", folder / "out.safetensors"
    write_source(source, rows)
    seconds, heap = run_export(source, output, flags)
    with safe_open(output, "numpy") as file:
        last_row = file.get_slice("t")[rows - 1 : rows][0]
    assert (np.diff(last_row[: WIDTH // 2].astype(np.float64)) >= 0).all()
    assert last_row.any()
    output.unlink()
    write_source(source, rows)  # Afresh, so that neither finds it in the page cache.
    copy = copy_seconds(source, output)
    source.unlink()
    figures = [f"{heap / 1e6:.0f}", f"{seconds:.1f}", f"{copy:.1f}", f"{seconds / copy:.2f}"]
    return [suffix, " ".join(flags) or "none", *figures]


def many_files(folder, count):
    for number in range(count):
        np.save(folder / f"t{number}.npy", SMALL)
    return folder, folder.with_suffix(".safetensors"), []


def many_deltas(folder, count):
    save_file({"t": SMALL}, model := folder / "model.safetensors")
    (folder / "deltas").mkdir()
    for number in range(1, count + 1):
        row = {"t": SMALL[:1] * number, "t.keys": np.array([number % len(SMALL)])}
        save_file(row, folder / f"deltas/{number}.safetensors")
    return model, folder, ["--difference"]


def many_options(folder, count):
    names = [f"t{number}" for number in range(count)]
    save_file(dict.fromkeys(names, SMALL), source := folder / "model.safetensors")
    return source, folder.with_suffix(".safetensors"), [f"--pooling={name}=mean" for name in names]


def measure_many(folder):
    for name, make, most in [
        (".npy files", many_files, 1500),
        ("Deltas before a --difference", many_deltas, 70_000),
        ("Tables, each with an option", many_options, 20_000),
    ]:
        for count in [most // 10, most]:
            (case := folder / f"{make.__name__}_{count}").mkdir()
            seconds, heap = run_export(*make(case, count))
            yield [name, f"{count:,}", f"{heap / 1e6:.0f}", f"{seconds:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--formats", nargs="+", default=["safetensors", "npy"])
    parser.add_argument("--quantize", metavar="BITS")
    parser.add_argument("--many", action="store_true")
    arguments = parser.parse_args()
    rows = int(arguments.gigabytes * 1e9) // ROW_BYTES
    flags = ["--quantize", arguments.quantize] if arguments.quantize else []
    print_setup("numpy", "safetensors")
    with tempfile.TemporaryDirectory(dir=BUILD_DIR) as folder:
        if arguments.many:
            print_table(["Case", "Count", "Heap, MB", "Export, s"], measure_many(Path(folder)))
            return
        print_table(
            ["Source", "Options", "Heap, MB", "Export, s", "Copy, s", "Ratio"],
            (measure(Path(folder), suffix, rows, flags) for suffix in arguments.formats),
        )


if __name__ == "__main__":
    main()
