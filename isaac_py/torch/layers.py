"""The forward passes that `accelerate` puts in front of a layer's own.

Each class is mixed into the layer's class, and leaves to it any call that isaac cannot take.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as modules

from isaac_py.torch import direct, functional, operators
from isaac_py.torch.direct import FLOAT_DTYPES, PLAIN_TYPES

_ACTIVATIONS = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
    "transformers.activations.SiLUActivation": "silu",
}

# What a launch refuses, before it has done anything. The general route then decides what to do.
_REFUSALS = (TypeError, ValueError)


def full_name(kind: type) -> str:
    """Classes are known by name, so that no library is imported for their sake."""
    return f"{kind.__module__}.{kind.__name__}"


def _takes(x: Any, weight: Any) -> bool:
    return (
        type(x) in PLAIN_TYPES
        and (weight is None or (type(weight) in PLAIN_TYPES and weight.layout is torch.strided))
        and x.dtype in FLOAT_DTYPES
        and (x.is_cuda or x.is_cpu)
        and x.layout is torch.strided
        and not x.is_nested
        and not direct.transformed()
    )


def _own_weights(layer: nn.Module) -> tuple[Tensor | None, Tensor | None]:
    """Quicker than attributes. No weight is given if either is computed, as after pruning."""
    own = layer._parameters
    return (own.get("weight"), own["bias"]) if "bias" in own else (None, None)


def _watched(layer: nn.Module) -> bool:
    """Whether anything would notice that a fused kernel does this layer's work uncalled."""
    return bool(
        layer._forward_hooks
        or layer._forward_pre_hooks
        or layer._backward_hooks
        or layer._backward_pre_hooks
        or modules._global_forward_hooks
        or modules._global_forward_pre_hooks
        or modules._global_backward_hooks
        or modules._global_backward_pre_hooks
        or "forward" in layer.__dict__
    )


class Linear(nn.Module):
    does = "linear"
    inputs_first = False

    def forward(self, input: Tensor) -> Tensor:
        return self.activated(input, None)

    def activated(self, x: Tensor, activation: str | None) -> Tensor:
        weight, bias = _own_weights(self)
        if direct.inferring(x, weight, bias):
            try:
                return direct.linear(x, weight, bias, activation, self.inputs_first)
            except _REFUSALS:
                pass
        weight, bias = self.weight, self.bias
        if not _takes(x, weight):
            y = super().forward(x)
        else:
            y = operators.linear(x, weight.t() if self.inputs_first else weight, bias)
        return functional.ACTIVATIONS[activation](y)


class Conv1D(Linear):
    inputs_first = True


class LayerNorm(nn.Module):
    does = "layer norm"

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = _own_weights(self)
        if direct.inferring(input, weight, bias):
            try:
                return direct.layer_norm(input, self.normalized_shape, weight, bias, self.eps)
            except _REFUSALS:
                pass
        weight = self.weight
        if not _takes(input, weight):
            return super().forward(input)
        return functional.layer_norm(input, self.normalized_shape, weight, self.bias, self.eps)

    def of_sum(self, x: Tensor, residual: Tensor) -> Tensor:
        weight, bias = _own_weights(self)
        if direct.inferring(x, weight, bias) and type(residual) is Tensor:
            try:
                shape = self.normalized_shape
                return direct.norm(x, shape, weight, bias, self.eps, True, residual)[0]
            except _REFUSALS:
                pass
        return self.forward(x + residual)


class RMSNorm(nn.Module):
    does = "RMS norm"

    def forward(self, x: Tensor) -> Tensor:
        if not _takes(x, self.weight):
            return super().forward(x)
        return functional.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class LlamaRMSNorm(nn.Module):
    does = "RMS norm"

    def forward(self, hidden_states: Tensor) -> Tensor:
        x, weight = hidden_states, self.weight
        if not _takes(x, weight) or x.dtype is not weight.dtype:
            return super().forward(x)
        # This layer keeps its dtype under autocast too.
        return functional.rms_norm(x, weight.shape, weight, self.variance_epsilon).to(x.dtype)


def _is_bare_linear(layer: nn.Module) -> bool:
    return isinstance(layer, Linear) and not _watched(layer)


def _activated(layer: nn.Module, function: Any, x: Tensor) -> Tensor:
    """Parts are looked at on each call, since adapters and hooks may be added at any time."""
    activation = _ACTIVATIONS.get(full_name(type(function)))
    if activation and _is_bare_linear(layer) and not _watched(function):
        return layer.activated(x, activation)
    return function(layer(x))


def _dropped(layer: nn.Module, dropout: nn.Module, x: Tensor) -> Tensor:
    """`dropout(layer(x))`. Calling an idle dropout costs the host as much as a launch."""
    y = layer.activated(x, None) if _is_bare_linear(layer) else layer(x)
    idle = type(dropout) is nn.Dropout and not (dropout.training or _watched(dropout))
    return y if idle else dropout(y)


class GPT2MLP(nn.Module):
    does = "activation fused into the product"

    def forward(self, hidden_states: Tensor) -> Tensor:
        return _dropped(self.c_proj, self.dropout, _activated(self.c_fc, self.act, hidden_states))


class BertIntermediate(nn.Module):
    does = "activation fused into the product"

    def forward(self, hidden_states: Tensor) -> Tensor:
        return _activated(self.dense, self.intermediate_act_fn, hidden_states)


class BertOutput(nn.Module):
    does = "residual fused into the norm"

    def forward(self, hidden_states: Tensor, input_tensor: Tensor) -> Tensor:
        x, norm = _dropped(self.dense, self.dropout, hidden_states), self.LayerNorm
        if isinstance(norm, LayerNorm) and not _watched(norm):
            return norm.of_sum(x, input_tensor)
        return norm(x + input_tensor)


def _hugging_face(model: str, name: str) -> str:
    return f"transformers.models.{model}.modeling_{model}.{name}"


# By exact class: a subclass may compute something else.
REPLACEMENTS: dict[str, Any] = {
    full_name(nn.Linear): Linear,
    full_name(nn.LayerNorm): LayerNorm,
    full_name(nn.RMSNorm): RMSNorm,
    "transformers.pytorch_utils.Conv1D": Conv1D,
    _hugging_face("gpt2", "GPT2MLP"): GPT2MLP,
    _hugging_face("bert", "BertIntermediate"): BertIntermediate,
    _hugging_face("bert", "BertSelfOutput"): BertOutput,
    _hugging_face("bert", "BertOutput"): BertOutput,
    _hugging_face("llama", "LlamaRMSNorm"): LlamaRMSNorm,
}
