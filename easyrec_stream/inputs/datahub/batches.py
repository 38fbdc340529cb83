"""The envelope of a batch: many rows stored, perhaps compressed, under one sequence."""

import struct
from dataclasses import dataclass, replace

import google_crc32c

from easyrec_stream.inputs.datahub import wire
from easyrec_stream.inputs.datahub.wire import WireError

_COMMON = struct.Struct("<4siIIIH")
_BINARY = struct.Struct("<I")
_AVRO = struct.Struct("<HiII")
_COLUMN_COUNT = struct.Struct("<I")
_AVRO_DATA_TYPE = 2
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class MiscountError(WireError):
    """The header's row count may be wrong, since no checksum covers it."""


class SchemaMismatchError(WireError):
    """The rows are damaged, or have a schema that is newer than the known ones."""

    def __init__(self) -> None:
        super().__init__("its rows do not fit the topic's schema")


@dataclass(frozen=True)
class StoredBatch:
    avro: bool
    #: It may be compressed, until `decompressed` is called.
    body: bytes
    row_count: int
    #: For Avro only; binary rows each give their own.
    schema_version: int = 0
    column_count: int | None = None
    raw_size: int = 0
    crc: int = 0
    compression: int = 0

    def check_crc(self) -> None:
        # The Go and Java SDKs may leave the CRC at 0, for unchecked.
        if self.crc and google_crc32c.value(self.body) != self.crc:
            raise WireError("it fails its CRC check")

    def decompressed(self, max_bytes: int) -> "StoredBatch":
        self.check_crc()
        body = self.body
        if self.compression:
            # The code 3 is zstd in the Go SDK and zlib in the Python one.
            zstd = self.compression == 3 and body.startswith(_ZSTD_MAGIC)
            encoding = "zstd" if zstd else "lz4" if self.compression == 2 else "zlib"
            body = wire.decompress(body, encoding, self.raw_size, max_bytes)
        if not 0 < self.row_count <= len(body):
            raise MiscountError(f"it declares {self.row_count:,} rows in {len(body):,} bytes")
        return replace(self, body=body, compression=0)


def is_batch(data: bytes) -> bool:
    """Whether the data starts with a batch's magic bytes and a small version number."""
    return data.startswith(wire.MAGIC) and data[5:8] == bytes(3)


def open_batch(data: bytes) -> StoredBatch:
    """Parses and checks the header, without touching the body."""
    if not is_batch(data) or len(data) < _COMMON.size + _BINARY.size:
        raise WireError("it has no batch header")
    _, version, size, raw_size, crc, flags = _COMMON.unpack_from(data)
    schema_version, column_count = 0, None
    if version == 0:
        (row_count,) = _BINARY.unpack_from(data, _COMMON.size)
        offset = _COMMON.size + _BINARY.size
    elif version == 1 and len(data) >= (least := _COMMON.size + _AVRO.size):
        data_type, schema_version, offset, row_count = _AVRO.unpack_from(data, _COMMON.size)
        if data_type != _AVRO_DATA_TYPE:
            raise WireError(f"its data type {data_type} is not Avro")
        if not least <= offset <= len(data):
            raise WireError("its data offset lies outside it")
        if offset >= least + _COLUMN_COUNT.size:
            column_count = _COLUMN_COUNT.unpack_from(data, least)[0] or None
    else:
        raise WireError(f"its header, of version {version}, is unknown or cut short")
    if size != len(data):
        raise WireError(f"it has {len(data):,} bytes but declares {size:,}")
    return StoredBatch(
        version == 1,
        data[offset:],
        row_count,
        schema_version,
        column_count,
        raw_size,
        crc,
        flags & 3,
    )
