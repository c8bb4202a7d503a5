from typing import Annotated

import typer

from isaac_py.cli.common import JsonOption, print_json
from isaac_py.core.paths import user_folder
from isaac_py.runtime.cache import entries


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Delete every compiled kernel.")] = False,
    json: JsonOption = False,
) -> None:
    """Show or clear the cache of compiled kernels. Models and timings are not touched."""
    for path in entries() if clear else ():
        path.unlink(missing_ok=True)
    sizes = [path.stat().st_size for path in entries()]
    if json:
        print_json({"folder": user_folder("cache"), "kernels": len(sizes), "bytes": sum(sizes)})
    else:
        print(f"{len(sizes)} kernels, {sum(sizes) / 1e6:.1f} MB, in {user_folder('cache')}")
