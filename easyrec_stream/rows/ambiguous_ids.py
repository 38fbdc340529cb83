"""Finds ids whose text may not be what its writer meant, such as `22.0` for 22.

Their rows are rejected. They are never rewritten, because an export hashes the text that it is
given. `data_config.text_as_written` lists the fields whose text is meant.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Set
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import to_bools
from easyrec_stream.rows.decode import Decoded
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.verdicts import Verdict, Verdicts


class Form(IntEnum):
    """How an id is written. It follows the enum of columns/c/id_forms.c."""

    EMPTY = 0
    WHOLE = 1
    WORD = 2
    POINT_ZERO = 3
    FRACTION = 4
    EXPONENT = 5
    SPACED = 6
    QUOTED = 7
    BRACKETED = 8


_SETTING = "data_config.text_as_written"
_REASONS = {
    Form.EXPONENT: (
        f"id has an exponent and may have lost digits (write them all, or list it in {_SETTING})"
    ),
    Form.SPACED: (
        f"id begins with a space (add it to the separator, or list the field in {_SETTING})"
    ),
    Form.QUOTED: f"id is in quotes (set data_config.csv_quoting, or list the field in {_SETTING})",
    Form.BRACKETED: (
        f"list is in brackets (add them to the feature's separator, or list it in {_SETTING})"
    ),
}
_POINT_ZERO = f"id ends in .0 (make the field INT64, or list it in {_SETTING})"
_ALSO_POINT_ZERO = f"id had .0 in earlier rows (make the field INT64, or list it in {_SETTING})"
#: Quantities such as prices have a real fraction for at most this many values that end in .0.
_POINT_ZEROS_A_FRACTION = 100
#: The ids that may be versions or ratings. The compiled core finds the same numbers without .0.
_VERSIONS = frozenset(f"{number}.0" for number in range(64))
#: Among a field's spellings, this stands for any value such as 4.1.
_FRACTION = "fraction"

#: By field, how it has written its small numbers, as in "10 4.0 fraction".
Spellings = Mapping[str, str]


class AmbiguousIds:
    """Checks the id fields of decoded tables. Thread-safe."""

    def __init__(self, schema: Schema, earlier: Iterable[Spellings]) -> None:
        self._names = [field.name for field in schema.fields]
        #: The fields whose text has had to be looked at, so that it is worth keeping as a column.
        self.fields: frozenset[str] = frozenset()
        self._spellings: dict[str, set[str]] = defaultdict(set)
        for spellings in earlier:
            for name, text in spellings.items():
                self._spellings[name].update(text.split())
        self._lock = threading.Lock()

    def reject(self, decoded: Decoded, verdicts: Verdicts) -> dict[str, Set[str]]:
        """Returns the spellings that each field of the chunk has, apart from rejected ones."""
        typed, missing = decoded.typed, decoded.missing
        accepted: dict[str, Set[str]] = {}
        for place in sorted(typed.forms.keys() | typed.small_numbers.keys()):
            name, bits = self._names[place], typed.small_numbers.get(place, 0)
            forms = typed.forms.get(place, np.zeros(0, np.uint8))
            if len(forms) and name in missing:
                forms = forms * ~missing[name]
            # Searching bytes keeps the GIL, which NumPy would release.
            as_bytes = forms.tobytes()
            for form, reason in _REASONS.items():
                if form in as_bytes:
                    verdicts.add(forms == form, Verdict(True, reason, name))
            point_zeros = set()
            if Form.POINT_ZERO in as_bytes and not _are_mostly_words(
                ids := self._ids(decoded, name)
            ):
                kept = (forms == Form.POINT_ZERO) & (verdicts.codes == 0)
                point_zeros = set(pc.unique(ids.filter(kept)).to_pylist())
            with self._lock:
                known, wholes = self._spellings[name], _wholes(bits)
                refused = _refused(known, wholes, point_zeros, as_bytes)
                fraction = {_FRACTION} if Form.FRACTION in as_bytes else set()
                accepted[name] = (wholes | point_zeros | fraction) & known
            if refused:
                reason = _POINT_ZERO if refused & point_zeros else _ALSO_POINT_ZERO
                rows = to_bools(pc.is_in(self._ids(decoded, name), pa.array(refused)))
                verdicts.add(rows, Verdict(True, reason, name))
        return accepted

    def _ids(self, decoded: Decoded, name: str) -> pa.Array:
        self.fields |= {name}
        return decoded.column(name)


def _refused(
    known: set[str], wholes: frozenset[str], point_zeros: set[str], forms: bytes
) -> set[str]:
    """Which of a chunk's small whole numbers and ids in .0 to reject. The others join `known`.

    The text alone does not tell the version 4.0 from an id that a writer has turned into 22.0. So
    a small number keeps the spelling that it first had, and positions store those spellings.
    """
    if Form.FRACTION in forms:
        known.add(_FRACTION)
    if _FRACTION in known:
        # One stray fraction must not excuse a column of large ids that have become floats.
        most = _POINT_ZEROS_A_FRACTION * (forms.count(Form.FRACTION) + 1)
        return point_zeros - _VERSIONS if forms.count(Form.POINT_ZERO) > most else set()
    refused = {whole for whole in wholes - known if f"{whole}.0" in known}
    known |= wholes - refused
    new = point_zeros - known
    # Versions appear one at a time, while a column that has become float changes all at once.
    if len(new) == 1 and new <= _VERSIONS and min(new).removesuffix(".0") not in known:
        known |= new
    return refused | (new - known)


def without_point_zeros(schema: Schema) -> list[Spellings]:
    """For a table that must match other records, which may hold any number without .0."""
    return [dict.fromkeys(schema.by_name, " ".join(_wholes(-1)))]


def _are_mostly_words(ids: pa.Array) -> bool:
    """As titles and queries are, among which `2.0` is one more."""
    words = pc.match_substring_regex(ids.filter(pc.not_equal(ids, "")), r"^[^-\d]")
    return bool(pc.mean(words).as_py() > 0.5)


@lru_cache(maxsize=1024)
def _wholes(bits: int) -> frozenset[str]:
    return frozenset(str(number) for number in range(64) if bits >> number & 1)
