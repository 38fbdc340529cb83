"""Which rows are negatives, for down-sampling, late positives and the limit on rejects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, to_bools
from easyrec_stream.features import cells
from easyrec_stream.features.numpy_equivalents import numpy_equivalent
from easyrec_stream.features.settings import LabelSpec

#: Text with more distinct values than this in a chunk does not name classes.
_MAX_WORDS = 32


class LabelClass(NamedTuple):
    """A label's positives, or under a user's function some of its values, which may be them."""

    label: str
    #: Which values, as in "is 'click'". Empty for the known positives.
    values: str = ""

    def __str__(self) -> str:
        if self.values:
            return f"rows whose {self.label!r} {self.values}"
        return f"rows with a positive {self.label!r}"


def label_classes(labels: Sequence[LabelSpec], table: pa.Table) -> dict[LabelClass, Bools]:
    """The rows of each class. A user's function needs a framework, so it cannot be asked here."""
    classes = {}
    for label in labels:
        name, function = label.field.input_name, label.field.user_define_fn
        if not function or numpy_equivalent(function):
            classes[LabelClass(name)] = positive_rows(label, table)
            continue
        column = cells.column(table, name)
        numbers = cells.floats(column, np.float64)
        # Numbers are grouped by their power of two, so that a threshold splits one group at most.
        fractions, exponents = np.frexp(numbers)
        lows = np.ldexp(np.sign(fractions), exponents - 1)
        for low in np.unique(lows[np.isfinite(lows)]).tolist():
            values = f"is from {low:g} to just before {2 * low:g}" if low else "is 0 or empty"
            classes[LabelClass(name, values)] = lows == low
        words = pc.unique(column.filter(np.isnan(numbers))) if column.type == pa.string() else ()
        for word in words if len(words) <= _MAX_WORDS else ():
            classes[LabelClass(name, f"is {word.as_py()!r}")] = to_bools(pc.equal(column, word))
    return classes


def negative_rows(labels: Sequence[LabelSpec], table: pa.Table) -> Bools:
    """The rows in which no label has a value above 0."""
    positive = np.zeros(table.num_rows, np.bool_)
    for label in labels:
        positive |= positive_rows(label, table)
    return ~positive


def positive_rows(label: LabelSpec, table: pa.Table) -> Bools:
    """The rows in which this label has a value above 0."""
    column = cells.column(table, label.field.input_name)
    if label.width > 1 and column.type == pa.string():
        pieces = cells.split(column, label.separator or "|")
        return pieces.any(_is_positive(label, pieces.values))
    return _is_positive(label, column)


def _is_positive(label: LabelSpec, values: pa.Array) -> Bools:
    numbers, function = cells.floats(values), numpy_equivalent(label.field.user_define_fn)
    with np.errstate(all="ignore"):
        return (function(numbers) if function else numbers) > 0
