"""The ops. Each is a package with its public functions in `api` and its `OP` in `op`."""

import importlib

from isaac_py.core.op import Op

OP_NAMES = [
    "gemm",
    "xnor",
    "reduce",
    "elementwise",
    "layer_norm",
]


def find_op(name: str) -> Op:
    if name not in OP_NAMES:
        raise ValueError(f"unknown op {name!r}; choose from {', '.join(OP_NAMES)}")
    op: Op = importlib.import_module(f"{__name__}.{name}.op").OP
    return op
