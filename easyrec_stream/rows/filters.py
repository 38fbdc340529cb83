"""Evaluates the expressions of filters and of `weight_expression` on whole columns."""

import operator
import zlib
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, Int64s, from_numpy, to_bools
from easyrec_stream.columns.values import convert
from easyrec_stream.config.times import parse_time
from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.expression import names, parse
from easyrec_stream.expression.syntax import Binary, Call, In, IsNull, Literal, Name, Node, Unary

_COMPARISONS: dict[str, tuple[Callable[[Any, Any], Any], str]] = {
    "<": (operator.lt, "less"),
    "<=": (operator.le, "less_equal"),
    ">": (operator.gt, "greater"),
    ">=": (operator.ge, "greater_equal"),
    "==": (operator.eq, "equal"),
    "!=": (operator.ne, "not_equal"),
}
_FUNCTIONS = {
    "hash": "hash(field) or hash(field, 'salt')",
    "number": "number(field)",
    "time": "time('2026-03-01T08:00:00Z')",
    "if": "if(condition, number, number)",
    "min": "min(number, number)",
    "max": "max(number, number)",
    "log": "log(number)",
}
#: The record's time in Unix milliseconds, unless an input field has this name.
TIME = "_time"
#: The name of the record's topic, unless an input field has this name.
TOPIC = "_topic"
#: As milliseconds, smaller numbers lie before 1974, so the user meant seconds or a date.
_LEAST_TIME_MS = 10**11
_TEXT, _NUMBER, _TRUTH = "text", "a number", "true or false"


class Columns(NamedTuple):
    """Rows with their defaults applied, and which values were missing before that."""

    size: int
    values: pa.RecordBatch | Mapping[str, pa.Array]
    missing: Mapping[str, Bools]
    #: Each row's record time, if the source has one.
    times: Int64s | None = None
    topic: str = ""


