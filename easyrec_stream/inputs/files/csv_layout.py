"""Matches a delimited file's header and columns to the config, from its first lines."""

import itertools
import re
from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property, partial

from easyrec_stream.columns.delimited import CellFormat
from easyrec_stream.columns.names import loose, shortened
from easyrec_stream.config.fields import range_advice
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.files.columns import renamed, require_columns
from easyrec_stream.inputs.files.csv_records import NUMERIC_CELL, Dialect
from easyrec_stream.rows.dialects import advice_on_file, excel_separator, has_padded_separators

_FIRST_ROWS = 200
_NUMBER = re.compile(rb"[-+]?[0-9][0-9.,]*([eE][-+][0-9]+)?")
#: This many full lines with numbers above a header are taken for data, whatever their columns.
_TABLE_LINES = 10
#: What Hive's clients put before each column's name.
_TABLE = re.compile(r"\w+\.(?=\w)")


@dataclass(frozen=True)
class CSVSettings:
    """What the config says about a file."""

    #: The columns, in the order that a file without a header must have.
    columns: Sequence[str]
    optional: Set[str]
    #: If None, a header is used when the file has one.
    with_header: bool | None
    separator: str
    #: The name of the setting or option that gives the separator, for messages.
    separator_setting: str
    quoting: int
    renames: Mapping[str, str]
    #: The columns that do not hold text.
    numbers: Set[str]
    #: The columns that the file's folders give, and that it may therefore lack.
    partitions: Set[str] = frozenset()

    @cached_property
    def loose_columns(self) -> set[str]:
        return set(map(loose, self.columns))

    @property
    def widths(self) -> tuple[int, int]:
        """How many cells a row may have without a header."""
        return len(self.columns), len(self.columns) - len(self.partitions)


@dataclass(frozen=True)
class CSVLayout:
    dialect: Dialect
    #: The index in a record of each wanted column that the file has.
    places: dict[str, int]
    #: The header's cells, if there is one.
    header: list[bytes] | None
    #: The byte and the line at which the records start.
    start: int
    line: int
    #: The indexes of the empty cells that separators at the end of each line leave.
    trailing: range


def find_layout(path: str, head: bytes, start: int, wanted: CSVSettings) -> CSVLayout:
    """`head` is the file's first whole lines, which begin at byte `start`."""
    if declared := excel_separator(head[start:]):
        wanted, start = replace(wanted, separator=declared[0]), start + declared[1]
    separator = wanted.separator
    if not separator or set(separator) & set('"\r\n\0'):
        raise ConfigError(
            f"{wanted.separator_setting} is {separator!r}, but a file's separator cannot be empty "
            "or contain a quote, a line end or a zero byte."
        )
    try:
        return _layout(path, head, start, wanted)
    except ConfigError as error:
        given = CellFormat(separator.encode(), wanted.quoting)
        fit = partial(_fit, head[start:], wanted)
        advice = advice_on_file(path, given, fit, wanted.separator_setting)
        raise (ConfigError(advice) if advice else error) from None


def _layout(path: str, head: bytes, start: int, wanted: CSVSettings) -> CSVLayout:
    separator = wanted.separator
    rows = as_written = first_rows(head[start:], Dialect(separator, wanted.quoting))
    if spaced := has_padded_separators([cells for _, cells in rows], separator):
        rows = first_rows(head[start:], Dialect(separator, wanted.quoting, spaced))
    header = None
    if (at := _header_row(rows, wanted)) is None:
        # EasyRec keeps the spaces, and a model that it trained knows the ids with them.
        spaced, rows = False, _before_open_cell(as_written, wanted.widths)
        places = _by_order(path, rows, wanted)
        _refuse_unknown_header(path, rows, places, wanted)
    else:
        end, header = rows[at]
        places = _by_name(path, header, wanted)
        _refuse_data_above(path, rows[:at], places, wanted)
        start, rows = start + end, _before_open_cell(rows[at + 1 :], [len(header)])
    named = len(header or places)
    width = _usual_width(rows, named)
    if header and rows and not any(len(cells) == width for _, cells in rows):
        usual = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        if usual > max(places.values()) and not any(header[usual:]) and usual < named:
            width = named = usual  # Only the header ends in a separator.
        elif len(rows) > 1:
            raise ConfigError(
                f"The header of {path!r} has {named} cells, but its rows have {usual}. Give each "
                f"column a name, and put cells that hold {separator!r} in quotes."
            )
    line = head.count(b"\n", 0, start) + 1
    numeric = [at for name, at in places.items() if name in wanted.numbers]
    dialect = Dialect(separator, wanted.quoting, spaced, width, numeric)
    return CSVLayout(dialect, places, header, start, line, range(named, width))


