"""Turns serialised tf.train.Example and SequenceExample records into columns."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence, Set

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.message import DecodeError

from easyrec_stream.columns.canonical import canonical_text
from easyrec_stream.columns.values import LOST_DIGITS, lost_digits
from easyrec_stream.protos.example_pb2 import Example, Feature, FeatureList
from easyrec_stream.rows.chunk import Fault, add_fault

_TYPES = {"bytes_list": pa.binary(), "float_list": pa.float32(), "int64_list": pa.int64()}
#: A feature with no list, and each way to write an empty one.
_EMPTY = [b"", b"\x0a\x00", b"\x12\x00", b"\x1a\x00", b"\x12\x02\x0a\x00", b"\x1a\x02\x0a\x00"]
_NOT_AN_EXAMPLE = "not a tf.train.Example"
_Values = tuple[pa.DataType, list]


class Examples:
    """Parses records, skipping those in `faults` and adding the invalid ones to it."""

    def __init__(
        self, records: Sequence[bytes], faults: dict[int, Fault], exact: Set[str] = frozenset()
    ) -> None:
        """`exact` names the columns whose whole numbers must have all their digits."""
        self._records, self._faults, self._exact = records, faults, exact
        names: list[bytes] = []
        values: list[bytes] = []
        counts = np.zeros(len(records), np.int64)
        of_steps: list[int] = []
        for row, record in enumerate(records):
            if row in faults:
                continue
            try:
                example = Example.FromString(record)
            except DecodeError:
                self._reject(row, _NOT_AN_EXAMPLE)
                continue
            before, entries = len(names), example.features.entries
            names += entries.names[:]
            values += entries.values[:]
            is_valid = len(names) == len(values)
            if example.HasField("feature_lists"):
                entries = example.feature_lists.entries
                of_steps += range(len(names), len(names) + len(entries.names))
                names += entries.names[:]
                values += entries.values[:]
            if not is_valid or len(names) != len(values):
                self._reject(row, _NOT_AN_EXAMPLE)
                del names[before:], values[before:], of_steps[bisect_left(of_steps, before) :]
            counts[row] = len(names) - before
        #: Whether each entry is a FeatureList. The last stands for an absent entry.
        self._has_steps = np.zeros(len(names) + 1, bool)
        self._has_steps[of_steps] = True
        coded = pa.array(names, pa.binary()).dictionary_encode()
        #: The features that any of the records has.
        self.names = [name.decode(errors="replace") for name in coded.dictionary.to_pylist()]
        self._values = pa.array(values, pa.binary())
        #: Each entry's row, and its place in `names`.
        self._rows = np.repeat(np.arange(len(records)), counts)
        self._places = coded.indices.to_numpy()

    def table(self, places: dict[str, int | None], scalars: Set[str]) -> pa.Table:
        """A column for each index into `names`. It holds lists if needed, unless in `scalars`."""
        entries = self._entries(places)
        return pa.table(
            {
                name: pa.nulls(len(self._records), pa.binary())
                if place is None
                else self._column(name, entries[line], name in scalars)
                for line, (name, place) in enumerate(places.items())
            }
        )

    def lacking(self, places: dict[str, int | None]) -> dict[int, list[str]]:
        """For each row that lacks any of these features, their names. Empty ones are present."""
        found = defaultdict(list)
        names = list(places)
        for line, row in np.argwhere(self._entries(places) < 0).tolist():
            found[row].append(names[line])
        return found

    def _entries(self, places: dict[str, int | None]) -> np.ndarray:
        """For each of `places` and each row, the index of its entry, or -1 if it has none."""
        # The features that are not wanted share a last line, which is dropped.
        lines = np.full(len(self.names), len(places))
        for line, place in enumerate(places.values()):
            if place is not None:
                lines[place] = line
        # Where a record repeats a name the last entry stays, as in a protobuf map.
        entries = np.full((len(places) + 1, len(self._records)), -1, np.int32)
        entries[lines[self._places], self._rows] = np.arange(len(self._rows))
        return entries[:-1]

    def _column(self, name: str, entries: np.ndarray, scalar: bool) -> pa.Array:
        cells = self._values.take(pa.array(entries, mask=entries < 0))
        if (has_steps := self._has_steps[entries]).any():
            return self._sequences(name, cells, has_steps)
        empty = np.asarray(pc.is_in(cells, pa.array([*_EMPTY, None], pa.binary())))
        filled = cells.filter(~empty)
        lists = _lists(b"".join(filled.to_pylist()))
        if lists and len(lists) == 1:
            [(kind, values)] = lists.items()
            if len(values) == len(filled):
                return pa.array(values, kind).take(pa.array(np.cumsum(~empty) - 1, mask=empty))
        return self._cell_by_cell(name, cells, scalar)

    def _cell_by_cell(self, name: str, cells: pa.Array, scalar: bool) -> pa.Array:
        found = [
            self._feature(cell or b"", row, name) for row, cell in enumerate(cells.to_pylist())
        ]
        rows, kind = _in_one_type(found)
        if not scalar:
            return pa.array(rows, pa.list_(kind))
        for row, values in enumerate(rows):
            if values and len(values) > 1:
                self._reject(row, "several values for one number", name)
        return pa.array([row[0] if row else None for row in rows], kind)

    def _sequences(self, name: str, cells: pa.Array, has_steps: np.ndarray) -> pa.Array:
        """A list of steps for each row. A step is a list only if any has several values."""
        found: list[_Values | None] = []
        starts = [0]
        for row, cell in enumerate(cells.to_pylist()):
            if has_steps[row]:
                try:
                    found += [
                        self._feature(s, row, name) for s in FeatureList.FromString(cell).steps
                    ]
                except DecodeError:
                    self._reject(row, _NOT_AN_EXAMPLE, name)
            elif plain := self._feature(cell or b"", row, name):
                found += [(plain[0], [value]) for value in plain[1]]
            starts.append(len(found))
        steps, kind = _in_one_type(found)
        if any(step and len(step) > 1 for step in steps):
            return pa.ListArray.from_arrays(starts, pa.array(steps, pa.list_(kind)))
        return pa.ListArray.from_arrays(
            starts, pa.array([s[0] if s else None for s in steps], kind)
        )

    def _feature(self, serialised: bytes, row: int, name: str) -> _Values | None:
        lists = _lists(serialised)
        if lists is None or len(lists) > 1:
            self._reject(row, _NOT_AN_EXAMPLE, name)
            return None
        # Check here, since the column becomes text if its records have different types.
        floats = lists.get(pa.float32()) if name in self._exact else None
        if floats and lost_digits(pa.array(floats, pa.float32())).any():
            fault = Fault(LOST_DIGITS, self._records[row], name, only_in=(name,))
            add_fault(self._faults, row, fault)
        return next(iter(lists.items()), None)

    def _reject(self, row: int, reason: str, field: str | None = None) -> None:
        add_fault(self._faults, row, Fault(reason, self._records[row], field))


def _lists(serialised: bytes) -> dict[pa.DataType, list] | None:
    try:
        fields = Feature.FromString(serialised).ListFields()
    except DecodeError:
        return None
    return {_TYPES[field.name]: held.value[:] for field, held in fields if held.value}


def _in_one_type(found: list[_Values | None]) -> tuple[list[list | None], pa.DataType]:
    """The values with one common type, which is text if the records have different types."""
    kinds = {item[0] for item in found if item}
    if len(kinds) == 1:
        return [item[1] if item else None for item in found], kinds.pop()
    return [_as_text(*item) if item else None for item in found], pa.binary()


def _as_text(kind: pa.DataType, values: list) -> list:
    return values if kind == pa.binary() else canonical_text(pa.array(values, kind)).to_pylist()
