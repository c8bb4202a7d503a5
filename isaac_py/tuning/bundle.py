"""Carries models, pins and timings to another machine in one file."""

import re
import tempfile
from pathlib import Path

import numpy as np

from isaac_py.core.archive import read_archive, write_archive
from isaac_py.core.paths import user_folder, write_atomically
from isaac_py.predictor import model
from isaac_py.predictor.pins import read_pins
from isaac_py.tuning.store import read_timings

FORMAT = 1
# A member is named as it lies under ISAAC_HOME, so it serves only the device that it came from.
_MEMBER = r"(models/[a-z0-9-]+|timings/[a-z0-9-]+/[\w-]+)/[\w-]+(\.pins)?\.npz"


def _installed_path(member: str) -> Path:
    folder, _, rest = member.partition("/")
    return user_folder("models" if folder == "models" else "timings") / rest


def export_bundle(path: Path, device_key: str | None, timings: bool) -> list[str]:
    """The members written. With no key, those of every device."""
    patterns = {"models": "*.npz", "timings": "*/*.npz"}
    members = [
        f"{folder}/{file.relative_to(_installed_path(folder)).as_posix()}"
        for folder in list(patterns)[: 1 + timings]
        for file in sorted(_installed_path(folder).glob(f"{device_key or '*'}/{patterns[folder]}"))
    ]
    members = [member for member in members if re.fullmatch(_MEMBER, member, re.ASCII)]
    if not members:
        raise ValueError(f"{user_folder('models')} holds nothing to export; run `isaac tune` first")
    arrays = {member: np.fromfile(_installed_path(member), np.uint8) for member in members}
    write_archive(path, "bundle", FORMAT, {}, arrays)
    return members


def import_bundle(path: Path) -> list[str]:
    """The members installed. If any is damaged, none is."""
    _, arrays = read_archive(path, "bundle", FORMAT)
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, "member")
        for member, data in arrays.items():
            try:
                if not re.fullmatch(_MEMBER, member, re.ASCII):
                    raise ValueError("it is neither a model nor timings")
                draft.write_bytes(data.tobytes())
                if member.startswith("timings"):
                    read_timings(draft)
                elif member.endswith(".pins.npz"):
                    read_pins(draft)
                else:
                    read_archive(draft, "model", model.FORMAT)
            except ValueError as error:
                why = str(error).replace(str(draft), "it")
                raise ValueError(f"{path}, {member!r}: {why}; nothing was imported") from None
    for member, data in arrays.items():
        write_atomically(_installed_path(member), data.tobytes())
    return list(arrays)
