"""Reads Parquet files. A record's sequence is its row number in the file, from 0."""

import re
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from easyrec_stream.columns.names import column_routes
from easyrec_stream.columns.values import member
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.columns import renamed, require_columns
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.paths import open_file
from easyrec_stream.inputs.files.row_groups import STEP_BYTES, open_parquet, read_group
from easyrec_stream.rows.chunk import Chunk, Damage

#: Version 21 has the bug that `_with_fixed_int96` fixes, and version 27 does not.
_OLDER_ARROW = re.compile(r"parquet-cpp(-arrow)? version (1?[0-9]|2[0-6])\.")
_WRAP = 2**64 // 1000


class ParquetInput(FileInput):
    def can_split(self, path: str) -> bool:
        return True

    def read_part(self, part: FilePart, sequence: int) -> Iterator[Chunk]:
        head = content.first_bytes(part.path)
        if head.startswith(b"PARE"):
            raise _encrypted(part.path)
        if not b"PAR1".startswith(head[:4]):
            kind = content.kind_of(head)
            raise ConfigError(
                f"{part.path!r} is not a Parquet file{f' but {kind}' if kind else ''}. Change "
                "data_config.input_type, or leave the file out with a glob such as *.parquet."
            )
        with ExitStack() as stack:
            try:
                file = stack.enter_context(open_parquet(part.path))
            except (OSError, ValueError) as error:
                why = _why_damaged(part.path, error)
                if head and not part.start and not sequence:
                    yield Chunk(damage=Damage(repr(part.path), why, nbytes=part.size))
                return
            yield from self._chunks(file, part, sequence)

    def _chunks(self, file: pq.ParquetFile, part: FilePart, sequence: int) -> Iterator[Chunk]:
        routes = column_routes(file.schema_arrow, [*self.columns, *self.renames])
        names = [".".join(route) for route in routes]
        optional = {*self.optional_columns, *self.partitions(part.path)}
        places = require_columns(part.path, renamed(names, self.renames), self.columns, optional)
        wanted = {name: routes[place] for name, place in places.items()}
        columns = list(dict.fromkeys(route[0] for route in wanted.values()))
        _refuse_encrypted_columns(file, part.path, columns)
        overflowing = _overflowing_columns(file, wanted)
        max_bytes = min(self.budget.fetch_bytes, STEP_BYTES)
        for group, rows in _row_groups(file.metadata, part):
            if rows.stop <= sequence:
                continue
            row, why = rows.start, "a row group has fewer rows than the footer says"
            try:
                for table in read_group(
                    part.path, file, group, columns, max_bytes, self._room, keep_dictionaries=True
                ):
                    table = self._with_fixed_int96(_selected(table, wanted), overflowing, part.path)
                    first, row = max(row, sequence), row + len(table)
                    if first < row:
                        table = table if row - first == len(table) else table[first - row :]
                        yield Chunk(table, np.arange(first, row))
            except (OSError, ValueError) as error:
                why = _why_damaged(part.path, error)
            if (row := max(row, sequence)) < rows.stop:
                where = f"{part.path!r} at rows {row:,} to {rows.stop - 1:,}"
                yield Chunk(damage=Damage(where, why, rows.stop - row), next_sequence=rows.stop)

    def _room(self, row_bytes: float) -> float:
        """The memory that one open row group may take."""
        # Beside the shards that take turns, the next one is open for reading ahead. More shards
        # may yet appear in a followed folder.
        open_shards = (self.interleave or 1) + 1 if self.endless else self.budget.shards
        return self.budget.open_file_bytes(row_bytes) / open_shards

    def _with_fixed_int96(self, table: pa.Table, names: set[str], path: str) -> pa.Table:
        """Older Arrow wrote an INT96 before 1970 so that it reads as 2**64 nanoseconds later."""
        for name in names:
            if not pa.types.is_timestamp((column := table[name]).type):
                continue
            micros = column.cast(pa.int64())
            late = pc.and_(pc.greater(micros, _WRAP // 2), pc.less_equal(micros, _WRAP))
            if pc.any(late).as_py():
                self.warn_once(
                    ("before 1970", name),
                    f"Field {name!r} of {path!r} has times that are either before 1970 or from "
                    "2262 to 2554; its writer stored both the same way. They are read as before "
                    "1970. If that is wrong, write the file without "
                    "use_deprecated_int96_timestamps.",
                )
                fixed = pc.if_else(late, pc.subtract(micros, _WRAP), micros).cast(column.type)
                table = table.set_column(table.column_names.index(name), name, fixed)
        return table


def _selected(table: pa.Table, routes: dict[str, tuple[str, ...]]) -> pa.Table:
    """Each field's values, from a table of the columns in which their routes start."""
    if all(len(route) == 1 for route in routes.values()):
        is_renamed = any(name != route[0] for name, route in routes.items())
        return table.rename_columns(list(routes)) if is_renamed else table
    return pa.table({name: member(table[key], inner) for name, (key, *inner) in routes.items()})


def _overflowing_columns(file: pq.ParquetFile, routes: dict[str, tuple[str, ...]]) -> set[str]:
    """The fields whose timestamps need `_with_fixed_int96`."""
    if not _OLDER_ARROW.match(file.metadata.created_by or ""):
        return set()
    paths = enumerate(map(tuple, file.reader.column_paths))
    int96 = {path for at, path in paths if file.schema.column(at).physical_type == "INT96"}
    return {name for name, route in routes.items() if route in int96}


def _refuse_encrypted_columns(file: pq.ParquetFile, path: str, columns: list[str]) -> None:
    """Asking pyarrow for such a column's size aborts the process, while reading it only raises.

    A file with encrypted columns and a plaintext footer has a signature after its metadata.
    """
    with open_file(path) as raw:
        footer_bytes = int.from_bytes(raw.read_at(4, raw.size() - 8), "little")
    if footer_bytes > file.metadata.serialized_size:
        try:
            next(file.iter_batches(1, columns=columns, use_threads=False), None)
        except (OSError, ValueError) as error:
            _why_damaged(path, error)  # Damage is found again, and counted, when its rows are read.


def _why_damaged(path: str, error: Exception) -> str:
    """Describes the damage. Raises other errors, so that `on_damaged: SKIP` cannot skip them."""
    if not content.is_damage(error):
        raise error
    why = " ".join(str(error).split())
    if "decrypt" in why.lower():
        raise _encrypted(path) from error
    return why


def _encrypted(path: str) -> ConfigError:
    return ConfigError(f"{path!r} is an encrypted Parquet file. Export it without encryption.")


def _row_groups(metadata: pq.FileMetaData, part: FilePart) -> Iterator[tuple[int, range]]:
    """The part's groups and their rows. Rows are taken to be spread evenly over the file."""
    # Not the footer's own total, which some writers leave stale or at 0.
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    row, total = 0, sum(sizes)
    for group, size in enumerate(sizes):
        if size and part.start <= row * part.size // total < part.stop:
            yield group, range(row, row + size)
        row += size
