"""How the server's rate grows with its cores: with no socket, and over TCP.

With no socket, the speed-up of whole calls is set against that of only touching their rows, which
is all that the machine's memory allows.
"""

import subprocess
from pathlib import Path

import harness
import load_generator
import page
import services

from tests.support.wire import BUILD_DIR

BATCHES = 1, 64
TARGET_SHARE = 0.95


def thread_counts():
    cores = len(load_generator.CORES)
    return sorted({2**power for power in range(cores.bit_length())} | {cores})


def without_socket(model, batch, options):
    """Yields a row for each number of threads."""
    counts = thread_counts()
    program = BUILD_DIR / "bench/bytes_bench"
    turns = counts * options.rounds
    command = map(str, [program, model, batch, options.seconds / 4, *turns])
    lines = subprocess.check_output(list(command), text=True).splitlines()
    rates = [[float(word) for word in line.split()] for line in lines]
    calls, touches = (
        [harness.Figure(column[i :: len(counts)]) for i in range(len(counts))]
        for column in zip(*rates, strict=True)
    )
    for count, whole, touched in zip(counts, calls, touches, strict=True):
        ours, limit = whole.over(calls[0]), touched.over(touches[0])
        yield batch, count, whole.show(digits=0), *(f"{x:.2f}" for x in (ours, limit, ours / limit))


def main():
    parser = page.parser(__doc__, max_rows=200_000, rounds=9)
    parser.add_argument("--parts", nargs="+", choices=["bytes", "tcp"], default=["bytes", "tcp"])
    parser.add_argument("--seconds", type=float, default=1, help="of one turn over TCP")
    services.add_builds_option(parser)
    options = parser.parse_args()

    with services.synthetic_model(options.max_rows) as model:
        if "bytes" in options.parts:
            header = ["batch", "threads", "calls/s", "speed-up", "of touching the rows"]
            rows = (row for batch in BATCHES for row in without_socket(model, batch, options))
            harness.print_table([*header, f"share (target {TARGET_SHARE})"], rows)
        if "tcp" in options.parts:
            builds = [binary.parents[1] for binary in services.builds(options).values()]
            script = Path(__file__).with_name("scaling.sh")
            subprocess.run([script, model, str(options.seconds), *builds], check=True)
    print(page.footnote(harness.setup(), options))


if __name__ == "__main__":
    main()
