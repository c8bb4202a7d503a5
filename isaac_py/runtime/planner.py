"""Turns a public function's arguments into a schedule of launches."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from isaac_py.arrays import library_of
from isaac_py.arrays.base import Library, Place
from isaac_py.backends.base import Driver
from isaac_py.core.family import Problem
from isaac_py.core.launch import Schedule
from isaac_py.core.op import Op
from isaac_py.core.operand import Operand, Shape
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.devices import driver_at


class Planner:
    """What a function's `prepare` works with. Inputs fill the first slots, and results the next."""

    def __init__(
        self, driver: Driver, inputs: list[Operand], out: Operand | None, scalars: int
    ) -> None:
        self.driver = driver
        self.device = driver.device
        self.inputs = inputs
        self.out = out
        self.any_order = False
        self.results: list[Operand] = []
        self.in_place: tuple[int, ...] = ()  # inputs that may be the very same view as `out`
        self.wrap: Callable[[Any], Any] | None = None  # turns the result into what is returned
        self.problems: list[tuple[Op, Problem]] = []
        self.schedule = Schedule(len(inputs), scalars)

    def result(self, dtype: str, shape: Shape, order: Shape = ()) -> tuple[int, Operand]:
        """Declare the next result, before any scratch memory. The caller's `out` is the first,
        and may have another dtype of the same kind. A new one is in C order, or has its axes in
        `order` where the library allows."""
        result = self.out
        if result is None or self.results:
            result = Operand.dense(dtype, shape)
            if order and self.any_order:
                result = Operand.in_order(dtype, shape, order)
        elif result.shape != shape:
            raise ValueError(f"out has shape {result.shape}; give it the result's shape, {shape}")
        elif result.dtype != dtype and _kind(result.dtype) < _kind(dtype):
            raise TypeError(f"out has dtype {result.dtype}; give it the result's dtype, {dtype}")
        elif result.repeats_elements():
            raise ValueError("out is a view whose elements overlap; pass an array of its own")
        self.results.append(result)
        self.schedule.arrays += 1
        return self.schedule.arrays - 1, result

    def solve(self, op: Op, problem: Problem) -> None:
        """Add the launches of the kernel that the device's model picks."""
        self.problems.append((op, problem))
        kernel, split, _ = find_model(op, self.device, problem.dtype).choose(problem)
        kernel.enqueue(problem, split, self.schedule)


# Each sees every new plan, and may wrap its calls.
observers: list[Callable[[Planner], None]] = []


def _kind(dtype: str) -> int:
    """NumPy's "same_kind" casts never go down this order."""
    return 3 if "float" in dtype else ["bo", "ui", "in"].index(dtype[:2])


class Recipe(NamedTuple):
    """All of a call that is not an array or a scalar. Equal recipes share prepared launches."""

    prepare: Callable[[Planner, Any], None]
    names: tuple[str, ...]  # of the inputs, for error messages
    options: Hashable = None  # handed to `prepare`


# What a public function makes of its arguments: a recipe, inputs, `out` or None, and scalars.
Request = tuple[Recipe, tuple[Any, ...], Any, tuple[float, ...]]


_libraries: dict[type, Library] = {}


def common_library(names: Sequence[str], arrays: Sequence[Any]) -> Library:
    library = _libraries.get(type(arrays[0]))
    if library is None:
        library = _libraries[type(arrays[0])] = library_of(arrays[0], names[0])
    for array in arrays:
        if not isinstance(array, library.array_type):
            name = next(name for name, each in zip(names, arrays, strict=False) if each is array)
            raise TypeError(
                f"{names[0]} is from {library.name} and {name} from "
                f"{library_of(array, name).name}; convert them to one library"
            )
    return library


def make_plan(request: Request, library: Library) -> tuple[Planner, Place]:
    recipe, inputs, out, scalars = request
    names, describe = recipe.names, library.describe
    first, place = describe(inputs[0], names[0], False)
    operands = [first]
    for array in inputs[1:] if out is None else (*inputs[1:], out):
        is_out = len(operands) == len(inputs)
        name = "out" if is_out else names[len(operands)]
        operand, where = describe(array, name, is_out)
        if where != place:
            raise ValueError(
                f"{names[0]} is on {place} and {name} on {where}; move them to one device"
            )
        operands.append(operand)
    written = None if out is None else operands.pop()
    planner = Planner(driver_at(place), operands, written, len(scalars))
    planner.any_order = library.any_order
    recipe.prepare(planner, recipe.options)
    for observe in observers:
        observe(planner)
    return planner, place
