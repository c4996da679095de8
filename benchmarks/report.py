"""Turns the recorded timings in h100/ into the tables and figures of docs/performance.md."""

import csv
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from matplotlib.figure import Figure

import ggufmm
from ggufmm.bench.report import LAYER, OURS
from ggufmm.cli.options import CORE_TYPES, DTYPE_NAMES

HERE = Path(__file__).parent
WIDE = (14336, 4096)
MIXTURES = {
    ("Q4_K", (768, 2048)): (128, 8),
    ("Q4_K", (2048, 768)): (128, 8),
    ("MXFP4", (2880, 2880)): (32, 4),
    ("Q4_K", (2048, 7168)): (256, 8),
    ("Q4_K", (7168, 2048)): (256, 8),
}
"""Experts in all, and for each token."""
Times = dict[tuple[str, tuple[int, int], int], float]
"""By type, shape and tokens."""


def read(name: str, **wanted: str) -> Times:
    """The least time of each case, among the rows that have the wanted values."""
    times: Times = defaultdict(lambda: float("inf"))
    for row in csv.DictReader((HERE / "h100" / name).read_text().splitlines()):
        if wanted.items() <= row.items():
            case = (row["type"], (int(row["rows"]), int(row["cols"])), int(row["tokens"]))
            times[case] = min(times[case], float(row["us"]))
    return dict(times)


def layer(times: Times, tokens: int, names: list[str] = CORE_TYPES) -> float:
    return geometric_mean(sum(count * times[name, shape, tokens] for shape, count in LAYER.items()) for name in names)


