"""Replays a snapshot. A shard is a range of its rows in the chosen order."""

import contextlib
import copy
import logging
import math
import tempfile
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Int64s, contiguous
from easyrec_stream.columns.names import folded
from easyrec_stream.config.fields import expressions
from easyrec_stream.errors import ConfigError, DamageError, SourceError
from easyrec_stream.expression import parse
from easyrec_stream.expression.syntax import IsNull, walk
from easyrec_stream.inputs.base import Input
from easyrec_stream.inputs.snapshot import positions, store
from easyrec_stream.inputs.snapshot.row_settings import other_separators, require_same_defaults
from easyrec_stream.inputs.snapshot.sorting import SortedRun, Sorter, merged
from easyrec_stream.inputs.snapshot.splits import Split
from easyrec_stream.positions.position import describe_losses
from easyrec_stream.protos.dataset_pb2 import DatasetConfig, SnapshotConfig
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.rows.chunk import Chunk, Damage, Shard, Start
from easyrec_stream.rows.filters import stable_hash

log = logging.getLogger(__name__)

# Do not change these two: saved positions depend on them.
_DEFAULT_SHARDS = 16
_MIN_SHARD_ROWS = 1024
#: The share of buffer_size_mb for sorting. The other stages hold nothing until the sort is done.
_SORT_SHARE = 0.5
_KEY = "\0key"


