"""Reads a CSV file of shapes, as typed or as a spreadsheet saves it."""

import csv
import re
from pathlib import Path

from isaac_py.core.op import Op

MAX_BYTES = 16 << 20


def _tidy(cell: str) -> str:
    """Whole numbers lose the decimals that a spreadsheet adds. 1.000 is ambiguous, and stays."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell.strip().lower())


def read_shapes(path: Path, op: Op) -> list[tuple[str, str]]:
    """Each row's name, if the file has that column, and its shape."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES >> 20} MB; split it")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from None
    start, delimiter = _find_header(lines, op, path)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
    header = [_tidy(cell) for cell in next(reader)]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise ValueError(
            f"{path}, line {start + 1}: there are two columns {repeated[0]}; remove one"
        )
    shapes = []
    try:
        for cells in reader:
            tidied = [_tidy(cell) for cell in cells]
            if not any(tidied) or tidied == header or cells[0].startswith("#"):
                continue
            if any(tidied[len(header) :]):
                raise ValueError("it has more cells than the header; remove the extra ones")
            row = dict.fromkeys(header, "") | dict(zip(header, tidied, strict=False))
            if blank := [column for column in op.shape_columns if not row[column]]:
                raise ValueError(f"{blank[0]} is empty; fill it in or remove the row")
            shape = op.shape_from_row(row)
            op.case(shape, op.dtypes[0])
            shapes.append((row.get("name", ""), shape))
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path}, line {start + reader.line_num}: {error}") from None
    if not shapes:
        raise ValueError(f"{path} has a header but no shapes; add a row")
    return shapes


def _find_header(lines: list[str], op: Op, path: Path) -> tuple[int, str]:
    """The first line that names the op's columns. Titles may come before it."""
    for index, line in enumerate(lines[:100]):
        for delimiter in ",;\t|":
            cells = next(
                csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), []
            )
            if set(op.shape_columns) <= set(map(_tidy, cells)):
                return index, delimiter
    raise ValueError(f"{path} has no header; start it with the line {','.join(op.shape_columns)}")
