"""The tuner's own figures. Run as `python benchmarks/tuner.py PART [OPTIONS]`.

choose     host time to pick a kernel for a new shape, with each H100 model; needs no device
picks      the share of the exhaustive best that the models in use reach, on fresh shapes
full       a whole tune from an empty cache: its duration, and its largest process
transfer   the pick of the H100's models on another GPU, then after a 60 s tune from an empty cache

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

from tables import header, row

from isaac_py.core.device import Device
from isaac_py.core.paths import SHIPPED_MODELS
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.predictor.model import Model
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.sampling import sample_shapes
from isaac_py.tuning.tasks import Job

H100 = Device("cuda", 0, "NVIDIA H100 80GB HBM3", "gpu", 132, 232448, 50 << 20, arch=90)
SHAPES = 2000


def choose() -> None:
    medians: dict[str, dict[str, float]] = {name: {} for name in OP_NAMES}
    for path in sorted(SHIPPED_MODELS.glob("h100/*.npz")):
        name, _, dtype = path.stem.rpartition("-")
        job = Job(find_op(name), H100, dtype)
        model, times = Model.load(path, *job, "shipped"), []
        shapes = itertools.islice(sample_shapes(job, False, [3]), SHAPES)
        for problem in [job.op.case(shape, dtype).problem for shape in shapes]:
            start = time.perf_counter()
            model.choose(problem)
            times.append(1e6 * (time.perf_counter() - start))
        medians[name][dtype] = statistics.median(times)
    header("Op", "Median µs to choose for a new shape")
    for name, by_dtype in medians.items():
        row(f"`{name}`", ", ".join(f"{us:.0f} ({dtype})" for dtype, us in by_dtype.items()))


def isaac(*arguments: str) -> list[dict[str, Any]]:
    command = [sys.executable, "-m", "isaac_py", *arguments, "--json"]
    return json.loads(subprocess.check_output(command))


def evaluated(options: list[str], count: str) -> list[dict[str, Any]]:
    return isaac("evaluate", "--count", count, "--seed", "1", *options)


def picks(options: list[str], count: str) -> None:
    shares = {"geomean": "Geometric mean", "p5": "5th percentile", "worst": "Worst"}
    shares |= {"nearest_shape": "Nearest tuned shape", "fixed_kernel": "One kernel for all"}
    header("Op", "dtype", "Shapes", "Kernels", *shares.values())
    jobs = ((name, dtype) for name in OP_NAMES[::-1] for dtype in ("float32", "float16", "int1"))
    usual = [["--op", op, "--dtype", dtype] for op, dtype in jobs if dtype in find_op(op).dtypes]
    for job in [options] if options else usual:
        for each in evaluated(job, count):
            figures = (f"{each[name]:.3f}" if each[name] else "" for name in shares)
            row(f"`{each['op']}`", each["dtype"], each["shapes"], each["kernels"], *figures)


def full(options: list[str]) -> None:
    start = time.monotonic()
    models = isaac("tune", *options)
    seconds = time.monotonic() - start
    largest = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss  # in KB, on Linux
    header("Models", "Kernels compared", "Shapes timed", "Duration", "Largest process")
    counts = (f"{sum(each[name] for each in models):,}" for name in ("kernels_timed", "shapes"))
    row(len(models), *counts, f"{seconds:.0f} s", f"{largest * 1024 / 1e9:.1f} GB")


def transfer(home: Path, options: list[str], budget: str, count: str) -> None:
    """The tune comes first, so that it finds nothing compiled. Both meet the same shapes."""
    # As the user's own, the H100's models come before those shipped for this device.
    models, untouched = home / "models" / find_device(None).key, SHIPPED_MODELS / "h100"
    shutil.copytree(untouched, models)
    isaac("tune", "--budget", budget, *options)
    tuned = shutil.move(models, home / "tuned")
    header("Op", "dtype", "Model", "Geometric mean", "5th percentile")
    for label, source in ("Untouched", untouched), (f"After {budget}", tuned):
        shutil.copytree(source, models, dirs_exist_ok=True)
        for each in evaluated(options, count):
            figures = f"{each['geomean']:.3f}", f"{each['p5']:.3f}"
            row(f"`{each['op']}`", each["dtype"], label, *figures)


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__, allow_abbrev=False)
    parser.add_argument("part", choices=["choose", "picks", "full", "transfer"])
    parser.add_argument("--budget", help="of the tune")
    parser.add_argument("--count", default="100", help="shapes to evaluate on")
    parser.add_argument("--keep", type=Path, help="a new folder, to be the tune's ISAAC_HOME")
    arguments, options = parser.parse_known_args()
    if arguments.part == "choose":
        return choose()
    if arguments.part == "picks":
        return picks(options, arguments.count)
    with tempfile.TemporaryDirectory() as temporary:
        (home := arguments.keep or Path(temporary, "home")).mkdir()
        os.environ.update(ISAAC_HOME=str(home), CUDA_CACHE_DISABLE="1")
        if arguments.part == "full":
            full(options + ["--budget", arguments.budget] * bool(arguments.budget))
        else:
            transfer(home, options, arguments.budget or "60s", arguments.count)


if __name__ == "__main__":
    main()
