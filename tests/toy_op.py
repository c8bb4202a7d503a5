"""An op that doubles a vector, with one family whose kernels misbehave in every way."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Signature, Source
from isaac_py.core.op import Case, Expected, Op
from isaac_py.core.operand import Operand, ceil_div

FLAWS = ["none", "skips", "strays", "faults", "hangs", "does not compile", "faults when large"]
TEMPLATE = str(Path(__file__).with_name("toy_op.cl"))


class Vector(NamedTuple):
    dtype: str
    extents: tuple
    flops: float
    nbytes: float
    traits: tuple = ()


@dataclass(frozen=True)
class Double(Family):
    flaw: int
    run: int

    family = "double"
    templates = (TEMPLATE,)

    @classmethod
    def space(cls, device, dtype):
        return {"flaw": range(len(FLAWS)), "run": (64, 4096)}

    @classmethod
    def starters(cls, device, dtype):
        return [(0, 64)]

    def valid(self):
        return self.flaw == 0 or self.run == 64

    def tiling(self):
        return Tiling((self.run, 1), self.run, 4 * self.run, 4 * self.run)

    def enqueue(self, problem, split, schedule):
        source = Source(TEMPLATE, Signature(("x", "y"), ("count",)), self.parameters)
        count = problem.extents[0]
        schedule.launches.append(Launch(source, ceil_div(count, self.run), 1, (0, 1), (count,)))


class Toy(Op):
    name, dtypes, families, shape_columns = "toy", ("float32",), (Double,), ("n",)

    def case(self, shape, dtype):
        count = int(shape)
        vector = Operand.dense(dtype, (count,))
        return Case(Vector(dtype, (count, 1), count, 8 * count), (vector,), (vector,))

    def shape_from_row(self, row):
        return row["n"]

    def sample(self, rng, device, dtype, narrow):
        return str(rng.integers(2000, 50000))

    def probes(self, dtype, narrow):
        return [self.case("1001", dtype)]

    def reference(self, case, inputs):
        return [Expected(2 * inputs[0].astype(float))]
