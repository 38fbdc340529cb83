"""An Expr feature's expression, evaluated by one routine in both NumPy and TensorFlow."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial, reduce
from typing import Any

import numpy as np
import pyarrow as pa

from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.expression import parse
from easyrec_stream.expression.syntax import (
    Binary,
    Call,
    In,
    IsNull,
    Literal,
    Name,
    Node,
    Unary,
    walk,
)
from easyrec_stream.features import cells
from easyrec_stream.protos.feature_pb2 import FeatureConfig

# Functions of the same name and meaning in numpy and tf.math.
_ON_NUMBERS = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "%": "mod",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
    "==": "equal",
    "!=": "not_equal",
}
_ON_BOOLEANS = {"and": "logical_and", "or": "logical_or"}


def parse_formula(feature: FeatureConfig) -> Node:
    if not feature.expression.strip():
        raise ConfigError("ExprFeature needs an expression.")
    formula = parse(feature.expression)
    for node, _ in walk(formula):
        values = node.values if isinstance(node, In) else ()
        if isinstance(node, Literal):
            values = (node.value,)
        if isinstance(node, Call | IsNull) or any(isinstance(value, str) for value in values):
            raise ConfigError(
                f"expression {feature.expression!r} may hold only inputs, numbers and operators; "
                "text, functions and null tests are for filters."
            )
        if isinstance(node, Name) and node.name not in feature.input_names:
            raise ConfigError(
                f"the expression uses {node.name!r}, which is not in its input_names."
                + suggest(node.name, feature.input_names)
            )
    return formula


def evaluate_table(formula: Node, names: Iterable[str], table: pa.Table) -> np.ndarray:
    """The float32 result for each row."""
    inputs = {name: cells.floats(cells.column(table, name), np.float64) for name in names}
    with np.errstate(all="ignore"):
        result = evaluate(formula, inputs, np, partial(np.asarray, dtype=np.float64))
        return np.broadcast_to(result, table.num_rows).astype(np.float32)


def evaluate(
    formula: Node, inputs: Mapping[str, Any], math: Any, to_float64: Callable[[Any], Any]
) -> Any:
    """The float64 or bool result, where `math` is `numpy` or `tf.math`."""

    def number(node: Node) -> Any:
        return to_float64(value(node))

    def truth(node: Node) -> Any:
        return math.not_equal(number(node), to_float64(0.0))

    def value(node: Node) -> Any:
        match node:
            case Name(name):
                return inputs[name]
            case Literal(constant):
                return to_float64(float(constant))
            case Unary("-", operand):
                return math.negative(number(operand))
            case Unary(_, operand):
                return math.logical_not(truth(operand))
            case Binary(op, left, right) if op in _ON_BOOLEANS:
                return getattr(math, _ON_BOOLEANS[op])(truth(left), truth(right))
            case Binary(op, left, right):
                return getattr(math, _ON_NUMBERS[op])(number(left), number(right))
            case In(operand, values):
                tested = number(operand)
                hits = (math.equal(tested, to_float64(float(each))) for each in values)
                return reduce(math.logical_or, hits, math.less(tested, tested))
        raise AssertionError(f"parse_formula let {node} through")

    return value(formula)
