"""Puts parsed entries into a message, collecting every mistake."""

import re
import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from google.protobuf import text_encoding, text_format

from easyrec_stream.config.messages import (
    Field,
    MessageType,
    is_map,
    is_model_block,
    is_repeated,
    join,
)
from easyrec_stream.config.problems import Problem
from easyrec_stream.config.syntax import Entry, Value
from easyrec_stream.errors import ConfigError, suggest
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig


class Binder:
    """Sets each entry that it can, and records the others in `problems` instead of raising."""

    def __init__(self, is_json: bool = False) -> None:
        self.problems: list[Problem] = []
        #: Settings that a later one overrides, as it does in EasyRec.
        self.warnings: list[Problem] = []
        #: The line of each setting, by path.
        self.lines: dict[str, int] = {}
        #: The first line whose setting belongs to an enclosing block, a sign of a missing bracket.
        self.first_misplaced: int | None = None
        self._is_json = is_json

    @staticmethod
    def field(kind: MessageType, name: str) -> Field | None:
        """By its name, or by the camelCase one that JSON may use."""
        in_json = (each for each in kind.fields if each.json_name == name)
        return kind.fields_by_name.get(name) or next(in_json, None)

    def bind(
        self, entries: list[Entry], message: Any, path: str = "", outer: Sequence[MessageType] = ()
    ) -> None:
        kind = message.DESCRIPTOR
        seen: dict[str, Entry] = {}
        for entry in entries:
            field = (
                self.field(kind, entry.name)
                if self._is_json
                else kind.fields_by_name.get(entry.name)
            )
            if field is None:
                problem = unknown_setting(entry.name, kind, path)
                if any(entry.name in each.fields_by_name for each in outer):
                    self.first_misplaced = self.first_misplaced or entry.line
                    problem += " Is a '}' missing above?"
                self._add_problem(problem, entry.line)
                continue
            if self._is_json and is_null(entry.value):
                continue
            if not is_repeated(field):
                group = f"({field.containing_oneof.name})" if field.containing_oneof else field.name
                if earlier := seen.get(group):
                    self.warnings.append(Problem(_clash(earlier, entry, path), line=entry.line))
                seen[group] = entry
            self.add(entry.value, message, field, path, (*outer, kind))

    def add(
        self,
        value: Value,
        message: Any,
        field: Field,
        path: str = "",
        outer: Sequence[MessageType] = (),
    ) -> None:
        """Sets a field, or appends to a repeated one."""
        place = join(path, field.name)
        self._note(place, value)
        if value.kind == "list" and not is_repeated(field):
            self._add_problem(f"{place} takes one value, not a list.", value.line)
            return
        for item in value.items if value.kind == "list" else [value]:
            try:
                self._add_item(item, message, field, path, outer)
            except ConfigError as error:
                self._add_problem(f"{place} {error}", item.line)

    def _add_item(
        self, item: Value, message: Any, field: Field, path: str, outer: Sequence[MessageType]
    ) -> None:
        held = getattr(message, field.name)
        place = join(path, field.name, len(held) if is_repeated(field) else None)
        self._note(place, item)
        if not field.message_type:
            if is_repeated(field):
                held.append(scalar(item, field))
            else:
                setattr(message, field.name, scalar(item, field))
        elif item.kind != "block":
            raise ConfigError("needs a block: { ... }.")
        elif is_map(field) and self._is_json:
            for entry in item.entries:
                key = _string(Value("text", pieces=[entry.name]))
                held[key] = scalar(entry.value, field.message_type.fields_by_name["value"])
        elif is_map(field):
            pair = held.GetEntryClass()()
            self.bind(item.entries, pair, join(path, field.name), outer)
            if pair.DESCRIPTOR.fields_by_name["value"].message_type:
                held[pair.key].CopyFrom(pair.value)
            else:
                held[pair.key] = pair.value
        else:
            child = held.add() if is_repeated(field) else held
            child.SetInParent()
            # An unsupported model's block is kept as text, unless protobuf printed it so already.
            if is_model_block(field) and [entry.name for entry in item.entries] != ["text"]:
                text = _string(Value("text", pieces=[item.source]))
                child.text = f"{child.text}\n{text}" if child.text else text
            else:
                self.bind(item.entries, child, place, outer)

    def _note(self, place: str, value: Value) -> None:
        if value.line:
            self.lines.setdefault(place, value.line)

    def _add_problem(self, text: str, line: int | None) -> None:
        self.problems.append(Problem(text, line=line))


