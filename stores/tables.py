"""Reading tables as people save them, and writing ones that are safe in a spreadsheet."""

import csv
import io
import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from stores.errors import NoHeaderError, TableError, listing
from stores.files import replacing
from stores.workbooks import read_sheet

DELIMITERS = ",;\t"
HEADER_WITHIN_LINES = 20
MAX_LINES = 2_000_000
MAX_BYTES = 512 << 20
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{1,4}$")

_Record = tuple[int, list[str]]  # a line's number and its cells
# The header's line and names, the records below it, and the cells of the lines above it.
_Parts = tuple[int, list[str], Iterable[_Record], list[list[str]]]


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: dict[str, str]

    def __getitem__(self, column: str) -> str:
        """The cell's text; a column that the table lacks reads as empty."""
        return self.cells.get(column, "")


@dataclass(frozen=True)
class Table:
    columns: list[str]
    """The names in lower case. A blank one becomes `column 3`, and a repeated one `name (2)`."""
    rows: list[Row]
    above: list[list[str]]
    """The cells of the lines above the header."""


def read_table(
    path: Path,
    required: Sequence[str],
    optional: Collection[str] = (),
    header_within: int = HEADER_WITHIN_LINES,
) -> Table:
    """Read a CSV or .xlsx file as text. No `required` or `optional` column may be there twice."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise TableError(f"{path}: is past the limit of {MAX_BYTES >> 20} MiB for a table")
    problems: list[str] = []
    if path.suffix.lower() == ".xlsx":
        header_line, header, records, above = _read_workbook(path, required, header_within)
    else:
        header_line, header, records, above = _read_csv(path, required, header_within, problems)
    columns: list[str] = []
    for number, name in enumerate(header, start=1):
        if earlier := header[: number - 1].count(name) if name else 0:
            if earlier == 1 and (name in required or name in optional):
                problems.append(f"line {header_line}: more than one column is named '{name}'")
            name = f"{name} ({earlier + 1})"
        columns.append(name or f"column {number}")
    rows = [
        Row(line, dict(zip(columns, map(_unescape, cells), strict=False)))
        for line, cells in records
    ]
    refuse(path, problems)
    return Table(columns, rows, above)


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise TableError(
            f"{path}: not UTF-8 text; save it as UTF-8 (in Excel, 'CSV UTF-8')"
        ) from None
    except OSError as error:
        raise TableError(f"{path}: {error.strerror}") from None


def refuse(path: Path, problems: Sequence[str]) -> None:
    """Raise one error for all that is wrong with a table, if anything is."""
    if problems:
        raise TableError(listing(f"{path}:", problems))


def printable(file_name: str) -> str:
    """A name as one line of Unicode, with escapes for its other bytes."""
    text = os.fsencode(file_name).decode(errors="backslashreplace")
    return text.replace("\r", "\\r").replace("\n", "\\n")


def write_table(
    path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]], replace: bool = True
) -> None:
    """Without `replace`, a file with other content is refused: the user may have edited it."""
    content = as_csv(columns, rows).encode(errors="backslashreplace")
    if not replace and path.exists() and path.read_bytes() != content:
        raise TableError(f"{path}: exists with other content; pass --replace to overwrite it")
    with replacing(path) as partial:
        partial.write_bytes(content)


def as_csv(columns: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """The table as CSV. Text that a spreadsheet would run as a formula starts with `'`."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_escape, columns))
    writer.writerows(map(_escape, row) for row in rows)
    return text.getvalue()


def _read_workbook(path: Path, required: Sequence[str], header_within: int) -> _Parts:
    records = read_sheet(path, MAX_BYTES)
    for index, (line, cells) in enumerate(records[:header_within]):
        if header := _as_header(cells, required):
            below = records[index + 1 :]
            width = max((len(cells) for _, cells in below), default=0)
            above = [cells for _, cells in records[:index]]
            return line, header + [""] * (width - len(header)), below, above
    raise _no_header(path, required)


def _read_csv(
    path: Path, required: Sequence[str], header_within: int, problems: list[str]
) -> _Parts:
    text = read_text(path)
    if text.count("\n") > MAX_LINES:
        raise TableError(f"{path}: is past the limit of {MAX_LINES:,} lines")
    lines = io.StringIO(text).readlines()
    for number, line in enumerate(lines[:header_within], start=1):
        for delimiter in DELIMITERS:
            if header := _as_header(_cells(line, delimiter), required):
                key = header.index(required[0])
                records = _records(lines, number, delimiter, len(header), key, problems)
                above = [_cells(earlier, delimiter) for earlier in lines[: number - 1]]
                return number, header, records, above
    raise _no_header(path, required)


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _records(
    lines: Sequence[str], first: int, delimiter: str, width: int, key: int, problems: list[str]
) -> Iterator[_Record]:
    """Yield the records below line `first`. `key` is the index of a column that every row fills."""
    reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=True)
    line = first + 1
    try:
        for raw in reader:
            cells, last = [cell.strip() for cell in raw], first + reader.line_num
            own_lines = lines[line - 1 : last]
            if any(cells[width:]):
                problems.append(
                    f"line {line}: {len(cells)} cells under {width} columns; "
                    f"put quotes around a cell that holds {delimiter!r}"
                )
            elif last > line and sum(text.count('"') for text in own_lines) % 2:
                problems.append(f"line {line}: a quote is opened and never closed")
            elif last > line and _holds_rows(own_lines, cells, delimiter, width, key):
                problems.append(
                    f"line {line}: a quote opened here is closed on line {last}, "
                    "which would make the rows between them one cell; remove both quotes"
                )
            elif any(cells):
                yield line, cells
            line = last + 1
    except csv.Error as error:
        problems.append(f"line {line}: {error}")


def _holds_rows(
    lines: Sequence[str], cells: Sequence[str], delimiter: str, width: int, key: int
) -> bool:
    """Whether lines that were read as one record are really several rows, between stray quotes."""
    quoted = next((index for index, cell in enumerate(cells) if "\n" in cell), 0)
    names_a_file = key < len(cells) and bool(_EXTENSION.search(cells[key]))

    def is_row(line: str) -> bool:
        parts = [part.strip().strip('"') for part in line.split(delimiter)]
        if len(parts) <= max(key, 1):
            return False
        if names_a_file and _EXTENSION.search(parts[key]):
            return True
        # In a sentence, unlike in a row, a space follows each comma.
        is_prose = names_a_file and line.count(delimiter) == line.count(f"{delimiter} ")
        return quoted < len(parts) <= width and not is_prose

    return sum(map(is_row, lines)) > 1


def _as_header(cells: Sequence[str], required: Collection[str]) -> list[str] | None:
    names = [cell.strip().lower() for cell in cells]
    return names if set(required) <= set(names) else None


def _no_header(path: Path, required: Sequence[str]) -> TableError:
    return NoHeaderError(f"{path}: found no header row that names {', '.join(required)}")


def _escape(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    cell = re.sub("\r\n?", "\n", cell) if "\r" in cell else cell  # csv would leave it unquoted
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
