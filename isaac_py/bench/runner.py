"""Checks one case, then times its contenders in turn."""

import importlib
import statistics
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from isaac_py.bench.cpu_peers import match_threads
from isaac_py.bench.roofline import floor_us
from isaac_py.bench.workbench import Call, Workbench
from isaac_py.core.errors import DeviceError
from isaac_py.core.op import Case, Op
from isaac_py.predictor.catalogue import find_model

SUITES = Path(__file__).parent / "suites"
OURS = "isaac"

_CACHE_MULTIPLE = 3
_MAX_CALLS = 100
_ROUND_US = {"gpu": 1500.0, "cpu": 5000.0}
_ROUNDS = 4
_LONG_CALL_US = 300_000.0  # is steady enough to be timed in one round
_IDLE_S, _MAX_IDLE_CHECKS = 0.004, 60


class Benchmark(ABC):
    op: Op
    default_shapes: Sequence[str]
    counts_flops: bool  # whether speed is told in GFLOP/s, or else in GB/s

    @abstractmethod
    def contenders(self, case: Case, bench: Workbench) -> dict[str, Callable[..., Any]]:
        """OURS first, then each peer that is installed. They take one set of `arguments`."""

    def arguments(self, case: Case, bench: Workbench, copies: int) -> list[Sequence[Any]]:
        return list(zip(*(bench.random(each, copies) for each in case.inputs), strict=True))

    @abstractmethod
    def mismatch(
        self, case: Case, bench: Workbench, arguments: Sequence[Any], result: Any
    ) -> str | None:
        """What is wrong with our result, if anything."""

    def suites(self) -> dict[str, Path]:
        return {path.stem: path for path in sorted(SUITES.glob(f"{self.op.name}*.csv"))}


def find_benchmark(op: Op) -> Benchmark:
    benchmark: Benchmark = importlib.import_module(f"isaac_py.bench.{op.name}").BENCHMARK
    return benchmark


@dataclass
class Result:
    shape: str
    dtype: str
    kernel: str
    device_us: dict[str, float]  # by contender
    call_us: dict[str, float]
    floor_us: float
    gflops: float
    gb_per_s: float

    @property
    def ratios(self) -> dict[str, float]:
        """Each peer's device time over ours."""
        return {
            name: us / self.device_us[OURS] for name, us in self.device_us.items() if name != OURS
        }


def await_idle_threads() -> None:
    """A library's threads spin for a while after a call, and would slow whoever came next."""
    for _ in range(_MAX_IDLE_CHECKS):
        before = time.process_time()
        time.sleep(_IDLE_S)
        if time.process_time() - before < _IDLE_S / 8:
            return


def run_benchmark(benchmark: Benchmark, bench: Workbench, shape: str, dtype: str) -> Result:
    op, device = benchmark.op, bench.device
    case = op.case(shape, dtype)
    problem = case.problem
    floor = floor_us(device, op.rate(problem), problem.flops, problem.nbytes)
    copies = int(min(_CACHE_MULTIPLE * device.cache_bytes / problem.nbytes + 1, _MAX_CALLS))
    sets = benchmark.arguments(case, bench, copies)
    contenders = benchmark.contenders(case, bench)
    if device.kind == "cpu":
        match_threads(device)
    if fault := benchmark.mismatch(case, bench, sets[0], contenders[OURS](*sets[0])):
        raise DeviceError(f"wrong result for {dtype} {op.name} {shape}: {fault}")

    count = int(min(max(_ROUND_US[device.kind] / floor, copies), _MAX_CALLS))
    calls: dict[str, list[Call]] = {}
    single_us: dict[str, float] = {}
    for name, function in contenders.items():
        function(*sets[0])
        # A peer that is far from the roofline gets fewer calls.
        once = single_us[name] = bench.whole_call_us([partial(function, *sets[0])])
        affordable = max(1, min(count, int(20 * _ROUND_US[device.kind] / once)))
        calls[name] = [partial(function, *sets[(i + 1) % copies]) for i in range(affordable)]

    def interleave(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
        times: dict[str, list[float]] = {name: [] for name in timers}
        for turn in range(rounds):
            for name in list(timers)[:: -1 if turn % 2 else 1]:
                if turn and single_us[name] > _LONG_CALL_US:
                    times[name].append(single_us[name])
                    continue
                if device.kind == "cpu":
                    await_idle_threads()
                    # Waking a library's own threads would show in a short round.
                    bench.whole_call_us(calls[name][-1:] * (single_us[name] < _ROUND_US["cpu"]))
                times[name].append(timers[name]() / len(calls[name]))
        # On a CPU, other processes only ever add time.
        typical = min if device.kind == "cpu" else statistics.median
        return {name: typical(each) for name, each in times.items()}

    device_us = call_us = interleave(
        {name: bench.record(each) for name, each in calls.items()}, _ROUNDS
    )
    if device.kind != "cpu":
        call_us = interleave(
            {name: partial(bench.whole_call_us, each) for name, each in calls.items()}, 2
        )
    kernel = find_model(op, device, problem.dtype).choose(problem).kernel.name
    speeds = (amount / device_us[OURS] / 1e3 for amount in (problem.flops, problem.nbytes))
    return Result(shape, dtype, kernel, device_us, call_us, floor, *speeds)
