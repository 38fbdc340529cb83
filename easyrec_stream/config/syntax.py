"""Splits protobuf text format, or JSON, into named entries that know their lines.

This parser is our own because protobuf's stops at the first mistake, quotes the line with any
secret on it, and cannot keep a block whose fields it does not know. Its errors quote no text.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from google.protobuf import text_encoding

from easyrec_stream.config.problems import Problem

MAX_DEPTH = 64

_TOKEN = re.compile(
    r"""(?P<skip>(?:\s+|\#[^\n]*)++)
    |(?P<string>"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')
    |(?P<word>[0-9A-Za-z_.+-]+)
    |(?P<mark>[{}<>\[\]:,;])
    |(?P<stray>[^\n]+)""",
    re.VERBOSE,
)
_CLOSERS = {"{": "}", "<": ">"}
_STRAYS = {
    "\"'": "This quote is not closed on its line.",
    "“”‘’„«»「」＂＇": "Curly quotes are not allowed. Use straight ones: \" or '.",
    "：，；｛｝［］＃": "Full-width punctuation is not allowed. Use ASCII: : , ; { } [ ] #.",
    "=": "Write a setting as name: value, with text in quotes.",
    "/": "Text needs quotes, and a comment starts with #.",
    "\ufeff\u200b\u200c\u200d\u2060": "There is an invisible character here. Type the line again.",
}


@dataclass
class Value:
    #: `string`: quoted pieces; `word`: a number or name; `text`: from JSON or a flag, and taken as
    #: whatever type the field has.
    kind: Literal["string", "word", "text", "block", "list"]
    line: int | None = None
    pieces: list[str] = field(default_factory=list)
    #: A block's entries, and its text between the brackets.
    entries: "list[Entry]" = field(default_factory=list)
    source: str = ""
    items: "list[Value]" = field(default_factory=list)


@dataclass
class Entry:
    name: str
    line: int | None
    value: Value


class _Lexeme(NamedTuple):
    kind: str
    text: str
    line: int
    start: int


class _Stop(Exception):
    pass


def parse(text: str, is_json: bool = False) -> tuple[list[Entry], list[Problem]]:
    """The entries that could be read, and the syntax errors."""
    if is_json:
        try:
            json.loads(text)
        except json.JSONDecodeError as error:
            problem = f"This is not valid JSON: {error.msg} (column {error.colno})."
            return [], [Problem(problem, line=error.lineno)]
        except (RecursionError, ValueError):
            return [], [Problem("The JSON is nested too deeply, or has a number that is too long.")]
    parser = _ConfigParser(text, is_json)
    entries: list[Entry] = []
    if not parser.problems:
        try:
            parser.read_entries(entries, parser.take() if is_json else None, 0)
        except _Stop as stop:
            parser.problems.append(stop.args[0])
    return entries, parser.problems


class _ConfigParser:
    def __init__(self, text: str, is_json: bool) -> None:
        self.problems: list[Problem] = []
        self._text = text
        self._is_json = is_json
        self._tokens: list[_Lexeme] = []
        self._next = 0
        line = 1
        for match in _TOKEN.finditer(text):
            if match.lastgroup == "skip":
                line += match[0].count("\n")
            elif match.lastgroup == "stray":
                self.problems.append(Problem(_stray_character_error(match[0][0]), line=line))
            else:
                self._tokens.append(_Lexeme(str(match.lastgroup), match[0], line, match.start()))
        self._tokens.append(_Lexeme("end", "", self._tokens[-1].line if self._tokens else 1, 0))

    @property
    def _ahead(self) -> _Lexeme:
        return self._tokens[self._next]

    def take(self) -> _Lexeme:
        token = self._ahead
        self._next += token.kind != "end"
        return token

    def _skip(self, *marks: str) -> bool:
        found = self._ahead.text in marks
        self._next += found
        return found

    def read_entries(self, entries: list[Entry], opener: _Lexeme | None, depth: int) -> _Lexeme:
        """Fills `entries` up to the bracket that closes `opener`, and returns that bracket."""
        closer = _CLOSERS[opener.text] if opener else ""
        while (token := self.take()).text != closer:
            if opener and token.kind == "end":
                raise _stop(f"This {opener.text!r} is never closed.", opener)
            if token.text in _CLOSERS.values():
                raise _stop(f"This {token.text!r} has no opening bracket.", token)
            if token.kind != ("string" if self._is_json else "word"):
                raise _stop(
                    "A setting's name should come here, without quotes. "
                    "Text needs quotes, and several values go in [a, b].",
                    token,
                )
            if not self._skip(":") and self._ahead.text not in (*_CLOSERS, "["):
                raise _stop("A name needs ':' or '{' after it, and text needs quotes.", token)
            name = json.loads(token.text) if self._is_json else token.text
            values: list[Value] = []
            try:
                self._read_value(values, depth + 1)
            finally:
                entries += [Entry(name, token.line, value) for value in values]
            self._skip(",", ";")
        return token

    def _read_value(self, values: list[Value], depth: int) -> None:
        token = self.take()
        if depth > MAX_DEPTH:
            raise _stop(f"Blocks are nested more than {MAX_DEPTH} deep.", token)
        if token.text in _CLOSERS:
            values.append(block := Value("block", token.line))
            closer = self.read_entries(block.entries, token, depth)
            inner = self._text[token.start + 1 : closer.start]
            block.source = _as_text_format(block.entries) if self._is_json else inner.strip()
        elif token.text == "[":
            values.append(sequence := Value("list", token.line))
            while not self._skip("]"):
                self._read_value(sequence.items, depth + 1)
                if not self._skip(",") and self._ahead.text != "]":
                    raise _stop("This list needs ',' between values and ']' at its end.", token)
        elif token.kind == "string" and self._is_json:
            values.append(Value("text", token.line, [json.loads(token.text)]))
        elif token.kind == "string":
            values.append(string := Value("string", token.line, [token.text[1:-1]]))
            while self._ahead.kind == "string":
                string.pieces.append(self.take().text[1:-1])
        elif token.kind == "word" and self._ahead.text not in (":", "{"):
            values.append(Value("word", token.line, [token.text]))
        else:
            before = self._tokens[self._next - 2] if token.kind != "end" else token
            raise _stop("A value is missing, or is text without quotes.", before)


def _stop(text: str, token: _Lexeme) -> _Stop:
    return _Stop(Problem(text, line=token.line))


def _stray_character_error(char: str) -> str:
    for chars, text in _STRAYS.items():
        if char in chars:
            return text
    return "There is a character here that is allowed only inside quotes."


def _as_text_format(entries: list[Entry]) -> str:
    def spelt(value: Value) -> str:
        if value.kind == "block":
            return f"{{ {value.source} }}"
        if value.kind == "list":
            return f"[{', '.join(map(spelt, value.items))}]"
        text = value.pieces[0]
        return json.dumps(text, ensure_ascii=False) if value.kind == "text" else text

    return " ".join(f"{entry.name}: {spelt(entry.value)}" for entry in entries)


def quoted(text: str) -> str:
    """`text` as a quoted string in a config."""
    return (
        '"'
        + "".join(
            char
            if char.isprintable() and char not in '"\\'
            else text_encoding.CEscape(char.encode(), False)
            for char in text
        )
        + '"'
    )
