"""Estimates the memory that the columns of a Parquet row group take, without decoding them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from easyrec_stream.columns.compiled import core
from easyrec_stream.inputs.files.paths import open_file

#: While Arrow reads a column in steps, it holds about three copies of a dictionary and a page,
#: which writers keep to 1 MB each.
_COPIES, _PAGES_BYTES = 3, 2 << 20
#: The most bits that a value takes in a column that has a small dictionary and no plain pages.
_INDEX_BITS = 16
_TEXT_TYPES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary())
#: A dictionary page's header, in Thrift's compact form: the page's type, its size, its size as
#: stored, perhaps a checksum, and then the count, encoding and order of its entries.
_DICTIONARY = re.compile(
    rb"\x15\x04\x15(N)\x15(N)(?:\x15N\x3c|\x4c)\x15(N)\x15N[\x11\x12]?\x00\x00".replace(
        b"N", rb"[\x80-\xff]*[\x00-\x7f]"
    )
)


class DictionaryPage(NamedTuple):
    """The sizes of a text column's dictionary."""

    nbytes: int
    entries: int
    longest: int


@dataclass
class ColumnSize:
    #: Its leaves' numbers in the file. A struct or a map has several.
    leaves: list[int] = field(default_factory=list)
    #: Its bytes once decoded. Unless `is_known`, there may be any number more.
    decoded: int = 0
    is_known: bool = True
    #: The bytes that Arrow holds while the column is open.
    held: int = 0
    #: Set for a column of text whose values all come from its dictionary.
    dictionary: DictionaryPage | None = None


def column_sizes(
    path: str, file: pq.ParquetFile, group: int, columns: Sequence[str], small_bytes: int
) -> list[ColumnSize]:
    """The decoded size can be far more than the stored one, since values may repeat.

    Repeated text is left out if it is certain to take less than `small_bytes` in all.
    """
    sizes = {name: ColumnSize() for name in columns}
    stored_group, schema, encoded = file.metadata.row_group(group), file.schema, []
    for leaf, (name, *_) in enumerate(file.reader.column_paths):
        if size := sizes.get(name):
            stored = stored_group.column(leaf)
            is_text, encodings = stored.physical_type == "BYTE_ARRAY", stored.encodings
            width = 4 if is_text else max(schema.column(leaf).length, 8)
            size.leaves.append(leaf)
            size.decoded += stored.total_uncompressed_size + stored.num_values * width
            size.held += _COPIES * min(stored.total_uncompressed_size, _PAGES_BYTES)
            size.is_known &= "DELTA_BYTE_ARRAY" not in encodings
            if is_text and any("DICT" in each for each in encodings):
                encoded.append((name, stored))
    # No value is longer than its whole column, so small groups need no closer look.
    if sum(each.num_values * each.total_uncompressed_size for _, each in encoded) > small_bytes:
        fields = file.schema_arrow
        with open_file(path) as raw:
            for name, stored in encoded:
                if not (page := dictionary_page(raw, stored)):
                    sizes[name].is_known = False
                    continue
                sizes[name].decoded += stored.num_values * page.longest - page.nbytes
                if fields.field(name).type in _TEXT_TYPES and _holds_only_indexes(stored, page):
                    sizes[name].dictionary = page
    return list(sizes.values())


def _holds_only_indexes(stored: pq.ColumnChunkMetaData, page: DictionaryPage) -> bool:
    """Judges by size, as pyarrow does not tell whether a writer fell back to plain pages.

    Arrow adds plain values to the dictionary, so the second limit bounds what a mistake costs.
    """
    nbytes = stored.total_uncompressed_size - page.nbytes
    return bool(nbytes <= min(stored.num_values * _INDEX_BITS / 8, _PAGES_BYTES))


def dictionary_page(file: pa.NativeFile, stored: pq.ColumnChunkMetaData) -> DictionaryPage | None:
    """Measures a text column's dictionary. Returns None if it cannot be read.

    Arrow hands a dictionary over only after hashing all of it, which can cost as much as reading
    the rows. So this looks at the page itself, the column's first. Arrow reports any damage later.
    """
    start = stored.dictionary_page_offset or stored.data_page_offset
    if not 0 < start < file.size() or not (head := _DICTIONARY.match(file.read_at(64, start))):
        return None
    size, compressed_size, entries = map(_number, head.groups())
    if size > stored.total_uncompressed_size or compressed_size > stored.total_compressed_size:
        return None
    page = file.read_at(compressed_size, start + head.end())
    if stored.compression != "UNCOMPRESSED":
        codec = "lz4_raw" if stored.compression == "LZ4" else stored.compression
        try:
            page = pa.decompress(page, size, codec, asbytes=True)
        except (OSError, ValueError, NotImplementedError):
            return None
    longest = core.longest_value(page) if len(page) == size else None
    return None if longest is None else DictionaryPage(size, entries, longest)


def _number(varint: bytes) -> int:
    """Thrift keeps the sign in the lowest bit, and seven bits in each byte."""
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint)) >> 1
