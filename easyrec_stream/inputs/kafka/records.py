"""Makes typed columns of messages that each hold one record and come with a schema."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.names import find_columns, loose, nested_members, path_starts
from easyrec_stream.errors import ConfigError
from easyrec_stream.rows.absent import NOT_AN_OBJECT, AbsentFields
from easyrec_stream.rows.chunk import Chunk, Fault, add_fault
from easyrec_stream.rows.schema import Schema

#: Stands for a type that no input field can take.
UNREADABLE = pa.struct([])
#: The largest precision of Arrow's decimals.
DECIMAL_DIGITS = 76
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
#: Marks a cell that the record lacks, or whose path leads through a value that is not a record.
_ABSENT, _BLOCKED = object(), object()


class RecordLayout:
    """Where the records of one version of a schema hold the config's columns."""

    def __init__(
        self, record: pa.StructType, schema: Schema, source: str, absent_is_null: bool = False
    ) -> None:
        """`absent_is_null` is for writers that may leave out a null field of their schema."""
        members = list(nested_members(record, path_starts(schema.columns)))
        paths = [".".join(route) for route, _ in members]
        found = find_columns(source, paths, schema.columns, share=True)
        self._columns, self._absent = schema.columns, AbsentFields(schema, source)
        #: The type of each column, which is null if these records lack the column.
        self.types: list[pa.DataType] = []
        self._keys: list[str | None] = []
        self._nested: list[tuple[int, tuple[str, ...]]] = []
        self._defaults: list[Any] = []
        for place, name in enumerate(schema.columns):
            route, kind = members[found[name]] if name in found else _route_beyond(name, members)
            _refuse_record(name, kind, source)
            self.types.append(kind)
            self._keys.append(route[0] if route else None)
            self._defaults.append(None if absent_is_null and name in found else _ABSENT)
            if len(route) > 1:
                self._nested.append((place, route[1:]))
        self._advice = cache(lambda name: self._absent.advice(name, paths))
        self._absent.mention_similar([name for name in self._columns if name not in found], paths)

    def row(self, record: Mapping[Any, Any], message: bytes) -> "Row":
        cells: list[Any] = list(map(record.get, self._keys, self._defaults))
        for place, inner in self._nested:
            for key in inner:
                if isinstance(cell := cells[place], dict):
                    cells[place] = cell.get(key, self._defaults[place])
                elif cell is not None and cell is not _ABSENT:
                    cells[place] = _BLOCKED
        if _ABSENT not in cells and _BLOCKED not in cells:
            return Row(self, cells, message)
        named = list(zip(self._columns, cells, strict=True))
        blocked = [name for name, cell in named if cell is _BLOCKED]
        lacking = [n for n, cell in named if cell is _ABSENT and self._absent.is_required(n)]
        fault = None
        if blocked:
            fault = Fault(NOT_AN_OBJECT, message, blocked[0], only_in=(*blocked, *lacking))
        elif lacking:
            fault = self._absent.fault(lacking, message, self._advice(lacking[0]))
        cells = [None if cell is _ABSENT or cell is _BLOCKED else cell for cell in cells]
        return Row(self, cells, message, fault)


class Row(NamedTuple):
    layout: RecordLayout
    cells: list[Any]
    message: bytes
    #: Some of the cells could not be read.
    fault: Fault | None = None


def first_chunk(rows: Iterable[Row | Fault | str], schema: Schema) -> Chunk:
    """The rows before the first that changes a column's type. A string is a filtered row's rule."""
    gathered: list[Row | Fault | str] = []
    types, seen = [pa.null()] * len(schema.columns), set[RecordLayout]()
    for row in rows:
        if isinstance(row, Row) and row.layout not in seen:
            pairs = list(zip(types, row.layout.types, strict=True))
            if any(old != new and pa.null() not in (old, new) for old, new in pairs):
                break
            types = [new if old == pa.null() else old for old, new in pairs]
            seen.add(row.layout)
        gathered.append(row)
    return _chunk(gathered, types, schema)


def _chunk(rows: list[Row | Fault | str], types: list[pa.DataType], schema: Schema) -> Chunk:
    faults = {place: row for place, row in enumerate(rows) if isinstance(row, Fault)}
    faults |= {at: row.fault for at, row in enumerate(rows) if isinstance(row, Row) and row.fault}
    filtered = {place: row for place, row in enumerate(rows) if isinstance(row, str)}
    blank = [None] * len(types)
    columns = zip(*(row.cells if isinstance(row, Row) else blank for row in rows), strict=True)
    arrays = {}
    for name, kind, cells in zip(schema.columns, types, columns, strict=True):
        try:
            arrays[name] = pa.array(cells, kind)
        except _CONVERSION_ERRORS:
            fitting = list(cells)
            for place, row in enumerate(rows):
                if isinstance(row, Row) and not _fits(cells[place], kind):
                    add_fault(faults, place, Fault("does not fit its schema", row.message, name))
                    fitting[place] = None
            arrays[name] = pa.array(fitting, kind)
    return Chunk(pa.table(arrays), np.arange(len(rows)), faults=faults, filtered=filtered)


def _fits(cell: Any, kind: pa.DataType) -> bool:
    try:
        pa.array([cell], kind)
    except _CONVERSION_ERRORS:
        return False
    return True


def _route_beyond(
    name: str, members: list[tuple[tuple[str, ...], pa.DataType]]
) -> tuple[tuple[str, ...], pa.DataType]:
    """The route of a path that goes beyond the schema's members, perhaps to the key of a map."""
    parts = name.split(".")
    for end in reversed(range(1, len(parts))):
        for route, kind in members:
            if loose("".join(route)) == loose("".join(parts[:end])):
                if pa.types.is_map(kind):
                    return (*route, ".".join(parts[end:])), kind.item_type
                return (*route, *parts[end:]), pa.null()
    return (), pa.null()


def _refuse_record(name: str, kind: pa.DataType, source: str) -> None:
    if pa.types.is_struct(kind):
        fix = (
            f"Name a part of it by its path, as in {f'{name}.{kind[0].name}'!r}."
            if kind.num_fields
            else "Leave it out of input_fields, or give it one plain type."
        )
        raise ConfigError(f"Field {name!r} of {source} is a record or a union of types. {fix}")
