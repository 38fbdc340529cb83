"""The envelope that Kafka Connect's JsonConverter writes: `{"schema": ..., "payload": ...}`."""

import base64
import json
import re
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any

import pyarrow as pa

from easyrec_stream.columns.names import folded
from easyrec_stream.inputs.kafka.records import DECIMAL_DIGITS, UNREADABLE, RecordLayout, Row
from easyrec_stream.rows.change_logs import refuse_change_log
from easyrec_stream.rows.chunk import Fault
from easyrec_stream.rows.schema import Schema

_FIRST = re.compile(r'\s*\{\s*"(schema|payload)"\s*:\s*')
_SECOND = re.compile(r'\s*,\s*"(schema|payload)"\s*:\s*')
#: The types whose JSON does not say what they are. Without any, the payload is plain JSON.
_NEEDS_SCHEMA = re.compile(r'"bytes"|"map"|kafka\.connect\.data\.')
_DECODER = json.JSONDecoder(parse_float=Decimal)
_PLAIN = {
    **dict.fromkeys(["int8", "int16", "int32", "int64"], pa.int64()),
    "float": pa.float32(),
    "double": pa.float64(),
    "boolean": pa.bool_(),
    "string": pa.string(),
    "bytes": pa.binary(),
}
_LOGICAL = "org.apache.kafka.connect.data."
_TIMES = {"Date": pa.date32(), "Time": pa.time32("ms"), "Timestamp": pa.timestamp("ms")}
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, ArithmeticError, RecursionError)


class Envelopes:
    """Takes the payloads out of envelopes. Thread-safe."""

    def __init__(self, schema: Schema, topic: str) -> None:
        self._schema, self._topic = schema, topic
        self._is_wanted = any(folded(n).split(".")[0] == "payload" for n in schema.columns)
        #: The last envelope up to its payload. Most of the next will begin alike.
        self._last: tuple[bytes, RecordLayout | None] | None = None
        self._layout = lru_cache(maxsize=256)(self._layout_of)

    def may_be_in(self, values: list[bytes]) -> bool:
        return not self._is_wanted and any(b'"payload"' in value for value in values)

    def open(self, value: bytes) -> tuple[RecordLayout | None, bytes | None]:
        """Returns the layout, if one is needed, and the payload. Other values stay unchanged."""
        last = self._last
        if last and value.startswith(last[0]) and value.endswith(b"}"):
            layout, payload = last[1], value[len(last[0]) : -1]
        else:
            try:
                layout, payload = self._split(value.decode())
            except _MALFORMED:
                return None, value
        payload = payload.strip()
        if payload.startswith(b'"'):  # A connector that knows only text has put JSON in a string.
            with suppress(ValueError):
                payload = json.loads(payload).encode()
        return layout, None if payload == b"null" else payload

    def row(self, layout: RecordLayout, payload: bytes) -> Row | Fault:
        try:
            record = _DECODER.decode(payload.decode())
            row = layout.row(record, payload)
            cells = list(map(_typed, row.cells, layout.types))
        except _MALFORMED:
            return Fault("does not fit its schema", payload)
        refuse_change_log(record, self._topic)
        return row._replace(cells=cells)

    def _split(self, text: str) -> tuple[RecordLayout | None, bytes]:
        first = _FIRST.match(text)
        end = _DECODER.raw_decode(text, first.end())[1] if first else 0
        second = _SECOND.match(text, end)
        if not (first and second and first[1] != second[1] and text.rstrip().endswith("}")):
            raise ValueError("no envelope")
        parts = {first[1]: text[first.end() : end], second[1]: text[second.end() :].rstrip()[:-1]}
        layout = self._layout(parts["schema"])
        if first[1] == "schema":
            self._last = text[: second.end()].encode(), layout
        return layout, parts["payload"].encode()

    def _layout_of(self, text: str) -> RecordLayout | None:
        node = json.loads(text)
        if node is None or node["type"] != "struct" or not _NEEDS_SCHEMA.search(text):
            return None
        source = f"a Connect schema of {self._topic}"
        return RecordLayout(_arrow_type(node), self._schema, source, absent_is_null=True)


def _arrow_type(node: dict[str, Any]) -> pa.DataType:
    kind, name = node["type"], node.get("name") or ""
    if name == f"{_LOGICAL}Decimal":
        return pa.decimal256(DECIMAL_DIGITS, int(node["parameters"]["scale"]))
    if name.startswith(_LOGICAL) and name.removeprefix(_LOGICAL) in _TIMES:
        return _TIMES[name.removeprefix(_LOGICAL)]
    if kind == "struct":
        return pa.struct((field["field"], _arrow_type(field)) for field in node["fields"])
    if kind == "array":
        return pa.list_(_arrow_type(node["items"]))
    if kind == "map":
        return pa.map_(_arrow_type(node["keys"]), _arrow_type(node["values"]))
    return _PLAIN.get(kind, UNREADABLE)


def _typed(cell: Any, kind: pa.DataType) -> Any:
    """What Arrow needs to make a value of `kind` from its JSON."""
    if isinstance(cell, str):
        if pa.types.is_decimal(kind):
            digits = int.from_bytes(base64.b64decode(cell, validate=True), signed=True)
            return Decimal(f"{digits}e{-kind.scale}")
        if pa.types.is_nested(kind):
            raise TypeError("text in place of a list")
        return base64.b64decode(cell, validate=True) if kind == pa.binary() else cell
    if isinstance(cell, Decimal) and not pa.types.is_decimal(kind):
        if not pa.types.is_floating(kind):
            raise TypeError("a fraction in place of a whole number")
        return float(cell)
    if cell is not None and pa.types.is_map(kind):
        pairs = cell.items() if isinstance(cell, dict) else cell
        return [(_typed(k, kind.key_type), _typed(v, kind.item_type)) for k, v in pairs]
    if isinstance(cell, list):
        return [_typed(item, kind.value_type) for item in cell]
    return cell
