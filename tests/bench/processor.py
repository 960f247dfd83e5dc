"""What a figure says of the processor that gave it."""

from pathlib import Path

import harness


def setup(*peers):
    """As `harness.setup`, with the widest vector instructions that embag uses here."""
    flags = set(Path("/proc/cpuinfo").read_text().split())
    known = {"avx512f": "AVX-512", "avx2": "AVX2", "asimd": "NEON"}
    name = next((name for flag, name in known.items() if flag in flags), "no vector instructions")
    return harness.setup(*peers).replace(" CPUs", f" CPUs, {name}", 1)
