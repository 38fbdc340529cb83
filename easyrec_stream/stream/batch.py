"""A batch: the rows that are handed over together, with the offset that they reach."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools, Int64s
from easyrec_stream.features.encoding import Encoding, RowReferences
from easyrec_stream.positions.position import EPOCH_STRIDE
from easyrec_stream.rows.checked import joined
from easyrec_stream.stream.shuffled import ShuffledRows

#: `tags` is an array of shape (TAGS, rows) that says where each row came from. These index it.
SHARD, ROW_ID, SEQUENCE, ROW, TIME = range(5)
TAGS = 5


@dataclass(eq=False)
class Batch:
    #: Its shuffle window, and its first row there.
    _window: ShuffledRows
    _start: int
    #: Covers all that this worker has handed over, up to and including this batch.
    offset: str
    _tags: Int64s
    _shards: Sequence[str]
    _repeatable: bool
    #: With a sampler, the `attr_fields` of the shared negatives and then of the hard ones.
    negatives: pa.Table | None = None
    #: With a hard sampler, each hard negative's row of `table` and its place among that row's.
    hard_neg_indices: Int64s | None = None
    #: Marks the rows that an earlier epoch, or a read before a seek, has handed over already.
    #: It is None if there are no such rows.
    repeated: Bools | None = None

    def __len__(self) -> int:
        return int(self._tags.shape[1])

    def __repr__(self) -> str:
        return f"<Batch of {len(self)} rows>"

    @cached_property
    def table(self) -> pa.Table:
        """A column for each input field, with defaults applied and no nulls.

        If the rows were encoded ahead, this decodes their whole shuffle window again.
        """
        return self._window.table().slice(self._start, len(self))

    def select(self, fields: Sequence[str]) -> pa.Table:
        """These columns of `table`. It decodes nothing if `Input.encode_ahead` has named them."""
        return self._window.select(fields).slice(self._start, len(self))

    def take(self, rows: Int64s) -> pa.Table:
        """These rows of `table`. No others are decoded for them."""
        return self._window.take(rows + self._start)

    def references(self, encoding: Encoding) -> RowReferences | None:
        """Its encoded rows, if this encoding has made them ahead."""
        rows = self._window.references(encoding)
        return rows and rows.at(slice(self._start, self._start + len(self)))

    @property
    def items(self) -> pa.Table | None:
        """What an item tower reads: the rows' own `attr_fields`, and then `negatives`."""
        if self.negatives is None:
            return None
        return pa.concat_tables([self.select(self.negatives.column_names), self.negatives])

    def origins(self) -> pa.Table:
        """Each row's `shard`, `sequence`, `row` within its record, and `time` in milliseconds."""
        tags = self._tags
        slots, places = np.unique(tags[SHARD], return_inverse=True)
        return pa.table(
            {
                "shard": pa.array([self._shards[slot] for slot in slots], pa.string()).take(places),
                "sequence": tags[SEQUENCE] % EPOCH_STRIDE if self._repeatable else tags[SEQUENCE],
                "row": tags[ROW],
                "time": pa.array(tags[TIME], mask=np.equal(tags[TIME], 0)),
            }
        )


def decode_sample(chosen: Iterable[tuple[Batch, Int64s]]) -> pa.Table:
    """Some distinct rows of each batch, in any order. It costs far less than a `take` for each."""
    by_window = defaultdict(list)
    for batch, rows in chosen:
        by_window[batch._window].append(rows + batch._start)
    found = (window.parts_at(np.concatenate(rows))[0] for window, rows in by_window.items())
    return joined([part for parts in found for part in parts]).table()
