"""A shape-aware softmax. Tune it with `isaac tune --op examples/softmax.py`, then run it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

import isaac_py as isaac
from isaac_py.custom import CustomOp, Device, Family, Schedule, Sizes, Tiling, ceil_div


@dataclass(frozen=True)
class Teams(Family[Sizes]):
    threads: int
    lanes: int  # threads that share a row
    run: int  # rows that a team takes in turn

    family, templates = "teams", (str(Path(__file__).resolve().with_suffix(".cl")),)

    @classmethod
    def space(cls, device: Device, dtype: str) -> dict[str, list[int]]:
        if device.kind == "cpu":
            return {"threads": [1], "lanes": [1], "run": [1, 8, 64, 512]}
        return {"threads": [256], "lanes": [1, 4, 16, 32, 128, 256], "run": [1, 4]}

    @classmethod
    def starters(cls, device: Device, dtype: str) -> list[tuple[int, ...]]:
        return [(1, 1, 8)] if device.kind == "cpu" else [(256, 32, 1), (256, 256, 1)]

    def tiling(self) -> Tiling:
        rows, cells = self.threads // self.lanes * self.run, self.threads * self.run
        return Tiling((rows, self.lanes), 20 * cells, step_bytes=8 * cells, finish_bytes=0)

    def enqueue(self, problem: Sizes, split: int, schedule: Schedule) -> None:
        blocks = ceil_div(problem.extents[0], self.tiling().tile[0])
        schedule.launches.append(problem.launch(self, blocks, self.threads))


class Softmax(CustomOp):
    name, dtypes, families = "softmax", ("float32",), (Teams,)
    sizes = {"rows": (1, 100_000), "width": (1, 32_768)}  # noqa: RUF012
    inputs, output = {"x": ("rows", "width")}, ("rows", "width")
    roundings = 1024  # a long row's sum gathers error

    def expected(self, x: np.ndarray) -> np.ndarray:
        powers = np.exp(x - x.max(axis=1, keepdims=True))
        return powers / powers.sum(axis=1, keepdims=True)


OP = Softmax()
softmax = OP.function()

if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((1000, 300), np.float32)
    print("largest error:", abs(softmax(x) - OP.expected(x)).max())
    print(isaac.explain(softmax, x))
