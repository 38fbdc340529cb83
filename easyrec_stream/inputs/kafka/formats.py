"""Turns message values into rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from easyrec_stream.inputs.kafka.partition import Messages
from easyrec_stream.stream.chunk import Chunk

#: Gives chunks in order, whose sequences are places in the list of values.
Format = Callable[[list[bytes | None]], Iterator[Chunk]]
TOMBSTONE = "tombstone"


def chunks_of(messages: Messages, decode: Format) -> list[Chunk]:
    times = messages.times
    return [
        replace(
            chunk,
            sequences=messages.sequences[places := np.asarray(chunk.sequences)],
            times=None if times is None else times[places],
        )
        for chunk in decode(messages.values)
    ]


def delimited(values: list[bytes | None]) -> Iterator[Chunk]:
    rows = pa.array(values, pa.binary())
    yield Chunk(rows, np.arange(len(rows)), filtered=tombstones(values) if rows.null_count else {})


def tombstones(values: list[bytes | None]) -> dict[int, str]:
    return {place: TOMBSTONE for place, value in enumerate(values) if value is None}
