"""A sweep's schedule and its results: as sweep-bench's table, as CSV and as a plot."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


class Schedule(NamedTuple):
    pp: int
    tg: int
    context: int
    steps: tuple[int, ...]
    """The sizes of step to time beside single tokens."""

    @property
    def fillings(self) -> range:
        return range(0, self.context - max(self.pp, self.tg) + 1, self.pp)


class Row(NamedTuple):
    matmuls: str
    pp: int
    tg: int
    n_kv: int
    t_pp: float
    t_tg: float
    step_costs: dict[int, float]
    """By its tokens, a step's time over that of a one-token step."""

    @property
    def cells(self) -> dict[str, str]:
        return {
            "PP": str(self.pp),
            "TG": str(self.tg),
            "N_KV": str(self.n_kv),
            "T_PP s": f"{self.t_pp:.3f}",
            "S_PP t/s": f"{self.pp / self.t_pp:.2f}",
            "T_TG s": f"{self.t_tg:.3f}",
            "S_TG t/s": f"{self.tg / self.t_tg:.2f}",
        } | {f"step {size}/1": f"{cost:.3f}" for size, cost in self.step_costs.items()}


def _line(cells: Iterable[str]) -> str:
    return "|" + "".join(f" {cell:>9} |" for cell in cells)


def table_lines(row: Row) -> str:
    """Its line of a Markdown table, after the title and the head if it is the first."""
    head = [f"\n{row.matmuls}\n", _line(row.cells), "|" + "----------:|" * len(row.cells)] if row.n_kv == 0 else []
    return "\n".join([*head, _line(row.cells.values())])


def write_csv(rows: Sequence[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([["matmuls", *rows[0].cells], *([row.matmuls, *row.cells.values()] for row in rows)])


def plot(rows: Sequence[Row], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    prompts, generation = figure.subplots(1, 2)
    for matmuls in dict.fromkeys(row.matmuls for row in rows):
        own = [row for row in rows if row.matmuls == matmuls]
        prompts.plot([row.n_kv for row in own], [row.pp / row.t_pp for row in own], "o-", label=matmuls)
        generation.plot([row.n_kv for row in own], [row.tg / row.t_tg for row in own], "o-")
    for panel, subject in ((prompts, f"Prompts of {rows[0].pp} tokens"), (generation, "Generation")):
        panel.set(title=subject, xlabel="N_KV", ylabel="tokens a second", ylim=(0, None))
        panel.grid(alpha=0.3)
    prompts.legend()
    figure.suptitle(title, parse_math=False)
    figure.savefig(path, dpi=100)
