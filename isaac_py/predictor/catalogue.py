"""Finds the model that serves an op and dtype on a device."""

import os
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

from isaac_py.core.ceilings import nearest_folders, shipped_folder
from isaac_py.core.device import Device
from isaac_py.core.dtypes import TWIN_DTYPES
from isaac_py.core.errors import IsaacWarning
from isaac_py.core.op import Op
from isaac_py.core.paths import SHIPPED_MODELS, user_folder
from isaac_py.predictor.model import Choice, Model
from isaac_py.predictor.pins import Pin, pin_key, pins_path, read_pins


def model_file(op: Op, dtype: str) -> str:
    return f"{op.name}-{dtype}.npz"


def user_model_path(op: Op, device: Device, dtype: str) -> Path:
    return user_folder("models") / device.key / model_file(op, dtype)


def _places(op: Op, device: Device, dtype: str) -> list[tuple[str, Path]]:
    name = model_file(op, dtype)
    places = [("tuned", user_model_path(op, device, dtype))]
    if own := shipped_folder(device):
        places.append(("shipped", SHIPPED_MODELS / own / name))
    others = [folder for folder in nearest_folders(device) if folder != own]
    return places + [("nearest", SHIPPED_MODELS / folder / name) for folder in others]


def stored_pins(op: Op, device: Device, dtype: str) -> dict[str, Pin]:
    path = pins_path(op, device, dtype)
    try:
        return read_pins(path) if os.path.exists(path) else {}
    except ValueError as error:
        warnings.warn(f"{error}; its pins are left out", IsaacWarning, stacklevel=2)
        return {}


@cache
def find_model(op: Op, device: Device, dtype: str) -> Model:
    """The best model at hand, with the pins whose kernels have not been edited since."""
    model = _best_model(op, device, dtype)
    for shape, pin in stored_pins(op, device, dtype).items():
        with suppress(ValueError):  # a shape or a kernel that this version does not know
            kernel = op.kernel(pin.kernel, device, dtype)
            if kernel and pin.revisions.get(kernel.family) == kernel.revision():
                choice = Choice(kernel, min(pin.split, kernel.tiling().max_split), pin.microseconds)
                model.pins[pin_key(op.case(shape, dtype).problem)] = choice
    return model


def _best_model(op: Op, device: Device, dtype: str) -> Model:
    """The user's own, else the shipped one, else the nearest, else the analytical."""
    places = _places(op, device, dtype)
    if twin := TWIN_DTYPES.get(dtype):
        places += [("nearest", path) for _, path in _places(op, device, twin)]
    for origin, path in places:
        try:
            if os.path.exists(path) and (model := Model.load(path, op, device, dtype, origin)):
                return model
        except ValueError as error:
            warnings.warn(f"{error}; using the next model", IsaacWarning, stacklevel=2)
    return Model.analytical(op, device, dtype)
