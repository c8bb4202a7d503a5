"""Your own kernels, with the same tuner, cache and `explain` as the built-in ones.

Subclass `Family` for each template, and `CustomOp` for what they compute.
"""

import math
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import C_TYPE, FLOATS, ITEMSIZE, UNIT_ROUNDOFF, promote
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.op import Case, Expected, Op
from isaac_py.core.operand import Operand, ceil_div, round_up
from isaac_py.ops import OP_NAMES
from isaac_py.ops.convert import Slotted, convert, dense_scratch
from isaac_py.runtime.dispatch import operation
from isaac_py.runtime.planner import Planner, Recipe, Request

__all__ = ["CustomOp", "Device", "Family", "Schedule", "Sizes", "Tiling", "ceil_div"]

_MAX_SAMPLE_BYTES = {"gpu": 400e6, "cpu": 60e6}
_MAX_PROBE_BYTES = 2e6
_PROBES = 12


class Sizes(NamedTuple):
    """The problem of a custom op. Its arrays are dense, in C order, and aligned to 16 bytes."""

    dtype: str
    extents: tuple[int, ...]  # the op's sizes in order, then 1 if it has only one
    flops: float
    nbytes: float
    signature: Signature
    slots: tuple[int, ...]  # of the inputs, then of the result
    traits: tuple[float, ...] = ()

    def launch(self, kernel: Family[Any], blocks: int, threads: int) -> Launch:
        """Runs the family's first template. It finds the inputs, `out` and the sizes in `args`,
        the kernel's parameters as macros in capitals, and the type of an element as ELEMENT."""
        constants: dict[str, int | str] = {**kernel.parameters, "element": C_TYPE[self.dtype]}
        source = Source(kernel.templates[0], self.signature, constants)
        return Launch(
            source, blocks, threads, self.slots, self.extents[: len(self.signature.sizes)]
        )


