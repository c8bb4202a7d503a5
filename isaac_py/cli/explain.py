from dataclasses import asdict
from typing import Annotated

import typer

from isaac_py.cli import common
from isaac_py.cli.common import DeviceOption, JsonOption, OpArgument
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.explain import explain_problem


def explain(
    op_name: OpArgument,
    shape: Annotated[
        str, typer.Argument(help="For gemm, [BATCHx]MxNxK and a layout, as in 512x64x300nt.")
    ],
    device: DeviceOption = None,
    dtype: Annotated[str | None, typer.Option(help="Default: float32.")] = None,
    source: Annotated[
        bool, typer.Option("--source", help="Print the kernel's source too.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Show the kernel that a shape gets, the runners-up and the model that chose."""
    op = common.load_op(op_name)
    case = op.case(shape, common.checked_dtype(op, dtype))
    target = common.use_device(device)
    kernel, split, _ = find_model(op, target, case.problem.dtype).choose(case.problem)
    explanation = explain_problem(op, case.problem, target, case.schedule(kernel, split))
    if json:
        common.print_json({k: v for k, v in asdict(explanation).items() if source or k != "source"})
    else:
        print(explanation, *[explanation.source] * source, sep="\n\n")
