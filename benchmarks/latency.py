"""What a call costs the host: repeated, on a new shape, on first use, and at import.

Run as `python benchmarks/latency.py` on a machine with an NVIDIA GPU, CuPy and PyTorch.
Name any of `repeated`, `new` and `first` to run only those parts.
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
from cupy import cublas
from tables import header, row
from torch.nn import functional as F

import isaac_py as isaac

CALLS, ROUNDS, NEW_SHAPES = 100, 31, 2000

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


Call = Callable[[], object]


def race(name: str, ours: Call, peer: str, theirs: Call) -> None:
    """Few enough calls that the launch queue never fills, so only the host is timed."""
    times: tuple[list[float], list[float]] = [], []
    for _ in range(ROUNDS):
        for call, found in zip((ours, theirs), times, strict=True):
            torch.cuda.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            found.append(1e6 * (time.perf_counter() - start) / CALLS)
    own, other = map(statistics.median, times)
    row(name, f"{own:.1f}", f"`{peer}`", f"{other:.1f}")


def repeated_on_tensors() -> None:
    a, b, out = (torch.randn(128, 128, dtype=torch.float16, device="cuda") for _ in range(3))
    x, y = (torch.randn(128, 128, device="cuda") for _ in range(2))
    w, bias = (torch.randn(128, device="cuda") for _ in range(2))
    plan = isaac.plan(isaac.matmul, a, b, out=out)
    _, mean, rstd = torch.native_layer_norm(x, (128,), w, bias, 1e-5)
    backward, wanted = torch.ops.aten.native_layer_norm_backward.default, (True, True, True)
    rows, columns = isaac.pack_signs(a), isaac.pack_signs(b, 0)
    bytes_a, bytes_b = a.sign().to(torch.int8), b.sign().to(torch.int8).T
    axpy = isaac.blas.axpy
    race("matmul", lambda: isaac.matmul(a, b), "torch.mm", lambda: torch.mm(a, b))
    race(
        "A plan of matmul, with out",
        lambda: plan(a, b, out=out),
        "torch.mm(out=)",
        lambda: torch.mm(a, b, out=out),
    )
    race("sum", lambda: isaac.sum(x), "torch.sum", lambda: torch.sum(x))
    race("sum of rows", lambda: isaac.sum(x, 1), "torch.sum", lambda: torch.sum(x, 1))
    race("dot", lambda: isaac.dot(w, bias), "torch.dot", lambda: torch.dot(w, bias))
    race(
        "layer_norm",
        lambda: isaac.layer_norm(x, w, bias),
        "F.layer_norm",
        lambda: F.layer_norm(x, (128,), w, bias),
    )
    race(
        "layer_norm_backward",
        lambda: isaac.layer_norm_backward(y, x, w),
        "native_layer_norm_backward",
        lambda: backward(y, x, (128,), mean, rstd, w, bias, wanted),
    )
    race("axpy", lambda: axpy(1e-3, x, y), "Tensor.add_", lambda: y.add_(x, alpha=1e-3))
    text, apply = "alpha * x + y", isaac.elementwise
    race("elementwise", lambda: apply(text, alpha=2.0, x=x, y=y), "2 * x + y", lambda: 2.0 * x + y)
    race(
        "elementwise",
        lambda: apply(text, alpha=2.0, x=x, y=y),
        "torch.add",
        lambda: torch.add(y, x, alpha=2),
    )
    race(
        "xnor_matmul, packed",
        lambda: isaac.xnor_matmul(rows, columns),
        "torch._int_mm",
        lambda: torch._int_mm(bytes_a, bytes_b),
    )


def repeated_on_cupy() -> None:
    """CuPy has no norms and no XNOR, so PyTorch's and the float16 product stand in."""
    a, b = (cupy.asarray(torch.randn(128, 128, device="cuda").half()) for _ in range(2))
    tensor, weight = torch.randn(128, 128, device="cuda"), torch.randn(128, device="cuda")
    x, y, w = cupy.asarray(tensor), cupy.asarray(tensor + 1), cupy.asarray(weight)
    u, v, axpy = x.ravel(), y.ravel(), isaac.blas.axpy
    rows, columns = isaac.pack_signs(a), isaac.pack_signs(b, 0)
    _, mean, rstd = torch.native_layer_norm(tensor, (128,), weight, weight, 1e-5)
    backward, wanted = torch.ops.aten.native_layer_norm_backward.default, (True, True, True)
    race("CuPy matmul", lambda: isaac.matmul(a, b), "cupy.matmul", lambda: cupy.matmul(a, b))
    race("CuPy sum", lambda: isaac.sum(x), "cupy.sum", lambda: cupy.sum(x))
    race("CuPy axpy", lambda: axpy(1e-3, u, v), "cublas.axpy", lambda: cublas.axpy(1e-3, u, v))
    race(
        "CuPy layer_norm",
        lambda: isaac.layer_norm(x, w, w),
        "F.layer_norm",
        lambda: F.layer_norm(tensor, (128,), weight, weight),
    )
    race(
        "CuPy layer_norm_backward",
        lambda: isaac.layer_norm_backward(y, x, w),
        "native_layer_norm_backward",
        lambda: backward(tensor, tensor, (128,), mean, rstd, weight, weight, wanted),
    )
    race(
        "CuPy xnor_matmul, packed",
        lambda: isaac.xnor_matmul(rows, columns),
        "cupy.matmul",
        lambda: cupy.matmul(a, b),
    )


def new_shapes(name: str, product: Callable[..., object]) -> None:
    rng = random.Random(0)
    pool = torch.randn(1 << 24, dtype=torch.float16, device="cuda")
    times = []
    for _ in range(NEW_SHAPES):
        m, n, k = (int(2 ** rng.uniform(2, 9)) * rng.choice([1, 8]) for _ in range(3))
        a, b = pool[: m * k].view(m, k), pool[: k * n].view(k, n)
        torch.cuda.synchronize()
        start = time.perf_counter()
        product(a, b)
        times.append(1e6 * (time.perf_counter() - start))
    loaded = times[len(times) // 2 :]  # by now the portfolio is in memory
    median = statistics.median(loaded)
    row(f"`{name}` on a new shape, its kernel loaded", f"{median:.0f} µs")


def in_new_process(code: str, **environment: str) -> object:
    command = [sys.executable, "-c", code]
    return json.loads(subprocess.check_output(command, env=os.environ | environment))


def first_uses() -> None:
    with tempfile.TemporaryDirectory() as home:
        for label in ("compiled", "from the disk cache"):
            first, *later = in_new_process(FIRST_USE, ISAAC_HOME=home, CUDA_CACHE_DISABLE="1")
            row(f"First use of a GEMM kernel, {label}", f"at most {max(later):,.1f} ms")
        row("A process's first call, from the disk cache", f"{first:.0f} ms")
    alone, with_op = sorted(in_new_process(IMPORT) for _ in range(3))[1]
    row("`import isaac_py`, after NumPy", f"{alone:.1f} ms")
    row("The same, and the first use of the name `isaac.matmul`", f"{with_op:.0f} ms")


def main() -> None:
    parts = sys.argv[1:] or ["repeated", "new", "first"]
    if "repeated" in parts:
        header("Repeated call", "Ours, µs", "Peer", "Peer, µs")
        repeated_on_tensors()
        repeated_on_cupy()
    if {"new", "first"} & set(parts):
        header("Other costs", "Time")
    if "new" in parts:
        new_shapes("isaac.matmul", isaac.matmul)
        new_shapes("torch.mm", torch.mm)
    if "first" in parts:
        first_uses()


if __name__ == "__main__":
    main()
