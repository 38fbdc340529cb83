"""Finds the records of a TFRecord file.

The framing is read here because the read path must not import TensorFlow, whose reader also can
neither find a record from an arbitrary byte nor continue after a damaged one.
"""

import re
from collections.abc import Iterable, Iterator

import pyarrow as pa

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.examples import Examples
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.chunk import Damage
from easyrec_stream.storage.tfrecord import CHECKSUM, HEADER, masked_crc

_BAD_LENGTH = "a record's length is corrupt"
_SHORT_LENGTH = re.compile(rb"(?s)(?=....\0\0\0\0(?!\0\0\0\0))")


def _length_at(data: bytes, at: int) -> int | None:
    """The length of the record that starts there, if its header is valid."""
    if len(data) - at < HEADER.size:
        return None
    length, checksum = HEADER.unpack_from(data, at)
    return length if masked_crc(data[at : at + 8]) == checksum else None


def _next_header(data: bytes, at: int) -> int | None:
    places = (match.start() for match in _SHORT_LENGTH.finditer(data, at))
    return next((place for place in places if _length_at(data, place) is not None), None)


def is_tfrecord(path: str) -> bool:
    """Whether the file, decompressed if necessary, starts with a valid record header."""
    head = content.first_bytes(path)
    if codec := _codec(path, head):
        head = next(content.blocks(path, 0, codec))  # Damage would be raised after this block.
    return _length_at(head, 0) is not None


def feature_types(paths: Iterable[str], data: DatasetConfig, count: int) -> dict[str, pa.DataType]:
    """The features that about the first `count` records have."""
    types: dict[str, pa.DataType] = {}
    for path in paths:
        blocks = content.blocks(path, 0, compression(path))
        for run in record_runs(blocks, 1000, content.RecordLimit(path, data), 0):
            if isinstance(run, Damage):
                continue
            examples = Examples([frame[: -CHECKSUM.size] for frame in run], {})
            table = examples.table({name: at for at, name in enumerate(examples.names)}, set())
            for name, column in zip(table.column_names, table.columns, strict=True):
                kind = column.type if column.null_count < len(column) else pa.null()
                if types.get(name, pa.null()) == pa.null() or pa.types.is_nested(kind):
                    types[name] = kind
            if (count := count - len(run)) <= 0:
                return types
    return types


def _codec(path: str, head: bytes) -> str | None:
    if _length_at(head, 0) is not None:
        return None
    return content.codec_of(path, head, head[:1] == b"x" and int.from_bytes(head[:2]) % 31 == 0)


def compression(path: str) -> str | None:
    head = content.first_bytes(path)
    if len(head) < HEADER.size or _length_at(head, 0) is not None:
        return None
    if codec := _codec(path, head):
        return codec
    if _next_header(next(content.blocks(path)), 0) is None:
        raise ConfigError(
            f"{path!r} is not a TFRecord file. Change data_config.input_type, "
            "or leave the file out with a glob such as *.tfrecord."
        )
    return None


def record_at(path: str, byte: int) -> int:
    """Where a part that is cut at `byte` really ends, and the next one starts."""
    data = b""
    for block in content.blocks(path, byte) if byte else ():
        passed = max(0, len(data) - HEADER.size)
        byte, data = byte + passed, data[passed:] + block
        if (found := _next_header(data, 0)) is not None:
            return byte + found
    return byte + len(data)


def record_runs(
    blocks: Iterable[bytes], most: int, limit: content.RecordLimit, size: int
) -> Iterator[list[bytes] | Damage]:
    """Runs of up to `most` records, each with its checksum, and the damage between them."""
    data, lost, ending = b"", 0, None
    try:
        for block in blocks:
            data, at, run = data + block, 0, list[bytes]()
            while len(data) - at >= HEADER.size:
                length = _length_at(data, at)
                if run and (length is None or len(run) == most):
                    yield run
                    run = []
                if length is None:
                    found = _next_header(data, at) or len(data) - HEADER.size + 1
                    lost, at = lost + found - at, found
                    continue
                if lost:
                    yield Damage("", _BAD_LENGTH, nbytes=lost)
                lost, end = 0, at + HEADER.size + length + CHECKSUM.size
                if end > len(data):
                    break
                run.append(data[at + HEADER.size : end])
                at = end
            data = data[at:]
            yield from [run] if run else []
            limit.check(len(data))
    except content.DecompressionError as error:
        ending = Damage("", str(error), nbytes=size - error.byte)
    if lost:
        yield Damage("", _BAD_LENGTH, nbytes=lost + len(data))
    elif data and not ending:
        ending = Damage("", "the file is cut short", nbytes=len(data))
    yield from [ending] if ending else []
