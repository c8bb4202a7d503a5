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
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from isaac_py.bench.cpu_peers import restart_if_openblas_is_slow
from isaac_py.bench.runner import OURS, Result, find_benchmark, run_benchmark
from isaac_py.bench.workbench import open_workbench
from isaac_py.core.device import Device
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.op import log_uniform
from isaac_py.ops import find_op
from isaac_py.ops.gemm.op import LAYOUTS
from isaac_py.runtime.cache import bind
from isaac_py.runtime.devices import driver_for, find_device
from isaac_py.tuning.shapes_file import read_shapes


class Contest(NamedTuple):
    op: str
    dtype: str
    suite: str
    library: str = "numpy"
    each_peer: bool = False  # or else the faster of them on each shape


CONTESTS = {
    "gemm": Contest("gemm", "float32", "gemm_isaac"),
    "gemm64": Contest("gemm", "float64", "gemm_isaac"),
    "xnor": Contest("xnor", "int1", "xnor", each_peer=True),
    "layer_norm": Contest("layer_norm", "float32", "layer_norm"),
    "reduce": Contest("reduce", "float32", "reduce"),
    "clblast": Contest("gemm", "float32", "gemm_isaac", "pyopencl"),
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


def launch_us(device: Device) -> float:
    """What the runtime takes to run a kernel that stores one number, and to wait for it."""
    driver = driver_for(device)
    probe = Source("common/probe.cl", Signature(("out",), ("value",)), {})
    (launch,) = bind(Schedule(1, 0, [Launch(probe, 1, 1, (0,), (6,))]), driver)
    memory = driver.allocate(8)

    def run() -> None:
        launch([memory.pointer, driver.stream])
        if not device.host_memory:
            driver.stream.finish()

    return 1e6 * min(timeit.repeat(run, number=100, repeat=10)) / 100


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


def report(label: str, results: list[Result], each_peer: bool, launch: float) -> list[str]:
    """Prints a row for each rival, and returns one for each case that the launch alone loses."""
    names = list(dict.fromkeys(name for each in results for name in each.call_us if name != OURS))
    lost = []
    for rivals in [[name] for name in names] if each_peer else [names] * bool(names):
        cases = [
            (min(each.call_us[name] for name in rivals), each.call_us[OURS], each.shape)
            for each in results
        ]
        ratios = [(theirs / ours, shape, theirs > launch) for theirs, ours, shape in cases]
        winnable = [each for each in ratios if each[2]] or ratios
        means = (geometric_mean(each[0] for each in some) for some in (ratios, winnable))
        lowest, where, _ = min(winnable)
        cells = label, " or ".join(rivals), len(cases), *(f"{mean:.2f}×" for mean in means)
        print("|", " | ".join(map(str, cells)), f"| {lowest:.2f}× at {where} |", flush=True)
        lost += [
            f"| {label} | {shape} | {theirs:.1f} | {launch:.1f} | {ours:.1f} |"
            for theirs, ours, shape in cases
            if theirs <= launch
        ]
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
    launch, lost, records = launch_us(device), [], []
    print(
        f"{device.name}, {device.units} units, {device.runtime}; a launch takes {launch:.1f} µs\n"
    )
    print("| Shapes | Peer | Cases | Geometric mean | Where the peer outlasts a launch | Lowest |")
    print("| --- " * 6 + "|")
    for name in arguments.contests or (CONTESTS if device.kind == "cpu" else ["clblast"]):
        contest = CONTESTS[name]
        op, bench = find_op(contest.op), open_workbench(device, contest.library)
        benchmark = find_benchmark(op)
        suite = [shape for _, shape in read_shapes(benchmark.suites()[contest.suite], op)]
        suite = suite[:: arguments.every if len(suite) > 20 else 1]
        for group, shapes in ("suite", suite), ("random", random_shapes(op.name, arguments.random)):
            runs = (
                partial(run_benchmark, benchmark, bench, each, contest.dtype) for each in shapes
            )
            results = [undisturbed(run, arguments.patience) for run in runs]
            lost += report(f"{name}, {group}", results, contest.each_peer, launch)
            records += [{"contest": name, "group": group, **asdict(each)} for each in results]
            if arguments.json:
                arguments.json.write_text(json.dumps(records))
    if lost:
        print("\n| Shapes | Shape | Peer's call, µs | Launch, µs | Our call, µs |")
        print("| --- " * 5 + "|", *lost, sep="\n")


if __name__ == "__main__":
    main()
