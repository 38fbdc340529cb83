"""Turns a Python function into a TensorFlow graph."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import tensorflow as tf

T = TypeVar("T")


def trace(function: Any, *signature: Any) -> Any:
    """The concrete function for arguments of `signature`. AutoGraph is off, as it is slow."""
    return tf.function(function, autograph=False).get_concrete_function(*signature)


def graph_nodes(graph: tf.Graph) -> list[Any]:
    """The definitions of a graph's ops, including those of the functions that it calls."""
    definition = graph.as_graph_def()
    nested = [node for function in definition.library.function for node in function.node_def]
    return [*definition.node, *nested]


def op_types(graph: tf.Graph) -> set[str]:
    return {node.op for node in graph_nodes(graph)}


@contextmanager
def setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    """Passes a value to our layers inside a model, whose own code may be a user's."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
