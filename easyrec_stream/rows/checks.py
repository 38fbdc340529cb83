"""Decodes a chunk and gives each row its verdict: kept, filtered or rejected."""

import math
from collections import defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools, Int64s, to_numpy
from easyrec_stream.columns.memory import release_free_pages
from easyrec_stream.columns.values import is_list, is_text
from easyrec_stream.config.scope import Scope, topic_names
from easyrec_stream.features import settings
from easyrec_stream.features.checks import Checked, IdCounts, IdLimit, ValueChecks
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.features.negatives import LabelClass, label_classes
from easyrec_stream.features.parts import Part
from easyrec_stream.features.settings import SAMPLE_WEIGHT
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.ambiguous_ids import AmbiguousIds, NumberIds
from easyrec_stream.rows.checked import CheckedRows
from easyrec_stream.rows.chunk import Chunk, Damage, Fault, as_columns
from easyrec_stream.rows.decode import Decoded, Decoder, Unfit
from easyrec_stream.rows.filters import Columns, Filter
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.shard_ids import split_id
from easyrec_stream.rows.verdicts import Verdict, Verdicts
from easyrec_stream.rows.weights import Weigher

#: The memory of a fault's Python objects, not counting its content.
_FAULT_BYTES = 200
#: With this many columns, each stage allocates and frees megabytes of small objects per chunk.
_MANY_COLUMNS = 1000


@dataclass(frozen=True)
class DecodedChunk:
    """A chunk after decoding and checks. Dropped rows still take their place in it."""

    next_sequence: int
    sequences: Int64s = field(default_factory=lambda: np.zeros(0, np.int64))
    times: Int64s | None = None
    rows: CheckedRows | None = None
    #: As in `Verdicts`.
    codes: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))
    verdicts: list[Verdict] = field(default_factory=list)
    #: The reader's chunk, if a row is or may yet be rejected, and this chunk's first row in it.
    raw: Chunk | None = None
    raw_start: int = 0
    #: The rows of each class that may be a label's positives, dropped ones included.
    classes: dict[LabelClass, Bools] = field(default_factory=dict)
    #: Dropped rows and defaults have no ids here.
    id_counts: dict[IdLimit, IdCounts] = field(default_factory=dict)
    #: By id field, the numbers that `Spellings.judge` must still look at, and those that were new.
    number_ids: Mapping[str, NumberIds] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)
    nbytes: int = 0
    #: What a row will count for in the shuffle window.
    bytes_per_row: float = 0
    #: The records before `next_sequence` that were still unread are gone.
    expired: bool = False
    #: The records before `next_sequence` that were still unread cannot be read.
    damage: Damage | None = None
    token: str | None = None
    #: The shard is closed, and has been read to its end.
    closed: bool = False
    #: The last chunk of this pass over the shard.
    last: bool = False

    def __len__(self) -> int:
        return len(self.sequences)

    @property
    def table(self) -> pa.Table:
        assert self.rows is not None
        return self.rows.table()

    def content(self, row: int) -> Any:
        """The content of a rejected row, as the reader gave it."""
        assert self.raw is not None and self.raw.rows is not None
        row += self.raw_start
        if (fault := self.raw.faults.get(row)) and fault.content:
            return fault.content
        rows = as_columns(self.raw.rows.slice(row, 1))
        if isinstance(rows, pa.Table | pa.RecordBatch):
            columns = zip(rows.schema.names, rows.columns, strict=True)
            return {name: _plain(column[0]) for name, column in columns}
        return _plain(rows[0])

    def split(self, row: int) -> tuple["DecodedChunk", "DecodedChunk"]:
        """Cuts before `row`, which must be the first of its record."""
        head = self._slice(0, row)
        return replace(head, next_sequence=int(self.sequences[row])), self._slice(row, len(self))

    def _slice(self, start: int, stop: int) -> "DecodedChunk":
        assert self.rows is not None
        return replace(
            self,
            sequences=self.sequences[start:stop],
            times=None if self.times is None else self.times[start:stop],
            rows=self.rows.slice(start, stop),
            codes=self.codes[start:stop],
            raw_start=self.raw_start + start,
            id_counts={
                limit: IdCounts(ids[start:stop], beyond[start:stop])
                for limit, (ids, beyond) in self.id_counts.items()
            },
            classes={each: rows[start:stop] for each, rows in self.classes.items()},
            nbytes=self.nbytes * stop // len(self) - self.nbytes * start // len(self),
        )


