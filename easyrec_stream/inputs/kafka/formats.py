"""Turns message values into rows."""

from abc import ABC, abstractmethod

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.inputs.kafka.registry import UNDECLARED, schema_id
from easyrec_stream.rows.chunk import Chunk, Fault
from easyrec_stream.rows.schema import Schema
from easyrec_stream.stream.budget import Budget

TOMBSTONE = "tombstone"
_MAX_MESSAGES = 4096
#: Confluent's framing with any id below 2^24. No row of text begins so.
_FRAME_START = "\0\0"


class Format(ABC):
    """Decodes message values. All of a topic's partitions share one."""

    one_row_each = True

    def __init__(self, schema: Schema, topic: str, budget: Budget) -> None:
        self._schema, self._topic, self._budget = schema, topic, budget
        #: What a row takes once decoded, however short its message is.
        self._row_bytes = 32 + 8 * len(schema.fields)

    def max_messages(self) -> int:
        return min(self._budget.fetch_bytes // self._row_bytes + 1, _MAX_MESSAGES)

    @abstractmethod
    def __call__(self, values: list[bytes | None]) -> Chunk:
        """Decodes at least the first value, and the following ones that fit in the same chunk.

        The chunk's sequences are indexes in `values`. A chunk with damage covers only the first.
        """


class DelimitedValues(Format):
    def __call__(self, values: list[bytes | None]) -> Chunk:
        rows = pa.array(values, pa.binary())
        filtered = tombstones(values) if rows.null_count else {}
        faults = {
            place: Fault(UNDECLARED)
            for place in pc.indices_nonzero(pc.starts_with(rows, _FRAME_START)).to_pylist()
            if schema_id(values[place] or b"") is not None
        }
        return Chunk(rows, np.arange(len(rows)), faults=faults, filtered=filtered)


def tombstones(values: list[bytes | None]) -> dict[int, str]:
    return {place: TOMBSTONE for place, value in enumerate(values) if value is None}
