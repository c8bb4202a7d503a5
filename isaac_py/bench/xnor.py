"""XNOR products beside float and int8 ones of the same signs, and convolutions beside PyTorch's."""

import importlib.util
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isaac_py.bench.cpu_peers import torch_int8_product
from isaac_py.bench.runner import OURS, Benchmark
from isaac_py.bench.workbench import Workbench
from isaac_py.core.op import Case
from isaac_py.core.operand import Operand, round_up
from isaac_py.ops.xnor.api import xnor_conv2d, xnor_matmul
from isaac_py.ops.xnor.op import OP
from isaac_py.ops.xnor.problem import Xnor
from isaac_py.ops.xnor.signs import PackedSigns, pack_signs

_CHECKED_ROWS = 16
_CHECKED_BYTES = 1 << 28  # of the float64 operands that the reference builds
_CACHE_MULTIPLE = 3


class Peer(NamedTuple):
    dtype: str
    function: Callable[..., Any]


def _peers(problem: Xnor, bench: Workbench) -> dict[str, Peer]:
    cuda = bench.device.backend == "cuda"
    found: dict[str, Peer] = {}
    if bench.library == "pyopencl":
        return found
    if not problem.window:
        name = "cuBLAS" if cuda else "NumPy" if bench.library == "numpy" else "PyTorch"
        dtype = "float16" if cuda else "float32"
        found[f"{name} {dtype}"] = Peer(dtype, lambda a, b: bench.xp.matmul(a, b.T))
    if bench.library == "cupy" or not importlib.util.find_spec("torch"):
        return found
    import torch

    tensor = torch.from_numpy if bench.library == "numpy" else lambda array: array
    if window := problem.window:
        torch.backends.cudnn.benchmark = True
        conv = partial(torch.nn.functional.conv2d, **dict(list(window._asdict().items())[2:]))
        found["cuDNN float16" if cuda else "PyTorch float32"] = Peer(
            "float16" if cuda else "float32",
            lambda x, w: conv(tensor(x).permute(0, 3, 1, 2), tensor(w).permute(0, 3, 1, 2)),
        )
    elif cuda:
        found["cuBLAS int8"] = Peer("int8", lambda a, b: torch._int_mm(a, b.T))
    elif bench.device.has_avx2:
        found["PyTorch int8"] = Peer("int8", torch_int8_product(tensor))
    return found


def _peer_shapes(case: Case, dtype: str, cuda: bool) -> list[tuple[int, ...]]:
    """K-major or channels last, and padded to suit tensor cores."""
    problem = case.problem
    m, n, k = problem.m, problem.n, problem.length
    if problem.window or not cuda:
        return [(*operand.shape[:-1], k) for operand in case.inputs[:2]]
    multiple, k = (16 if dtype == "int8" else 8), round_up(k, 16)
    return [(max(m, 32) if dtype == "int8" else m, k), (round_up(n, multiple), k)]


class XnorBenchmark(Benchmark):
    op = OP
    default_shapes = (
        "1024x1024x4096",
        "10000x10x4096",
        "1x4096x4096",
        "8x128x28x28o128k3p1:packed",
    )
    counts_flops = True

    def arguments(self, case: Case, bench: Workbench, copies: int) -> list[Sequence[Any]]:
        """Our operands, the thresholds or None, and each dtype's operands for the peers."""
        problem, device = case.problem, bench.device

        def supply(dtype: str, shapes: list[tuple[int, ...]]) -> list[Sequence[Any]]:
            count = min(
                copies, _CACHE_MULTIPLE * device.cache_bytes // sum(map(math.prod, shapes)) + 1
            )
            sets = list(
                zip(*(bench.random(Operand.dense(dtype, s), count) for s in shapes), strict=True)
            )
            return [sets[i % count] for i in range(copies)]

        def packed(values: Any, axis: int) -> PackedSigns:
            signs: PackedSigns = pack_signs(values)
            return PackedSigns(signs.words, signs.packing._replace(axis=axis))

        cuda = device.backend == "cuda"
        dtypes = {peer.dtype for peer in _peers(problem, bench).values()}
        theirs = {dtype: supply(dtype, _peer_shapes(case, dtype, cuda)) for dtype in dtypes}
        threshold = None
        if problem.packed:
            threshold = bench.from_numpy(np.arange(problem.n, dtype=np.int32) % 15 - 7)
        b_axis = 1 if problem.window else 0
        return [
            (packed(a, 1), packed(b, b_axis), threshold, {key: theirs[key][i] for key in theirs})
            for i, (a, b) in enumerate(supply("int8", _peer_shapes(case, "int8", False)))
        ]

    def contenders(self, case: Case, bench: Workbench) -> dict[str, Callable[..., Any]]:
        problem = case.problem
        ours = partial(xnor_matmul, dtype="int32" if problem.packed else problem.out.kind)
        if window := problem.window:
            ours = partial(xnor_conv2d, **dict(list(window._asdict().items())[2:]))

        def run(peer: Peer, a: Any, b: Any, threshold: Any, theirs: dict[str, Any]) -> Any:
            return peer.function(*theirs[peer.dtype])

        peers = {name: partial(run, peer) for name, peer in _peers(problem, bench).items()}
        return {OURS: lambda a, b, threshold, _: ours(a, b, threshold=threshold), **peers}

    def mismatch(
        self, case: Case, bench: Workbench, arguments: Sequence[Any], result: Any
    ) -> str | None:
        """Checks the last rows, or the last image, on as many columns as memory allows."""
        problem = case.problem
        a, b, threshold, _ = arguments
        rows = slice(max(len(a.words) - (1 if problem.window else _CHECKED_ROWS), 0), None)
        cols = max(_CHECKED_BYTES // (8 * problem.length * problem.taps) // 128, 1) * 128
        inputs = [a.words[rows], b.words[:cols], *([threshold[:cols]] if problem.packed else [])]
        (expected,) = OP.reference(case, [bench.to_numpy(each) for each in inputs])
        actual = bench.to_numpy((result.words if problem.packed else result)[rows])
        return expected.mismatch(actual[tuple(map(slice, expected.values.shape))])


BENCHMARK = XnorBenchmark()
