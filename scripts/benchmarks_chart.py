"""Draws the README's chart from the tables of docs/benchmarks.md."""

import re
from collections.abc import Iterator
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

SUITES = "`gemm_isaac`", "`gemm_deepbench`", "`gemm_models`", "Random"
NORMS = "grid", "nd", "wide"
# Each bar's label, the first cells of its rows, and its columns. Several figures make a range.
BARS = [
    ("float32 GEMM, against cuBLAS", ["float32"], SUITES),
    ("float16 GEMM, against cuBLAS", ["float16"], SUITES),
    ("float64 GEMM, against cuBLAS", ["float64"], SUITES),
    ("XNOR GEMM, against cuBLAS", ["The `xnor` suite", "60 random shapes"], ["Ratio"]),
    ("Layer norm, against PyTorch", [f"float32 | `{x}`" for x in NORMS], ["Ratio"]),
    ("Reductions, against PyTorch and CuPy", ["float32 | `reduce`"], ["Ratio"]),
    (
        "float32 BERT, against stock PyTorch",
        ["BERT-base | float32 | inference", "BERT-base | float32 | training"],
        ["Ratio"],
    ),
    (
        "float32 GPT-2, against stock PyTorch",
        ["GPT-2 | float32 | inference", "GPT-2 | float32 | training"],
        ["Ratio"],
    ),
]
DARK, LIGHT = "#1f5fa8", "#a9c7e8"


def _rows(page: str) -> Iterator[tuple[str, dict[str, str]]]:
    for table in re.findall(r"(?:^\|.*\n)+", page, re.M):
        head, _, *lines = (line[2:] for line in table.splitlines())
        names = [each.strip() for each in head.split("|")]
        for line in lines:
            yield line, dict(zip(names, map(str.strip, line.split("|")), strict=False))


def ranges(page: str) -> dict[str, tuple[float, float]]:
    rows, found = list(_rows(page)), {}
    for label, starts, columns in BARS:
        chosen = [cells for line, cells in rows if line.startswith(tuple(starts))]
        cells = [each[name] for each in chosen if each.keys() >= set(columns) for name in columns]
        if len(cells) != len(starts) * len(columns):
            raise ValueError(f"the page has {len(cells)} figures for {label!r}")
        ratios = [float(cell.removesuffix("×")) for cell in cells]
        found[label] = min(ratios), max(ratios)
    return found


def caption(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([f"{low:.1f}×", f"{high:.1f}×"]))


def draw(page: str, path: Path) -> None:
    found = ranges(page)
    lows, highs = zip(*found.values(), strict=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "isaac", "font.size": 10}):
        figure = Figure((7.6, 3.1), layout="constrained")
        axes = figure.subplots()
        parts = (highs, LIGHT, "Best set of shapes"), (lows, DARK, "Worst set of shapes")
        bars, _ = (
            axes.barh(list(found), [x - 1 for x in ends], 0.62, 1, color=colour, label=label)
            for ends, colour, label in parts
        )
        axes.bar_label(bars, [caption(*each) for each in found.values()], padding=4)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set(xlim=(min(1, *lows), 2.4 * max(highs)), xlabel="Times as fast, on an H100")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(left=False)
        axes.legend(frameon=False, loc="upper right", reverse=True)
        figure.savefig(path, metadata={"Date": None, "Creator": None})
