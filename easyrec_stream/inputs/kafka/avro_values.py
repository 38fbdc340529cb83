"""Values that are one Avro record in Confluent's framing, each read by its own schema."""

import io
import json
import threading
from collections import defaultdict
from typing import Any, NamedTuple

import fastavro
import pyarrow as pa
from fastavro.schema import SchemaParseException

from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.kafka.formats import TOMBSTONE, Format
from easyrec_stream.inputs.kafka.records import (
    DECIMAL_DIGITS,
    UNREADABLE,
    RecordLayout,
    Row,
    first_chunk,
)
from easyrec_stream.inputs.kafka.registry import HEADER, Registry, schema_id
from easyrec_stream.rows.change_logs import refuse_change_log
from easyrec_stream.rows.chunk import Chunk, Fault
from easyrec_stream.rows.schema import Schema
from easyrec_stream.stream.budget import Budget

_PLAIN = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int64(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "string": pa.string(),
    "enum": pa.string(),
    "bytes": pa.binary(),
    "fixed": pa.binary(),
}
_UNITS = {"millis": "ms", "micros": "us", "nanos": "ns"}
_TIMES = {
    "date": pa.date32(),
    "time-millis": pa.time32("ms"),
    "time-micros": pa.time64("us"),
    **{f"timestamp-{word}": pa.timestamp(unit) for word, unit in _UNITS.items()},
    **{f"local-timestamp-{word}": pa.timestamp(unit) for word, unit in _UNITS.items()},
}
#: A logical type is kept under this key, where fastavro leaves its values as they are stored.
_LOGICAL = "logical"
_BAD_DATA = (EOFError, ValueError, IndexError, ArithmeticError, MemoryError, RecursionError)


class _SchemaVersion(NamedTuple):
    parsed: Any
    layout: RecordLayout


class AvroValues(Format):
    def __init__(self, schema: Schema, topic: str, budget: Budget, registry: Registry) -> None:
        super().__init__(schema, topic, budget)
        self._registry = registry
        self._versions: dict[int, _SchemaVersion] = {}
        self._loading = threading.Lock()

    def __call__(self, values: list[bytes | None]) -> Chunk:
        return first_chunk((self._row(*each) for each in enumerate(values)), self._schema)

    def _row(self, place: int, value: bytes | None) -> Row | Fault | str:
        if value is None:
            return TOMBSTONE
        if (number := schema_id(value)) is None:
            return Fault("no Confluent framing", value)
        if not (version := self._versions.get(number) or self._load(number, place)):
            return Fault("no usable schema", value)
        source = io.BytesIO(value)
        source.seek(HEADER.size)
        try:
            record: Any = fastavro.schemaless_reader(source, version.parsed)
        except _BAD_DATA:
            record = None
        if record is None or source.tell() != len(value):
            return Fault("not valid Avro for its schema", value)
        if not isinstance(record, dict):
            return Fault("not an Avro record", value)
        if "op" in record:
            refuse_change_log(record, self._topic)
        return version.layout.row(record, value)

    def _load(self, number: int, place: int) -> _SchemaVersion | None:
        if not (texts := self._registry.texts(number, "AVRO", place)):
            return None
        with self._loading:
            if number not in self._versions:
                source = f"schema {number} of {self._topic}"
                parsed, record = _parse(texts, source)
                self._versions[number] = _SchemaVersion(
                    parsed, RecordLayout(record, self._schema, source)
                )
        return self._versions[number]


def _parse(texts: list[str], source: str) -> tuple[Any, pa.StructType]:
    named: dict[str, Any] = {}
    try:
        for text in texts:
            parsed = fastavro.parse_schema(json.loads(text, object_hook=_as_stored), named)
        record = _arrow_type(parsed, named, ())
    except (SchemaParseException, ValueError, KeyError, TypeError, AttributeError) as error:
        reason = f"{type(error).__name__}: {error!s:.200}"
        raise ConfigError(f"The {source} is not a valid Avro schema ({reason}).") from None
    if not pa.types.is_struct(record) or not record.num_fields:
        raise ConfigError(f"The {source} is not a record, so its values have no fields.")
    return parsed, record


def _as_stored(node: dict[str, Any]) -> dict[str, Any]:
    node.pop("default", None)  # It is not used, and fastavro refuses some that Java accepts.
    if node.get("logicalType", "decimal") != "decimal":
        node[_LOGICAL] = node.pop("logicalType")
    return node


def _arrow_type(node: Any, named: dict[str, Any], within: tuple[str, ...]) -> pa.DataType:
    if isinstance(node, str):
        return _PLAIN[node] if node in _PLAIN else _arrow_type(named[node], named, within)
    if isinstance(node, list):
        return _union_type([_arrow_type(branch, named, within) for branch in node])
    kind = node["type"]
    if kind in ("record", "error"):
        if node["name"] in within:
            return UNREADABLE
        within = (*within, node["name"])
        return pa.struct((f["name"], _arrow_type(f["type"], named, within)) for f in node["fields"])
    if kind == "array":
        return pa.list_(_arrow_type(node["items"], named, within))
    if kind == "map":
        return pa.map_(pa.string(), _arrow_type(node["values"], named, within))
    if node.get("logicalType") and kind in ("bytes", "fixed"):
        return pa.decimal256(DECIMAL_DIGITS, node.get("scale", 0))
    if kind in ("int", "long") and node.get(_LOGICAL) in _TIMES:
        return _TIMES[node[_LOGICAL]]
    return _arrow_type(kind, named, within)


def _union_type(branches: list[pa.DataType]) -> pa.DataType:
    """The type of a union. One with records has the members of them all."""
    kinds = [kind for kind in dict.fromkeys(branches) if kind != pa.null()]
    if len(kinds) <= 1:
        return kinds[0] if kinds else pa.null()
    if set(kinds) == {pa.int64(), pa.float64()}:
        return pa.float64()
    members = defaultdict(list)
    for record in filter(pa.types.is_struct, kinds):
        for member in record:
            members[member.name].append(member.type)
    if not members:
        return UNREADABLE
    return pa.struct((name, _union_type(types)) for name, types in members.items())
