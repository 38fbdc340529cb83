"""Decodes Parquet columns ahead: into memory while there is room, and then into a temporary file.

An open column holds its dictionary and a page, which take megabytes. Columns that are decoded ahead
are open only a few at a time, so a file of any width can be read beside others.
"""

import tempfile
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import chain

import pyarrow as pa

from easyrec_stream.columns.arrays import COLUMN_BYTES
from easyrec_stream.errors import SourceError
from easyrec_stream.inputs.files.content import is_damage

Batches = Iterator[pa.RecordBatch]


def decoded_ahead(readers: Sequence[Batches], room: float) -> Iterator[Sequence[pa.RecordBatch]]:
    """Reads each reader to its end in turn, and then yields a batch of each at a time."""
    try:
        with ExitStack() as files:
            store = _Store(room, files)
            yield from zip(*(store.add(batches) for batches in readers), strict=True)
    except OSError as error:
        if is_damage(error) or isinstance(error, FileNotFoundError):
            raise
        raise SourceError(
            f"Cannot decode a Parquet row group into {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with room, or raise data_config.buffer_size_mb."
        ) from error


class _Store:
    def __init__(self, room: float, files: ExitStack) -> None:
        self._room, self._files = room, files

    @cached_property
    def _file(self) -> tuple[pa.NativeFile, pa.NativeFile]:
        """Its ends for writing and reading. It loses its name at once, so a kill leaves nothing."""
        with tempfile.NamedTemporaryFile(prefix="easyrec-stream-") as named:
            sink = self._files.enter_context(pa.OSFile(named.name, "w"))
            return sink, self._files.enter_context(pa.OSFile(named.name))

    def add(self, batches: Batches) -> Batches:
        """Stores the batches now, and returns an iterator over them."""
        kept, start, damage = deque[pa.RecordBatch](), None, None
        try:
            for batch in batches:
                self._room -= batch.get_total_buffer_size() + COLUMN_BYTES * batch.num_columns
                if self._room >= 0:
                    kept.append(batch)
                    continue
                start = self._file[0].tell()
                with pa.ipc.new_stream(self._file[0], batch.schema) as writer:
                    for each in chain([batch], batches):
                        writer.write_batch(each)
        except (OSError, ValueError) as error:
            if not is_damage(error):
                raise
            damage = error
        if start is None:
            return _read(kept, None, damage)
        sink, source = self._file
        return _read(kept, source.get_stream(start, sink.tell() - start), damage)


def _read(
    kept: deque[pa.RecordBatch], spilled: pa.NativeFile | None, damage: Exception | None
) -> Batches:
    """Damage is raised in its place, after the rows before it."""
    while kept:
        yield kept.popleft()
    if spilled:
        yield from pa.ipc.open_stream(spilled)
    if damage:
        raise damage
