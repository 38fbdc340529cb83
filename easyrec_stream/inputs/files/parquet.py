"""Reads Parquet files. A record's sequence is its row number in the file, from 0."""

from collections.abc import Iterator

import numpy as np
import pyarrow.parquet as pq

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.base import FileInput, Part
from easyrec_stream.inputs.files.columns import renamed, require_columns
from easyrec_stream.inputs.files.row_groups import open_parquet, read_group
from easyrec_stream.stream.chunk import Chunk


class ParquetInput(FileInput):
    def can_split(self, path: str) -> bool:
        return True

    def read_part(self, part: Part, sequence: int) -> Iterator[Chunk]:
        head = content.first_bytes(part.path)
        if not b"PAR1".startswith(head[:4]):
            raise ConfigError(
                f"{part.path!r} is not a Parquet file. Change data_config.input_type, "
                "or leave the file out with a glob such as *.parquet."
            )
        try:
            file = open_parquet(part.path)
        except (OSError, ValueError) as error:
            if not _is_damage(error):
                raise
            if head and not part.start and not sequence:
                yield self.damage(part.path, 0, "all its rows are lost", error)
            return
        with file:
            names = file.schema_arrow.names
            found = renamed(names, self.renames)
            places = require_columns(part.path, found, self.columns, self.optional_columns)
            columns = [names[place] for place in places.values()]
            for group, rows in _row_groups(file.metadata, part):
                if rows.stop <= sequence:
                    continue
                row = rows.start
                try:
                    for table in read_group(file, group, columns):
                        table = table.rename_columns(list(places))
                        first, row = max(row, sequence), row + len(table)
                        if first < row:
                            yield Chunk(table[first - row :], np.arange(first, row))
                except (OSError, ValueError) as error:
                    if not _is_damage(error):
                        raise
                    if row >= sequence:
                        loss = f"its {rows.stop - row:,} rows from row {row:,} on are lost"
                        yield self.damage(part.path, row, loss, error)


def _is_damage(error: Exception) -> bool:
    """Arrow raises OSError for bad bytes too; only a fault of the machine has a number."""
    return getattr(error, "errno", None) is None


def _row_groups(metadata: pq.FileMetaData, part: Part) -> Iterator[tuple[int, range]]:
    """The part's groups and their rows. Rows are taken to be spread evenly over the file."""
    row = 0
    for group in range(metadata.num_row_groups):
        rows = range(row, row + metadata.row_group(group).num_rows)
        row = rows.stop
        if rows and part.start <= rows.start * part.size // metadata.num_rows < part.stop:
            yield group, rows
