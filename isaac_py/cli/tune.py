import math
import os
import re
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from isaac_py.cli import common
from isaac_py.cli.common import DeviceOption, DtypesOption, JsonOption, OpsOption

if TYPE_CHECKING:
    from isaac_py.tuning.tune import Outcome
    from isaac_py.tuning.workload import Pinned

_SECONDS_A_MODEL, _SECONDS_IN_ALL = 30.0, 450.0


def _seconds(budget: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) *(s|m|min|h|)", budget.strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"--budget {budget!r} is not a duration; write it as 90s, 5m or 1h")
    return float(match[1]) * {"m": 60, "h": 3600}.get(match[2][:1], 1)


def tune(
    device: DeviceOption = None,
    op: OpsOption = None,
    dtype: DtypesOption = None,
    budget: Annotated[
        str | None,
        typer.Option(
            help="Such as 90s or 5m. Default: 30s a model, up to 450s; no limit with --shapes."
        ),
    ] = None,
    shapes: Annotated[
        Path | None,
        typer.Option(help="A CSV file. Search only its shapes, in full, and pin the winners."),
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="The address of a Dask scheduler, whose workers measure.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Measure kernels, then fit, score and install models. Resumes from stored timings."""
    seconds = _seconds(budget) if budget is not None else None
    alone = ":" in (device or os.environ.get("ISAAC_DEVICE", ""))
    target = common.use_device(device)
    workload = common.select_workload(target, shapes, op, dtype) if shapes else {}
    jobs = list(workload) or common.select_jobs(target, op, dtype)
    from isaac_py.tuning.cluster import cluster_stations
    from isaac_py.tuning.lab import Lab
    from isaac_py.tuning.station import local_stations
    from isaac_py.tuning.tune import tune as run
    from isaac_py.tuning.workload import pin_workload

    with ExitStack() as stack:
        if scheduler:
            stations = stack.enter_context(cluster_stations(scheduler, jobs))
        else:
            stations = [] if alone else local_stations(target)
        title = f"{target.id} {target.name}" + f", {len(stations)} devices" * (len(stations) > 1)
        with common.progress_line() as progress:
            if workload:
                with Lab(target, stations=stations) as lab:
                    pinned = pin_workload(workload, lab, seconds or math.inf, progress)
            else:
                seconds = seconds or min(_SECONDS_A_MODEL * len(jobs), _SECONDS_IN_ALL)
                outcomes = run(jobs, seconds, progress, stations)
    if workload:
        _show_pins(title, pinned, json)
    else:
        _show_models(title, outcomes, json)


def _show_pins(title: str, pinned: list["Pinned"], json: bool) -> None:
    if json:
        common.print_json([each._asdict() for each in pinned])
        return
    rows = [
        [
            *(f"{each.op} {each.dtype}", each.shape, each.status),
            *map(common.cell, (each.kernel, each.calls, each.previous_us, each.us)),
        ]
        for each in pinned
    ]
    columns = ["model", "shape", "status", "kernel", "calls", "µs before", "µs now"]
    common.print_table(title, columns, rows, text_columns=4)


def _show_models(title: str, outcomes: list["Outcome"], json: bool) -> None:
    for outcome in outcomes:
        for kernel, why in outcome.rejected.items():
            print(f"rejected for {outcome.job}: {kernel}: {why.splitlines()[0]}", file=sys.stderr)
    if json:
        records = [
            each._asdict() | {"op": each.job.op.name, "dtype": each.job.dtype} for each in outcomes
        ]
        common.print_json([{k: v for k, v in each.items() if k != "job"} for each in records])
        return
    columns = [
        "model",
        "kernels timed",
        "kept",
        "shapes",
        "share of best timed (held out)",
        "gain over best single kernel",
        "fit",
    ]
    rows = [
        [
            *(str(each.job), str(each.kernels_timed), str(each.kernels), str(each.shapes)),
            *(f"{each.share_of_best:.3f}", f"{each.gain_over_single:.2f}x"),
            "previous kept" if each.kept_previous else "new",
        ]
        for each in outcomes
    ]
    common.print_table(title, columns, rows)
    print(f"Installed in {outcomes[0].path.parent}")
