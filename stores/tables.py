"""Reading tables as people save them, and writing ones that are safe in a spreadsheet."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from stores.errors import TableError, listing
from stores.files import replacing

DELIMITERS = ",;\t"
HEADER_WITHIN_LINES = 20
MOST_LINES = 2_000_000
MOST_BYTES = 512 << 20
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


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
    rows: list[Row]


def read_table(path: Path, required: Collection[str], optional: Collection[str] = ()) -> Table:
    """Read the named columns of a CSV or .xlsx file as text. Other columns are ignored."""
    if path.is_file() and path.stat().st_size > MOST_BYTES:
        raise TableError(f"{path}: is past the limit of {MOST_BYTES >> 20} MiB for a table")
    text = _sheet_as_csv(path) if path.suffix.lower() == ".xlsx" else read_text(path)
    if text.count("\n") > MOST_LINES:
        raise TableError(f"{path}: is past the limit of {MOST_LINES:,} lines")
    lines = io.StringIO(text).readlines()
    header_line, delimiter, header = _find_header(path, lines, required)
    columns = [name for name in header if name in required or name in optional]
    problems = [
        f"line {header_line}: more than one column is named '{name}'"
        for name in dict.fromkeys(columns)
        if columns.count(name) > 1
    ]
    rows = []
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
    line = header_line + 1
    try:
        for raw in reader:
            cells = [_unescape(cell.strip()) for cell in raw]
            named = {n: cell for n, cell in zip(header, cells, strict=False) if n in columns}
            if any(cells[len(header) :]):
                problems.append(
                    f"line {line}: {len(cells)} cells under {len(header)} columns; "
                    f"put quotes around a cell that holds {delimiter!r}"
                )
            elif _has_open_quote(lines[line - 1 : header_line + reader.line_num]):
                problems.append(f"line {line}: a quote is opened and never closed")
            elif any(cells):
                rows.append(Row(line, named))
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        problems.append(f"line {line}: {error}")
    refuse(path, problems)
    return Table(columns, rows)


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
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_escape, columns))
    writer.writerows(map(_escape, row) for row in rows)
    return text.getvalue()


def _sheet_as_csv(path: Path) -> str:
    """The first sheet, with formulas' last results and with clock times as h:mm:ss."""
    from python_calamine import CalamineError, CalamineWorkbook

    def as_text(cell: object) -> str:
        if isinstance(cell, timedelta):
            cell = cell.total_seconds()
        return f"{cell:.15g}" if isinstance(cell, float) else str(cell)

    try:
        sheet = CalamineWorkbook.from_path(path).get_sheet_by_index(0, load_merged_cells=False)
    except (CalamineError, OSError) as error:
        raise TableError(f"{path}: not a readable .xlsx workbook ({error})") from error
    return as_csv([], (map(as_text, row) for row in sheet.to_python(skip_empty_area=False)))[1:]


def _find_header(
    path: Path, lines: Sequence[str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    for number, line in enumerate(lines[:HEADER_WITHIN_LINES], start=1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True))
            names = [cell.strip().lower() for cell in cells]
            if set(required) <= set(names):
                return number, delimiter, names
    raise TableError(f"{path}: found no header row that names {', '.join(required)}")


def _has_open_quote(lines: Sequence[str]) -> bool:
    """Whether the lines make one record only because a stray quote swallowed the later ones."""
    return len(lines) > 1 and sum(line.count('"') for line in lines) % 2 == 1


def _escape(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell
