"""`isaac.matmul` beside the array library's own product."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from isaac_py.bench import clblast
from isaac_py.bench.runner import OURS, Benchmark
from isaac_py.bench.workbench import Workbench
from isaac_py.core.op import Case
from isaac_py.ops.gemm.api import matmul
from isaac_py.ops.gemm.op import OP
from isaac_py.ops.gemm.reference import expected_gemm

_CHECKED_LINES = 24


def _spread(size: int) -> slice:
    """Evenly spaced indices that end at the last one, where tiles are ragged."""
    step = max(size // _CHECKED_LINES, 1) | 1
    return slice((size - 1) % step, None, step)


class GemmBenchmark(Benchmark):
    op = OP
    default_shapes = ("896x896x896nn", "64x3025x363nn", "32x32x60000tn", "2048x2048x32nt")
    counts_flops = True

    def contenders(self, case: Case, bench: Workbench) -> dict[str, Callable[..., Any]]:
        problem = case.problem
        found: dict[str, Callable[..., Any]] = {OURS: matmul}
        if bench.library == "numpy":
            # NumPy has BLAS for these alone; its own loops would be no contest.
            if problem.dtype in ("float32", "float64"):
                blas = np.show_config(mode="dicts")["Build Dependencies"]["blas"]["name"]
                found["OpenBLAS" if "openblas" in blas else "NumPy"] = np.matmul
        elif bench.library == "pyopencl":
            if product := clblast.matmul(case):
                found["CLBlast"] = product
        else:
            name = "cuBLAS" if bench.device.backend == "cuda" else "PyTorch"
            if problem.dtype != "int8":
                found[name] = bench.xp.matmul
            elif bench.library == "torch" and _int_mm_takes(case):
                found[name] = bench.xp._int_mm
        return found

    def mismatch(
        self, case: Case, bench: Workbench, arguments: Sequence[Any], result: Any
    ) -> str | None:
        *batch, rows, cols = (_spread(size) for size in case.outputs[0].shape)
        a, b = arguments
        everything = slice(None)
        pieces = (
            a[*batch, rows, everything],
            b[*batch, everything, cols],
            result[*batch, rows, cols],
        )
        a, b, result = map(bench.to_numpy, pieces)
        return expected_gemm(case.problem.dtype, a, b).mismatch(result)


def _int_mm_takes(case: Case) -> bool:
    a, b = case.inputs
    multiples = all(size % 8 == 0 for size in (*a.shape, *b.shape))
    return len(a.shape) == 2 and a.shape[0] > 16 and multiples


BENCHMARK = GemmBenchmark()
