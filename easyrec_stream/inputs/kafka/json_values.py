"""Values that are one JSON object: bare, in Confluent's framing, or in Connect's envelope."""

from itertools import groupby

import numpy as np

from easyrec_stream.inputs.kafka.connect import Envelopes
from easyrec_stream.inputs.kafka.formats import TOMBSTONE, Format, tombstones
from easyrec_stream.inputs.kafka.records import first_chunk
from easyrec_stream.inputs.kafka.registry import HEADER, UNDECLARED, Registry, schema_id
from easyrec_stream.rows.chunk import Chunk, Fault
from easyrec_stream.rows.json_rows import JsonRows
from easyrec_stream.rows.schema import Schema
from easyrec_stream.stream.budget import Budget


class JsonValues(Format):
    def __init__(self, schema: Schema, topic: str, budget: Budget) -> None:
        super().__init__(schema, topic, budget)
        self._rows = JsonRows(schema, topic)
        self._envelopes = Envelopes(schema, topic)

    def __call__(self, values: list[bytes | None]) -> Chunk:
        if not self._envelopes.may_be_in(list(filter(None, values))):
            return self._plain(values)
        opened = (self._envelopes.open(value) if value else (None, value) for value in values)
        is_typed, run = next(groupby(opened, lambda each: each[0] is not None))
        if not is_typed:
            return self._plain([payload for _, payload in run])
        rows = (
            self._envelopes.row(layout, payload) if layout and payload else TOMBSTONE
            for layout, payload in run
        )
        return first_chunk(rows, self._schema)

    def _plain(self, values: list[bytes | None]) -> Chunk:
        table, faults = self._rows([b"{}" if value is None else value for value in values])
        for place in faults:
            if schema_id(value := values[place] or b"") is not None:
                faults[place] = self._framed(value)
        filtered = tombstones(values) if None in values else {}
        return Chunk(table, np.arange(len(values)), faults=faults, filtered=filtered)

    def _framed(self, value: bytes) -> Fault:
        """The fault of a value that is still in its frame."""
        return Fault(UNDECLARED, value)


class FramedJsonValues(JsonValues):
    """JSON names its own keys, so a registry is asked only whether an id is one for JSON.

    Bare JSON is read too: newer producers can put the id in a header.
    """

    def __init__(
        self, schema: Schema, topic: str, budget: Budget, registry: Registry | None
    ) -> None:
        super().__init__(schema, topic, budget)
        self._registry = registry

    def __call__(self, values: list[bytes | None]) -> Chunk:
        return super().__call__([self._unframed(*each) for each in enumerate(values)])

    def _unframed(self, place: int, value: bytes | None) -> bytes | None:
        if value is None or (number := schema_id(value)) is None:
            return value
        is_json = self._registry is None or self._registry.texts(number, "JSON", place)
        return value[HEADER.size :] if is_json else value

    def _framed(self, value: bytes) -> Fault:
        return Fault("no usable schema", value)
