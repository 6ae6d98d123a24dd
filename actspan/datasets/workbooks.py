"""An Excel workbook's sheets as CSV text, so that one reader serves every table."""

import csv
import datetime
import io
import warnings
import zipfile
from itertools import islice
from typing import Any

from actspan import storage
from actspan.errors import ActspanError
from actspan.storage import Location

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
MAX_UNZIPPED_BYTES = 256 << 20
MAX_ROWS, MAX_COLUMNS = 1 << 20, 128


def sheets_as_csv(location: Location) -> dict[str, str]:
    """Formulas give the values that were saved with them. Nothing is evaluated."""
    import openpyxl  # It refuses XML entities, through defusedxml.

    content = io.BytesIO(storage.read(location, MAX_UNZIPPED_BYTES))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > MAX_UNZIPPED_BYTES:
            raise ValueError(f"it unzips to over {MAX_UNZIPPED_BYTES >> 20} MiB, so save it as CSV")
        with warnings.catch_warnings(action="ignore"):  # of styles and extensions that we do not read
            book = openpyxl.load_workbook(content, read_only=True, data_only=True, keep_links=False)
            return {
                sheet.title: _as_csv(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"
            }
    except Exception as error:  # The zip, XML and cell readers each raise their own kinds.
        raise ActspanError(
            f"{location} cannot be read as a workbook: {str(error).splitlines()[0]:.200}."
        ) from error


def _as_csv(sheet: Any) -> str:
    sheet.reset_dimensions()  # The stated ones are often wrong.
    rows = [
        {column: _text(cell) for column, cell in enumerate(cells) if cell.value is not None} if cells else {}
        for cells in islice(sheet.iter_rows(max_col=MAX_COLUMNS), MAX_ROWS)
    ]
    width, text = 1 + max((max(row) for row in rows if row), default=0), io.StringIO()
    csv.writer(text).writerows([row.get(column, "") for column in range(width)] for row in rows)
    return text.getvalue()


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time | datetime.timedelta) and "s" not in cell.number_format.lower():
        # Excel takes a typed 1:23 for hours and minutes. No reader of times accepts this text.
        return f"{value} (hours or minutes? Type h:mm:ss)"
    if isinstance(value, datetime.timedelta):
        return f"{value // datetime.timedelta(minutes=1)}:{value.total_seconds() % 60:09.6f}"
    return " ".join(str(value).splitlines())
