"""Norms, reductions and BLAS-1 beside PyTorch, CuPy and cuBLAS, as Markdown tables.

Run as `python benchmarks/streaming.py` on a machine with an NVIDIA GPU, PyTorch and CuPy.
`--warm` only compiles, on all cores, what a run will need: our kernels, and torch.compile's.
"""

import argparse
import csv
import json
import math
import multiprocessing
import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any, NamedTuple

from tables import header, row, times

from isaac_py.bench.layer_norm import LayerNormBenchmark, torch_forward
from isaac_py.bench.runner import OURS, SUITES, Result, find_benchmark, run_benchmark
from isaac_py.bench.workbench import Workbench, open_workbench
from isaac_py.core.dtypes import ITEMSIZE
from isaac_py.core.op import Case
from isaac_py.ops import find_op
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.cache import binary_for
from isaac_py.runtime.devices import find_device

LARGE_BYTES = 100e6
REDUCTIONS = ("sum", "argmax", "var")
COMPILED = "torch.compile"
TRANSPOSED = "Random, transposed"
TITLES = {"layer_norm": "Norms", "reduce": "Reductions", "elementwise": "Expressions"}


class Group(NamedTuple):
    """One row of the table. Its ratios are to the best of `peers`, by default of all."""

    name: str
    op: str
    dtype: str
    shapes: list[str]
    peers: tuple[str, ...] = ()


class TransposedNorm(LayerNormBenchmark):
    def arguments(self, case: Case, bench: Workbench, copies: int) -> list[Sequence[Any]]:
        sets = super().arguments(case, bench, copies)
        return [(x.view(x.shape[::-1]).T, *others) for x, *others in sets]


def listed(op: str, file: str, name: str = "") -> list[str]:
    with (SUITES / f"{file}.csv").open() as lines:
        rows = [row for row in csv.DictReader(lines) if name in ("", row["name"])]
    return list(map(find_op(op).shape_from_row, rows))


def drawn(count: int, dtype: str, least_bytes: float, widest: float = math.inf) -> list[str]:
    """Matrices of up to 400 MB. Their size and their width are log-uniform."""
    rng, shapes = random.Random(f"{dtype} {least_bytes} {widest}"), []

    def between(low: float, high: float) -> int:
        return int(math.exp(rng.uniform(math.log(low), math.log(high))))

    for _ in range(count):
        elements = between(least_bytes, 400e6) // ITEMSIZE[dtype]
        width = between(2, min(elements / 2, widest))
        shapes.append(f"{elements // width}x{width}")
    return shapes


def reduced(shapes: list[str], names: tuple[str, ...] = REDUCTIONS, form: str = "") -> list[str]:
    """Each reduction and each axis in turn."""
    count = len(names)
    return [f"{names[i % count]}:{each}{form}@{i // count % 2}" for i, each in enumerate(shapes)]


