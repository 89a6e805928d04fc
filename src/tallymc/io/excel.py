"""A sheet of a workbook as CSV text, so that one table reader serves both."""

import csv
import io

from tallymc.errors import InputError, name_some
from tallymc.io.files import FilePath

# The zip of .xlsx and .ods, and the container of the older .xls.
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def sheet_as_csv(content: bytes, path: FilePath, sheet: str | None) -> tuple[bytes, list[str]]:
    """The named sheet, or else the first visible one with data; and notes on the choice."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError as error:
        raise InputError(f"To read the workbook {path}, install tallymc[excel].") from error
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        if sheet is not None and sheet not in book.sheet_names:
            raise InputError(f"{path} has no sheet {sheet!r}; it has {name_some(names, 20)}.")
        for chosen in names if sheet is None else [sheet]:
            cells = book.get_sheet_by_name(chosen, load_merged_cells=False)
            rows = cells.to_python(skip_empty_area=False)
            if sum(len(row) - row.count("") > 1 for row in rows) > 1:
                break
        else:
            raise InputError(f"{path} has no sheet with a table on it.")
    except CalamineError as error:
        raise InputError(
            f"{path} is a damaged workbook, or an archive that must be unpacked first ({error})."
        ) from error
    text = io.StringIO()
    csv.writer(text).writerows(map(_as_typed, row) for row in rows)
    notes = [f"Read the sheet {chosen!r}, one of {len(names)}."] if len(names) > 1 else []
    return text.getvalue().encode(), notes


def _as_typed(cell: object) -> object:
    """Workbooks store 12 as 12.0, which would rename a sample called 12."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