class CustomOp(Op):
    """An op whose arrays share one dtype, and have a named size along each axis."""

    sizes: ClassVar[Mapping[str, tuple[int, int]]]  # the range of each to tune on
    inputs: ClassVar[Mapping[str, Sequence[str]]]  # the sizes along each input's axes
    output: ClassVar[Sequence[str]]
    roundings: ClassVar[float] = 64  # the error allowed, in units of the dtype's roundoff

    def __init__(self) -> None:
        if not re.fullmatch(r"[a-z][a-z0-9_]*", self.name) or self.name in OP_NAMES:
            raise ValueError(f"an op cannot be named {self.name!r}; use a new word in lower case")
        given = {size for axes in self.inputs.values() for size in axes}
        if given != set(self.sizes) or not given >= set(self.output):
            raise ValueError(f"{self.name}'s sizes must be those that its inputs' axes name")
        if not all(1 <= low <= high for low, high in self.sizes.values()):
            raise ValueError(f"give each of {self.name}'s sizes a range with 1 <= low <= high")
        type(self).shape_columns = tuple(map(str.lower, self.sizes))

    @abstractmethod
    def expected(self, *inputs: np.ndarray) -> np.ndarray:
        """The right result, from inputs in float64 or int64."""

    def flops(self, *sizes: int) -> float:
        return math.prod(sizes)

    def function(self) -> Callable[..., Any]:
        """`f(*inputs, out=None)`, which `isaac.plan` and `isaac.explain` accept."""
        recipe = Recipe(self._prepare, tuple(self.inputs))

        def call(*inputs: Any, out: Any = None) -> Request:
            if len(inputs) != len(recipe.names):
                raise TypeError(f"{self.name} takes the arrays {', '.join(recipe.names)}")
            return recipe, inputs, out, ()

        call.__name__, call.__qualname__, call.__doc__ = self.name, self.name, self.__doc__
        return operation(call)

    def _case(self, sizes: Sequence[int], dtype: str, slots: Sequence[int] = ()) -> Case:
        named = dict(zip(self.sizes, sizes, strict=True))
        shapes = [tuple(map(named.__getitem__, x)) for x in (*self.inputs.values(), self.output)]
        *inputs, output = (Operand.dense(dtype, shape) for shape in shapes)
        problem = Sizes(
            dtype,
            (*sizes, 1) if len(sizes) == 1 else tuple(sizes),
            self.flops(*sizes),
            sum(map(math.prod, shapes)) * ITEMSIZE[dtype],
            Signature((*self.inputs, "out"), tuple(self.sizes)),
            tuple(slots or range(len(shapes))),
        )
        return Case(problem, tuple(inputs), (output,))

    def _sizes_of(self, operands: Sequence[Operand]) -> dict[str, int]:
        found: dict[str, int] = {}
        for (name, axes), (_, shape, _, _) in zip(self.inputs.items(), operands, strict=True):
            pairs = zip(axes, shape, strict=False)
            if len(axes) != len(shape) or any(found.setdefault(k, n) != n for k, n in pairs):
                wanted = ", ".join(f"{k}={found[k]}" if k in found else k for k in axes)
                raise ValueError(f"{name} has shape {shape}; give it the shape ({wanted})")
        return {name: found[name] for name in self.sizes}

    def _prepare(self, planner: Planner, _: None) -> None:
        device, schedule, sizes = planner.device, planner.schedule, self._sizes_of(planner.inputs)
        dtype = promote(*(operand.dtype for operand in planner.inputs))
        if dtype not in self.dtypes:
            raise TypeError(f"{self.name} has no {dtype}; convert to {' or '.join(self.dtypes)}")
        result = planner.result(dtype, tuple(sizes[name] for name in self.output))
        if 0 in result[1].shape:
            return

        def stand_in(array: Slotted) -> Slotted:
            shape = array[1].shape
            plain = array[1] == Operand.dense(dtype, shape)
            return array if plain else dense_scratch(dtype, shape, schedule)

        given = list(enumerate(planner.inputs))
        *inputs, out = arrays = [stand_in(array) for array in (*given, result)]
        for array, copy in zip(given, inputs, strict=True):
            if copy is not array:
                convert(array, copy, device, schedule)
        case = self._case(list(sizes.values()), dtype, [slot for slot, _ in arrays])
        planner.solve(self, case.problem)
        if out is not result:
            convert(out, result, device, schedule)

    def case(self, shape: str, dtype: str) -> Case:
        sizes = shape.strip().lower().split("x")
        if len(sizes) != len(self.sizes) or not all(re.fullmatch(r"[1-9]\d*", n) for n in sizes):
            form = " x ".join(self.sizes)
            example = "x".join(str(high) for _, high in self.sizes.values())
            raise ValueError(f"{shape!r} is not a {self.name} shape; write {form}, as in {example}")
        return self._case(list(map(int, sizes)), dtype)

    def shape_from_row(self, row: Mapping[str, str]) -> str:
        return "x".join(row[column] for column in self.shape_columns)

    def _draw(self, rng: np.random.Generator, dtype: str, max_bytes: float) -> str:
        """Log-uniform sizes, half of the time rounded, of which the largest shrink to fit."""
        lows, highs = np.array(list(self.sizes.values())).T
        sizes = np.exp(rng.uniform(np.log(lows), np.log(highs + 1))).astype(int)
        if rng.random() < 0.5:
            sizes = np.array([round_up(size, 16) if size > 16 else size for size in sizes])
        sizes = sizes.clip(lows, highs)
        while self._case(sizes.tolist(), dtype).problem.nbytes > max_bytes and any(sizes > lows):
            largest = np.argmax(sizes / lows)
            sizes[largest] = max(sizes[largest] // 2, lows[largest])
        return "x".join(map(str, sizes))

    def sample(self, rng: np.random.Generator, device: Device, dtype: str, narrow: bool) -> str:
        return self._draw(rng, dtype, _MAX_SAMPLE_BYTES[device.kind])

    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        """The smallest shape, an odd one, and random ones."""
        rng, ranges = np.random.default_rng(0), list(self.sizes.values())
        corners = [[min(max(size, low), high) for low, high in ranges] for size in (1, 37)]
        drawn = [self.case(self._draw(rng, dtype, _MAX_PROBE_BYTES), dtype) for _ in range(_PROBES)]
        return [self._case(sizes, dtype) for sizes in corners] + drawn

    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]:
        dtype = case.problem.dtype
        wide = np.float64 if dtype in FLOATS else np.int64
        values = np.asarray(self.expected(*(each.astype(wide) for each in inputs)), wide)
        if dtype not in FLOATS:
            return [Expected(values)]
        # Terms that cancel leave an error of the size of a typical element, not of the result.
        typical = np.abs(np.nan_to_num(values, posinf=0, neginf=0)).mean()
        scale = np.abs(values) + typical
        return [Expected(values, self.roundings * UNIT_ROUNDOFF[dtype] * scale)]
