"""Reads a Parquet file's row groups in steps that are small once decoded."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from easyrec_stream.columns.arrays import COLUMN_BYTES
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.column_sizes import ColumnSize, DictionaryPage, column_sizes
from easyrec_stream.inputs.files.paths import open_file
from easyrec_stream.inputs.files.spill import Batches, decoded_ahead

#: Long steps keep a column's dictionary in the cache while it is used.
STEP_BYTES = 2 * content.BLOCK_BYTES
#: The step for text whose decoded size is unknown, as with delta encoding.
_UNKNOWN_SIZE_ROWS = 32
#: A long row group spills this many rows first, so that reading only a few rows is quick.
_FIRST_SPILL_ROWS = 1 << 15
#: About the size of a core's own cache.
_CACHE_BYTES = 1 << 20


class GroupPlan(NamedTuple):
    """How to read one row group. Columns are given by their leaves' numbers in the file."""

    #: The rows that fit in a step.
    step: int
    #: The columns that stay open while the group is read.
    open_columns: list[int]
    #: The others, in the sets in which they are decoded ahead.
    ahead: list[list[int]]
    #: The memory that those may take, and whether they may also need a temporary file.
    room: float
    may_spill: bool
    #: The columns that are best read as dictionaries.
    dictionaries: dict[int, DictionaryPage]


@contextmanager
def open_parquet(
    path: str, metadata: pq.FileMetaData | None = None, dictionaries: Sequence[int] = ()
) -> Iterator[pq.ParquetFile]:
    """Reads page by page, so that memory does not follow the size of a row group."""
    with open_file(path) as file:
        yield pq.ParquetFile(
            file,
            metadata=metadata,
            read_dictionary=dictionaries,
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
    keep_dictionaries: bool = False,
) -> Iterator[pa.Table]:
    """`file` is `path`, opened. The tables decode to about `max_bytes` at most, or hold one row.

    `room_for` is given the bytes of a row, and says how much memory the open group may take.
    With `keep_dictionaries`, text that has few distinct values comes as a dictionary column.
    """
    plan = plan_group(path, file, group, columns, max_bytes, room_for)
    most_steps, schema = content.most_rows(len(columns)) // plan.step, file.schema_arrow
    # The size of a column that was written as a dictionary is known only once it is decoded.
    if most_steps > 1 and any("dictionary" in str(schema.field(name).type) for name in columns):
        most_steps = 1
    rows_done = 0
    if keep_dictionaries and plan.dictionaries:
        text_bytes = sum(page.longest for page in plan.dictionaries.values())
        # If a dictionary is invalid, the rest is read plainly, which also reports any damage.
        with suppress(pa.ArrowInvalid):
            for table in _joined(
                _with_dictionaries(path, file, group, columns, plan),
                most_steps,
                max_bytes,
                text_bytes,
            ):
                yield table
                rows_done += len(table)
            return
    steps = islice(_in_steps(file, group, columns, plan), math.ceil(rows_done / plan.step), None)
    yield from _joined(steps, most_steps, max_bytes)


def _joined(
    steps: Batches, most_steps: int, max_bytes: int, text_bytes: int = 0
) -> Iterator[pa.Table]:
    """Steps are sized for the worst case, so most are small and can be joined.

    `text_bytes` is the most that a row's dictionary columns will add when they are decoded.
    """
    for first in steps:
        held, nbytes = [first], 0
        while len(held) < most_steps:
            nbytes += held[-1].get_total_buffer_size() + len(held[-1]) * text_bytes
            if 2 * nbytes > max_bytes or (batch := next(steps, None)) is None:
                break
            held.append(batch)
        yield pa.Table.from_batches([pa.concat_batches(held)] if len(held) > 1 else held)


