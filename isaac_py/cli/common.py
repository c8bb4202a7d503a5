"""Options and output that the commands share."""

import importlib
import json
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from isaac_py.core.device import Device
from isaac_py.core.op import Op
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.runtime.devices import find_device
from isaac_py.tuning.shapes_file import default_dtype, read_workload

if TYPE_CHECKING:
    from isaac_py.tuning.tasks import Job

DeviceOption = Annotated[
    str | None, typer.Option(help="cuda, opencl, gpu, cpu, or an id from `isaac devices`.")
]
OpArgument = Annotated[str, typer.Argument(metavar="OP", help=f"One of {', '.join(OP_NAMES)}.")]
OpsOption = Annotated[
    list[str] | None,
    typer.Option(
        help="A name, or the .py file of your own op. May be repeated. Default: every op."
    ),
]
DtypesOption = Annotated[
    list[str] | None, typer.Option(help="May be repeated. Default: every dtype.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of a table.")]

_LOG_EVERY_S = 5.0


def use_device(wanted: str | None) -> Device:
    """Find a device, and make it the one that host arrays run on."""
    device = find_device(wanted)
    os.environ["ISAAC_DEVICE"] = device.id
    return device


def load_op(name: str) -> Op:
    """A built-in op, or the `OP` of a Python file, which is imported so that workers can too."""
    if not name.endswith(".py"):
        return find_op(name)
    path = Path(name).resolve(strict=True)
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    module = importlib.import_module(path.stem) if "." not in path.stem else None
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise ValueError(f"{name} cannot be imported as {path.stem}; rename the file")
    if not isinstance(op := getattr(module, "OP", None), Op):
        raise ValueError(f"{name} has no op; end it with a line such as OP = Softmax()")
    return op


def checked_dtype(op: Op, dtype: str | None) -> str:
    if dtype is None:
        return default_dtype(op)
    if dtype not in op.dtypes:
        raise ValueError(f"{op.name} has no dtype {dtype!r}; choose from {', '.join(op.dtypes)}")
    return dtype


def _select_ops(op_names: list[str] | None, dtypes: list[str] | None) -> list[Op]:
    ops = [load_op(name) for name in dict.fromkeys(op_names or OP_NAMES)]
    for dtype in dtypes or ():
        if not any(dtype in op.dtypes for op in ops):
            checked_dtype(ops[0], dtype)
    return ops


def select_workload(
    device: Device, path: Path, op_names: list[str] | None, dtypes: list[str] | None
) -> dict["Job", Counter[str]]:
    from isaac_py.tuning.tasks import Job

    workload = read_workload(path, _select_ops(op_names, dtypes), bool(op_names), dtypes or ())
    return {Job(op, device, dtype): calls for (op, dtype), calls in workload.items()}


def select_jobs(
    device: Device, op_names: list[str] | None, dtypes: list[str] | None
) -> list["Job"]:
    from isaac_py.tuning.tasks import Job

    ops = _select_ops(op_names, dtypes)
    pairs = [(op, dtype) for op in ops for dtype in op.dtypes if not dtypes or dtype in dtypes]
    jobs = [Job(op, device, dtype) for op, dtype in pairs if op.starters(device, dtype)]
    if not jobs:
        raise ValueError(f"{device.name} has no kernels of that dtype; try --dtype float32")
    return jobs


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, default=str))


def cell(value: object) -> str:
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)


def print_table(
    title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1
) -> None:
    table = Table(title=Text(title), title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False)
    for index, column in enumerate(columns):
        table.add_column(
            column, justify="left" if index < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*map(Text, row))
    console = Console()
    (console if console.is_terminal else Console(width=240)).print(table)


@contextmanager
def progress_line() -> Iterator[Callable[[str], None]]:
    """Shows the latest message on standard error: live on a terminal, now and then in a log."""
    console, start = Console(stderr=True), time.monotonic()
    logged_at = start - _LOG_EVERY_S
    with console.status("starting") as status:

        def show(message: str) -> None:
            nonlocal logged_at
            now = time.monotonic()
            text = Text(f"{now - start:4.0f} s  {message}")
            if console.is_terminal:
                status.update(text)
            elif now >= logged_at + _LOG_EVERY_S:
                logged_at = now
                console.print(text, soft_wrap=True)

        yield show
