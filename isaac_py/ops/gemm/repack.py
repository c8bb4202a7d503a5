"""One launch that copies either or both operands into aligned lines."""

from collections.abc import Sequence
from functools import cache

from isaac_py.core.dtypes import C_TYPE, ITEMSIZE
from isaac_py.core.launch import Launch, Schedule, Signature, Source
from isaac_py.core.operand import VECTOR_BYTES, ceil_div, round_up
from isaac_py.ops.gemm.problem import Gemm, Matrix

TEMPLATE = "gemm/repack.cu"
_THREADS = 256
_MAX_VECTORS = 1 << 31  # the kernel counts them in 32 bits
_FIELDS = (
    "blocks",
    "batches",
    "inners",
    "lines",
    "length",
    "pitch",
    "outer",
    "inner",
    "line",
    "step",
)
_SIGNATURE = Signature(
    tuple(f"{job}_{end}" for job in ("first", "second") for end in ("source", "target")),
    tuple(f"{job}_{field}" for job in ("first", "second") for field in _FIELDS),
)


@cache
def _source(dtype: str) -> Source:
    return Source(TEMPLATE, _SIGNATURE, {"input": C_TYPE[dtype], "threads": _THREADS})


def is_affordable(problem: Gemm) -> bool:
    """Whether copies of the operands, padded to whole vectors, stay within twice their size."""
    itemsize, m, n, k = ITEMSIZE[problem.dtype], problem.m, problem.n, problem.k
    if (
        itemsize == 2
        and problem.a_aligned
        and problem.b_aligned
        and min(problem.a[2:] + problem.b[2:]) >= 0
    ):
        return problem.nbytes < _MAX_VECTORS * VECTOR_BYTES
    shortest = min(
        k if problem.a_k_major or itemsize == 1 else m,
        k if problem.b_k_major or itemsize == 1 else n,
    )
    return 2 * shortest * itemsize >= VECTOR_BYTES and problem.nbytes < _MAX_VECTORS * 4


def repack(
    problem: Gemm, operands: Sequence[Matrix], wanted: Sequence[bool], schedule: Schedule
) -> list[Matrix]:
    """`operands` are A and the transpose of B. Each keeps its orientation, except that int8
    becomes K-major."""
    itemsize, packed = ITEMSIZE[problem.dtype], list(operands)
    pointers: list[int] = []
    jobs: list[tuple[int, ...]] = []
    for i, (extent, k_major) in enumerate(
        ((problem.m, problem.a_k_major), (problem.n, problem.b_k_major))
    ):
        if not wanted[i]:
            continue
        k_major |= itemsize == 1
        source = operands[i] if k_major else operands[i].transposed()
        lines, length = (extent, problem.k) if k_major else (problem.k, extent)
        # Lines that start on a cache line are fetched with the fewest sectors.
        pitch = round_up(length, (128 if length * itemsize > 512 else VECTOR_BYTES) // itemsize)
        inners = problem.inner_batches if source.inner else 1
        batches = inners * (problem.batches // problem.inner_batches if source.outer else 1)
        slot = schedule.scratch(batches * lines * pitch * itemsize)
        outer, inner = (
            inners * lines * pitch * bool(source.outer),
            lines * pitch * bool(source.inner),
        )
        target = Matrix(slot, 0, outer, inner, pitch, 1)
        packed[i] = target if k_major else target.transposed()
        blocks = ceil_div(batches * lines * ceil_div(length * itemsize, VECTOR_BYTES), _THREADS)
        pointers += source.slot, slot
        jobs.append((blocks, batches, inners, lines, length, pitch, *source[2:]))
    blocks = sum(job[0] for job in jobs)
    arguments = tuple(pointers * 2)[:4], jobs[0] + jobs[-1]
    schedule.launches.append(Launch(_source(problem.dtype), blocks, _THREADS, *arguments))
    return packed
