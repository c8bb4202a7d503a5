"""Which of a job's kernels are compiled and verified, while the rest are on their way."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from isaac_py.core.family import Kernel
from isaac_py.core.launch import Source
from isaac_py.tuning.compilers import Compilers, probed_sources
from isaac_py.tuning.store import TimingStore
from isaac_py.tuning.tasks import Job


@lru_cache(maxsize=32)
def every_source(job: Job) -> list[Source]:
    kernels = tuple(job.op.kernels(job.device, job.dtype))
    needs = probed_sources(job, kernels, True) + probed_sources(job, kernels, False)
    return list({source.identity: source for sources in needs for source in sources}.values())


class Roster:
    """A kernel is admitted to narrow shapes once their few variants are verified, and to all
    shapes once the rest are. `first` go before any others."""

    def __init__(
        self,
        job: Job,
        kernels: Sequence[Kernel],
        first: Sequence[Kernel],
        compilers: Compilers,
        store: TimingStore,
    ) -> None:
        self._kernels, self._compilers, self._store = kernels, compilers, store
        self._places = {kernel.name: index for index, kernel in enumerate(kernels)}
        self._first = [self._places[each.name] for each in first if each.name in self._places]
        self._needs = {
            narrow: probed_sources(job, tuple(kernels), narrow) for narrow in (True, False)
        }
        # Masks, by whether the shapes are narrow. They are replaced, never changed.
        self.pools = dict.fromkeys(self._needs, np.zeros(len(kernels), bool))
        # No probe reaches a kernel with no needs, so nothing could vouch for it.
        rejected = store.rejected
        self._waiting = {
            (index, narrow)
            for narrow, needs in self._needs.items()
            for index, kernel in enumerate(kernels)
            if needs[index] and kernel.name not in rejected
        }
        self._ready: list[tuple[int, bool]] = []  # compiled; the most promising last

    @property
    def settled(self) -> bool:
        return not self._waiting

    def _queue(self, merit: np.ndarray, screening: bool) -> list[tuple[int, bool]]:
        order = np.argsort(-merit, kind="stable").tolist()
        steps = [(index, False) for index in self._first]
        steps += [(index, True) for index in order] * screening
        steps += [(index, False) for index in order]
        return [step for step in dict.fromkeys(steps) if step in self._waiting]

    def sources(self, merit: np.ndarray, screening: bool) -> Iterator[Source]:
        """What to compile next. While `screening`, narrow variants of all go before the rest."""
        for index, narrow in self._queue(merit, screening):
            yield from self._needs[narrow][index]

    def refresh(self, merit: np.ndarray) -> None:
        finished, ready = self._compilers.finished, []

        def compiled(index: int, narrow: bool) -> bool:
            needs = self._needs[narrow][index]
            return bool(needs) and all(source.identity in finished for source in needs)

        for index, narrow in self._queue(merit, True):
            if compiled(index, False) and (index, False) in self._waiting:
                narrow = False
            elif not compiled(index, narrow):
                continue
            faults = (finished[source.identity] for source in self._needs[narrow][index])
            if fault := next(filter(None, faults), None):
                self.reject(self._kernels[index].name, fault)
            else:
                ready.append((index, narrow))
        self._ready = list(dict.fromkeys(ready))[::-1]

    def take(self) -> tuple[str, bool] | None:
        """A kernel to verify, and whether only for narrow shapes."""
        while self._ready:
            index, narrow = step = self._ready.pop()
            if step in self._waiting:
                self._waiting -= {step, (index, True)}
                return self._kernels[index].name, narrow
        return None

    def _mark(self, name: str, narrow: bool, admitted: bool) -> None:
        pool = self.pools[narrow].copy()
        pool[self._places[name]] = admitted
        self.pools[narrow] = pool

    def admit(self, name: str, narrow: bool) -> None:
        if name not in self._store.rejected:
            for each in {True, narrow}:
                self._mark(name, each, True)

    def reject(self, name: str, why: str) -> None:
        self._store.reject(name, why)
        for narrow in self.pools:
            self._waiting.discard((self._places[name], narrow))
            self._mark(name, narrow, False)
