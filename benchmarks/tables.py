"""The benchmarks print Markdown, which scripts/benchmarks_page.py pastes into the manual."""


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*columns: str) -> None:
    print()
    row(*columns)
    row(*["---"] * len(columns))


def times(ratio: float) -> str:
    return f"{ratio:.2f}×"
