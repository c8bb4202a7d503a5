"""Logs the problems that an application solves, for `isaac tune --shapes`.

The file is only ever appended to, so processes can share it. A problem gets a row at its first
call, which outlives a killed process, and one more for its other calls when recording ends.
"""

import atexit
import os
import threading
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from isaac_py.core.errors import IsaacWarning
from isaac_py.runtime.dispatch import forget_prepared_calls
from isaac_py.runtime.planner import Planner, observers
from isaac_py.tuning.spelling import shape_of

FORMAT = 1
TITLE = "# isaac_py workload format"
_HEADER = f"{TITLE} {FORMAT}\nop,dtype,shape,count\n"


class _Recorder:
    def __init__(self, path: Path) -> None:
        self._path, self._process = path.expanduser().absolute(), os.getpid()
        self._lock = threading.Lock()
        self._repeats: Counter[str] = Counter()
        with self._path.open("a+", encoding="utf-8", errors="replace") as file:
            file.seek(0)
            if not (start := file.read(len(_HEADER))):
                file.write(_HEADER)
            elif start != _HEADER:
                raise ValueError(f"{path} holds something else; record to a new file")
        observers.append(self._watch)
        forget_prepared_calls()

    def _append(self, counts: dict[str, int]) -> None:
        text = "".join(f"{row},{count}\n" for row, count in counts.items())
        try:
            with self._path.open("ab", buffering=0) as file:
                file.write(text.encode())
        except OSError as error:
            message = f"cannot write to {self._path} ({error.strerror}), so calls go unrecorded"
            warnings.warn(message, IsaacWarning, stacklevel=2)

    def _watch(self, planner: Planner) -> None:
        shapes = ((op, each.dtype, shape_of(op, each)) for op, each in planner.problems)
        rows = [f"{op.name},{dtype},{shape}" for op, dtype, shape in shapes if shape]
        wrap = planner.wrap

        def count(result: Any) -> Any:
            with self._lock:
                for row in rows:
                    if row in self._repeats:
                        self._repeats[row] += 1
                    elif self._watch in observers:  # a plan may outlive the recording
                        self._repeats[row] = 0
                        self._append({row: 1})
            return wrap(result) if wrap else result

        planner.wrap = count

    def stop(self) -> None:
        observers.remove(self._watch)
        forget_prepared_calls()
        if os.getpid() == self._process:  # a forked child holds a copy of its parent's counts
            with self._lock:
                self._append(+self._repeats)


@contextmanager
def record(path: str | os.PathLike[str]) -> Iterator[None]:
    """Add the problems solved in this block, on any thread, and their counts to a CSV file."""
    recorder = _Recorder(Path(path))
    try:
        yield
    finally:
        recorder.stop()


def record_if_asked() -> None:
    """ISAAC_RECORD names a file that takes every call of this process."""
    if path := os.environ.get("ISAAC_RECORD"):
        try:
            atexit.register(_Recorder(Path(path)).stop)
        except (OSError, ValueError) as error:
            warnings.warn(f"ISAAC_RECORD is ignored: {error}", IsaacWarning, stacklevel=2)
