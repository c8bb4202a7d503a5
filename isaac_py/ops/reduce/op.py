"""Reductions for the tuner: their families, their shapes and their reference."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import FLOATS
from isaac_py.core.op import Case, Expected, Op
from isaac_py.core.operand import Operand
from isaac_py.ops.elementwise.formula import write_formula
from isaac_py.ops.elementwise.shapes import ARRAY, random_sizes, stored_array
from isaac_py.ops.reduce.columns import Columns
from isaac_py.ops.reduce.cpu import CpuColumns, CpuRows, CpuShortRows
from isaac_py.ops.reduce.problem import REDUCTIONS, as_reduction, result_dtype
from isaac_py.ops.reduce.reference import expected_reduction
from isaac_py.ops.reduce.rows import Rows
from isaac_py.ops.reduce.staged import Staged
from isaac_py.ops.reduce.strips import Strips

# Sums over two arrays that a shape may name, beside the plain reductions.
TRANSFORMS = {"dot": "x * y", "sqdiff": "(x - y)**2"}
_NAMES = (*REDUCTIONS, *TRANSFORMS)
_SHAPE = rf"(?:(?P<name>{'|'.join(_NAMES)}):)?{ARRAY}(?:@(?P<axes>\d(?:\+\d)*))?"
# One reduction for each size of state.
_TUNED = ("sum", "argmax", "var")


@dataclass(frozen=True)
class ReduceCase(Case):
    name: str = "sum"
    axes: tuple[int, ...] = ()


class ReduceOp(Op):
    name = "reduce"
    dtypes = FLOATS
    families = (Columns, Rows, Strips, Staged, CpuColumns, CpuShortRows, CpuRows)
    shape_columns = ("shape",)

    def case(self, shape: str, dtype: str) -> ReduceCase:
        if not (match := re.fullmatch(_SHAPE, shape.strip().lower())):
            raise ValueError(
                f"{shape!r} is not a reduce shape; write positive sizes with an optional "
                "reduction and axes, as in 1000000, var:300x40@1 or max:8x300x40@0+2"
            )
        name, x = (
            match["name"] or "sum",
            stored_array(match["sizes"], bool(match["transposed"]), dtype),
        )
        every = range(len(x.shape))
        axes = tuple(
            sorted({int(each) for each in match["axes"].split("+")} if match["axes"] else every)
        )
        if axes[-1] not in every:
            raise ValueError(f"{shape!r} has no axis {axes[-1]}; count its axes from 0")
        reduction, names = ("sum", "xy") if name in TRANSFORMS else (name, "x")
        formula = write_formula(TRANSFORMS.get(name, "x"), tuple((each, dtype) for each in names))
        kept = tuple(x.shape[axis] for axis in every if axis not in axes)
        inputs, out = (x,) * len(names), Operand.dense(result_dtype(reduction, dtype), kept)
        problem = as_reduction(reduction, formula, inputs, x.shape, axes, out)
        return ReduceCase(problem, inputs, (out,), (), name, axes)

    def shape_from_row(self, row: Mapping[str, str]) -> str:
        axes = f"@{row['axis']}" if row.get("axis") else ""
        return f"{row.get('reduction') or 'sum'}:{row['shape']}{axes}"

    def sample(self, rng: np.random.Generator, device: Device, dtype: str, narrow: bool) -> str:
        rank = int(rng.choice([1, 2, 3], p=[0.1, 0.65, 0.25]))
        sizes = random_sizes(rng, device, dtype, rank, rng.random() < 0.4)
        axis = 1 if rank == 3 else rng.integers(rank)
        return f"{'sum' if narrow else rng.choice(_TUNED)}:{'x'.join(map(str, sizes))}@{axis}"

    @cache  # noqa: B019 - there is one instance
    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        # Columns, then rows: aligned and ragged, whole, split in a cluster and split further.
        shapes = [
            "3x70x52@1",
            "1100x37@0",
            "41001x3@0",
            "3x24001@1",
            "300007",
            "77x301@1",
            "2111x3@1",
        ]
        shapes += ["333x61@1", "9x701@1"]
        shapes += [f"{4000 // n}x{n}@1" for n in (2, 4, 6, 7, 8, 13, 27)]
        shapes += ["2x5001@0", "5x2999@0", "13x2500@0", "41x29x7@1", "5x333x5@1", "301x1203@0"]
        names = _TUNED[:1] if narrow else _TUNED
        return [self.case(f"{name}:{shape}", dtype) for name in names for shape in shapes]

    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]:
        assert isinstance(case, ReduceCase)
        return [self.expected(case, inputs, case.axes)]

    def expected(
        self, case: ReduceCase, inputs: Sequence[np.ndarray], axes: tuple[int, ...]
    ) -> Expected:
        x, *others = (each.astype(np.float64) for each in inputs)
        if others:
            x = x * others[0] if case.name == "dot" else (x - others[0]) ** 2
        return expected_reduction(case.problem.reduction, case.problem.dtype, x, axes)


OP = ReduceOp()
