"""What the readers of text share. A record's sequence is its line number within its shard."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, Int64s, null_where
from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.files.content import BLOCK_BYTES, DecompressionError, most_rows
from easyrec_stream.inputs.files.csv_records import TWO_QUOTES, Dialect, Merged, Records
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.text import TextFile
from easyrec_stream.rows.chunk import Chunk, Damage, Fault
from easyrec_stream.rows.decode import declared_nulls


class LineInput(FileInput):
    unit = "line"
    #: About how much text makes a chunk.
    chunk_bytes = 2 * BLOCK_BYTES

    def can_split(self, path: str) -> bool:
        return TextFile(path, self.config.data_config).is_plain

    def merged_rows(self, records: Records, dialect: Dialect) -> Iterator[Merged]:
        return dialect.merged_rows(records)

    def runs(
        self, part: FilePart, sequence: int, blocks: Iterator[Records], dialect: Dialect
    ) -> Iterator[Records | Chunk]:
        """The records from `sequence` on, a chunk's worth at a time, and chunks of damage."""
        following = 0
        try:
            for block in blocks:
                following, size = int(block.lines[-1]) + 1, len(block.lines)
                fitting = size * self.chunk_bytes // len(block.text) + 1
                step = min(fitting, most_rows(len(self.columns)))
                for start in range(np.searchsorted(block.lines, sequence), size, step):
                    yield from self._split_at_merged(
                        part, block.slice(start, start + step), dialect
                    )
        except DecompressionError as error:
            # The damage takes the line after the last record's, so that a position can pass it.
            if following >= sequence:
                place = f"{part.path!r} after line {max(following - 1, 0):,}"
                damage = Damage(place, str(error), nbytes=part.size - error.byte)
                yield Chunk(damage=damage, next_sequence=following + 1)

    def clear_nulls(self, columns: dict[str, pa.Array], records: Records) -> None:
        """Applies `null_values` to the columns of these records."""
        # Searching the raw text first spares most chunks a search of each cell.
        if nulls := [v for v in declared_nulls(self.config.data_config) if v in records.text]:
            for name, cells in columns.items():
                columns[name] = null_where(pc.is_in(cells, pa.array(nulls)), cells)

    def _split_at_merged(
        self, part: FilePart, records: Records, dialect: Dialect
    ) -> Iterator[Records | Chunk]:
        start = 0
        for place, why, rows, is_certain in self.merged_rows(records, dialect):
            if why == TWO_QUOTES and self.config.data_config.HasField("csv_quoting"):
                continue  # A declared quoting settles what the quotes mean.
            yield from [records.slice(start, place)] if start < place else []
            start, line, record = place + 1, int(records.lines[place]), records.record(place)
            if is_certain:
                damage = Damage(part.place("line", line), why, rows, len(record))
                yield Chunk(damage=damage, next_sequence=line + 1)
            else:
                faults = [Fault(why, text) for text in record.splitlines() if text]
                table = pa.table(dict.fromkeys(self.columns, pa.nulls(len(faults), pa.binary())))
                yield Chunk(table, [line] * len(faults), faults=dict(enumerate(faults)))
        if start < len(records.lines):
            yield records.slice(start, len(records.lines)) if start else records


def reject(
    faults: dict[int, Fault],
    rows: Bools,
    reason: str,
    records: Records,
    lines: Int64s,
    field: str | None = None,
) -> None:
    """Adds a fault for each of the marked rows that has none yet."""
    for row in np.flatnonzero(rows).tolist():
        faults.setdefault(row, Fault(reason, records.on_line(lines[row]), field))
