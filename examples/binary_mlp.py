"""A binary network that reads scikit-learn's digits, then a large one timed beside floats.

    python examples/binary_mlp.py

It needs the `examples` extra. It trains in NumPy, and infers on an NVIDIA GPU if there is one, and
otherwise on the CPU.
"""

import argparse
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import isaac_py as isaac
from isaac_py.bench.workbench import Workbench, open_workbench
from isaac_py.runtime.devices import find_device


class BinaryMlp:
    """Activations stay packed from the input to the last layer."""

    def __init__(self, weights: Sequence[Any], thresholds: Sequence[Any]) -> None:
        self.weights = [isaac.pack_signs(each, axis=0) for each in weights]
        self.thresholds = thresholds

    def __call__(self, x: Any) -> Any:
        for weight, threshold in zip(self.weights, self.thresholds, strict=False):
            x = isaac.xnor_matmul(x, weight, threshold=threshold)
        return isaac.xnor_matmul(x, self.weights[-1])


def sign(x: np.ndarray) -> np.ndarray:
    return np.where(x < 0, np.float32(-1), np.float32(1))


def train(x: np.ndarray, labels: np.ndarray, epochs: int) -> tuple[list[Any], list[Any]]:
    """One hidden layer, by BinaryNet's rule: gradients pass straight through each sign."""
    rng = np.random.default_rng(0)
    first, second = (rng.normal(0, 0.05, shape) for shape in ((x.shape[1], 512), (512, 10)))
    threshold, spread = np.zeros(512), np.sqrt(x.shape[1])
    for epoch in range(epochs):
        rate = 0.002 * (1 - epoch / epochs)
        for batch in np.array_split(rng.permutation(len(x)), len(x) // 64):
            margins = (x[batch] @ sign(first) - threshold) / spread
            hidden = sign(margins)
            odds = np.exp(hidden @ sign(second) / 32)
            error = odds / odds.sum(1, keepdims=True) - np.eye(10)[labels[batch]]
            blame = error @ sign(second).T * (np.abs(margins) < 1)
            second = np.clip(second - rate * hidden.T @ error, -1, 1)
            first = np.clip(first - rate * x[batch].T @ blame, -1, 1)
            threshold += rate * blame.sum(0)
    return [first, second], [np.ceil(threshold).astype(np.int32)]


def classify_digits(bench: Workbench, epochs: int) -> None:
    pixels, labels = load_digits(return_X_y=True)
    # Each pixel becomes four signs, one for each level of grey that it passes.
    x = sign((pixels[:, :, None] - [2, 6, 10, 14]).reshape(len(pixels), -1))
    x, held_out, labels, answers = train_test_split(x, labels, random_state=0)
    weights, thresholds = train(x, labels, epochs)
    network = BinaryMlp(*([bench.from_numpy(a) for a in each] for each in (weights, thresholds)))
    scores = bench.to_numpy(network(bench.from_numpy(held_out)))
    expected = sign(held_out @ sign(weights[0]) - thresholds[0]) @ sign(weights[1])
    np.testing.assert_array_equal(scores, expected)
    accuracy = np.mean(scores.argmax(1) == answers)
    print(f"{accuracy:.1%} of {len(answers)} held-out digits right; every score agrees with NumPy")


def time_large_network(bench: Workbench, batch: int, width: int) -> tuple[float, float]:
    """Microseconds on packed signs, with the input's packing, and on floats."""
    dtype = np.float16 if bench.device.kind == "gpu" else np.float32
    sizes, rng = (784, width, width, width, 10), np.random.default_rng(0)

    def signs(*shape: int) -> Any:
        return bench.from_numpy(sign(rng.standard_normal(shape, np.float32)).astype(dtype))

    def microseconds(function: Callable[[], Any]) -> float:
        function()
        replay = bench.record([function] * 3)  # a CUDA graph, on a GPU
        return min(replay() for _ in range(3)) / 3

    x, weights = signs(batch, 784), [signs(*shape) for shape in pairwise(sizes)]
    network = BinaryMlp(weights, [bench.from_numpy(np.zeros(width, np.int32))] * 3)

    def in_floats() -> Any:
        hidden = x
        for weight in weights[:-1]:
            hidden = bench.xp.sign(hidden @ weight)
        return hidden @ weights[-1]

    return microseconds(lambda: network(x)), microseconds(in_floats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--batch", type=int, default=10_000, help="of the timed network")
    parser.add_argument("--width", type=int, default=4096, help="of the timed network")
    parser.add_argument("--epochs", type=int, default=30, help="of training on the digits")
    parser.add_argument("--cpu", action="store_true", help="even where there is a GPU")
    arguments = parser.parse_args()
    on_gpu = not arguments.cpu and find_device().backend == "cuda"
    bench = open_workbench(find_device(None if on_gpu else "cpu"))
    classify_digits(bench, arguments.epochs)
    ours, theirs = time_large_network(bench, arguments.batch, arguments.width)
    print(f"Three layers of {arguments.width}, batch {arguments.batch}, on {bench.device.name}:")
    print(f"  packed signs, input packing included  {ours:10.0f} µs")
    print(f"  {bench.library + ' floats':37} {theirs:10.0f} µs  ({theirs / ours:.1f}x)")


if __name__ == "__main__":
    main()
