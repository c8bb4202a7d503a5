"""A million calls on changing shapes, with the process's memory along the way. Linux only.

It exits with 1 if the host's or the GPU's memory still grows once the bounded tables are full.
"""

import argparse
import gc
import importlib
import os
import random
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tables import header, row

import isaac_py as isaac
from isaac_py.runtime.devices import driver_for, find_device

LONGEST, MOST_REPEATS, STAGES = 300, 24, 5
SLACK_MB = 8

CALLS: list[Callable[[Any, Any], Any]] = [
    lambda a, b: isaac.matmul(a, b),
    lambda a, b: isaac.gemm(b.T, a.T, bias=a[:, 0], activation="relu"),
    lambda a, b: isaac.xnor_matmul(a, b),
    lambda a, b: isaac.layer_norm(a, a[0]),
    lambda a, b: isaac.sum(a, axis=0),
    lambda a, b: isaac.argmax(b, axis=1),
    lambda a, b: isaac.elementwise("alpha * x + y", alpha=2.0, x=a, y=a),
]


def host_mb() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def gpu_mb(cupy: Any) -> float:
    """This process's own, whatever else runs there."""
    cupy.cuda.Device().synchronize()
    cupy.get_default_memory_pool().free_all_blocks()
    query = "nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
    rows = (line.split(",") for line in subprocess.check_output(query, text=True).splitlines())
    return {int(pid): float(used) for pid, used in rows}[os.getpid()] * 2**20 / 1e6


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", choices=["cupy", "numpy"], default="cupy")
    parser.add_argument("--calls", type=int, default=1_000_000)
    arguments = parser.parse_args()
    xp, on_gpu = importlib.import_module(arguments.library), arguments.library == "cupy"
    loaded = driver_for(find_device("cuda" if on_gpu else "cpu")).loaded
    rng, pool = random.Random(0), xp.sin(xp.arange(LONGEST**2, dtype="float32"))
    calls, shapes, readings = 0, 0, []
    header("Calls", "Changes of shape", "Kernels loaded", "Host, MB", *["GPU, MB"] * on_gpu)
    for stage in range(1, STAGES + 1):
        while calls < arguments.calls * stage // STAGES:
            m, n, k = (rng.randint(2, LONGEST) for _ in range(3))
            a, b = pool[: m * k].reshape(m, k), pool[: k * n].reshape(k, n)
            call, repeats = rng.choice(CALLS), rng.randint(1, MOST_REPEATS)
            for _ in range(repeats):
                call(a, b)
            calls, shapes = calls + repeats, shapes + 1
        readings.append([host_mb(), *([gpu_mb(xp)] if on_gpu else [])])
        row(f"{calls:,}", f"{shapes:,}", len(loaded), *(f"{each:.0f}" for each in readings[-1]))
    pairs = zip(readings[1], readings[-1], strict=True)
    return int(any(last > early + SLACK_MB for early, last in pairs))


if __name__ == "__main__":
    sys.exit(main())
