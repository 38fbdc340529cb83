"""Parses a JSON object, and says what each of its values means for an input field."""

import json
import math
from decimal import Decimal
from typing import Any

import pyarrow as pa

from easyrec_stream.columns.canonical import canonical_number, exact_below
from easyrec_stream.columns.values import LOST_DIGITS
from easyrec_stream.rows.chunk import Fault
from easyrec_stream.rows.schema import Field
from easyrec_stream.rows.typed_columns import HOLDS_SEPARATOR, why_not_several

_EXACT_BELOW = exact_below(pa.float64())
_DOUBLE_DIGITS = 17


# Numbers stay text, so that a long id loses no digit.
class IntegerText(str):
    __slots__ = ()


class RealText(str):
    __slots__ = ()


_DECODER = json.JSONDecoder(parse_int=IntegerText, parse_float=RealText, parse_constant=RealText)


def parse_object(text: bytes, place: int, faults: dict[int, Fault]) -> dict[str, Any]:
    try:
        found = _DECODER.decode(text.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError:
        reason = "invalid UTF-8"
    except (ValueError, RecursionError):
        reason = "not valid JSON"
    else:
        if isinstance(found, dict):
            return found
        reason = "not a JSON object"
    faults[place] = Fault(reason, text)
    return {}


def for_field(cell: Any, field: Field) -> Any:
    """Applies the rules for typed columns, so that a value gives the same ids from any source."""
    if type(cell) is dict and field.kv_separator:
        if any(field.kv_separator in key for key in cell):
            raise ValueError(HOLDS_SEPARATOR)
        values = {key: joined_text(_canonical(cell[key], field.is_lookup), []) for key in cell}
        return [f"{k}{field.kv_separator}{v.decode()}" for k, v in values.items() if v]
    if type(cell) is list:
        if len(cell) > 1 and (reason := why_not_several(field)):
            raise ValueError(reason)
        if null_item := field.null_item:
            cell = _filled(cell, null_item)
    return _canonical(cell, field.is_exact) if takes_ids(field) else cell


def takes_ids(field: Field) -> bool:
    return field.is_exact or (field.type == pa.string() and not field.is_quantity)


def _canonical(cell: Any, is_exact: bool) -> Any:
    if type(cell) is list:
        return [_canonical(item, is_exact) for item in cell]
    if type(cell) is not RealText:
        return cell
    if is_exact and _EXACT_BELOW <= abs(float(cell)) < math.inf and _may_be_a_double(cell):
        raise ValueError(LOST_DIGITS)
    return canonical_number(cell)


def _may_be_a_double(text: str) -> bool:
    """False for a decimal with digits that no double would have been printed with."""
    number, double = Decimal(text), float(text)
    is_short = len(number.as_tuple().digits) <= _DOUBLE_DIGITS
    return is_short or number in (Decimal(double), Decimal(repr(double)))


def _filled(items: list[Any], null_item: str) -> list[Any]:
    if list in map(type, items):
        return [_filled(item, null_item) if type(item) is list else item for item in items]
    return [null_item if item is None or item == "" else item for item in items]


def cell_bytes(cell: str | bytes | bool | None) -> bytes | None:
    if isinstance(cell, str):
        return cell.encode(errors="surrogatepass")  # Rejected later, as invalid UTF-8.
    return (b"false", b"true")[cell] if isinstance(cell, bool) else cell


def joined_text(cell: Any, separators: list[str]) -> bytes | None:
    """A list as delimited text, by the rules of `join_lists`."""
    if not isinstance(cell, list | dict):
        return cell_bytes(cell)
    if isinstance(cell, dict) or not separators:
        raise ValueError("nested JSON value")
    items = [joined_text(item, separators[1:]) or b"" for item in cell]
    if any(separators[0].encode() in item for item in items):
        raise ValueError(HOLDS_SEPARATOR)
    return separators[0].encode().join(items) if items else None
