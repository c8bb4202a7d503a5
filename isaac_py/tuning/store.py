"""A job's timings on disk: a folder of files that are each written whole, so none needs repair."""

import time
import uuid
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd

from isaac_py.core.archive import read_archive, write_archive
from isaac_py.core.ceilings import shipped_folder
from isaac_py.core.errors import IsaacWarning
from isaac_py.core.paths import SHIPPED_MODELS, user_folder
from isaac_py.predictor.catalogue import model_file
from isaac_py.tuning.tasks import Job, Timing

FORMAT = 1
_FLUSH_EVERY_S = 2.0
# A time of NaN records that a kernel had its chance on a shape, but was illegal or hopeless.
_COLUMNS = {
    "shape": str,
    "narrow": bool,
    "kernel": str,
    "revision": str,
    "us": "float32",
    "launches": "int8",
}
_TEXT = [name for name, kind in _COLUMNS.items() if kind is str]


def timings_folder(job: Job) -> Path:
    return user_folder("timings") / job.device.key / f"{job.op.name}-{job.dtype}"


def write_timings(path: Path, job: Job, rows: pd.DataFrame, rejected: dict[str, list[str]]) -> None:
    arrays = {
        name: rows[name].to_numpy(kind) for name, kind in _COLUMNS.items() if name not in _TEXT
    }
    # Four digits are more than a timer gives, and the rest would not compress.
    arrays["us"] = ((arrays["us"].view(np.uint32) + 0x800) & 0xFFFFF000).view(np.float32)
    for name in _TEXT:
        codes, values = pd.factorize(rows[name])
        arrays |= {name: codes.astype(np.int32), f"{name}_values": np.array(values.tolist(), str)}
    header = {
        "op": job.op.name,
        "dtype": job.dtype,
        "device": asdict(job.device),
        "rejected": rejected,
    }
    write_archive(path, "timings", FORMAT, header, arrays)


def read_timings(path: Path) -> tuple[dict, pd.DataFrame]:  # type: ignore[type-arg]
    header, arrays = read_archive(path, "timings", FORMAT)
    try:
        for name in _TEXT:
            arrays[name] = arrays[f"{name}_values"].astype(str).astype(object)[arrays[name]]
        rows = pd.DataFrame({name: arrays[name] for name in _COLUMNS})
        header["rejected"] = {k: [str(a), str(b)] for k, (a, b) in header["rejected"].items()}
        if (rows["us"] <= 0).any() or np.isinf(rows["us"]).any():
            raise ValueError("it has impossible times")
    except (ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
        raise ValueError(f"{path} is not a usable timings file ({error})") from error
    return header, rows


class TimingStore:
    """Rows whose family has been edited since are kept on disk, but do not count."""

    def __init__(self, job: Job) -> None:
        self._job, self._folder = job, timings_folder(job)
        self._revisions = job.op.revisions()
        self._frames = [pd.DataFrame(columns=list(_COLUMNS))]
        self._files: list[Path] = []
        self._pending: list[tuple[object, ...]] = []
        self._rejected: dict[str, list[str]] = {}  # by kernel: its revision, and why
        self._flushed_at = time.monotonic()
        for path in sorted(self._folder.glob("*.npz")):
            try:
                header, rows = read_timings(path)
            except ValueError as error:
                warnings.warn(f"{error}; its timings are left out", IsaacWarning, stacklevel=2)
                continue
            self._frames.append(rows)
            self._files.append(path)
            self._rejected |= header["rejected"]

    def _revision(self, kernel: str) -> str:
        return self._revisions.get(kernel.partition(" ")[0], "")

    @property
    def rejected(self) -> dict[str, str]:
        entries = self._rejected.copy().items()  # another device's thread may add one
        return {k: why for k, (revision, why) in entries if revision == self._revision(k)}

    def reject(self, kernel: str, why: str) -> None:
        self._rejected[kernel] = [self._revision(kernel), why]

    def add(self, shape: str, narrow: bool, tried: list[str], timings: Sequence[Timing]) -> None:
        found = {timing.kernel: timing[1:] for timing in timings}
        for name in tried:
            self._pending.append(
                (shape, narrow, name, self._revision(name), *found.get(name, (np.nan, 0)))
            )
        if time.monotonic() > self._flushed_at + _FLUSH_EVERY_S:
            self.flush()

    def flush(self) -> None:
        self._frames.append(pd.DataFrame(self._pending, columns=list(_COLUMNS)))
        self._pending, self._flushed_at = [], time.monotonic()
        self._write(self._frames[-1])

    def _write(self, rows: pd.DataFrame) -> None:
        path = self._folder / f"{time.time_ns()}-{uuid.uuid4().hex[:8]}.npz"
        write_timings(path, self._job, rows, self._rejected.copy())
        self._files.append(path)

    def compact(self) -> None:
        """Merge the files that this store has read or written into one."""
        self.flush()
        merged, self._files = self._files, []
        self._write(self._all_rows())
        for path in merged:
            path.unlink(missing_ok=True)

    def _all_rows(self) -> pd.DataFrame:
        pending = pd.DataFrame(self._pending, columns=list(_COLUMNS))
        frames = [frame for frame in (*self._frames, pending) if len(frame)] or [pending]
        rows = pd.concat(frames, ignore_index=True).astype({"narrow": bool, "us": float})
        return rows.drop_duplicates(_TEXT, keep="last")

    def rows(self) -> pd.DataFrame:
        return current_rows(self._job, self._all_rows(), set(self.rejected))


def shipped_rows(job: Job, folder: str) -> pd.DataFrame:
    """The timings behind a folder of models/. A checkout has them, and a wheel does not."""
    path = SHIPPED_MODELS / folder / "timings" / model_file(job.op, job.dtype)
    if not path.exists():
        return pd.DataFrame(columns=list(_COLUMNS))
    return current_rows(job, read_timings(path)[1], set())


def known_rows(job: Job) -> pd.DataFrame:
    """This machine's timings, or else those of the shipped model."""
    rows, folder = TimingStore(job).rows(), shipped_folder(job.device)
    return rows if len(rows) or not folder else shipped_rows(job, folder)


def current_rows(job: Job, rows: pd.DataFrame, rejected: set[str]) -> pd.DataFrame:
    """The rows of kernels that exist, are sound, and have not been edited since."""
    kernels = (
        job.op.kernel(name, job.device, job.dtype) for name in set(rows["kernel"]) - rejected
    )
    revisions = {kernel.name: kernel.revision() for kernel in kernels if kernel}
    return rows[rows["kernel"].map(revisions).astype(object) == rows["revision"].astype(object)]
