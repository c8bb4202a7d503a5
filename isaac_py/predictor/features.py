"""How each of a set of kernels would divide a problem, worked out for all of them at once."""

import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import ceil, divide, floor, fmax, fmin, multiply

from isaac_py.core.ceilings import ceilings, cluster_share
from isaac_py.core.device import MAX_CLUSTER
from isaac_py.core.family import Kernel, Problem

# A block that shares a tile still gets this many steps, to pay for combining the shares.
MIN_STEPS_IN_A_SHARE = 2
# One unit alone pulls this many times its even share of the memory bandwidth from the cache.
_CACHE_SPEEDUP = 2.5
# Starting a block and finishing one step, in launch times. Resident blocks overlap these.
_WAVE_LATENCY, _STEP_LATENCY = 0.5, 0.04

# The rows of a table. Each kernel's own are logarithms: those named here, its tiles along each
# axis, and three about its split. Then the problem's: the logarithms of its roofline and its
# extents, how round each extent is, and its traits.
_ESTIMATE, _SPLIT, _SHARE, _BLOCKS, _ROUNDS, _WAVES, _COUNTS = range(7)
_SPLIT_ROWS = 3
_ROUNDNESS = [math.log2(size & -size or 128) / 2 for size in range(128)]


class Features(NamedTuple):
    table: np.ndarray  # a column for each kernel
    splits: np.ndarray

    @property
    def log_estimates(self) -> np.ndarray:
        row: np.ndarray = self.table[_ESTIMATE]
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
        finish_us = [each.finish_bytes / unit_bytes_per_us for each in tilings]
        count, self.axes = len(tilings), len(self._tiles)
        one = np.ones(count)
        # The estimate's terms. Blocks that share a unit take turns, in rounds, but overlap their
        # latencies, in waves. These are the costs of a step of each, and of each itself.
        costs = [np.maximum(compute_us, load_us), _STEP_LATENCY * latency * one]
        costs += [np.array(finish_us), _WAVE_LATENCY * latency * one]

        # By split: whether there is one, whether it is too wide for a cluster, the share of the
        # units that its clusters can fill, and what combining costs.
        by_split = np.ones((_SPLIT_ROWS + 1, MAX_CLUSTER + 2))
        by_split[0, 2:] = by_split[1, -1] = math.e
        by_split[2, 1:-1] = [cluster_share(device, 1 + size) for size in range(MAX_CLUSTER)]
        by_split[3] = peaks.launch_us * (by_split[0] > 1)

        # At this size a NumPy call costs more than its arithmetic, and twice as much if it must
        # broadcast, convert a scalar or allocate. So every operand is made here, at full size.
        self._own = own = _COUNTS + self.axes + _SPLIT_ROWS
        self.lock = threading.Lock()
        self._table: tuple[np.ndarray, ...] = ()  # made once the number of traits is known
        given, derived = np.empty((self.axes, count)), np.ones((own + 6, count))
        counts, terms = derived[_COUNTS : _COUNTS + self.axes], derived[own:]
        self._arrays: tuple[Any, ...] = (
            *(given.T, given, derived[:own], *derived[:_COUNTS], derived[_ROUNDS:_COUNTS]),
            *(counts, counts[0], tuple(counts[1:-1]), counts[-1]),
            *(by_split.take, derived[own - _SPLIT_ROWS : own + 1], derived[own - 1]),
            *(np.ones(len(terms)), terms, terms[1:3], terms[3:5], terms[1], terms[2]),
            *(np.array(costs[:2]), np.array(costs[2:]), *np.empty((2, count)), one),
            *(MIN_STEPS_IN_A_SHARE * one, *self._capacities),
        )

    def features(self, problem: Problem) -> Features:
        with self.lock:
            table, splits = self.borrow_features(problem)
            return Features(table.copy(), splits)

    def borrow_features(self, problem: Problem) -> tuple[np.ndarray, np.ndarray]:
        """For a caller who holds the lock. The next call overwrites the table."""
        extents = problem.extents
        if 0 in extents:
            extents = tuple(extent or 1 for extent in extents)
        floor_us = self._launch_us + problem.nbytes / self._bytes_per_us
        of_problem = [math.log(floor_us), *map(math.log, extents)]
        for extent in extents:
            of_problem.append(_ROUNDNESS[extent & 127])
        of_problem += problem.traits
        if not self._table:
            table = np.empty((self._own + len(of_problem), len(self.kernels)), np.float32)
            self._table = table, table[: self._own], table[self._own :].T
        table, kernel_rows, problem_columns = self._table
        (
            columns, sizes, derived, estimate, split, share, blocks, rounds, waves, turns,
            counts, tiles, other_axes, steps, look_up, of_split, cluster_waves,
            weights, terms, step_terms, turn_terms, round_steps, wave_steps,
            step_us, turn_us, x, y, one, min_steps, units, slots,
        ) = self._arrays  # fmt: skip
        problem_columns[...], columns[...] = of_problem, extents
        ceil(divide(sizes, self._tiles, counts), counts)
        for along_axis in other_axes:
            tiles = multiply(tiles, along_axis, blocks)
        fmin(divide(self._split_blocks, tiles, x), self._max_split, x)
        fmax(floor(fmin(x, divide(steps, min_steps, y), x), x), one, x)
        ceil(divide(steps, x, x), share)
        splits = ceil(divide(steps, share, x), split).astype(np.intp)
        look_up(splits, 1, of_split, "clip")
        divide(multiply(tiles, split, blocks), units, rounds)
        ceil(divide(divide(blocks, slots, waves), cluster_waves, x), cluster_waves)
        multiply(ceil(turns, turns), turn_us, turn_terms)
        multiply(rounds, share, round_steps)
        multiply(waves, share, wave_steps)
        multiply(step_terms, step_us, step_terms)
        weights[-1] = floor_us  # the last term is 1
        weights.dot(terms, estimate)
        kernel_rows[...] = derived
        np.log(kernel_rows, kernel_rows)
        return table, splits

    def fills(self, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """A matrix, and a constant for each kernel, that turn `rows` features into logarithms of
        how full the tiles, rounds and waves are. A network is slow to find these small differences
        of large numbers, and folded into its weights they cost nothing."""
        row, own = np.eye(rows), self._own
        differences = [row[own + 1 + axis] - row[_COUNTS + axis] for axis in range(self.axes)]
        differences += [row[_BLOCKS] - row[_ROUNDS], row[_BLOCKS] - row[_WAVES]]
        differences += [row[_ESTIMATE] - row[own], 3 * (row[own - 1] - row[_WAVES])]
        divisors = np.vstack([self._tiles, self._capacities, np.ones((2, len(self.kernels)))])
        return np.array(differences).T, -np.log(divisors).T


def rows_new_in_format_2(axes: int) -> list[int]:
    """Before which of its weights' rows a model of format 1 lacks a feature."""
    return [_COUNTS + axes] * _SPLIT_ROWS + [_COUNTS + 2 * axes + 1] * axes