def print_table(head: list[object], rows: list[list[object]]) -> None:
    rule: list[object] = ["--:"] * len(head)
    for cells in (head, rule, *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print()


def layer_table(peers: Times) -> None:
    ours = {dtype: read("layer.csv", library=OURS, dtype=dtype) for dtype in ("float16", "bfloat16", "float32")}
    dense = read("layer.csv", library="cuBLAS", dtype="float16")
    rows: list[list[object]] = [
        [tokens, f"{layer(peers, tokens):.0f}", f"{layer(dense, tokens, ['dense']):.0f}"]
        + [
            f"{layer(times, tokens):.1f} ({layer(peers, tokens) / layer(times, tokens):.2f}x)"
            for times in ours.values()
        ]
        for tokens in batches_of(dense)
    ]
    print_table(["tokens", "peer", "dense float16", *ours], rows)
    for dtype, times in ours.items():
        print(
            dtype, "slower than the peer:", [(case, us, peers[case]) for case, us in times.items() if us > peers[case]]
        )


def ratio_table(peers: Times, name: str) -> None:
    ours = read(name, library=OURS)
    batches = batches_of(ours)
    print_table(["tokens", *batches], [[name, *(f"{layer(peers, t) / layer(ours, t):.2f}x" for t in batches)]])


def batches_of(times: Times) -> list[int]:
    return sorted({tokens for _, _, tokens in times})


def untuned_table() -> None:
    """Each shape's speed over that of the layer's tuned shapes, whose times are interpolated to its size."""
    ours, tuned = read("untuned.csv", library=OURS), read("layer.csv", library=OURS, dtype="float16")
    names, sizes = {name for name, _, _ in ours}, sorted({rows * cols for rows, cols in LAYER})

    def like_size(name: str, size: int, tokens: int) -> float:
        times = [geometric_mean(tuned[name, s, tokens] for s in LAYER if s[0] * s[1] == known) for known in sizes]
        return float(np.interp(size, sizes, times)) * max(1, size / sizes[-1])

    def cell(shape: tuple[int, int], tokens: int) -> str:
        shares = (like_size(name, shape[0] * shape[1], tokens) / ours[name, shape, tokens] for name in names)
        return f"{geometric_mean(shares):.0%}"

    shapes = dict.fromkeys(shape for _, shape, _ in ours)
    rows: list[list[object]] = [["{}x{}".format(*s), *(cell(s, t) for t in batches_of(ours))] for s in shapes]
    print_table(["tokens", *batches_of(ours)], rows)


def limit(name: str, shape: tuple[int, int], tokens: int) -> float:
    """The largest of 1.9 us, reading the weights in use at 3.0 TB/s, and multiplying at 740 TFLOP/s."""
    (rows, cols), (experts, used) = shape, MIXTURES.get((name, shape), (1, 1))
    in_use = experts * (1 - (1 - used / experts) ** tokens)
    reading = in_use * rows * ggufmm.TYPES[name].row_bytes(cols) / 3e6
    return max(1.9, reading, 2 * tokens * used * rows * cols / 740e6)


def width_table() -> None:
    ours = {dtype: read("width.csv", library=OURS, dtype=dtype) for dtype in DTYPE_NAMES}
    half, dense = ours["float16"], read("width.csv", library="cuBLAS", dtype="float16")
    batches = [1, 5, 13, 24, 47, 100, 200, 333, 1000]

    def row(name: str, shape: tuple[int, int]) -> list[object]:
        shares = [f"{limit(name, shape, t) / half[name, shape, t]:.0%}" for t in batches]
        theirs, label = dense.get(("dense", shape, 1000)), f"{name} {shape[0]}x{shape[1]}"
        if (name, shape) in MIXTURES:
            label += ", {1} of {0}".format(*MIXTURES[name, shape])
        return [label, *shares, f"{theirs / half[name, shape, 1000]:.2f}x" if theirs else ""]

    print_table(["tokens", *batches, "dense, at 1000"], [row(name, shape) for name, shape, t in half if t == 1])
    for dtype, times in ours.items():
        steps = {
            case: max(us / other for larger, other in times.items() if larger[:2] == case[:2] and larger[2] >= case[2])
            for case, us in times.items()
        }
        print(dtype, len(steps), "cases; over a larger batch:", {c: round(s, 2) for c, s in steps.items() if s > 1.07})
        changes = sorted(us / half[case] for case, us in times.items())
        print("  over float16, least, median and most:", [round(changes[i], 2) for i in (0, len(changes) // 2, -1)])
        print("  long:", {c[1:]: (us, f"{limit(*c) / us:.0%}") for c, us in times.items() if c[2] > 1024})


def experts_table(peers: Times) -> None:
    ours = read("experts.csv", library=OURS)
    batches, timed = batches_of(ours), {key: mixture for key, mixture in MIXTURES.items() if (*key, 1) in ours}

    def cell(case: tuple[str, tuple[int, int], int]) -> str:
        return f"{ours[case]:.1f} ({peers[case] / ours[case]:.2f}x, {limit(*case) / ours[case]:.0%})"

    rows: list[list[object]] = [
        [f"{name} {shape[0]}x{shape[1]}, {used} of {experts}", *(cell((name, shape, t)) for t in batches)]
        for (name, shape), (experts, used) in timed.items()
    ]
    print_table(["tokens", *batches], rows)
    for group in (batches[:-2], batches[-2:]):
        print(group, geometric_mean(peers[*key, t] / ours[*key, t] for key in timed for t in group))
    for name, like in (("IQ4_KS_R4", "Q4_K"), ("IQ5_KS_R4", "Q5_K")):
        changes = {case[1:]: f"{us / ours[like, *case[1:]] - 1:+.0%}" for case, us in ours.items() if case[0] == name}
        print(name, "over", like, changes)


def types_figure(peers: Times) -> None:
    ours = read("types.csv", library=OURS)
    batches = batches_of(ours)
    compared = [name for name in ggufmm.TYPES if name not in CORE_TYPES and (name, WIDE, 1) in peers]
    ratios = [[peers[name, WIDE, tokens] / ours[name, WIDE, tokens] for name in compared] for tokens in batches]
    summary = [
        ["geometric mean", *(f"{geometric_mean(r):.2f}x" for r in ratios)],
        ["least", *(f"{min(r):.2f}x" for r in ratios)],
    ]
    print_table([f"{len(compared)} types, by tokens", *batches], [list(row) for row in summary])

    names = sorted(ggufmm.TYPES, key=lambda name: -ggufmm.TYPES[name].bits_per_weight)
    figure = Figure(figsize=(14, 11), layout="constrained")
    for panel, tokens in zip(figure.subplots(1, len(batches), sharey=True), batches, strict=True):
        panel.barh(names, [ours[name, WIDE, tokens] for name in names], label="ggufmm")
        theirs = [peers.get((name, WIDE, tokens), float("nan")) for name in names]
        panel.plot(theirs, names, "D", color="C3", markersize=4, label="the faster of llama.cpp and ik_llama.cpp")
        panel.set(title=f"{tokens} token{'s' * (tokens > 1)}", xlabel="microseconds", ymargin=0.005)
        panel.grid(axis="x", alpha=0.3)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle("14336 x 4096 on an H100, from the fewest bits per weight to the most")
    figure.savefig(HERE.parent / "docs" / "types.png", dpi=80)


if __name__ == "__main__":
    recorded = read("peers.csv")
    layer_table(recorded)
    untuned_table()
    width_table()
    types_figure(recorded)
    experts_table(recorded)
    for run in ("interrupted.csv", "sm_86.csv", "sm_86_mmvq.csv"):
        ratio_table(recorded, run)
