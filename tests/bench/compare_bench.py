"""Runs the comparison with every peer, and rewrites the generated parts of docs/performance.md.

Each part is a process of its own and writes as soon as it ends, so one that fails costs no other.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

PARTS = [
    "pool",
    "server",
    "merge",
    "python_client",
    "text",
    "latency",
    "threads",
    "score",
    "disk",
    "cache",
    "growth",
    "load",
]
HERE = Path(__file__).resolve().parent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; the default is all")
    parser.add_argument("--page", default=HERE.parents[1] / "docs/performance.md")
    parser.add_argument("--max-rows", help="the default is each part's own")
    parser.add_argument("--rounds", help="the default is each part's own")
    options = vars(parser.parse_args())
    parts = options.pop("parts") or PARTS
    if unknown := [part for part in parts if part not in PARTS]:
        parser.error(f"there is no part {unknown[0]}; choose from {', '.join(PARTS)}")
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value]

    failed = []
    for part in parts:
        start = time.monotonic()
        if subprocess.run([sys.executable, HERE / f"{part}_bench.py", *flags]).returncode != 0:
            failed.append(part)
        print(f"{part} took {time.monotonic() - start:.0f} s\n", flush=True)
    if failed:
        sys.exit(f"These parts failed, and keep their old figures: {' '.join(failed)}")


if __name__ == "__main__":
    main()
