from collections import Counter
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import Annotated

import typer

from isaac_py.bench.runner import OURS, Benchmark, Result, find_benchmark, run_benchmark
from isaac_py.bench.workbench import open_workbench
from isaac_py.cli import common
from isaac_py.cli.common import DeviceOption, JsonOption, OpArgument
from isaac_py.ops import find_op
from isaac_py.tuning.shapes_file import read_shapes


def bench(
    op_name: OpArgument,
    shape: Annotated[
        list[str] | None, typer.Option(help="Such as 5000x5000x5000. May be repeated.")
    ] = None,
    shapes: Annotated[Path | None, typer.Option(help="A CSV file of shapes.")] = None,
    suite: Annotated[
        list[str] | None, typer.Option(help="A built-in list of shapes. May be repeated.")
    ] = None,
    dtype: Annotated[str | None, typer.Option(help="Default: float32.")] = None,
    device: DeviceOption = None,
    library: Annotated[
        str | None, typer.Option(help="Whose arrays to use: numpy, torch, cupy or pyopencl.")
    ] = None,
    slow_peers: Annotated[
        bool, typer.Option("--slow-peers", help="Also peers that compile for each shape.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Check each result, then show its time beside every peer found and the roofline."""
    op = find_op(op_name)
    benchmark, dtype = find_benchmark(op), common.checked_dtype(op, dtype)
    cases = [("", each) for each in shape or ()] + (read_shapes(shapes, op) if shapes else [])
    for name in suite or ():
        cases += _suite(benchmark, name)
    cases = cases or [("", each) for each in benchmark.default_shapes]
    for _, each in cases:
        op.case(each, dtype)  # a typing mistake shows before any time is spent
    workbench = open_workbench(common.use_device(device), library)
    workbench.slow_peers = slow_peers
    results: list[Result] = []
    with common.progress_line() as progress:
        for _, each in cases:
            progress(f"{each} ({len(results) + 1} of {len(cases)})")
            results.append(run_benchmark(benchmark, workbench, each, dtype))
    names = [name for name, _ in cases]
    if json:
        pairs = zip(names, results, strict=True)
        common.print_json(
            [{"name": name, **asdict(each), "ratios": each.ratios} for name, each in pairs]
        )
    else:
        target = workbench.device
        title = f"{dtype} {op.name} on {target.id} {target.name}, {workbench.library} arrays"
        _print_results(title, names, results, benchmark.counts_flops)


def _suite(benchmark: Benchmark, name: str) -> list[tuple[str, str]]:
    """A built-in file, or else the built-in rows that have this name."""
    op, suites = benchmark.op, benchmark.suites()
    if path := suites.get(name) or suites.get(f"{op.name}_{name}"):
        return read_shapes(path, op)
    rows = [row for path in suites.values() for row in read_shapes(path, op)]
    if named := [row for row in rows if row[0] == name.lower()]:
        return named
    groups = [group for group, count in Counter(row[0] for row in rows).items() if count > 4]
    choices = ", ".join(filter(None, [*suites, *groups]))
    raise ValueError(f"{op.name} has no suite {name!r}; choose from {choices}")


def _print_results(title: str, names: list[str], results: list[Result], counts_flops: bool) -> None:
    peers = list(dict.fromkeys(peer for result in results for peer in result.ratios))
    columns = [
        "shape",
        "device µs",
        "call µs",
        "GFLOP/s" if counts_flops else "GB/s",
        "of roofline",
    ]
    columns += [label for peer in peers for label in (f"{peer} µs", f"{peer} call µs", "speed-up")]
    rows = []
    for name, each in zip(names, results, strict=True):
        ours = each.device_us[OURS]
        row = [f"{each.shape} {name}".strip(), f"{ours:.1f}", f"{each.call_us[OURS]:.1f}"]
        row += [
            f"{each.gflops if counts_flops else each.gb_per_s:,.1f}",
            f"{each.floor_us / ours:.0%}",
        ]
        for peer in peers:
            if peer in each.ratios:
                row += [
                    f"{each.device_us[peer]:.1f}",
                    f"{each.call_us[peer]:.1f}",
                    f"{each.ratios[peer]:.2f}x",
                ]
            else:
                row += ["-"] * 3
        rows.append(row)
    common.print_table(title, columns, rows)
    for peer in peers:
        ratios = [each.ratios[peer] for each in results if peer in each.ratios]
        mean = geometric_mean(ratios)
        print(f"Against {peer}: geometric mean {mean:.2f}x, lowest {min(ratios):.2f}x")
