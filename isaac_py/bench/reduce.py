"""Reductions beside every array library that can hold the same memory."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from isaac_py.bench.peers import Peer, namespaces, shared_arguments
from isaac_py.bench.runner import OURS, Benchmark
from isaac_py.bench.workbench import Workbench
from isaac_py.core.op import Case, Expected
from isaac_py.ops.reduce import api
from isaac_py.ops.reduce.op import OP, TRANSFORMS, ReduceCase
from isaac_py.ops.reduce.problem import CHOOSERS
from isaac_py.ops.reduce.reference import within_rounding

_CHECKED_ELEMENTS = 300_000
_TORCH_NAMES = {"max": "amax", "min": "amin"}


def _ours(name: str, axis: Any, rank: int) -> Callable[..., Any]:
    if name == "dot" and rank == 1:
        return api.dot
    if name in TRANSFORMS:
        return lambda x, y: api.transform_reduce(TRANSFORMS[name], x=x, y=y, axis=axis)
    return partial(getattr(api, name), axis=axis)


@cache
def _reduction_kernel(name: str) -> Any:
    import cupy

    term = "x * y" if name == "dot" else "(x - y) * (x - y)"
    return cupy.ReductionKernel("T x, T y", "T z", term, "a + b", "z = a", "0", name)


def _peer(xp: Any, name: str, axis: Any, rank: int) -> Callable[..., Any] | None:
    library = xp.__name__
    if name == "dot" and rank == 1:
        return xp.dot  # type: ignore[no-any-return]
    if name in TRANSFORMS:
        if library == "cupy":
            return partial(_reduction_kernel(name), axis=axis)
        return lambda x, y: xp.sum(x * y if name == "dot" else (x - y) ** 2, axis=axis)
    if isinstance(axis, tuple) and name in ("argmax", "argmin", "prod", "norm"):
        return None
    if name == "norm":
        return partial(xp.linalg.vector_norm if library == "torch" else xp.linalg.norm, axis=axis)
    if library != "torch":
        return partial(getattr(xp, name), axis=axis)
    options = {"correction": 0} if name in ("var", "std") else {}
    options |= {} if axis is None else {"dim": axis}
    return partial(getattr(xp, _TORCH_NAMES.get(name, name)), **options)


def _axis(case: ReduceCase) -> Any:
    axes = case.axes
    return None if len(axes) == len(case.inputs[0].shape) else axes if axes[1:] else axes[0]


def _expected_by_torch(case: ReduceCase, bench: Workbench, inputs: list[Any]) -> Expected | None:
    """In float64 on the device, since the host would take seconds over a long axis."""
    peer = _peer(bench.xp, case.name, _axis(case), len(case.inputs[0].shape))
    if peer is None or case.name == "prod":
        return None
    values = bench.to_numpy(peer(*(x.double() for x in inputs)))
    if case.name in CHOOSERS:
        return Expected(values)
    adds = case.name in ("sum", "mean", "dot")
    size = bench.to_numpy(peer(*(x.double().abs() for x in inputs))) if adds else values
    return within_rounding(values, size, case.problem.dtype)


class ReduceBenchmark(Benchmark):
    op = OP
    default_shapes = ("sum:10000000", "sum:100000x100@0", "argmax:60000x30@1", "var:2867x2867@0")
    counts_flops = False

    def arguments(self, case: Case, bench: Workbench, copies: int) -> list[Sequence[Any]]:
        return shared_arguments(case, bench, super().arguments(case, bench, copies))

    def contenders(self, case: Case, bench: Workbench) -> dict[str, Callable[..., Any]]:
        assert isinstance(case, ReduceCase)
        axis, rank = _axis(case), len(case.inputs[0].shape)
        found: dict[str, Callable[..., Any]] = {
            OURS: Peer(_ours(case.name, axis, rank), bench.library)
        }
        for label, xp in namespaces(case, bench).items():
            if function := _peer(xp, case.name, axis, rank):
                is_cublas = case.name == "dot" and rank == 1 and bench.device.backend == "cuda"
                if not (is_cublas and "cuBLAS" in found):
                    found["cuBLAS" if is_cublas else label] = Peer(function, xp.__name__)
        return found

    def mismatch(
        self, case: Case, bench: Workbench, arguments: Sequence[Any], result: Any
    ) -> str | None:
        assert isinstance(case, ReduceCase)
        # The last results, where tiles are ragged.
        shape, walk = case.inputs[0].shape, case.problem.walk
        kept = [axis for axis in range(len(shape)) if axis not in case.axes]
        piece = [slice(None)] * len(shape)
        if kept:
            longest = max(kept, key=shape.__getitem__)
            count = _CHECKED_ELEMENTS * shape[longest] // (walk.results * walk.length) + 1
            piece[longest] = slice(max(shape[longest] - count, 0), None)
        inputs = [x[tuple(piece)] for x in arguments[0][bench.library]]
        is_long = bench.library == "torch" and walk.length > _CHECKED_ELEMENTS
        expected = _expected_by_torch(case, bench, inputs) if is_long else None
        expected = expected or OP.reference(case, list(map(bench.to_numpy, inputs)))[0]
        actual = np.asarray(bench.to_numpy(result))[tuple(piece[axis] for axis in kept)]
        return expected.mismatch(np.asarray(actual))


BENCHMARK = ReduceBenchmark()
