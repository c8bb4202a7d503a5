"""Whole calls through OpenCL beside the device's other libraries, as Markdown tables.

Run as `python benchmarks/opencl.py [CONTEST ...]`. The default is every contest that suits the
device. Each takes its op's built-in suite, then random shapes. ISAAC_THREADS sets the threads of
every contender.
"""

import argparse
import json
import os
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

# Idle OpenBLAS threads spin for 2**22 cycles: through a run of calls, but not long after it.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")

import numpy as np
from tables import header, row, times

from isaac_py.bench.cpu_peers import restart_if_openblas_is_slow
from isaac_py.bench.runner import OURS, Result, find_benchmark, run_benchmark
from isaac_py.bench.workbench import open_workbench
from isaac_py.core.device import Device
from isaac_py.core.function import FunctionWriter
from isaac_py.core.op import log_uniform
from isaac_py.ops import find_op
from isaac_py.ops.gemm.op import LAYOUTS
from isaac_py.runtime.devices import driver_for, find_device, probe_launcher
from isaac_py.tuning.shapes_file import read_shapes


class Contest(NamedTuple):
    title: str
    op: str
    dtype: str
    suite: str
    library: str = "numpy"
    each_peer: bool = False  # or else the faster of them on each shape


CONTESTS = {
    "gemm": Contest("float32 GEMM", "gemm", "float32", "gemm_isaac"),
    "layer_norm": Contest("Layer norm", "layer_norm", "float32", "layer_norm"),
    "reduce": Contest("Reductions", "reduce", "float32", "reduce"),
    "xnor": Contest("XNOR, packed inputs", "xnor", "int1", "xnor", each_peer=True),
    "gemm64": Contest("float64 GEMM", "gemm", "float64", "gemm_isaac"),
    "clblast": Contest("float32 GEMM", "gemm", "float32", "gemm_isaac", "pyopencl"),
}


def random_shapes(op: str, count: int) -> list[str]:
    """Log-uniform sizes, up to 8 GFLOP and 16 million values an array."""
    rng, shapes = np.random.default_rng(2027), []
    while len(shapes) < count:
        m, n, k = (log_uniform(rng, 1, top) for top in (8192, 8192, 32768))
        rows, width = log_uniform(rng, 1, 1 << 20), log_uniform(rng, 2, 1 << 16)
        if op in ("gemm", "xnor") and m * n * k < 4e9 and max(m * n, m * k, n * k) < 16e6:
            layout = rng.choice(LAYOUTS) if op == "gemm" else ""
            shapes.append(f"{m}x{n}x{k}{layout}")
        elif op == "layer_norm" and rows * width < 16e6:
            shapes.append(f"{rows}x{width}")
        elif op == "reduce" and rows * width < 16e6:
            reduction = rng.choice(["sum", "argmax", "var"])
            shapes.append(f"{reduction}:{rows}x{width}@{rng.integers(2)}")
    return shapes


def launch_us(device: Device, blocks: int) -> float:
    """What the runtime takes to run a kernel that stores one number, and to wait for it."""
    driver = driver_for(device)
    launch, memory = probe_launcher(driver, blocks), driver.allocate(8)
    code = FunctionWriter("")
    values = [code.name(each, "value") for each in (memory.pointer, driver.stream)]
    driver.write_launches(code, [launch], values)
    if not device.host_memory:
        code.add(f"{values[-1]}.finish()")
    run = code.finish()
    return 1e6 * median(timeit.repeat(run, number=100, repeat=30)) / 100


def _foreign_seconds() -> float:
    """The processor time of other processes so far, where Linux tells it."""
    if not os.path.exists("/proc/stat"):
        return 0.0
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - time.process_time()


def undisturbed(measure: Callable[[], Result], patience_s: float) -> Result:
    """Measures again while other processes take time. They slow OpenBLAS far more than us."""
    deadline = time.monotonic() + patience_s
    while True:
        start, before = time.monotonic(), _foreign_seconds()
        result = measure()
        if _foreign_seconds() - before < 0.03 + 0.15 * (time.monotonic() - start):
            return result
        while time.monotonic() < deadline:
            before = _foreign_seconds()
            time.sleep(0.3)
            if _foreign_seconds() - before < 0.04:
                break
        else:
            print(f"{result.shape} was timed beside other work", file=sys.stderr)
            return result


