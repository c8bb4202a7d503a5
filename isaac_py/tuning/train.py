"""Trains the network that corrects the analytical estimates.

The loss compares kernels within a shape, which no library's regressor offers, and training can
go on in slices of milliseconds while a device measures.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isaac_py.predictor.model import Model
from isaac_py.predictor.network import Network, drop_negligible
from isaac_py.tuning.examples import Examples

HIDDEN = (64, 24)
STEP_SIZE = 8e-3
_SHAPES, _EACH = 32, 12  # in a batch
_WARM_UP_STEPS = 60
# The fewer the shapes, the harder weights are drawn back: to zero, or to the model in use if it
# has learnt from other timings, and then up to so many times harder.
_DECAY_SHAPES, _MOST_DECAY, _MOST_ANCHORING = 500, 1.5, 16
_OWN_SCALE = 0.5  # slows what a kernel learns alone, beside what it learns with its relatives
# The loss has three parts: errors between the kernels of a shape, which beyond this size count
# only linearly; a little of the error that they share; and the time lost by a pick that is
# drawn at this temperature.
_LARGE_ERROR, _SHARED_WEIGHT, _TEMPERATURE = 0.15, 0.1, 0.05


class _Weights(NamedTuple):
    inputs: np.ndarray
    descriptions: np.ndarray
    own: np.ndarray
    second: np.ndarray
    second_offsets: np.ndarray
    output: np.ndarray
    output_offset: np.ndarray


def _loss_slopes(errors: np.ndarray, regrets: np.ndarray) -> np.ndarray:
    """By prediction. Both arguments have a row for each shape."""
    shared = errors.mean(1, keepdims=True)
    slopes = (errors - shared).clip(-_LARGE_ERROR, _LARGE_ERROR)
    slopes += _SHARED_WEIGHT * shared.clip(-0.3, 0.3)
    ranks = (errors + regrets) / _TEMPERATURE
    chances = np.exp(np.maximum(ranks.min(1, keepdims=True) - ranks, -20))
    chances /= chances.sum(1, keepdims=True)
    slopes -= _EACH * chances * (regrets - (chances * regrets).sum(1, keepdims=True))
    flat: np.ndarray = slopes.ravel()
    return flat


def experience(model: Model) -> tuple[float, bool]:
    """How many shapes it has learnt from, of which fewer count where its kernels have changed or
    cannot run; and whether today's timings may be among those."""
    header = model.header
    names = {each.name for each in model.kernels}
    left = float(np.mean([name in names for name in header.get("kernels", names)]))
    same = model.origin == "tuned" and not model.stale
    return header.get("shapes", 0) * left**2 / (1 + model.stale), same


