"""embag-server at twice its capacity: the share of its peak rate that it keeps, and its memory.

The server gets one CPU, and `embag bench` the others. A closed loop finds the peak. Calls then come
at twice that rate, first with all the time they need, and then with a tight deadline.
"""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

import harness

from tests.support.server import COMMAND, Server

TIMEOUT_SECONDS = [30, 0.2]


def bench(server, options, *flags):
    command = [COMMAND, "bench", f"--address={server.address}", "--json", *flags]
    command += [f"--batch={options.batch}", f"--duration={options.seconds}"]
    result = subprocess.run(command, capture_output=True, check=False)  # Shed calls fail it.
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def overload(server, options):
    idle_bytes = server.peak_resident_bytes()
    for timeout in TIMEOUT_SECONDS:
        peak = bench(server, options, "--concurrency=8")["calls_per_second"]
        # The warm-up is long enough for the queue to fill.
        flags = [
            f"--rate={2 * peak}",
            f"--timeout={timeout}",
            "--concurrency=100000",
            "--warm-up=3",
        ]
        report = bench(server, options, *flags)
        assert report["unsent"] == 0, "the load generator cannot keep up; give it more CPUs"
        # The queue is as full at the end as at the start, so the time to empty it does not count.
        rate = report["succeeded"] / options.seconds
        yield (
            timeout,
            f"{peak:.0f}",
            f"{rate:.0f}",
            f"{rate / peak:.0%}",
            ", ".join(f"{count} {code}" for code, count in report["failed"].items()),
            f"{report['latency_ms']['p99']:.0f}",
            f"{(server.peak_resident_bytes() - idle_bytes) / 1e6:.0f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=200_000)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=10)
    options = parser.parse_args()
    harness.print_setup()
    first_cpu, *other_cpus = os.sched_getaffinity(0)
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "workload.safetensors")
        synth = [COMMAND, "synth", model, f"--max-rows={options.max_rows}"]
        subprocess.run(synth, check=True, stdout=subprocess.DEVNULL)
        os.sched_setaffinity(0, [first_cpu])
        with Server("--device=cpu", model) as server:
            os.sched_setaffinity(0, other_cpus)
            rates = ["peak, calls/s", "answered, calls/s", "share"]
            harness.print_table(
                ["deadline, s", *rates, "failed", "p99, ms", "most memory added, MB"],
                overload(server, options),
            )


if __name__ == "__main__":
    main()
