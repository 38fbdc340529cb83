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
# The first four bytes of a short field, as a function of its size: tag, size - 2, tag, size - 4.
_HEAD_PER_BYTE = np.uint32(1 << 8 | 1 << 24)
_HEAD_BASE = np.uint32((_TAG - (2 << 8) + (_TAG << 16) - (4 << 24)) % 2**32)

_Bytes = npt.NDArray[np.uint8]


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
    # The four bytes from each place on. For a short value: tag, length, tag, length.
    words = np.ndarray(len(joined) - 3, "<u4", joined, strides=1)
    record_sizes = np.fromiter(map(len, records), np.int64, len(records))
    record_ends = record_sizes.cumsum()

    # bounds[i] is where field i begins in each record, or the record's end if it has none.
    bounds = np.empty((places[-1] + 2, len(records)), np.int32)
    heads = np.empty((places[-1] + 1, len(records)), "<u4")
    tags, lengths = (heads.view(np.uint8)[:, byte::4] for byte in (0, 1))
    bounds[0] = at = record_ends - record_sizes
    for place in range(len(heads)):
        heads[place] = words[at]
        at += 2
        length = lengths[place].astype(np.int64)
        at += length if length.max() < 0x80 else sum(_varints(data, at - 1)) - 1
        bounds[place + 1] = np.minimum(at, record_ends, out=at)

    begins, ends = bounds[:-1], bounds[1:]
    if len(places) < len(heads):
        if ((tags != _TAG) & (begins < ends)).any():
            return None
        begins, ends, heads = begins[places], ends[places], heads[places]
    sizes = (ends - begins).view(np.uint32)
    present = sizes >= 4
    starts = np.minimum(begins + 4, ends)
    short = present & (sizes < 2 + 0x80) & (heads == sizes * _HEAD_PER_BYTE + _HEAD_BASE)
    null = (sizes == 2) & (heads.astype(np.uint16) == _TAG)
    others = np.flatnonzero(~(short | null | (sizes == 0)))
    if len(others):
        found = _long_values(data, begins.ravel()[others].astype(np.int64), ends.ravel()[others])
        if found is None:
            return None
        starts.ravel()[others] = found
    return cut(joined, starts, ends, present)


def _long_values(data: _Bytes, begins: Int64s, ends: npt.NDArray[np.int32]) -> Int64s | None:
    """Where each field's value starts; None unless each field is just one value."""
    length, width = _varints(data, begins + 1)
    bodies = begins + width + 1
    value_length, value_width = _varints(data, bodies + 1)
    starts = bodies + value_width + 1
    tagged = (data[begins] == _TAG) & (data[bodies] == _TAG)
    fitting = (bodies + length == ends) & (starts + value_length == ends)
    return starts if (tagged & fitting).all() else None


def _varints(data: _Bytes, at: Int64s) -> tuple[Int64s, Int64s]:
    """The numbers that begin at `at`, and their widths. One over 5 bytes comes out huge."""
    values = data.take(at).astype(np.int64)
    widths = np.ones(len(at), np.int64)
    more = values >= 0x80
    for extra in range(1, 5):
        if not more.any():
            break
        byte = data[extra:].take(at).astype(np.int64)
        # The 1 takes back the continuation bit of the byte before.
        values += ((byte - 1) << (7 * extra)) * more
        widths += more
        more &= byte >= 0x80
    return values, widths