_Rows = list[tuple[int, list[bytes]]]


def first_rows(text: bytes, dialect: Dialect) -> _Rows:
    """The end and the cells of each of the first rows that is not blank."""
    filled = (row for row in dialect.rows(text) if len(row[1]) > 1 or row[1][0].strip())
    return list(itertools.islice(filled, _FIRST_ROWS))


def find_header(
    rows: list[list[bytes]], width: int, known: Sequence[str], with_header: bool | None
) -> list[str]:
    """The header's names, if any, where only the names in `known` can be looked for."""
    if with_header is False:
        return []
    wanted = CSVSettings(known, set(), with_header, "", "", 0, {}, set())
    first, *later = [c for c in rows if len(c) == width and _is_full(c)] or rows
    later = [cells for cells in later if len(cells) == width]
    counts = Counter(at for c in later for at in range(width) if c[at] and _has_number([c[at]]))
    # An empty title, as above the index that pandas writes, says nothing.
    numeric = [at for at in counts if 2 * counts[at] > len(later) and any(first[at : at + 1])]

    def is_data(cells: list[bytes]) -> bool:
        is_complete = bool(numeric) and len(cells) == width
        return is_complete and all(NUMERIC_CELL.fullmatch(cells[at].strip()) for at in numeric)

    # Title lines may come first. Of the rows that name a column, the header is the widest.
    headers = [cells for cells in rows if _named(cells, wanted) and not is_data(cells)]
    if not (headers or with_header or _has_words_above_numbers(first, later, numeric, len(first))):
        return []
    header = max(headers, key=lambda cells: sum(map(bool, cells)), default=first)
    return list(_titles(header, wanted)) if any(header) else []


def _before_open_cell(rows: _Rows, widths: Sequence[int]) -> _Rows:
    """Returns no rows if they are only the lines of a quoted cell that is longer than the head."""
    is_open = rows and len(rows[0][1]) == 1 and rows[0][1][0].count(b'"') % 2
    return [] if is_open and not any(len(cells) in widths for _, cells in rows) else rows


def _names(cells: list[bytes]) -> list[str]:
    return [cell.decode(errors="replace").strip() for cell in cells]


def _titles(cells: list[bytes], wanted: CSVSettings) -> Sequence[str]:
    """The columns that the cells would name as a header."""

    def known(name: str) -> str:
        table = _TABLE.match(name)
        is_known = loose(name) in wanted.loose_columns or loose(name) in wanted.renames
        return name[table.end() :] if table and not is_known else name

    names = _names(cells)
    has_tables = all(_TABLE.match(name) for name in names if name)
    return renamed(list(map(known, names)) if has_tables else names, wanted.renames)


def _named(cells: list[bytes], wanted: CSVSettings) -> int:
    """How many of the config's columns the cells name."""
    return len(wanted.loose_columns.intersection(map(loose, _titles(cells, wanted))))


def _mentioned(cells: list[bytes], wanted: CSVSettings) -> int:
    """Like `_named`, but a name also counts as a part of a cell, as in `user_id:token`."""
    parts = (re.split(r"[^\w ]", name) for name in _names(cells))
    return max(
        len(wanted.loose_columns.intersection(loose(part) for each in parts for part in each)),
        _named(cells, wanted),
    )


def _header_row(rows: _Rows, wanted: CSVSettings) -> int | None:
    if not rows:
        return None
    # Unless with_header is set, look only above the first data row, so that no row is lost.
    data = (at for at, (_, c) in enumerate(rows) if len(c) in wanted.widths and _is_full(c))
    last = len(rows) if wanted.with_header else next(data, len(rows))
    scores = [_named(cells, wanted) for _, cells in rows[: last + 1]]
    best = max(scores)
    required = wanted.loose_columns - set(map(loose, {*wanted.optional, *wanted.partitions}))
    return scores.index(best) if wanted.with_header or best > len(required) / 2 else None


def _refuse_data_above(
    path: str, above: _Rows, places: dict[str, int], wanted: CSVSettings
) -> None:
    """Raises if a line above the header looks like data, since those lines are dropped."""

    def is_row(cells: list[bytes]) -> bool:
        if len(cells) <= max(places.values()):
            return False
        numbers = [cells[at].strip() for name, at in places.items() if name in wanted.numbers]
        return all(map(NUMERIC_CELL.fullmatch, numbers)) and (any(numbers) or _is_full(cells))

    data = [cells for _, cells in above if is_row(cells)]
    table = [c for _, c in above if len(c) >= len(places) and _is_full(c) and _has_number(c)]
    if data := data or (table if len(table) >= _TABLE_LINES else []):
        raise ConfigError(
            f"{path!r} has {len(data)} lines above its header that look like rows, such as "
            f"{shortened(_names(data[0]))}. Move the header to the top, or delete those lines."
        )


