from typing import Annotated

import typer

from isaac_py.cli import common
from isaac_py.cli.common import DeviceOption, DtypesOption, JsonOption, OpsOption


def evaluate(
    device: DeviceOption = None,
    op: OpsOption = None,
    dtype: DtypesOption = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the shapes.")] = 0,
    count: Annotated[int, typer.Option(min=1, help="Shapes for each model.")] = 100,
    thorough: Annotated[
        bool, typer.Option("--thorough", help="Time every legal kernel, however hopeless.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Measure the pick's share of the exhaustive best, on fresh shapes."""
    target = common.use_device(device)
    jobs = common.select_jobs(target, op, dtype)
    from isaac_py.tuning.evaluate import evaluate as run
    from isaac_py.tuning.lab import Lab

    with Lab(target) as lab, common.progress_line() as progress:
        results = [run(job, lab, seed, count, progress, thorough) for job in jobs]
    if json:
        common.print_json([result._asdict() for result in results])
        return
    rows = [list(map(common.cell, row)) for row in results]
    columns = [name.replace("_", " ") for name in results[0]._fields]
    common.print_table(f"{target.id} {target.name}", columns, rows, text_columns=2)
