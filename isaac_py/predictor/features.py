"""How each of a set of kernels would divide a problem, worked out for all of them at once."""

import math
import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy import add, ceil, divide, maximum, minimum, multiply

from isaac_py.core.ceilings import ceilings
from isaac_py.core.family import Kernel, Problem

# A block that shares a tile still gets this many steps, to pay for combining the shares.
MIN_STEPS_IN_A_SHARE = 2
# One unit alone pulls this many times its even share of the memory bandwidth from the cache.
_CACHE_SPEEDUP = 2.5
# Starting a block and finishing one step, in launch times. Resident blocks overlap these.
_WAVE_LATENCY, _STEP_LATENCY = 0.5, 0.04


class Features(NamedTuple):
    # A column for each kernel. The rows: logarithms of the analytical estimate and of how the work
    # divides, then the problem's own features, which are the same in every column.
    table: np.ndarray
    splits: np.ndarray

    @property
    def log_estimates(self) -> np.ndarray:
        row: np.ndarray = self.table[0]
        return row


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
        self._capacities = (
            np.array([(1 / each.units, each.resident / each.units) for each in tilings]).T.copy()
            * device.units
        )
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

        # At this size a NumPy call costs more than its arithmetic, and twice as much if it must
        # broadcast, convert a scalar or allocate. So every operand is made here, at full size.
        count, axes = len(tilings), len(self._tiles)
        self._lock = threading.Lock()
        self._one, self._min_steps = np.ones(count), np.full(count, float(MIN_STEPS_IN_A_SHARE))
        self._split_us = np.full(count, peaks.launch_us)
        self._given = np.empty((axes + 1, count))  # the extents, then the roofline
        self._derived = np.empty((6 + axes, count))
        self._rows = (
            *self._derived[:6],
            self._derived[6:],
            self._derived[-1],
            *np.empty((2, count)),
        )
        self._tile_counts = self._derived[6], tuple(self._derived[7:-1])
        self._given_views = self._given.T, self._given[:-1], self._given[-1]
        self._costs = (*self._capacities, *self._step_us, *self._finish_us)
        self._table: tuple[np.ndarray, ...] = ()  # made once the number of traits is known

    def features(self, problem: Problem) -> Features:
        extents = problem.extents
        if 0 in extents:
            extents = tuple(extent or 1 for extent in extents)
        floor_us = self._launch_us + problem.nbytes / self._bytes_per_us
        of_problem = [math.log(floor_us), *map(math.log, extents), *problem.traits]
        if not self._table:
            own = len(self._derived)
            table = np.empty((own + len(of_problem), len(self.kernels)))
            self._table = table, table[:own], table[own:].T
        table, kernel_rows, problem_columns = self._table
        tiles, other_axes = self._tile_counts
        estimate, split, share, blocks, rounds, waves, counts, steps, x, y = self._rows
        columns, sizes, floor = self._given_views
        units, slots, block_step_us, wave_step_us, block_us, wave_us = self._costs
        with self._lock:
            columns[...] = (*extents, floor_us)
            ceil(divide(sizes, self._tiles, counts), counts)
            for along_axis in other_axes:
                tiles = multiply(tiles, along_axis, blocks)
            minimum(divide(self._split_blocks, tiles, x), self._max_split, out=x)
            minimum(x, divide(steps, self._min_steps, y), out=x)
            maximum(np.floor(x, x), self._one, out=x)
            ceil(divide(steps, x, x), share)
            ceil(divide(steps, share, x), split)
            multiply(tiles, split, blocks)
            ceil(divide(blocks, units, x), rounds)
            ceil(divide(blocks, slots, x), waves)
            multiply(add(multiply(share, block_step_us, x), block_us, x), rounds, x)
            multiply(add(multiply(share, wave_step_us, y), wave_us, y), waves, y)
            add(add(x, y, x), floor, x)
            add(
                x,
                multiply(np.sign(np.subtract(split, self._one, y), y), self._split_us, y),
                estimate,
            )
            np.log(self._derived, kernel_rows)
            problem_columns[...] = of_problem
            return Features(table.astype(np.float32), split.copy())
