"""Keeps a number from getting two ids, as `22` and as `22.0`.

The text alone does not tell the version 4.0 from an id that a writer has turned into 22.0. So a
small number keeps the spelling that it first had, and positions store those spellings.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import contiguous, to_bools
from easyrec_stream.rows.ambiguous_ids import SETTING, NumberIds, small_numbers
from easyrec_stream.rows.checks import DecodedChunk
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.verdicts import Verdict, Verdicts

_POINT_ZERO = f"id ends in .0 (make the field INT64, or list it in {SETTING})"
_ALSO_POINT_ZERO = f"id had .0 in earlier rows (make the field INT64, or list it in {SETTING})"
#: Quantities such as prices have a real fraction for at most this many values that end in .0.
_POINT_ZEROS_A_FRACTION = 100
_SMALL_NUMBERS = small_numbers(-1)
#: The ids that may be versions or ratings.
_VERSIONS = frozenset(f"{number}.0" for number in _SMALL_NUMBERS)
#: Among a field's spellings, this stands for any value such as 4.1.
_FRACTION = "fraction"


class Spellings:
    """Judges chunks in the order of their turns, so the result does not depend on threads."""

    def __init__(self, earlier: Iterable[Mapping[str, str]]) -> None:
        """`earlier` has the spellings of each field as positions store them: "10 4.0 fraction"."""
        self._known: dict[str, set[str]] = defaultdict(set)
        for spellings in earlier:
            for name, text in spellings.items():
                self._known[name].update(text.split())

    @classmethod
    def without_point_zeros(cls, schema: Schema) -> "Spellings":
        """For a table that must match other records, which may hold any number without .0."""
        return cls([dict.fromkeys(schema.by_name, " ".join(_SMALL_NUMBERS))])

    def judge(self, chunk: DecodedChunk) -> DecodedChunk:
        """Rejects the ids that are spelt unlike earlier ones, and notes the new spellings."""
        if not chunk.number_ids:
            return chunk
        verdicts, learnt = Verdicts(len(chunk)), {}
        verdicts.codes, verdicts.given = chunk.codes.copy(), [*chunk.verdicts]
        for name, found in chunk.number_ids.items():
            before = (known := self._known[name]).copy()
            if refused := _refused(known, found):
                reason = _POINT_ZERO if refused & found.point_zeros else _ALSO_POINT_ZERO
                rows = pc.is_in(contiguous(chunk.table[name]), pa.array(refused))
                verdicts.add(to_bools(rows), Verdict(True, reason, name))
            if new := known - before:
                learnt[name] = " ".join(sorted(new))
        return replace(chunk, codes=verdicts.codes, verdicts=verdicts.given, spellings=learnt)


def _refused(known: set[str], found: NumberIds) -> set[str]:
    """Which of a chunk's small whole numbers and ids in .0 to reject. The others join `known`."""
    if found.fraction_rows:
        known.add(_FRACTION)
    if _FRACTION in known:
        # One stray fraction must not excuse a column of large ids that have become floats.
        most = _POINT_ZEROS_A_FRACTION * (found.fraction_rows + 1)
        return found.point_zeros - _VERSIONS if found.point_zero_rows > most else set()
    refused = {whole for whole in found.wholes - known if f"{whole}.0" in known}
    known |= found.wholes - refused
    new = found.point_zeros - known
    # Versions appear one at a time, while a column that has become float changes all at once.
    if len(new) == 1 and new <= _VERSIONS and min(new).removesuffix(".0") not in known:
        known |= new
    return refused | (new - known)
