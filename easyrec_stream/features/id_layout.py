"""Where a batch's ids are in its two buffers, and the forms in which they are read from there."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.compiled import core

#: The columns of `EncodedRows.spans`.
OFFSETS, VALUES, STEPS, FLOATS, COUNT = range(5)

Floats = npt.NDArray[np.float32]
Owner = TypeVar("Owner")


class EncodedIds(NamedTuple):
    """A feature's embedding rows."""

    #: The ids of all rows, concatenated.
    values: Int64s
    #: Where each row's ids begin, and where the last row's end.
    offsets: Int64s
    #: For weighted tags, the weight of each id.
    weights: Floats | None
    #: For a sequence, the step that each id belongs to, from 0.
    steps: Int64s | None


class IdLayout:
    """It holds the buffers, but not the rows from which they were made."""

    __slots__ = ("_floats", "_integers", "_spans", "features", "row_counts", "views")

    def __init__(
        self,
        features: Mapping[str, tuple[int, bool, bool]],
        row_counts: Mapping[str, int],
        integers: Int64s,
        floats: Floats,
        spans: Int64s,
    ) -> None:
        #: Each feature's place in `spans`, and whether it has weights and steps.
        self.features = features
        #: With a sampler, the items' features have more rows than the others.
        self.row_counts = row_counts
        self._integers, self._floats = integers, floats
        # torch.compile can follow slices by these numbers, but not by those of an array.
        self._spans: list[list[int]] = spans[: len(features)].tolist()
        #: The result of `by_feature`, once that has been called.
        self.views: dict[str, EncodedIds] | None = None

    def by_feature(self) -> dict[str, EncodedIds]:
        if self.views is None:
            integers, found = self._integers, {}
            for name, (place, has_weights, has_steps) in self.features.items():
                offsets, values, steps, floats, count = self._spans[place]
                arrays = (
                    integers[values : values + count],
                    integers[offsets : offsets + self.row_counts[name] + 1],
                    self._floats[floats : floats + count] if has_weights else None,
                    integers[steps : steps + count] if has_steps else None,
                )
                # A named tuple's own constructor would take a third of this loop's time.
                found[name] = tuple.__new__(EncodedIds, arrays)
            self.views = found
        return self.views

    def has_weights(self, names: Sequence[str]) -> bool:
        return any(self.features[name][1] for name in names)

    def join(
        self, names: Sequence[str], allocate: Callable[[int], tuple[Owner, Int64s]]
    ) -> tuple[Owner, Owner]:
        """These features' ids one after another, and the count of them in each row.

        `allocate` gives an object of the caller's choice with that many integers, and its memory.
        """
        spans = [self._spans[self.features[name][0]] for name in names]
        row_counts = [self.row_counts[name] for name in names]
        ids, own_ids = allocate(sum([span[COUNT] for span in spans]))
        lengths, own_lengths = allocate(sum(row_counts))
        core.join_ids(self._integers, spans, row_counts, own_ids, own_lengths)
        return ids, lengths