def groups() -> Iterator[Group]:
    norms = {name: listed("layer_norm", "layer_norm", name) for name in ("nd", "grid", "wide")}
    reductions, fused = listed("reduce", "reduce"), listed("reduce", "reduce_fused")
    for dtype in ("float32", "float16", "bfloat16", "float64"):
        # Evenly spaced shapes stand for a suite, except in float32.
        step, count = {"float32": (1, 48), "float16": (3, 24)}.get(dtype, (7, 0))
        some_norms = [*norms["grid"][:: 4 * step + 7], *norms["nd"][:: step + 1], *norms["wide"]]
        rows: list[tuple[Any, ...]] = [("`reduce`", "reduce", reductions[::step])]
        if dtype == "float32":
            rows += [(f"`{name}`", "layer_norm", each) for name, each in norms.items()]
            rows += [
                ("Sample, with `torch.compile`", "layer_norm", some_norms, ("PyTorch", COMPILED)),
                ("`dot`, against cuBLAS", "reduce", fused[:6], ("cuBLAS",)),
                (
                    "`axpy`, against cuBLAS",
                    "elementwise",
                    listed("elementwise", "elementwise"),
                    ("cuBLAS",),
                ),
            ]
        else:
            rows += [("Sample", "layer_norm", some_norms)]
        if count:
            any_size, large = drawn(count, dtype, 4e3), drawn(count // 2, dtype, LARGE_BYTES)
            large_norms = drawn(count // 3, dtype, LARGE_BYTES / 2, 65536)
            rows += [
                ("Sample, backward", "layer_norm", [f"{each}-backward" for each in some_norms]),
                ("Random", "layer_norm", drawn(count // 2, dtype, 4e3, 65536)),
                (TRANSPOSED, "layer_norm", drawn(count // 4, dtype, 4e3, 65536)),
                ("Random, large", "layer_norm", large_norms),
                (
                    "Random, large, backward",
                    "layer_norm",
                    [f"{x}-backward" for x in large_norms[::2]],
                ),
                ("Random", "reduce", reduced(any_size)),
                ("Random, large", "reduce", reduced(large)),
                (TRANSPOSED, "reduce", reduced(any_size[:12], form="t")),
                ("`(a - b)**2`, against PyTorch", "reduce", fused[6:], ("PyTorch",)),
                ("`(a - b)**2`, against CuPy", "reduce", fused[6:], ("CuPy",)),
                ("`axpy`, transposed", "elementwise", [f"{each}t" for each in large[:8]]),
                ("`axpy`, broadcast", "elementwise", [f"bias:{each}" for each in large[:6]]),
            ]
        yield from (Group(name, op, dtype, *rest) for name, op, *rest in rows)


def compile_ours(op_name: str, dtype: str, shape: str) -> None:
    op, device = find_op(op_name), find_device("cuda")
    case = op.case(shape, dtype)
    for launch in case.schedule(*find_model(op, device, dtype).choose(case.problem)[:2]).launches:
        binary_for(launch.source, device)


def compile_inductors(op_name: str, dtype: str, shape: str) -> None:
    """Fills Inductor's and Triton's caches, and launches nothing."""
    import torch
    from torch._inductor.compile_fx import compile_fx

    def backend(graph: Any, examples: list[Any]) -> Callable[..., Any]:
        compile_fx(graph, examples)
        return lambda *arrays: arrays[:1]

    case = find_op(op_name).case(shape, dtype)
    kind = getattr(torch, dtype)
    arrays = [torch.empty(each.shape, dtype=kind, device="cuda") for each in case.inputs]
    torch.compiler.reset()
    torch.compile(torch_forward(case.problem), backend=backend, dynamic=False)(*arrays)


def warm(chosen: list[Group]) -> None:
    cases = [((g.op, g.dtype, shape), g.peers) for g in chosen for shape in g.shapes]
    compiled = [case for case, peers in cases if COMPILED in peers]
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool(multiprocessing.cpu_count() // 2 or 1) as pool:
        pool.starmap(compile_inductors, compiled, 1)
        pool.starmap(compile_ours, [case for case, _ in cases])


def copy_bandwidth(bench: Workbench) -> float:
    """GB/s read and written by the driver's copy of 1 GiB. In a graph, it would be slower."""
    source = bench.xp.rand(1 << 28, device="cuda")
    target = bench.xp.empty_like(source)
    calls = [lambda: target.copy_(source)] * 16
    return float(2 * len(calls) * source.nbytes / min(map(bench.whole_call_us, [calls] * 3)) / 1e3)


def summarise(group: Group, results: list[Result], bandwidth: float) -> None:
    def ratio(result: Result) -> float:
        peers = group.peers or [name for name in result.ratios if name != COMPILED]
        return min(result.ratios[name] for name in peers)

    ratios = list(map(ratio, results))
    large = [each for each in results if each.gb_per_s * each.device_us[OURS] * 1e3 > LARGE_BYTES]
    shares = [each.gb_per_s / bandwidth for each in large]
    of_a_copy = f"{geometric_mean(shares):.0%}, {min(shares):.0%}" if shares else ""
    figures = times(geometric_mean(ratios)), times(min(ratios)), of_a_copy
    row(group.dtype, group.name, len(results), *figures)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--only", default="", help="a pattern for rows, such as 'float32 reduce'")
    parser.add_argument("--json", type=Path, help="a file for every case's times")
    parser.add_argument("--warm", action="store_true")
    arguments = parser.parse_args()
    chosen = [g for g in groups() if re.search(arguments.only, f"{g.dtype} {g.op} {g.name}")]
    if arguments.warm:
        return warm(chosen)
    bench = open_workbench(find_device("cuda"), "torch")
    print(f"\nA copy moves {(bandwidth := copy_bandwidth(bench)):,.0f} GB/s.")
    known: dict[tuple[Any, ...], Result] = {}
    last_op = None
    for group in sorted(chosen, key=lambda each: list(TITLES).index(each.op)):
        if group.op != last_op:
            header("dtype", TITLES[group.op], "Cases", "Ratio", "Lowest", "Share of a copy")
            last_op = group.op
        bench.slow_peers = COMPILED in group.peers
        benchmark = find_benchmark(find_op(group.op))
        if (group.op, group.name) == ("layer_norm", TRANSPOSED):
            benchmark = TransposedNorm()
        keys = [
            (group.op, benchmark, group.dtype, bench.slow_peers, shape) for shape in group.shapes
        ]
        for key in keys:
            if key not in known:
                known[key] = run_benchmark(benchmark, bench, key[-1], group.dtype)
        summarise(group, [known[key] for key in keys], bandwidth)
        if arguments.json:
            records = [{"op": key[0], **asdict(result)} for key, result in known.items()]
            arguments.json.write_text(json.dumps(records))


if __name__ == "__main__":
    main()
