"""A benchmark's results: as CSV, as a table and as a plot."""

import csv
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

OURS = "ggufmm"
LAYER = {(14336, 4096): 2, (4096, 14336): 1, (4096, 4096): 2, (1024, 4096): 2}
"""The seven matmuls of a Llama-3-8B block: how often each shape occurs."""


class Result(NamedTuple):
    library: str
    type: str
    dtype: str
    rows: int
    cols: int
    tokens: int
    kernel: str
    us: float
    error: float | None = None
    experts: int = 1
    used: int = 1


Totals = dict[tuple[str, str, str], dict[int, float]]
"""Microseconds over all shapes, by library, dtype and type, then by tokens."""


def write_csv(results: Sequence[Result], path: Path) -> None:
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(Result._fields)
        writer.writerows(
            (*row[:7], f"{row.us:.2f}", "" if row.error is None else f"{row.error:.1e}", *row[9:]) for row in results
        )


def totals_of(results: Sequence[Result]) -> tuple[str, Totals]:
    """What the totals are of, and the totals. The shapes of a layer count as often as they occur in it."""
    shapes = {(row.rows, row.cols) for row in results}
    weights = LAYER if shapes == LAYER.keys() else dict.fromkeys(shapes, 1)
    totals: Totals = defaultdict(lambda: defaultdict(float))
    for row in results:
        totals[row.library, row.dtype, row.type][row.tokens] += weights[row.rows, row.cols] * row.us
    subject = "a Llama-3-8B layer" if weights is LAYER else " + ".join(f"{r}x{c}" for r, c in sorted(shapes))
    return subject + f", {results[0].used} of {results[0].experts} experts" * (results[0].experts > 1), totals


def table(results: Sequence[Result]) -> str:
    subject, totals = totals_of(results)
    batches = sorted({row.tokens for row in results})
    lines = [f"Microseconds for {subject}, by tokens", " " * 36 + "".join(f"{tokens:>9}" for tokens in batches)]
    for key, times in sorted(totals.items()):
        lines.append("{:<13}{:<10}{:<13}".format(*key) + "".join(f"{times[tokens]:9.1f}" for tokens in batches))
    for dtype in sorted({dtype for library, dtype, _ in totals if library == OURS}):
        pairs = [
            (theirs, totals[OURS, dtype, name])
            for (library, _, name), theirs in totals.items()
            if library != OURS and (OURS, dtype, name) in totals
        ]
        if pairs:
            ratios = [
                statistics.geometric_mean(peer[tokens] / ours[tokens] for peer, ours in pairs) for tokens in batches
            ]
            lines.append(f"{f'ratio to the ggml peer, {dtype}':<36}" + "".join(f"{ratio:9.2f}" for ratio in ratios))
    return "\n".join(lines)


def plot(results: Sequence[Result], title: str, path: Path) -> None:
    """A panel for each type, with dense cuBLAS in all of them."""
    from matplotlib.figure import Figure

    subject, totals = totals_of(results)
    names = list(dict.fromkeys(name for library, _, name in totals if library == OURS))
    columns = min(len(names), 5)
    rows = -(-len(names) // columns)
    figure = Figure(figsize=(3 * columns + 2, 2.8 * rows + 0.8), layout="constrained")
    panels = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    colours = {series: f"C{i}" for i, series in enumerate(dict.fromkeys(key[:2] for key in totals))}
    legend = {}
    for panel, name in zip(panels, names, strict=False):
        for (library, dtype, of), times in totals.items():
            if of == name or of not in names:
                style = "o-" if library == OURS else "s--"
                (line,) = panel.loglog(
                    list(times), list(times.values()), style, color=colours[library, dtype], markersize=3
                )
                legend[f"{library}, {dtype}"] = line
        panel.set_title(name)
        panel.grid(alpha=0.3)
    for panel in panels[len(names) :]:
        panel.remove()
    figure.legend(legend.values(), legend.keys(), loc="outside right center")
    figure.suptitle(f"{subject} on {title}")
    figure.supxlabel("tokens")
    figure.supylabel("microseconds")
    figure.savefig(path, dpi=110)
