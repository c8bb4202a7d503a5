"""The XNOR operators in `torch.ops.isaac`: on floats with gradients, and on packed words."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import isaac_py as isaac
from isaac_py.ops.xnor.problem import words_for
from isaac_py.ops.xnor.signs import PackedSigns, Packing
from isaac_py.torch import operators
from isaac_py.torch.direct import check_dtypes
from isaac_py.torch.operators import Gradients, define, rows, saved_inputs

_SLIDING = "int[2] stride, int[2] padding, int[2] dilation"
_PACKED = "Tensor x, bool packed, Tensor words, int length, Tensor? threshold"


def _signs(x: Tensor, dtype: torch.dtype) -> Tensor:
    return 1 - 2 * (x < 0).to(dtype)


def _straight_through(grad: Tensor, x: Tensor) -> Tensor:
    """The sign is differentiated as if it were `clamp(x, -1, 1)`."""
    return torch.where(x.abs() <= 1, grad, 0)


def _check_ranks(a: Tensor, b: Tensor) -> None:
    check_dtypes(a=a)
    if not a.dim() or b.dim() != 2 or a.shape[-1] != b.shape[0]:
        raise ValueError(
            f"a has shape {tuple(a.shape)} and b {tuple(b.shape)}; give a (..., K) and b (K, N)"
        )


def _matmul(a: Tensor, b: Tensor) -> Tensor:
    _check_ranks(a, b)
    return isaac.xnor_matmul(a, b).to(a.dtype)


def _matmul_fake(a: Tensor, b: Tensor) -> Tensor:
    _check_ranks(a, b)
    return a.new_empty((*a.shape[:-1], b.shape[1]))


def _matmul_backward(ctx: Any, grad: Tensor) -> Gradients:
    a, b = saved_inputs(ctx)
    da = db = None
    if ctx.needs_input_grad[0]:
        da = _straight_through(operators.matmul(grad, _signs(b, grad.dtype).t()), a)
    if ctx.needs_input_grad[1]:
        db = _straight_through(operators.matmul(rows(grad).t(), rows(_signs(a, grad.dtype))).t(), b)
    return da, db


def _sliding(settings: Sequence[Sequence[int]]) -> dict[str, Any]:
    return dict(zip(("stride", "padding", "dilation"), settings, strict=True))


def _positions(image: Sequence[int], window: Sequence[int], *sliding: Sequence[int]) -> list[int]:
    return [
        (size + 2 * padding - dilation * (taps - 1) - 1) // stride + 1
        for size, taps, stride, padding, dilation in zip(image, window, *sliding, strict=True)
    ]


def _conv2d(x: Tensor, w: Tensor, *sliding: Sequence[int]) -> Tensor:
    check_dtypes(x=x)
    return isaac.xnor_conv2d(x, w, **_sliding(sliding)).to(x.dtype)


def _conv2d_fake(x: Tensor, w: Tensor, *sliding: Sequence[int]) -> Tensor:
    check_dtypes(x=x)
    return x.new_empty((x.shape[0], w.shape[0], *_positions(x.shape[2:], w.shape[2:], *sliding)))


def _conv2d_backward(ctx: Any, grad: Tensor) -> Gradients:
    x, w, *sliding = saved_inputs(ctx)
    dx = dw = None
    if ctx.needs_input_grad[0]:
        dx = torch.nn.grad.conv2d_input(x.shape, _signs(w, grad.dtype), grad, *sliding)
        dx = _straight_through(dx, x)
    if ctx.needs_input_grad[1]:
        dw = torch.nn.grad.conv2d_weight(_signs(x, grad.dtype), w.shape, grad, *sliding)
        dw = _straight_through(dw, w)
    return dx, dw, None, None, None


def _packed(
    x: Tensor,
    packed: bool,
    words: Tensor,
    length: int,
    threshold: Tensor | None,
    *sliding: Sequence[int],
) -> Tensor:
    """A product, or with `sliding` a convolution, of `length` signs a line. `x` holds words too
    if `packed`. The result is int32: sums, or with a threshold the words of their signs."""
    axis = 1 if sliding else x.dim() - 1
    signs = PackedSigns(x.contiguous(), Packing(axis, length)) if packed else x.detach()
    weight = PackedSigns(words.contiguous(), Packing(1 if sliding else 0, length))
    if sliding:
        result = isaac.xnor_conv2d(signs, weight, threshold=threshold, **_sliding(sliding))
    else:
        result = isaac.xnor_matmul(signs, weight, threshold=threshold)
    return result if threshold is None else result.words


def _packed_fake(*arguments: Any) -> Tensor:
    x, packed, words, _, threshold, *sliding = arguments
    outputs = words.shape[0] if threshold is None else words_for(int(words.shape[0]))
    if not sliding:
        return words.new_empty((*x.shape[:-1], outputs))
    image = _positions(x.shape[1:3] if packed else x.shape[2:], words.shape[1:3], *sliding)
    axes = (outputs, *image) if threshold is None else (*image, outputs)
    return words.new_empty((x.shape[0], *axes))


# None has an autocast rule: narrowing could turn a tiny negative value into -0.0, which is +1.
matmul = define(
    "xnor_matmul(Tensor a, Tensor b) -> Tensor", _matmul, _matmul_fake, _matmul_backward
)
conv2d = define(
    f"xnor_conv2d(Tensor x, Tensor w, {_SLIDING}) -> Tensor",
    _conv2d,
    _conv2d_fake,
    _conv2d_backward,
)
packed_linear = define(f"_packed_linear({_PACKED}) -> Tensor", _packed, _packed_fake)
packed_conv2d = define(f"_packed_conv2d({_PACKED}, {_SLIDING}) -> Tensor", _packed, _packed_fake)
