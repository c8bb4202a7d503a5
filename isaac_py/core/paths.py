"""Where shipped data and the user's own data live."""

import os
import uuid
from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the data inside the package; a checkout holds it beside the package.
_DATA = _PACKAGE if (_PACKAGE / "devices.yaml").exists() else _PACKAGE.parent

TEMPLATES = _DATA / "templates"
SHIPPED_MODELS = _DATA / "models"
DEVICES_FILE = _DATA / "devices.yaml"


def user_folder(name: Literal["cache", "models", "timings"]) -> Path:
    if home := os.environ.get("ISAAC_HOME"):
        return Path(home).expanduser() / name
    import platformdirs

    if name == "cache":
        return platformdirs.user_cache_path("isaac_py")
    return platformdirs.user_data_path("isaac_py") / name


def write_atomically(path: Path, data: bytes, *, durable: bool = True) -> None:
    """Readers see the old file or the whole new one, whatever happens to this process."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
