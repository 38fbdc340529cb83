"""Finds ids whose text may not be what its writer meant, such as `22.0` for 22.

Their rows are rejected. They are never rewritten, because an export hashes the text that it is
given. `data_config.text_as_written` lists the fields whose text is meant.
"""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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


SETTING = "data_config.text_as_written"
_REASONS = {
    Form.EXPONENT: (
        f"id has an exponent and may have lost digits (write them all, or list it in {SETTING})"
    ),
    Form.SPACED: (
        f"id begins with a space (add it to the separator, or list the field in {SETTING})"
    ),
    Form.QUOTED: f"id is in quotes (set data_config.csv_quoting, or list the field in {SETTING})",
    Form.BRACKETED: (
        f"list is in brackets (add them to the feature's separator, or list it in {SETTING})"
    ),
}


class NumberIds(NamedTuple):
    """What `Spellings` needs to know of one field in one chunk."""

    #: Its whole numbers from 0 to 63, and its ids that end in .0.
    wholes: frozenset[str]
    point_zeros: set[str]
    #: How many rows have an id that ends in .0, and how many have one such as 4.1.
    point_zero_rows: int
    fraction_rows: int


class AmbiguousIds:
    """Checks the id fields of decoded chunks. Thread-safe."""

    def __init__(self, schema: Schema) -> None:
        self._names = [field.name for field in schema.fields]
        #: The fields whose text has had to be looked at, so that it is worth keeping as a column.
        self.fields: frozenset[str] = frozenset()

    def reject(self, decoded: Decoded, verdicts: Verdicts) -> dict[str, NumberIds]:
        """Rejects what is ambiguous by itself, and returns what depends on earlier rows."""
        typed, missing, found = decoded.typed, decoded.missing, {}
        for place in sorted(typed.forms.keys() | typed.small_numbers.keys()):
            name, forms = self._names[place], typed.forms.get(place, np.zeros(0, np.uint8))
            if len(forms) and name in missing:
                forms = forms * ~missing[name]
            # Searching bytes keeps the GIL, which NumPy would release.
            as_bytes = forms.tobytes()
            for form, reason in _REASONS.items():
                if form in as_bytes:
                    verdicts.add(forms == form, Verdict(True, reason, name))
            point_zeros = set()
            if point_zero_rows := as_bytes.count(Form.POINT_ZERO):
                self.fields |= {name}
                if not _are_mostly_words(ids := decoded.column(name)):
                    kept = (forms == Form.POINT_ZERO) & (verdicts.codes == 0)
                    point_zeros = set(pc.unique(ids.filter(kept)).to_pylist())
            wholes = small_numbers(typed.small_numbers.get(place, 0))
            numbers = NumberIds(wholes, point_zeros, point_zero_rows, as_bytes.count(Form.FRACTION))
            if any(numbers):
                found[name] = numbers
        return found


def _are_mostly_words(ids: pa.Array) -> bool:
    """As titles and queries are, among which `2.0` is one more."""
    words = pc.match_substring_regex(ids.filter(pc.not_equal(ids, "")), r"^[^-\d]")
    return bool(pc.mean(words).as_py() > 0.5)


@lru_cache(maxsize=1024)
def small_numbers(bits: int) -> frozenset[str]:
    """The numbers from 0 to 63 that have their bit set."""
    return frozenset(str(number) for number in range(64) if bits >> number & 1)
