"""Values that are Arrow IPC streams or files, each with any number of rows."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.kafka.formats import TOMBSTONE
from easyrec_stream.stream.chunk import Chunk, Fault
from easyrec_stream.stream.schema import Schema

_BYTES = {pa.string().id: pa.binary(), pa.large_string().id: pa.large_binary()}


class _Part(NamedTuple):
    """What one message gives."""

    place: int
    table: pa.Table
    #: If it is rejected, one for each row.
    faults: Sequence[Fault] = ()
    #: The rule that filters it.
    rule: str | None = None


class ArrowValues:
    def __init__(self, schema: Schema, topic: str) -> None:
        self._schema = schema
        self._topic = topic
        self._matched: tuple[list[str], dict[str, int]] | None = None

    def __call__(self, values: list[bytes | None]) -> Iterator[Chunk]:
        misfits: list[ConfigError] = []
        parts = [self._part(place, value, misfits) for place, value in enumerate(values)]
        if misfits and self._matched is None:
            raise misfits[0]
        for _, alike in groupby(parts, lambda part: part.table.schema):
            yield _chunk(list(alike))

    def _part(self, place: int, value: bytes | None, misfits: list[ConfigError]) -> _Part:
        if value is None:
            return _Part(place, self._blank(1), rule=TOMBSTONE)
        try:
            opener = pa.ipc.open_file if value.startswith(b"ARROW1") else pa.ipc.open_stream
            table = opener(value).read_all()
            table.validate()
            names = table.column_names
            table = pa.table([_text_as_bytes(column) for column in table.columns], names)
            table.validate(full=True)
        except (pa.ArrowException, OSError, UnicodeDecodeError):
            return _Part(place, self._blank(1), [Fault("not valid Arrow IPC", value)])
        if not len(table):
            return _Part(place, self._blank(1), rule="empty message")
        matched = self._matched
        try:
            if matched is None or matched[0] != names:
                matched = self._matched = names, self._schema.match(names, self._topic)
        except ConfigError as error:
            # Once other messages have fitted, stopping would leave the job stuck at this one.
            # Its rows count one by one, so that max_bad_record_ratio still stops a lasting change.
            misfits.append(error)
            reason = self._misfit(names)
            faults = [Fault(reason, repr(row).encode()) for row in table.to_pylist()]
            return _Part(place, self._blank(len(table)), faults)
        columns = {name: _plain(table.column(at)) for name, at in matched[1].items()}
        return _Part(place, pa.table(columns))

    def _misfit(self, names: list[str]) -> str:
        present = {name.strip().lower() for name in names}
        needed = (
            name for name in self._schema.columns if name not in self._schema.optional_columns
        )
        missing = next((name for name in needed if name.strip().lower() not in present), None)
        return f"no column {missing}" if missing else "two columns with one name"

    def _blank(self, rows: int) -> pa.Table:
        return pa.table(dict.fromkeys(self._schema.columns, pa.nulls(rows)))


def _text_as_bytes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Invalid UTF-8 then costs its row, not its whole message."""
    kind = _BYTES.get(column.type.id)
    return column if kind is None else pa.chunked_array([c.view(kind) for c in column.chunks], kind)


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray:
    # The dictionaries of many messages together might not fit their index type.
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def _chunk(parts: list[_Part]) -> Chunk:
    sizes = [len(part.table) for part in parts]
    faults: dict[int, Fault] = {}
    filtered = {}
    for part, end in zip(parts, np.cumsum(sizes).tolist(), strict=True):
        faults.update(enumerate(part.faults, end - len(part.table)))
        if part.rule:
            filtered[end - 1] = part.rule
    table = pa.concat_tables(part.table for part in parts)
    places = np.repeat([part.place for part in parts], sizes)
    return Chunk(table, places, faults=faults, filtered=filtered)