class _Expression:
    #: The expression's name in messages, and the kind of value that it must give.
    _noun: str
    _result: str

    def __init__(self, text: str, schema: pa.Schema) -> None:
        self.text = text
        self._node = parse(text)
        used, declared = names(self._node), set(schema.names)
        self.fields = used & declared
        self.needs_time = TIME in used - declared
        self.needs_topic = TOPIC in used - declared
        #: The texts that `_topic` is compared with.
        self.topics: set[str] = set()
        for name in sorted(used - declared - {TIME, TOPIC}):
            hint = suggest(name, [*schema.names, TIME, TOPIC]) or " Put text in quotes."
            raise ConfigError(
                f"The {self._noun} {text!r} names {name!r}, which is no input field.{hint}"
            )
        # Types do not depend on values, so a dry run finds every mistake before data flows.
        no_rows = {name: pa.array([], schema.field(name).type) for name in self.fields}
        self._evaluate(Columns(0, no_rows, {}, np.zeros(0, np.int64)))

    def _evaluate(self, columns: Columns) -> np.ndarray:
        values = {name: columns.values[name] for name in self.fields}
        if self.needs_time:
            if columns.times is None:
                raise self._error(f"it uses {TIME}, and these records have no time")
            values[TIME] = from_numpy(columns.times)
        if self.needs_topic:
            values[TOPIC] = pa.repeat(pa.scalar(columns.topic, pa.string()), columns.size)
        columns = columns._replace(values=values)
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._as(self._result, self._node, columns), columns.size)

    def _value(self, node: Node, columns: Columns) -> Any:
        """Text as an Arrow array, other columns in NumPy, and constants as they are."""
        match node:
            case Literal(value):
                return value
            case Name(name):
                column = columns.values[name]
                if column.type == pa.string():
                    return column
                values = column.to_numpy(zero_copy_only=False)
                return values.astype(np.int64) if values.dtype == np.int32 else values
            case IsNull(Name(name)):
                return columns.missing.get(name, np.False_)
            case Unary("-", operand):
                return -self._as(_NUMBER, operand, columns)
            case Unary(_, operand):
                return np.logical_not(self._as(_TRUTH, operand, columns))
            case Binary("and" | "or" as op, left, right):
                combine = np.logical_and if op == "and" else np.logical_or
                return combine(self._as(_TRUTH, left, columns), self._as(_TRUTH, right, columns))
            case Binary(op, left, right) if op in _COMPARISONS:
                self._check_time_unit(left, right)
                if op in ("==", "!=") and Name(TOPIC) in (left, right):
                    self.topics |= {str(s.value) for s in (left, right) if isinstance(s, Literal)}
                return self._compare(op, self._value(left, columns), self._value(right, columns))
            case Binary(op, left, right):
                numbers = self._as(_NUMBER, left, columns), self._as(_NUMBER, right, columns)
                return self._calculate(op, *numbers)
            case In(operand, values):
                if operand == Name(TOPIC):
                    self.topics |= set(map(str, values))
                return self._contains(self._value(operand, columns), values)
            case Call("hash", (Name(name),)):
                return stable_hash(columns.values[name], "")
            case Call("hash", (Name(name), Literal(salt))):
                return stable_hash(columns.values[name], str(salt))
            case Call("number", (Name(name),)):
                return convert(columns.values[name], pa.float64())[0].to_numpy(zero_copy_only=False)
            case Call("time", (Literal(moment),)):
                return parse_time(str(moment), f"In the {self._noun} {self.text!r}:")
            case Call("if", (condition, one, other)):
                numbers = self._as(_NUMBER, one, columns), self._as(_NUMBER, other, columns)
                return np.where(self._as(_TRUTH, condition, columns), *numbers)
            case Call("min" | "max" as name, (one, other)):
                numbers = self._as(_NUMBER, one, columns), self._as(_NUMBER, other, columns)
                return np.minimum(*numbers) if name == "min" else np.maximum(*numbers)
            case Call("log", (operand,)):
                return np.log(self._as(_NUMBER, operand, columns), dtype=np.float64)
            case Call(name, _):
                raise self._error(f"write {_FUNCTIONS.get(name, ', '.join(_FUNCTIONS.values()))}")
        raise self._error("only a field can be tested for null")

    def _as(self, kind: str, node: Node, columns: Columns) -> Any:
        value = self._value(node, columns)
        self._require(kind, value)
        return value

    def _require(self, kind: str, value: Any) -> None:
        found = _kind(value)
        if found != kind:
            hint = ""
            if {found, kind} == {_TEXT, _NUMBER}:
                hint = "; quote the number, or read the text as one with number(field)"
            raise self._error(f"found {found} where {kind} belongs{hint}")

    def _check_time_unit(self, *sides: Node) -> None:
        if not (self.needs_time and Name(TIME) in sides):
            return
        for value in (side.value for side in sides if isinstance(side, Literal)):
            if isinstance(value, str) or 0 < value < _LEAST_TIME_MS:
                raise self._error(f"{TIME} is in Unix milliseconds; write time({value!r})")

    def _compare(self, op: str, left: Any, right: Any) -> Any:
        self._require(_kind(left), right)
        compare, function = _COMPARISONS[op]
        if isinstance(left, pa.Array) or isinstance(right, pa.Array):
            return to_bools(pc.call_function(function, [_arrow(left), _arrow(right)]))
        return compare(left, right)

    def _calculate(self, op: str, left: Any, right: Any) -> Any:
        if op in "/%" and np.ndim(right) == 0 and right == 0:
            raise self._error("it divides by zero")
        if op in "+-":
            return np.add(left, right) if op == "+" else np.subtract(left, right)
        if op == "%" and np.ndim(right) == 0:
            return np.mod(left, right)
        # Doubles, so that a large product cannot wrap and a zero divisor gives NaN or infinity.
        return {"*": np.multiply, "/": np.divide, "%": np.mod}[op](left, right, dtype=np.float64)

    def _contains(self, operand: Any, values: tuple[Any, ...]) -> Any:
        for value in values:
            self._require(_kind(operand), value)
        if isinstance(operand, pa.Array):
            return to_bools(pc.is_in(operand, pa.array(values, pa.string())))
        single = getattr(operand, "dtype", None) == np.float32
        return np.isin(operand, np.array(values, np.float32 if single else None))

    def _error(self, problem: str) -> ConfigError:
        return ConfigError(f"In the {self._noun} {self.text!r}: {problem}.")


class Filter(_Expression):
    _noun, _result = "filter", _TRUTH

    def keeps(self, columns: Columns) -> Bools:
        return self._evaluate(columns)


class WeightExpression(_Expression):
    _noun, _result = "weight_expression", _NUMBER

    def factors(self, columns: Columns) -> np.ndarray:
        return self._evaluate(columns)


def stable_hash(column: pa.Array, salt: str) -> np.ndarray:
    """A 63-bit hash of each value. Users' hold-out sets depend on it, so it must never change.

    It is SplitMix64's finaliser over the CRC-32s of the salt and of the value's text.
    """
    encoded = column.cast(pa.string()).cast(pa.binary()).dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    checksums = np.fromiter(map(zlib.crc32, distinct), np.uint64, len(distinct))
    mixed = split_mix(checksums + np.uint64(zlib.crc32(salt.encode()) << 32))
    return (mixed >> np.uint64(1)).astype(np.int64)[encoded.indices.to_numpy()]


def split_mix(numbers: np.ndarray) -> np.ndarray:
    """One step of SplitMix64 on each uint64."""
    mixed = numbers + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return mixed


def _kind(value: Any) -> str:
    if isinstance(value, str | pa.Array):
        return _TEXT
    return _TRUTH if np.asarray(value).dtype == np.bool_ else _NUMBER


def _arrow(value: Any) -> Any:
    return pa.scalar(value, pa.string()) if isinstance(value, str) else value
