"""Latency against offered load: embag-server, grpcio + PyTorch, and gRPC with no work.

Each is first saturated, and then offered fixed shares of the rate that it reached, or of what the
load generator can keep to a schedule if that is less.
"""

from dataclasses import dataclass
from functools import partial

import harness
import load_generator
import page
import plots
import services
from services import CALLS_IN_FLIGHT, EMBAG, IDLE, STACKED, STREAMED
from tables import Calls

CURVES = {1: [EMBAG, STREAMED, STACKED, f"{STACKED}, streamed", IDLE], 64: [EMBAG, STACKED, IDLE]}
SHARES = [0.25, 0.5, 0.75, 0.9]
TABULATED_SHARE = 0.5
QUANTILES = ["p50", "p99"]
PLOT = "performance/latency.svg"


@dataclass(frozen=True)
class Turn:
    rate: float  # As offered, or as reached by a closed loop.
    p50: float
    p99: float
    generator_limit: float  # The rate at which it would use all of its core.


@dataclass(frozen=True)
class Curve:
    batch: int
    name: str
    peak: harness.Figure  # Calls a second.
    turns: dict[float, harness.Figure]  # By the share that was offered.


def measure(contenders, batch, options):
    def turn(name, seconds, load):
        report = load_generator.run(
            *contenders[name], load, "--warm-up=0.1", f"--duration={seconds}"
        )
        latencies = (report["latency_ms"][q] for q in QUANTILES)
        limit = report["succeeded"] / report["cpu_seconds"]
        return Turn(report["rate"] or report["calls_per_second"], *latencies, limit)

    def alternate(turns):
        return harness.alternate(turns, options.rounds, warm_up_rounds=0)

    closed_loop = f"--concurrency={CALLS_IN_FLIGHT[batch]}"
    saturated = alternate(
        {n: partial(turn, n, options.seconds / 2, closed_loop) for n in CURVES[batch]}
    )
    peaks = {name: figure.of("rate") for name, figure in saturated.items()}
    trials = alternate(
        {
            n: partial(turn, n, options.seconds / 2, f"--rate={p.median / 3}")
            for n, p in peaks.items()
        }
    )
    tops = {n: min(p.median, trials[n].of("generator_limit").median) for n, p in peaks.items()}
    offered = alternate(
        {
            (name, share): partial(turn, name, options.seconds, f"--rate={share * top}")
            for share in SHARES
            for name, top in tops.items()
        }
    )
    return [Curve(batch, n, peak, {s: offered[n, s] for s in SHARES}) for n, peak in peaks.items()]


def tabulate(curves):
    def row(curve):
        turns = curve.turns[TABULATED_SHARE]
        rates = curve.peak.show(digits=0), f"{turns.of('rate').median:.0f}"
        return curve.batch, curve.name, *rates, *(turns.of(q).show(digits=2) for q in QUANTILES)

    header = ["batch", "server", "peak, calls/s", "offered", *(f"{q}, ms" for q in QUANTILES)]
    return harness.table(header, map(row, curves))


def plot(curves):
    titles = {(batch, q): f"batch {batch}, {q}" for q in QUANTILES for batch in CURVES}
    figure, panels = plots.panels(list(titles.values()), len(CURVES), sharex="col")
    for curve in curves:
        rates = [figure.of("rate").median for figure in curve.turns.values()]
        colour = f"C{CURVES[1].index(curve.name)}"
        for quantile in QUANTILES:
            latencies = [figure.of(quantile).median for figure in curve.turns.values()]
            axes = panels[titles[curve.batch, quantile]]
            axes.plot(rates, latencies, "o-", color=colour, label=curve.name)
    for axes in panels.values():
        axes.set_xlim(left=0)
        plots.logarithmic(axes.yaxis)
    figure.supxlabel("offered load, calls/s", size="medium")
    figure.supylabel("latency, ms", size="medium")
    return plots.to_svg(figure)


def main():
    parser = page.parser(__doc__, max_rows=200_000, rounds=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="of one turn")
    options = parser.parse_args()

    curves = []
    with services.synthetic_model(options.max_rows) as model, services.Services() as servers:
        servers.start(model)
        for batch in CURVES:
            contenders = servers.contenders(Calls(options.max_rows, "uniform", batch))
            curves += measure(contenders, batch, options)
    peers = f"{harness.setup('torch', 'grpcio')}, {services.grpc_version()}"
    blocks = f"![Latency against offered load]({PLOT})", tabulate(curves)
    files = {PLOT: plot(curves)}
    page.publish(options.page, "latency", [*blocks, page.footnote(peers, options)], files=files)


if __name__ == "__main__":
    main()