class _EncodingAhead(NamedTuple):
    encoding: Encoding
    parts: tuple[Part, ...]
    #: The columns that the consumer wants at once, or None for all.
    columns: list[str] | None


class Checker:
    """Makes a `DecodedChunk` of a chunk. Thread-safe, so all shards share one."""

    def __init__(self, config: EasyRecConfig, mode: str, schema: Schema, topic: str) -> None:
        self._schema = schema
        self._topics = topic_names(Scope(config, "read", mode).source)
        self._decoder = Decoder(schema, config.data_config, topic)
        data = config.data_config
        rules = [*data.filter, *(data.train_filter if mode == "train" else ())]
        self._filters = [Filter(text, schema.arrow) for text in rules]
        self._weigher = Weigher(data, mode, schema) if schema.computes_weight else None
        self._value_checks = ValueChecks(config, mode)
        self._labels = settings.labels(data) if mode != "predict" else []
        self._ambiguous = AmbiguousIds(schema)
        self._targets = dict.fromkeys(schema.labels, "label")
        if schema.weight:
            self._targets[schema.weight] = "weight"
        if mode == "predict":
            self._targets = {}
        self._checked_fields = self._value_checks.fields.union(
            self._targets,
            self._weigher.fields if self._weigher else (),
            *(each.fields for each in self._filters),
        )
        self._ahead: _EncodingAhead | None = None

    def encode_ahead(self, encoding: Encoding, fields: Set[str] | None) -> None:
        """Encodes later chunks as they are decoded, and passes on only the columns of `fields`."""
        columns = None
        if fields is not None:
            columns = [name for name in self._schema.by_name if name in fields]
            columns += [SAMPLE_WEIGHT] if self._weigher else []
        parts = encoding.parts_over(list(self._schema.by_name))
        self._ahead = _EncodingAhead(encoding, parts, columns)

    def check(
        self,
        chunk: Chunk,
        sequences: Int64s,
        times: Int64s | None,
        next_sequence: int,
        shard: str = "",
    ) -> DecodedChunk:
        verdicts = Verdicts(len(sequences))
        unread = self._add_faults(chunk.faults, verdicts)
        for row, rule in chunk.filtered.items():
            verdicts.add([row], Verdict(False, rule))
        ahead = self._ahead
        parts = ahead.parts if ahead else None
        decoded = self._decoder.decode(chunk.rows, verdicts, self._fields_to_keep(ahead), parts)
        unfit = [*unread, *decoded.unfit]
        topic = "".join(self._topics)
        if len(self._topics) > 1:
            # Draw by the id without the topic, so that adding a topic keeps the same negatives.
            topic, shard = split_id(shard)
        inputs = Columns(decoded.size, decoded.values, decoded.missing, times, topic)
        for rule_filter in self._filters:
            _reject([each for each in unfit if each.field in rule_filter.fields], verdicts)
            verdicts.add(~rule_filter.keeps(inputs), Verdict(False, rule_filter.text))
        _reject(unfit, verdicts)
        number_ids = self._ambiguous.reject(decoded, verdicts)
        for name, role in self._targets.items():
            self._check_target(name, role, decoded, verdicts)
        table = decoded.table
        self._value_checks.require_separators(table)
        checked = self._value_checks.run(table, decoded.is_below)
        for check, failing in checked.failing:
            verdicts.add(failing, Verdict(True, check.reason, check.field))
        if self._weigher:
            table = self._weigher.weigh(table, inputs, shard, sequences, verdicts)
        if len(self._schema.fields) >= _MANY_COLUMNS:
            release_free_pages()
        raw = chunk if number_ids or any(verdict.rejected for verdict in verdicts.given) else None
        rows = CheckedRows(table)
        if ahead:
            encoded = ahead.encoding.finish_rows(decoded.typed.encoded, table, verdicts.codes == 0)
            columns = table.select(ahead.columns) if decoded.raw else table
            rows = CheckedRows(columns, decoded.raw, encoded, ahead.encoding)
        notes_bytes = 20 + 8 * len(checked.id_counts)
        nbytes = rows.data_bytes + notes_bytes * len(sequences) + rows.overhead_bytes
        return DecodedChunk(
            next_sequence,
            sequences,
            times,
            rows,
            verdicts.codes,
            verdicts.given,
            raw,
            id_counts=_kept_ids(checked, decoded, verdicts),
            classes=label_classes(self._labels, table),
            number_ids=number_ids,
            nbytes=nbytes + (raw_bytes(raw) if raw else 0),
            bytes_per_row=rows.window_bytes() / len(sequences) + notes_bytes,
        )

    def _fields_to_keep(self, ahead: _EncodingAhead | None) -> frozenset[str] | None:
        """The fields that must become columns now, or None for all."""
        if not ahead or ahead.columns is None:
            return None
        return self._ambiguous.fields.union(
            self._checked_fields,
            self._value_checks.fields_to_inspect(),
            ahead.encoding.formula_fields,
            ahead.columns,
        )

    def _add_faults(self, faults: Mapping[int, Fault], verdicts: Verdicts) -> list[Unfit]:
        """Rejects the rows that the reader could not parse.

        Faults in single fields are returned instead, since a filter may drop those rows first.
        """
        alike: dict[tuple[Verdict, tuple[str, ...]], list[int]] = defaultdict(list)
        for row, fault in faults.items():
            alike[Verdict(True, fault.reason, fault.field, fault.advice), fault.only_in].append(row)
        unread = []
        for (verdict, names), rows in alike.items():
            if names and all(name in self._schema.by_name for name in names):
                unread += [Unfit(name, rows, verdict) for name in names]
            else:
                verdicts.add(rows, verdict)
        return unread

    def _check_target(self, name: str, role: str, decoded: Decoded, verdicts: Verdicts) -> None:
        field = self._schema.by_name[name]
        if not field.has_default:
            verdicts.add(decoded.missing.get(name), Verdict(True, f"missing {role}", name))
        if field.type in (pa.string(), pa.bool_()):
            return
        values = to_numpy(decoded.values[name])
        if not decoded.is_below(name, math.inf):
            verdicts.add(~np.isfinite(values), Verdict(True, f"{role} is not finite", name))
        if role == "weight":
            verdicts.add(values < 0, Verdict(True, "negative weight", name))


