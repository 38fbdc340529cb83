"""The records of binary replies, left in place so that none is copied or made a Python object."""

from collections.abc import Iterable, Iterator

import numpy as np
import numpy.typing as npt

from easyrec_stream.columns.arrays import Int64s

#: A reply's bytes, and a row of start and end for each of some of its records.
Piece = tuple[npt.NDArray[np.uint8], Int64s]


class Records:
    """Like a list of bytes. A slice keeps its whole reply in memory; `list` makes a copy."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self.pieces = tuple(pieces)
        self._count = sum(len(spans) for _, spans in self.pieces)

    @classmethod
    def of(cls, records: "Records | list[bytes]") -> "Records":
        if isinstance(records, Records):
            return records
        ends = np.cumsum([0, *map(len, records)], dtype=np.int64)
        spans = np.repeat(ends, 2)[1:-1].reshape(-1, 2)
        return cls([(np.frombuffer(b"".join(records), np.uint8), spans)])

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        for data, spans in self.pieces:
            for start, end in spans.tolist():
                yield data[start:end].tobytes()

    def __getitem__(self, part: slice) -> "Records":
        start, stop, _ = part.indices(self._count)
        pieces = []
        for data, spans in self.pieces:
            if len(kept := spans[max(start, 0) : max(stop, 0)]):
                pieces.append((data, kept))
            start, stop = start - len(spans), stop - len(spans)
        return Records(pieces)

    def __add__(self, later: "Records | list[bytes]") -> "Records":
        return Records(self.pieces + Records.of(later).pieces)

    def __radd__(self, earlier: list[bytes]) -> "Records":
        return Records.of(earlier) + self

    def clear(self) -> None:
        self.pieces, self._count = (), 0
