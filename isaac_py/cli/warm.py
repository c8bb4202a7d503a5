import os
from pathlib import Path
from typing import Annotated

import typer

from isaac_py.cli import common
from isaac_py.cli.common import DeviceOption, DtypesOption, JsonOption, OpsOption
from isaac_py.core.errors import DeviceError
from isaac_py.core.paths import user_folder
from isaac_py.runtime.cache import entry_path
from isaac_py.runtime.devices import driver_for


def warm(
    device: DeviceOption = None,
    op: OpsOption = None,
    dtype: DtypesOption = None,
    shapes: Annotated[
        Path | None, typer.Option(help="A CSV file. Only its shapes' kernels are compiled.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Compile the models' kernels into the cache on all cores, as for a container image."""
    from isaac_py.tuning.lab import Lab
    from isaac_py.tuning.warm import model_sources, shape_sources

    target, folder = common.use_device(device), user_folder("cache")
    if shapes:
        workload = common.select_workload(target, shapes, op, dtype)
        found = [shape_sources(job, calls) for job, calls in workload.items()]
    else:
        found = [model_sources(job) for job in common.select_jobs(target, op, dtype)]
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise OSError(f"cannot write to {folder}; set ISAAC_HOME to a writable folder")
    sources = {source.identity: source for each in found for source in each}
    faults, compiled, twin = [], 0, driver_for(target).twin
    for builder in (target, twin.device) if twin else (target,):
        missing = [each for each in sources.values() if not entry_path(each, builder).exists()]
        compiled += len(missing)
        with Lab(builder) as lab, common.progress_line() as progress:
            for count, fault in enumerate(lab.compile(missing), 1):
                faults += [fault] if fault else []
                progress(f"compiled {count} of {len(missing)} kernels")
    if faults:
        raise DeviceError(f"{len(faults)} kernels did not compile, such as {faults[0][:400]}")
    if json:
        common.print_json({"folder": folder, "kernels": len(sources), "compiled": compiled})
    else:
        print(f"{len(sources)} kernels, {compiled} binaries newly compiled, in {folder}")
