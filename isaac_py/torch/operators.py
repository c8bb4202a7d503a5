"""The float operators in `torch.ops.isaac`, with their fake-tensor, autograd and autocast rules."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from isaac_py.torch import direct

Gradients = tuple[Tensor | None, ...]

_LIBRARY = torch.library.Library("isaac", "DEF")
_AUTOCAST_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}


def _save_inputs(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    ctx.save_for_backward(*[x if isinstance(x, Tensor) else None for x in inputs])
    ctx.settings = [None if isinstance(x, Tensor) else x for x in inputs]


def saved_inputs(ctx: Any) -> list[Any]:
    pairs = zip(ctx.saved_tensors, ctx.settings, strict=True)
    return [setting if tensor is None else tensor for tensor, setting in pairs]


def define(
    schema: str,
    run: Callable[..., Any],
    fake: Callable[..., Any],
    backward: Callable[[Any, Tensor], Gradients] | None = None,
    save: Callable[..., None] = _save_inputs,
) -> Callable[..., Any]:
    """Registers an operator, and returns a function that does the same by the cheapest route.

    `backward` finds the call's arguments with `saved_inputs`.
    """
    name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    _LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.isaac, name).default
    torch.library.register_fake(operator, fake, lib=_LIBRARY)
    recorded = run
    if backward:
        torch.library.register_autograd(operator, backward, setup_context=save, lib=_LIBRARY)

        def forward(ctx: Any, *arguments: Any) -> Any:
            save(ctx, arguments, None)
            return run(*arguments)

        # The same rules in a plain Function cost the host far less than in the dispatcher.
        rules = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        function: Any = type(f"isaac_{name}", (torch.autograd.Function,), rules)
        recorded = function.apply

    def call(*arguments: Any) -> Any:
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        if not direct.unobserved(tensors):
            return operator(*arguments)
        if torch.is_grad_enabled() and any(x.requires_grad for x in tensors):
            return recorded(*arguments)
        return run(*arguments)

    return call


def _autocast(name: str, device: str, dtype_for: Callable[[str], torch.dtype]) -> None:
    """`torch.library.register_autocast` casts to one fixed dtype, not to the region's."""
    operator = getattr(torch.ops.isaac, name).default
    key = _AUTOCAST_KEYS[device]
    keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, key))
    narrow = direct.FLOAT_DTYPES - {torch.float64}

    def run(*arguments: Any) -> Any:
        dtype = dtype_for(device)
        cast = [x.to(dtype) if getattr(x, "dtype", None) in narrow else x for x in arguments]
        with torch._C._ExcludeDispatchKeyGuard(keys):
            return operator(*cast)

    _LIBRARY.impl(operator, run, key)


def rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.dim() > 1 else x.unsqueeze(0)


def _matrix_gradient(x: Tensor, grad: Tensor, matrix: Tensor) -> Tensor:
    """That of `matrix` in `x @ matrix`, laid out as it is, so that autograd need not copy it."""
    if matrix.stride(0) == 1:
        return matmul(rows(grad).t(), rows(x)).t()
    return matmul(rows(x).t(), rows(grad))


def _matmul_fake(a: Tensor, b: Tensor) -> Tensor:
    direct.check_dtypes(a=a, b=b)
    return a.new_empty(torch.matmul(a, b).shape)


def _matmul_backward(ctx: Any, grad: Tensor) -> Gradients:
    left, right = a, b = saved_inputs(ctx)
    if b.dim() == 1:
        right, grad = b.unsqueeze(-1), grad.unsqueeze(-1)
    if a.dim() == 1:
        left, grad = a.unsqueeze(0), grad.unsqueeze(-2)
    da = db = None
    if ctx.needs_input_grad[0]:
        da = matmul(grad, right.mT).sum_to_size(left.shape).reshape(a.shape)
    if ctx.needs_input_grad[1]:
        db = _matrix_gradient(left, grad, right) if right.dim() == 2 else matmul(left.mT, grad)
        db = db.sum_to_size(right.shape).reshape(b.shape)
    return da, db


