"""Finds a source's format and the names of its columns, without declared input fields."""

import contextlib
import copy
import re
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.names import find_columns, loose, shortened
from easyrec_stream.columns.values import is_list, is_text
from easyrec_stream.config.fields import input_fields
from easyrec_stream.errors import ConfigError, SourceError, suggest
from easyrec_stream.features import cells
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.files import discovery
from easyrec_stream.inputs.files.discovery import FoundColumns, numbered
from easyrec_stream.jobs.init.values import Declared, Values
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.source_pb2 import KafkaServer
from easyrec_stream.rows.chunk import Start, as_columns
from easyrec_stream.rows.dialects import infer_message_width, reads_csv

_MOST_ROWS, _MOST_CELLS = 100_000, 4_000_000
#: How many records, or bytes of them, show the format.
_RECORDS, _MOST_BYTES = 200, 32 << 20
#: What EasyRec's users join all features into one column with.
_JOINING = "\x01\x02\x03"
_ARROW_STARTS = (b"ARROW1", b"\xff\xff\xff\xff")
#: A zero byte and the schema's id.
_CONFLUENT_BYTES = 5
#: The types in a header such as RecBole's `item_id:token`.
_HEADER_TYPES = {
    "token": Declared("id"),
    "string": Declared("text"),
    "float": Declared("number"),
    "token_seq": Declared("id", " "),
    "float_seq": Declared("number", " "),
}
_FIELD_TYPES = {
    DatasetConfig.STRING: Declared("text"),
    DatasetConfig.FLOAT: Declared("number"),
    DatasetConfig.DOUBLE: Declared("number"),
}
#: Typed lists and maps are sampled with separators that no item holds.
_ITEMS, _PAIRS = "\x02", "\x03"


