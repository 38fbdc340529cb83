"""Reads a Parquet file's row groups in small steps."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import LocalFileSystem

from easyrec_stream.inputs.files import content

_MAX_ROWS = 8192
#: Long steps keep a column's dictionary in the cache while it is used.
_BLOCKS = 2


def open_parquet(path: str) -> pq.ParquetFile:
    """Reads page by page, so that memory does not follow the size of a row group."""
    return pq.ParquetFile(
        path,
        filesystem=LocalFileSystem(),
        buffer_size=1 << 16,
        pre_buffer=False,
        page_checksum_verification=True,
    )


def read_group(file: pq.ParquetFile, group: int, columns: Sequence[str]) -> Iterator[pa.Table]:
    sizes = file.metadata.row_group(group)
    rows = _BLOCKS * content.BLOCK_BYTES * sizes.num_rows // max(sizes.total_byte_size, 1)
    for batch in file.iter_batches(min(max(rows, 1), _MAX_ROWS), [group], columns, False):
        yield pa.Table.from_batches([batch]).select(columns)
