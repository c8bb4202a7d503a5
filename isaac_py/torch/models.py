"""`accelerate` and `restore`.

A layer stays the same object, with the same parameters and hooks. Only its class changes, to a
subclass of the same name.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import torch
from torch import nn

from isaac_py.torch.binary import Binary, PackedLayer
from isaac_py.torch.direct import FLOAT_DTYPES, PLAIN_TYPES
from isaac_py.torch.layers import REPLACEMENTS, full_name

_ORIGINALS: dict[type, type] = {}


@dataclass
class Report:
    """Both dicts go by a layer's name in the model. Print it for a summary."""

    replaced: dict[str, str] = field(default_factory=dict)  # its class, and what isaac does
    left: dict[str, str] = field(default_factory=dict)  # its class, and why PyTorch keeps it

    def __str__(self) -> str:
        lines = []
        for title, layers in (("Run by isaac", self.replaced), ("Left to PyTorch", self.left)):
            lines.append(f"{title}: {len(layers)}")
            lines += [f"{count:6}  {text}" for text, count in Counter(layers.values()).items()]
        return "\n".join(lines)


def _blank(original: type) -> Any:
    return object.__new__(_accelerated(original))


@cache
def _accelerated(original: type) -> type:
    def reduce(layer: nn.Module, protocol: int) -> tuple[Any, ...]:
        """Pickle could not find this class by its name."""
        return _blank, (original,), layer.__getstate__()

    bases = REPLACEMENTS[full_name(original)], original
    subclass = type(original.__name__, bases, {"__reduce_ex__": reduce, "__module__": __name__})
    _ORIGINALS[subclass] = original
    return subclass


def _obstacle(layer: nn.Module) -> str | None:
    if "forward" in vars(layer):
        return "its forward has been replaced"
    for weight in layer.parameters(recurse=False):
        if type(weight) not in PLAIN_TYPES:
            return f"its weights are of type {type(weight).__name__}"
        if weight.dtype not in FLOAT_DTYPES or weight.layout != torch.strided:
            return f"no kernel for {weight.layout if weight.is_sparse else weight.dtype}"
    return None


def _layers(model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is of type {type(model).__name__}; pass a torch.nn.Module")
    return list(model.named_modules())


def accelerate(model: nn.Module) -> Report:
    """Route the linear and norm layers of `model` through isaac, in place.

    Its parameters and `state_dict` stay as they are. `restore(model)` undoes it.
    """
    report = Report()
    for name, layer in _layers(model):
        original = _ORIGINALS.get(type(layer), type(layer))
        replacement = REPLACEMENTS.get(full_name(original))
        if isinstance(layer, Binary | PackedLayer):
            report.replaced[name] = f"{original.__name__}: XNOR, with or without accelerate"
        elif replacement is None:
            if next(layer.parameters(recurse=False), None) is not None:
                report.left[name] = f"{original.__name__}: no kernel for this class"
        elif obstacle := _obstacle(layer):
            report.left[name] = f"{original.__name__}: {obstacle}"
        else:
            layer.__class__ = _accelerated(original)
            report.replaced[name] = f"{original.__name__}: {replacement.does}"
    return report


def restore(model: nn.Module) -> None:
    """Give every accelerated layer of `model` back to PyTorch."""
    for _, layer in _layers(model):
        if type(layer) in _ORIGINALS:
            layer.__class__ = _ORIGINALS[type(layer)]