def _linear_fake(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    direct.check_linear(x, weight, bias)
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


def _linear_save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    """A frozen layer does not keep its input alive."""
    x, weight, _ = inputs
    _save_inputs(ctx, (x if weight.requires_grad else None, weight), output)


def _linear_backward(ctx: Any, grad: Tensor) -> Gradients:
    x, weight = saved_inputs(ctx)
    needs_x, needs_weight, needs_bias = ctx.needs_input_grad
    return (
        matmul(grad, weight) if needs_x else None,
        _matrix_gradient(x, grad, weight.t()).t() if needs_weight else None,
        rows(grad).sum(0) if needs_bias else None,
    )


def _norm_fake(x: Tensor, shape: Sequence[int], weight: Tensor | None, *rest: Any) -> Tensor:
    direct.check_norm(x, shape, weight, rest[0] if len(rest) == 2 else None)
    return x.new_empty(x.shape)


def _norm_backward_fake(
    grad: Tensor, x: Tensor, weight: Tensor | None, axes: int, eps: float, centred: bool
) -> list[Tensor]:
    dtype = torch.promote_types(grad.dtype, x.dtype)
    dtype = dtype if weight is None else torch.promote_types(dtype, weight.dtype)
    return [x.new_empty(s, dtype=dtype) for s in [x.shape] + [x.shape[-axes:]] * (1 + centred)]


def _norm_gradients(centred: bool, ctx: Any, grad: Tensor) -> Gradients:
    inputs, needed = saved_inputs(ctx), ctx.needs_input_grad
    if torch.is_grad_enabled():
        # The gradients will be differentiated in turn, which only PyTorch's can be. Views keep
        # out the paths that lead from one input to another.
        inputs = [x.view_as(x) if need else x for x, need in zip(inputs, needed, strict=True)]
        wanted = [x for x, need in zip(inputs, needed, strict=True) if need]
        y = (F.layer_norm if centred else F.rms_norm)(*inputs)
        found = iter(torch.autograd.grad(y, wanted, grad, create_graph=True))
        return tuple(next(found) if need else None for need in needed)
    x, shape, weight, *_, eps = inputs
    dx, *affine = norm_backward(grad, x, weight, len(shape), eps, centred)
    return tuple(g if n else None for g, n in zip((dx, None, *affine, None), needed, strict=True))


matmul = define(
    "matmul(Tensor a, Tensor b) -> Tensor", direct.matmul, _matmul_fake, _matmul_backward
)
linear = define(
    "linear(Tensor x, Tensor weight, Tensor? bias) -> Tensor",
    direct.linear,
    _linear_fake,
    _linear_backward,
    _linear_save,
)
layer_norm = define(
    "layer_norm(Tensor x, SymInt[] shape, Tensor? weight, Tensor? bias, float eps) -> Tensor",
    direct.layer_norm,
    _norm_fake,
    partial(_norm_gradients, True),
)
rms_norm = define(
    "rms_norm(Tensor x, SymInt[] shape, Tensor? weight, float eps) -> Tensor",
    direct.rms_norm,
    _norm_fake,
    partial(_norm_gradients, False),
)
norm_backward = define(
    "_norm_backward(Tensor grad, Tensor x, Tensor? weight, int axes, float eps, bool centred)"
    " -> Tensor[]",
    direct.norm_backward,
    _norm_backward_fake,
)

for _device, _key in _AUTOCAST_KEYS.items():
    _autocast("matmul", _device, torch.get_autocast_dtype)
    _autocast("linear", _device, torch.get_autocast_dtype)
    # Which norms autocast widens differs between devices and between releases of PyTorch.
    for _name in ("layer_norm", "rms_norm"):
        if torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{_name}", _key):
            _autocast(_name, _device, lambda device: torch.float32)
