"""Delimited text as people save it: any usual separator, a title above the header, empty rows."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from actspan import storage
from actspan.documents import MAX_TEXT_BYTES
from actspan.errors import ActspanError
from actspan.storage import Location

SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
THOUSANDS_PATTERN = r"^[1-9]\d{0,2}[.,]\d{3}$"


@dataclass(frozen=True)
class Table:
    location: Location
    columns: dict[str, pa.ChunkedArray]  # trimmed text
    lines: np.ndarray  # each row's line in the file, from 1

    def numbers(self, column: str, whole: bool = False) -> np.ndarray:
        """A comma is a decimal comma, unless all that the column shows could as well be thousands."""
        commas, points, grouped = (
            compute.match_substring_regex(self.columns[column], pattern).to_numpy()
            for pattern in (",", r"\.", THOUSANDS_PATTERN)
        )
        doubtful = grouped if whole else points if (commas & ~grouped).any() else commas
        self.require(~doubtful, column, "is ambiguous: write it with a decimal point, and no thousands mark")
        text = compute.replace_substring(self.columns[column], ",", ".")
        self.require(
            compute.match_substring_regex(text, NUMBER_PATTERN).to_numpy(), column, "is not a number"
        )
        values = text.cast(pa.float64()).to_numpy()
        if whole:
            self.require(values == np.rint(values), column, "is not a whole number")
        return values

    def require(self, holds: np.ndarray, column: str, fault: str) -> None:
        if not holds.all():
            row = int(np.argmin(holds))
            value = self.columns[column][row].as_py()
            raise ActspanError(f"{self.location}, line {self.lines[row]}: {column} {value!r:.60} {fault}.")


def read_table(location: Location, required: Sequence[str]) -> Table:
    """Columns are found by name, in any letter case. Others are ignored."""
    try:
        text = io.StringIO(storage.read(location, MAX_TEXT_BYTES).decode("utf-8-sig"), newline=None)
    except UnicodeDecodeError as error:
        raise ActspanError(f"{location} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    header_line, separator, names = _find_header(text, required, location)
    skipped_lines: list[int] = []
    faults: list[str] = []

    def on_uneven_row(row: arrow_csv.InvalidRow) -> str:
        skipped_lines.append(header_line + row.number - 1)
        if row.text.strip(SEPARATORS + ' "'):
            faults.append(
                f"line {skipped_lines[-1]} has {row.actual_columns} cells, and the header {len(names)}"
            )
        return "error" if faults else "skip"

    positions = [str(names.index(name)) for name in required]
    try:
        # The header stays in as row 0, since Arrow refuses an empty file.
        rows = arrow_csv.read_csv(
            pa.py_buffer((separator.join(["-"] * len(names)) + "\n" + text.read()).encode()),
            arrow_csv.ReadOptions(use_threads=False, column_names=[str(i) for i in range(len(names))]),
            arrow_csv.ParseOptions(
                delimiter=separator, ignore_empty_lines=False, invalid_row_handler=on_uneven_row
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(positions, pa.string()), include_columns=positions
            ),
        ).slice(1)
    except pa.ArrowInvalid as error:
        raise ActspanError(f"{location}: {faults[0] if faults else error}.") from error
    lines = np.setdiff1d(header_line + 1 + np.arange(len(rows) + len(skipped_lines)), skipped_lines, True)
    cells = [compute.utf8_trim_whitespace(column) for column in rows.columns]
    filled = np.any([compute.not_equal(column, "").to_numpy() for column in cells], axis=0)
    return Table(location, {n: c.filter(filled) for n, c in zip(required, cells, strict=True)}, lines[filled])


def _find_header(
    text: io.StringIO, required: Sequence[str], location: Location
) -> tuple[int, str, list[str]]:
    missing = list(required)
    for number, line in enumerate(islice(text, HEADER_SEARCH_LINES), start=1):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            names = [cell.strip().lower() for cell in cells]
            if repeated := [name for name in required if names.count(name) > 1]:
                raise ActspanError(f"{location}, line {number}: there are two {repeated[0]!r} columns.")
            missing = min(missing, [name for name in required if name not in names], key=len)
            if not missing:
                return number, separator, names
    raise ActspanError(f"{location} has no header with {', '.join(missing)}. It needs: {','.join(required)}.")
