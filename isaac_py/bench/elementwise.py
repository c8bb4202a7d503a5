"""`alpha * x + y` in place, beside BLAS and the array libraries."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from isaac_py import blas
from isaac_py.bench.peers import Peer, cublas_axpy, namespaces, shared_arguments
from isaac_py.bench.runner import OURS, Benchmark
from isaac_py.bench.workbench import Workbench
from isaac_py.core.op import Case
from isaac_py.ops.elementwise.op import ALPHA, OP

_CHECKED_LINES = 300


class ElementwiseBenchmark(Benchmark):
    op = OP
    default_shapes = ("100000", "10000000", "bias:3000x1000", "2000x1500t")
    counts_flops = False

    def arguments(self, case: Case, bench: Workbench, copies: int) -> list[Sequence[Any]]:
        # A call overwrites y, so the check needs the values that it had.
        sets = super().arguments(case, bench, copies)
        self._before = [_corner(x, bench).copy() for x in sets[0]]
        return shared_arguments(case, bench, sets)

    def contenders(self, case: Case, bench: Workbench) -> dict[str, Callable[..., Any]]:
        found: dict[str, Callable[..., Any]] = {
            OURS: Peer(partial(blas.axpy, ALPHA), bench.library)
        }
        is_blas = len(case.outputs[0].shape) == 1 and case.problem.dtype in ("float32", "float64")
        for label, xp in namespaces(case, bench).items():
            if xp.__name__ == "torch":
                found[label] = Peer(lambda x, y: y.add_(x, alpha=ALPHA), "torch")
            elif is_blas and (axpy := cublas_axpy(xp)):
                found["cuBLAS"] = Peer(partial(axpy, ALPHA), "cupy")
            else:
                found[label] = Peer(lambda x, y: y.__iadd__(ALPHA * x), xp.__name__)
        return found

    def mismatch(
        self, case: Case, bench: Workbench, arguments: Sequence[Any], result: Any
    ) -> str | None:
        return OP.reference(case, self._before)[0].mismatch(_corner(result, bench))


def _corner(array: Any, bench: Workbench) -> np.ndarray:
    """The last elements of each axis, where tiles are ragged."""
    return bench.to_numpy(
        array[tuple(slice(max(size - _CHECKED_LINES, 0), None) for size in array.shape)]
    )


BENCHMARK = ElementwiseBenchmark()
