"""BERT-base and GPT-2 with and without `accelerate`, with outputs and gradients compared.

Run as `python benchmarks/models.py` on a machine with an NVIDIA GPU, PyTorch and transformers.
The weights are random. It exits with 1 if any result differs by more than rounding explains.
"""

import argparse
import copy
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
import transformers
from tables import header, row, times
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from isaac_py.runtime.cache import entries
from isaac_py.torch import accelerate

MODELS = {"BERT-base": "BertForMaskedLM", "GPT-2": "GPT2LMHeadModel"}
TINY = {"vocab_size": 99, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
TOLERANCE = {torch.float32: 1e-3, torch.float16: 2e-2}
ROUNDS, NEW_LENGTHS = 5, 40
# cuDNN's attention builds a plan for each new length, which would swamp both contenders.
PLANLESS_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

Call = Callable[[], object]


def race(rounds: Sequence[Sequence[Call]]) -> list[float]:
    """Each contender's median milliseconds. They take turns to go first."""
    wait = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    found: list[list[float]] = [[], []]
    for turn, calls in enumerate(rounds):
        for index in (turn % 2, 1 - turn % 2):
            wait()
            start = time.perf_counter()
            calls[index]()
            wait()
            found[index].append(1e3 * (time.perf_counter() - start))
    return [statistics.median(each) for each in found]


def difference(expected: Sequence[Tensor], actual: Sequence[Tensor]) -> float:
    """The worst relative error of any tensor. The floor is for gradients that are zero but for
    rounding, such as that of the keys' bias."""
    sizes = torch.stack([x.float().norm() for x in expected])
    errors = torch.stack([(x - y).float().norm() for x, y in zip(expected, actual, strict=True)])
    return float((errors / sizes.clamp(min=1e-4 * sizes.max())).max())


def tokens_for(model: nn.Module, batch: int, length: int) -> Tensor:
    return torch.randint(model.config.vocab_size, (batch, length), device=model.device)


@torch.inference_mode()
def inference(pair: Sequence[nn.Module], batch: int, length: int) -> tuple[list[float], float]:
    tokens = tokens_for(pair[0], batch, length)
    error = difference(*[[model(tokens).logits] for model in pair])
    return race([[partial(model, tokens) for model in pair]] * ROUNDS), error


def training(pair: Sequence[nn.Module], batch: int, length: int) -> tuple[list[float], float]:
    """Forward, backward and AdamW, with dropout. Gradients are compared without it."""
    tokens = tokens_for(pair[0], batch, length)
    losses = (model(tokens, labels=tokens).loss for model in pair)
    error = difference(
        *map(torch.autograd.grad, losses, [list(model.parameters()) for model in pair])
    )

    def step(model: nn.Module, optimizer: torch.optim.Optimizer) -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    # A rate of 0 costs the same, and keeps the two models equal for later comparisons.
    steps = [
        partial(step, m.train(), torch.optim.AdamW(m.parameters(), 0, fused=True)) for m in pair
    ]
    race([steps])
    medians = race([steps] * ROUNDS)
    for model in pair:
        model.eval()
    return medians, error


@torch.inference_mode()
def new_lengths(
    pair: Sequence[nn.Module], batch: int, longest: int, turn: int
) -> tuple[list[float], float]:
    """No length comes twice. In the first turn both contenders are still loading kernels."""
    lengths = random.Random(0).sample(range(2, longest), min(2 * NEW_LENGTHS, longest - 2))
    inputs = [tokens_for(pair[0], batch, length) for length in lengths[turn::2]]
    with sdpa_kernel(PLANLESS_ATTENTION):
        medians = race([[partial(model, tokens) for model in pair] for tokens in inputs])
        error = difference(*[[model(tokens).logits for tokens in inputs[:4]] for model in pair])
    return medians, error


TASKS = [
    (torch.float32, "inference", 16, inference),
    (torch.float32, "training", 16, training),
    (torch.float32, "first lengths", 1, partial(new_lengths, turn=0)),
    (torch.float32, "later lengths", 1, partial(new_lengths, turn=1)),
    (torch.float16, "inference", 8, inference),
    (torch.float16, "first lengths", 1, partial(new_lengths, turn=0)),
    (torch.float16, "later lengths", 1, partial(new_lengths, turn=1)),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a dry run: tiny models on the CPU")
    tiny = parser.parse_args().tiny
    device, length = ("cpu", 48) if tiny else ("cuda", 512)
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    header("Model", "dtype", "Task", "Stock, ms", "Ours, ms", "Ratio", "Error", "Compiled")
    right = True
    for name, class_name in MODELS.items():
        kind = getattr(transformers, class_name)
        with torch.device(device):
            stock = kind(kind.config_class(**TINY if tiny else {})).eval()
        pair = stock, copy.deepcopy(stock)
        accelerate(pair[1])
        for dtype, title, batch, measure in TASKS:
            cached = len(entries())
            (theirs, ours), error = measure([model.to(dtype) for model in pair], batch, length)
            passed = error <= TOLERANCE[dtype]
            right &= passed
            row(
                *(name, str(dtype).removeprefix("torch."), f"{title}, batch {batch}"),
                *(f"{theirs:.1f}", f"{ours:.1f}", times(theirs / ours)),
                *(f"{error:.0e}" + ("" if passed else " WRONG"), len(entries()) - cached),
            )
    return int(not right)


if __name__ == "__main__":
    sys.exit(main())
