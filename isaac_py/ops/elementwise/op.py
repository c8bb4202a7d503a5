"""Elementwise for the tuner: its families, its shapes and its reference."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import FLOATS, UNIT_ROUNDOFF
from isaac_py.core.op import Case, Expected, Op
from isaac_py.core.operand import Operand
from isaac_py.ops.elementwise.cpu import Cpu
from isaac_py.ops.elementwise.formula import write_formula
from isaac_py.ops.elementwise.packs import Packs
from isaac_py.ops.elementwise.patches import Patches
from isaac_py.ops.elementwise.problem import as_elementwise
from isaac_py.ops.elementwise.shapes import ARRAY, random_sizes, stored_array

# The expression that is tuned on. In a `bias` shape, x is one row that broadcasts.
AXPY = "alpha * x + y"
ALPHA = 0.75


class ElementwiseOp(Op):
    name = "elementwise"
    dtypes = FLOATS
    families = (Packs, Patches, Cpu)
    shape_columns = ("shape",)

    def case(self, shape: str, dtype: str) -> Case:
        match = re.fullmatch(rf"(?:axpy:|(?P<bias>bias:))?{ARRAY}", shape.strip().lower())
        if not match:
            raise ValueError(
                f"{shape!r} is not an elementwise shape; write positive sizes as in 1000000, "
                "300x40t (x is transposed) or bias:300x40 (x is one row)"
            )
        x = stored_array(match["sizes"], bool(match["transposed"]), dtype)
        y = Operand.dense(dtype, x.shape)
        if match["bias"]:
            x = Operand.dense(dtype, x.shape[-1:])
        formula = write_formula(AXPY, (("x", dtype), ("y", dtype)), (("alpha", "float"),))
        return Case(as_elementwise(formula, (x, y), y), (x, y), (y,), (ALPHA,))

    def shape_from_row(self, row: Mapping[str, str]) -> str:
        return row["shape"]

    def sample(self, rng: np.random.Generator, device: Device, dtype: str, narrow: bool) -> str:
        forms = ["{}", "{}t"] if narrow else ["{}", "{}", "{}t", "bias:{}"]
        form = forms[rng.integers(len(forms))]
        while True:
            sizes = random_sizes(rng, device, dtype, 1 if form == "{}" else 2, rng.random() < 0.5)
            shape = form.format("x".join(map(str, sizes)))
            if form != "{}t" or self.case(shape, dtype).problem.transposed:
                return shape

    @cache  # noqa: B019 - there is one instance
    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        shapes = ["70001", "77x45t", "48x72t", "3x1501t", "1100x5t", "150x201t"] + [
            "bias:301x37",
            "bias:150x72",
        ] * (not narrow)
        return [self.case(shape, dtype) for shape in shapes]

    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]:
        x, y = (each.astype(np.float64) for each in inputs)
        roundoff = UNIT_ROUNDOFF[case.problem.dtype]
        return [Expected(ALPHA * x + y, 3 * roundoff * (np.abs(x) + np.abs(y) + 2.0**-14))]


OP = ElementwiseOp()