class SnapshotInput(Input):
    repeatable = True
    interleave = 1

    def __init__(self, config: EasyRecConfig, *args: Any, **kwargs: Any) -> None:
        config = copy.deepcopy(config)
        data, settings = config.data_config, config.data_config.snapshot
        data.ClearField("feature_fields")
        if settings.HasField("order"):
            data.shuffle = settings.order in (settings.BUFFER_SHUFFLE, settings.GLOBAL_SHUFFLE)
        if settings.order == settings.GLOBAL_SHUFFLE:
            data.shuffle_seed = data.shuffle_seed  # A resumed run must find the same order.
        super().__init__(config, *args, **kwargs)
        self._snapshot = store.Snapshot(self.source)
        applied = self._snapshot.manifest["recipe"].get("filter", ())
        data.filter[:] = [text for text in data.filter if text not in applied]
        for text in expressions(data, self.mode).values():
            _refuse_null_tests(text)
        recipe = self._snapshot.manifest["recipe"]
        require_same_defaults(recipe, config, self.mode)
        self._other_separators = other_separators(recipe, config, self.mode)
        if losses := describe_losses(self._snapshot.manifest["counts"]):
            log.warning("The snapshot lacks rows of its source: %s.", "; ".join(losses))
        wanted = [name for name in self.columns if name not in self.optional_columns]
        wanted += [name for name in self.optional_columns if name in self._snapshot.columns]
        self._names = [self._snapshot.column(name, "data_config.input_fields") for name in wanted]
        self._names = list(dict.fromkeys([*self._names, store.TIME]))
        self._time_is_text = any(
            folded(field.input_name) == store.TIME and field.input_type == DatasetConfig.STRING
            for field in data.input_fields
        )
        self._order = settings.order if self.mode == "train" else SnapshotConfig.RECORDED
        self._sorts = self._order in (SnapshotConfig.GLOBAL_SHUFFLE, SnapshotConfig.SORTED)
        self._sort_field = settings.sort_field and self._snapshot.column(
            settings.sort_field, "data_config.snapshot.sort_field"
        )
        self._split, self._folds = self._selection(settings)
        self._sorted: SortedRun | None = None
        self._sorting = threading.Lock()
        self._released = False

    @property
    def topic(self) -> str:
        data, view = self.config.data_config, "as recorded"
        if self._order == SnapshotConfig.GLOBAL_SHUFFLE:
            view = f"shuffled with seed {data.shuffle_seed}"
        elif self._sorts:
            view = f"sorted by {self._sort_field}"
        if self._split:
            view += f", folds {self._folds} of split {data.snapshot.split}"
        return positions.topic_of(self._snapshot.folder, view)

    def list_shards(self) -> Sequence[Shard]:
        snapshot, split = self._snapshot, self._split
        if self._sorts or self.config.data_config.on_damaged != DatasetConfig.SKIP:
            with self._with_damage_advice():
                snapshot.check_sizes()
        rows = sum(split.sizes[f] for f in self._folds) if split and self._sorts else snapshot.rows
        count = max(len(snapshot.manifest["shards"]), min(_DEFAULT_SHARDS, rows // _MIN_SHARD_ROWS))
        split_id = split.document["sha256"][:8] if split else ""
        return positions.shards_of(snapshot.id, rows, max(1, min(count, rows)), split_id)

    def locate(self, shard: Shard, start: Start) -> int:
        return 0

    def read(self, shard: Shard, sequence: int) -> Iterator[Chunk]:
        rows = positions.rows_of(shard.id)
        start = rows.start + sequence
        if self._sorts:
            tables = _numbered(self._in_order().tables(start, rows.stop), start)
            yield from self._chunks(tables, rows)
            return
        for entry, held in self._snapshot.files(start, rows.stop) if start < rows.stop else ():
            first, stop = max(held.start, start), min(held.stop, rows.stop)
            try:
                self._snapshot.verify(self._snapshot.path(entry["file"]), entry["sha256"])
            except store.DamagedFileError as error:
                lost = stop - first
                if self._split:
                    lost = int(np.isin(self._split.folds(first, lost), self._folds).sum())
                damage = Damage(repr(str(error.path)), error.how, lost)
                yield Chunk(damage=damage, next_sequence=stop - rows.start)
            else:
                yield from self._chunks(self._selected(self._names, first, stop), rows)

    def release(self) -> None:
        self._released = True

    def close(self) -> None:
        super().close()
        if self._sorted:
            self._sorted.file.close()

    def _refuse_other_lists(self, table: pa.Table) -> None:
        for name, separators in self._other_separators.items():
            for separator in separators if name in table.column_names else ():
                if pc.any(pc.match_substring(table[name], separator)).as_py():
                    raise ConfigError(
                        f"The lists in {name!r} were joined with {separator!r} for the snapshot, "
                        "which this config does not split them at. Give its feature that "
                        "separator, or write a new snapshot."
                    )

    def _chunks(self, tables: Iterator[tuple[pa.Table, Int64s]], rows: range) -> Iterator[Chunk]:
        for table, numbers in tables:
            self._refuse_other_lists(table)
            time = table[store.TIME].cast(pa.int64())
            if not self._time_is_text:
                # Milliseconds, as in filters. Any other timestamp is read in microseconds.
                table = table.set_column(table.column_names.index(store.TIME), store.TIME, time)
            yield Chunk(table, numbers - rows.start, None if time.null_count else time.to_numpy())

    def _selected(
        self, names: list[str], start: int, stop: int
    ) -> Iterator[tuple[pa.Table, Int64s]]:
        """The recorded rows of the chosen folds, with their numbers."""
        for table, numbers in _numbered(self._snapshot.tables(names, start, stop), start):
            if self._split:
                kept = np.isin(self._split.folds(int(numbers[0]), len(table)), self._folds)
                table, numbers = table.filter(kept), numbers[kept]
            if len(table):
                yield table, numbers

    @contextlib.contextmanager
    def _with_damage_advice(self) -> Iterator[None]:
        try:
            yield
        except store.DamagedFileError as error:
            # Positions count rows in the sorted order, which would differ without that file.
            order = ", and leave snapshot.order unset" if self._sorts else ""
            raise DamageError(
                f"{error} To continue without its rows, set data_config.on_damaged: SKIP{order}."
            ) from error

    def _in_order(self) -> SortedRun:
        with self._sorting, self._with_damage_advice():
            try:
                self._sorted = self._sorted or self._sort()
            except OSError as error:
                raise SourceError(
                    f"Sorting the snapshot in {tempfile.gettempdir()!r} failed: {error.strerror}. "
                    "Set TMPDIR to a folder with room for twice its uncompressed size."
                ) from error
            return self._sorted

    def _sort(self) -> SortedRun:
        data = self.config.data_config
        memory_bytes = data.buffer_size_mb * 2**20 * _SORT_SHARE
        names = list(dict.fromkeys([*self._names, self._sort_field or store.TIME]))
        with tempfile.TemporaryFile() as file:
            sorter = Sorter(file, _by_key, memory_bytes)
            for table, numbers in self._selected(names, 0, self._snapshot.rows):
                self._check_open()
                if self._sort_field:
                    key = _sortable(contiguous(table[self._sort_field]))
                else:
                    key = pa.array(stable_hash(pa.array(numbers), str(data.shuffle_seed)))
                sorter.add(table.select(self._names).append_column(_KEY, key))
            return merged(sorter.runs(), _by_key, memory_bytes, None, self._check_open)

    def _check_open(self) -> None:
        if self._released:
            raise SourceError("The input was closed while the snapshot was being sorted.")

    def _selection(self, settings: SnapshotConfig) -> tuple[Split | None, list[int]]:
        own, other = set(settings.train_folds), set(settings.eval_folds)
        if not own | other:
            return None, []
        split = Split(self._snapshot, settings.split)
        if (highest := max(own | other)) >= len(split.sizes):
            raise ConfigError(
                f"data_config.snapshot names fold {highest}, but the split {settings.split!r} has "
                f"folds 0 to {len(split.sizes) - 1}."
            )
        if self.mode != "train":
            own, other = other, own
        if not (folds := sorted(own or set(range(len(split.sizes))) - other)):
            raise ConfigError(f"data_config.snapshot leaves no fold for mode {self.mode!r}.")
        return split, folds


def _refuse_null_tests(text: str) -> None:
    if any(isinstance(node, IsNull) for node, _ in walk(parse(text))):
        raise ConfigError(
            f"The expression {text!r} tests for null, but a snapshot's rows have their defaults "
            "filled in. Compare with the default, or filter when writing the snapshot."
        )


def _numbered(tables: Iterator[pa.Table], start: int) -> Iterator[tuple[pa.Table, Int64s]]:
    for table in tables:
        if len(table):
            yield table, np.arange(start, start := start + len(table))


def _by_key(table: pa.Table) -> list[pa.ChunkedArray]:
    return [table[_KEY]]


def _sortable(values: pa.Array) -> pa.Array:
    """NaN compares with nothing, so it goes last as infinity does."""
    if pa.types.is_floating(values.type):
        return pa.array(np.nan_to_num(values.to_numpy(), nan=math.inf, posinf=math.inf))
    return values.cast(pa.int64()).fill_null(0) if pa.types.is_temporal(values.type) else values
