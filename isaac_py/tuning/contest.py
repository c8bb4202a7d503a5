"""Finds the fastest kernel of a whole space on one shape."""

import math
from collections.abc import Callable, Sequence

from isaac_py.core.family import Kernel
from isaac_py.tuning.fit import geomean
from isaac_py.tuning.lab import Lab
from isaac_py.tuning.tasks import Job

_FRONT_RUNNERS = 4
_EFFORT = 3


class Contest:
    """Of the kernels entered, those that give right answers take part. `leniency` is
    `Lab.time`'s."""

    def __init__(
        self,
        job: Job,
        lab: Lab,
        entered: Sequence[Kernel],
        progress: Callable[[str], None],
        leniency: float,
        deadline: float = math.inf,
        extra_launch_us: float = 0.0,
    ) -> None:
        self._job, self._lab, self._extra_launch_us = job, lab, extra_launch_us
        self._leniency = leniency
        self.rejected: dict[str, str] = {}
        self.names: list[str] = []
        for kernel in lab.qualify(job, entered, False, deadline, self.rejected.__setitem__):
            self.names.append(kernel.name)
            progress(f"{job}: compiled and verified {len(self.names)} of {len(entered)} kernels")

    def _times(
        self, shape: str, names: list[str], rivals: list[str], effort: int
    ) -> dict[str, float]:
        names = [name for name in names if name not in self.rejected]
        timings = self._lab.time(
            self._job, shape, names, self.rejected.__setitem__, rivals, effort, self._leniency
        )
        return {name: us + self._extra_launch_us * (launches - 1) for name, us, launches in timings}

    def heats(self, shape: str) -> dict[str, float]:
        """A quick time for every kernel that is legal and not hopeless."""
        return self._times(shape, self.names, self.names, 1)

    def winner(self, shape: str, heats: dict[str, float]) -> str | None:
        front = sorted(heats, key=heats.__getitem__)[:_FRONT_RUNNERS]
        times = self._times(shape, front, [], _EFFORT)
        return min(times, key=times.__getitem__, default=None)

    def final(self, shape: str, names: Sequence[str]) -> dict[str, float]:
        """A winner's own timings flatter it, so these meet afresh, once in each order."""
        order = list(dict.fromkeys(names))
        first, second = (self._times(shape, each, [], _EFFORT) for each in (order, order[::-1]))
        return {name: geomean([first[name], second[name]]) for name in first if name in second}
