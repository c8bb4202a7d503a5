from typing import Any

from isaac_py.cli.common import JsonOption, print_json, print_table
from isaac_py.core.device import Device
from isaac_py.ops import OP_NAMES, find_op
from isaac_py.predictor.catalogue import find_model
from isaac_py.runtime.devices import fault_of, find_device, survey


def _models(device: Device) -> dict[str, str]:
    labels = {}
    for op in map(find_op, OP_NAMES):
        for dtype in (dtype for dtype in op.dtypes if op.starters(device, dtype)):
            model = find_model(op, device, dtype)
            whose = (
                f" ({model.path.parent.name})" if model.path and model.origin == "nearest" else ""
            )
            labels[f"{op.name} {dtype}"] = (
                model.origin + whose + ", stale" * model.stale + ", with pins" * bool(model.pins)
            )
    return labels


def _summary(models: dict[str, str]) -> str:
    groups: dict[str, list[str]] = {}
    for job, label in models.items():
        groups.setdefault(label, []).append(job)
    if len(groups) == 1:
        return next(iter(groups))
    *rare, common = sorted(groups, key=lambda label: len(groups[label]))
    return "\n".join(
        [*(f"{label}: {', '.join(groups[label])}" for label in rare), f"{common}: the rest"]
    )


def devices(json: JsonOption = False) -> None:
    """List the devices, the model that each would use, and why any is unusable."""
    found: list[dict[str, Any]] = []
    for each in survey():
        if isinstance(each, Device):
            fault = fault_of(each)
            facts = {"id": each.id, "name": each.name, "kind": each.kind, "units": each.units}
            facts |= {"runtime": each.runtime or f"CUDA sm_{each.arch}", "unusable": fault}
            found.append({**facts, "models": {} if fault else _models(each)})
        else:
            found.append({"id": each[0], "unusable": each[1], "models": {}})
    if json:
        print_json(found)
    else:
        rows = [
            [
                *(str(each.get(key, "")) for key in ("id", "name", "runtime", "units")),
                f"unusable: {each['unusable']}" if each["unusable"] else _summary(each["models"]),
            ]
            for each in found
        ]
        print_table("", ["device", "name", "runtime", "units", "models"], rows, text_columns=5)
    if all(each["unusable"] for each in found):
        find_device()  # fails with the install command