def is_null(value: Value) -> bool:
    return value.kind == "word" and value.pieces == ["null"]


def unknown_setting(name: str, kind: MessageType, path: str) -> str:
    text = f"{path or 'The config'} has no setting {name[:80]!r}."
    if kind.file.package != EasyRecConfig.DESCRIPTOR.file.package:
        return f"{text[:-1]} in the installed EasyRec.{suggest(name, kind.fields_by_name)}"
    blocks = _blocks_by_setting().get(name, [])
    if len(blocks) in (1, 2) and f"{name}s" not in kind.fields_by_name:
        return f"{text} It belongs in {' or '.join(blocks)}."
    return text + suggest(name, kind.fields_by_name)


def scalar(value: Value, field: Field) -> Any:
    """The value as the field's type. The caller puts the setting's name before an error's text."""
    if value.kind in ("block", "list"):
        raise ConfigError(f"takes a plain value, not a {value.kind}.")
    if field.type == field.TYPE_STRING:
        return _string(value)
    text = "".join(value.pieces).strip()
    result = _unquoted(text, field)
    if value.kind == "string":
        raise ConfigError(f"is not text: write {text} without quotes.")
    return result


def _string(value: Value) -> str:
    # Any string may be a secret, so these errors never show the value.
    if value.kind == "word":
        raise ConfigError("is text, and needs quotes.")
    try:
        if value.kind == "text":
            return value.pieces[0].encode().decode()
        return b"".join(map(_unescape, value.pieces)).decode()
    except ValueError:
        raise ConfigError(
            "has an escape or character that is not valid UTF-8 text. Write a backslash as \\\\."
        ) from None


def _unescape(piece: str) -> bytes:
    if "\\" not in piece:
        return piece.encode()
    with warnings.catch_warnings(action="ignore"):  # An unknown escape, such as \d, stays as it is.
        return text_encoding.CUnescape(piece)


def _unquoted(text: str, field: Field) -> Any:
    shown = repr(text[:40])
    if field.enum_type:
        # By name only, as our enum numbers differ from EasyRec's.
        names = field.enum_type.values_by_name
        if text not in names:
            hint = suggest(text, names) or f" Use one of {', '.join(names)}."
            raise ConfigError(f"cannot be {shown}.{hint}")
        return names[text].number
    try:
        if field.type == field.TYPE_BOOL:
            wanted = "true or false"
            return text_format.ParseBool(text)
        if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            wanted = "a number"
            return text_format.ParseFloat(text)
        signed = field.type in (field.TYPE_INT32, field.TYPE_INT64)
        bits = (64 if field.type in (field.TYPE_INT64, field.TYPE_UINT64) else 32) - signed
        wanted = f"a whole number from {-(2**bits) if signed else 0} to {2**bits - 1}"
        return text_format.ParseInteger(re.sub(r"\.0+$", "", text), signed, bits > 32)
    except ValueError:
        raise ConfigError(f"needs {wanted}, not {shown}.") from None


def _clash(first: Entry, second: Entry, path: str) -> str:
    there = f" (line {first.line})" if first.line else ""
    if first.name == second.name:
        outcome = "The two are merged" if second.value.kind == "block" else "The last value is used"
        return f"{join(path, second.name)} is set twice{there}. {outcome}."
    return f"{join(path, second.name)} replaces {first.name}{there}, which has no effect."


@cache
def _blocks_by_setting() -> dict[str, list[str]]:
    """The blocks that have a setting of each name."""

    def walk(kind: MessageType, path: str) -> Iterator[tuple[str, str]]:
        for field in kind.fields:
            yield field.name, path or "the top level"
            if field.message_type and not is_map(field) and not is_model_block(field):
                yield from walk(field.message_type, join(path, field.name))

    blocks: dict[str, list[str]] = {}
    for name, path in walk(EasyRecConfig.DESCRIPTOR, ""):
        blocks.setdefault(name, []).append(path)
    return blocks
