"""XNOR for the tuner: its families, its shapes and its reference."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.op import Case, Expected, Op, log_uniform
from isaac_py.core.operand import Operand, round_up
from isaac_py.ops.xnor.cpu import Cpu, CpuLookup, CpuSkinny
from isaac_py.ops.xnor.mma import Mma
from isaac_py.ops.xnor.problem import DTYPE, MAX_SIGNS, Output, Threshold, Window, Xnor, words_for
from isaac_py.ops.xnor.reference import correlate, signs_of, words_of
from isaac_py.ops.xnor.skinny import Skinny
from isaac_py.ops.xnor.tiled import Tiled
from isaac_py.ops.xnor.wgmma import Wgmma
from isaac_py.ops.xnor.wgmma_conv import WgmmaConv
from isaac_py.ops.xnor.wgmma_resident import WgmmaResident

_SIZE = r"([1-9]\d{0,9})"
_PRODUCT = rf"{_SIZE}x{_SIZE}x{_SIZE}(?::(int32|int16|packed))?"
_CONV = (
    rf"{_SIZE}x{_SIZE}x{_SIZE}x{_SIZE}o{_SIZE}k{_SIZE}"
    rf"(?:s{_SIZE})?(?:p(\d{{1,4}}))?(?:d{_SIZE})?(?::(int32|packed))?"
)
# Sampled problems stay below a fraction of a millisecond on a GPU, and twenty on a CPU.
_MAX_FLOOR_US = {"gpu": 150.0, "cpu": 10_000.0}


def _case(
    rows: tuple[int, ...], n: int, length: int, kind: str, window: Window | None = None
) -> Case:
    """`rows` is (M,) for a product, and (N,) images for a convolution."""
    image, taps, positions = (*window[:2], window.positions) if window else ((), (), ())
    words, pixels = words_for(length), math.prod(positions)
    inputs = [Operand.dense("int32", (*rows, *image, words))]
    inputs.append(Operand.dense("int32", (n, *taps, words)))
    threshold = Threshold()
    if kind == "packed":
        inputs.append(Operand.dense("int32", (n,)))
        result = Operand.dense("int32", (*rows, *positions, words_for(n)))
        out, threshold = Output(3, kind, words_for(n)), Threshold(2, 1)
    else:
        result = Operand.dense(kind, (*rows, n, *positions))
        out = Output(2, kind, 1, pixels, n * pixels) if window else Output(2, kind, n)
    problem = Xnor(rows[0] * pixels, n, length, 0, 1, out, threshold, window)
    return Case(problem, tuple(inputs), (result,))


class XnorOp(Op):
    name = "xnor"
    dtypes = (DTYPE,)
    families = (Tiled, Cpu, CpuLookup, CpuSkinny, Skinny, Mma, Wgmma, WgmmaResident, WgmmaConv)
    shape_columns = ("m", "n", "k")

    def case(self, shape: str, dtype: str) -> Case:
        text = shape.strip().lower().replace("×", "x")
        if match := re.fullmatch(_PRODUCT, text):
            m, n, k = map(int, match.groups()[:3])
            if k <= (2**15 - 1 if match[4] == "int16" else MAX_SIGNS):
                return _case((m,), n, k, match[4] or "int32")
        elif match := re.fullmatch(_CONV, text):
            images, channels, height, width, filters, taps = map(int, match.groups()[:6])
            stride, padding, dilation = int(match[7] or 1), int(match[8] or 0), int(match[9] or 1)
            pairs = ((each, each) for each in (taps, stride, padding, dilation))
            window = Window((height, width), *pairs)
            if min(window.positions) > 0:
                return _case((images,), filters, channels, match[10] or "int32", window)
        raise ValueError(
            f"{shape!r} is not an xnor shape; write a product as in 512x64x300, 512x64x300:int16 "
            "or 512x64x300:packed, and a convolution as in 8x64x56x56o128k3s2p1:packed"
        )

    def shape_from_row(self, row: Mapping[str, str]) -> str:
        output = f":{row['output']}" if row.get("output") else ""
        return "x".join(row[column] for column in self.shape_columns) + output

    def sample(self, rng: np.random.Generator, device: Device, dtype: str, narrow: bool) -> str:
        def size(low: int, high: int) -> int:
            drawn = log_uniform(rng, low, high)
            return round_up(drawn, 32) if rounded and drawn > 16 else drawn

        while True:
            rounded = rng.random() < 0.6
            kind = (
                "int32" if narrow else rng.choice(["int32", "packed", "int16"], p=[0.5, 0.4, 0.1])
            )
            if kind != "int16" and rng.random() < 0.25:
                kind = "packed" if narrow else kind
                side, taps = int(rng.integers(7, 60)), int(rng.choice([1, 3, 3, 3, 5]))
                images = f"{size(1, 128)}x{size(65 if narrow else 16, 768)}x{side}x{side}"
                shape = f"{images}o{size(16, 768)}k{taps}s{rng.choice([1, 1, 2])}p{taps // 2}"
            else:
                # Pure log-uniform sizes are mostly tiny, so some draws start higher.
                starts = (1024,) if rng.random() < 0.15 else (1, 16, 512)
                m, n = (
                    size(rng.choice(starts), 1 << 20 if rng.random() < 0.12 else 16384)
                    for _ in range(2)
                )
                deep = kind != "int16" and rng.random() < 0.15
                k = size(16384, 1 << 20) if deep else size(int(rng.choice([16, 256, 1024])), 32000)
                shape = f"{m}x{n}x{k}"
            problem = self.case(f"{shape}:{kind}", dtype).problem
            floor_us = ceilings(device).floor_us(DTYPE, problem.flops, problem.nbytes)
            if floor_us <= _MAX_FLOOR_US[device.kind]:
                return f"{shape}:{kind}"

    @cache  # noqa: B019 - there is one instance
    def probes(self, dtype: str, narrow: bool) -> Sequence[Case]:
        # Ragged; aligned with partial tiles; deep enough to split.
        shapes = ["149x139x75", "272x328x2200", "19x13x70001", "2x130x9x7o37k3s2p2d2:packed"]
        if not narrow:
            # Each kind of result, whole and split, for wide tiles and for narrow ones.
            shapes += [f"{each}:int16" for each in ("70x68x300", "70x72x300", "21x7x300")]
            shapes += ["9x7x20000:int16", "21x7x300"]
            shapes += [f"{each}:packed" for each in ("149x299x1100", "37x1x200", "5x1x70001")]
            shapes += ["2x130x9x7o137k3s2p2d2", "3x20x9x7o37k2p1", "2x20x5x5o7k3"]
            shapes += ["1x4100x3x3o5k3p1", "1x4100x3x3o33k3p1:packed", "3x200x6x11o70k3p1:packed"]
            shapes += ["2x20x5x5o7k3p1:packed", "2x64x11x6o33k3p1:packed", "2x130x5x5o7k3:packed"]
        return [self.case(shape, dtype) for shape in shapes]

    def random_inputs(self, case: Case, rng: np.random.Generator) -> list[np.ndarray]:
        problem = case.problem
        lines = [(*operand.shape[:-1], problem.length) for operand in case.inputs[:2]]
        inputs = [words_of(rng.random(shape) < 0.5) for shape in lines]
        spread = math.isqrt(problem.length * problem.taps)
        return inputs + [rng.integers(-spread, spread + 1, problem.n, np.int32)] * problem.packed

    def reference(self, case: Case, inputs: Sequence[np.ndarray]) -> Sequence[Expected]:
        problem = case.problem
        a, b = (signs_of(words, problem.length) for words in inputs[:2])
        dots = correlate(a, b, problem.window) if problem.window else a @ b.T
        result = words_of(dots < inputs[2]) if problem.packed else np.moveaxis(dots, -1, 1)
        return [Expected(result.astype(np.int64))]


OP = XnorOp()
