"""The `isaac` command."""

import sys
import warnings
from collections.abc import Sequence

import typer

from isaac_py.bench.cpu_peers import restart_if_openblas_is_slow
from isaac_py.cli import bench, bundle, cache, devices, evaluate, explain, report, tune, warm
from isaac_py.core.errors import DeviceError

app = typer.Typer(
    help="Shape-aware kernels: tune a device once, and every call gets the kernel that suits it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    devices.devices,
    tune.tune,
    bench.bench,
    evaluate.evaluate,
    explain.explain,
    report.report,
    warm.warm,
    cache.cache,
    bundle.export,
):
    app.command()(command)
app.command("import")(bundle.import_)


def run(arguments: Sequence[str]) -> int:
    """The exit status. Whatever the user can fix is told in one line."""
    try:
        return app(list(arguments) or ["--help"], prog_name="isaac", standalone_mode=False) or 0
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except (ValueError, TypeError, OSError, MemoryError, DeviceError) as error:
        message, status = str(error), 1
    except Exception as error:
        if hasattr(error, "format_message"):  # Typer does not export its usage errors' class
            message, status = f"{error.format_message()} (see isaac --help)", 2
        elif type(error).__name__ == "OutOfMemoryError":  # CuPy's or PyTorch's
            message, status = "the device is out of memory; use a smaller shape", 1
        else:
            raise
    print("error:", " ".join(message.split()), file=sys.stderr)
    return status


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if sys.argv[1:2] == ["bench"]:
        restart_if_openblas_is_slow()
    sys.exit(run(sys.argv[1:]))
