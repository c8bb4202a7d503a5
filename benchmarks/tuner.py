"""The tuner's own figures. Run as `python benchmarks/tuner.py PART [OPTIONS]`.

choose     host time to pick a kernel for a new shape, with each H100 model; needs no device
full       a whole tune from an empty cache: its duration, and its largest process
transfer   the pick of the nearest shipped model, then that of a 60 s tune from an empty cache

OPTIONS, such as --op gemm --dtype float16, go to `isaac tune` and `isaac evaluate`.
"""

import argparse
import itertools
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from isaac_py.core.device import Device
from isaac_py.core.paths import SHIPPED_MODELS
from isaac_py.ops import find_op
from isaac_py.predictor.model import Model
from isaac_py.tuning.sampling import sample_shapes
from isaac_py.tuning.tasks import Job

H100 = Device("cuda", 0, "NVIDIA H100 80GB HBM3", "gpu", 132, 232448, 50 << 20, arch=90)
SHAPES = 2000


def choose() -> None:
    for path in sorted(SHIPPED_MODELS.glob("h100/*.npz")):
        name, _, dtype = path.stem.rpartition("-")
        job = Job(find_op(name), H100, dtype)
        model, times = Model.load(path, *job, "shipped"), []
        shapes = itertools.islice(sample_shapes(job, False, [3]), SHAPES)
        for problem in [job.op.case(shape, dtype).problem for shape in shapes]:
            start = time.perf_counter()
            model.choose(problem)
            times.append(1e6 * (time.perf_counter() - start))
        median, high = statistics.median(times), statistics.quantiles(times, n=10)[-1]
        kernels = f"{len(model.kernels)} kernels"
        print(f"{job!s:<22} {kernels:>11} {median:6.1f} µs (90th percentile {high:.1f})")


def isaac(home: str, *arguments: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "isaac_py", *arguments, "--json"]
    environment = os.environ | {"ISAAC_HOME": home, "CUDA_CACHE_DISABLE": "1"}
    return json.loads(subprocess.check_output(command, env=environment))


def full(home: str, options: list[str]) -> None:
    start = time.monotonic()
    models = isaac(home, "tune", *options)
    seconds = time.monotonic() - start
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # in KB, on Linux
    for each in models:
        print(
            f"{each['op']} {each['dtype']}: {each['kernels_timed']} kernels, {each['shapes']} "
            f"shapes, {each['share_of_best']:.3f} of the best timed"
        )
    print(f"{len(models)} models in {seconds:.0f} s; largest process {largest / 2**20:.2f} GB")


def transfer(home: str, options: list[str], budget: str, count: str) -> None:
    """The tune comes first, so that it finds nothing compiled. Both meet the same shapes."""
    isaac(home, "tune", "--budget", budget, *options)
    models, aside = Path(home, "models"), Path(home, "models-aside")
    for label, move in (("untouched", (models, aside)), (f"after {budget}", (aside, models))):
        shutil.move(*move)
        for each in isaac(home, "evaluate", "--count", count, *options):
            figures = f"{each['geomean']:.3f}, 5th percentile {each['p5']:.3f}"
            print(f"{each['op']} {each['dtype']}, {label}: {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=["choose", "full", "transfer"])
    parser.add_argument("--budget", help="of the tune")
    parser.add_argument("--count", default="100", help="shapes to evaluate on")
    parser.add_argument("--keep", type=Path, help="a folder to copy models and timings into")
    arguments, options = parser.parse_known_args()
    if arguments.part == "choose":
        return choose()
    with tempfile.TemporaryDirectory() as home:
        if arguments.part == "full":
            full(home, options + ["--budget", arguments.budget] * bool(arguments.budget))
        else:
            transfer(home, options, arguments.budget or "60s", arguments.count)
        for folder in ("models", "timings") if arguments.keep else ():
            shutil.copytree(Path(home, folder), arguments.keep / folder, dirs_exist_ok=True)


if __name__ == "__main__":
    main()
