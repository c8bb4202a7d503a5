"""What the reduction families share: their arguments, and the merging of a split."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from isaac_py.core.device import MAX_CLUSTER, Device
from isaac_py.core.dtypes import C_TYPE
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule
from isaac_py.core.operand import ceil_div, inverse, round_up
from isaac_py.ops.elementwise.formula import Formula
from isaac_py.ops.elementwise.walk import Axes, Walk, stored_bytes
from isaac_py.ops.reduce.problem import Reduction

COMBINE = "reduce/combine.cl"
MAX_SPLIT = 2048
MAX_STATE_BYTES = 24
# Launch bounds leave a GPU's thread 64 registers, so this many are resident on a unit.
RESIDENT_THREADS = 1024

_NO_FORMULA = Formula("", "")
_STATES_A_THREAD = 4  # that reduce/combine.cl has in flight
_LEAD_SHARE = 6  # of the cache; a longer lead is lost before it is read
_CPU_RESULTS_A_BLOCK, _CPU_SERIAL_STATES = 64, 8192


def _common(problem: Reduction) -> tuple[dict[str, int | str], dict[str, int]]:
    """The constants and sizes that reduce/combiners.h needs."""
    constants: dict[str, int | str] = {"reduction": problem.reduction, "run": 1}
    constants["value"] = C_TYPE[problem.value_dtype]
    length = problem.walk.length
    return constants, {"length": length, "divisor": max(length - problem.ddof, 0)}


def combine(
    problem: Reduction,
    partials: int,
    split: int,
    device: Device,
    schedule: Schedule,
    eager: bool = False,
) -> None:
    """Finish each result from its `split` states in the slot `partials`."""
    first = problem.walk
    walk = Walk(_NO_FORMULA, (), first.out, Axes(first.kept.sizes, first.kept.strides[-1:]))
    threads, turns = (
        (1, _CPU_RESULTS_A_BLOCK) if device.kind == "cpu" else (min(256, device.max_threads), 1)
    )
    shift = min((ceil_div(split or 1, _STATES_A_THREAD) - 1).bit_length(), threads.bit_length() - 1)
    constants, sizes = _common(problem)
    constants |= {
        "index": first.index_type,
        "modes": "",
        "batch": 1,
        "threads": threads,
        "turns": turns,
    }
    sizes |= {"split": split, "group_shift": shift, "admits_early": eager}
    source = walk.source(COMBINE, tuple(sizes), **constants)
    blocks = ceil_div(walk.results, (threads >> shift) * turns)
    slots = first.slots[-1], partials
    arguments, states = (*walk.arguments(), *sizes.values()), walk.results * split
    schedule.launches.append(
        Launch(source, blocks, threads, slots, arguments, serial=states < _CPU_SERIAL_STATES)
    )


def shares(length: int, step: int, split: int) -> tuple[int, int]:
    """The length of a share, in whole steps, and how many such cover `length`."""
    share = round_up(ceil_div(length, split), step)
    return share, ceil_div(length, share)


def gpu_tiling(
    tile: tuple[int, int, int],
    step_bytes: float,
    finish_bytes: float,
    resident: int,
    max_split: int,
) -> Tiling:
    """A step is a wait for memory, so a share of even one pays. Kernels that split therefore
    count in parts of a step."""
    parts = min(tile[2], 4) if max_split > 1 else 1
    tile = *tile[:2], tile[2] // parts
    tiling = Tiling(tile, math.prod(tile), step_bytes / parts, finish_bytes)
    return tiling._replace(resident=resident, max_split=max_split, split_fill=resident)


@dataclass(frozen=True)
class ReduceFamily(Family[Reduction]):
    def family_sizes(self, problem: Reduction) -> dict[str, int]:
        return {}

    def launch(
        self,
        problem: Reduction,
        schedule: Schedule,
        tiles: int,
        sizes: dict[str, int],
        **own: int | str,
    ) -> None:
        """Run `sizes["split"]` blocks on each tile, and merge them. `own` are constants."""
        walk, split = problem.walk, sizes["split"]
        clustered = self.device.has_clusters and 1 < split <= MAX_CLUSTER
        in_scratch = split > 1 and not clustered
        partials = schedule.scratch(walk.results * split * MAX_STATE_BYTES) if in_scratch else 0
        constants, common_sizes = _common(problem)
        sizes = sizes | self.family_sizes(problem)
        sizes = {**common_sizes, **sizes, "split_inverse": inverse(split), "clustered": clustered}
        source = walk.source(self.templates[0], tuple(sizes), **constants | own)
        arguments = (*walk.arguments(int(own.get("lanes", 1))), *sizes.values())
        threads, slots = int(own.get("threads", 1)), (*walk.slots, partials)
        schedule.launches.append(
            Launch(source, tiles * split, threads, slots, arguments, 0, split if clustered else 1)
        )
        if in_scratch:
            combine(problem, partials, split, self.device, schedule, bool(sizes.get("lead_bytes")))


@dataclass(frozen=True)
class SplitFamily(ReduceFamily):
    """A GPU family whose blocks may share a result."""

    max_split: int
    eager: int  # prefetches the start of the inputs as a whole, not each block's first loads

    @staticmethod
    def split_space(device: Device) -> dict[str, Sequence[int]]:
        return {"max_split": (1, MAX_CLUSTER, MAX_SPLIT), "eager": range(1 + device.has_clusters)}

    def accepts(self, problem: Reduction) -> bool:
        first = problem.walk.inputs[0]
        return not self.eager or (
            problem.walk.inputs_alike and first.span() == (0, stored_bytes(first))
        )

    def family_sizes(self, problem: Reduction) -> dict[str, int]:
        inputs = problem.walk.inputs
        lead = min(stored_bytes(inputs[0]), self.device.cache_bytes // _LEAD_SHARE // len(inputs))
        return {"lead_bytes": lead * self.eager}
