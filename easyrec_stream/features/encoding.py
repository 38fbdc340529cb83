"""Encodes rows as embedding rows and numbers, without any framework.

The ops in `tf.features` define the result, and tests check that the two agree.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from easyrec_stream.columns.arrays import Bools, Int64s, concatenated, one_batch
from easyrec_stream.columns.compiled import core
from easyrec_stream.errors import BadRecordError, ConfigError
from easyrec_stream.features import cells, settings
from easyrec_stream.features.feature import Feature
from easyrec_stream.features.formula import evaluate_table
from easyrec_stream.features.id_layout import (
    COUNT,
    FLOATS,
    OFFSETS,
    STEPS,
    VALUES,
    EncodedIds,
    Floats,
    IdFeatures,
    IdLayout,
)
from easyrec_stream.features.kinds import resolve_features
from easyrec_stream.features.numpy_equivalents import numpy_equivalent
from easyrec_stream.features.parts import Part, feature_part, label_part, numbers_part
from easyrec_stream.features.sampler import item_config, sampler_settings
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig

#: In a reference to an encoded row, this many bits say where it starts, as in columns/c/lay_out.c.
_START_BITS = 40


class RowReferences(NamedTuple):
    """Encoded rows in any order, which stay in the chunks in which they were encoded."""

    chunks: tuple[npt.NDArray[np.uint8], ...]
    rows: Int64s

    @classmethod
    def of(cls, encoded: Sequence[tuple[pa.Array, Int64s | None]]) -> "RowReferences":
        """From results of `Encoding.encode_rows`, each with the rows to take or None for all."""
        chunks, rows = [], []
        for number, (array, places) in enumerate(encoded):
            starts = np.frombuffer(array.buffers()[1], np.int64, len(array), 8 * array.offset)
            rows.append((starts if places is None else starts[places]) + (number << _START_BITS))
            chunks.append(np.frombuffer(array.buffers()[2], np.uint8))
        return cls(tuple(chunks), concatenated(rows, np.int64))

    def at(self, rows: Int64s | slice) -> "RowReferences":
        return RowReferences(self.chunks, self.rows[rows])


class Encoding:
    """A config's features, labels and sample weight as arrays. Any thread may call `encode`.

    A feature or label that needs a user's function is an error. With `partial`, it is left out
    instead, and listed in `refused`.
    """

    def __init__(self, config: EasyRecConfig, mode: str = "train", partial: bool = False) -> None:
        data = config.data_config
        features = resolve_features(config)
        self.refused: dict[str, str] = dict(_refusals(config, features, mode))
        if self.refused and not partial:
            raise ConfigError(
                f"Encoded batches cannot run a user's function: {'; '.join(self.refused.values())}."
                " Compute the values before they reach the source, or read with dataset()."
            )
        places: dict[str, int] = {}

        def place(name: str) -> int:
            return places.setdefault(name, len(places))

        parts: dict[str, Part] = {}
        self._formulas = []
        for feature in features:
            if feature.formula:
                self._formulas.append((feature.name, feature.formula, feature.input_names))
                parts[feature.name] = numbers_part()
            elif (feature.is_categorical or feature.is_dense) and not _needs_user_function(feature):
                parts[feature.name] = feature_part(feature, place)
        self._labels: dict[str, Part] = {}
        self._weight: list[Part] = []
        if mode != "predict":
            self._labels = {
                label.field.input_name: label_part(label, place(label.field.input_name))
                for label in settings.labels(data)
                if _is_built_in(label)
            }
        self._computes_weight = mode != "predict" and settings.computes_weight(data)
        if weight := settings.weight_column(data, mode):
            self._weight = [
                numbers_part() if self._computes_weight else numbers_part(place(weight))
            ]
        #: The fields whose columns `finish_rows` needs.
        self.formula_fields = {name for *_, names in self._formulas for name in names}
        types = settings.column_types(data)
        self._schema = pa.schema((name, settings.ARROW_TYPES[types[name]]) for name in places)
        self._columns = list(places)
        self._ids = {name: part for name, part in parts.items() if part.has_ids}
        self._id_features = IdFeatures.of(self._ids)
        dense = {name: part for name, part in parts.items() if not part.has_ids}
        #: The number of rows in the embedding table, for each feature in `ids`.
        self.table_sizes = {name: part.size for name, part in self._ids.items()}
        #: The count of numbers in a row, for each feature in `dense`.
        self.widths = {name: part.row_width for name, part in dense.items()}
        #: The count of numbers in a row, for each label.
        self.label_widths = {name: part.width for name, part in self._labels.items()}
        self._parts = (*self._ids.values(), *dense.values(), *self._labels.values(), *self._weight)
        self._slots = core.slots(self._parts)
        self._names = [*self._ids, *dense, *self._labels, weight]
        sampler = sampler_settings(config, mode)
        self._items = sampler and Encoding(item_config(config, sampler), "predict", partial)

    def encode(self, table: pa.Table) -> "EncodedRows":
        """`table` holds the input fields in use, without nulls, as `Batch.table` does."""
        return EncodedRows(self, table, *self.lay_out(self._references(table)))

    def _references(self, table: pa.Table) -> RowReferences:
        return RowReferences.of([(self.encode_rows(table), None)])

    def encode_rows(self, table: pa.Table) -> pa.Array:
        """The first step of `encode`: a binary value for each row, with all its ids and numbers."""
        used = table.select(self._columns)
        if not used.schema.equals(self._schema):
            used = used.cast(self._schema)
        # Without any column, the core would not know how many rows there are.
        batch = one_batch(used) if self._columns else pa.repeat(False, len(table))
        return self.finish_rows(core.encode_rows(self._parts, batch), table)

    def parts_over(self, fields: Sequence[str]) -> tuple[Part, ...]:
        """The parts for a `Converter` whose outputs are these fields."""
        by_name = {name: place for place, name in enumerate(fields)}
        places = [by_name[name] for name in self._columns]
        return tuple(
            part._replace(inputs=tuple((places[at], separator) for at, separator in part.inputs))
            for part in self._parts
        )

    def finish_rows(self, found: Any, table: pa.Table, kept: Bools | None = None) -> pa.Array:
        """Adds formulas and a computed weight to the core's result. Only `kept` rows count."""
        starts, data, malformed = found
        for part, flags in malformed.items():
            rows = np.frombuffer(flags, np.bool_)
            for row in np.flatnonzero(rows if kept is None else rows & kept)[:1]:
                name = self._names[part]
                raise BadRecordError(f"Row {row} of the table is malformed for {name!r}.")
        places = np.frombuffer(starts, np.int64)[:-1]
        numbers = [evaluate_table(formula, names, table) for _, formula, names in self._formulas]
        if self._computes_weight:
            numbers.append(cells.floats(cells.column(table, settings.SAMPLE_WEIGHT)))
        for slot, values in enumerate(numbers):
            with np.errstate(over="ignore"):
                np.frombuffer(data, np.float32)[places // 4 + slot] = values
        buffers = [None, pa.py_buffer(starts), pa.py_buffer(data)]
        return pa.Array.from_buffers(pa.large_binary(), len(places), buffers)

    def lay_out(self, rows: RowReferences) -> tuple[Int64s, Floats, Int64s]:
        """The second step of `encode`: the `integers`, `floats` and `spans` of these rows."""
        buffers = core.lay_out(self._slots, rows.chunks, rows.rows)
        integers, floats, spans = map(np.frombuffer, buffers, (np.int64, np.float32, np.int64))
        return integers, floats, spans.reshape(-1, COUNT + 1)

    def _add_items(self, rows: "EncodedRows", items: pa.Table) -> None:
        """Takes the features of a sampler's fields from `items`, which is longer than `rows`."""
        if not self._items:
            raise ConfigError("The batch has negatives, but this Encoding's config has no sampler.")
        added = self._items.encode(items)
        shifts = np.zeros(COUNT + 1, np.int64)
        shifts[[OFFSETS, VALUES, STEPS]], shifts[FLOATS] = len(rows.integers), len(rows.floats)
        names = [*self._items.table_sizes, *self._items.widths]
        rows.spans[[self._names.index(name) for name in names]] = added.spans + shifts
        rows.integers = _joined(rows.integers, added.integers)
        rows.floats = _joined(rows.floats, added.floats)
        rows.item_rows = len(items)


class EncodedRows:
    """Every array is an aligned, contiguous view of `integers` or `floats`."""

    def __init__(
        self, encoding: Encoding, source: Any, integers: Int64s, floats: Floats, spans: Int64s
    ) -> None:
        """`source` is the table or the `Batch` that was encoded."""
        self.encoding = encoding
        self.integers = integers
        self.floats = floats
        #: Where each part is in the two buffers: the ids, dense features, labels and weight.
        self.spans = spans
        #: With negatives, the row count of the features that read a sampler's `attr_fields`.
        self.item_rows: int | None = None
        self._source = source

    @property
    def table(self) -> pa.Table:
        """The rows before encoding."""
        return self._source if isinstance(self._source, pa.Table) else self._source.table

    def __len__(self) -> int:
        return len(self._source)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self)} rows>"

    @property
    def ids(self) -> dict[str, EncodedIds]:
        return self.id_layout.by_feature()

    @cached_property
    def id_layout(self) -> IdLayout:
        features, items = self.encoding._id_features, self.encoding._items
        row_counts = [len(self)] * len(features.places)
        if items and self.item_rows:
            for name in items.table_sizes:
                row_counts[features.places[name]] = self.item_rows
        return IdLayout(features, row_counts, self.integers, self.floats, self.spans)

    @cached_property
    def dense(self) -> dict[str, Floats]:
        spans = self.spans[len(self.encoding.table_sizes) :, FLOATS:].tolist()
        return {
            name: self.floats[start : start + count].reshape(-1, width)
            for (name, width), (start, count) in zip(
                self.encoding.widths.items(), spans, strict=False
            )
        }

    @cached_property
    def labels(self) -> dict[str, Floats]:
        encoding = self.encoding
        parts = enumerate(encoding._labels.items(), len(encoding._ids) + len(encoding.widths))
        return {
            name: self._numbers(index).reshape((-1, part.width) if part.width > 1 else -1)
            for index, (name, part) in parts
        }

    @property
    def weight(self) -> Floats | None:
        return self._numbers(-1) if self.encoding._weight else None

    def _numbers(self, index: int) -> Floats:
        start, count = self.spans[index, FLOATS:].tolist()
        return self.floats[start : start + count]


