"""Launches that bypass PyTorch's dispatcher, by PyTorch's rules for shapes and dtypes.

The operators' fake rules run the same checks, so a call fails alike when traced and when run.
"""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

import isaac_py as isaac
from isaac_py.core.dtypes import FLOATS
from isaac_py.core.operand import Operand
from isaac_py.runtime.dispatch import request_of
from isaac_py.runtime.planner import Planner, Recipe
from isaac_py.torch.rows import run_layer

FLOAT_DTYPES = frozenset(getattr(torch, name) for name in FLOATS)
_FLOATS_OF_BOTH = FLOAT_DTYPES.union(FLOATS)
PLAIN_TYPES = (Tensor, torch.nn.Parameter)

_compiling, _grad_enabled = torch.compiler.is_compiling, torch.is_grad_enabled
_autocasting, _dispatch_modes = (
    torch._C._is_any_autocast_enabled,
    torch._C._len_torch_dispatch_stack,
)
_tracing, _in_functorch = torch._C._get_tracing_state, torch._C._are_functorch_transforms_active


def transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation is at work."""
    return bool(_in_functorch() or forward_ad._current_level >= 0)


def inferring(x: Any, weight: Any, bias: Any) -> bool:
    """The commonest call that nothing needs to see. Devices are left to the launch."""
    return (
        not (_compiling() or _grad_enabled() or _autocasting() or _dispatch_modes() or _tracing())
        and type(x) is Tensor
        and type(weight) in PLAIN_TYPES
        and (bias is None or type(bias) in PLAIN_TYPES)
        and not transformed()
    )


def unobserved(tensors: Sequence[Tensor]) -> bool:
    """Whether nothing in PyTorch, apart from autograd, needs to see a call on these tensors."""
    if _compiling() or _autocasting() or _dispatch_modes() or _tracing():
        return False
    if transformed():
        if any(forward_ad.unpack_dual(x).tangent is not None for x in tensors):
            raise NotImplementedError("isaac's operators have no forward mode; use reverse mode")
        return False
    return all(type(x) in PLAIN_TYPES and not x.is_meta for x in tensors)


def check_dtypes(**arrays: Any) -> None:
    """Takes tensors or operands, which must share one float dtype."""
    dtypes = {x.dtype for x in arrays.values() if x is not None}
    if len(dtypes) > 1 or not dtypes <= _FLOATS_OF_BOTH:
        found = [f"{name} is {x.dtype}" for name, x in arrays.items() if x is not None]
        listed = ", ".join(found).replace("torch.", "")
        raise TypeError(f"{listed}; convert them to one of {', '.join(FLOATS)}")


def check_linear(x: Any, weight: Any, bias: Any = None) -> None:
    check_dtypes(x=x, weight=weight, bias=bias)
    if len(weight.shape) != 2 or not x.shape or x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"x has shape {tuple(x.shape)} and weight {tuple(weight.shape)}; "
            "give x (..., K) and weight (N, K)"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {tuple(bias.shape)}; give it ({weight.shape[0]},)")


def check_norm(x: Any, shape: Sequence[int], weight: Any, bias: Any) -> None:
    shape = tuple(shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ValueError(f"normalized_shape is {shape}; give the last axes of x, {tuple(x.shape)}")
    check_dtypes(x=x)
    if weight is not None and weight.shape != shape:
        raise ValueError(f"weight has shape {tuple(weight.shape)}; give it {shape}")
    if bias is not None and bias.shape != shape:
        raise ValueError(f"bias has shape {tuple(bias.shape)}; give it {shape}")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype is not b.dtype or a.dtype not in FLOAT_DTYPES:
        check_dtypes(a=a, b=b)
    return isaac.matmul(a, b)


@cache
def _linear_recipe(has_bias: bool, activation: str | None, inputs_first: bool) -> Recipe:
    product = request_of(isaac.gemm)(0, 0, bias=0 if has_bias else None, activation=activation)[0]

    # Checking and transposing here, once a shape, spares every repeated call both.
    def prepare(planner: Planner, options: None) -> None:
        x, weight, *bias = planner.inputs
        flipped = Operand(
            weight.dtype, weight.shape[::-1], weight.strides[::-1], weight.misalignment
        )
        check_linear(x, flipped if inputs_first else weight, *bias)
        planner.inputs[1] = weight if inputs_first else flipped
        product.prepare(planner, product.options)

    return Recipe(prepare, ("x", "weight", "bias")[: 2 + has_bias])


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    activation: str | None = None,
    inputs_first: bool = False,
) -> Any:
    """`weight` is (N, K), or (K, N) with `inputs_first`."""
    inputs = (x, weight) if bias is None else (x, weight, bias)
    recipe = _linear_recipe(bias is not None, activation, inputs_first)
    return run_layer(recipe, inputs, (1.0, 0.0), getattr(weight, "shape", None))


@lru_cache(maxsize=1024)
def _norm_recipe(
    shape: tuple[int, ...], eps: float, centred: bool, *absent: bool
) -> tuple[Recipe, tuple[float, ...]]:
    names = "weight", "bias", "residual"
    present = {name: 0 for name, missing in zip(names, absent, strict=True) if not missing}
    describe = request_of(isaac.layer_norm if centred else isaac.rms_norm)
    plain, _, _, scalars = describe(0, **present, axis=-len(shape), eps=eps)

    def prepare(planner: Planner, options: None) -> None:
        x, given = planner.inputs[0], dict(zip(plain.names, planner.inputs, strict=True))
        check_norm(x, shape, given.get("weight"), given.get("bias"))
        if "residual" in given:
            check_dtypes(**given)
        plain.prepare(planner, plain.options)

    return Recipe(prepare, plain.names), scalars


def norm(
    x: Tensor,
    shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    centred: bool = True,
    residual: Tensor | None = None,
) -> Any:
    """The result has the inputs' common dtype. With `residual`, the sum is a second result."""
    recipe, scalars = _norm_recipe(
        tuple(shape), eps, centred, weight is None, bias is None, residual is None
    )
    inputs: tuple[Tensor, ...] = (x,) if weight is None else (x, weight)
    inputs += () if bias is None else (bias,)
    return run_layer(recipe, inputs if residual is None else (*inputs, residual), scalars, None)


def layer_norm(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    y = norm(x, shape, weight, bias, eps)
    return y if y.dtype is x.dtype else y.to(x.dtype)


def rms_norm(x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float) -> Tensor:
    y = norm(x, shape, weight, None, eps, False)
    return y if y.dtype is x.dtype else y.to(x.dtype)


def norm_backward(
    grad: Tensor, x: Tensor, weight: Tensor | None, axes: int, eps: float, centred: bool
) -> list[Tensor]:
    backward = isaac.layer_norm_backward if centred else isaac.rms_norm_backward
    return list(backward(grad, x, weight, axis=-axes, eps=eps))
