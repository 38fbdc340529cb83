"""A file's bytes: their format, their decompression, and how much of them to hold at once."""

import re
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from easyrec_stream.errors import ConfigError, SourceError
from easyrec_stream.inputs.files.paths import open_file
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.storage.store import ObjectPath

BLOCK_BYTES = 2 << 20
#: Arrow counts the bytes of a column in 32 bits.
_MAX_RECORD_MB = 1024
#: Short rows take far more memory than their bytes, above all if they are rejected.
_MAX_ROWS = 8192
_MAX_CELLS = 1 << 19
#: Nearly all lines are shorter.
_USUAL_LINE_BYTES = 1 << 14
#: How much of a compressed file Arrow takes at a time.
_COMPRESSED_STEP = 1 << 16

#: Each format's first bytes. Arrow goes by the extension, which TFRecord files usually lack.
_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "zlib": rb"x\x9c",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "lz4": rb"\x04\x22\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
    "Parquet": rb"PAR[1E][\x00-\x1f]|PARE...\x00",
    "ORC": rb"ORC(\n[\x00-\x08]|(?s:.)\x00\x00)",
    "Avro": rb"Obj\x01[\x02-\x20]",
    "Arrow": rb"ARROW1\x00",
    "Hadoop sequence": rb"SEQ\x06",
    "zip or Excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "tar": rb"(?s:.{257})ustar(\x0000|  \x00)",
}
#: Arrow's name for each. Its gzip reads zlib too.
CODECS = {"gzip": "gzip", "zlib": "gzip", "zstd": "zstd", "bz2": "bz2", "lz4": "lz4"}
_OTHER_CODECS = (".snappy", ".lz4", ".lzo", ".lzo_deflate", ".xz", ".br")


class DecompressionError(Exception):
    """The file is cut short or corrupt, and what lies after about `byte` is lost."""

    def __init__(self, why: str, byte: int) -> None:
        super().__init__(why)
        self.byte = byte


class RecordLimit:
    """A record is held whole, and several times over, so the buffer's size bounds its own."""

    def __init__(self, path: str, data: DatasetConfig) -> None:
        self._path = path
        self.nbytes = int(min(max(data.buffer_size_mb / 4, 4), _MAX_RECORD_MB) * 2**20)

    def check(self, nbytes: int) -> None:
        if nbytes > self.nbytes:
            raise SourceError(
                f"{self._path!r} has a record with no end within {self.nbytes >> 20} MB. The limit "
                f"is a quarter of data_config.buffer_size_mb, up to {_MAX_RECORD_MB} MB: raise "
                "that if the file is valid."
            )


def most_rows(columns: int) -> int:
    """The largest number of rows in one chunk."""
    return max(min(_MAX_ROWS, _MAX_CELLS // max(columns, 1)), 1)


def first_bytes(path: str) -> bytes:
    with open_file(path) as file:
        return file.read(512)


def kind_of(head: bytes) -> str | None:
    return next((kind for kind, start in _SIGNATURES.items() if re.match(start, head)), None)


def codec_of(path: str, head: bytes, is_zlib: bool = False) -> str | None:
    """Arrow's codec for a compressed file. zlib's header can look like text: pass `is_zlib`."""
    if (kind := kind_of(head)) in CODECS:
        return CODECS[kind]
    if head and (kind == "xz" or (not kind and path.endswith(_OTHER_CODECS))):
        raise ConfigError(
            f"{path!r} is compressed with {kind or path.rpartition('.')[2]} in a form that cannot "
            "be read. Decompress it, or write it with gzip, zstd or bzip2."
        )
    return CODECS["zlib"] if not kind and (is_zlib or path.endswith(".deflate")) else None


def blocks(path: str, start: int = 0, codec: str | None = None) -> Iterator[bytes]:
    """The content from byte `start`. All that precedes damage is yielded before the error."""
    with open_file(path) as file:
        file.seek(start)
        if not codec:
            yield from iter(lambda: file.read(BLOCK_BYTES), b"")
            return
        stream, block, total, fetched = pa.CompressedInputStream(file, codec), bytearray(), 0, 0
        step = BLOCK_BYTES // 32 + 1
        try:
            while piece := stream.read(step):
                block += piece
                total, fetched = total + len(piece), file.tell()
                if len(block) >= BLOCK_BYTES:
                    yield bytes(block)
                    block.clear()
        except OSError as error:
            if not is_damage(error):
                raise
            yield bytes(block) + _before_damage(path, codec, total, step)
            why = "the file is cut short" if "Truncated" in str(error) else str(error)
            raise DecompressionError(why, max(fetched - _COMPRESSED_STEP, 0)) from error
        yield bytes(block)


def line_blocks(
    path: str, start: int, stop: int, on_read: Callable[[int, bytes], None] | None
) -> Iterator[bytes]:
    """A part of an uncompressed file. Blocks that end with a line need no joining or cutting."""
    with open_file(path) as file:
        while (size := min(BLOCK_BYTES, stop - start)) > 0:
            # In object storage, the extra request would cost more than the copies.
            if not isinstance(path, ObjectPath):
                ahead = min(_USUAL_LINE_BYTES, stop - start - size)
                size += file.read_at(ahead, start + size).find(b"\n") + 1 if ahead else 0
            block = file.read_at(size, start)
            if on_read:
                on_read(start, block)
            yield block
            start += size


def _before_damage(path: str, codec: str, start: int, step: int) -> bytes:
    """A read that meets damage returns nothing, so the last piece is read again byte by byte."""
    rest = bytearray()
    with open_file(path) as file:
        stream = pa.CompressedInputStream(file, codec)
        try:
            for done in range(0, start, step):
                stream.read(min(step, start - done))
            while len(rest) < step and (byte := stream.read(1)):
                rest += byte
        except OSError as error:
            if not is_damage(error):
                raise
    return bytes(rest)


def is_damage(error: Exception) -> bool:
    """Arrow also raises OSError for invalid bytes, but only an I/O error has an errno."""
    return getattr(error, "errno", None) is None


def between(blocks: Iterable[bytes], start: int, stop: int | None) -> Iterator[bytes]:
    passed = 0
    for block in blocks:
        yield block[max(0, start - passed) : None if stop is None else stop - passed]
        passed += len(block)
        if stop is not None and passed >= stop:
            return
