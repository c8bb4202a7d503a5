"""The least time in which a device could do some work. Unlisted devices are measured."""

from functools import cache

from isaac_py.core.ceilings import Ceilings, ceilings
from isaac_py.core.device import Device
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.runtime.cache import bind
from isaac_py.runtime.devices import driver_for

_SIGNATURE = Signature(("data",), ("vectors", "turns"))
_CHAINS = 12


@cache
def _measured(device: Device) -> Ceilings:
    driver, estimate = driver_for(device), ceilings(device)
    cpu = device.kind == "cpu"
    threads, lanes = (1, device.vector_bytes // 4) if cpu else (min(256, device.max_threads), 4)
    blocks = device.units * 8
    source = Source(
        "bench/ceilings.cl", _SIGNATURE, {"threads": threads, "lanes": lanes, "chains": _CHAINS}
    )
    vectors = 4 * device.cache_bytes // (blocks * threads * lanes * 4)
    nbytes = vectors * blocks * threads * lanes * 4
    memory = driver.allocate(nbytes)

    def best_us(vectors: int, turns: int) -> float:
        schedule = Schedule(1, 0, [Launch(source, blocks, threads, (0,), (vectors, turns))])
        (launch,) = bind(schedule, driver)
        work = [lambda: launch([memory.pointer, driver.stream])]
        return min(driver.time([(work, work)] * 4))

    turns = 100_000 if cpu else 2000
    fma = 2 * _CHAINS * lanes * turns * blocks * threads / best_us(0, turns)
    # Other units keep the proportions that devices.yaml estimates.
    rates = {
        name: rate * fma / estimate.peak("fma") for name, rate in estimate.flops_per_us.items()
    }
    return Ceilings(best_us(0, 0), 2 * nbytes / best_us(vectors, 0), rates, listed=False)


def floor_us(device: Device, rate: str, flops: float, nbytes: float) -> float:
    known = ceilings(device)
    return (known if known.listed else _measured(device)).floor_us(rate, flops, nbytes)
