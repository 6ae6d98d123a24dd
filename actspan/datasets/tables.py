"""Tables as people save them: any usual separator, or a workbook; a title above the header; empty rows."""

import csv
import io
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow_csv

from actspan.datasets.workbooks import WORKBOOK_SUFFIXES, sheets_as_csv
from actspan.documents import read_text
from actspan.errors import ActspanError, listing
from actspan.storage import Location

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
SEPARATORS = ",;\t|"
HEADER_SEARCH_LINES = 50
NUMBER_PATTERN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?$"
THOUSANDS_PATTERN = r"^[1-9]\d{0,2}[.,]\d{3}$"
CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,6}):([0-5]?\d(?:[.,]\d+)?)")
UNIT = re.compile(r" ?[(\[](s|secs?|seconds|frame/s|hh:mm:ss.*)[)\]]$| (s|secs?|seconds)$")

Header = tuple[str, ...]


@dataclass(frozen=True)
class Table:
    location: Location
    header: Header  # the one that was found, of those asked for
    names: list[str]  # of all its columns
    columns: dict[str, pa.ChunkedArray]  # trimmed text
    lines: np.ndarray  # each row's line in the file, from 1

    def texts(self, column: str) -> list[str]:
        """macOS writes an accent apart from its letter, and other systems with it."""
        return [unicodedata.normalize("NFC", text) for text in self.columns[column].to_pylist()]

    def places(self) -> list[str]:
        return [f"line {line}" for line in self.lines.tolist()]

    def only(self, *names: str) -> "Table":
        return replace(self, columns={name: self.columns[name] for name in names if name in self.columns})

    def numbers(self, column: str, whole: bool = False, may_be_empty: bool = False) -> np.ndarray:
        """A comma is a decimal comma, unless all that the column shows could as well be thousands."""
        commas, points, grouped, empty = (
            self._matches(column, one) for one in (",", r"\.", THOUSANDS_PATTERN, "^$")
        )
        doubtful = grouped if whole else points if (commas & ~grouped).any() else commas
        for cells in (commas & points, doubtful):
            self.require(~cells, column, "is ambiguous: write it with a decimal point, and no thousands mark")
        text = compute.replace_substring(self.columns[column], ",", ".")
        is_number = compute.match_substring_regex(text, NUMBER_PATTERN)
        self.require(is_number.to_numpy() | (empty & may_be_empty), column, "is not a number")
        values = compute.if_else(is_number, text, "nan").cast(pa.float64()).to_numpy()
        self.require(~np.isinf(values), column, "is too large")
        if whole:
            self.require(values == np.rint(values), column, "is not a whole number")
        return values

    def seconds(self, column: str) -> np.ndarray:
        """From seconds, `mm:ss` or `hh:mm:ss`, each with any fraction. NaN where empty."""
        is_clock = self._matches(column, ":")
        plain = compute.if_else(pa.array(is_clock), "", self.columns[column])
        values = replace(self, columns={column: plain}).numbers(column, may_be_empty=True).copy()
        clocks = list(map(CLOCK.fullmatch, self.columns[column].filter(is_clock).to_pylist()))
        values[is_clock] = [
            round(3600 * int(own[1] or 0) + 60 * int(own[2]) + float(own[3].replace(",", ".")), 9)
            if own
            else np.nan
            for own in clocks
        ]
        self.require(~(is_clock & np.isnan(values)), column, "is not seconds, mm:ss or hh:mm:ss")
        return values

    def holds_times(self, column: str) -> bool:
        """Whether it has clock times or fractions, under a name that was not asked for."""
        return column in self.columns and bool(self._matches(column, r"^\d+(:\d\d|[.,]\d)[\d:.,]*$").any())

    def require(self, holds: np.ndarray, column: str, fault: str) -> None:
        if not holds.all():
            row = int(np.argmin(holds))
            value = self.columns[column][row].as_py()
            raise ActspanError(f"{self.location}, line {self.lines[row]}: {column} {value!r:.60} {fault}.")

    def _matches(self, column: str, pattern: str) -> np.ndarray:
        return compute.match_substring_regex(self.columns[column], pattern).to_numpy()


