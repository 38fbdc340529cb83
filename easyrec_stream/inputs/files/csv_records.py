"""Cuts delimited text into records and cells.

A record is one line. It spans several only if its quotes are all in place and it has the right
number of cells, so a stray quote costs its own line and no other.

The compiled core splits the cells. The records are found here, since positions need each one's
line number, and a part must find its first record in mid-file.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, Int64s, every, text_buffers
from easyrec_stream.columns.compiled import core
from easyrec_stream.columns.delimited import BAD_QUOTES, CellFormat
from easyrec_stream.columns.typed import split
from easyrec_stream.inputs.files.content import DecompressionError, RecordLimit
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.chunk import Fault

#: The longest record that may span lines. It bounds how far a quote's effect can reach.
SPAN_BYTES = 1 << 20
#: What a crash or a failing disk leaves in place of data.
HOLE = bytes(64)
#: A quoted cell is taken for swallowed rows only if it has at least this many lines and separators.
_MIN_LINES, _MIN_SEPARATORS = 3, 8
STRAY_QUOTE = "stray quote or carriage return"
DOUBLED, BACKSLASH, NONE = DatasetConfig.DOUBLED, DatasetConfig.BACKSLASH, DatasetConfig.NONE
_QUOTED: dict[int, str] = {
    DOUBLED: r'"[^"]*(?:""[^"]*)*"',
    BACKSLASH: r'"[^"\\]*(?:(?:""|\\(?s:.))[^"\\]*)*"',
}
#: As Spark reads it, a backslash before any other character is data.
_ESCAPE = re.compile(rb'\\(["\\])|"(")')
TWO_QUOTES = (
    "two quotes make one cell of the rows between them (set data_config.csv_quoting: NONE if "
    "quotes are data in this file, or DOUBLED if that cell is meant)"
)
#: What a numeric field may hold.
NUMERIC_CELL = re.compile(
    rb"(?i)[-+]?(?:[0-9.,]+(?:e[-+]?[0-9]+)?|nan|inf)|true|false|null|none|n/?a|\\N|"
)
_LONG_CELL = "a quoted cell spans lines for over 1 MB, which is the limit; shorten it"


@dataclass(frozen=True)
class Records:
    """Consecutive records, each with its line end."""

    text: bytes
    #: Where each starts in `text`, and where the last ends.
    offsets: Int64s
    #: The line number on which each record starts.
    lines: Int64s
    #: Marks the records with a misplaced quote. None if the text has no quotes to check.
    broken: Bools | None
    #: The lines that open a quoted cell which is too long to read.
    long_cells: Sequence[int] = ()
    #: The text is known to have no quote, carriage return or zero byte.
    is_plain: bool = False
    #: Every record is known to have as many cells as the dialect's `width`.
    is_regular: bool = False

    def array(self) -> pa.Array:
        return _array(self.text, self.offsets)

    def record(self, place: int) -> bytes:
        return self.text[self.offsets[place] : self.offsets[place + 1]]

    def on_line(self, line: int) -> bytes:
        """The record that starts on this line, without its line end."""
        return self.record(int(np.searchsorted(self.lines, line))).rstrip(b"\r\n")

    def slice(self, start: int, stop: int) -> "Records":
        if start == 0 and stop >= len(self.lines):
            return self
        offsets = self.offsets[start : stop + 1]
        text = self.text[offsets[0] : offsets[-1]]
        broken = None if self.broken is None else self.broken[start:stop]
        lines = self.lines[start:stop]
        return replace(self, text=text, offsets=offsets - offsets[0], lines=lines, broken=broken)

    def take(self, places: Int64s) -> "Records":
        starts, text = text_buffers(self.array().take(places))
        broken = None if self.broken is None else self.broken[places]
        offsets, lines = starts.astype(np.int64), self.lines[places]
        return replace(self, text=text.tobytes(), offsets=offsets, lines=lines, broken=broken)


class Merged(NamedTuple):
    """A record that seems to contain several rows."""

    #: Its index among the records.
    place: int
    why: str
    #: How many rows it contains, or None if that is unknown.
    rows: int | None = None
    #: True if it counts as damage. Otherwise it has few lines, and each one is rejected.
    is_certain: bool = True


class Dialect:
    """Splits text into records and cells, by one separator and quoting.

    Once the layout is known, `width` is the number of cells in a record, and `numeric` has the
    indexes of the cells that hold numbers.
    """

    def __init__(
        self,
        separator: str,
        quoting: int = DOUBLED,
        spaced: bool = False,
        width: int | None = None,
        numeric: Sequence[int] = (),
    ) -> None:
        self.separator, self.quoting, self.spaced, self.width = separator, quoting, spaced, width
        self._numeric = numeric
        self.format = CellFormat(separator.encode(), quoting, spaced, lines=True)
        self._counts_are_cells = len(self.format.separator) == 1 and not spaced
        sep = "".join(rf"\x{byte:02x}" for byte in separator.encode())
        gap = f"{sep} *" if spaced else sep
        guard, own = (f"(?!{sep})", "") if len(separator.encode()) > 1 else ("", sep)
        quote, quoted = ("", "") if quoting == NONE else ('"', _QUOTED[quoting] + "|")
        first = rf"{guard}[^{quote}{own}\r\n{' ' if spaced else ''}]"
        cell = rf"(?:{quoted}{first}(?:{guard}[^{own}\r\n])*|)"
        count = "*" if width is None else f"{{{width - 1}}}"
        blank = "".join(rf"\x{ord(c):02x}" for c in " \t\r\x1a" if c not in separator)
        self.blank = rf"\A[{blank}]*\n\z"
        #: Nothing but separators and empty cells.
        self.bare = rf'\A(?:[" \r\n]|{sep})*\z'
        self._record = re.compile(rf"(?>{cell})(?>{gap}{cell}){count}\r*\n".encode())
        self._inside_quotes = re.compile(_QUOTED.get(quoting, '""')[1:-1].encode())
        self._cells = re.compile(rf"((?>{cell}))(?:{gap}|\r*\n)".encode())

    def rows(self, text: bytes) -> Iterator[tuple[int, list[bytes]]]:
        """Yields each record's end and cells. It is slow, so use it only for the first lines."""
        start = 0
        while (line_end := text.find(b"\n", start) + 1) > 0:
            match = self._record.match(text, start)
            cells = self._values(match[0]) if match else [text[start:line_end].strip()]
            start = match.end() if match else line_end
            yield start, cells

    def are_blank(self, records: Records) -> Bools:
        return _matching(records.array(), self.blank)

    def is_record(self, text: bytes) -> bool:
        return bool(self._record.fullmatch(text))

    def records(self, blocks: Iterable[bytes], line: int, limit: RecordLimit) -> Iterator[Records]:
        """The records of a text that starts with one, on line number `line`."""
        rest = b""
        for block, last in _marking_last(blocks):
            text = rest + block
            if last and text and not text.endswith(b"\n"):
                text += b"\n"
            offsets, counts, is_unusual = self._lines(text)
            count = len(offsets) - 1
            broken = self._broken(text, offsets) if is_unusual else None
            starts, long_cells = np.ones(count + 1, bool), []
            if broken is not None:
                for first, after in self._spans(text, offsets, broken):
                    if not starts[first]:
                        continue
                    if after is not None:
                        starts[first + 1 : after], broken[first] = False, False
                    elif last is False and len(text) - offsets[first] < SPAN_BYTES:
                        count = first  # The next block may complete it.
                        break
                    elif self._opens_long_cell(text, offsets[first], offsets[first + 1]):
                        long_cells.append(line + first)
            text, rest = text[: offsets[count]], text[offsets[count] :]
            limit.check(len(rest))
            if count and broken is None:
                lines, is_plain = np.arange(line, line + count), not is_unusual
                is_regular = is_plain and self._counts_are_cells and every(counts == self.width)
                yield Records(text, offsets, lines, None, (), is_plain, is_regular)
            elif count and broken is not None:
                kept = np.flatnonzero(starts[: count + 1])
                yield Records(text, offsets[kept], line + kept[:-1], broken[kept[:-1]], long_cells)
            line += count

    def merged_rows(self, records: Records) -> Iterator[Merged]:
        """The records that seem to stand for several rows."""
        if records.is_plain:
            return
        text = records.text
        spans = records.broken is not None and text.count(b"\n") > len(records.lines)
        # Looking for one byte is many times faster than for all of them.
        places = []
        if spans or (HOLE[:1] in text and HOLE in text) or _has_lone_return(text):
            suspects = rf"(?s)\x00{{{len(HOLE)}}}|\r[^\r\n]|\n."
            places = np.flatnonzero(_matching(records.array(), suspects)).tolist()
        if records.long_cells:
            places += np.flatnonzero(np.isin(records.lines, records.long_cells)).tolist()
        separator, usual = self.separator.encode(), (self.width or 1) - 1
        for place in sorted(set(places)):
            record = records.record(place)
            lines = [line for line in record.splitlines() if line]
            fitting = sum(line.count(separator) == usual for line in lines) if usual else 0
            if HOLE in record:
                yield Merged(place, "there are zero bytes in place of rows")
            elif records.lines[place] in records.long_cells:
                yield Merged(place, _LONG_CELL, 1)
            elif not self.is_record(record):
                if fitting > 1:
                    why = "rows end in a carriage return alone, unlike the rest"
                    yield Merged(place, why, len(lines))
            elif fitting > 1 and self._could_be_row(lines[0]) and self._could_be_row(lines[-1]):
                fewest = max(_MIN_LINES, _MIN_SEPARATORS / usual, 0.9 * len(lines))
                yield Merged(place, TWO_QUOTES, len(lines), fitting >= fewest)

    def safe_start(self, text: bytes, earliest: int) -> int | None:
        """The offset of the first line from byte `earliest` on that is not inside a record.

        `text` starts with a line, at least SPAN_BYTES before `earliest` unless it starts the file.
        Every possible multi-line record is avoided, so the text further back cannot matter.
        """
        offsets, _, is_unusual = self._lines(text)
        safe = offsets >= earliest
        if is_unusual and (broken := self._broken(text, offsets)) is not None:
            for first, after in self._spans(text, offsets, broken):
                safe[first + 1 : after or 0] = False
        return int(offsets[safe][0]) if safe.any() else None

    def split(
        self, records: Records, places: Sequence[int]
    ) -> tuple[list[pa.Array], Int64s, dict[int, Fault]]:
        """The columns at `places` (empty cells are null), each row's line, and the faults."""
        typed = split(records.array(), self.format, places)
        good = typed.counts == self.width
        if self.width != 1 and every(good):
            return typed.columns.columns, records.lines, {}
        filled = np.flatnonzero(~self.are_blank(records))
        faults = {
            row: Fault(
                STRAY_QUOTE if typed.counts[filled[row]] == BAD_QUOTES else "wrong number of cells",
                records.record(filled[row]).rstrip(b"\r\n"),
            )
            for row in np.flatnonzero(~good[filled]).tolist()
        }
        rows = pa.array(filled, mask=~good[filled])
        return (
            [column.take(rows) for column in typed.columns.columns],
            records.lines[filled],
            faults,
        )

    def _lines(self, text: bytes) -> tuple[Int64s, np.ndarray, bool]:
        """Where the lines start, their numbers of cells, and whether the text is not plain."""
        offsets, counts, is_unusual = core.find_lines(text, self.format.separator[:1])
        return np.frombuffer(offsets, np.int64), np.frombuffer(counts, np.int32), is_unusual

    def _values(self, record: bytes) -> list[bytes]:
        cells = self._cells.findall(record)
        if self.quoting == BACKSLASH:
            return [_ESCAPE.sub(rb"\1\2", c[1:-1]) if c[:1] == b'"' else c for c in cells]
        if self.quoting == DOUBLED:
            return [c[1:-1].replace(b'""', b'"') if c[:1] == b'"' else c for c in cells]
        return cells

    def _could_be_row(self, line: bytes) -> bool:
        """Whether the line would be a valid row if its quotes were data."""
        cells = [cell.strip(b'" ') for cell in line.split(self.format.separator)]
        return len(cells) == self.width and all(
            NUMERIC_CELL.fullmatch(cells[place]) for place in self._numeric
        )

    def _opens_long_cell(self, text: bytes, start: int, next_line: int) -> bool:
        """Whether a line's quote stays open past SPAN_BYTES, over lines that are not rows."""
        stop = start + SPAN_BYTES
        if len(text) < stop or text.count(b'"', start, next_line) % 2 == 0:
            return False
        inside = self._inside_quotes.match(text, next_line, stop)
        if inside and inside.end() < stop - 1:
            return False
        lines = text[next_line : text.find(b"\n", stop - 1) + 1].splitlines(keepends=True)
        return sum(map(self.is_record, lines[:100])) < len(lines[:100]) / 2

    def _broken(self, text: bytes, offsets: Int64s) -> Bools | None:
        """Marks the lines that are not a whole record, because of their quotes."""
        if self.quoting == NONE or b'"' not in text:
            return None
        return np.equal(split(_array(text, offsets), self.format, ()).counts, BAD_QUOTES)

    def _spans(
        self, text: bytes, offsets: Int64s, broken: Bools
    ) -> Iterator[tuple[int, int | None]]:
        """Each broken line, and the line after the record that it would start, if any."""
        lines = np.flatnonzero(broken)
        # In small batches, since a block can have a million lines and Python's ints are large.
        for firsts in np.array_split(lines, len(lines) // 8192 + 1):
            starts = offsets[firsts].tolist()
            matches = (self._record.match(text, start, start + SPAN_BYTES) for start in starts)
            afters = np.searchsorted(offsets, [match.end() if match else 0 for match in matches])
            yield from zip(firsts.tolist(), [at or None for at in afters.tolist()], strict=True)


def _marking_last(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, bool | None]]:
    """Yields (block, False), then (b"", True) at the end or (b"", None) before damage is raised."""
    try:
        for block in blocks:
            yield block, False
    except DecompressionError:
        yield b"", None  # The whole lines before the damage are valid; the last, cut one is not.
        raise
    yield b"", True


def _array(text: bytes, offsets: Int64s) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def _matching(array: pa.Array, pattern: str) -> Bools:
    return pc.match_substring_regex(array, pattern).to_numpy(zero_copy_only=False)


def _has_lone_return(text: bytes) -> bool:
    return b"\r" in text and text.count(b"\r") != text.count(b"\r\n")
