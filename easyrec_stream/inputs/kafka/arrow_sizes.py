"""Computes the decoded size of an Arrow message, without decoding it.

pyarrow has no limit on what it decompresses, and does not expose a batch's header. So the few
numbers needed are read here from its flatbuffers, as laid out by Arrow's Message.fbs and File.fbs.
"""

import struct
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.values import is_list

FILE_MAGIC = b"ARROW1"
_LENGTH = struct.Struct("<q")
_VIEWS = (pa.string_view(), pa.binary_view())


class _FlatbufferTable:
    """A flatbuffer table, whose fields are asked for by their number."""

    def __init__(self, data: bytes, pointer: int = 0) -> None:
        self._data = data
        self._at = self._follow(pointer)

    def place(self, field: int) -> int | None:
        vtable = self._at - self._number("<i", self._at)
        entry = 4 + 2 * field
        offset = self._number("<H", vtable + entry) if entry < self._number("<H", vtable) else 0
        return self._at + offset if offset else None

    def long(self, field: int) -> int:
        place = self.place(field)
        return self._number("<q", place) if place else 0

    def table(self, field: int) -> "_FlatbufferTable":
        return _FlatbufferTable(self._data, self.place(field) or len(self._data))

    def structs(self, field: int, layout: str) -> Iterator[tuple[int, ...]]:
        if place := self.place(field):
            start = self._follow(place) + 4
            size = self._number("<I", start - 4) * struct.calcsize(layout)
            yield from struct.iter_unpack(layout, self._data[start : start + size])

    def _follow(self, pointer: int) -> int:
        return pointer + self._number("<I", pointer)

    def _number(self, layout: str, place: int) -> int:
        return int(struct.unpack_from(layout, self._data, place)[0])


def decoded_size(messages: list[pa.ipc.Message]) -> tuple[int, int]:
    """Returns the rows and bytes. An invalid message may raise `struct.error`."""
    rows = nbytes = 0
    for message in messages:
        if message.type not in ("record batch", "dictionary"):
            continue
        batch = _FlatbufferTable(message.metadata.to_pybytes()).table(2)
        if message.type == "dictionary":
            batch = batch.table(1)
        else:
            rows += max(batch.long(0), 0)
        body, is_compressed = message.body, batch.place(3)
        for start, size in batch.structs(2, "<qq"):
            if size > 0:
                # A compressed buffer begins with its full length.
                nbytes += max(_LENGTH.unpack_from(body, start)[0], size) if is_compressed else size
    return rows, nbytes


def may_repeat(kind: pa.DataType) -> bool:
    """Whether `repeated_bytes` can be above zero for this type."""
    return is_list(kind) or kind in _VIEWS or pa.types.is_dictionary(kind)


def repeated_bytes(array: pa.Array) -> int:
    """The extra bytes needed when each row gets its own copy of the values that rows share."""
    kind = array.type
    if is_list(kind):
        return len(array.values) + repeated_bytes(array.values)
    if kind in _VIEWS:
        views = np.frombuffer(array.buffers()[1] or b"", np.uint32, 4 * len(array))
        return int(views[::4].sum(dtype=np.int64, where=array.is_valid().to_numpy(False)))
    if not pa.types.is_dictionary(kind):
        return 0
    try:
        lengths = pc.binary_length(array.dictionary.cast(pa.large_binary()))
    except pa.ArrowException:
        return 0  # It holds no text.
    return int(pc.sum(lengths.take(array.indices)).as_py() or 0)


def ipc_messages(value: bytes) -> list[pa.ipc.Message]:
    """The parts of a stream or file, still encoded. Those of a stream begin with its schema."""
    if not value.startswith(FILE_MAGIC):
        source = pa.BufferReader(value)
        messages = list(pa.ipc.MessageReader.open_stream(source))
        if value[source.tell() :].strip(b"\0"):
            raise ValueError("more follows the stream, and its rows would go uncounted")
        return messages
    end = len(value) - len(FILE_MAGIC) - 4
    footer = _FlatbufferTable(value[end - struct.unpack_from("<i", value, end)[0] : end])
    blocks = (*footer.structs(2, "<qqq"), *footer.structs(3, "<qqq"))
    return [pa.ipc.read_message(pa.py_buffer(value)[start:]) for start, *_ in blocks]