class _Start(NamedTuple):
    header: Header
    missing: Header
    line: int
    separator: str
    names: list[str]
    rest: io.StringIO


def read_table(
    location: Location,
    headers: Sequence[Header],
    optional: Sequence[str] = (),
    aliases: Mapping[str, str] | None = None,
) -> Table:
    """Finds the first of `headers` that a row holds. Columns go by name, in any letter case."""
    is_workbook = str(location).lower().endswith(WORKBOOK_SUFFIXES)
    sheets = sheets_as_csv(location) if is_workbook else {"": read_text(location)}
    nearest = {sheet: _nearest_start(text, headers, aliases or {}) for sheet, text in sheets.items()}
    starts = {sheet: start for sheet, start in nearest.items() if not start.missing}
    if len(starts) > 1:
        raise ActspanError(f"{location} has several such tables, in the sheets {listing(starts)}. Keep one.")
    if not starts:
        missing = min((start.missing for start in nearest.values()), key=len, default=headers[-1])
        raise ActspanError(
            f"{location} has no header with {', '.join(missing)}. It needs: {','.join(headers[-1])}."
        )
    (start,) = starts.values()
    if repeated := [name for name in (*start.header, *optional) if start.names.count(name) > 1]:
        raise ActspanError(f"{location}, line {start.line}: there are two {repeated[0]!r} columns.")
    rows, lines = _rows(start, location)
    columns = {
        name: compute.utf8_trim_whitespace(own) for name, own in zip(start.names, rows.columns, strict=True)
    }
    wanted = [columns[name] for name in (*start.header, *optional) if name in columns]
    filled = np.any([compute.not_equal(column, "").to_numpy() for column in wanted], axis=0)
    columns = {name: column.filter(filled) for name, column in columns.items()}
    return Table(location, start.header, start.names, columns, lines[filled])


def _nearest_start(text: str, headers: Sequence[Header], aliases: Mapping[str, str]) -> _Start:
    """The first line that holds a header, or else what the nearest lacks of the last."""
    rest, missing = io.StringIO(text, newline=None), headers[-1]
    for number, line in enumerate(islice(rest, HEADER_SEARCH_LINES), start=1):
        for separator in SEPARATORS:
            cells = next(
                csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True)
            )
            names = [UNIT.sub("", " ".join(cell.lower().replace("_", " ").split())) for cell in cells]
            names = [
                aliases[name] if name in aliases and aliases[name] not in names else name for name in names
            ]
            for header in headers:
                if set(header) <= set(names):
                    return _Start(header, (), number, separator, names, rest)
            missing = min(missing, tuple(name for name in headers[-1] if name not in names), key=len)
    return _Start((), missing, 0, "", [], rest)


def _rows(start: _Start, location: Location) -> tuple[pa.Table, np.ndarray]:
    """The cells as text, and each row's line."""
    positions = list(map(str, range(len(start.names))))
    skipped_lines: list[int] = []
    faults: list[str] = []

    def on_uneven_row(row: arrow_csv.InvalidRow) -> str:
        skipped_lines.append(start.line + row.number - 1)
        if row.text.strip(SEPARATORS + ' "'):
            faults.append(
                f"line {skipped_lines[-1]} has {row.actual_columns} cells, and the header {len(positions)}"
            )
        return "error" if faults else "skip"

    try:
        # The header stays in as row 0, since Arrow refuses an empty file.
        rows = arrow_csv.read_csv(
            pa.py_buffer((start.separator.join(positions) + "\n" + start.rest.read()).encode()),
            arrow_csv.ReadOptions(use_threads=False, column_names=positions),
            arrow_csv.ParseOptions(
                delimiter=start.separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_uneven_row,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(positions, pa.string())),
        ).slice(1)
    except pa.ArrowInvalid as error:
        raise ActspanError(f"{location}: {faults[0] if faults else error}.") from error
    return rows, np.setdiff1d(start.line + 1 + np.arange(len(rows) + len(skipped_lines)), skipped_lines, True)
