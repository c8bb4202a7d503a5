"""Random problems of every op and dtype against the float64 reference, between guard bands.

Each runs the model's pick, and another of the model's kernels. It exits with 1 if any is wrong.
"""

import argparse
import multiprocessing
import sys
from collections import Counter
from typing import NamedTuple

import numpy as np
from tables import header, row
from threadpoolctl import threadpool_limits

from isaac_py.ops import OP_NAMES, find_op
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.devices import driver_for, find_device
from isaac_py.tuning.verify import Probe

BATCH = 125
# The reference is slow, so a problem that would take it over USUAL_S is kept only so often that
# each size gets the same time.
USUAL_S, LONGEST_S, BYTES_A_S, FLOPS_A_S = 0.004, 3.0, 3e7, 1e10


class Verdict(NamedTuple):
    kernel: str
    nbytes: float
    fault: str | None


def check(name: str, device_name: str | None, seed: int, count: int) -> list[list[Verdict]]:
    threadpool_limits(1)
    op, device, rng = find_op(name), find_device(device_name), np.random.default_rng([4, seed])
    dtype, verdicts = op.dtypes[seed % len(op.dtypes)], []
    model = find_model(op, device, dtype)
    while len(verdicts) < count:
        case = op.case(shape := op.sample(rng, device, dtype, False), dtype)
        seconds = case.problem.nbytes / BYTES_A_S + case.problem.flops / FLOPS_A_S
        if seconds > LONGEST_S or rng.random() > USUAL_S / seconds:
            continue
        inputs = op.random_inputs(case, rng)
        probe = Probe(driver_for(device), case, inputs, op.reference(case, inputs))
        pick, *others = model.rank(case.problem)
        verdicts.append([])
        for kernel, split, _ in [pick, *(others[i] for i in rng.permutation(len(others))[:1])]:
            fault = probe.fault(case.schedule(kernel, split))
            where = fault and f"{name} {dtype} {shape}, {kernel.name}: {fault}"
            verdicts[-1].append(Verdict(f"{dtype} {kernel.name}", case.problem.nbytes, where))
    return verdicts


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device")
    parser.add_argument("--op", action="append", choices=OP_NAMES)
    parser.add_argument("--count", type=int, default=10_000, help="problems for each op")
    parser.add_argument("--processes", type=int, default=multiprocessing.cpu_count())
    arguments = parser.parse_args()
    sizes = Counter(index // BATCH for index in range(arguments.count))
    header("Op", "Problems", "Kernels run", "Largest", "Wrong")
    wrong = 0
    with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
        runs = {
            name: [
                pool.apply_async(check, (name, arguments.device, *each)) for each in sizes.items()
            ]
            for name in arguments.op or OP_NAMES
        }
        for name, batches in runs.items():
            problems = [problem for batch in batches for problem in batch.get()]
            kernels, nbytes, faults = zip(*(v for each in problems for v in each), strict=True)
            for fault in (found := list(filter(None, faults))):
                print(fault, file=sys.stderr)
            largest = f"{max(nbytes) / 1e6:.0f} MB"
            row(f"`{name}`", f"{len(problems):,}", len(set(kernels)), largest, len(found))
            wrong += len(found)
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
