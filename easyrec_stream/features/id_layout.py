"""Where a batch's ids are in its two buffers, and the forms in which they are read from there."""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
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

    places: dict[str, int]
    weighted: frozenset[str]
    with_steps: frozenset[str]
    #: For each, whether it has at most one id in a row.
    are_single: bytes

    @classmethod
    def of(cls, parts: Mapping[str, Part]) -> "IdFeatures":
        return cls(
            {name: place for place, name in enumerate(parts)},
            frozenset(name for name, part in parts.items() if part.has_weights),
            frozenset(name for name, part in parts.items() if part.has_steps),
            bytes(part.kind == PartKind.ID for part in parts.values()),
        )


class IdLayout:
    """It holds the buffers, but not the rows from which they were made."""

    __slots__ = ("_floats", "_integers", "_row_counts", "_spans", "features", "views")

    def __init__(
        self,
        features: IdFeatures,
        row_counts: list[int],
        integers: Int64s,
        floats: Floats,
        spans: Int64s,
    ) -> None:
        """With a sampler, `row_counts` are higher for the items' features than for the others."""
        self.features, self._row_counts = features, row_counts
        self._integers, self._floats = integers, floats
        # torch.compile can follow slices by these numbers, but not by those of an array.
        self._spans: list[list[int]] = spans[: len(row_counts)].tolist()
        #: The result of `by_feature`, once that has been called.
        self.views: dict[str, EncodedIds] | None = None

    def by_feature(self) -> dict[str, EncodedIds]:
        if self.views is None:
            integers, found = self._integers, {}
            places, weighted, with_steps, _ = self.features
            for name, place in places.items():
                offsets, values, steps, floats, count = self._spans[place]
                arrays = (
                    integers[values : values + count],
                    integers[offsets : offsets + self._row_counts[place] + 1],
                    self._floats[floats : floats + count] if name in weighted else None,
                    integers[steps : steps + count] if name in with_steps else None,
                )
                # A named tuple's own constructor would take a third of this loop's time.
                found[name] = tuple.__new__(EncodedIds, arrays)
            self.views = found
        return self.views

    def join(
        self, names: Sequence[str] | None, allocate: Callable[[int], tuple[Owner, int]]
    ) -> tuple[Owner, Owner]:
        """The ids of these features or of all, one after another, and their count in each row.

        `allocate` gives an object of the caller's choice with that many int64, and their address.
        """
        spans, row_counts, are_single = self._spans, self._row_counts, self.features.are_single
        if names is not None:
            places = [self.features.places[name] for name in names]
            spans, row_counts = [spans[at] for at in places], [row_counts[at] for at in places]
            are_single = bytes(are_single[at] for at in places)
        id_count, row_count = sum(map(itemgetter(COUNT), spans)), sum(row_counts)
        (ids, ids_at), (lengths, lengths_at) = allocate(id_count), allocate(row_count)
        memory = (ids_at, id_count), (lengths_at, row_count)
        core.join_ids(self._integers, spans, row_counts, are_single, *memory)
        return ids, lengths
