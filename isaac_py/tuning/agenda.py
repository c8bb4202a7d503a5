"""Which shape to time next, and with which kernels."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from isaac_py.core.family import Kernel
from isaac_py.tuning.guide import Guide
from isaac_py.tuning.sampling import is_held_out, sample_shapes
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Entry, Job, Timing

_HELD_OUT_BREADTH = 2
_MOST_NARROW = 0.7  # of the shapes


class Trial(NamedTuple):
    shape: str
    narrow: bool
    entries: list[Entry]
    considered: np.ndarray  # a mask of the kernels that have now had their chance on this shape
    is_new: bool


class Agenda:
    """A shape is taken up again for kernels that were not there the first time: those compiled
    since, and those of an edited family."""

    def __init__(
        self, job: Job, kernels: Sequence[Kernel], guide: Guide, store: TimingStore, learnt: int
    ) -> None:
        """`learnt` counts the shapes behind the model in use."""
        self._job, self._guide, self._store = job, guide, store
        self._names = np.array([kernel.name for kernel in kernels], object)
        self._places = {kernel.name: index for index, kernel in enumerate(kernels)}
        self._rng = np.random.default_rng(0)
        self._seen: dict[str, tuple[bool, np.ndarray]] = {}  # narrow, and who was considered
        self._timed: dict[str, set[str]] = {}

        rows = store.rows()
        rows = rows[rows["kernel"].isin(self._places)]
        known = {
            narrow: np.isin(self._names, rows["kernel"][rows["narrow"] <= narrow].unique())
            for narrow in (True, False)
        }
        stored: dict[str, list[Timing]] = {}
        columns = (rows[name].tolist() for name in ("shape", "narrow", "kernel", "us", "launches"))
        for shape, narrow, name, us, launches in zip(*columns, strict=True):
            self._seen[shape] = narrow, known[narrow]
            if us > 0:
                stored.setdefault(shape, []).append(Timing(name, us, launches))
        for shape, timings in stored.items():
            self._learn(shape, timings)
        # So that its shapes differ from those stored, those that model knows, and a twin's.
        seed = [0, len(self._seen), learnt, job.op.dtypes.index(job.dtype)]
        self._streams = {
            (narrow, held_out): self._unseen(narrow, held_out, seed)
            for narrow, held_out in ((True, False), (False, False), (False, True))
        }
        self._revisits: dict[bool, Iterator[str]] = {}

    def __len__(self) -> int:
        return len(self._timed)

    def _unseen(self, narrow: bool, held_out: bool, seed: list[int]) -> Iterator[str]:
        for shape in sample_shapes(self._job, narrow, seed):
            if is_held_out(shape) == held_out and shape not in self._seen:
                yield shape

    def _learn(self, shape: str, timings: Sequence[Timing]) -> None:
        self._timed.setdefault(shape, set()).update(each.kernel for each in timings)
        if not is_held_out(shape):
            self._guide.record(shape, timings)

    def _trial(self, shape: str, narrow: bool, pool: np.ndarray) -> Trial | None:
        held_out, before = is_held_out(shape), self._seen.get(shape)
        late = pool & ~before[1] if before else pool
        if not held_out and not late.any():
            return None
        breadth = _HELD_OUT_BREADTH if held_out else 1
        entries = self._guide.select(shape, pool, breadth, explore=not before)
        # A held-out shape also gets today's favourites, lest the next model's pick lack a timing.
        favourites, timed = 3 * breadth * held_out, self._timed.get(shape, ())
        entries = [
            each
            for rank, each in enumerate(entries)
            if each.kernel not in timed and (rank < favourites or late[self._places[each.kernel]])
        ]
        self._seen[shape] = narrow, (considered := pool | before[1] if before else pool)
        return Trial(shape, narrow, entries, considered, not before)

    def new(self, pools: dict[bool, np.ndarray], held_out: bool) -> Trial | None:
        """A shape is narrow the more often, the more merit lies with kernels that need that."""
        merit = self._guide.merit + 0.01
        waiting = merit[pools[True] & ~pools[False]].sum() / merit[pools[True]].sum()
        narrow = not held_out and bool(self._rng.random() < min(2 * waiting, _MOST_NARROW))
        for each in (narrow, False):
            if shape := next(self._streams[each, held_out], None):
                return self._trial(shape, each, pools[each])
        return None

    def revisit(self, pools: dict[bool, np.ndarray], held_out: bool) -> Trial | None:
        """Goes once through the shapes that had been seen when it was first asked."""
        if held_out not in self._revisits:
            self._revisits[held_out] = iter([s for s in self._seen if is_held_out(s) == held_out])
        for shape in self._revisits[held_out]:
            narrow = self._seen[shape][0]
            if trial := self._trial(shape, narrow, pools[narrow]):
                return trial
        return None

    def finish(self, trial: Trial, timings: Sequence[Timing]) -> None:
        tried = [each.kernel for each in timings]
        if is_held_out(trial.shape):  # a score must know which kernels had their chance
            timed = self._timed.get(trial.shape, ())
            tried = [name for name in self._names[trial.considered] if name not in timed]
        self._store.add(trial.shape, trial.narrow, tried, timings)
        self._learn(trial.shape, timings)
