"""What passes between a reader and the shared stages."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy.typing as npt
import pyarrow as pa

from easyrec_stream.columns.delimited import CellFormat
from easyrec_stream.columns.typed import split


@dataclass(frozen=True)
class Shard:
    """One ordered log of records."""

    id: str
    #: Decides the owner, `index % task_num`. Default: the id as a number, or else its CRC-32.
    index: int | None = None
    #: No record will be added to it.
    closed: bool = False
    #: Identifies the content, like a checksum. It is saved, and a change is refused on restore.
    fingerprint: str | None = None
    #: For `Input.read`, the last `Chunk.token` of this run or else the saved one. `Input.locate`
    #: gets the saved one.
    token: str | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Start:
    """A place in a shard, for `Input.locate` to turn into a sequence.

    - `earliest`: the first record still kept.
    - `latest`: the record that will be written next.
    - `time`: the first record at or after `time_ms`; like `latest` if there is none.
    - `cursor`: the record that a cursor saved by EasyRec points at.
    """

    kind: Literal["earliest", "latest", "time", "cursor"]
    time_ms: int = 0
    cursor: str = ""


@dataclass(frozen=True)
class Fault:
    """Why a reader could not make a row out of a record."""

    #: A short fixed text, under which rejected rows are counted.
    reason: str
    content: bytes = b""
    field: str | None = None
    #: Whole sentences to show after the rejected row, such as a key that it may have meant.
    advice: str = ""
    #: If only these fields could not be read, a filter on the others may drop the row first.
    only_in: tuple[str, ...] = ()


def add_fault(faults: dict[int, Fault], row: int, fault: Fault) -> None:
    """A row keeps its first reason, unless a later one is about the whole row."""
    earlier = faults.get(row)
    if earlier is None or (earlier.only_in and not fault.only_in):
        faults[row] = fault
    elif earlier.only_in:
        faults[row] = replace(earlier, only_in=earlier.only_in + fault.only_in)


@dataclass(frozen=True)
class Damage:
    """A stretch of a shard that cannot be read. `on_damaged` decides whether the job goes on."""

    #: For the message, as in "day1.csv.gz from byte 4,096 on" and "the file is cut short".
    where: str
    why: str
    #: The number of lost rows from the sequence being read on, or None if it is unknown.
    rows: int | None = None
    #: The stretch's size as stored. It is counted where `rows` is unknown.
    nbytes: int = 0
    #: The word that the message uses for it.
    state: Literal["damaged", "gone"] = "damaged"

    def __str__(self) -> str:
        cost = f"an unknown number of rows in {self.nbytes:,} bytes"
        cost = cost if self.rows is None else f"{self.rows:,} rows"
        return f"{self.where} is {self.state}: {self.why.rstrip('.')}. That costs {cost}."


@dataclass(frozen=True)
class UnsplitRows:
    """A delimited file's records, which stand for a table. The decoder splits them."""

    records: pa.Array
    format: CellFormat
    #: The index of each column's cell in a record.
    places: Mapping[str, int]

    def __len__(self) -> int:
        return len(self.records)

    def slice(self, start: int, length: int) -> "UnsplitRows":
        return replace(self, records=self.records.slice(start, length))

    def get_total_buffer_size(self) -> int:
        return int(self.records.get_total_buffer_size())


def as_columns(rows: pa.Table | pa.Array | UnsplitRows) -> pa.Table | pa.Array:
    """The rows of a chunk in one of the forms that a user's reader gives."""
    if not isinstance(rows, UnsplitRows):
        return rows
    cells = split(rows.records, rows.format, rows.places.values()).columns
    return pa.table(cells.columns, list(rows.places))


@dataclass(frozen=True)
class Chunk:
    """Whole records of one shard, in order. `Chunk()` says that the shard is idle."""

    #: Columns to be matched by name, as text, bytes or typed values; or one array of delimited
    #: rows. A record that gives no row still takes one here, with an entry in `faults`.
    rows: pa.Table | pa.Array | UnsplitRows | None = None
    #: Each row's record number. It never decreases; rows of one record repeat it.
    sequences: npt.ArrayLike = ()
    #: Each row's record time in Unix milliseconds, if the source has one.
    times: npt.ArrayLike | None = None
    #: Where to read next, if that is beyond the last sequence plus one.
    next_sequence: int | None = None
    #: Rows to reject, by their place in `rows`.
    faults: Mapping[int, Fault] = field(default_factory=dict)
    #: Rows to count as filtered (such as tombstones), by their place in `rows`: the rule's name.
    filtered: Mapping[int, str] = field(default_factory=dict)
    #: The sequence that will be written next and the newest record's time, for lag.
    end_sequence: int | None = None
    end_time: int | None = None
    #: Instead of rows: the records up to `next_sequence` (or, without it, all the rest) are lost.
    damage: Damage | None = None
    #: The shard ends with these rows, so the position that covers them says that it is finished.
    last: bool = False
    #: A short text that is saved with the position, and comes back as `Shard.token`.
    token: str | None = None
