"""From timings of a few kernels on each shape, to a portfolio and its network."""

import itertools
import time
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from isaac_py.core.family import Kernel, Problem
from isaac_py.predictor.model import Model
from isaac_py.tuning.examples import Examples
from isaac_py.tuning.portfolio import choose_portfolio
from isaac_py.tuning.sampling import sample_shapes
from isaac_py.tuning.tasks import Job, kernel_named
from isaac_py.tuning.train import STEP_SIZE, Learner

PORTFOLIO = 96
_MIN_GAIN = 5e-5  # of the mean log time, for a kernel to be worth compiling
_ENOUGH_SHAPES = 400
_STEPS_A_SHAPE, _LEAST_STEPS, _MAX_STEPS = 3, 500, 40_000
# A portfolio is chosen on this many shapes. Where fewer were timed, the network imagines more.
_FEWEST_SHAPES, _MOST_SHAPES = 1500, 4000
_CONTENDERS = 48


def _train(learner: Learner, steps: int, deadline: float) -> None:
    """The step size falls to zero at whichever comes first, the last step or the deadline."""
    start = time.monotonic()
    for step in range(steps):
        done = max(step / steps, (time.monotonic() - start) / max(deadline - start, 0.3))
        if done >= 1:
            break
        learner.step(STEP_SIZE * (1 - done))


def _contenders(
    kernels: Sequence[Kernel], problem: Problem, predicted: np.ndarray, measured: np.ndarray | None
) -> np.ndarray:
    """Their log times on one shape: measured where they were, and otherwise predicted."""
    logs = np.full(len(kernels), np.nan) if measured is None else measured.copy()
    if measured is not None:
        best = np.nanmin(measured)
        shift = np.mean((measured - predicted)[measured < best + 0.3])
        predicted = np.maximum(predicted + shift, best)
    legal = (i for i in predicted.argsort().tolist() if kernels[i].accepts(problem))
    found = list(itertools.islice(legal, _CONTENDERS))
    logs[found] = np.where(np.isnan(logs[found]), predicted[found], logs[found])
    return logs


def learn_model(
    job: Job, table: pd.DataFrame, eligible: Collection[str], start: Model | None, deadline: float
) -> Model:
    """`table` has a row for each shape and a column for each kernel, `eligible` or not. The
    kernels of `start` need no timings, since its network knows them."""
    op, device, dtype = job
    inherited = [kernel.name for kernel in start.kernels] if start and start.network else []
    table = table.reindex(columns=list(dict.fromkeys([*table.columns, *inherited])))
    kernels = [kernel_named(job, name) for name in table.columns]
    examples, logs = Examples(job, kernels), np.log(table.to_numpy())
    features = examples.stacked.features
    problems = [op.case(shape, dtype).problem for shape in table.index]
    for shape, problem, row in zip(table.index, problems, logs, strict=True):
        (timed,) = np.nonzero(~np.isnan(row))
        examples.put(shape, features(problem).table, timed, row[timed])
    examples.gather()

    timed_ones = np.random.default_rng(0).permutation(len(table))[:_MOST_SHAPES]
    imagined = itertools.islice(sample_shapes(job, False, [2]), max(_FEWEST_SHAPES - len(table), 0))
    known: list[tuple[Problem, np.ndarray | None]] = [(problems[i], logs[i]) for i in timed_ones]
    known += [(op.case(shape, dtype).problem, None) for shape in imagined]
    with threadpool_limits(1):
        learner = Learner(examples, 0, start)
        _train(learner, min(_LEAST_STEPS + _STEPS_A_SHAPE * len(table), _MAX_STEPS), deadline)
        predict = (network := learner.network()).predictor()
        rows = [_contenders(kernels, p, predict(features(p).table), row) for p, row in known]

    fallback = Model.analytical(*job).fallback
    # A few hundred shapes miss whole regimes, which the starters were chosen to cover.
    few = len(table) < _ENOUGH_SHAPES and not inherited
    required = [kernel.name for kernel in (op.starters(device, dtype) if few else [fallback])]
    times = pd.DataFrame(np.exp(rows), columns=table.columns)
    times = times[list(dict.fromkeys([*eligible, *inherited]))].dropna(how="all")
    names = choose_portfolio(times, PORTFOLIO, _MIN_GAIN, required)
    kept = table.columns.get_indexer(names).tolist()
    return Model([kernels[i] for i in kept], network.for_kernels(kept), fallback, "tuned")