@dataclass
class Source:
    #: The user's config, with the settings that reading takes, and no input fields.
    config: EasyRecConfig
    #: The columns that can be read, by the names that their input fields get.
    columns: dict[str, Declared] = field(default_factory=dict)
    #: Its cells are found by their order, so each needs an input field.
    by_order: bool = False
    is_delimited: bool = False
    #: The other columns, and why they cannot be read.
    unreadable: dict[str, str] = field(default_factory=dict)
    sample_rows: int = _MOST_ROWS

    def find(self, name: str) -> str:
        name, names = _split_type(name)[0], [*self.columns, *self.unreadable]
        if name not in (places := find_columns("the source", names, [name])):
            order = " With no header, they are named by their order." * (names[:1] == ["c1"])
            raise ConfigError(
                f"The source has no column {name!r}.{suggest(name, names)} It has "
                f"{shortened(names)}.{order}"
            )
        if why := self.unreadable.get(found := names[places[name]]):
            raise ConfigError(f"The column {found!r} cannot be used: {why}.")
        return found

    @property
    def may_omit_fields(self) -> bool:
        """Whether each record names its own fields, so that an empty value may be an absent one."""
        kind = DatasetConfig.InputType.Name(self.config.data_config.input_type)
        return not self.is_delimited and not kind.startswith("Parquet")

    def as_text(self, label: str | None = None) -> EasyRecConfig:
        """A config that reads every column as it is written."""
        config = copy.deepcopy(self.config)
        data = config.data_config
        for name, declared in self.columns.items():
            data.input_fields.add(input_name=name, input_type=DatasetConfig.STRING, default_val="")
            if declared.separator == _ITEMS:
                config.feature_configs.add(
                    input_names=[name],
                    feature_type="TagFeature",
                    hash_bucket_size=1,
                    separator=_ITEMS,
                    kv_separator=declared.kv_separator or None,
                )
        for setting in ("label_fields", "filter"):
            data.ClearField(setting)
        data.text_as_written[:] = ["*"]
        if label and data.feature_fields:
            data.label_fields.append(label)  # Or it would be looked for among the joined fields.
        return config

    def values(self, sample: pa.Table, name: str) -> Values:
        """A column that was read `as_text`, with the usual separators if its items allow them."""
        text, declared = cells.column(sample, name), self.columns[name]
        if declared.separator == _ITEMS and not pc.match_substring(text, "|").true_count:
            text, declared = (
                pc.replace_substring(text, _ITEMS, "|"),
                replace(declared, separator="|"),
            )
        if declared.kv_separator and not pc.match_substring(text, ":").true_count:
            text = pc.replace_substring(text, _PAIRS, ":")
            declared = replace(declared, kv_separator=":")
        return Values(name, text, declared)

    def add(self, found: FoundColumns) -> None:
        self.by_order = found.by_order
        titles = list(found.types)
        names = _field_names([_split_type(title)[0] for title in titles])
        for title, name in zip(titles, names, strict=True):
            kind, in_header = found.types[title], _split_type(title)[1]
            if not name.strip():
                self.unreadable["A column"] = "it has no name, like the index that pandas writes"
            elif title in found.partial:
                self.unreadable[name] = "only some of the files have it"
            elif kind == discovery.MIXED:
                self.unreadable[name] = "it is an object in some rows and not in others"
            elif (declared := in_header or _declared(kind)) is None:
                self.unreadable[name] = f"it holds {kind}, which no field can take"
            else:
                varies = len(found.partitions.get(title, ())) > 1
                self.columns[name] = replace(declared, varies=varies)
                if in_header:
                    self.config.data_config.rename_columns.append(f"{title}={name}")
        rows = max(_MOST_CELLS // max(len(self.columns), 1), 1000)
        self.sample_rows = min(rows, found.records or _MOST_ROWS)


def discover(base: EasyRecConfig, label: str, timeout_secs: float) -> Source:
    source, setting = Source(copy.deepcopy(base)), base.WhichOneof("train_path") or ""
    data = source.config.data_config
    given = {
        each.input_name: _FIELD_TYPES.get(each.input_type) if each.HasField("input_type") else None
        for each in input_fields(data)
    }
    data.ClearField("input_fields")
    if setting == "datahub_train_input":
        source.add(_of_datahub(source, label, timeout_secs))
    elif setting == "kafka_train_input":
        source.add(_of_kafka(source, timeout_secs))
        if not (given or source.columns):
            raise ConfigError("init cannot list these messages' fields. Name them in input_fields.")
    elif setting in ("train_input_path", "parquet_train_input"):
        source.add(discovery.file_columns(getattr(base, setting), data, label, _MOST_ROWS))
        source.is_delimited = reads_csv(data)
    else:
        raise ConfigError(
            "init needs datahub_train_input, kafka_train_input or train_input_path in that config."
        )
    if given:
        names = [] if source.by_order else list(source.columns)
        places = find_columns("the source", names, list(given))
        others = (name for at, name in enumerate(names) if at not in places.values())
        source.unreadable |= dict.fromkeys(others, "your input_fields do not list it")
        found = {name: source.columns[names[at]] for name, at in places.items()}
        source.unreadable = {n: why for n, why in source.unreadable.items() if n not in given}
        source.columns = {name: found.get(name, Declared()) for name in given}
        for name, declared in given.items():
            if declared and not source.columns[name].separator:
                source.columns[name] = declared
    return source


def _declared(kind: pa.DataType) -> Declared | None:
    """None for a type that no field can take."""
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _declared(kind.storage_type)
    if types.is_dictionary(kind):
        return _declared(kind.value_type)
    if types.is_map(kind):
        has_weights = types.is_floating(kind.item_type) or types.is_integer(kind.item_type)
        return Declared("id", _ITEMS, _PAIRS) if has_weights else None
    if is_list(kind) and not types.is_nested(items := kind.value_type):
        if types.is_floating(items):
            return Declared("number", _ITEMS)
        return Declared("text" if is_text(items) else "", _ITEMS)
    # A float may still be an id, since pandas makes one of any integer column with a gap.
    return None if types.is_nested(kind) else Declared("text" if is_text(kind) else "")


def _split_type(title: str) -> tuple[str, Declared | None]:
    name, _, kind = title.rpartition(":")
    return (name, _HEADER_TYPES[kind]) if name and kind in _HEADER_TYPES else (title, None)


def _of_datahub(source: Source, label: str, timeout_secs: float) -> FoundColumns:
    from easyrec_stream.inputs.datahub.layout import TopicLayout
    from easyrec_stream.inputs.datahub.service import Service

    data, server = source.config.data_config, copy.deepcopy(source.config.datahub_train_input)
    data.input_type = DatasetConfig.DataHubInput
    server.request_timeout_secs = min(server.request_timeout_secs, timeout_secs)
    with contextlib.closing(Service(server)) as service:
        layout = TopicLayout.fetch(service, [])
    if layout.description.blob:
        return _of_delimited(source, _first_records(source.config, ["c1"], timeout_secs))
    others = list(data.feature_fields) or [n for n in layout.names if loose(n) != loose(label)]
    records = _first_records(source.config, others, timeout_secs) if others else []
    # Each joined column has the same number of cells in nearly every record.
    for separator in [data.separator] if data.HasField("separator") else _JOINING:
        widths = {
            name: _usual(_count(row[name], separator) + 1 for row in records) for name in others
        }
        if joined := list(data.feature_fields) or [name for name in others if widths[name] > 2]:
            data.separator, data.feature_fields[:] = separator, joined
            source.unreadable = {
                name: "with feature_fields, only the label may have a column of its own"
                for name in layout.names
                if name not in joined and loose(name) != loose(label)
            }
            source.is_delimited = True
            labels = {
                name: discovery.UNTYPED for name in layout.names if loose(name) == loose(label)
            }
            return FoundColumns(
                labels | numbered("f", sum(widths[n] for n in joined)), by_order=True
            )
    return FoundColumns(dict.fromkeys(layout.names, discovery.UNTYPED))


def _of_kafka(source: Source, timeout_secs: float) -> FoundColumns:
    server = source.config.kafka_train_input
    source.config.data_config.input_type = DatasetConfig.KafkaInput
    raw = copy.deepcopy(source.config)
    raw.kafka_train_input.value_format = KafkaServer.DELIMITED
    for setting in ("schema_registry", "schema_registry_config", "schema_files"):
        raw.kafka_train_input.ClearField(setting)
    values = _first_records(raw, ["c1"], timeout_secs, _MOST_ROWS)
    if not server.HasField("value_format"):
        if _usual(value.lstrip().startswith(b"{") for value in values):
            server.value_format = KafkaServer.JSON
        elif _usual(value.startswith(_ARROW_STARTS) for value in values):
            server.value_format = KafkaServer.ARROW
        elif _usual(value.startswith(b"\0") for value in values):
            is_json = values[0][_CONFLUENT_BYTES:].startswith(b"{")
            server.value_format = (
                KafkaServer.CONFLUENT_JSON if is_json else KafkaServer.CONFLUENT_AVRO
            )
    if server.value_format == KafkaServer.JSON:
        return discovery.json_columns(values)
    if server.value_format == KafkaServer.CONFLUENT_JSON:
        return discovery.json_columns(value[_CONFLUENT_BYTES:] for value in values)
    if server.value_format == KafkaServer.ARROW:
        return _of_arrow(values[0])
    is_delimited = server.value_format == KafkaServer.DELIMITED
    return _of_delimited(source, values[:_RECORDS]) if is_delimited else FoundColumns()


def _of_arrow(value: bytes) -> FoundColumns:
    try:
        open_ipc = pa.ipc.open_file if value.startswith(_ARROW_STARTS[0]) else pa.ipc.open_stream
        return discovery.schema_columns(open_ipc(value).schema)
    except (pa.ArrowException, OSError) as error:
        raise SourceError(f"The topic's first message is not valid Arrow IPC: {error}") from None


def _of_delimited(source: Source, values: list[bytes]) -> FoundColumns:
    source.is_delimited = True
    width = infer_message_width(source.config.data_config, values)
    return FoundColumns(numbered("c", width), by_order=True)


def _first_records(
    config: EasyRecConfig, names: list[str], timeout_secs: float, count: int = _RECORDS
) -> list[Any]:
    """Straight from the reader, so not split or typed: each is bytes, or a dict of columns."""
    config = Source(config, dict.fromkeys(names, Declared())).as_text()
    config.data_config.ClearField("feature_fields")
    records: list[Any] = []
    deadline, size = time.monotonic() + timeout_secs, 0

    def has_enough() -> bool:
        is_late = bool(records) and time.monotonic() > deadline
        return is_late or len(records) >= count or size > _MOST_BYTES

    with Input.from_config(config) as reader:
        for shard in reader.list_shards():
            start, end = (reader.locate(shard, Start(kind)) for kind in ("earliest", "latest"))
            for chunk in reader.read(shard, start) if start < end else ():
                if chunk.rows is not None:
                    rows = as_columns(chunk.rows)
                    records += filter(None, rows[:count].to_pylist())
                    size += rows.nbytes
                following = chunk.next_sequence or np.max(chunk.sequences, initial=-1) + 1
                if following >= end or has_enough() or time.monotonic() > deadline:
                    break
            if has_enough():
                break
    if not records:
        raise SourceError(f"{reader.topic} has no records to infer a config from.")
    return records


def _count(cell: object, separator: str) -> int:
    text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
    return text.count(separator)


def _usual(values: Iterable[int]) -> int:
    """The value that nine in ten have, or else 0."""
    value, count = (counts := Counter(values)).most_common(1)[0]
    return value if count >= 0.9 * counts.total() else 0


def _field_names(names: Sequence[str]) -> list[str]:
    """Plain names that still match the columns', as `User_ID` does `User ID`."""
    spellings = Counter(map(loose, names))
    plain = (re.sub(r"[^\w.]+", "_", name).strip("_") for name in names)
    return [
        new if new and spellings[loose(old)] == 1 and not old.isidentifier() else old
        for old, new in zip(names, plain, strict=True)
    ]
