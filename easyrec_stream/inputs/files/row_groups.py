"""Reads a Parquet file's row groups in steps that are small once decoded."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from easyrec_stream.columns.compiled import core
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.paths import open_file
from easyrec_stream.inputs.files.spill import Batches, spilled

#: Long steps keep a column's dictionary in the cache while it is used.
STEP_BYTES = 2 * content.BLOCK_BYTES
#: The step for text whose decoded size is unknown, as with delta encoding.
_UNKNOWN_SIZE_ROWS = 32
#: While Arrow reads a column in steps, it holds about three copies of a dictionary and a page,
#: which writers keep to 1 MB each.
_COPIES, _PAGES_BYTES = 3, 2 << 20
#: A long row group spills this many rows first, so that reading only a few rows is quick.
_FIRST_SPILL_ROWS = 1 << 15
#: A dictionary page's header, in Thrift's compact form: the page's type, its size, its size as
#: stored, perhaps a checksum, and then the count, encoding and order of its entries.
_DICTIONARY = re.compile(
    rb"\x15\x04\x15(N)\x15(N)(?:\x15N\x3c|\x4c)\x15N\x15N[\x11\x12]?\x00\x00".replace(
        b"N", rb"[\x80-\xff]*[\x00-\x7f]"
    )
)


class GroupPlan(NamedTuple):
    """How to read one row group."""

    #: The rows that fit in a step.
    step: int
    #: Decode the whole group, one column at a time, because that takes less memory than steps.
    whole: bool
    #: For reading in steps, how many of the columns there is room to hold open.
    open_columns: int


@contextmanager
def open_parquet(path: str) -> Iterator[pq.ParquetFile]:
    """Reads page by page, so that memory does not follow the size of a row group."""
    with open_file(path) as file:
        yield pq.ParquetFile(
            file,
            buffer_size=1 << 13,  # Each column has one.
            pre_buffer=False,
            page_checksum_verification=True,
            # In nanoseconds, Hive's "never" of 9999-12-31 would wrap round to 1816.
            coerce_int96_timestamp_unit="us",
        )


def read_group(
    path: str,
    file: pq.ParquetFile,
    group: int,
    columns: Sequence[str],
    max_bytes: int = STEP_BYTES,
    room_for: Callable[[float], float] | None = None,
) -> Iterator[pa.Table]:
    """`file` is `path`, opened. The tables hold about `max_bytes` at most, or one row.

    `room_for` is given the bytes of a row, and says how much memory the open group may take.
    """
    most_rows = content.most_rows(len(columns))
    plan = plan_group(path, file, group, columns, max_bytes, room_for)
    step = min(plan.step, most_rows)
    if plan.whole and (whole := _by_columns(file, group, columns)) is not None:
        for batch in whole.to_batches(step):
            # A copy, since a slice would count as the whole group.
            yield pa.Table.from_batches([pa.concat_batches([batch])])
        return
    held: list[pa.RecordBatch] = []
    nbytes = 0
    for batch in _in_steps(file, group, columns, step, plan.open_columns):
        if not held:
            # Steps are sized for the worst case, so most are small and are joined. Dictionary
            # columns are not joined, since their size is known only when they are decoded later.
            joining = not any("dictionary" in str(kind) for kind in batch.schema.types)
        held.append(batch)
        nbytes += batch.get_total_buffer_size()
        if not joining or 2 * nbytes > max_bytes or (len(held) + 1) * step > most_rows:
            yield pa.Table.from_batches(held).select(columns).combine_chunks()
            held, nbytes = [], 0
    if held:
        yield pa.Table.from_batches(held).select(columns).combine_chunks()


def _in_steps(
    file: pq.ParquetFile, group: int, columns: Sequence[str], step: int, open_columns: int
) -> Batches:
    def read(*names: str) -> Batches:
        return file.iter_batches(step, [group], names, False)

    if open_columns == len(columns):
        yield from read(*columns)
        return
    kept, others = columns[:open_columns], columns[open_columns:]
    is_long = file.metadata.row_group(group).num_rows > 4 * _FIRST_SPILL_ROWS
    cut = math.ceil(_FIRST_SPILL_ROWS / step)
    rounds = [(0, cut), (cut, None)] if is_long else [(0, None)]
    steps = (pieces for first, stop in rounds for pieces in spilled(read, others, first, stop))
    if kept:
        steps = ([*pieces, batch] for pieces, batch in zip(steps, read(*kept), strict=True))
    for pieces in steps:
        arrays = [array for piece in pieces for array in piece.columns]
        yield pa.record_batch(arrays, names=[name for p in pieces for name in p.schema.names])


def _by_columns(file: pq.ParquetFile, group: int, columns: Sequence[str]) -> pa.Table | None:
    """The whole group, with one column's dictionary in memory at a time. None if it is damaged."""
    try:
        tables = (file.read_row_group(group, [name], use_threads=False) for name in columns)
        return pa.table({name: table[name] for name, table in zip(columns, tables, strict=True)})
    except (OSError, ValueError):
        return None  # Reading in steps gives the rows before the damage, and then raises this.


