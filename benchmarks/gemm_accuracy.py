"""float32's error against float64, beside cuBLAS's with TF32 off. Needs a GPU and PyTorch."""

import math
import random
import statistics

import torch
from tables import header, row

import isaac_py as isaac

KINDS = {
    "Normal": lambda *shape: torch.randn(shape, device="cuda"),
    "All positive": lambda *shape: torch.rand(shape, device="cuda"),
    "Scaled by 2⁻²⁰ to 2²⁰": lambda *shape: (
        torch.randn(shape, device="cuda") * torch.exp2(40 * torch.rand(shape, device="cuda") - 20)
    ),
}


def shapes() -> list[tuple[int, ...]]:
    """Random ones, with enough elements for a norm to mean something, two large and some short."""
    rng = random.Random(0)
    drawn = [tuple(int(2 ** rng.uniform(0, top)) for top in (12, 12, 15)) for _ in range(150)]
    short = [(2000, 3000, k) for k in (8, 9, 12, 16, 17, 20, 24, 31)]
    large = [(4096, 4096, 4096), (512, 512, 65536)]
    return [*large, *short, *(s for s in drawn if s[0] * s[1] >= 256)]


def main() -> None:
    torch.manual_seed(0)
    header("Inputs", "Shapes", "Error over cuBLAS's: median", "Highest", "Share of the bound")
    for kind, draw in KINDS.items():
        ratios, bound_shares = [], []
        for m, n, k in shapes():
            a, b = draw(m, k), draw(k, n)
            exact, size = a.double() @ b.double(), a.double().abs() @ b.double().abs()
            ours, theirs = isaac.matmul(a, b) - exact, a @ b - exact
            ratios.append(float(ours.norm() / theirs.norm()))
            bound_shares.append(float((ours.abs() / size).max()) * 2**24 / (4 + 2 * math.sqrt(k)))
        figures = statistics.median(ratios), max(ratios), max(bound_shares)
        row(kind, len(ratios), *(f"{each:.2f}" for each in figures))


if __name__ == "__main__":
    main()
