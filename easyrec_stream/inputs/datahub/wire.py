"""DataHub's content types, its binary frame and its compression formats."""

import struct
import zlib

import google_crc32c
import lz4.block
import numpy as np
import zstandard

JSON = "application/json"
PROTOBUF = "application/x-protobuf"
BATCH = "application/x-binary"
#: The header that gives a compressed body's full size.
RAW_SIZE = "x-datahub-content-raw-size"
MAGIC = b"DHUB"
#: The limit for a reply, before and after decompression, unless the request has its own.
MAX_REPLY_BYTES = 16 << 20

_HEADER = struct.Struct(">4sII")


class WireError(ValueError):
    """The bytes are damaged."""


class TooLargeError(WireError):
    """The bytes are over a stated limit; reading them again will not help."""

    def __init__(self, size: int, limit: int, unit: str = "bytes") -> None:
        super().__init__(f"it holds {size:,} {unit}, over the limit of {limit:,}")
        self.size = size


def frame(payload: bytes) -> bytes:
    return _HEADER.pack(MAGIC, google_crc32c.value(payload), len(payload)) + payload


def unframe(body: bytes) -> memoryview:
    if len(body) < _HEADER.size or not body.startswith(MAGIC):
        raise WireError("the body is not a DHUB frame")
    _, crc, size = _HEADER.unpack_from(body)
    payload = memoryview(body)[_HEADER.size :]
    if len(payload) != size:
        raise WireError(f"the frame holds {len(payload)} bytes but declares {size}")
    # The library takes an array, but no memoryview.
    if google_crc32c.value(np.frombuffer(payload, np.uint8)) != crc:
        raise WireError("the frame fails its CRC check")
    return payload


def compress(data: bytes, encoding: str) -> bytes:
    if encoding == "lz4":
        # Only small requests and the local server's replies are compressed, so speed matters most.
        return lz4.block.compress(data, mode="fast", acceleration=16, store_size=False)
    if encoding in ("zlib", "deflate"):
        return zlib.compress(data)
    if encoding == "zstd":
        return zstandard.compress(data)
    raise WireError(f"unknown compression {encoding!r}")


def decompress(data: bytes, encoding: str, raw_size: int, limit: int = MAX_REPLY_BYTES) -> bytes:
    """Never allocates much more than `raw_size`, the size that the sender declared."""
    if raw_size > limit:
        raise TooLargeError(raw_size, limit)
    if raw_size < 0:
        raise WireError(f"the declared size {raw_size} is negative")
    try:
        if encoding == "lz4":
            raw = lz4.block.decompress(data, uncompressed_size=raw_size)
        elif encoding in ("zlib", "deflate"):
            raw = zlib.decompressobj().decompress(data, raw_size + 1)
        elif encoding == "zstd":
            raw = zstandard.ZstdDecompressor().stream_reader(data).read(raw_size + 1)
        else:
            raise WireError(f"unknown compression {encoding!r}")
    except (lz4.block.LZ4BlockError, zlib.error, zstandard.ZstdError) as error:
        raise WireError(f"the {encoding} data is damaged: {error}") from error
    if len(raw) != raw_size:
        raise WireError(f"the {encoding} data does not have its declared size of {raw_size}")
    return raw


def varint(number: int) -> bytes:
    """A non-negative integer in protobuf's variable-length encoding."""
    out = bytearray()
    while number > 127:
        out.append(number & 127 | 128)
        number >>= 7
    out.append(number)
    return bytes(out)
