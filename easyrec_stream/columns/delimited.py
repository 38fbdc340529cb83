"""How a delimited row is taken apart, by a `typed.Converter`."""

from enum import IntEnum
from typing import NamedTuple

#: In place of a row's number of cells. These and `Quoting` follow the enums of c/core.h.
NOT_UTF8, BAD_QUOTES = -1, -2


class Quoting(IntEnum):
    """How a quoted cell holds a quote."""

    DOUBLED = 0
    BACKSLASH = 1
    #: Quotes are data.
    NONE = 2


class CellFormat(NamedTuple):
    #: Of any length.
    separator: bytes
    quoting: int = Quoting.NONE
    #: Spaces before a cell are dropped.
    spaced: bool = False
    #: Each row has a line end, and no other outside quotes. If False, a final one is dropped.
    lines: bool = False
    #: The texts that mean a missing value, like an empty cell.
    nulls: tuple[bytes, ...] = ()
    #: A carriage return at a row's end is a line end too, as where CRLF text was cut at line feeds.
    is_message: bool = False
    #: If above 0, the rows are a file's records. One with another number of cells has none, and
    #: invalid UTF-8 counts against its own cell instead of against the row.
    width: int = 0