def _kept_ids(checked: Checked, decoded: Decoded, verdicts: Verdicts) -> dict[IdLimit, IdCounts]:
    found = {}
    for limit, counts in checked.id_counts.items():
        missing = decoded.missing.get(limit.field)
        if verdicts.given or missing is not None:
            counted = verdicts.codes == 0 if missing is None else (verdicts.codes == 0) & ~missing
            counts = IdCounts(counts.ids * counted, counts.beyond * counted)
        found[limit] = counts
    return found


def _reject(unfit: list[Unfit], verdicts: Verdicts) -> None:
    for each in unfit:
        verdicts.add(each.rows, each.verdict)


def raw_bytes(chunk: Chunk) -> int:
    faults = sum(len(fault.content) + _FAULT_BYTES for fault in chunk.faults.values())
    return faults + (0 if chunk.rows is None else int(chunk.rows.get_total_buffer_size()))


def _plain(value: pa.Scalar) -> Any:
    """Like `as_py`, but also for values that Python lacks, such as a date in year 10000."""
    try:
        return value.as_py()
    except (ValueError, OverflowError):
        if is_text(value.type):
            return value.as_buffer().to_pybytes()
        if is_list(value.type):
            return [_plain(item) for item in value.values]
        if pa.types.is_dictionary(value.type):
            return _plain(value.value)
        return value.value if pa.types.is_temporal(value.type) else f"<{value.type}>"
