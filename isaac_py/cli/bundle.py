from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from isaac_py.cli import common
from isaac_py.cli.common import JsonOption


def export(
    file: Annotated[Path, typer.Argument(help="The bundle to write.")],
    device: Annotated[str | None, typer.Option(help="Default: every tuned device.")] = None,
    timings: Annotated[bool, typer.Option(help="A later tune continues from them.")] = True,
    json: JsonOption = False,
) -> None:
    """Write this machine's models, pins and timings to one file."""
    from isaac_py.tuning.bundle import export_bundle

    key = common.use_device(device).key if device else None
    _show(f"Exported to {file}", export_bundle(file, key, timings), json)


def import_(
    file: Annotated[Path, typer.Argument(help="A bundle from `isaac export`.")],
    json: JsonOption = False,
) -> None:
    """Install a bundle. Its models and pins replace this machine's, and its timings are added."""
    from isaac_py.tuning.bundle import import_bundle

    _show(f"Imported from {file}", import_bundle(file), json)


def _show(title: str, members: list[str], json: bool) -> None:
    counts: dict[str, Counter[str]] = {}
    for member in members:
        folder, device, *_ = member.split("/")
        counts.setdefault(device, Counter())["pins" if ".pins." in member else folder] += 1
    kinds = "models", "pins", "timings"
    if json:
        common.print_json([{"device": d, **{k: n[k] for k in kinds}} for d, n in counts.items()])
    else:
        rows = [[device, *(str(each[kind]) for kind in kinds)] for device, each in counts.items()]
        common.print_table(title, ["device", *(f"files of {kind}" for kind in kinds)], rows)
