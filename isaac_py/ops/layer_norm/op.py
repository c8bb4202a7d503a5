"""The norms for the tuner: their families, their shapes and their reference."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from isaac_py.core.device import Device
from isaac_py.core.dtypes import FLOATS, ITEMSIZE
from isaac_py.core.op import Case, Expected, Op, log_uniform
from isaac_py.core.operand import Operand, round_up
from isaac_py.ops.layer_norm.cpu import Cpu, CpuNarrow
from isaac_py.ops.layer_norm.problem import MATRICES, as_norm
from isaac_py.ops.layer_norm.reference import expected_backward, expected_forward
from isaac_py.ops.layer_norm.rows import Cluster, Rows, Split
from isaac_py.ops.layer_norm.staged import Staged

EPS = 1e-5

_SHAPE = r"(\d{1,12}(?:x\d{1,12})*)((?:-(?:rms|residual|backward))*)"
_MAX_SAMPLE_BYTES = {"gpu": 400e6, "cpu": 30e6}  # of one array


class LayerNormOp(Op):
    name = "layer_norm"
    dtypes = FLOATS
    families = (Split, Cpu, CpuNarrow, Rows, Staged, Cluster)
    shape_columns = ("shape",)

    def case(self, shape: str, dtype: str) -> Case:
        match = re.fullmatch(_SHAPE, shape.strip().lower().replace("×", "x"))
        sizes = tuple(map(int, match[1].split("x"))) if match else (0,)
        if not match or 0 in sizes:
            raise ValueError(
                f"{shape!r} is not a layer_norm shape; write positive sizes and any of -rms, "
                "-residual and -backward, as in 64x512x768 or 4096x1024-rms-backward"
            )
        centred, adds = "rms" not in match[2], "residual" in match[2]
        if "backward" in match[2]:
            inputs = ["grad", "x", "weight", *["addend"] * adds]
            outputs = ["out", "dweight", *["dbias"] * centred]
        else:
            inputs = ["x", "weight", *["bias"] * centred, *["addend"] * adds]
            outputs = ["out", *["sum"] * adds]
        names = inputs + outputs
        operands = [
            Operand.dense(dtype, sizes if each in MATRICES else sizes[-1:]) for each in names
        ]
        problem = as_norm(dict(zip(names, enumerate(operands), strict=True)), {}, 1, centred)
        return Case(problem, tuple(operands[: len(inputs)]), tuple(operands[len(inputs) :]), (EPS,))

    def shape_from_row(self, row: Mapping[str, str]) -> str:
        return row["shape"]

    def sample(self, rng: np.random.Generator, device: Device, dtype: str, narrow: bool) -> str:
        widest = int(rng.choice([128, 16384, 1 << 21], p=[0.15, 0.65, 0.2]))
        width = log_uniform(rng, 2, widest)
        if rng.random() < 0.6:
            width = round_up(width, min(int(rng.choice([4, 8, 64, 256])), 1 << width.bit_length()))
        most = max(_MAX_SAMPLE_BYTES[device.kind] / ITEMSIZE[dtype] / width, 1)
        rows = log_uniform(rng, max(most / 1000, 1) if rng.random() < 0.5 else 1, most)
        chances = {"-rms": 0.15, "-residual": 0 if narrow else 0.2, "-backward": 0.35}
        return f"{rows}x{width}" + "".join(k for k, p in chances.items() if rng.random() < p)

    @cache  # noqa: B019 - there is one instance
    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        # Both kinds of team of every size, with more rows than one block takes; then shared rows.
        widths = [2, 3, 4, 7, 8, 11, 15, 16, 20, 24, 30, 45, 56, 90, 120, 181, 248, 363, 504]
        widths += [(1 << log2) - 24 for log2 in range(10, 16)] + [2039, 9001, 33001, 33800]
        shapes = [f"{min(9000 // width + 2, 131)}x{width}" for width in widths]
        return [
            self.case(shape + "-rms" * ((i + j) % 4 == 3) + residual + backward, dtype)
            for residual in ("", "-residual")[: 1 if narrow else 2]
            for j, backward in enumerate(("", "-backward"))
            for i, shape in enumerate(shapes)
        ]

    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]:
        problem = case.problem
        given = dict(zip(problem.slots, inputs, strict=False))
        x, weight, addend = given["x"], given["weight"], given.get("addend")
        if problem.backward:
            return expected_backward(
                problem.dtype, given["grad"], x, weight, addend, eps=EPS, centred=problem.centred
            )
        return expected_forward(
            problem.dtype, x, weight, given.get("bias"), addend, eps=EPS, centred=problem.centred
        )


OP = LayerNormOp()
