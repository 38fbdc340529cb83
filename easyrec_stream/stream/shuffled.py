"""The rows of one shuffle window, in the order in which they are handed over."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Int64s, gather
from easyrec_stream.features.encoding import Encoding, RowReferences
from easyrec_stream.rows.checked import CheckedRows, joined


class ShuffledRows:
    """Encoded rows stay where they are, and only references to them are shuffled.

    Columns are made for the whole window when they are first asked for, since one gather costs far
    less than one for each batch. Any thread may ask; at worst, two of them do the same work.
    """

    def __init__(self, parts: list[CheckedRows], order: Int64s | None = None) -> None:
        """`order` has the rows' numbers through all parts. Without it, they stay in order."""
        self._parts, self._order = parts, order
        self._table: pa.Table | None = None
        self._selected: dict[tuple[str, ...], pa.Table] = {}
        self._encoding = parts[0].encoding
        self._references: RowReferences | None = None
        if self._encoding and all(part.encoding is self._encoding for part in parts):
            references = RowReferences.of([(part.encoded, part.places) for part in parts])
            self._references = references if order is None else references.at(order)
        else:
            self.table()

    def references(self, encoding: Encoding) -> RowReferences | None:
        """None unless all the rows were encoded ahead by this encoding."""
        return self._references if encoding is self._encoding else None

    def table(self) -> pa.Table:
        parts = self._parts
        if self._table is None:
            # Each part's raw rows are freed as soon as they are decoded.
            for place, part in enumerate(parts):
                parts[place] = CheckedRows(part.table())
            self._table = self._in_order([part.columns for part in parts])
            self._parts = []
        return self._table

    def select(self, fields: Sequence[str]) -> pa.Table:
        names, parts = tuple(fields), self._parts
        if names not in self._selected:
            if names and parts and all({*names} <= {*p.columns.column_names} for p in parts):
                self._selected[names] = self._in_order([p.select(names) for p in parts])
            else:
                self._selected[names] = self.table().select(names)
        return self._selected[names]

    def take(self, rows: Int64s) -> pa.Table:
        """These rows of `table`. No others are decoded for them."""
        taken, places = self.parts_at(rows)
        return gather(joined(taken).table(), places) if len(rows) else taken[0].table()

    def parts_at(self, rows: Int64s) -> tuple[list[CheckedRows], Int64s]:
        """These rows, not decoded yet and in any order, and the place of each among them."""
        parts = self._parts[:]
        if not parts:
            return [CheckedRows(gather(self.table(), rows))], np.arange(len(rows))
        wanted, places = np.unique(
            rows if self._order is None else self._order[rows], return_inverse=True
        )
        starts = np.cumsum([0, *map(len, parts)])
        cuts = wanted.searchsorted(starts)
        taken = [
            parts[at].at(wanted[cuts[at] : cuts[at + 1]] - starts[at])
            for at in np.flatnonzero(np.diff(cuts)).tolist() or [0]
        ]
        return taken, places

    def _in_order(self, tables: list[pa.Table]) -> pa.Table:
        table = pa.concat_tables(tables) if len(tables) > 1 else tables[0]
        return table.combine_chunks() if self._order is None else gather(table, self._order)
