"""Writes the problem of a real call as a shape: the inverse of `Op.case`."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from isaac_py.core.op import Op
from isaac_py.predictor.pins import pin_key


def _joined(*sizes: int) -> str:
    return "x".join(map(str, sizes))


def _gemm(problem: Any) -> Iterator[str]:
    sizes = _joined(*problem.extents[problem.batches == 1 :])
    yield sizes + "tn"[problem.a_k_major] + "nt"[problem.b_k_major]
    yield from (sizes + layout for layout in ("nn", "nt", "tn", "tt"))  # a vector has either


def _xnor(problem: Any) -> Iterator[str]:
    if window := problem.window:
        images = _joined(problem.m // math.prod(window.positions), problem.length, *window.image)
        sliding = "k{}s{}p{}d{}".format(*(down for down, _ in window[1:]))
        yield f"{images}o{problem.n}{sliding}:{problem.out.kind}"
    else:
        yield f"{_joined(problem.m, problem.n, problem.length)}:{problem.out.kind}"


def _reduce(problem: Any) -> Iterator[str]:
    walk = problem.walk
    name = "dot" if problem.reduction == "sum" and len(walk.inputs) == 2 else problem.reduction
    if not problem.along_rows:
        inner = walk.kept.sizes[-1]
        yield f"{name}:{_joined(walk.results // inner, walk.length, inner)}@1"
        return
    if (run := walk.reduced.sizes[-1]) not in (0, walk.length):
        yield f"{name}:{_joined(walk.length // run, walk.results, run)}@0+2"
    yield f"{name}:{_joined(walk.results, walk.length)}@1"


def _elementwise(problem: Any) -> Iterator[str]:
    sizes = problem.walk.kept.sizes
    if problem.transposed:
        yield _joined(*sizes) + "t"
    else:
        yield "bias:" * (len(sizes) > 1) + _joined(*sizes)


def _layer_norm(problem: Any) -> Iterator[str]:
    options = {
        "-rms": not problem.centred,
        "-residual": problem.adds,
        "-backward": problem.backward,
    }
    yield _joined(problem.rows, problem.width) + "".join(filter(options.get, options))


def _custom(problem: Any) -> Iterator[str]:
    yield _joined(*problem.extents)
    yield _joined(*problem.extents[:-1])  # a single size is padded


_SPELLERS = {
    "gemm": _gemm,
    "xnor": _xnor,
    "reduce": _reduce,
    "elementwise": _elementwise,
    "layer_norm": _layer_norm,
}


def shape_of(op: Op, problem: Any) -> str | None:
    """The shape that gives this very problem, else the likest. None for an empty problem."""
    keys = {}
    for shape in _SPELLERS.get(op.name, _custom)(problem):
        with suppress(ValueError):
            keys[shape] = pin_key(op.case(shape, problem.dtype).problem)
    exact = (shape for shape, key in keys.items() if key == pin_key(problem))
    return next(exact, next(iter(keys), None))
