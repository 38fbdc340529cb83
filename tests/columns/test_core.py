"""The compiled core against a plain reference."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from easyrec_stream.columns.arrays import gather
from easyrec_stream.columns.delimited import NOT_UTF8, CellFormat, Quoting
from easyrec_stream.columns.typed import TYPES, Converter, Output, split
from easyrec_stream.columns.values import convert
from tests.support import reference
from tests.support.reference import UNFIT


def joined(*pieces, most=8):
    encoded = [piece if isinstance(piece, bytes) else piece.encode() for piece in pieces]
    return st.lists(st.sampled_from(encoded), max_size=most).map(b"".join)


FORMATS = st.builds(
    CellFormat,
    st.sampled_from([b",", b",;", "、".encode(), b" "]),
    st.sampled_from(Quoting),
    st.booleans(),
    st.booleans(),
    st.sampled_from([(), (b"\\N", b"a")]),
    st.booleans(),
    st.just(0),
)
ROWS = joined(*'a,,;、 ""\\N\r\n', "b" * 15, "c," * 20, b"\xff", most=12)
SPELLINGS = joined(
    *"0019+-..eE \t\u3000\xa0x", "TRUE", "false", "NaN", "inf", "inity", b"\xe3", "16777217",
    "2147483648", "9007199254740993", "9223372036854775807", most=5,
)  # fmt: skip
BYTES = joined(
    *(bytes([byte]) for byte in b"a\x80\x8f\x90\x9f\xa0\xbf\xc1\xc2\xe0\xed\xf0\xf4\xf5"),
    "8 letters",
)


def outcomes(column, kind):
    values, unfit = convert(column, kind)
    values.validate(full=True)
    unfit = np.zeros(len(column), bool) if unfit is None else unfit
    return [UNFIT if bad else value for value, bad in zip(values.to_pylist(), unfit, strict=True)]


@settings(max_examples=400)
@given(st.lists(ROWS, min_size=2), FORMATS, st.lists(st.integers(0, 5), min_size=1), st.booleans())
def test_rows_are_split_as_the_reference_does(rows, form, places, as_text):
    kind = pa.string() if as_text else pa.binary()
    typed = split(pa.array(rows).view(kind)[1:], form, places)
    typed.columns.validate(full=True)
    for number, row in enumerate(rows[1:]):
        cells = NOT_UTF8 if as_text and b"\xff" in row else reference.cells(row, form)
        count, cells = (cells, []) if isinstance(cells, int) else (len(cells), cells)
        wanted = [reference.value(cells[at], kind) if at < count else None for at in places]
        assert typed.counts[number] == count
        assert [column[number].as_py() for column in typed.columns.columns] == wanted


@settings(max_examples=200)
@given(st.lists(st.none() | SPELLINGS | BYTES, min_size=10))
def test_text_is_read_as_the_reference_does(cells):
    for kind in TYPES:
        found = outcomes(pa.array(cells, pa.binary())[1:], kind)
        wanted = [reference.value(cell, kind) for cell in cells[1:]]
        assert list(map(_comparable, found)) == list(map(_comparable, wanted))


def _comparable(value):
    return "nan" if value != value else value


@given(
    st.lists(st.floats() | st.integers(-2, 2).map(float)),
    st.lists(st.integers(-(2**63), 2**63 - 1)),
)
def test_numbers_become_integers_only_without_loss(reals, integers):
    for kind in (pa.int32(), pa.int64(), pa.bool_()):
        for column in (pa.array(reals, pa.float64()), pa.array(integers, pa.int64())):
            assert outcomes(column, kind) == [reference.fitted(n, kind) for n in column.to_pylist()]


def test_defaults_flags_and_magnitudes_over_many_blocks_of_rows():
    outputs = [
        Output("n", pa.int32(), 0, True, -700),
        Output("s", pa.string(), 1, True, "a long default"),
        Output("b", pa.bool_(), 2, True, True),
        Output("f", pa.float32(), 1, default=0.5),
    ]
    rows = [f"{n},{'x' * n},0" if n % 7 else "?,," for n in range(300)]
    reals = [float(n) if n % 5 else None for n in range(300)]
    typed = Converter(outputs, CellFormat(b","))(pa.record_batch({"a": rows, "b": reals}))
    assert typed.columns.to_pylist() == [
        (
            {"n": n, "s": "x" * n, "b": False}
            if n % 7
            else {"n": -700, "s": "a long default", "b": True}
        )
        | {"f": n if n % 5 else 0.5}
        for n in range(300)
    ]
    assert {place: rows.sum() for place, rows in typed.missing.items()} == {
        0: 43,
        1: 43,
        2: 43,
        3: 60,
    }
    assert list(typed.unfit) == [0] and list(typed.largest) == [700, np.inf, np.inf, 299]


@given(st.lists(st.integers(0, 150), min_size=1), st.lists(st.integers(0, 10**6), max_size=200))
def test_gathering_is_taking(sizes, wanted):
    numbers = pa.array(range(sum(sizes) + 2))
    columns = {letter: numbers.cast(kind) for kind, letter in TYPES.items() if letter != "z"}
    columns["u"] = pa.array(f"{n}," * (n % 9) for n in range(len(numbers)))
    columns["b"] = pa.array(n % 3 == 0 for n in range(len(numbers)))
    whole, starts = pa.table(columns), np.cumsum([1, 1, *sizes])
    table = pa.concat_tables(whole[a:b] for a, b in pairwise(starts))
    rows = np.array(wanted, np.int64) % len(table)
    assert gather(table, rows).equals(table.take(rows))


@pytest.mark.parametrize(("values", "row"), [([1], 1), ([1], -1), ([1, None], 0)])
def test_gathering_refuses_nulls_and_rows_that_do_not_exist(values, row):
    with pytest.raises(ValueError, match="without nulls, and have those rows"):
        gather(pa.table({"a": values}), np.array([row]))