def _span(values: list[float]) -> str:
    return " to ".join(dict.fromkeys(f"{each:.1f}" for each in (min(values), max(values))))


def report(contest: Contest, group: str, results: list[Result], launch: float) -> list[list[str]]:
    """Prints a row for each rival, and returns one for the cases that a launch alone loses."""
    names = list(dict.fromkeys(name for each in results for name in each.call_us if name != OURS))
    lost = []
    for rivals in [[name] for name in names] if contest.each_peer else [names] * bool(names):
        cases = [
            (min(each.call_us[name] for name in rivals), each.call_us[OURS], each.shape)
            for each in results
        ]
        hopeless = [each for each in cases if each[0] <= launch]
        others = [each for each in cases if each[0] > launch] or cases
        whole, rest = (geometric_mean(a / b for a, b, _ in some) for some in (cases, others))
        lowest, where = min((theirs / ours, shape) for theirs, ours, shape in others)
        label = [contest.title, " or ".join(rivals)]
        figures = times(whole), times(rest) if hopeless else "the same"
        row(*label, f"{len(cases)} {group}", *figures, f"{times(lowest)} at `{where}`")
        if hopeless:
            theirs, ours, shapes = map(list, zip(*hopeless, strict=True))
            listed = ", ".join(f"`{shape}`" for shape in shapes)
            lost.append([*label, listed, _span(theirs), f"{launch:.1f}", _span(ours)])
    return lost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contests", nargs="*", metavar="CONTEST", help=", ".join(CONTESTS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random", type=int, default=40, help="how many random shapes")
    parser.add_argument("--every", type=int, default=1, help="thin out long suites to one in this")
    parser.add_argument("--patience", type=float, default=10, help="seconds to wait for quiet")
    parser.add_argument("--json", type=Path, help="write every timing here")
    arguments = parser.parse_args()
    if unknown := set(arguments.contests) - set(CONTESTS):
        parser.error(f"there is no contest {unknown.pop()!r}; choose from {', '.join(CONTESTS)}")
    restart_if_openblas_is_slow()
    device = find_device(arguments.device)
    if device.backend != "opencl":
        parser.error(f"{device.id} is not an OpenCL device; pass --device opencl")
    os.environ["ISAAC_DEVICE"] = device.id
    launch, lost, records = launch_us(device, 1), [], []
    header("Device", "Runtime", "Units", "Launch of one block, µs", "Of one a unit, µs")
    shared = launch_us(device, device.units)
    row(device.name, device.runtime, device.units, f"{launch:.1f}", f"{shared:.1f}")
    header("Op", "Peer", "Shapes", "Speed-up", "Where the peer outlasts a launch", "Lowest there")
    for name in arguments.contests or (CONTESTS if device.kind == "cpu" else ["clblast"]):
        contest = CONTESTS[name]
        op, bench = find_op(contest.op), open_workbench(device, contest.library)
        benchmark = find_benchmark(op)
        suite = [shape for _, shape in read_shapes(benchmark.suites()[contest.suite], op)]
        suite = suite[:: arguments.every if len(suite) > 20 else 1]
        drawn = random_shapes(op.name, arguments.random)
        for group, shapes in (f"of `{contest.suite}`", suite), ("random", drawn):
            runs = (
                partial(run_benchmark, benchmark, bench, each, contest.dtype) for each in shapes
            )
            results = [undisturbed(run, arguments.patience) for run in runs]
            lost += report(contest, group, results, launch)
            records += [{"contest": name, "group": group, **asdict(each)} for each in results]
            if arguments.json:
                arguments.json.write_text(json.dumps(records))
    if lost:
        header("Op", "Peer", "Ends within a launch on", "Peer, µs", "Launch, µs", "Ours, µs")
    for cells in lost:
        row(*cells)


if __name__ == "__main__":
    main()
