"""The tree of a parsed expression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

Value: TypeAlias = bool | int | float | str


@dataclass(frozen=True)
class Literal:
    value: Value


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Unary:
    op: str
    operand: "Node"


@dataclass(frozen=True)
class Binary:
    op: str
    left: "Node"
    right: "Node"


@dataclass(frozen=True)
class In:
    operand: "Node"
    values: tuple[Value, ...]


@dataclass(frozen=True)
class IsNull:
    operand: "Node"


@dataclass(frozen=True)
class Call:
    name: str
    arguments: tuple["Node", ...]


Node: TypeAlias = Literal | Name | Unary | Binary | In | IsNull | Call


def walk(node: Node) -> Iterator[tuple[Node, int]]:
    """Each node with its depth. It does not recurse, so it can measure a tree that is too deep."""
    stack = [(node, 1)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        if isinstance(node, Binary):
            stack += [(node.left, depth + 1), (node.right, depth + 1)]
        elif isinstance(node, Unary | In | IsNull):
            stack.append((node.operand, depth + 1))
        elif isinstance(node, Call):
            stack += [(argument, depth + 1) for argument in node.arguments]


def names(node: Node) -> set[str]:
    return {part.name for part, _ in walk(node) if isinstance(part, Name)}
