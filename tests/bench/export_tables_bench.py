"""embag-export on a large Parquet file and a large CSV file, against pyarrow's scan of each."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from harness import print_setup, print_table
from safetensors import safe_open

from tests.support.wire import BUILD_DIR

WIDTH = 128
BLOCK = np.random.default_rng(0).normal(size=(100_000, WIDTH)).astype(np.float32)
# ru_maxrss would include the memory of this process, from before the child's exec.
PEAK = "print(next(line.split()[1] for line in open('/proc/self/status') if 'VmHWM' in line))"
EXPORT = f"from embag.export.cli import main; assert not main(); {PEAK}"
SCAN = f"""
import sys, pyarrow.dataset
for batch in pyarrow.dataset.dataset(sys.argv[1], format=sys.argv[2]).to_batches(): pass
{PEAK}
"""


def write_parquet(path, size):
    """An integer key and a list of floats. Returns the number of rows."""
    vectors = pa.FixedSizeListArray.from_arrays(BLOCK.ravel(), WIDTH).cast(pa.list_(pa.float32()))
    schema = pa.schema({"id": pa.int64(), "v": vectors.type})
    starts = range(0, size // BLOCK[0].nbytes, len(BLOCK))
    with pq.ParquetWriter(path, schema) as writer:
        for start in starts:
            writer.write(pa.table([np.arange(len(BLOCK)) + start, vectors], schema=schema))
    return len(starts) * len(BLOCK)


def write_csv(path, size):
    """An integer key and a column for each dimension."""
    text = pa.BufferOutputStream()
    pyarrow.csv.write_csv(pa.table({f"d{i}": BLOCK[:, i] for i in range(WIDTH)}), text)
    header, *lines = text.getvalue().to_pybytes().splitlines(keepends=True)
    rows = 0
    with path.open("wb") as file:
        file.write(b"id," + header)
        while file.tell() < size:
            file.writelines(b"%d,%b" % pair for pair in enumerate(lines, rows))
            rows += len(lines)
    return rows


def run(program, *arguments):
    """Returns the seconds and the peak resident bytes of a whole process."""
    start = time.perf_counter()
    package = Path(__file__).parents[2] / "client/python"
    peak = subprocess.check_output([sys.executable, "-c", program, *arguments], cwd=package)
    return time.perf_counter() - start, int(peak) * 1024


def measure(folder, kind, size, rounds):
    source, output = folder / f"t.{kind}", folder / "out.safetensors"
    rows = {"parquet": write_parquet, "csv": write_csv}[kind](source, size)
    os.sync()
    scans, exports = [], []
    for _ in range(rounds):
        scans.append(run(SCAN, source, kind))
        exports.append(run(EXPORT, source, "-o", output, "--quiet"))
        with safe_open(output, "numpy") as file:
            assert (file.get_tensor("t.keys") == np.arange(rows)).all()
            assert (file.get_slice("t")[rows - len(BLOCK) : rows] == BLOCK).all()
        output.unlink()
    gigabytes = source.stat().st_size / 1e9
    source.unlink()
    scan, export = (statistics.median(seconds for seconds, _ in runs) for runs in [scans, exports])
    peak = max(peak for _, peak in exports) / 1e6
    return [
        kind,
        f"{gigabytes:.1f}",
        f"{rows:,}",
        f"{peak:.0f}",
        *map("{:.1f}".format, [export, scan]),
        f"{export / scan:.2f}",
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4)
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", default=BUILD_DIR, help="where the files are made and removed")
    arguments = parser.parse_args()
    size = int(arguments.gigabytes * 1e9)
    print_setup("pyarrow")
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        print_table(
            ["Source", "GB", "Rows", "Peak with the keys, MB", "Export, s", "Scan, s", "Ratio"],
            (
                measure(Path(folder).absolute(), kind, size, arguments.rounds)
                for kind in arguments.formats
            ),
        )


if __name__ == "__main__":
    main()
