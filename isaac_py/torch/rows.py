"""A layer's call, planned once for any number of rows.

A model sees a new sequence length far more often than new weights. Where its activations are
dense, a new length changes only the rows of the problem: the arguments need no second look, and
near lengths share one choice of kernel.
"""

import math
from collections.abc import Hashable
from functools import reduce
from itertools import compress
from operator import or_
from typing import Any

import torch
from torch import Tensor

from isaac_py.arrays.torch_ import LIBRARY, guard
from isaac_py.core.family import Problem
from isaac_py.core.op import Op
from isaac_py.core.operand import VECTOR_BYTES, Operand, Shape, round_up
from isaac_py.predictor.catalogue import find_model
from isaac_py.predictor.model import Choice
from isaac_py.runtime.bound import BoundCall
from isaac_py.runtime.devices import driver_at
from isaac_py.runtime.dispatch import new_table, operation, remember
from isaac_py.runtime.planner import Planner, Recipe, Request, observers
from isaac_py.runtime.shortcut import Shortcut, write_shortcut

_ACTIVATIONS = ("x", "residual")  # the inputs that have rows; they come first and last
_ROW_STEP = 16  # most tiles are a multiple of this high, and those for many rows of 2 or 4 times it
_MAX_LENGTHS = 1024  # kept for each kind of layer
_MAX_VARIANTS = 16  # of dtype, device, rank and autograd mode, for one shape of weight
# More than one pass of a model makes, so that a length seen once never pays for writing one.
USES_BEFORE_SHORTCUT = 128

_layers = new_table()
_address, _grad_enabled = Tensor.data_ptr, torch.is_grad_enabled


@operation
def _as_given(recipe: Recipe, inputs: tuple[Tensor, ...], scalars: tuple[float, ...]) -> Request:
    return recipe, inputs, None, scalars


class _Sketch(Planner):
    """Notes its problem, and leaves it unsolved."""

    def solve(self, op: Op, problem: Problem) -> None:
        self.problems.append((op, problem))


class _AnyRows:
    def __init__(self, recipe: Recipe, inputs: tuple[Tensor, ...], scalars: int) -> None:
        """Raises TypeError or ValueError on tensors that kernels cannot take as they are."""
        self._has_rows = [name in _ACTIVATIONS for name in recipe.names]
        named = zip(inputs, recipe.names, strict=True)
        operands, places = zip(*(LIBRARY.describe(*each, False) for each in named), strict=True)
        self.alike = guard(inputs, self._has_rows)
        self._has_gradients = any(x.requires_grad for x in inputs)
        self._has_residual = recipe.names[-1] == "residual"
        self._place, self._scalars = places[0], scalars
        self._operands = [each._replace(misalignment=0) for each in operands]
        self._calls: dict[Shape, BoundCall] = {}
        self._shortcuts: dict[Shape, Shortcut | None] = {}
        self._choices: dict[int, Choice] = {}
        self._sketch = self._sketched(recipe) if len(set(places)) == 1 else None

    def _inputs(self, shape: Shape) -> list[Operand]:
        pairs = zip(self._operands, self._has_rows, strict=True)
        return [Operand.dense(x.dtype, shape) if has_rows else x for x, has_rows in pairs]

    def _sketched(self, recipe: Recipe) -> Planner | None:
        """None unless the call is one problem, whose rows are those of x."""
        widths = {x.shape[-1:] for x in compress(self._operands, self._has_rows)}
        if len(widths) > 1 or () in widths:
            return None
        inputs = self._inputs((_ROW_STEP, *widths.pop()))
        sketch = _Sketch(driver_at(self._place), inputs, None, self._scalars)
        try:
            recipe.prepare(sketch, recipe.options)
        except (TypeError, ValueError):
            return None
        if len(sketch.problems) != 1 or sketch.schedule.scratch_bytes:
            return None
        problem: Any = sketch.problems[0][1]
        return sketch if problem.with_rows(_ROW_STEP).extents == problem.extents else None

    def _choice(self, op: Op, problem: Any, rows: int) -> Choice:
        model = find_model(op, driver_at(self._place).device, problem.dtype)
        if rows < _ROW_STEP or model.pins:
            return model.choose(problem)
        rounded = round_up(rows, _ROW_STEP << (rows > 128) + (rows > 256))
        choice = self._choices.get(rounded)
        if choice is None:
            choice = self._choices[rounded] = model.choose(problem.with_rows(rounded))
        return choice if choice.kernel.accepts(problem) else model.choose(problem)

    def _bind(self, shape: Shape, x: Tensor) -> BoundCall | None:
        sketch, rows = self._sketch, math.prod(shape[:-1])
        if sketch is None or rows < 2:  # a lone row has no stride, and other kernels
            return None
        planner = Planner(sketch.driver, self._inputs(shape), None, self._scalars)
        for result in sketch.results:
            planner.result(result.dtype, (*shape[:-1], result.shape[-1]))
        op, sketched = sketch.problems[0]
        problem = sketched.with_rows(rows)  # type: ignore[attr-defined]
        planner.problems.append((op, problem))
        kernel, split, _ = self._choice(op, problem, rows)
        kernel.enqueue(problem, split, planner.schedule)
        for observe in observers:
            observe(planner)
        if len(self._calls) >= _MAX_LENGTHS:
            self._calls, self._shortcuts, self._choices = {}, {}, {}
        call = self._calls[shape] = BoundCall(planner, LIBRARY, self._place, x)
        return call

    def run(self, inputs: tuple[Tensor, ...], scalars: tuple[float, ...]) -> Any:
        """For tensors that are `alike`. None if they need the general route."""
        x = inputs[0]
        shape = x.shape
        shortcut = self._shortcuts.get(shape)
        if shortcut and (result := shortcut(inputs, None, scalars)) is not None:
            return result
        addresses = list(map(_address, inputs))
        if (
            not x.is_contiguous()
            or reduce(or_, addresses) % VECTOR_BYTES
            or 0 in addresses
            or (self._has_gradients and _grad_enabled())
            or (
                self._has_residual
                and not (inputs[-1].shape == shape and inputs[-1].is_contiguous())
            )
        ):
            return None
        call = self._calls.get(shape) or self._bind(tuple(shape), x)
        if call is None:
            return None
        call.uses += 1
        if call.uses == USES_BEFORE_SHORTCUT:
            self._shortcuts[shape] = write_shortcut(call, inputs, len(scalars))
        return call.run(inputs, addresses, scalars)


def _new_variant(
    key: Hashable, recipe: Recipe, inputs: tuple[Tensor, ...], scalars: int
) -> _AnyRows | None:
    known = _layers.get(key, ())
    if len(known) >= _MAX_VARIANTS or not LIBRARY.has_shortcuts:
        return None
    # Guards refuse a tensor that is passed twice, so such a variant would never be found again.
    if len(set(map(id, inputs))) < len(inputs) or not all(isinstance(x, Tensor) for x in inputs):
        return None
    try:
        variant = _AnyRows(recipe, inputs, scalars)
    except (TypeError, ValueError):
        return None
    remember(_layers, key, (*known, variant))
    return variant


def run_layer(
    recipe: Recipe, inputs: tuple[Tensor, ...], scalars: tuple[float, ...], weight_shape: Hashable
) -> Any:
    """What the recipe gives for these tensors, whose results have a row for each of x's."""
    key = recipe, weight_shape
    for variant in _layers.get(key, ()):
        if variant.alike(*inputs):
            break
    else:
        variant = _new_variant(key, recipe, inputs, len(scalars))
    result = variant and variant.run(inputs, scalars)
    return _as_given(recipe, inputs, scalars) if result is None else result