class EncodedBatch(EncodedRows):
    """A `Batch`, encoded."""

    def __init__(self, encoding: Encoding, batch: Any) -> None:
        rows = batch.references(encoding) or encoding._references(batch.table)
        super().__init__(encoding, batch, *encoding.lay_out(rows))
        if (items := batch.items) is not None:
            encoding._add_items(self, items)
        self.hard_neg_indices: Int64s | None = batch.hard_neg_indices
        #: Covers all that this worker has handed over, up to and including this batch.
        self.offset: str = batch.offset
        self.origins = batch.origins


def _joined(first: npt.NDArray[Any], second: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Both are padded to the core's alignment, which is also that of Arrow's buffers."""
    buffer = pa.allocate_buffer(first.nbytes + second.nbytes)
    return np.concatenate([first, second], out=np.frombuffer(buffer, first.dtype))


def _needs_user_function(feature: Feature) -> bool:
    path = feature.config.normalizer_fn
    return feature.is_raw and bool(path) and not numpy_equivalent(path)


def _is_built_in(label: settings.LabelSpec) -> bool:
    field = label.field
    if field.user_define_fn_path or field.HasField("user_define_fn_res_type"):
        return False
    return not field.user_define_fn or bool(numpy_equivalent(field.user_define_fn))


def _refusals(
    config: EasyRecConfig, features: list[Feature], mode: str
) -> Iterator[tuple[str, str]]:
    for feature in filter(_needs_user_function, features):
        name = feature.name
        yield name, f"feature {name!r} has normalizer_fn {feature.config.normalizer_fn!r}"
    if mode == "predict":
        return
    for label in settings.labels(config.data_config):
        if not _is_built_in(label):
            name = label.field.input_name
            yield name, f"label {name!r} has user_define_fn {label.field.user_define_fn!r}"
    for extra in config.data_config.extra_label_func:
        yield extra.label_name, f"label {extra.label_name!r} has label_func {extra.label_func!r}"
