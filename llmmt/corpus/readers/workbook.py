"""Excel workbooks."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from llmmt.corpus.readers.blocks import LabelledBlock, ReadOptions, in_blocks
from llmmt.corpus.readers.columns import Row, find_layout
from llmmt.corpus.readers.dialect import filled
from llmmt.corpus.readers.elements import read_elements
from llmmt.corpus.streams import check_expansion
from llmmt.runtime.errors import LlmmtError, suggestion
from llmmt.runtime.files import require_file

MOST_WORKBOOK_BYTES = 1 << 30
_EXCEL_ROWS = 1_048_576
_NOT_TEXT = "\0"  # marks a cell that Excel converted, such as a date; no real cell can hold it


def read_workbook(path: Path, reading: ReadOptions) -> Iterator[LabelledBlock]:
    from openpyxl import load_workbook

    try:
        _check_parts(require_file(path))
        with closing(load_workbook(path, read_only=True, data_only=True)) as book:
            yield from in_blocks(_sides(_choose_sheet(book, path, reading), path, reading))
    except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, TypeError) as error:
        raise LlmmtError(
            f"{path} is not an xlsx workbook ({error}). Save it again, without a password."
        ) from None


def _check_parts(path: Path) -> None:
    """Refuse an oversized workbook, or a formula with no stored result.

    openpyxl has no limits of its own, and would read such a formula as an empty cell.
    """
    with zipfile.ZipFile(path) as archive:
        size = sum(part.file_size for part in archive.infolist())
        check_expansion(path, size)
        if size > MOST_WORKBOOK_BYTES:
            raise LlmmtError(f"{path} unpacks to over the limit of 1 GB. Save it as CSV.")
        for name in archive.namelist():
            if not name.endswith((".xml", ".rels")):
                continue
            with archive.open(name) as part:
                for cell in read_elements(part, f"{path} ({name})", ("c", "si")):
                    uncomputed = not cell.findtext("{*}v") and cell.get("t") != "str"
                    if uncomputed and cell.find("{*}f") is not None:
                        raise LlmmtError(
                            f"{path}, cell {cell.get('r')}: the formula has no stored result. "
                            "Open the workbook and save it again, or format the cell as text."
                        )


def _choose_sheet(book: Any, path: Path, reading: ReadOptions) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if reading.sheet:
        if reading.sheet not in sheets:
            hint = suggestion(reading.sheet, sheets)
            raise LlmmtError(f"{path} has no sheet {reading.sheet!r}. {hint}")
        return sheets[reading.sheet]
    names = [name for name, sheet in sheets.items() if _could_hold_pairs(sheet)] or [*sheets][:1]
    if len(names) > 1:
        raise LlmmtError(f"{path} has the sheets {', '.join(names)}. Name one with --sheet.")
    return sheets[names[0]]


def _could_hold_pairs(sheet: Any) -> bool:
    return any(sum(map(bool, cells)) > 1 for _, cells in filled(_rows(sheet)))


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # some writers record too small a range, which would drop rows
    for number, cells in enumerate(islice(sheet.iter_rows(), _EXCEL_ROWS), 1):
        if cells:
            yield number, list(map(_text, cells))


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if value is None or (isinstance(value, str) and cell.data_type != "e"):
        return unescape(value or "")
    if type(value) in (int, float) and cell.number_format in ("General", "@"):
        return f"{value:.15g}"
    return f"{_NOT_TEXT}{cell.coordinate}: {value}"


def _sides(sheet: Any, path: Path, reading: ReadOptions) -> Iterator[tuple[str, ...]]:
    if not (head := filled(_rows(sheet))):
        return
    width = max(len(cells) for _, cells in head)

    def padded(row: Row) -> Row:  # a row is stored only as far as its last filled cell
        return row[0], row[1] + [""] * (width - len(row[1]))

    layout = find_layout(list(map(padded, head)), reading, path)
    # Cells cannot slip into another column here, so notes to the right of the table are harmless.
    rows = ((n, cells[: layout.width]) for n, cells in map(padded, _rows(sheet)))
    for sides in layout.sides(rows):
        for side in sides:
            if side.startswith(_NOT_TEXT):
                raise LlmmtError(
                    f"{path}, cell {side[1:]} is a date, a formatted number, a truth value or an "
                    "error, so its text is unknown. Format the column as text and enter it again."
                )
        yield sides
