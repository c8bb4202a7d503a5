"""GEMM beside cuBLAS on the built-in suites, random shapes and batches, as a Markdown table.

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

from isaac_py.bench.gemm import BENCHMARK
from isaac_py.bench.runner import Result, run_benchmark
from isaac_py.bench.workbench import Workbench, open_workbench
from isaac_py.ops.gemm.op import LAYOUTS, OP
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.shapes_file import read_shapes

SINGLED_OUT = "4096x4096x4096", "8192x8192x8192", "4096x50257x768", "4095x4097x4093"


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
        return {"random, nt": [shape[:-2] + "nt" for shape in shapes], "random": shapes}
    files = BENCHMARK.suites().items()
    suites = {name: [shape for _, shape in read_shapes(path, OP)] for name, path in files}
    return {
        "random": drawn(120, 1, (8192, 8192, 32768)),
        "batches": drawn(30, 2, (2048, 256, 256, 256)),
        **dict(sorted(suites.items(), key=lambda item: len(item[1]))),
    }


def measure(bench: Workbench, shapes: list[str], dtype: str) -> Iterator[Result]:
    for shape in shapes:
        try:
            yield run_benchmark(BENCHMARK, bench, shape, dtype)
        except RuntimeError as error:
            if "CUBLAS_STATUS_NOT_SUPPORTED" not in str(error):  # an int8 layout that it lacks
                raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dtype", action="append", choices=OP.dtypes)
    parser.add_argument("--json", type=Path, help="where to keep every case")
    arguments = parser.parse_args()
    benches = {name: open_workbench(find_device("cuda"), name) for name in ("torch", "cupy")}
    records = []
    print("| dtype | shapes | geometric mean | below 0.85× | lowest |\n" + "| --- " * 5 + "|")
    for dtype in arguments.dtype or OP.dtypes:
        runs = [(name, "torch", shapes) for name, shapes in shape_sets(dtype).items()]
        if dtype in ("float16", "float32", "float64"):
            runs.append(("batches through CuPy", "cupy", shape_sets(dtype)["batches"]))
        for name, library, shapes in runs:
            results = list(measure(benches[library], shapes, dtype))
            ratios = [(result.ratios["cuBLAS"], result.shape) for result in results]
            mean, (lowest, where) = geometric_mean(ratio for ratio, _ in ratios), min(ratios)
            slow = f"{sum(ratio < 0.85 for ratio, _ in ratios)} of {len(ratios)}"
            print(f"| {dtype} | {name} | {mean:.2f}× | {slow} | {lowest:.2f}× at {where} |")
            for ratio, shape in ratios:
                if shape[:-2] in SINGLED_OUT:
                    print(f"| {dtype} | {shape} | {ratio:.2f}× | | |")
            records += [{"suite": name, **asdict(result)} for result in results]
            if arguments.json:
                arguments.json.write_text(json.dumps(records))


if __name__ == "__main__":
    main()
