"""What the compiled core must give, in plain Python and a value at a time."""

import math
import re
from fractions import Fraction

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from easyrec_stream.columns.compiled import core
from easyrec_stream.columns.delimited import BAD_QUOTES, Quoting
from easyrec_stream.protos.datahub_pb2 import Data
from easyrec_stream.rows.ambiguous_ids import Form

UNFIT = "<unfit>"
_NULL_MARKS = ("\\N", "NULL", "null", "Null", "None", "NA", "N/A", "<NA>", "#N/A")
_DECIMAL = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?")
_QUOTED = {
    Quoting.DOUBLED: (re.compile(rb'"((?:[^"]|"")*+)"'), rb'"(")'),
    Quoting.BACKSLASH: (re.compile(rb'(?s)"((?:\\["\\]|""|[^"])*+)"'), rb'(?:\\|"(?="))(["\\])'),
}


def cells(row, form):
    """A delimited row's cells, with None for missing ones; or BAD_QUOTES."""
    ends = (b"\n", b"\r") if form.lines or form.is_message else b"\n"
    if row.endswith(ends) and not re.search(rb"[\r\n]", form.separator):
        row = row.removesuffix(b"\n").rstrip(b"\r")
    found = []
    while True:
        row = row.lstrip(b" ") if form.spaced else row
        if form.quoting != Quoting.NONE and row.startswith(b'"'):
            quoted, escape = _QUOTED[form.quoting]
            if not (match := quoted.match(row)):
                return BAD_QUOTES
            cell = re.sub(escape, rb"\1", match[1])
            stray, more, row = row[match.end() :].partition(form.separator)
        else:
            cell, more, row = row.partition(form.separator)
            stray = form.lines and re.search(rb"[\r\n]", cell)
        if stray:
            return BAD_QUOTES
        found.append(None if cell in (b"", *form.nulls) else cell)
        if not more:
            return found


def value(cell, kind):
    """Bytes as a value of the type: None if they are missing or blank, or UNFIT."""
    if cell is None or kind == pa.binary():
        return cell
    try:
        text = cell.decode()
    except UnicodeDecodeError:
        return UNFIT
    if kind == pa.string():
        return text
    if text.strip() in _NULL_MARKS:
        return None
    text = text.strip().encode().lower().decode()
    text = {"true": "1", "false": "0"}.get(text, text)
    if not text:
        return None
    if len(text) > 400 or not (
        _DECIMAL.fullmatch(text) or re.fullmatch(r"[+-]?(nan|inf(inity)?)", text)
    ):
        return UNFIT
    number = float(text)
    if pa.types.is_floating(kind):
        return number if kind == pa.float64() else _nearest_float32(text)
    digits, _, exponent = text.lstrip("+-").partition("e")
    is_rounded = int(exponent or 0) > len(digits.partition(".")[2])
    if is_rounded and abs(number) >= 1e11 and len(digits.replace(".", "")) <= 6:
        return UNFIT
    if abs(number) >= 2**53:
        whole = re.fullmatch(r"([+-]?[0-9]+)(\.0*)?", text)
        return fitted(int(whole[1]), kind) if whole else UNFIT
    return fitted(number, kind)


def hashed_ids(text, size, separator=None, keeps_empty=False):
    """The embedding rows of one id, or of a list of them."""
    words = text.split(separator) if separator else [text]
    return [core.fingerprint(word) % size for word in words if word or keeps_empty]


def id_form(text):
    """How one id is written, where spaces and quotes count."""
    is_blank = not text.decode(errors="replace").strip()
    if text and is_blank:
        return Form.WORD
    patterns = {
        Form.EMPTY: rb"",
        Form.SPACED: rb" .*",
        Form.QUOTED: rb'".*"',
        Form.WHOLE: rb"-?\d+",
        Form.EXPONENT: rb"-?\d(\.\d+[eE]\+?|\.?[eE]\+)\d+",
        Form.WORD: rb"-?\d+\.\d+[eE].+",
        Form.POINT_ZERO: rb"-?\d+\.0+",
        Form.FRACTION: rb"-?\d+\.\d.*",
    }
    return next((f for f, each in patterns.items() if re.fullmatch(each, text, re.S)), Form.WORD)


def fitted(number, kind):
    """A number as a value of an integer type or bool, or UNFIT."""
    limit = 2 ** (kind.bit_width - 1)
    least, most = (0, 1) if kind == pa.bool_() else (-limit, limit - 1)
    return int(number) if least <= number <= most and number == int(number) else UNFIT


def _nearest_float32(text):
    with np.errstate(over="ignore"):
        near = np.float32(float(text))
        if not math.isfinite(near) or not float(text):
            return float(near)
        # Going by way of a double rounds twice, so a neighbour may be nearer.
        others = (np.nextafter(near, np.float32(side)) for side in (-np.inf, np.inf))
        options = [float(each) for each in (near, *others) if math.isfinite(each)]
    return min(options, key=lambda option: abs(Fraction(option) - Fraction(text)))


def record_values(record):
    """The values of a DataHub record, by the protobuf library; None if it is malformed."""
    try:
        fields = Data.FromString(record).fields
    except DecodeError:
        return None
    return [field.value if field.HasField("value") else None for field in fields]
