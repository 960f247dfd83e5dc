"""The tables, the plot and the targets that pool_bench.py makes of its cases."""

from dataclasses import dataclass
from statistics import geometric_mean

import harness
import page
import plots
from workload import WIDTH

CONTENDERS = ["embag", "PyTorch", "FBGEMM", "onnxruntime", "touch-only"]
GRID = "performance/pooling.md"
PLOT = "performance/pooling.svg"
SHARES = {"float32": 0.95, "float16": 0.8, "bfloat16": 0.9, "8-bit": 0.85, "4-bit": 0.75}


@dataclass(frozen=True)
class Case:
    format: str
    width: int
    ids: str
    batch: int
    seconds: dict[str, harness.Figure]  # For each id, by contender.

    def over_embag(self, *names):
        """The time of the fastest of these, over embag's."""
        ours = self.seconds["embag"]
        return min(self.seconds[name].over(ours) for name in names if name in self.seconds)

    @property
    def speed_up(self):
        return self.over_embag("PyTorch", "FBGEMM")

    def times(self):
        return [self.seconds[name].show(1e9) if name in self.seconds else "" for name in CONTENDERS]

    def grid_row(self):
        ratios = f"{self.speed_up:.2f}", f"{self.over_embag('touch-only'):.0%}"
        return self.format, self.width, self.ids, self.batch, *self.times(), *ratios


GRID_HEADER = ["format", "width", "ids", "batch", *CONTENDERS, "speed-up", "of touch-only rate"]


def _groups(cases, field):
    groups = {}
    for case in cases:
        groups.setdefault(getattr(case, field), []).append(case)
    return groups


def _summary(cases):
    def cell(group):
        ratios = [case.speed_up for case in group]
        return f"{geometric_mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    rows = [
        [name, *map(cell, _groups(group, "batch").values())]
        for name, group in _groups(cases, "format").items()
    ]
    return harness.table(["speed-up", *(f"batch {n}" for n in _groups(cases, "batch"))], rows)


def _plot(cases):
    batches, formats = _groups(cases, "batch"), list(_groups(cases, "format"))
    figure, panels = plots.panels([f"batch {n}" for n in batches], len(batches), sharey=True)
    for axes, group in zip(panels.values(), batches.values(), strict=True):
        axes.axhline(1, color="black", linewidth=1, label="embag")
        for i, name in enumerate(CONTENDERS[1:]):
            present = [case for case in group if name in case.seconds]
            places = [formats.index(case.format) + (i - 1.5) / 6 for case in present]
            axes.plot(places, [case.over_embag(name) for case in present], ".", label=name)
        axes.set_xticks(range(len(formats)), formats, rotation=40, ha="right")
        plots.logarithmic(axes.yaxis)
    figure.supylabel("time, as a multiple of embag's", size="medium")
    return plots.to_svg(figure)


def _targets(cases):
    single = [case.speed_up for case in cases if case.batch == 1]
    large = [case for case in cases if case.batch >= 64]
    if large:
        ratios = [case.speed_up for case in large]
        yield page.Target("Speed-up from batch 64, the worst case", min(ratios), 1)
        yield page.Target("Speed-up from batch 64, geometric mean", geometric_mean(ratios), 1.4)
    if single:
        yield page.Target("Speed-up at batch 1, geometric mean", geometric_mean(single), 2.3)
    reference = [case for case in large if case.width == WIDTH and case.ids == "uniform"]
    for name, group in _groups(reference, "format").items():
        if name in SHARES:
            share = geometric_mean(case.over_embag("touch-only") for case in group)
            yield page.Target(f"Share of the touch-only rate, {name}", share, SHARES[name])


def _limit(cases, streaming_rate):
    """How good a limit the touch-only loop is."""
    closest = max(
        case.seconds["touch-only"].over(seconds)
        for case in cases
        for name, seconds in case.seconds.items()
        if name != "touch-only"
    )
    wide = [c for c in cases if (c.format, c.width, c.ids) == ("float32", WIDTH, "uniform")]
    rate = max((4 * WIDTH / case.seconds["touch-only"].median for case in wide), default=0)
    return (
        f"The closest contender reaches {closest:.0%} of the touch-only rate. That loop reads "
        f"float32 rows at {rate / 1e9:.1f} GB/s,\nand a plain read through 1 GiB in order reaches "
        f"{streaming_rate / 1e9:.1f} GB/s."
    )


def publish(cases, streaming_rate, options):
    setup = page.footnote(harness.setup("torch", "fbgemm-gpu-cpu", "onnxruntime"), options)
    grid = [
        "# Pooling, case by case",
        "Nanoseconds for each id, measured as [Performance](../performance.md#pooling) says.",
        setup,
        harness.table(GRID_HEADER, [case.grid_row() for case in cases]),
    ]
    blocks = [
        _summary(cases),
        _limit(cases, streaming_rate),
        f"![Each peer's time over embag's, a dot for each case]({PLOT})",
        f"{setup}\n[All {len(cases)} cases]({GRID}) are listed with their times.",
    ]
    files = {GRID: "\n\n".join(grid) + "\n", PLOT: _plot(cases)}
    page.publish(options.page, "pool", blocks, list(_targets(cases)), files)
