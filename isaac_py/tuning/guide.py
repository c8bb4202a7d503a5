"""Decides which kernels are worth timing on a shape, from networks that learn as timings arrive."""

import math
import time
from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np

from isaac_py.core.family import Kernel
from isaac_py.predictor.model import Model
from isaac_py.tuning.examples import Examples
from isaac_py.tuning.portfolio import cost_us
from isaac_py.tuning.tasks import Entry, Job, Timing
from isaac_py.tuning.train import STEP_SIZE, Learner

# Distinct launches to time on a shape; on a long one, as many as run in this time.
WIDTH, _FEWEST, _SHAPE_US = 22, 8, {"gpu": 2500.0, "cpu": 25_000.0}
_MARGIN = 0.2  # in log(time): a kernel that at best is this far behind is hopeless
_NOVELTY = 0.6  # the doubt about a kernel that has never been timed
_CHANCE = 0.05  # and about any kernel
_EXPLORERS, _EXPLORED = 2, math.log(4)  # hopeless kernels that are timed to keep them looking so
_STEPS_A_SHAPE = 20  # more would only memorise
_MERIT_SHAPES, _MERIT_KERNELS = 300, 10


class Guide:
    """Two networks, of which one starts from the model in use. Where they disagree, or a kernel
    has few timings, it gets the benefit of the doubt."""

    def __init__(self, job: Job, kernels: Sequence[Kernel], incumbent: Model) -> None:
        self._job, self._kernels, self._incumbent = job, kernels, incumbent
        self._places = {kernel.name: index for index, kernel in enumerate(kernels)}
        self._examples, self._gathered, self._changes = Examples(job, kernels), 0, 0
        self._learners = [Learner(self._examples, 0, incumbent), Learner(self._examples, 1)]
        self._predictors = [each.network().predictor() for each in self._learners]
        self._rng = np.random.default_rng(0)
        self._logs: dict[str, dict[int, float]] = {}
        self.counts = np.zeros(len(kernels))  # of timings
        # How often each kernel has lately looked like a winner, whether or not it could be timed.
        self.merit = np.zeros(len(kernels))

    def record(self, shape: str, timings: Iterable[Timing]) -> None:
        new = {self._places[name]: math.log(cost_us(us, n)) for name, us, n in timings}
        if new:
            logs = self._logs[shape] = self._logs.get(shape, {}) | new
            problem = self._job.op.case(shape, self._job.dtype).problem
            table = self._examples.stacked.features(problem).table
            self._examples.put(shape, table, np.array(list(logs)), np.array(list(logs.values())))
            self.counts[list(new)] += 1
            self._changes += 1

    def learn(self, seconds: float) -> bool:
        """False if there is nothing new to learn from."""
        end, limit = time.monotonic() + seconds, _STEPS_A_SHAPE * self._changes
        if self._learners[0].steps >= limit:
            return False
        if self._changes > 1.05 * self._gathered:
            self._examples.gather()
            self._gathered = self._changes
        while self._learners[0].steps < limit:
            for learner in self._learners:
                learner.step(STEP_SIZE / 2 / math.sqrt(1 + learner.steps / 1000))
            if time.monotonic() > end:
                break
        self._predictors = [each.network().predictor() for each in self._learners]
        return True

    def select(
        self, shape: str, pool: np.ndarray, breadth: int = 1, explore: bool = True
    ) -> list[Entry]:
        """The kernels of `pool`, a mask, that may be the fastest on `shape`, and a few others.
        The first is the likeliest. `breadth` multiplies their number and the margin."""
        problem = self._job.op.case(shape, self._job.dtype).problem
        table, splits = self._examples.stacked.features(problem)
        one, other = (predict(table) for predict in self._predictors)
        mean = (one + other) / 2
        doubt = abs(one - other) / 2 + _NOVELTY / np.sqrt(1 + self.counts)
        hope = mean - (doubt + _CHANCE) * self._rng.exponential(1, len(mean))

        def legal(order: np.ndarray) -> Iterable[int]:
            return (index for index in order.tolist() if self._kernels[index].accepts(problem))

        def ranked(scores: np.ndarray) -> Iterable[int]:
            return legal((order := scores.argsort())[pool[order]])

        self.merit *= 1 - 1 / _MERIT_SHAPES
        for rank, index in enumerate(islice(legal(mean.argsort()), _MERIT_KERNELS)):
            self.merit[index] += 1 / (1 + rank)
        chosen = [i for scores in (mean, one, other) for i in islice(ranked(scores), breadth)]
        if not chosen:
            return []
        pick = self._places.get(self._incumbent.choose(problem, with_pins=False).kernel.name)
        chosen += [pick] if pick is not None and pool[pick] else []
        best = float(mean[chosen[0]])
        # Kernels with one estimate mostly launch the very same, and are then timed once.
        estimates, distinct = table[0].tolist(), set[float]()
        affordable = _SHAPE_US[self._job.device.kind] / math.exp(min(max(best, 0), 20))
        width = min(max(affordable, _FEWEST), WIDTH) * breadth
        for index in ranked(hope):
            if hope[index] > best + (_EXPLORED if len(distinct) < _FEWEST else _MARGIN * breadth):
                break
            distinct.add(estimates[index])
            if len(distinct) > width or len(chosen) > 2.5 * width:
                break
            chosen.append(index)
        # The runners-up of the estimate alone, since a new network would fall for those.
        wild = np.where(mean < best + _EXPLORED, table[0] + self._rng.gumbel(0, 0.3, len(mean)), 99)
        others = (index for index in ranked(wild) if wild[index] < 99 and index not in chosen)
        chosen += islice(others, _EXPLORERS * explore)
        # With equal repeats, the first launch's lack of overlap costs every rival the same.
        expected = np.exp(np.maximum(mean - 0.7, best).clip(-5, 20)).tolist()
        return [
            Entry(self._kernels[index].name, int(splits[index]), expected[index])
            for index in dict.fromkeys(chosen)
        ]
