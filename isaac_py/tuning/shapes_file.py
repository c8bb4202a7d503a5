"""Reads a CSV file of shapes: recorded, typed, or as a spreadsheet saves it."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from isaac_py.core.op import Op
from isaac_py.tuning.record import FORMAT, TITLE

MAX_BYTES, MAX_LINES, MAX_COLUMNS = 16 << 20, 200_000, 256

Row = dict[str, str]
Workload = dict[tuple[Op, str], Counter[str]]  # calls of each shape, by op and dtype


def _tidy(cell: str) -> str:
    """Whole numbers lose the decimals that a spreadsheet adds, and an exponent that hides no
    digit. 1.000 and 1.05e+06 are ambiguous, and stay."""
    cell = cell.strip().lower()
    if match := re.fullmatch(r"([1-9])(?:[.,]([0-9]+))?e\+?([0-9]{1,2})", cell):
        digits, length = match[1] + (match[2] or ""), int(match[3]) + 1
        return digits[:length] if len(digits) >= length >= len(digits.rstrip("0")) else cell
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def read_shapes(path: Path, op: Op) -> list[tuple[str, str]]:
    """Each row's name, if the file has that column, and its shape. Other ops' rows are skipped."""
    shapes = []

    def take(row: Row) -> None:
        if row.get("op", "") in ("", op.name):
            shapes.append((row.get("name", ""), _shape(row, op, op.dtypes[0])))

    _read(path, [op], take)
    if not shapes:
        raise ValueError(f"{path} has a header but no shapes for {op.name}; add a row")
    return shapes


def read_workload(path: Path, ops: Sequence[Op], named: bool, dtypes: Sequence[str]) -> Workload:
    """If the user `named` the ops, or any dtypes, those pick rows, and fill in where the file has
    no such column."""
    workload: Workload = {}
    by_name = {op.name: op for op in ops}

    def ops_of(row: Row) -> Sequence[Op]:
        if "op" not in row:
            if not named and "shape" in row:
                raise ValueError("it names no op; add a column op, or pass --op")
            return ops if named else ops[:1]
        if row["op"] in by_name:
            return [by_name[row["op"]]]
        if not named or not row["op"]:
            raise ValueError(
                f"unknown op {row['op']!r}; choose from {', '.join(by_name)}, or pass its Python "
                "file as --op"
            )
        return []

    def take(row: Row) -> None:
        count = row.get("count") or "1"
        if not re.fullmatch(r"[0-9]{1,18}", count):
            raise ValueError(f"count is {count!r}; write a whole number, in digits only")
        for op in ops_of(row):
            if row.get("dtype", op.dtypes[0]) not in op.dtypes:
                choices = ", ".join(op.dtypes)
                raise ValueError(f"{op.name} has no dtype {row['dtype']!r}; choose from {choices}")
            for dtype in [row["dtype"]] if "dtype" in row else dtypes or [default_dtype(op)]:
                if dtype in op.dtypes and (not dtypes or dtype in dtypes):
                    workload.setdefault((op, dtype), Counter())[_shape(row, op, dtype)] += int(
                        count
                    )

    _read(path, ops, take)
    if not workload:
        raise ValueError(f"{path} has no shapes to use; add a row, or widen --op and --dtype")
    return workload


def default_dtype(op: Op) -> str:
    return "float32" if "float32" in op.dtypes else op.dtypes[0]


def _shape(row: Row, op: Op, dtype: str) -> str:
    """A column `shape` may hold the whole shape, in place of the op's own columns."""
    shape = row.get("shape", "")
    if ":" not in shape and (set(op.shape_columns) <= row.keys() or not shape):
        if blank := [column for column in op.shape_columns if not row.get(column)]:
            column = blank[0] if blank[0] in row or "shape" not in row else "shape"
            raise ValueError(f"{column} is empty; fill it in or remove the row")
        shape = op.shape_from_row(row)
    op.case(shape, dtype)
    return shape


def _read(path: Path, ops: Sequence[Op], take: Callable[[Row], None]) -> None:
    """Hands each row to `take`, whose ValueErrors get the number of the line."""
    with path.open("rb") as file:  # a pipe has no size to ask for
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES >> 20} MB; split it")
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    if (version := re.match(rf"{TITLE} (\d{{1,9}})", text)) and int(version[1]) > FORMAT:
        raise ValueError(f"{path} has the newer format {version[1]}; upgrade isaac_py")
    lines = text.splitlines()
    if len(lines) > MAX_LINES:
        raise ValueError(f"{path} has more than {MAX_LINES:,} lines; split it")
    start, delimiter = _find_header(lines, ops, path)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    try:
        header = [_tidy(cell) for cell in next(reader)]
        if len(header) > MAX_COLUMNS:
            raise ValueError(f"there are more than {MAX_COLUMNS} columns; remove the unused ones")
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise ValueError(f"there are two columns {repeated[0]}; remove one")
        for cells in reader:
            tidied = [_tidy(cell) for cell in cells]
            if not any(tidied) or tidied == header or cells[0].startswith("#"):
                continue
            if re.fullmatch(r"(grand |sub)?totals?:?", next(filter(None, tidied))):
                continue  # a spreadsheet's sums would pass for a shape
            if any(tidied[len(header) :]):
                raise ValueError("it has more cells than the header; remove the extra ones")
            take(dict.fromkeys(header, "") | dict(zip(header, tidied, strict=False)))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}") from None


def _find_header(lines: list[str], ops: Sequence[Op], path: Path) -> tuple[int, str]:
    """The first line that names an op's columns. Titles may come before it."""
    wanted = [{"shape"}, *(set(op.shape_columns) for op in ops)]
    for index, line in enumerate(lines[:100]):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if any(columns <= set(map(_tidy, cells)) for columns in wanted):
                return index, delimiter
    raise ValueError(
        f"{path} has no header; start it with the line {','.join(ops[0].shape_columns)}"
    )
