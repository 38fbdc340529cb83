"""Columns out of the protobuf `Data` messages of many records."""

from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pyarrow as pa
from google.protobuf.message import DecodeError

from easyrec_stream.inputs.datahub.spans import cut
from easyrec_stream.protos.datahub_pb2 import Data, Field
from easyrec_stream.stream.chunk import Int64s

_TAG = 0x0A  # Field 1, length-delimited: both Data.fields and Field.value.
_PADDING = bytes(16)


def read_columns(
    records: list[bytes], places: Sequence[int], malformed: list[int]
) -> list[pa.Array]:
    """The fields at `places`, as binary arrays. Null is NULL, or a record too short to have it.

    The numbers of records that cannot be parsed are appended to `malformed`.
    """
    if not records or not places:
        return [pa.array([], pa.binary()) for _ in places]
    rising = sorted(set(places))
    columns = walk_columns(records, rising) or parse_columns(records, rising, malformed)
    by_place = dict(zip(rising, columns, strict=True))
    return [by_place[place] for place in places]


def is_record(data: bytes) -> bool:
    """Whether it is a `Data` message and nothing else."""
    try:
        message = Data.FromString(data)
    except DecodeError:
        return False
    message.DiscardUnknownFields()
    return bool(data) and message.SerializeToString() == data


def parse_columns(
    records: list[bytes], places: Sequence[int], malformed: list[int]
) -> list[pa.Array]:
    """The general way: any valid encoding, a value at a time."""
    rows: list[Sequence[Field]] = []
    for record in records:
        try:
            rows.append(Data.FromString(record).fields)
        except DecodeError:
            malformed.append(len(rows))
            rows.append(())
    return [
        pa.array(
            [
                row[place].value if place < len(row) and row[place].HasField("value") else None
                for row in rows
            ],
            pa.binary(),
        )
        for place in places
    ]


def walk_columns(records: list[bytes], places: Sequence[int]) -> list[pa.Array] | None:
    """The fast way: one step per field for all records at once. `places` must rise.

    None if a record holds anything but plain fields.
    """
    joined = b"".join([*records, _PADDING])
    data = np.frombuffer(joined, np.uint8)
    after_tag = data[1:]
    sizes = np.fromiter(map(len, records), np.int64, len(records))
    record_ends = sizes.cumsum()

    # bounds[i] is where field i begins in each record, or the record's end if it has none.
    bounds = np.empty((places[-1] + 2, len(records)), np.int64)
    bounds[0] = record_ends - sizes
    for place in range(places[-1] + 1):
        at = bounds[place]
        length, width = _varints(after_tag, at)
        length += at
        length += width + 1
        np.minimum(length, record_ends, out=bounds[place + 1])
    if ((data.take(bounds[:-1]) != _TAG) & (bounds[:-1] < record_ends)).any():
        return None

    if len(places) == len(bounds) - 1:
        begins, ends = bounds[:-1], bounds[1:]
    else:
        begins, ends = bounds[places], bounds[np.add(places, 1)]
    length, width = _varints(after_tag, begins)
    bodies = begins + (width + 1)
    exists = begins < ends
    present = exists & (length > 0)
    value_length, value_width = _varints(after_tag, bodies)
    starts = bodies + (value_width + 1)
    # A field must fit its record, and be nothing but one value.
    odd = (data.take(bodies) != _TAG) | (starts + value_length != ends)
    if (odd & present).any() or ((bodies + length != ends) & exists).any():
        return None
    return cut(joined, np.minimum(starts, ends, out=starts), ends, present)


def _varints(data: npt.NDArray[np.uint8], at: Int64s) -> tuple[Int64s, Int64s | int]:
    """The numbers that begin at `at`, and their widths. One over 5 bytes comes out huge."""
    first = data.take(at)
    values = first.astype(np.int64)
    if first.max() < 0x80:
        return values, 1
    widths = np.ones_like(values)
    flat_values, flat_widths, flat_at = values.ravel(), widths.ravel(), at.ravel()
    longer = np.flatnonzero(first >= 0x80)
    for extra in range(1, 5):
        byte = data.take(flat_at[longer] + extra).astype(np.int64)
        # The 1 takes back the continuation bit of the byte before.
        flat_values[longer] += (byte - 1) << (7 * extra)
        flat_widths[longer] += 1
        longer = longer[byte >= 0x80]
        if not longer.size:
            break
    return values, widths