def plan_group(
    path: str,
    file: pq.ParquetFile,
    group: int,
    columns: Sequence[str],
    max_bytes: int = STEP_BYTES,
    room_for: Callable[[float], float] | None = None,
) -> GroupPlan:
    """Estimates the decoded size. The stored size can be far less, since values may repeat."""
    sizes, wanted = file.metadata.row_group(group), set(columns)
    total, most = 1, math.inf
    held: Counter[str] = Counter()
    dictionaries = []
    for place, names in enumerate(file.reader.column_paths):
        if names[0] in wanted:
            stored = sizes.column(place)
            width = max(file.schema.column(place).length, 8)
            total += stored.total_uncompressed_size + stored.num_values * width
            held[names[0]] += _COPIES * min(stored.total_uncompressed_size, _PAGES_BYTES)
            if "DELTA_BYTE_ARRAY" in stored.encodings:
                most = _UNKNOWN_SIZE_ROWS
            if stored.physical_type == "BYTE_ARRAY" and any("DICT" in e for e in stored.encodings):
                dictionaries.append(stored)
    # No value is longer than its whole column, so small groups need no closer look.
    if sum(c.num_values * c.total_uncompressed_size for c in dictionaries) > max_bytes:
        with open_file(path) as raw:
            for stored in dictionaries:
                longest = longest_entry(raw, stored)
                total += stored.num_values * (longest or 0)
                most = _UNKNOWN_SIZE_ROWS if longest is None else most
    step = int(min(max(max_bytes * sizes.num_rows // total, 1), most))
    room = room_for(total / max(sizes.num_rows, 1)) if room_for else math.inf
    whole = most == math.inf and max_bytes < total <= min(held.total(), room)
    open_columns = sum(nbytes <= room for nbytes in accumulate(held[name] for name in columns))
    return GroupPlan(step, whole, open_columns)


def longest_entry(file: pa.NativeFile, stored: pq.ColumnChunkMetaData) -> int | None:
    """The longest text in a column's dictionary; None if that is unknown.

    Arrow hands a dictionary over only after hashing all of it, which can cost as much as reading
    the rows. So this looks at the page itself, the column's first. Arrow reports any damage later.
    """
    start = stored.dictionary_page_offset or stored.data_page_offset
    if not 0 < start < file.size() or not (head := _DICTIONARY.match(file.read_at(64, start))):
        return None
    size, compressed_size = map(_number, head.groups())
    if size > stored.total_uncompressed_size or compressed_size > stored.total_compressed_size:
        return None
    page = file.read_at(compressed_size, start + head.end())
    if stored.compression != "UNCOMPRESSED":
        codec = "lz4_raw" if stored.compression == "LZ4" else stored.compression
        try:
            page = pa.decompress(page, size, codec, asbytes=True)
        except (OSError, ValueError, NotImplementedError):
            return None
    return core.longest_value(page) if len(page) == size else None


def _number(varint: bytes) -> int:
    """Thrift keeps the sign in the lowest bit, and seven bits in each byte."""
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint)) >> 1
