"""Exact nearest neighbours among a million binary embeddings, stored as `numpy.packbits` bytes.

    python examples/hamming_search.py

Signs that agree add 1 and signs that differ take 1 away, so distance = (bits - product) / 2.
"""

import argparse
from typing import Any

import numpy as np

import isaac_py as isaac
from isaac_py.bench.workbench import open_workbench
from isaac_py.runtime.devices import find_device

BITS, QUERIES, FLIPPED_SHARE = 1024, 256, 0.25


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--count", type=int, default=1_000_000, help="of embeddings")
    parser.add_argument("--cpu", action="store_true", help="even where there is a GPU")
    arguments = parser.parse_args()
    on_gpu = not arguments.cpu and find_device().backend == "cuda"
    bench = open_workbench(find_device(None if on_gpu else "cpu"))

    # Each query is a noisy copy of one random embedding.
    rng = np.random.default_rng(0)
    embeddings = rng.integers(0, 256, (arguments.count, BITS // 8), np.uint8)
    planted = rng.integers(0, arguments.count, QUERIES)
    noisy = embeddings[planted] ^ np.packbits(rng.random((QUERIES, BITS)) < FLIPPED_SHARE, axis=1)

    index = isaac.PackedSigns.from_packbits(bench.from_numpy(embeddings)).T
    queries = isaac.PackedSigns.from_packbits(bench.from_numpy(noisy))

    def products() -> Any:
        return isaac.xnor_matmul(queries, index, dtype="int16")

    scores = products()
    nearest = bench.to_numpy(scores.argmax(1))
    distance = (BITS - int(scores[0, nearest[0]])) // 2
    assert distance == np.bitwise_count(noisy[0] ^ embeddings[nearest[0]]).sum()
    print(f"found {np.sum(nearest == planted)} of {QUERIES} planted neighbours")
    print(f"the first is embedding {nearest[0]}, at distance {distance} of {BITS}")
    microseconds = min(bench.whole_call_us([products]) for _ in range(3))
    print(
        f"{QUERIES * arguments.count:,} distances in {microseconds:,.0f} µs on {bench.device.name}"
    )


if __name__ == "__main__":
    main()
