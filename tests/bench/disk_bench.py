"""The 8-bit reference model from disk, against fio, numpy.memmap, RocksDB and memory.

It needs 35 GB in the temporary folder, which $TMPDIR can move to the disk to be measured.
"""

import contextlib
import ctypes
import json
import mmap
import os
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import harness
import load_generator
import numpy as np
import page
from load_generator import SERVER_CORE, on_core

from tests.support.server import COMMAND, SERVICE, Server
from tests.support.wire import pb

GIB = 1 << 30
LIMIT = 2 * GIB
COLD_CACHE_BYTES = 64 << 20
ROW_BYTES = 136
COLD_TABLE = "table_00"
IDS_IN_A_CALL = 9600  # What 64 samples read from the large tables.
COLD_IDS = 30 * IDS_IN_A_CALL
RANDOM = np.random.default_rng(0)


def synth(path, max_rows, *flags):
    command = [COMMAND, "synth", path, f"--max-rows={max_rows}", *flags]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    os.sync()
    return path


def evict(path):
    with open(path, "rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def mapped_table(path):
    """As numpy.memmap, without the kernel's read-ahead, which would only slow random reads."""
    with open(path, "rb") as file:
        length = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(length))[COLD_TABLE]
    offset = 8 + length + entry["data_offsets"][0]
    return np.memmap(path, np.uint8, "r", offset, tuple(entry["shape"]))


