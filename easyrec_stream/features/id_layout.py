"""Where a batch's ids are in its two buffers, and the forms in which they are read from there."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.columns.compiled import core
from easyrec_stream.features.parts import Part, PartKind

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


class IdFeatures(NamedTuple):
    """The features that have ids, in the order of their spans, and which of them have what."""

    names: tuple[str, ...]
    weighted: frozenset[str]
    with_steps: frozenset[str]
    #: These have at most one id in a row.
    single: frozenset[str]

    @classmethod
    def of(cls, parts: Mapping[str, Part]) -> "IdFeatures":
        return cls(
            tuple(parts),
            frozenset(name for name, part in parts.items() if part.has_weights),
            frozenset(name for name, part in parts.items() if part.has_steps),
            frozenset(name for name, part in parts.items() if part.kind == PartKind.ID),
        )


class IdLayout:
    """It holds the buffers, but not the rows from which they were made."""

    __slots__ = ("_floats", "_integers", "_row_counts", "_spans", "features", "views")

    def __init__(
        self,
        features: IdFeatures,
        row_counts: Mapping[str, int],
        integers: Int64s,
        floats: Floats,
        spans: Int64s,
    ) -> None:
        """With a sampler, `row_counts` are higher for the items' features than for the others."""
        self.features, self._row_counts = features, row_counts
        self._integers, self._floats = integers, floats
        # torch.compile can follow slices by these numbers, but not by those of an array.
        lists = spans[: len(features.names)].tolist()
        self._spans: dict[str, list[int]] = dict(zip(features.names, lists, strict=True))
        #: The result of `by_feature`, once that has been called.
        self.views: dict[str, EncodedIds] | None = None

    def by_feature(self) -> dict[str, EncodedIds]:
        if self.views is None:
            integers, found = self._integers, {}
            weighted, with_steps = self.features.weighted, self.features.with_steps
            for name, (offsets, values, steps, floats, count) in self._spans.items():
                arrays = (
                    integers[values : values + count],
                    integers[offsets : offsets + self._row_counts[name] + 1],
                    self._floats[floats : floats + count] if name in weighted else None,
                    integers[steps : steps + count] if name in with_steps else None,
                )
                # A named tuple's own constructor would take a third of this loop's time.
                found[name] = tuple.__new__(EncodedIds, arrays)
            self.views = found
        return self.views

    def join(
        self, names: Sequence[str], allocate: Callable[[int], tuple[Owner, int]]
    ) -> tuple[Owner, Owner]:
        """These features' ids one after another, and the count of them in each row.

        `allocate` gives an object of the caller's choice with that many int64, and their address.
        """
        ranges, id_count, row_count, single = [], 0, 0, self.features.single
        for name in names:
            offsets, values, _, _, count = self._spans[name]
            rows = self._row_counts[name]
            ranges.append((values, count, offsets, rows, count == rows and name in single))
            id_count, row_count = id_count + count, row_count + rows
        (ids, ids_at), (lengths, lengths_at) = allocate(id_count), allocate(row_count)
        core.join_ids(self._integers, ranges, (ids_at, id_count), (lengths_at, row_count))
        return ids, lengths
