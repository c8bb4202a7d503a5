"""XNOR beside cuBLAS and cuDNN, and packing beside the memory's bandwidth, as Markdown tables.

Run as `python benchmarks/xnor_suites.py [PART ...]` on a machine with a GPU and PyTorch.
"""

import argparse
import math
import runpy
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tables import header, row, times

import isaac_py as isaac
from isaac_py.bench.runner import OURS, run_benchmark
from isaac_py.bench.workbench import Workbench, open_workbench
from isaac_py.bench.xnor import BENCHMARK
from isaac_py.core.ceilings import ceilings
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.op import log_uniform
from isaac_py.core.operand import Operand, round_up
from isaac_py.ops.xnor.op import OP
from isaac_py.ops.xnor.packing import words_shape
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.shapes_file import read_shapes

RANDOM_SHAPES = 60
COOLING_S = 0.5
# Channels, side, filters and stride.
RESNET_18 = (
    *((64, 56, 64, 1), (64, 56, 128, 2), (128, 28, 128, 1), (128, 28, 256, 2)),
    *((256, 14, 256, 1), (256, 14, 512, 2), (512, 7, 512, 1)),
)
PACKINGS = (
    *(((8192, 16384), axis) for axis in (1, 0)),
    *(((8191, 16381), axis) for axis in (1, 0)),
    ((130_000, 1001), 1),
    *((shape, 1) for shape in ((128, 256, 55, 55), (256, 64, 56, 56))),
)


def compare(bench: Workbench, title: str, shapes: Sequence[str]) -> None:
    """Packed operands against the fastest peer."""
    results = [run_benchmark(BENCHMARK, bench, shape, "int1") for shape in shapes]
    ratios = [(min(each.ratios.values()), each.shape) for each in results]
    mean, (lowest, where) = statistics.geometric_mean(each for each, _ in ratios), min(ratios)
    if len(results) > 1:
        row(title, "", times(mean), f"{times(lowest)} at {where}")
    else:
        row(title, speed(results[0].device_us[OURS], shapes[0]), times(mean), "")


def speed(us: float, shape: str) -> str:
    return f"{us:.1f} µs, {OP.case(shape, 'int1').problem.flops / us / 1e6:,.0f} TOP/s"


def microseconds(
    bench: Workbench, operand: Operand, *functions: Callable[[Any], Any]
) -> list[float]:
    """Each function's device time, on arrays that rotate through several times the cache."""
    arrays = bench.random(operand, 3 * bench.device.cache_bytes // operand.span()[1] + 2)
    calls = [[partial(function, each) for each in arrays * 8] for function in functions]
    for each in calls:
        each[0]()
    replays = [bench.record(each) for each in calls]
    rounds = [[replay() for replay in replays] for _ in range(5)]
    return [statistics.median(each) / len(calls[0]) for each in zip(*rounds, strict=True)]


def suite(bench: Workbench) -> None:
    shapes = [shape for _, shape in read_shapes(BENCHMARK.suites()["xnor"], OP)]
    compare(bench, "The `xnor` suite", shapes)
    compare(bench, "8192³", ["8192x8192x8192"])
    compare(bench, "10000×10×4096", ["10000x10x4096"])


def packed(bench: Workbench) -> None:
    compare(bench, "8192³, packed result", [shape := "8192x8192x8192:packed"])
    # A peer's power draw lowers the clock for whatever runs between its rounds.
    case = OP.case(shape, "int1")
    sets = BENCHMARK.arguments(case, bench, 8)
    ours = BENCHMARK.contenders(case, bench)[OURS]
    replay = bench.record([partial(ours, *each) for each in sets * 2])
    time.sleep(COOLING_S)
    us = statistics.median(replay() for _ in range(9)) / (2 * len(sets))
    row("The same, with no peer between its rounds", speed(us, shape), "", "")


def random(bench: Workbench) -> None:
    rng = np.random.default_rng(2027)
    sizes = (
        [log_uniform(rng, 1, top) for top in (16384, 8192, 32768)] for _ in range(RANDOM_SHAPES)
    )
    compare(bench, f"{RANDOM_SHAPES} random shapes", ["x".join(map(str, each)) for each in sizes])


def resnet(bench: Workbench) -> None:
    shapes = [f"64x{c}x{side}x{side}o{o}k3s{s}p1:packed" for c, side, o, s in RESNET_18]
    compare(bench, "ResNet-18's 3×3 convolutions", shapes)


def unpacked(bench: Workbench, m: int = 10_000, n: int = 10, k: int = 4096) -> None:
    """A arrives as float16. The peer gets the faster of N as it is and N padded."""
    (weights,) = bench.random(Operand.dense("float16", (round_up(n, 8), k)), 1)
    ours = partial(isaac.xnor_matmul, b=isaac.pack_signs(weights[:n]).T)
    peers = [partial(bench.xp.matmul, other=each.T) for each in (weights, weights[:n])]
    our_us, *peer_us = microseconds(bench, Operand.dense("float16", (m, k)), ours, *peers)
    row(f"{m}×{n}×{k} from float16", f"{our_us:.1f} µs", times(min(peer_us) / our_us), "")


def packing(bench: Workbench) -> None:
    """The bytes read and written, as a share of the bandwidth that devices.yaml lists."""
    dtypes = "int8", "float16", "float32"
    header("`pack_signs` of", "Axis", *dtypes)
    for shape, axis in PACKINGS:
        shares = []
        for dtype in dtypes:
            pack = partial(isaac.pack_signs, axis=axis)
            (us,) = microseconds(bench, Operand.dense(dtype, shape), pack)
            nbytes = math.prod(shape) * ITEMSIZE[dtype] + 4 * math.prod(words_shape(shape, axis))
            shares.append(f"{nbytes / us / ceilings(bench.device).bytes_per_us:.0%}")
        row("×".join(map(str, shape)), axis, *shares)


def mlp(bench: Workbench) -> None:
    example = runpy.run_path(str(Path(__file__).parent.parent / "examples" / "binary_mlp.py"))
    ours, theirs = example["time_large_network"](bench, 10_000, 4096)
    row("784-4096-4096-4096-10 network", f"{ours:.0f} µs", times(theirs / ours), "")


PARTS = {part.__name__: part for part in (suite, packed, unpacked, random, resnet, mlp, packing)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
    names = parser.parse_args().parts or PARTS
    if unknown := set(names) - PARTS.keys():
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    bench = open_workbench(find_device("cuda"), "torch")
    if set(names) - {"packing"}:
        header("Case", "Ours", "Ratio", "Lowest")
    for name in filter(names.__contains__, PARTS):
        PARTS[name](bench)


if __name__ == "__main__":
    main()
