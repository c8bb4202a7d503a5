"""Whole calls of each public function through each array library, beside that library's own way.

A cell is the library's time over ours, on a small and a large float32 input of odd sizes.
Run as `python benchmarks/interfaces.py [--device cpu]`.
"""

import argparse
import importlib.util
import math
import re
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from tables import header, row, times

import isaac_py as isaac
from isaac_py.bench.cpu_peers import match_threads, restart_if_openblas_is_slow
from isaac_py.bench.runner import await_idle_threads
from isaac_py.bench.workbench import Call, Workbench, open_workbench
from isaac_py.core.operand import Operand
from isaac_py.runtime.devices import find_device

SIZES = {"small": (53, 90, 70), "gpu": (6011, 3000, 1900), "cpu": (2011, 1000, 700)}
ROUNDS, ROUND_US, MOST_CALLS = 5, 3000, 100
REDUCTIONS = "sum", "prod", "mean", "max", "min", "argmax", "argmin", "var", "std"

Pairs = dict[str, tuple[Call, Call]]


def products(xp: Any, array: Callable[..., Any], m: int, k: int, n: int) -> Pairs:
    a, b, c, bias, v, u = array(m, k), array(k, n), array(m, n), array(n), array(k), array(m)
    batch, zero, blas = array(m // 8, 24, 40), array(1) * 0, isaac.blas
    packed, turned = isaac.pack_signs(b, 0), batch.swapaxes(1, 2)
    return {
        "matmul": (lambda: isaac.matmul(a, b), lambda: a @ b),
        "matmul, batched": (lambda: isaac.matmul(batch, turned), lambda: batch @ turned),
        "gemm with bias and relu": (
            lambda: isaac.gemm(a, b, bias=bias, activation="relu"),
            lambda: xp.maximum(a @ b + bias, zero),
        ),
        "blas.gemm": (
            lambda: blas.gemm(2.0, a, b, 0.5, c),
            lambda: xp.add(2 * (a @ b), 0.5 * c, out=c),
        ),
        "blas.gemv": (lambda: blas.gemv(1.0, a, v, 0.0, u), lambda: xp.matmul(a, v, out=u)),
        "pack_signs": (lambda: isaac.pack_signs(a), lambda: a < 0),
        "PackedSigns.unpack": (lambda: packed.unpack("float32"), lambda: xp.sign(b)),
        "xnor_matmul": (lambda: isaac.xnor_matmul(a, packed), lambda: xp.sign(a) @ b),
    }


def reductions(xp: Any, array: Callable[..., Any], m: int, k: int, n: int) -> Pairs:
    x, y, u, v = array(m, k), array(m, k), array(m * k), array(m * k)
    near_one, blas, pairs = 1 + x / 1000, isaac.blas, {}
    for index, name in enumerate(REDUCTIONS):
        own = getattr(xp, f"a{name}" if name in ("max", "min") else name)
        arguments = near_one, index % 2
        ours = partial(getattr(isaac, name), *arguments)
        pairs[f"{name}, axis {index % 2}"] = ours, partial(own, *arguments)
    return pairs | {
        "norm, blas.nrm2": (lambda: isaac.norm(u), lambda: xp.linalg.norm(u)),
        "dot": (lambda: isaac.dot(u, v), lambda: xp.dot(u, v)),
        "transform_reduce": (
            lambda: isaac.transform_reduce("abs(a - b)", a=x, b=y, reduce="max"),
            lambda: abs(x - y).max(),
        ),
        "blas.asum": (lambda: blas.asum(u), lambda: abs(u).sum()),
        "blas.iamax": (lambda: blas.iamax(u), lambda: abs(u).argmax()),
    }


def expressions(xp: Any, array: Callable[..., Any], m: int, k: int, n: int) -> Pairs:
    x, y, u, v, blas = array(m, k), array(m, k), array(m), array(k), isaac.blas
    tensors, xt, yt = xp.__name__ == "torch", x.T, y.T
    return {
        "elementwise": (
            lambda: isaac.elementwise("alpha * x + tanh(y)", alpha=2.0, x=x, y=y),
            lambda: 2.0 * x + xp.tanh(y),
        ),
        "elementwise, transposed": (
            lambda: isaac.elementwise("x + y", x=xt, y=yt),
            lambda: xt + yt,
        ),
        "blas.axpy": (
            lambda: blas.axpy(1e-3, x, y),
            (lambda: y.add_(x, alpha=1e-3)) if tensors else lambda: xp.add(1e-3 * x, y, out=y),
        ),
        "blas.scal": (lambda: blas.scal(-1.0, x), lambda: xp.multiply(x, -1.0, out=x)),
        "blas.copy": (
            lambda: blas.copy(x, y),
            partial(y.copy_, x) if tensors else partial(xp.copyto, y, x),
        ),
        "blas.ger": (
            lambda: blas.ger(1e-3, u, v, y),
            (lambda: y.addr_(u, v, alpha=1e-3))
            if tensors
            else lambda: xp.add(xp.outer(1e-3 * u, v), y, out=y),
        ),
    }


def layers(xp: Any, array: Callable[..., Any], m: int, k: int, n: int) -> Pairs:
    """NumPy and CuPy have none of these, so their cells are against formulas, or empty."""
    x, grad, w, b = array(m, k), array(m, k), array(k), array(k)
    norm, rms = partial(isaac.layer_norm, x, w, b), partial(isaac.rms_norm, x, w)
    if xp.__name__ != "torch":

        def layer_norm() -> Any:
            spread = xp.sqrt(x.var(1, keepdims=True) + 1e-5)
            return (x - x.mean(1, keepdims=True)) / spread * w + b

        def rms_norm() -> Any:
            return x / xp.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * w

        return {"layer_norm": (norm, layer_norm), "rms_norm": (rms, rms_norm)}
    functions = xp.nn.functional
    leaves = [each.clone().requires_grad_() for each in (x, w, b)]
    normed = functions.layer_norm(leaves[0], (k,), *leaves[1:])
    scaled = functions.rms_norm(leaves[0], (k,), leaves[1], 1e-5)
    side = math.isqrt(n)
    images, filters = array(m // 400 + 1, 72, side, side), array(40, 72, 3, 3)
    packed = isaac.pack_signs(filters, 1)
    return {
        "layer_norm": (norm, partial(functions.layer_norm, x, (k,), w, b)),
        "rms_norm": (rms, partial(functions.rms_norm, x, (k,), w, 1e-5)),
        "layer_norm_backward": (
            partial(isaac.layer_norm_backward, grad, x, w),
            partial(xp.autograd.grad, normed, leaves, grad, retain_graph=True),
        ),
        "rms_norm_backward": (
            partial(isaac.rms_norm_backward, grad, x, w),
            partial(xp.autograd.grad, scaled, leaves[:2], grad, retain_graph=True),
        ),
        "xnor_conv2d": (
            lambda: isaac.xnor_conv2d(images, packed, padding=1),
            lambda: functions.conv2d(images.sign(), filters, padding=1),
        ),
    }


def race(bench: Workbench, ours: Call, theirs: Call) -> float:
    loops = []
    for call in ours, theirs:
        bench.whole_call_us([call] * 4)
        loops.append([call] * int(min(ROUND_US / bench.whole_call_us([call]) + 1, MOST_CALLS)))
    found: list[list[float]] = [[], []]
    for turn in range(2 * ROUNDS):
        loop = loops[turn % 2]
        if bench.device.kind == "cpu":
            await_idle_threads()
        bench.whole_call_us(loop[:1])
        found[turn % 2].append(bench.whole_call_us(loop) / len(loop))
    return statistics.median(found[1]) / statistics.median(found[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--only", default="", help="a pattern for the functions")
    arguments = parser.parse_args()
    if arguments.device == "cpu":
        restart_if_openblas_is_slow()
    device = find_device(arguments.device)
    names = {"torch": "PyTorch"} | ({"cupy": "CuPy"} if device.arch else {"numpy": "NumPy"})
    cells: dict[str, dict[str, str]] = {}
    columns = []
    for library in filter(importlib.util.find_spec, names):
        bench = open_workbench(device, library)
        if device.kind == "cpu":
            match_threads(device)

        def array(*shape: int, bench: Workbench = bench) -> Any:
            return bench.random(Operand.dense("float32", shape), 1)[0]

        for size, sizes in ("small", SIZES["small"]), ("large", SIZES[device.kind]):
            columns.append(column := f"{names[library]}, {size}")
            for group in products, layers, reductions, expressions:
                for name, pair in group(bench.xp, array, *sizes).items():
                    if re.search(arguments.only, name):
                        cells.setdefault(name, {})[column] = times(race(bench, *pair))
    header("Function", *columns)
    for name, found in cells.items():
        row(name, *(found.get(column, "") for column in columns))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        main()
