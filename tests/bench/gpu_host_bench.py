"""The server's own CPU time for a call, with its tables on the CPU and on a GPU that takes no time.

That GPU is the simulator, told to drop all work. So this is the most that any GPU can save. It
leaves out the time that a real one takes, during which a thread spins, and the driver's own.
"""

import argparse
from functools import partial

import harness
import load_generator
import services

from tests.support.server import SIMULATED_SERVER, Server

GOAL, GOAL_BATCH = 3.3, 64


def row(servers, batch, options):
    flags = f"--batch={batch}", f"--concurrency={services.CALLS_IN_FLIGHT[batch]}", "--duration=0.5"
    turns = {name: partial(load_generator.cost, s, *flags) for name, s in servers.items()}
    cpu, gpu = (figure.of("server") for figure in harness.alternate(turns, options.rounds).values())
    verdict = f"{GOAL}: {'met' if cpu.over(gpu) >= GOAL else 'MISSED'}"
    return (
        batch,
        cpu.show(1e6),
        gpu.show(1e6),
        f"{cpu.over(gpu):.2f}",
        verdict * (batch == GOAL_BATCH),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-rows", type=int, default=200_000, help="cap on each table")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    harness.print_setup()
    with services.synthetic_model(options.max_rows) as model:
        state = model.with_name("state")
        env = {"SIMULATED_GPU_BYTES": str(1 << 40), "SIMULATED_GPU_STATE_FILE": str(state)}
        with load_generator.on_core(load_generator.SERVER_CORE):
            gpu = Server("--threads=1", "--device=cuda", model, env=env, binary=SIMULATED_SERVER)
        with gpu, services.embag_server(model) as cpu:
            # Pinned memory that nothing has written would be one page of zeros, always in cache.
            load_generator.run(
                gpu, "--batch=512", "--concurrency=8", "--duration=2", "--timeout=60"
            )
            state.write_text("instant")
            harness.print_table(
                ["batch", "on the CPU, µs", "on an instant GPU, µs", "times less", "goal"],
                (
                    row({"cpu": cpu, "gpu": gpu}, batch, options)
                    for batch in services.CALLS_IN_FLIGHT
                ),
            )


if __name__ == "__main__":
    main()
