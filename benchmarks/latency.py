"""What a call costs the host: repeated, on a new shape, on first use, and at import.

Run as `python benchmarks/latency.py` on a machine with an NVIDIA GPU, CuPy and PyTorch.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

import cupy
import torch

import isaac_py as isaac

CALLS, ROUNDS = 200, 40

FIRST_USE = """
import cupy, json, time, isaac_py as isaac
shapes = [(64, 64, 64), (2048, 2048, 2048), (16, 4096, 4096), (301, 203, 1001), (8192, 8192, 512)]
matmul, times = isaac.matmul, []
for m, n, k in shapes:
    a, b = cupy.empty((m, k), "float16"), cupy.empty((k, n), "float16")
    start = time.perf_counter()
    matmul(a, b)
    times.append(1e3 * (time.perf_counter() - start))
print(json.dumps(times))
"""
IMPORT = """
import numpy, time
start = time.perf_counter()
import isaac_py
imported = time.perf_counter()
isaac_py.matmul
print([1e3 * (each - start) for each in (imported, time.perf_counter())])
"""


def repeated(contenders: dict[str, Callable[[], object]]) -> None:
    """Few enough calls that the launch queue never fills, so only the host is timed."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name, call in contenders.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times[name].append(1e6 * (time.perf_counter() - start) / CALLS)
    for name, each in times.items():
        print(f"{name:<34} {statistics.median(each):6.1f} µs")


def new_shapes(name: str, product: Callable[..., object]) -> None:
    rng = random.Random(0)
    pool = torch.randn(1 << 24, dtype=torch.float16, device="cuda")
    times = []
    for _ in range(3000):
        m, n, k = (int(2 ** rng.uniform(2, 9)) * rng.choice([1, 8]) for _ in range(3))
        a, b = pool[: m * k].view(m, k), pool[: k * n].view(k, n)
        torch.cuda.synchronize()
        start = time.perf_counter()
        product(a, b)
        times.append(1e6 * (time.perf_counter() - start))
    loaded = times[len(times) // 2 :]  # by now the portfolio is in memory
    median, high = statistics.median(loaded), statistics.quantiles(loaded, n=10)[-1]
    print(f"{f'new shape, {name}':<34} {median:6.1f} µs (90th percentile {high:.1f})")


def in_new_process(code: str, **environment: str) -> object:
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def main() -> None:
    a, b, out = (torch.randn(128, 128, dtype=torch.float16, device="cuda") for _ in range(3))
    x, y = cupy.asarray(a), cupy.asarray(b)
    plan = isaac.plan(isaac.matmul, a, b, out=out)
    repeated(
        {
            "isaac.matmul, tensors": lambda: isaac.matmul(a, b),
            "torch.mm": lambda: torch.mm(a, b),
            "plan with out=, tensors": lambda: plan(a, b, out=out),
            "torch.mm with out=": lambda: torch.mm(a, b, out=out),
            "isaac.matmul, CuPy arrays": lambda: isaac.matmul(x, y),
            "cupy.matmul": lambda: cupy.matmul(x, y),
        }
    )
    new_shapes("isaac.matmul", isaac.matmul)
    new_shapes("torch.mm", torch.mm)
    with tempfile.TemporaryDirectory() as home:
        for label in ("first uses, compiled", "first uses, from the disk cache"):
            first, *later = in_new_process(FIRST_USE, ISAAC_HOME=home, CUDA_CACHE_DISABLE="1")
            print(f"{label:<34} {max(later):6.1f} ms at most (first call of all: {first:.0f} ms)")
    alone, with_op = sorted(in_new_process(IMPORT) for _ in range(3))[1]
    print(f"{'import, after NumPy':<34} {alone:6.1f} ms ({with_op:.0f} ms with matmul loaded)")


if __name__ == "__main__":
    main()
