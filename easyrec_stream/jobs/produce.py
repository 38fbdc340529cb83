"""Loads files into the topic that a config reads."""

import contextlib
import copy
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns import formulas
from easyrec_stream.columns.arrays import null_where, to_bools
from easyrec_stream.config.scope import Scope, topic_names
from easyrec_stream.errors import BadRecordError, ConfigError, DamageError, SourceError
from easyrec_stream.inputs.file_readers.formats import first_file, reader_for
from easyrec_stream.jobs.dead_letters import is_rejects_file
from easyrec_stream.logs import Lines
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.protos.source_pb2 import DatahubServer, KafkaServer
from easyrec_stream.rows.chunk import Damage, as_columns
from easyrec_stream.rows.decode import Decoder
from easyrec_stream.rows.dialects import MessageQuoting
from easyrec_stream.rows.schema import Schema
from easyrec_stream.rows.verdicts import Verdict, Verdicts

log = logging.getLogger(__name__)

_Write: TypeAlias = Callable[[pa.Table], None]
_TOPIC_TYPES = {"INT32": "BIGINT", "INT64": "BIGINT", "FLOAT": "DOUBLE", "BOOL": "BOOLEAN"}
_ROWS_PER_WRITE = 10_000
_BAD_ROWS_SHOWN = 5


