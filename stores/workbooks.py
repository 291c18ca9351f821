"""The first sheet of an .xlsx workbook as rows of text."""

import re
import warnings
import zipfile
from contextlib import closing
from datetime import time, timedelta
from pathlib import Path
from typing import Any

from stores.errors import TableError, first_line

_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')

# A formula with no result, as scripts write it. A spreadsheet always saves one, if only empty text.
_UNCALCULATED = re.compile(
    rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(?:<v ?/>|<v></v>)?</c>'
)


class AmbiguousTime(str):
    """A cell that holds h:mm:00. A spreadsheet also makes that of m:ss, if typed without hours."""


def read_sheet(path: Path, most_bytes: int) -> list[tuple[int, list[str]]]:
    """The number and the cells of each row that has any. Formulas give their last results."""
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > most_bytes:
                raise TableError(f"{path}: unpacks to more than {most_bytes >> 20} MiB")
        # openpyxl warns of styles and extensions that it would drop on saving.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book,
        ):
            # In this mode openpyxl reports neither merged cells nor formulas, so search the XML.
            with book.worksheets[0]._get_source() as source:
                markup = source.read()
            if formula := _UNCALCULATED.search(markup):
                raise TableError(
                    f"{path}: the formula in {formula[1].decode()} has never been calculated; "
                    "open the workbook in a spreadsheet and save it"
                )
            rows = _filled_cells(book.worksheets[0], markup)
    except TableError:
        raise
    except Exception as error:  # a damaged file can fail anywhere in zipfile, XML or openpyxl
        raise TableError(f"{path}: not a readable .xlsx workbook ({first_line(error)})") from error
    clock = [s for row in rows.values() for cell in row.values() if (s := _seconds(cell.value))]
    any_has_seconds = any(seconds % 60 for seconds in clock)
    return [
        (number, [_text(row.get(c), any_has_seconds) for c in range(1, max(row) + 1)])
        for number, row in rows.items()
    ]


def _filled_cells(sheet: Any, markup: bytes) -> dict[int, dict[int, Any]]:
    """The non-empty cells by row and column. A cell merged across rows is repeated in each."""
    from openpyxl.utils import range_boundaries

    sheet.reset_dimensions()  # or one stray cell far below would fill all the rows above it
    rows: dict[int, dict[int, Any]] = {}
    for cells in filter(None, sheet.iter_rows()):
        for cell in cells:
            if cell.value is not None and str(cell.value).strip():
                rows.setdefault(cell.row, {})[cell.column] = cell
    for merged in _MERGED.findall(markup):
        column, top, _, bottom = range_boundaries(merged.decode())
        if cell := rows.get(top, {}).get(column):
            for row in filter(rows.__contains__, range(top, bottom + 1)):
                rows[row][column] = cell
    return rows


def _seconds(value: object) -> float | None:
    if isinstance(value, time):
        return value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    return value.total_seconds() if isinstance(value, timedelta) else None


def _text(cell: Any, sheet_has_seconds: bool) -> str:
    if cell is None:
        return ""
    if (seconds := _seconds(cell.value)) is None:
        return f"{cell.value:.15g}" if isinstance(cell.value, float) else str(cell.value).strip()
    hours, minutes = divmod(int(seconds // 60), 60)
    if seconds and not seconds % 60 and not (sheet_has_seconds and "s" in cell.number_format):
        return AmbiguousTime(f"{hours}:{minutes:02}")
    return f"{hours}:{minutes:02}:{seconds % 60:09.6f}".rstrip("0").rstrip(".")
