"""What the norms' families share: one signature, and the sum of the parameters' gradients."""

from dataclasses import dataclass
from functools import cache

from isaac_py.core.device import Device
from isaac_py.core.dtypes import C_TYPE, ITEMSIZE, wide
from isaac_py.core.family import Family, Tiling
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.operand import VECTOR_BYTES, ceil_div
from isaac_py.ops.layer_norm.problem import MATRICES, VECTORS, Norm

GRADIENTS = "layer_norm/gradients.cl"
MOMENTS_BYTES = 48  # of the largest `Moments` in moments.h

_POINTERS = (*MATRICES, *VECTORS, "moments", "partials")
_PROBLEM = ("rows", "width", "centred", "has_weight", "has_bias")
# Rows are dealt to `groups` of blocks, and each block of a group takes one of their `shares`.
_LAYOUT: tuple[str, ...] = ("groups", "tile_rows", "team_log2", "shares", "share_width")
_LAYOUT += ("parts", "parts_log2", "first_wave", "ahead", "admits_early")
_WHOLE_ROW = 1 << 62


def log2_above(count: int) -> int:
    return (count - 1).bit_length()


def gpu_threads(device: Device, wanted: int) -> int:
    return min(wanted, 1 << device.max_threads.bit_length() - 1)


def _types(dtype: str) -> dict[str, int | str]:
    return {"stored": C_TYPE[dtype], "acc": C_TYPE[wide(dtype)], "itemsize": ITEMSIZE[dtype]}


@cache
def _source(template: str, dtype: str, **constants: int | str) -> Source:
    sizes = (*_PROBLEM, *(f"{name}_pitch" for name in MATRICES), *_LAYOUT)
    signature = Signature(_POINTERS, sizes, (("eps", wide(dtype)),))
    plain = {
        name: int(each) if isinstance(each, bool) else each for name, each in constants.items()
    }
    return Source(template, signature, _types(dtype) | plain)


@cache
def _gradients_source(dtype: str, threads: int, each: int) -> Source:
    signature = Signature(("partials", "dweight", "dbias"), ("width", "columns", "groups", "lanes"))
    return Source(GRADIENTS, signature, _types(dtype) | {"threads": threads, "each": each})


def add_gradients(
    problem: Norm, partials: int, groups: int, device: Device, schedule: Schedule
) -> None:
    """Sum what `groups` groups of rows left in the slot `partials`. No groups give zeros."""
    threads, each = (1, 2048) if device.kind == "cpu" else (gpu_threads(device, 512), 1)
    columns = problem.width * (1 + problem.centred)
    # A lane adds up to eight values at once, and a strip of columns is at least a memory sector.
    strip = 1 << log2_above(min(columns, 8))
    lanes = min(1 << log2_above(ceil_div(groups or 1, 8)), max(threads // strip, 1))
    slots = (partials, problem.slots["dweight"], problem.slots.get("dbias", 0))
    source = _gradients_source(problem.dtype, threads, each)
    blocks = ceil_div(columns, threads // lanes * each)
    sizes = (problem.width, columns, groups, lanes)
    schedule.launches.append(Launch(source, blocks, threads, slots, sizes))


@dataclass(frozen=True)
class NormFamily(Family[Norm]):
    @property
    def itemsize(self) -> int:
        return ITEMSIZE[self.dtype]

    @property
    def full_vector(self) -> int:
        return VECTOR_BYTES // self.itemsize

    def tiling_of(
        self, elements: int, cost: float, resident: int, fixed_bytes: float = 0
    ) -> Tiling:
        """`cost` and `fixed_bytes` express instructions and waits as traffic. They only rank
        kernels, and on GPUs were fitted to an H100's timings of random shapes."""
        nbytes = elements * self.itemsize * cost
        return Tiling((elements, _WHOLE_ROW), 0, nbytes, nbytes + fixed_bytes, resident=resident)

    def source(self, template: str, problem: Norm, **constants: int | str) -> Source:
        variant = {"backward": problem.backward, "adds": problem.adds}
        return _source(template, self.dtype, **variant, **constants)

    def launch(
        self,
        problem: Norm,
        source: Source,
        blocks: int,
        threads: int,
        scratch: tuple[int, int],
        **layout: int,
    ) -> Launch:
        """`scratch` is the slots of moments and partials. Arrays that are absent get x's."""
        slots = problem.slots
        pointers = (*[slots.get(name, slots["x"]) for name in _POINTERS[:-2]], *scratch)
        flags = (problem.centred, "weight" in slots, "bias" in slots)
        sizes = (problem.rows, problem.width, *flags, *problem.pitches)
        return Launch(
            source, blocks, threads, pointers, (*sizes, *[layout.get(name, 0) for name in _LAYOUT])
        )

    def finish(
        self,
        problem: Norm,
        schedule: Schedule,
        source: Source,
        threads: int,
        groups: int,
        shares: int = 1,
        moments: int = 0,
        cluster: int = 1,
        **layout: int,
    ) -> None:
        """Add the launch that writes the results, and backward the one that adds its partials."""
        partials = 0
        if problem.backward and (groups > 1 or self.device.kind == "cpu"):
            partials = schedule.scratch(groups * 2 * problem.width * ITEMSIZE[wide(self.dtype)])
        layout |= {"groups": groups, "shares": shares}
        launch = self.launch(
            problem, source, groups * shares, threads, (moments, partials), **layout
        )
        schedule.launches.append(launch._replace(cluster=cluster) if cluster > 1 else launch)
        if problem.backward and groups > 1:
            add_gradients(problem, partials, groups, self.device, schedule)
