"""Regenerates the tables of docs/benchmarks.md that belong to one machine, then the README's chart.

Each block of that page names a machine and a command, and holds what the command printed:

    <!-- h100 -->
    `python benchmarks/latency.py`
    ...
    <!-- end -->

A command that fails leaves its block as it was. With no machine, only the chart is redrawn.
"""

import argparse
import re
import shlex
import subprocess
import sys
from pathlib import Path

from benchmarks_chart import draw

ROOT = Path(__file__).resolve().parent.parent
BLOCK = re.compile(
    r"<!-- (?P<machine>\S+) -->\n`(?P<command>[^\n]+)`\n(?P<output>.*?)<!-- end -->", re.S
)


def regenerate(page: Path, machine: str | None, pattern: str) -> list[str]:
    """Returns the commands that failed."""
    failed = []
    for index, block in enumerate(BLOCK.finditer(page.read_text("utf-8"))):
        if block["machine"] != machine or not re.search(pattern, block["command"]):
            continue
        print(block["command"], flush=True)
        command = [sys.executable, "-X", "utf8", *shlex.split(block["command"])[1:]]
        done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, encoding="utf-8")
        print(done.stdout, flush=True)
        if done.returncode:
            failed.append(block["command"])
            continue
        text = page.read_text("utf-8")
        start, end = list(BLOCK.finditer(text))[index].span("output")
        page.write_text(f"{text[:start]}\n{done.stdout.strip()}\n\n{text[end:]}", "utf-8")
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--page", type=Path, default=ROOT / "docs" / "benchmarks.md")
    parser.add_argument("--chart", type=Path, default=ROOT / "docs" / "speed.svg")
    parser.add_argument("machine", nargs="?")
    parser.add_argument("pattern", nargs="?", default="", help="for some of its commands")
    arguments = parser.parse_args()
    page = arguments.page
    machines = {block["machine"] for block in BLOCK.finditer(page.read_text("utf-8"))}
    if arguments.machine not in (None, *machines):
        parser.error(f"choose a machine from {', '.join(sorted(machines))}")
    failed = regenerate(page, arguments.machine, arguments.pattern)
    draw(page.read_text("utf-8"), arguments.chart)
    if failed:
        sys.exit(f"failed: {'; '.join(failed)}")


if __name__ == "__main__":
    main()
