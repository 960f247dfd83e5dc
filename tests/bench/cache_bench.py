"""The row cache's hit rate, against the best fixed set of rows, S3-FIFO and W-TinyLFU.

Each has room for 5% of the rows. Ids are drawn independently, so no policy can beat the fixed set.
"""

import ctypes

import harness
import numpy as np
import page

CACHE_SHARE = 0.05
ROW_BYTES = 136  # 128 columns of 8 bits.
BYTES_PER_CACHED_ROW = 178  # With its entry, its index and its share of the spare segments.


def skews(rows):
    """Each row's probability, hottest first."""
    zipf = np.arange(1, rows + 1) ** -1.05
    # In Meta's published traces, 5% of the rows take 60% of the lookups and 37% take 89%. Within
    # each step all rows are alike, which is the hardest case for a policy.
    steps = np.diff(np.interp(np.linspace(0, 1, rows + 1), [0, 0.05, 0.37, 1], [0, 0.6, 0.89, 1]))
    return {"Zipf 1.05": zipf / zipf.sum(), "Meta's traces": steps}


def main():
    options = page.parser(__doc__, max_rows=2_000_000, rounds=1).parse_args()
    rows, capacity = options.max_rows, int(options.max_rows * CACHE_SHARE)
    library, random = harness.load_kernels("cache"), np.random.default_rng(0)

    def hit_rate(name, ids, *numbers):
        function = getattr(library, name)
        function.restype = ctypes.c_double
        numbers = [
            ctypes.c_int64(n) if isinstance(n, int) else n for n in (len(ids), rows, *numbers)
        ]
        return 100 * function(ctypes.c_void_p(ids.ctypes.data), *numbers)

    lines, targets = [], []
    for name, weights in skews(rows).items():
        ids = random.permutation(rows)[random.choice(rows, 10 * rows, p=weights)]
        held, best = ctypes.c_int64(), 100 * weights[:capacity].sum()
        ours = hit_rate(
            "Embag", ids, ROW_BYTES, capacity * BYTES_PER_CACHED_ROW, ctypes.byref(held)
        )
        assert held.value <= capacity, held
        rates = [best, ours, hit_rate("S3Fifo", ids, capacity), hit_rate("WTinyLfu", ids, capacity)]
        lines.append([name, *(f"{rate:.1f}%" for rate in rates)])
        targets.append(
            page.Target(f"Points of hit rate below the best set, {name}", best - ours, at_most=5)
        )
    table = harness.table(["ids", "best fixed set", "embag", "S3-FIFO", "W-TinyLFU"], lines)
    page.publish(options.page, "cache", [table, f"{rows:,} rows, and {10 * rows:,} ids."], targets)


if __name__ == "__main__":
    main()
