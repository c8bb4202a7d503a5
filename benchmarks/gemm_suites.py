"""GEMM beside cuBLAS on the built-in suites, random shapes and batches, as a Markdown table.

Run as `python benchmarks/gemm_suites.py [RESULTS.json]` on a machine with a GPU and PyTorch.
"""

import json
import math
import random
import sys
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean

from isaac_py.bench.gemm import BENCHMARK
from isaac_py.bench.runner import run_benchmark
from isaac_py.bench.workbench import open_workbench
from isaac_py.ops.gemm.op import LAYOUTS, OP
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.shapes_file import read_shapes


def drawn(count: int, lowest: int, highest: tuple[int, ...], multiple: int = 1) -> list[str]:
    rng = random.Random(2027)

    def size(top: int) -> str:
        value = math.exp(rng.uniform(math.log(lowest), math.log(top + 1)))
        return str(int(value) // multiple * multiple)

    return ["x".join(map(size, highest)) + rng.choice(LAYOUTS) for _ in range(count)]


def main() -> None:
    files = BENCHMARK.suites().items()
    suites = {name: [shape for _, shape in read_shapes(path, OP)] for name, path in files}
    suites |= {
        "random": drawn(120, 1, (8192, 8192, 32768)),
        "batches": drawn(30, 2, (2048, 256, 256, 256)),
    }
    # torch._int_mm takes only multiples of 8, and is fastest with both operands K-major.
    int8_shapes = [shape[:-2] + "nt" for shape in drawn(30, 24, (8192, 8192, 32768), 8)]
    int8_suites = {"random, nt": int8_shapes, "random": drawn(30, 24, (8192, 8192, 32768), 8)}
    bench, records = open_workbench(find_device("cuda"), "torch"), []
    print("| dtype | shapes | geometric mean | below 0.85× | lowest |\n" + "| --- " * 5 + "|")
    for dtype in OP.dtypes:
        for name, shapes in (int8_suites if dtype == "int8" else suites).items():
            ratios = []
            for shape in shapes:
                try:
                    result = run_benchmark(BENCHMARK, bench, shape, dtype)
                except RuntimeError as error:
                    if "CUBLAS_STATUS_NOT_SUPPORTED" not in str(error):
                        raise
                    continue  # an int8 layout that the peer lacks
                records.append({"suite": name, **asdict(result)})
                ratios.append((result.ratios["cuBLAS"], shape))
            mean, (lowest, where) = geometric_mean(ratio for ratio, _ in ratios), min(ratios)
            slow = f"{sum(ratio < 0.85 for ratio, _ in ratios)} of {len(ratios)}"
            print(f"| {dtype} | {name} | {mean:.2f}× | {slow} | {lowest:.2f}× at {where} |")
            for path in sys.argv[1:]:
                Path(path).write_text(json.dumps(records))


if __name__ == "__main__":
    main()
