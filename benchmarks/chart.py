"""Draws the speed-ups in a benchmark's tables."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure
from report import Table


def draw(pairs: Sequence[tuple[Table, Table]], machine: str, path: Path) -> None:
    """One panel for each pair of tables: the forward, and forward + backward."""
    figure = Figure(figsize=(5.5 * len(pairs), 4.2), layout="constrained")
    for axes, pair in zip(figure.subplots(1, len(pairs), squeeze=False)[0], pairs):
        names = [str(row[0]) for row in pair[0].rows]
        for shift, table, colour in zip((-0.2, 0.2), pair, ("#9ecae1", "#08519c")):
            ratios = table.column("speed-up")
            bars = axes.barh(
                [k + shift for k in range(len(names))],
                [ratio - 1 for ratio in ratios],
                height=0.4,
                left=1,
                color=colour,
                label=table.title.rpartition(", ")[2],
            )
            axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios], padding=2, fontsize=8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.set_xlim(0.5, 1.5 * axes.get_xlim()[1])
        axes.axvline(1, color="black", linewidth=0.8)
        axes.set_yticks(range(len(names)), names)
        axes.invert_yaxis()
        axes.set_title(pair[0].title.rpartition(", ")[0])
        axes.set_xlabel("speed-up over the faster of eager and torch.compile")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel(machine, fontsize=8)
    figure.savefig(path, dpi=110)
