"""Pool against PyTorch, FBGEMM, onnxruntime and a loop that only touches the rows, on one thread.

All read the same huge pages and answer in the same type. Times are in nanoseconds for each id, and
embag's includes checking the ids and resolving them to addresses.
"""

import itertools
import os
from functools import partial

# PyTorch's libraries hold two records of the processor's features and fill in one. Without this,
# FBGEMM reads the other, finds no vector instructions, and runs ten or more times slower.
os.environ["TORCH_USE_RTLD_GLOBAL"] = "1"

import harness
import page
import pool_native
import pool_peers
import pool_report
import torch
from tables import FORMATS, Calls, Tables, capped_rows, huge_pages

# Relative and absolute. The peers round in other orders, and a 16-bit sum may fall either way.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def measure(tables, fbgemm_tables, calls, rounds):
    """Returns {contender: Figure} of the seconds for each id, in the contender's fastest form."""
    pool, out = pool_native.pool(tables, calls)
    peers = {
        "PyTorch": pool_peers.pytorch_forms(tables, calls),
        "FBGEMM": pool_peers.fbgemm_forms(fbgemm_tables, calls),
        "onnxruntime": pool_peers.onnxruntime_forms(tables, calls),
    }
    assert pool()
    ours = torch.from_numpy(out).view(pool_peers.sum_type(tables.format_name))
    tolerance = TOLERANCES[ours.dtype]
    timed = {("embag", ""): pool}
    for peer, forms in peers.items():
        for name, form in forms.items():
            if not torch.allclose(form.sums(form.call()), ours, tolerance, tolerance):
                raise RuntimeError(f"{peer} ({name}) and embag differ on {tables.format_name}")
            timed[peer, name] = form.call
    for name, call in pool_native.touch_forms(tables, calls).items():
        timed["touch-only", name] = call

    def seconds_per_id(call):
        return pool_native.seconds_per_call(calls, call) / len(calls.ids)

    figures = harness.alternate({k: partial(seconds_per_id, v) for k, v in timed.items()}, rounds)
    return {
        contender: harness.fastest(figure for _, figure in forms)
        for contender, forms in itertools.groupby(figures.items(), lambda item: item[0][0])
    }


def measure_all(options):
    max_rows = options.max_rows
    # Written again for each format and width, which costs less than fresh pages.
    memory, second_memory = (
        huge_pages(sum(capped_rows(max_rows)) * (4 * max(options.widths) + 8)) for _ in range(2)
    )
    traffic = {
        (ids, batch): Calls(max_rows, ids, batch)
        for ids, batch in itertools.product(options.ids, options.batches)
    }
    for layout in itertools.product(options.formats, options.widths):
        block = pool_peers.random_block(*layout)
        tables = fbgemm_tables = Tables.repeating(block, max_rows, *layout, memory)
        if tables.format.bits <= 8:
            block = pool_peers.fbgemm_block(block, *layout)
            fbgemm_tables = Tables.repeating(block, max_rows, *layout, second_memory)
        for key, calls in traffic.items():
            seconds = measure(tables, fbgemm_tables, calls, options.rounds)
            yield pool_report.Case(*layout, *key, seconds)


def main():
    parser = page.parser(__doc__, max_rows=1_000_000, rounds=9)
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--widths", nargs="+", type=int, default=[16, 64, 128])
    distributions = ["uniform", "zipf"]
    parser.add_argument("--ids", nargs="+", choices=distributions, default=distributions)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 64, 512])
    parser.add_argument("--no-avx512", action="store_true", help="hold embag to AVX2")
    options = parser.parse_args()

    if options.no_avx512:
        pool_native.library.DisableAvx512()
    pool_peers.tune_process()
    cases, shown = itertools.tee(measure_all(options))
    with torch.inference_mode():
        harness.print_table(pool_report.GRID_HEADER, (case.grid_row() for case in shown))
    stream = huge_pages(1 << 30)
    stream[:] = 1
    pool_report.publish(list(cases), pool_native.streaming_rate(stream), options)


if __name__ == "__main__":
    main()
