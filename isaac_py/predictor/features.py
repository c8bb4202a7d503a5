"""How each of a set of kernels would divide a problem, worked out for all of them at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isaac_py.core.ceilings import ceilings
from isaac_py.core.family import Kernel, Problem

# A block that shares a tile still gets this many steps, to pay for combining the shares.
MIN_STEPS_IN_A_SHARE = 2
# One unit alone pulls this many times its even share of the memory bandwidth from the cache.
_CACHE_SPEEDUP = 2.5
# Starting a block and finishing one step, in launch times. Resident blocks overlap these.
_WAVE_LATENCY, _STEP_LATENCY = 0.5, 0.04


class Features(NamedTuple):
    of_pairs: np.ndarray  # (feature, kernel), as logarithms; row 0 is the analytical estimate
    of_problem: list[float]
    splits: np.ndarray

    @property
    def log_estimates(self) -> np.ndarray:
        return self.of_pairs[0]  # type: ignore[no-any-return]


class KernelSet:
    """Kernels of one op, dtype and device, with their tilings stacked into arrays."""

    def __init__(self, kernels: Sequence[Kernel]) -> None:
        self.kernels = list(kernels)
        device = kernels[0].device
        peaks = ceilings(device)
        tilings = [kernel.tiling() for kernel in kernels]
        unit_bytes_per_us = _CACHE_SPEEDUP * peaks.bytes_per_us / device.units
        self._launch_us, self._bytes_per_us = peaks.launch_us, peaks.bytes_per_us
        self._tiles = np.array([each.tile for each in tilings], float).T.copy()
        self._max_split = np.array([each.max_split for each in tilings], float)
        self._split_blocks = np.array([each.split_fill * device.units for each in tilings])
        self._capacities = np.array([(1.0, each.resident) for each in tilings]).T * device.units
        compute_us = [
            each.step_flops * device.units / (peaks.peak(each.rate) * each.efficiency)
            for each in tilings
        ]
        load_us = [each.step_bytes / unit_bytes_per_us for each in tilings]
        latency = peaks.launch_us if device.kind == "gpu" else 0.0
        # Row 0 is paid for each block that a unit runs, row 1 for each wave.
        self._step_us = np.array(
            [np.maximum(compute_us, load_us), np.full(len(tilings), _STEP_LATENCY * latency)]
        )
        self._finish_us = np.array(
            [(each.finish_bytes / unit_bytes_per_us, _WAVE_LATENCY * latency) for each in tilings]
        ).T.copy()

    def features(self, problem: Problem) -> Features:
        # Results go straight into the rows of one table: at this size, calls are the whole cost.
        extents = [extent or 1 for extent in problem.extents]
        table = np.empty((6 + len(extents), len(self.kernels)))
        estimate, split, share, blocks = table[0], table[1], table[2], table[3]
        turns, counts, steps = table[4:6], table[6:], table[-1]
        np.ceil(np.array(extents, float)[:, None] / self._tiles, counts)
        tiles = np.multiply.reduce(counts[:-1])
        wanted = np.minimum(self._split_blocks / tiles, self._max_split)
        np.floor(np.minimum(wanted, steps / MIN_STEPS_IN_A_SHARE), wanted)
        np.ceil(steps / np.maximum(wanted, 1.0), share)
        np.ceil(steps / share, split)
        np.multiply(tiles, split, blocks)
        np.ceil(blocks / self._capacities, turns)
        busy = turns * (share * self._step_us + self._finish_us)
        floor_us = self._launch_us + problem.nbytes / self._bytes_per_us
        np.add(busy[0], busy[1], estimate)
        estimate += np.minimum(split, 2.0) * self._launch_us + (floor_us - self._launch_us)
        of_problem = [math.log(floor_us), *map(math.log, extents), *problem.traits]
        return Features(np.log(table), of_problem, split)
