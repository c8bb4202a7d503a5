"""Writes straight-line Python, for calls so short that loops and extra frames would show."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any


class FunctionWriter:
    """Values are named and never spelled out, so nothing of a caller's becomes source text, and
    functions that differ only in their values are compiled once."""

    def __init__(self, parameters: str) -> None:
        self._lines = [f"def function({parameters}):"]
        self._values: dict[str, Any] = {}
        self.add = self._lines.append

    def name(self, value: Any, role: str) -> str:
        """What the function's lines call `value`."""
        name = f"{role}_{len(self._values)}"
        self._values[name] = value
        return name

    def finish(self) -> Callable[..., Any]:
        return _maker(", ".join(self._values), "\n  ".join(self._lines))(*self._values.values())


@lru_cache(maxsize=1024)
def _maker(names: str, definition: str) -> Callable[..., Callable[..., Any]]:
    namespace: dict[str, Any] = {}
    text = f"def make({names}):\n {definition}\n return function"
    exec(compile(text, "<isaac_py shortcut>", "exec"), namespace)
    maker: Callable[..., Callable[..., Any]] = namespace["make"]
    return maker
