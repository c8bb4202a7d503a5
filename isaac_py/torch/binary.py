"""Layers whose inputs and weights count only by their signs, and their packed forms."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

import isaac_py as isaac
from isaac_py.torch import functional, xnor


class BinaryLinear(nn.Linear):
    """`sign(x) @ sign(weight).T + bias`, trained with a straight-through estimator."""

    def forward(self, input: Tensor) -> Tensor:
        y = functional.xnor_matmul(input, self.weight.t())
        return y if self.bias is None else y + self.bias


class BinaryConv2d(nn.Conv2d):
    """As `BinaryLinear`, for a convolution. Padding contributes 0."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.groups != 1 or self.padding_mode != "zeros" or isinstance(self.padding, str):
            raise ValueError("give groups=1, padding_mode='zeros' and padding in numbers")

    def forward(self, input: Tensor) -> Tensor:
        if input.dim() == 3:
            return self.forward(input.unsqueeze(0)).squeeze(0)
        y = functional.xnor_conv2d(input, self.weight, self.stride, self.padding, self.dilation)
        return y if self.bias is None else y + self.bias[:, None, None]


Binary = BinaryLinear | BinaryConv2d
_NORM_AFTER: dict[type, type] = {BinaryLinear: nn.BatchNorm1d, BinaryConv2d: nn.BatchNorm2d}


def _thresholds(layer: Binary, norm: nn.Module | None) -> tuple[Tensor, Tensor]:
    """The least sum that gives +1 for each output, and which outputs need their sums negated."""
    zeros = layer.weight.new_zeros(len(layer.weight), dtype=torch.float64)
    root, scale, shift = zeros if layer.bias is None else zeros - layer.bias, zeros + 1, zeros
    if norm is not None:
        root, scale = root + norm.running_mean, (norm.running_var.double() + norm.eps).rsqrt()
        scale = scale if norm.weight is None else scale * norm.weight
        shift = shift if norm.bias is None else shift + norm.bias
    # The output is scale * (sum - root) + shift. With a scale of 0, the shift alone decides.
    limit = layer.weight[0].numel() + 1
    least = root * scale.sign() - shift / scale.abs()
    least = torch.where(scale == 0, torch.where(shift < 0, limit, -limit), least)
    return least.nan_to_num(-limit).clamp(-limit, limit).ceil().int(), scale < 0


class PackedLayer(nn.Module):
    """A binary layer for inference, with one bit a weight. `pack` makes these."""

    def __init__(
        self,
        layer: Binary,
        takes_bits: bool = False,
        gives_bits: bool = False,
        norm: nn.Module | None = None,
    ) -> None:
        super().__init__()
        is_conv = isinstance(layer, BinaryConv2d)
        self.sliding = (layer.stride, layer.padding, layer.dilation) if is_conv else ()
        self.length, self.takes_bits = layer.weight.shape[1], takes_bits
        # On more axes than these, a batch norm would work along another than the outputs'.
        self.rank = 4 if is_conv else None if norm is None else 2
        positive, threshold, bias = ~(layer.weight < 0), None, None
        if gives_bits:
            threshold, negated = _thresholds(layer, norm)
            positive ^= negated.view(-1, *[1] * (positive.dim() - 1))
        else:
            bias = layer.weight.new_zeros(len(positive)) if layer.bias is None else layer.bias
            bias = bias.detach().view(-1, *[1] * (positive.dim() - 2))
        self.register_buffer("words", isaac.pack_signs(positive, axis=1).words)
        self.register_buffer("threshold", threshold)
        self.register_buffer("bias", bias)

    def forward(self, x: Tensor) -> Tensor:
        if self.rank not in (None, x.dim()):
            raise ValueError(f"x has shape {tuple(x.shape)}; give this layer {self.rank} axes")
        words, bias = self.words, self.bias
        run = xnor.packed_conv2d if self.sliding else xnor.packed_linear
        y = run(x, self.takes_bits, words, self.length, self.threshold, *self.sliding)
        return y if bias is None else y + bias

    def extra_repr(self) -> str:
        takes, gives = (
            "bits" if each else "floats" for each in (self.takes_bits, self.bias is None)
        )
        return f"{self.length} {takes} to {len(self.words)} {gives}"


def _keeps_signs(layer: nn.Module) -> bool:
    """In inference."""
    if type(layer) is nn.Hardtanh:
        return bool(layer.min_val < 0 <= layer.max_val)
    return type(layer) in (nn.Identity, nn.Tanh, nn.Dropout, nn.Dropout2d)


def _link(layers: list[nn.Module], start: int) -> tuple[int, nn.Module | None]:
    """The next binary layer, if the one at `start` can hand it bits, and any norm between."""
    kind, norm = type(layers[start]), None
    for index, layer in enumerate(layers[start + 1 :], start + 1):
        if type(layer) is kind:
            return index, norm
        is_norm = type(layer) is _NORM_AFTER[kind]
        if is_norm and index == start + 1:
            if layer.running_mean is None or layer.num_features != len(layers[start].weight):
                break
            norm = layer
        elif not _keeps_signs(layer):
            break
    return start, None


def _packed(module: nn.Module) -> nn.Module:
    if type(module) in _NORM_AFTER:
        return PackedLayer(module)
    names, layers = list(module._modules), list(module._modules.values())
    in_sequence, receiver = type(module).forward is nn.Sequential.forward, -1
    for index, (name, layer) in enumerate(zip(names, layers, strict=True)):
        if index < receiver:
            setattr(module, name, nn.Identity())
        elif in_sequence and type(layer) in _NORM_AFTER:
            following, norm = _link(layers, index)
            setattr(module, name, PackedLayer(layer, index == receiver, following > index, norm))
            receiver = following
        elif layer is not None:
            setattr(module, name, _packed(layer))
    return module


def pack(model: nn.Module) -> nn.Module:
    """A copy of `model` for inference, whose binary layers hold one bit a weight.

    Within an `nn.Sequential`, a binary layer that leads to another hands it packed bits, and the
    batch norm between them becomes a threshold for each output.
    """
    with torch.no_grad():
        return _packed(copy.deepcopy(model)).eval()
