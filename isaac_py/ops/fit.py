"""How families fit their work to a device."""

import math

from isaac_py.core.ceilings import ceilings
from isaac_py.core.device import Device
from isaac_py.core.dtypes import ITEMSIZE, wide

GRAINS_KB = (192, 384, 768)
# More work-groups than threads, so that one slow thread does not hold up the call.
CPU_BLOCKS_A_UNIT = 4
_FINENESS = 8
_LONE_BLOCK_SHIFT = 6  # a single block holds the GIL, so it must be brief


def serves(kind: str, device: Device, dtype: str) -> bool:
    return device.kind == kind and (device.has_float64 or dtype != "float64")


def native_lanes(device: Device, dtype: str) -> int:
    return min(16, max(4, device.vector_bytes // ITEMSIZE[wide(dtype)]))


def near_native(lanes: int, device: Device, dtype: str) -> bool:
    """Vectors of other widths seldom win, and would slow a tune."""
    native = native_lanes(device, dtype)
    return lanes in (native, 2 * native if native < 16 else 8)


def cpu_blocks(device: Device, nbytes: int, grain_kb: int) -> int:
    return even_blocks(nbytes, grain_kb << 10, device, CPU_BLOCKS_A_UNIT)


def even_blocks(work: int, least: int, device: Device, most_a_unit: int) -> int:
    """One, for less work than `least`. Waking any thread costs nearly as much as waking all, so
    more is cut finely; blocks that outnumber the threads divide evenly between them."""
    if work < least or device.units == 1:
        return 1 + work // (least << _LONE_BLOCK_SHIFT)
    blocks, units = _FINENESS * work // least, device.units
    return min(blocks // units, most_a_unit) * units if blocks > units else blocks


def waking_us(device: Device) -> float:
    """What a launch on a CPU's threads takes, beyond one on the caller's."""
    return ceilings(device).launch_us * (0.7 + 0.25 * math.log2(device.units))


def streamed_bytes(device: Device) -> int:
    """A CPU writes a result of this size past its cache, which could not keep it and its input."""
    return device.cache_bytes * 3 // 8