class Learner:
    """A network over all the kernels of `examples`, and Adam's state."""

    def __init__(self, examples: Examples, seed: int, start: Model | None = None) -> None:
        self._examples, self._rng, self.steps = examples, np.random.default_rng(seed), 0
        (count, described), inputs = examples.descriptions.shape, len(examples.scale)
        network = start.network if start else None
        first, second = network.second_weights.shape if network else HIDDEN
        shapes = [(inputs, first), (described, first), (count, first), (first, second)]
        shapes += [(second,), (second,), (1,)]  # type: ignore[list-item]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        self._state = np.zeros((4, ends[-1]), np.float32)  # weights, slopes, and their moments
        self._weights, self._slopes = (
            _Weights(*map(np.reshape, np.split(flat, ends[:-1]), shapes))
            for flat in self._state[:2]
        )
        spreads = inputs**-0.5, 0.2, 0, first**-0.5, 0, 0.005, 0
        for array, spread in zip(self._weights, spreads, strict=True):
            array[...] = self._rng.normal(0, spread, array.shape)
        self._start_shapes, self._start_overlaps = 0.0, False
        if start and network:
            self._copy(network, [kernel.name for kernel in start.kernels])
            self._start_shapes, self._start_overlaps = experience(start)
        self._start = self._state[0].copy()

    def _copy(self, network: Network, names: Sequence[str]) -> None:
        """Takes over its predictions. Kernels that it lacks get those of their relatives."""
        examples, weights = self._examples, self._weights
        places = {kernel.name: index for index, kernel in enumerate(examples.stacked.kernels)}
        theirs = [index for index, name in enumerate(names) if name in places]
        ours, rows = [places[names[index]] for index in theirs], len(network.first_weights)
        random = _Weights(*map(np.copy, weights))
        weights.inputs[...] = 0
        weights.inputs[:rows] = network.first_weights * examples.scale[:rows, None]
        offsets = network.kernel_offsets[theirs] - examples.shifts[ours] @ weights.inputs
        described = examples.descriptions[ours]
        ridge = described.T @ described + 0.5 * np.eye(described.shape[1])
        weights.descriptions[...] = np.linalg.solve(ridge, described.T @ offsets)
        weights.own[ours] = (offsets - described @ weights.descriptions) / _OWN_SCALE
        for array, values in zip(weights[3:], network[2:], strict=True):
            array[...] = values
        # A unit with no say would never learn again, so it starts afresh.
        first, second = (~live for live in network.live_units())
        for array, fresh in zip(weights[:3], random, strict=False):
            array[:, first] = fresh[:, first]
        weights.second[:, second], weights.second_offsets[second] = random.second[:, second], 0

    def step(self, size: float = STEP_SIZE) -> None:
        weights, slopes = self._weights, self._slopes
        inputs, kernels, targets, regrets, _ = self._examples.draw(self._rng, _SHAPES, _EACH)
        described = self._examples.descriptions.take(kernels, 0)
        first = weights.own.take(kernels, 0)
        first *= _OWN_SCALE
        first += inputs @ weights.inputs
        first += described @ weights.descriptions
        first *= (first_on := first > 0)
        second = first @ weights.second
        second += weights.second_offsets
        second *= (second_on := second > 0)
        errors = second @ weights.output + weights.output_offset - targets

        at_output = _loss_slopes(errors.reshape(_SHAPES, -1), regrets.reshape(_SHAPES, -1))
        at_second = at_output[:, None] * weights.output
        at_second *= second_on
        at_first = at_second @ weights.second.T
        at_first *= first_on
        slopes.output_offset[...], slopes.second_offsets[...] = at_output.sum(), at_second.sum(0)
        np.dot(at_output, second, slopes.output)
        np.dot(first.T, at_second, slopes.second)
        np.dot(inputs.T, at_first, slopes.inputs)
        np.dot(described.T, at_first, slopes.descriptions)
        slopes.own[...] = 0
        places = kernels[:, None] * first.shape[1] + np.arange(first.shape[1])
        np.add.at(slopes.own.ravel(), places.ravel(), at_first.ravel())
        self._update(size)

    def _update(self, size: float) -> None:
        weights, slopes, mean, square = self._state
        self.steps += 1
        size *= min(self.steps / _WARM_UP_STEPS, 1)
        mean *= 0.9
        mean += slopes
        square *= 0.99
        square += np.square(slopes, slopes)
        np.sqrt(square, slopes)
        slopes += 1e-5
        np.divide(mean, slopes, slopes)
        slopes *= size * math.sqrt(1 - 0.99**self.steps)  # the moments' scales, 10 and 100, cancel
        weights -= slopes
        shapes = len(self._examples)
        decay, unseen = _DECAY_SHAPES / shapes, self._start_shapes - shapes * self._start_overlaps
        if unseen > 0:
            decay *= min(1 + 3 * unseen / shapes, _MOST_ANCHORING)
            weights += min(size * decay, 0.5) * (self._start - weights)
        else:
            weights *= 1 - size * min(decay, _MOST_DECAY)
        if self.steps % 128 == 0:
            drop_negligible(self._state)

    def network(self) -> Network:
        examples, weights = self._examples, self._weights
        offsets = examples.shifts @ weights.inputs + examples.descriptions @ weights.descriptions
        offsets += _OWN_SCALE * weights.own
        parts = examples.encoding @ weights.inputs, offsets, *weights[3:]
        network = Network(*(np.array(part, np.float32) for part in parts))
        for part in network:
            drop_negligible(part)
        return network
