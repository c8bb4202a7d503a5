"""1,000 different float16 products from an empty cache, first call to last, beside triton.autotune.

Run as `python benchmarks/many_shapes.py` with an NVIDIA GPU, PyTorch and Triton.
Triton searches for seconds on each shape, so it runs only the first 20. Sizes are multiples of 16,
so it compiles only for the first, and the mean of the other 19 stands for the other 999.
"""

import os
import random
import statistics
import tempfile
import time
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from tables import header, row

import isaac_py as isaac
from isaac_py.runtime.cache import entries

SHAPES, TRITON_SHAPES, LARGEST_LOG2, DEVICE = 1000, 20, 12, "cuda"
TILES = [(m, n) for m in (32, 64, 128) for n in (64, 128, 256) if (m, n) != (32, 256)]
CONFIGS = [
    triton.Config(
        {"tile_m": m, "tile_n": n, "tile_k": k}, num_stages=3, num_warps=8 if m * n > 16384 else 4
    )
    for m, n in TILES
    for k in (32, 64)
]

Product = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@triton.autotune(CONFIGS, key=["m", "n", "k"])
@triton.jit
def tiled(a, b, out, m, n, k, tile_m: tl.constexpr, tile_n: tl.constexpr, tile_k: tl.constexpr):  # noqa: ANN001, ANN201
    rows = tl.program_id(0) * tile_m + tl.arange(0, tile_m)[:, None]
    cols = tl.program_id(1) * tile_n + tl.arange(0, tile_n)[None, :]
    sums = tl.zeros((tile_m, tile_n), tl.float32)
    for start in range(0, k, tile_k):
        depth = start + tl.arange(0, tile_k)
        left = tl.load(a + rows * k + depth[None, :], (rows < m) & (depth[None, :] < k), 0.0)
        right = tl.load(b + depth[:, None] * n + cols, (depth[:, None] < k) & (cols < n), 0.0)
        sums = tl.dot(left, right, sums)
    tl.store(out + rows * n + cols, sums.to(tl.float16), (rows < m) & (cols < n))


def triton_matmul(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)
    launch = tiled[lambda c: (triton.cdiv(m, c["tile_m"]), triton.cdiv(n, c["tile_n"]))]
    launch(a, b, out, m, n, k)
    return out


def first_calls(product: Product, count: int) -> list[float]:
    """Seconds for each shape, until its result is there."""
    rng, shapes, seconds = random.Random(0), {}, []
    while len(shapes) < count:
        shapes[tuple(16 * int(2 ** rng.uniform(0, LARGEST_LOG2 - 4)) for _ in range(3))] = None
    pool = torch.randn(1 << 2 * LARGEST_LOG2, device=DEVICE).half()
    for m, n, k in shapes:
        a, b = pool[: m * k].view(m, k), pool[-k * n :].view(k, n)
        start = time.perf_counter()
        corner = product(a, b)[-1, -1].item()
        seconds.append(time.perf_counter() - start)
        assert abs(corner - (a[-1].float() * b[:, -1]).sum().item()) < 0.01 * k**0.5, (m, n, k)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(ISAAC_HOME=home, TRITON_CACHE_DIR=home, CUDA_CACHE_DISABLE="1")
        ours, compiled = sum(first_calls(isaac.matmul, SHAPES)), len(entries())
        first, *later = first_calls(triton_matmul, TRITON_SHAPES)
    each = statistics.mean(later)
    theirs = first + (SHAPES - 1) * each
    header("Contender", "Shapes run", f"Seconds for {SHAPES:,}", "Spent on")
    row("`isaac.matmul`", f"{SHAPES:,}", f"{ours:.0f}", f"{compiled} compiles")
    spent = f"{first:.1f} s for the first shape, then {each:.2f} s each"
    row("`triton.autotune`", TRITON_SHAPES, f"{theirs:,.0f}, or {theirs / ours:.0f}× ours", spent)


if __name__ == "__main__":
    main()
