"""What the benchmarks share: alternating rounds, medians, and Markdown tables."""

import ctypes
import functools
import os
import statistics
import time
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path


@dataclass(frozen=True)
class Figure:
    """One contender's rounds."""

    rounds: list[float]

    @property
    def median(self):
        return statistics.median(self.rounds)

    @property
    def spread(self):
        """Half the distance between the quartiles, as a share of the median."""
        low, _, high = statistics.quantiles(self.rounds, n=4)
        return (high - low) / 2 / self.median

    def __add__(self, other):
        return Figure([a + b for a, b in zip(self.rounds, other.rounds, strict=True)])

    def over(self, other):
        """The median ratio within a round, from which a slow spell of the machine cancels."""
        return statistics.median(a / b for a, b in zip(self.rounds, other.rounds, strict=True))

    def of(self, field):
        """Where each round gave a record, the figure of one field."""
        return Figure([getattr(record, field) for record in self.rounds])

    def show(self, scale=1.0, digits=1):
        return f"{self.median * scale:.{digits}f} ±{self.spread:.0%}"


def fastest(figures):
    return functools.reduce(lambda best, other: other if other.over(best) < 1 else best, figures)


def load_kernels(name):
    """Opens the C wrapper that embag_bench_library(name) builds."""
    from tests.support.wire import BUILD_DIR  # Not at the top: the GPU kit has no `tests`.

    return ctypes.CDLL(str(BUILD_DIR / "bench" / f"lib{name}_bench.so"))


def alternate(contenders, rounds, warm_up_rounds=1):
    """Calls each of {name: function} in turn, so that a noisy spell falls on all of them.

    Returns {name: Figure} of what the functions return. The warm-up rounds are thrown away.
    """
    results = {name: [] for name in contenders}
    for _ in range(warm_up_rounds + rounds):
        for name, measure in contenders.items():
            results[name].append(measure())
    return {name: Figure(values[warm_up_rounds:]) for name, values in results.items()}


def race(contenders, rounds=7):
    """As `alternate`, with each function's wall-clock seconds."""

    def timed(function):
        def measure():
            start = time.perf_counter()
            function()
            return time.perf_counter() - start

        return measure

    return alternate({name: timed(function) for name, function in contenders.items()}, rounds)


def setup(*peers):
    """The processor and the versions of these Python distributions."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    versions = ", ".join(f"{peer} {metadata.version(peer)}" for peer in peers)
    flags = {flag for line in lines if line.startswith("flags") for flag in line.split()}
    sets = [name for flag, name in [("avx512f", "AVX-512"), ("avx2", "AVX2")] if flag in flags]
    machine = ", ".join(
        [*(models or [os.uname().machine])[:1], *sets[:1], f"{os.cpu_count()} CPUs"]
    )
    return f"{machine}; {versions}" if peers else machine


def print_setup(*peers):
    print(setup(*peers), end="\n\n")


def _table_lines(header, rows):
    def line(cells):
        return "| " + " | ".join(map(str, cells)) + " |"

    yield line(header)
    yield "|" + "---|" * len(header)
    yield from map(line, rows)


def table(header, rows):
    return "\n".join(_table_lines(header, rows))


def print_table(header, rows):
    """Prints each row as it comes, so `rows` may be a slow generator."""
    for line in _table_lines(header, rows):
        print(line, flush=True)
    print()
