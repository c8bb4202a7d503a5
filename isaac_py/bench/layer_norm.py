"""The norms beside PyTorch's, and on a CPU oneDNN's."""

import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from isaac_py.bench import onednn
from isaac_py.bench.runner import OURS, Benchmark
from isaac_py.bench.workbench import TorchBench, Workbench
from isaac_py.core.op import Case
from isaac_py.ops.layer_norm import api
from isaac_py.ops.layer_norm.op import EPS, OP
from isaac_py.ops.layer_norm.problem import Norm

Function = Callable[..., Any]

_CHECKED_ELEMENTS = 1 << 18


def _ours(problem: Norm) -> Function:
    function: Function
    if problem.backward:
        function = api.layer_norm_backward if problem.centred else api.rms_norm_backward
    else:
        function = api.layer_norm if problem.centred else api.rms_norm
    if not problem.adds:
        return function
    keyword = "grad_sum" if problem.backward else "residual"
    return lambda *arrays: function(*arrays[:-1], **{keyword: arrays[-1]})


def torch_forward(problem: Norm) -> Function:
    from torch.nn import functional

    norm = functional.layer_norm if problem.centred else functional.rms_norm
    shape = (problem.width,)

    def with_residual(x: Any, *others: Any) -> Any:
        total = x + others[-1]
        return norm(total, shape, *others[:-1], EPS), total

    return with_residual if problem.adds else lambda x, *others: norm(x, shape, *others, EPS)


def _torch_backward(problem: Norm, x: Any, weight: Any) -> Function | None:
    """PyTorch is handed saved statistics, as in training; ours are recomputed in the timed call."""
    import torch

    aten, shape = torch.ops.aten, (problem.width,)
    if problem.centred:
        _, mean, scale = aten.native_layer_norm(x, shape, weight, weight, EPS)
    elif x.is_cuda and hasattr(aten, "_fused_rms_norm_backward"):
        _, scale = aten._fused_rms_norm(x, shape, weight, EPS)
    else:
        return None

    def run(grad: Any, x: Any, weight: Any, grad_sum: Any = None) -> Any:
        if problem.centred:
            saved = (mean, scale, weight, weight, [True] * 3)
            dx, *others = aten.native_layer_norm_backward.default(grad, x, shape, *saved)
        else:
            dx, *others = aten._fused_rms_norm_backward(grad, x, shape, scale, weight, [True] * 2)
        return dx if grad_sum is None else dx + grad_sum, *others

    return run


def _on_numpy(function: Function, tensors: TorchBench) -> Function:
    """Each array is wrapped once, so that PyTorch is not charged for it."""
    wrapped: dict[int, Any] = {}

    def run(*arrays: Any) -> Any:
        if id(arrays[0]) not in wrapped:
            wrapped[id(arrays[0])] = [tensors.from_numpy(array) for array in arrays]
        return function(*wrapped[id(arrays[0])])

    return run


def _torch_peers(case: Case, bench: Workbench) -> dict[str, Function]:
    import torch

    problem = case.problem
    tensors = bench if isinstance(bench, TorchBench) else TorchBench(bench.device)
    if problem.backward:
        eager = _torch_backward(problem, *(tensors.random(x, 1)[0] for x in case.inputs[1:3]))
    else:
        eager = torch_forward(problem)
    if eager is None:
        return {}
    peers = {"PyTorch": eager}
    if bench.slow_peers:
        torch.compiler.reset()
        peers["torch.compile"] = torch.compile(eager, dynamic=False)
    return peers if tensors is bench else {k: _on_numpy(f, tensors) for k, f in peers.items()}


class LayerNormBenchmark(Benchmark):
    op = OP
    default_shapes = ("500x512x10", "1000x8x100", "8192x768", "8x131072", "8192x768-backward")
    counts_flops = False

    def contenders(self, case: Case, bench: Workbench) -> dict[str, Function]:
        problem = case.problem
        found = {OURS: _ours(problem)}
        if bench.library in ("numpy", "torch") and importlib.util.find_spec("torch"):
            found |= _torch_peers(case, bench)
        plain = problem.centred and not problem.adds and not problem.backward
        if bench.library == "numpy" and problem.dtype == "float32" and plain and onednn.library():
            found["oneDNN"] = onednn.layer_norm(problem.rows, problem.width, EPS)
        return found

    def mismatch(
        self, case: Case, bench: Workbench, arguments: Sequence[Any], result: Any
    ) -> str | None:
        """Checks rows spread from first to last; where that is all of them, every result."""
        rows, width = case.problem.rows, case.problem.width
        step = max(rows * width // _CHECKED_ELEMENTS, 1)

        def sampled(array: Any) -> Any:
            if array.shape == case.inputs[0].shape:
                array = array.reshape(rows, width)[(rows - 1) % step :: step]
            return bench.to_numpy(array)

        expected = OP.reference(case, [sampled(array) for array in arguments])
        results = result if isinstance(result, tuple) else (result,)
        pairs = list(zip(expected, results, strict=True))[: None if step == 1 < rows else 1]
        return next(filter(None, (want.mismatch(sampled(got)) for want, got in pairs)), None)


BENCHMARK = LayerNormBenchmark()