def _with_dictionaries(
    path: str, file: pq.ParquetFile, group: int, columns: Sequence[str], plan: GroupPlan
) -> Batches:
    """Arrow checks no index here, and merges repeated entries without adjusting the indexes."""
    paths = file.reader.column_paths
    entries = {columns.index(paths[at][0]): page.entries for at, page in plan.dictionaries.items()}
    with open_parquet(path, file.metadata, list(plan.dictionaries)) as reopened:
        for number, batch in enumerate(_in_steps(reopened, group, columns, plan)):
            if not number and any(len(batch[at].dictionary) != entries[at] for at in entries):
                raise pa.ArrowInvalid("A dictionary differs from its page.")
            batch.select(entries).validate(full=True)
            yield batch


def _in_steps(file: pq.ParquetFile, group: int, columns: Sequence[str], plan: GroupPlan) -> Batches:
    def read(leaves: list[int], first: int = 0, stop: int | None = None) -> Batches:
        yield from islice(file.reader.iter_batches(plan.step, [group], leaves, False), first, stop)

    if not plan.ahead:
        yield from read(plan.open_columns)
        return
    is_long = file.metadata.row_group(group).num_rows > 4 * _FIRST_SPILL_ROWS
    cut = math.ceil(_FIRST_SPILL_ROWS / plan.step)
    rounds = [(0, cut), (cut, None)] if is_long and plan.may_spill else [(0, None)]
    steps: Iterator[Sequence[pa.RecordBatch]] = chain.from_iterable(
        decoded_ahead([read(leaves, first, stop) for leaves in plan.ahead], plan.room)
        for first, stop in rounds
    )
    if plan.open_columns:
        pairs = zip(steps, read(plan.open_columns), strict=True)
        steps = ([*pieces, batch] for pieces, batch in pairs)
    schema = None
    for pieces in steps:
        if schema is None:
            fields = [field for piece in pieces for field in piece.schema]
            places = {field.name: place for place, field in enumerate(fields)}
            schema = pa.schema([fields[places[name]] for name in columns])
        arrays = [array for piece in pieces for array in piece.columns]
        yield pa.RecordBatch.from_arrays([arrays[places[name]] for name in columns], schema=schema)


def plan_group(
    path: str,
    file: pq.ParquetFile,
    group: int,
    columns: Sequence[str],
    max_bytes: int = STEP_BYTES,
    room_for: Callable[[float], float] | None = None,
) -> GroupPlan:
    rows = max(file.metadata.row_group(group).num_rows, 1)
    sizes = column_sizes(path, file, group, columns, max_bytes)
    total = max(sum(size.decoded for size in sizes), 1)
    step = min(max(max_bytes * rows // total, 1), content.most_rows(len(columns)))
    if not all(size.is_known for size in sizes):
        step = min(step, _UNKNOWN_SIZE_ROWS)
    # Arrow copies the whole dictionary into each step, so a large one costs more than it saves.
    dictionaries = {
        size.leaves[0]: size.dictionary
        for size in sizes
        if size.dictionary and size.dictionary.entries <= min(step, rows // 2)
    }

    def whole(size: ColumnSize) -> float:
        return size.decoded + COLUMN_BYTES * math.ceil(rows / step) if size.is_known else math.inf

    room = room_for(total / rows) if room_for else math.inf
    staying, others = set[int](), []
    # The columns that save the most memory by staying open come first.
    for size in sorted(sizes, key=lambda size: size.held / whole(size)):
        if size.held <= min(whole(size), room):
            staying.update(size.leaves)
            room -= size.held
        else:
            others.append(size)
    open_columns = [leaf for size in sizes for leaf in size.leaves if leaf in staying]
    may_spill = sum(map(whole, others)) > room
    return GroupPlan(step, open_columns, _in_sets(others), room, may_spill, dictionaries)


def _in_sets(sizes: list[ColumnSize]) -> list[list[int]]:
    """Small columns are decoded together. A large one is alone, so its dictionary stays cached."""
    sets: list[list[int]] = []
    room = -1
    for size in sizes:
        if size.held > room:
            sets.append([])
            room = _CACHE_BYTES
        sets[-1] += size.leaves
        room -= size.held
    return sets
