"""GEMM beside cuBLAS on the built-in suites, random shapes and batches, as Markdown tables.

Needs a GPU, PyTorch and CuPy. Run `isaac warm --op gemm` first, or it spends minutes compiling.
"""

import argparse
import json
import math
import random
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from tables import header, row, times

from isaac_py.bench.gemm import BENCHMARK
from isaac_py.bench.runner import Result, run_benchmark
from isaac_py.bench.workbench import Workbench, open_workbench
from isaac_py.ops.gemm.op import LAYOUTS, OP
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.shapes_file import read_shapes

SQUARES = {"4096x4096x4096": "4096³", "8192x8192x8192": "8192³"}
UNALIGNED = "4096x50257x768", "4095x4097x4093"
COLUMNS = ["`gemm_isaac`", "`gemm_deepbench`", "`gemm_models`", "Random", "Batches"]
COLUMNS += ["Batches, CuPy", *SQUARES.values()]
SLOW = 0.85


def drawn(count: int, lowest: int, highest: tuple[int, ...], multiple: int = 1) -> list[str]:
    rng = random.Random(2027)

    def size(top: int) -> str:
        value = math.exp(rng.uniform(math.log(lowest), math.log(top + 1)))
        return str(int(value) // multiple * multiple)

    return ["x".join(map(size, highest)) + rng.choice(LAYOUTS) for _ in range(count)]


def shape_sets(dtype: str) -> dict[str, list[str]]:
    if dtype == "int8":
        # torch._int_mm takes only multiples of 8, and is fastest with both operands K-major.
        shapes = drawn(30, 24, (8192, 8192, 32768), 8)
        return {"random, K-major": [each[:-2] + "nt" for each in shapes], "random": shapes}
    files = BENCHMARK.suites().items()
    suites = {f"`{name}`": [shape for _, shape in read_shapes(path, OP)] for name, path in files}
    batches = drawn(30, 2, (2048, 256, 256, 256))
    through_cupy = {"Batches, CuPy": batches} if dtype != "bfloat16" else {}
    random_ones = drawn(120, 1, (8192, 8192, 32768))
    return {**suites, "Random": random_ones, "Batches": batches, **through_cupy}


def measure(bench: Workbench, shapes: list[str], dtype: str) -> Iterator[Result]:
    for shape in shapes:
        try:
            yield run_benchmark(BENCHMARK, bench, shape, dtype)
        except RuntimeError as error:
            if "CUBLAS_STATUS_NOT_SUPPORTED" not in str(error):  # an int8 layout that it lacks
                raise


def report(ratios: dict[str, dict[str, list[tuple[str, float]]]]) -> None:
    """Each shape and its ratio, by dtype and set."""
    others, slow = [], []
    header("dtype", *COLUMNS)
    for dtype, sets in ratios.items():
        cells = {name: times(geometric_mean(r for _, r in each)) for name, each in sets.items()}
        cases = [each for name in sets if "CuPy" not in name for each in sets[name]]
        for shape, ratio in cases:
            if shape[:-2] in SQUARES:
                cells[SQUARES[shape[:-2]]] = times(ratio)
            elif shape[:-2] in UNALIGNED and dtype == "float16":
                others.append((f"float16, {shape}", times(ratio)))
        if dtype == "int8":
            others += [(f"int8, {name}", cell) for name, cell in cells.items()]
        else:
            row(dtype, *(cells.get(name, "") for name in COLUMNS))
        listed = "; ".join(f"{times(ratio)} at {shape}" for shape, ratio in cases if ratio < SLOW)
        slow.append((dtype, len(cases), listed or "None"))
    for columns, rows in (("Case", "Ratio"), others), (("dtype", "Cases", f"Below {SLOW}×"), slow):
        header(*columns)
        for each in rows:
            row(*each)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", action="append", choices=OP.dtypes)
    parser.add_argument("--json", type=Path, help="where to keep every case")
    arguments = parser.parse_args()
    benches = {name: open_workbench(find_device("cuda"), name) for name in ("torch", "cupy")}
    records, ratios = [], {dtype: {} for dtype in arguments.dtype or OP.dtypes}
    for dtype, by_set in ratios.items():
        for name, shapes in shape_sets(dtype).items():
            results = list(measure(benches["cupy" if "CuPy" in name else "torch"], shapes, dtype))
            by_set[name] = [(result.shape, result.ratios["cuBLAS"]) for result in results]
            records += [{"suite": name, **asdict(result)} for result in results]
            if arguments.json:
                arguments.json.write_text(json.dumps(records))
    report(ratios)


if __name__ == "__main__":
    main()
