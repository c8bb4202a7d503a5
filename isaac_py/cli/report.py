from pathlib import Path
from typing import Annotated

import typer

from isaac_py.cli import common
from isaac_py.cli.common import DeviceOption, DtypesOption, OpsOption


def report(
    device: DeviceOption = None,
    op: OpsOption = None,
    dtype: DtypesOption = None,
    bench: Annotated[
        list[Path] | None,
        typer.Option(
            help="Output of `isaac bench --json`, to plot against peers. May be repeated."
        ),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("isaac-report.html"),
) -> None:
    """Write one self-contained HTML page of plots for a device. Nothing is timed."""
    target = common.use_device(device)
    jobs = common.select_jobs(target, op, dtype)
    from isaac_py.tuning.report import model_section, peer_section, render_page

    sections = [peer_section(path) for path in bench or ()]
    with common.progress_line() as progress:
        for job in jobs:
            progress(f"drawing {job}")
            sections.append(model_section(job))
    output.write_text(render_page(target, sections), encoding="utf-8")
    print(f"Wrote {output}")
