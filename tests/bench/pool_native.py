"""embag's Pool and the touch-only loop of pool_bench.cc, and how such a call is timed."""

import ctypes
import time
from functools import partial

import harness
import numpy as np
from tables import huge_pages
from workload import BAG_SIZES

# A turn is short, so that all contenders meet the same noise. Its start brings the contender's
# code and popular rows back into the cache, and does not count.
WARM_UP_SECONDS = 0.003
TURN_SECONDS = 0.006

library = harness.load_kernels("pool")
for _function in library.PoolFeatures, library.TouchRows:
    _function.restype = ctypes.c_bool


def _features(tables, calls, out):
    """As Feature in pool_bench.cc."""
    layout = tables.format.dtype, tables.format.encoding, tables.width
    fields = [
        (table.ctypes.data, len(table), *layout, ids.ctypes.data, size, calls.batch, to.ctypes.data)
        for table, ids, size, to in zip(tables.each, calls.each, BAG_SIZES, out, strict=True)
    ]
    return np.array(fields, np.int64).ctypes.data_as(ctypes.c_void_p), len(fields)


def _output(tables, calls):
    shape = len(BAG_SIZES), calls.batch, tables.width * (2 if tables.format.bits == 16 else 4)
    return huge_pages(np.prod(shape)).reshape(shape)


def pool(tables, calls, threads=1):
    """Returns the call, and the bytes of its sums as [table, bag, byte]. Keep both."""
    out = _output(tables, calls)
    return partial(library.PoolFeatures, *_features(tables, calls, out), threads), out


def touch_forms(tables, calls):
    """One for each TouchForm."""
    features = _features(tables, calls, _output(tables, calls))
    return {form: partial(library.TouchRows, *features, form) for form in range(4)}


def streaming_rate(memory):
    """The bytes a second of one plain read through `memory`."""
    arguments = ctypes.c_void_p(memory.ctypes.data), ctypes.c_int64(memory.nbytes)
    [seconds] = harness.race({"": partial(library.StreamBytes, *arguments)}).values()
    return memory.nbytes / seconds.median


def seconds_per_call(calls, call, seconds=TURN_SECONDS):
    """One contender's turn. Every call has the next ids."""

    def run_for(duration):
        count = spent = 0
        while spent < duration:
            calls.advance()
            start = time.perf_counter()
            call()
            spent += time.perf_counter() - start
            count += 1
        return spent / count

    run_for(WARM_UP_SECONDS)
    return run_for(seconds)
