"""The container of models and timings: an .npz of plain arrays with a versioned JSON header."""

import io
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from isaac_py.core.paths import write_atomically

MAX_UNPACKED_BYTES = 1 << 30
# For the kinds that a user's call reads. A model takes about 0.05 MB.
MAX_MEGABYTES = {"model": 16, "pins": 64}


def write_archive(
    path: Path, kind: str, version: int, header: dict[str, Any], arrays: dict[str, Any]
) -> None:
    text = json.dumps({"kind": kind, "format": version, **header})
    data = io.BytesIO()
    np.savez_compressed(data, header=np.frombuffer(text.encode(), np.uint8), **arrays)
    write_atomically(path, data.getvalue())


def read_archive(
    path: Path, kind: str, newest_version: int
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Raises a ValueError that names the file if it is damaged, foreign or too new."""
    limit = MAX_MEGABYTES.get(kind, MAX_UNPACKED_BYTES >> 20)
    try:
        if path.stat().st_size > limit << 20:
            raise ValueError(f"it is larger than {limit} MB")
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            assert archive.zip is not None
            if sum(entry.file_size for entry in archive.zip.infolist()) > limit << 20:
                raise ValueError(f"it unpacks to more than {limit} MB")
            arrays = dict(archive)
        header = json.loads(arrays.pop("header").tobytes())
        if header["kind"] != kind:
            raise ValueError(f"it holds {header['kind']}")
        too_new = header["format"] > newest_version
    except (
        *(ValueError, KeyError, TypeError, EOFError, MemoryError, RuntimeError, OSError),
        *(zipfile.BadZipFile, zlib.error),
    ) as error:
        raise ValueError(f"{path} is not a readable {kind} file ({error})") from error
    if too_new:
        raise ValueError(f"{path} has the newer format {header['format']}; upgrade isaac_py")
    return header, arrays
