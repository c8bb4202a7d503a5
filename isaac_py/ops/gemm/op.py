"""GEMM for the tuner: its families, its shapes and its reference."""

import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.dtypes import FLOATS, ITEMSIZE
from isaac_py.core.op import Case, Expected, Op, log_uniform
from isaac_py.core.operand import Operand, round_up
from isaac_py.ops.gemm.cpu import Cpu, CpuStreamed
from isaac_py.ops.gemm.cpu_direct import CpuDirect
from isaac_py.ops.gemm.cpu_skinny import CpuSkinny
from isaac_py.ops.gemm.direct import Direct
from isaac_py.ops.gemm.dmma import Dmma
from isaac_py.ops.gemm.mma import Mma
from isaac_py.ops.gemm.problem import result_dtype
from isaac_py.ops.gemm.quads import Quads
from isaac_py.ops.gemm.reference import expected_gemm
from isaac_py.ops.gemm.shapes import as_gemm
from isaac_py.ops.gemm.tiled import Tiled
from isaac_py.ops.gemm.wgmma import Wgmma
from isaac_py.ops.gemm.wgmma_split import WgmmaSplit

LAYOUTS = ("nn", "nt", "tn", "tt")
_SHAPE = r"(?:(\d{1,12})x)?(\d{1,12})x(\d{1,12})x(\d{1,12})([nt]{2})?"
# Sampled problems stay below about a millisecond on a GPU, and twenty on a CPU.
_MAX_WORK_US = {"gpu": 600.0, "cpu": 20_000.0}
_MAX_SAMPLE_BYTES = {"gpu": 600e6, "cpu": 100e6}


def _stored(dtype: str, batch: tuple[int, ...], rows: int, cols: int, order: str) -> Operand:
    if order == "n":
        return Operand.dense(dtype, (*batch, rows, cols))
    *outer, col, row = Operand.dense(dtype, (*batch, cols, rows)).strides
    return Operand(dtype, (*batch, rows, cols), (*outer, row, col))


class GemmOp(Op):
    name = "gemm"
    dtypes = (*FLOATS, "int8")
    families = (
        Tiled,
        Quads,
        Cpu,
        CpuStreamed,
        CpuDirect,
        CpuSkinny,
        Direct,
        Mma,
        Wgmma,
        WgmmaSplit,
        Dmma,
    )
    shape_columns = ("m", "n", "k")

    def case(self, shape: str, dtype: str, fused: bool = False) -> Case:
        match = re.fullmatch(_SHAPE, shape.strip().lower().replace("×", "x"))
        sizes = [int(size) for size in match.groups()[:4] if size] if match else [0]
        if not match or 0 in sizes:
            raise ValueError(
                f"{shape!r} is not a gemm shape; write MxNxK in positive numbers, with an optional "
                "batch and layout, as in 512x64x300 or 8x512x64x300nt"
            )
        *batch, m, n, k = sizes
        layout = match[5] or "nn"
        out = Operand.dense(result_dtype(dtype), (*batch, m, n))
        inputs = [_stored(dtype, tuple(batch), m, k, layout[0])]
        inputs.append(_stored(dtype, tuple(batch), k, n, layout[1]))
        if fused:
            inputs += [out, out._replace(strides=(0,) * (len(batch) + 1) + (1,))]
        arrays = list(enumerate(inputs))
        arrays.insert(2, (len(inputs), out))
        problem = as_gemm(arrays, fused, "relu" if fused else None)
        return Case(problem, tuple(inputs), (out,), (2.0, -1.0) if fused else (1.0, 0.0))

    def shape_from_row(self, row: Mapping[str, str]) -> str:
        sizes = [row[column] for column in ("batch", "m", "n", "k") if row.get(column)]
        if (layout := row.get("layout", "")) not in ("", *LAYOUTS):  # digits would lengthen K
            raise ValueError(f"layout is {layout!r}; choose from {', '.join(LAYOUTS)}")
        return "x".join(sizes) + layout

    def sample(self, rng: "np.random.Generator", device: Device, dtype: str, narrow: bool) -> str:
        peak = ceilings(device).peak(dtype)
        while True:
            # Pure log-uniform sizes are mostly tiny, so some draws start higher.
            low = (
                [int(rng.choice([1, 1, 16, 256])) for _ in range(3)]
                if rng.random() < 0.7
                else [256] * 3
            )
            m, n = (log_uniform(rng, low[i], 65536 if rng.random() < 0.2 else 8192) for i in (0, 1))
            k = log_uniform(rng, low[2], 1 << 20 if rng.random() < 0.1 else 32768)
            batch = log_uniform(rng, 2, 65536) if rng.random() < 0.12 else 1
            if batch > 1:
                m, n, k = (log_uniform(rng, 1, 1024) for _ in range(3))
            elif rng.random() < 0.02:
                m = log_uniform(rng, 65536, 1 << 22)
                n, k = log_uniform(rng, 1, 32), log_uniform(rng, 1, 32)
            if rng.random() < 0.6:
                multiple = int(rng.choice([8, 16, 64, 128]))
                m, n, k = (
                    size
                    if size < 8 or rng.random() < 0.12
                    else round_up(size, min(multiple, 1 << size.bit_length()))
                    for size in (m, n, k)
                )
            nbytes = batch * (m * k + k * n + m * n) * ITEMSIZE[dtype]
            work_us = 2 * batch * m * n * k / peak
            if work_us <= _MAX_WORK_US[device.kind] and nbytes <= _MAX_SAMPLE_BYTES[device.kind]:
                if narrow and 1 in (m, n, k):
                    continue  # a vector takes whichever layout suits it
                layout = "nn" if narrow else rng.choice(LAYOUTS)
                return f"{f'{batch}x' if batch > 1 else ''}{m}x{n}x{k}{layout}"

    @cache  # noqa: B019 - there is one instance
    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        # Ragged; aligned with partial tiles; split in a cluster; split through scratch memory.
        shapes = ["2x149x139x75", "272x304x112", "48x80x656", "19x23x4099"]
        cases = [
            self.case(shape + layout, dtype, fused=(i + j) % 4 == 3)
            for i, layout in enumerate(LAYOUTS[:1] if narrow else LAYOUTS)
            for j, shape in enumerate(shapes)
        ]
        # So many shares are added in another way.
        return cases if narrow else [*cases, self.case("2x3x40000nn", dtype)]

    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]:
        a, b, *added = inputs
        c, bias = added or (None, None)
        alpha, beta = case.scalars
        dtype, activation = case.problem.dtype, case.problem.activation
        return [
            expected_gemm(dtype, a, b, c, alpha=alpha, beta=beta, bias=bias, activation=activation)
        ]


OP = GemmOp()