class Producer:
    """Writes rows as they are: no defaults, filters or shuffling, and an empty cell is NULL."""

    def __init__(
        self,
        config: EasyRecConfig,
        path: str,
        mode: str = "train",
        separator: str | None = None,
        skip_bad_rows: bool = False,
    ) -> None:
        setting = config.WhichOneof("train_path" if mode == "train" else "eval_path")
        self._server = getattr(config, setting) if setting else None
        if not isinstance(self._server, DatahubServer | KafkaServer):
            raise ConfigError(
                f"The config names no topic to write to. Give it a datahub_{mode}_input or a "
                f"kafka_{mode}_input."
            )
        if len(names := topic_names(self._server)) > 1:
            raise ConfigError(
                f"The config lists several topics. Say which to write to, as with "
                f"--{Scope(config, 'read', mode).source_name}.topic={names[0]}."
            )
        self._separator = config.data_config.separator
        self._quoting = MessageQuoting(config.data_config)
        self._schema = Schema(config, mode)
        self._is_escaped = is_rejects_file(first_file(path, config.data_config))
        if self._is_escaped:
            # `dead-letters` writes standard CSV, whatever dialect the config's files use.
            config = copy.deepcopy(config)
            config.data_config.with_header = True
            config.data_config.csv_quoting = DatasetConfig.DOUBLED
        self._reader = reader_for(config, path, separator)
        own = self._reader.config
        self._decoder = Decoder(Schema(own, mode), own.data_config, repr(path))
        self._delimited = (
            isinstance(self._server, KafkaServer)
            and self._server.value_format == KafkaServer.DELIMITED
        )
        self.topic = "/".join(
            filter(None, [getattr(self._server, "project", ""), self._server.topic])
        )
        self._skip_bad_rows = skip_bad_rows
        #: The rows to write, as `check_rows` last counted them, and those written so far.
        self.total = self.written = 0

    def check_rows(self) -> None:
        """Counts the rows and refuses bad ones. Call it first: a write cannot be undone."""
        total, bad, shown = 0, 0, list[str]()
        for table, problems in self._tables():
            total, bad = total + len(table), bad + len(problems)
            shown = (shown + problems)[:_BAD_ROWS_SHOWN]
        listing = Lines(["", *(f"  {line}" for line in shown + ["..."] * (bad > len(shown)))])
        if bad and not self._skip_bad_rows:
            raise BadRecordError(
                f"{bad:,} of {total + bad:,} rows are bad, so nothing was written. "
                f"Fix them, or leave them out with --skip-bad-rows.{listing}"
            )
        if bad:
            log.warning("Leaving out %s of %s rows:%s", f"{bad:,}", f"{total + bad:,}", listing)
        if not total:
            raise SourceError(f"{self._reader.source!r} has no rows, so nothing was written.")
        self.total = total

    def write(self, shards: int | None = None, rate: float | None = None) -> Iterator[int]:
        """Yields the number of rows written so far. `rate` is in rows a second."""
        step = min(_ROWS_PER_WRITE, max(1, int(rate / 10))) if rate else _ROWS_PER_WRITE
        connect = self._datahub if isinstance(self._server, DatahubServer) else self._kafka
        with connect(shards) as write:
            began = time.monotonic()
            for table, _ in self._tables():
                for start in range(0, len(table), step):
                    if rate:
                        time.sleep(max(0, began + self.written / rate - time.monotonic()))
                    rows = table.slice(start, step)
                    write(rows)
                    self.written += len(rows)
                    yield self.written

    def _tables(self) -> Iterator[tuple[pa.Table, list[str]]]:
        """The valid rows of each chunk, typed, and a message for each bad one."""
        joined = self._schema.joined
        if self._delimited:
            joined = [] if self._quoting.is_on else self._schema.fields
        for shard in self._reader.list_shards():
            for chunk in self._reader.read(shard, 0):
                if chunk.damage:
                    self._skip_damage(chunk.damage)
                    continue
                sequences = np.asarray(chunk.sequences)
                verdicts = Verdicts(len(sequences))
                for row, fault in chunk.faults.items():
                    verdicts.add([row], Verdict(True, fault.reason, fault.field))
                verdicts.add(np.array(list(chunk.filtered), np.int64), Verdict(False, "not data"))
                rows = as_columns(chunk.rows)
                decoded = self._decoder.decode(rows, verdicts)
                for unfit in decoded.unfit:
                    verdicts.add(unfit.rows, unfit.verdict)
                columns = {name: decoded.column(name) for name in decoded.table.column_names}
                for name, missing in decoded.missing.items():
                    columns[name] = null_where(missing, columns[name])
                for name, values in columns.items():
                    if self._is_escaped and values.type == pa.string():
                        columns[name] = formulas.unescaped(values)
                for field in joined:
                    clash = pc.match_substring(_text(columns[field.name]), self._separator)
                    reason = f"holds data_config.separator {self._separator!r}"
                    verdicts.add(to_bools(clash), Verdict(True, reason, field.name))
                problems = [
                    f"{shard.id!r}, {self._reader.unit} {sequences[row]}: "
                    + _explain(verdicts.given[verdicts.codes[row] - 1], rows, row)
                    for row in verdicts.rejected_rows()
                ]
                table = pa.table({field.name: columns[field.name] for field in self._schema.fields})
                yield table.filter(verdicts.codes == 0), problems

    def _skip_damage(self, damage: Damage) -> None:
        if self._reader.config.data_config.on_damaged != DatasetConfig.SKIP:
            raise DamageError(
                f"{damage} Nothing was written. Replace the file with an undamaged copy, or set "
                "data_config.on_damaged: SKIP to skip the damaged rows."
            )
        self._reader.warn_once(damage, f"{damage} Skipping it, because on_damaged is SKIP.")

    def _topic_columns(self, table: pa.Table) -> pa.Table:
        """The topic's columns. Several feature_fields share the joined fields evenly."""
        names, fields = self._schema.feature_columns, self._schema.joined
        if not names:
            return table
        if len(names) > len(fields):
            raise ConfigError("data_config has more feature_fields than input fields to join.")
        result = table.select([field.name for field in self._schema.plain])
        for name, share in zip(names, np.array_split(range(len(fields)), len(names)), strict=True):
            columns = table.select([fields[place].name for place in share])
            result = result.append_column(name, self._joined(columns))
        return result

    def _rows(self, table: pa.Table) -> pa.Array:
        return self._quoting.joined([_text(column) for column in table.columns])

    def _joined(self, table: pa.Table) -> pa.Array:
        return pc.binary_join_element_wise(*map(_text, table.columns), self._separator)

    @contextlib.contextmanager
    def _datahub(self, shards: int | None) -> Iterator[_Write]:
        from easyrec_stream.inputs.datahub.writer import TopicWriter

        assert isinstance(self._server, DatahubServer)
        columns = self._topic_columns(self._schema.arrow.empty_table()).column_names
        types = {f.name: _TOPIC_TYPES.get(f.type_name, f.type_name) for f in self._schema.plain}
        with TopicWriter(self._server) as writer:
            created = writer.create(
                {name: types.get(name, "STRING") for name in columns}, shards or 1
            )
            self._announce(created, shards)
            if writer.describe().blob:
                self._delimited = True
                self.check_rows()

            def write(table: pa.Table) -> None:
                rows = self._rows(table) if self._delimited else self._topic_columns(table)
                if failures := writer.write(rows):
                    first, self.written = self.written + failures[0].row + 1, writer.written
                    raise SourceError(
                        f"The topic {self.topic} refused {len(failures):,} rows, first row "
                        f"{first:,}: {failures[0].code}: {failures[0].message}"
                    )

            yield write

    @contextlib.contextmanager
    def _kafka(self, shards: int | None) -> Iterator[_Write]:
        from easyrec_stream.inputs.kafka.writer import KafkaWriter

        assert isinstance(self._server, KafkaServer)
        with KafkaWriter(self._server) as writer:
            ids = writer.ensure_topic(shards or 1)
            if shards and shards != len(ids):
                self._announce(False, shards)

            def write(table: pa.Table) -> None:
                rows = table if self._delimited else self._topic_columns(table)
                turns = (self.written + np.arange(len(rows))) % len(ids)
                for turn in np.unique(turns):
                    writer.write(rows.filter(turns == turn), ids[turn], self._quoting)

            yield write

    def _announce(self, created: bool, shards: int | None) -> None:
        if created:
            log.info("Created the topic %s with %d shard(s).", self.topic, shards or 1)
        else:
            kept = " It keeps its shards: --shards is for a new topic." if shards else ""
            log.info("The topic %s exists; the rows are added to it.%s", self.topic, kept)


def _text(column: pa.Array) -> pa.Array:
    return column.cast(pa.string()).fill_null("")


def _explain(verdict: Verdict, rows: pa.Table, row: int) -> str:
    if not verdict.field:
        return verdict.reason
    try:
        value = rows[verdict.field][row].as_py()
    except (ValueError, OverflowError):  # Broken text, or a date that Python has no form for.
        return f"{verdict.field}: {verdict.reason}"
    shown = value.decode(errors="replace") if isinstance(value, bytes) else value
    return f"{verdict.field} {shown!r:.60}: {verdict.reason}"