def read_cold(server, rows, count=COLD_IDS, table=COLD_TABLE):
    """Returns the rows a second."""
    call = server.channel.unary_unary(f"/{SERVICE}/Lookup")
    features = (
        {"table": table, "ids": ids.tolist(), "bag_size": 150}
        for ids in RANDOM.integers(0, rows, (count // IDS_IN_A_CALL, IDS_IN_A_CALL))
    )
    requests = [pb.LookupRequest(features=[f]).SerializeToString() for f in features]
    start = time.perf_counter()
    with ThreadPoolExecutor(3) as callers:
        list(callers.map(call, requests))
    return count / (time.perf_counter() - start)


def fio_command(path, depth, *more):
    """One thread, as the server has, that submits and reaps in batches."""
    flags = f"""--name=cold --filename={path} --readonly --rw=randread --direct=1 --thread
        --size={mapped_table(path).size} --ioengine=libaio --bs=4k --iodepth={depth}
        --iodepth_batch_submit={depth // 4} --iodepth_batch_complete_max={depth} --norandommap
        --randseed={RANDOM.integers(1 << 30)} --invalidate=0 --output-format=json"""
    return ["fio", *flags.split(), *more]


def fio(path):
    command = fio_command(path, 128, f"--io_size={COLD_IDS * 4096}")
    report = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout
    return json.loads(report)["jobs"][0]["read"]["iops"]


def cold_reads(path, options):
    rows = len(mapped_table(path))
    rocksdb = harness.load_kernels("rocksdb")
    rocksdb.Import.restype, rocksdb.MultiGet.restype = ctypes.c_void_p, ctypes.c_int64
    source = mapped_table(path)
    sizes = map(ctypes.c_int64, [rows, ROW_BYTES, COLD_CACHE_BYTES])
    folder = bytes(path.with_name("rocksdb"))
    database = ctypes.c_void_p(rocksdb.Import(folder, ctypes.c_void_p(source.ctypes.data), *sizes))
    assert database.value
    del source
    os.sync()  # Or the kernel would write the import out during a measurement.

    def multi_get(threads):
        ids = RANDOM.integers(0, rows, COLD_IDS // 2)
        start = time.perf_counter()
        found = rocksdb.MultiGet(
            database, ctypes.c_void_p(ids.ctypes.data), ctypes.c_int64(len(ids)), threads
        )
        assert found == len(ids) * ROW_BYTES
        return len(ids) / (time.perf_counter() - start)

    def memmap():
        evict(path)
        table, ids = mapped_table(path), RANDOM.integers(0, rows, COLD_IDS // 10)
        table._mmap.madvise(mmap.MADV_RANDOM)
        start = time.perf_counter()
        table[ids]
        return len(ids) / (time.perf_counter() - start)

    threads = max([4, 8, 16, 32, 64], key=multi_get)
    flags = [f"--host-memory-limit={LIMIT}", f"--row-cache-limit={COLD_CACHE_BYTES}"]
    with Server("--device=disk", *flags, path) as server:
        contenders = {
            "embag": lambda: read_cold(server, rows),
            "fio": lambda: fio(path),
            "numpy.memmap": memmap,
            f"RocksDB, {threads} threads": lambda: multi_get(threads),
        }
        figures = harness.alternate(contenders, options.rounds)
    ours, *peers = figures.values()
    lines = [[name, rate.show(1e-3, 0), f"{ours.over(rate):.2f}"] for name, rate in figures.items()]
    names = ["fio", "numpy.memmap", "RocksDB"]
    targets = [
        page.Target(f"Cold rows a second over {name}", ours.over(peer), at_least=least)
        for name, peer, least in zip(names, peers, [0.8, 5, 1.5], strict=True)
    ]
    return harness.table(["cold, uniform ids", "thousand rows/s", "embag over it"], lines), targets


@contextlib.contextmanager
def saturating(server, rows):
    """Not by `embag bench`, which repeats its requests, so that the cache would learn them."""
    stop = threading.Event()
    call = server.channel.unary_unary(f"/{SERVICE}/Lookup")
    mark = [1 << 40] * IDS_IN_A_CALL
    request = pb.LookupRequest(features=[{"table": COLD_TABLE, "ids": mark, "bag_size": 150}])
    before, after = request.SerializeToString().split(np.array(mark).tobytes())

    def ask(random):
        while not stop.is_set():
            call(before + random.integers(0, rows, IDS_IN_A_CALL).tobytes() + after)

    with ThreadPoolExecutor(3) as callers:
        asking = [callers.submit(ask, random) for random in RANDOM.spawn(3)]
        yield
        stop.set()
        for each in asking:
            each.result()


def whole_model(path, _):
    evict(path)
    start = time.perf_counter()
    with Server(f"--host-memory-limit={LIMIT}", path) as server:
        load_seconds = time.perf_counter() - start
        devices = [table.device for table in server.models()[0].tables]
        with saturating(server, len(mapped_table(path))):
            held = -1
            while held < (held := server.metric("embag_row_cache_bytes")):
                time.sleep(2)
        peak = server.peak_resident_bytes()
    text = (
        f"The model of {path.stat().st_size / 1e9:.1f} GB loads in {load_seconds:.0f} s, with "
        f"{devices.count('disk')} of its {len(devices)} tables on disk. With a limit of 2 GiB\n"
        f"and a full cache, the server's memory peaks at {peak / GIB:.2f} GiB."
    )
    what = "Peak memory, over the limit plus the calls' budget"
    return text, [page.Target(what, peak / (LIMIT + GIB), at_most=1)]


@contextlib.contextmanager
def saturated_by_fio(path, depth):
    with subprocess.Popen(fio_command(path, depth, "--time_based", "--runtime=60")) as process:
        yield
        process.kill()


def neighbours(path, options):
    """With fio in place of embag's own reads, it shows what the machine itself does to a call."""

    def measure(depth):
        limits = f"--host-memory-limit={LIMIT}", f"--row-cache-limit={COLD_CACHE_BYTES}"
        with Server(*limits, f"--disk-queue-depth={depth}", path) as server:
            tables = [f"--table={t.name}" for t in server.models()[0].tables if t.device == "cpu"]
            flags = [*tables, "--batch=16", "--rate=500", "--duration=2", "--warm-up=0.3"]

            def p99(beside):
                with beside():
                    return load_generator.run(server, *flags)["latency_ms"]["p99"]

            rows = len(mapped_table(path))
            loads = [
                contextlib.nullcontext,
                partial(saturating, server, rows),
                partial(saturated_by_fio, path, depth),
            ]
            turns = {load: partial(p99, load) for load in loads}
            return *harness.alternate(turns, options.rounds, 0).values(), read_cold(server, rows)

    lines, targets = [], []
    for depth in [128, 16]:
        quiet, busy, beside_fio, rate = measure(depth)
        times = [figure.show(digits=2) for figure in (quiet, busy, beside_fio)]
        lines.append([depth, f"{rate / 1e3:.0f}", *times])
        what = f"p99 of resident tables beside a saturated disk, depth {depth}"
        targets.append(page.Target(what, busy.over(quiet), at_most=2))
    header = ["queue depth", "thousand rows/s", "p99, ms: quiet", "disk saturated", "by fio"]
    return harness.table(header, lines), targets


def all_hits(folder, options):
    """Every table is on disk, and the server has one core."""
    lines, targets = [], []
    for name, flags in {"8 bits": ["--encoding=rowwise_uint8"], "float32": []}.items():
        path = synth(folder / f"{name}.safetensors", 1_000_000, *flags)
        with on_core(SERVER_CORE):
            memory = Server("--threads=1", path)
            disk = Server("--threads=1", "--device=disk", "--host-memory-limit=6GiB", path)
        with memory, disk:

            def cost(server):
                return lambda: load_generator.cost(server, "--batch=64", "--duration=1").server

            while True:
                reads = disk.metric("embag_disk_reads_total")
                load_generator.run(disk, "--batch=64", "--duration=5", "--warm-up=0")
                if reads == disk.metric("embag_disk_reads_total"):
                    break
            resident, cached = harness.alternate(
                {0: cost(memory), 1: cost(disk)}, options.rounds
            ).values()
        path.unlink()
        lines.append(
            [name, resident.show(1e6, 0), cached.show(1e6, 0), f"{cached.over(resident):.2f}"]
        )
        targets.append(
            page.Target(f"CPU, all hits over resident, {name}", cached.over(resident), at_most=1.5)
        )
    return harness.table(["batch 64", "resident, µs of CPU", "all hits", "ratio"], lines), targets


def trusted_start(folder, _):
    """The file is sparse, and its checksum is made up. A server that read it would refuse it."""
    rows, path = 1 << 31, folder / "terabyte.safetensors"
    table = {"dtype": "F32", "shape": [rows, 128], "data_offsets": [0, rows * 512]}
    header = json.dumps({"t": table, "__metadata__": {"t.xxh3": "0" * 16}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + rows * 512)
    start = time.perf_counter()
    with Server(f"--host-memory-limit={LIMIT}", "--trust-checksums", path) as server:
        server.pool("t", [rows - 1], bag_size=1)
        seconds = time.perf_counter() - start
    text = f"With `--trust-checksums`, a table of 1 TiB answers {seconds:.2f} s after the start."
    return text, [page.Target("Seconds to start with trusted checksums", seconds, at_most=2)]


def main():
    parser = page.parser(__doc__, max_rows=40_000_000, rounds=5)
    parser.add_argument("--model", type=Path, help="one that `embag synth` has made at 8 bits")
    parser.add_argument("--only", nargs="+", help="the names of this script's measuring functions")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model = folder / "reference.safetensors"
        if options.model:
            model.symlink_to(options.model.resolve())
        else:
            synth(model, options.max_rows, "--encoding=rowwise_uint8")
        parts = {
            whole_model: model,
            cold_reads: model,
            neighbours: model,
            all_hits: folder,
            trusted_start: folder,
        }
        results = [
            part(path, options)
            for part, path in parts.items()
            if not options.only or part.__name__ in options.only
        ]
    blocks = [block for block, _ in results] + [page.footnote(harness.setup("numpy"), options)]
    page.publish(options.page, "disk", blocks, [target for _, some in results for target in some])


if __name__ == "__main__":
    main()
