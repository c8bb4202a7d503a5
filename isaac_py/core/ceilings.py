"""What devices.yaml knows of a device: its peak rates, and which shipped models fit it."""

from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache
from typing import Any

from isaac_py.core.device import Device
from isaac_py.core.paths import DEVICES_FILE


@dataclass(frozen=True)
class Ceilings:
    launch_us: float
    bytes_per_us: float
    flops_per_us: dict[str, float]  # by dtype, on the fastest unit; "fma" is plain float32
    listed: bool  # False: estimated from the kind of device and its number of units

    def peak(self, rate: str) -> float:
        return self.flops_per_us.get(rate) or self.flops_per_us["fma"]

    def floor_us(self, rate: str, flops: float, nbytes: float) -> float:
        """The roofline: no kernel does this work in less time."""
        return max(self.launch_us, flops / self.peak(rate), nbytes / self.bytes_per_us)


@cache
def _catalogue() -> dict[str, Any]:
    import yaml

    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    catalogue: dict[str, Any] = yaml.load(DEVICES_FILE.read_bytes(), loader)
    return catalogue


def _entry(device: Device) -> dict[str, Any] | None:
    for entry in _catalogue()["devices"]:
        if any(fnmatch(device.name, pattern) for pattern in entry["names"]):
            return dict(entry)
    return None


@cache
def ceilings(device: Device) -> Ceilings:
    listed = _entry(device)
    entry = listed or _catalogue()["estimates"]["cuda" if device.arch else device.kind]
    scale = device.units / entry["units"]
    width = device.vector_bytes / entry["vector_bytes"] if "vector_bytes" in entry else 1
    rates = {name: tflops * 1e6 * scale * width for name, tflops in entry["tflops"].items()}
    if listed and device.backend == "opencl":
        # OpenCL reaches no tensor cores. A popcount does the work of 32 FMAs, an eighth as often.
        rates = {"fma": rates["fma"], "float64": rates["fma64"], "int1": 4 * rates["fma"]}
    bytes_per_us = entry["gb_per_s"] * 1e3 * scale
    return Ceilings(entry["launch_us"], bytes_per_us, rates, bool(listed))


def _cpus() -> list[tuple[str, dict[str, Any]]]:
    return list(_catalogue()["cpus"].items())


@cache
def clusters_at_once(device: Device, size: int, resident: int) -> int:
    """How many clusters of `size` blocks run together, with `resident` blocks on each unit."""
    if size <= 2:
        return device.units * resident // size
    entry = _entry(device) or {}
    listed = entry.get("cluster_groups") if entry.get("units") == device.units else None
    groups = listed or [16] * (device.units // 16) + [device.units % 16]
    return sum(units * resident // size for units in groups)


def cluster_share(device: Device, size: int) -> float:
    """The share of the units that clusters of `size` blocks can fill."""
    if not device.has_clusters:
        return 1.0
    return size * clusters_at_once(device, size, 1) / device.units


def shipped_folder(device: Device) -> str | None:
    """The folder of models/ that was tuned on this device or on its twin."""
    if device.kind == "cpu":
        return next((name for name, cpu in _cpus() if cpu["key"] == device.key), None)
    entry = _entry(device) or {}
    if entry.get("units") != device.units:
        return None
    folder: str | None = entry.get("models", {}).get(device.backend)
    return folder


def nearest_folders(device: Device) -> list[str]:
    """Folders of models/ that may stand in for this device's own, best first."""
    if device.kind == "cpu":
        alike = (each for each in _cpus() if each[1]["vector_bytes"] == device.vector_bytes)
        return [
            name
            for name, cpu in alike
            if min(cpu["threads"]) <= device.units <= max(cpu["threads"])
        ]
    return list(_catalogue()["nearest"].get(f"{device.backend}-{device.kind}", ()))
