"""Kernels that won an exhaustive search on one shape, and override the model there."""

from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

from isaac_py.core.archive import read_archive, write_archive
from isaac_py.core.device import Device
from isaac_py.core.family import Problem
from isaac_py.core.op import Op
from isaac_py.core.paths import user_folder

FORMAT = 1


class Pin(NamedTuple):
    kernel: str
    split: int
    microseconds: float
    revisions: dict[str, str]  # of the op's families, at the time of the search
    exhaustive: bool  # False if the budget cut the search short


def pin_key(problem: Problem) -> Hashable:
    """Problems with one key are alike in all that moves their time."""
    return problem.extents, problem.traits


def pins_path(op: Op, device: Device, dtype: str) -> Path:
    return user_folder("models") / device.key / f"{op.name}-{dtype}.pins.npz"


def write_pins(path: Path, pins: dict[str, Pin]) -> None:
    write_archive(path, "pins", FORMAT, {"pins": pins}, {})


def read_pins(path: Path) -> dict[str, Pin]:
    """By shape. A ValueError names a damaged file."""
    header, _ = read_archive(path, "pins", FORMAT)
    try:
        return {
            shape: Pin(str(kernel), max(int(split), 1), float(us), dict(revisions), bool(whole))
            for shape, (kernel, split, us, revisions, whole) in header["pins"].items()
        }
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is not a usable pins file ({error})") from error
