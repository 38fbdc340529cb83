"""Finds ids whose text may not be what its writer meant, such as `22.0` for 22.

Their rows are rejected. They are never rewritten, because an export hashes the text that it is
given. `data_config.text_as_written` lists the fields whose text is meant.
"""

import threading
from collections import Counter
from collections.abc import Iterable, Mapping
from enum import IntEnum
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, one_batch, to_bools
from easyrec_stream.columns.compiled import core
from easyrec_stream.config.fields import fields_as_written
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.dialects import reads_csv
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
#: With one real fraction for this many values that end in .0, a field holds quantities.
_POINT_ZEROS_A_FRACTION = 100
#: The ids that may be versions or ratings. The compiled core finds the same numbers without .0.
_VERSIONS = frozenset(f"{number}.0" for number in range(64))
#: Among a field's spellings, this stands for any value such as 4.1.
_FRACTION = "fraction"

#: By field, how it has written its small numbers, as in "10 4.0 fraction".
Spellings = Mapping[str, str]


class _FieldHistory:
    """Tells the version `4.0` from the id 22 that a writer has turned into `22.0`.

    The text alone cannot tell. So a small number keeps the spelling that it first had, and the
    other is rejected. Positions store the spellings, so that this holds after a restart too.
    """

    def __init__(self) -> None:
        self.spellings: set[str] = set()
        self._counts: Counter[Form] = Counter()

    def refused(
        self, wholes: frozenset[str], point_zeros: set[str], counts: Mapping[Form, int]
    ) -> set[str]:
        """Notes a chunk's small whole numbers and its ids in .0, and returns those to reject."""
        known, seen = self.spellings, self._counts
        seen.update(counts)
        if Form.FRACTION in counts:
            known.add(_FRACTION)
        has_quantities = seen[Form.FRACTION] * _POINT_ZEROS_A_FRACTION >= seen[Form.POINT_ZERO]
        if _FRACTION in known:
            return set() if has_quantities else point_zeros - _VERSIONS
        refused = {whole for whole in wholes - known if f"{whole}.0" in known}
        known |= wholes - refused
        new = point_zeros - known
        # Versions appear one at a time, while a column that has become float changes all at once.
        if len(new) == 1 and new <= _VERSIONS and min(new).removesuffix(".0") not in known:
            known |= new
        return refused | (new - known)


class AmbiguousIds:
    """Checks the id fields of decoded tables. Thread-safe."""

    def __init__(self, config: EasyRecConfig, schema: Schema, earlier: Iterable[Spellings]) -> None:
        data = config.data_config
        self._names = [field.name for field in schema.fields]
        ids = _id_fields(config, schema)
        places = {at: ids[name].encode() for at, name in enumerate(self._names) if name in ids}
        # People pad commas and tabs with spaces. Beside a control character, a space is data.
        may_be_padded = data.separator.isprintable() or data.separator == "\t"
        is_csv = reads_csv(data)
        joined = {field.name for field in schema.joined}
        self._of_messages = tuple(
            (at, separators, may_be_padded, not data.HasField("csv_quoting"))
            for at, separators in places.items()
        )
        self._of_tables = tuple(
            (at, separators, may_be_padded and (is_csv or self._names[at] in joined), False)
            for at, separators in places.items()
        )
        self._histories = {name: _FieldHistory() for name in ids}
        for spellings in earlier:
            for name in spellings.keys() & ids.keys():
                self._histories[name].spellings.update(spellings[name].split())
        self._lock = threading.Lock()

    def reject(
        self, table: pa.Table, missing: Mapping[str, Bools], are_messages: bool, verdicts: Verdicts
    ) -> Spellings:
        """`missing` marks the rows that hold a default. Returns the spellings that are new."""
        columns = self._of_messages if are_messages else self._of_tables
        if not columns:
            return {}
        forms_by_place, numbers = core.id_forms(one_batch(table), columns)
        learnt = {}
        for (place, *_), bits in zip(columns, numbers, strict=True):
            if not bits and place not in forms_by_place:
                continue
            name, ids = self._names[place], table.column(place)
            forms = np.frombuffer(forms_by_place.get(place, b""), np.uint8)
            if len(forms) and name in missing:
                forms = forms * ~missing[name]
            # Counting bytes keeps the GIL, which NumPy would release.
            as_bytes = forms.tobytes()
            counts = {form: as_bytes.count(form) for form in Form if form in as_bytes}
            point_zeros = set()
            if Form.POINT_ZERO in counts and not _are_mostly_words(ids):
                kept = (forms == Form.POINT_ZERO) & (verdicts.codes == 0)
                point_zeros = set(pc.unique(ids.filter(kept)).to_pylist())
            history = self._histories[name]
            with self._lock:
                before = history.spellings.copy()
                refused = history.refused(_wholes(bits), point_zeros, counts)
                if new := history.spellings - before:
                    learnt[name] = " ".join(sorted(new))
            for form in sorted(counts.keys() & _REASONS.keys()):
                verdicts.add(forms == form, Verdict(True, _REASONS[form], name))
            reasons = {_POINT_ZERO: refused & point_zeros, _ALSO_POINT_ZERO: refused - point_zeros}
            for reason, texts in reasons.items():
                if texts:
                    rows = to_bools(pc.is_in(ids, pa.array(texts)).combine_chunks())
                    verdicts.add(rows, Verdict(True, reason, name))
        return learnt


def without_point_zeros(schema: Schema) -> list[Spellings]:
    """For a table that must match other records, which may hold any number without .0."""
    return [dict.fromkeys(schema.by_name, " ".join(_wholes(-1)))]


def _are_mostly_words(ids: pa.ChunkedArray) -> bool:
    """As titles and queries are, among which `2.0` is one more."""
    numbers, words = (
        pc.sum(pc.match_substring_regex(ids, p)).as_py() for p in (r"^-?\d", r"^[^-\d]")
    )
    return bool(words > numbers)


@lru_cache(maxsize=1024)
def _wholes(bits: int) -> frozenset[str]:
    return frozenset(str(number) for number in range(64) if bits >> number & 1)


def _id_fields(config: EasyRecConfig, schema: Schema) -> dict[str, str]:
    """The text fields to check, each with the characters at which its features split it."""
    features = resolve_features(config)
    # Without features, the user's own model may take any text for an id.
    found = {} if features else dict.fromkeys(schema.by_name, "")
    for feature in features:
        for each in feature.inputs:
            if each.id_separators is not None:
                found[each.name] = found.get(each.name, "") + each.id_separators
    as_written = fields_as_written(config.data_config)
    return {
        field.name: found[field.name]
        for field in schema.fields
        if field.name in found and field.name not in as_written
        if field.type == pa.string() and not field.is_quantity
    }