def _refuse_unknown_header(
    path: str, rows: _Rows, places: dict[str, int], wanted: CSVSettings
) -> None:
    """Raises if the first row is a header with other names. Reading by order could be wrong."""
    full = [cells for _, cells in rows if len(cells) >= len(places)]
    if wanted.with_header is not None or len(full) < 2:
        return
    first, *later = full
    numeric = [at for name, at in places.items() if name in wanted.numbers]
    named = _mentioned(first, wanted)
    names_fields = named > 1 and all(_mentioned(cells, wanted) < named for cells in later)
    if names_fields or _has_words_above_numbers(first, later, numeric, len(places)):
        raise ConfigError(
            f"The first row of {path!r} looks like a header, but names only "
            f"{_named(first, wanted)} of the input fields: {shortened(_names(first))}. Set "
            "data_config.with_header to true, with rename_columns for the other names; or to "
            "false, if that row is data."
        )


def _has_words_above_numbers(
    first: list[bytes], later: list[list[bytes]], numeric: list[int], width: int
) -> bool:
    """Whether the first row has words where the later ones have numbers, as a header does."""

    def has_only_words(cells: list[bytes]) -> bool:
        if numeric:
            return not any(NUMERIC_CELL.fullmatch(cells[at].strip()) for at in numeric)
        return all(cells[1:width]) and not _has_number(cells)

    return has_only_words(first) and sum(map(has_only_words, later)) < len(later) / 2


def _has_number(cells: list[bytes]) -> bool:
    return any(_NUMBER.fullmatch(cell.strip()) for cell in cells)


def _is_full(cells: list[bytes]) -> bool:
    return sum(map(bool, cells)) > len(cells) / 2


def _by_name(path: str, header: list[bytes], wanted: CSVSettings) -> dict[str, int]:
    if wanted.with_header is False:
        raise ConfigError(
            f"{path!r} has a header, which would be read as a row. "
            "Set data_config.with_header to true."
        )
    names, advice = _titles(header, wanted), ""
    if any("\ufffd" in name for name in names):
        advice = " If it is not UTF-8, set data_config.file_encoding."
    elif not _named(header, wanted):
        advice = " If that line is no header, set data_config.with_header to false."
    return require_columns(
        path, names, wanted.columns, {*wanted.optional, *wanted.partitions}, advice
    )


def _by_order(path: str, rows: _Rows, wanted: CSVSettings) -> dict[str, int]:
    widths = Counter(len(cells) for _, cells in rows)
    absent = (), wanted.partitions, wanted.optional, {*wanted.partitions, *wanted.optional}
    choices = [[name for name in wanted.columns if name not in each] for each in absent]
    names = max(choices, key=lambda names: widths[len(names)])
    if widths[len(names)] <= widths[_usual_width(rows, len(wanted.columns))]:
        names = choices[0]
    if rows and not widths[_usual_width(rows, len(names))]:
        raise ConfigError(
            f"The rows of {path!r} have {widths.most_common(1)[0][0]} cells, but the config has "
            f"{len(names)} columns: {shortened(names)}. The first row is "
            f"{shortened(_names(rows[0][1]))}. List every column in order, or give the file a "
            f"header so that they are found by name.{range_advice(names)}"
        )
    return {name: place for place, name in enumerate(names)}


def _usual_width(rows: _Rows, named: int) -> int:
    """The most common number of cells. It is above `named` if the rows end in separators."""
    widths = Counter(len(c) for _, c in rows if len(c) >= named and not any(c[named:]))
    return max(widths, key=lambda width: (widths[width], -width), default=named)


def _fit(text: bytes, wanted: CSVSettings, cells: CellFormat) -> float:
    """How well the text matches the config's columns, by name or by order, in this format."""
    separator = cells.separator.decode()
    if separator != wanted.separator and cells.separator not in text:
        return 0
    rows = first_rows(text, Dialect(separator, cells.quoting))
    by_name = max((_named(cells, wanted) for _, cells in rows), default=0) / len(wanted.columns)
    by_order = sum(len(cells) in wanted.widths for _, cells in rows) / max(len(rows), 1)
    return max(by_name, by_order) if max(by_name, by_order) >= 0.5 else 0
