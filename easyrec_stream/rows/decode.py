"""Turns a reader's raw rows into typed columns, and notes the invalid values."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import (
    Bools,
    contiguous,
    every,
    one_batch,
    text_buffers,
    to_bools,
)
from easyrec_stream.columns.delimited import BAD_QUOTES, NOT_UTF8, CellFormat
from easyrec_stream.columns.typed import Typed, split
from easyrec_stream.columns.values import convert, is_readable, is_text_dictionary, readable
from easyrec_stream.errors import ConfigError
from easyrec_stream.features.parts import Part
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.checked import RawRows
from easyrec_stream.rows.chunk import UnsplitRows, as_columns
from easyrec_stream.rows.converters import Converters, FieldPlaces
from easyrec_stream.rows.dialects import MessageQuoting, advice_on_cell, advice_on_rows, reads_csv
from easyrec_stream.rows.schema import Field, Schema
from easyrec_stream.rows.typed_columns import Misread, ShapeError, flattened
from easyrec_stream.rows.verdicts import Verdict, Verdicts

EMPTY_RULE = "empty features"
MINUS_1024_RULE = "second feature is -1024"
_INVALID_UTF8 = "invalid UTF-8"
_MINUS_1024 = pa.scalar(b"-1024")


class Unfit(NamedTuple):
    """Rows in which one field has no usable value."""

    field: str
    rows: Bools | list[int]
    verdict: Verdict


class _Prepared(NamedTuple):
    """Raw rows in types that the core reads."""

    batch: pa.RecordBatch
    places: FieldPlaces
    #: The values that were found to be unusable while they were brought into those types.
    misread: list[Unfit]


class Decoded:
    """The columns of one chunk, with defaults in place of missing and unfit values."""

    def __init__(self, typed: Typed, fields: list[Field], places: Mapping[str, int]) -> None:
        #: It lacks the text fields that were not to be kept.
        self.table = pa.Table.from_batches([typed.columns])
        self.size: int = typed.columns.num_rows
        self.values: pa.RecordBatch = typed.columns
        self.missing = {fields[place].name: rows for place, rows in typed.missing.items()}
        #: Not yet rejected: a filter on other fields may drop these rows first.
        self.unfit: list[Unfit] = []
        for place, rows in typed.unfit.items():
            name = fields[place].name
            self.unfit.append(Unfit(name, rows, Verdict(True, _unfit_reason(fields[place]), name)))
        #: What `table` was made from, if it lacks some fields.
        self.raw: RawRows | None = None
        self.typed, self._places = typed, places

    def is_below(self, name: str, magnitude: float) -> bool:
        """True only if the field holds numbers, all of a smaller magnitude and none of them NaN."""
        return self.typed.largest[self._places[name]] < magnitude

    def column(self, name: str) -> pa.Array:
        """Any field's values. For one that was not kept, the rows are decoded again."""
        if self.raw and name not in self.values.schema.names:
            self.values = self.raw.converter(self.raw.batch).columns
        return self.values[name]


class _ColumnPlan(NamedTuple):
    """How to read tables of one schema."""

    schema: pa.Schema
    #: The table's column numbers for `feature_fields`, and for the fields with their own column.
    joined: list[int]
    plain: list[int | None]
    #: The indexes in `plain` of the columns that need `_prepare`.
    to_prepare: list[int]


class Decoder:
    """Decodes delimited messages and tables into the input fields. Thread-safe."""

    def __init__(self, schema: Schema, data: DatasetConfig, topic: str) -> None:
        self._schema = schema
        self._separator = data.separator
        self._topic = topic
        self._plan: _ColumnPlan | None = None
        self._places = {field.name: place for place, field in enumerate(schema.fields)}
        self._data = data
        cells = CellFormat(data.separator.encode(), nulls=declared_nulls(data))
        self._of_messages = MessageQuoting(data).format._replace(nulls=cells.nulls)
        self._in_messages = FieldPlaces.of(schema, schema.fields, self._of_messages, True)
        self._in_tables = FieldPlaces.of(schema, schema.joined, cells)
        self._converters = Converters(schema, data)
        # Text takes four bytes beside its own.
        self._fixed_row_bytes = sum(
            4 if field.type == pa.string() else field.type.bit_width / 8 for field in schema.fields
        )

    def decode(
        self,
        rows: pa.Table | pa.Array | UnsplitRows,
        verdicts: Verdicts,
        kept: Set[str] | None = None,
        parts: tuple[Part, ...] | None = None,
    ) -> Decoded:
        """With `kept`, a frozen set, other text fields get no column. `parts` encode the rows."""
        schema = self._schema
        batch, places, misread = self._prepared(rows, verdicts)
        typed = self._converters.get(places, kept)(batch, parts)
        if places.are_messages:
            self._check_quotes(batch.column(0), typed, verdicts)
            _check_cells(typed, schema.fields, None, verdicts)
        elif schema.joined:
            _check_cells(typed, schema.joined, schema.feature_columns[0], verdicts)
        decoded = Decoded(typed, schema.fields, self._places)
        decoded.unfit = misread + decoded.unfit
        if typed.columns.num_columns < len(schema.fields):
            row_bytes = self._fixed_row_bytes + typed.text_bytes / max(len(batch), 1)
            decoded.raw = RawRows(self._converters.get(places, None), batch, row_bytes)
        return self._with_advice(decoded, rows)

    def _prepared(self, rows: pa.Table | pa.Array | UnsplitRows, verdicts: Verdicts) -> _Prepared:
        schema = self._schema
        if isinstance(rows, UnsplitRows):
            sources = tuple((rows.places[field.name], True) for field in schema.fields)
            return _Prepared(_batch([rows.records]), FieldPlaces(sources, rows.format), [])
        if not isinstance(rows, pa.Table | pa.RecordBatch):
            text = readable(contiguous(rows), pa.string())
            return _Prepared(_batch([text]), self._in_messages, [])
        plan, misread = self._plan_for(rows.schema), list[Unfit]()
        if not schema.joined and not plan.to_prepare:
            return _Prepared(one_batch(rows.select(plan.plain)), self._in_tables, [])
        columns = [
            pa.nulls(len(rows)) if at is None else contiguous(rows.column(at)) for at in plan.plain
        ]
        for place in plan.to_prepare:
            field = schema.plain[place]
            columns[place], unfit = self._prepare(field, columns[place])
            for flags, reason in unfit:
                misread.append(Unfit(field.name, flags, Verdict(True, reason, field.name)))
        if schema.joined:
            columns.insert(0, self._feature_text(rows, plan, verdicts))
        return _Prepared(_batch(columns), self._in_tables, misread)

    def _with_advice(self, decoded: Decoded, rows: pa.Table | pa.Array | UnsplitRows) -> Decoded:
        """Adds to a reason the setting that would make the field's first invalid cell valid."""
        for place, (name, unfit, verdict) in enumerate(decoded.unfit):
            cell = self._cell_as_written(as_columns(rows.slice(int(np.argmax(unfit)), 1)), name)
            is_number = self._schema.by_name[name].type != pa.string()
            if cell and (advice := advice_on_cell(cell, is_number, self._data)):
                advised = verdict._replace(reason=f"{verdict.reason} ({advice})")
                decoded.unfit[place] = Unfit(name, unfit, advised)
        return decoded

    def _cell_as_written(self, row: pa.Table | pa.Array, name: str) -> bytes | None:
        """The raw text of a cell in a message or a CSV file. None for other formats."""
        if isinstance(row, pa.Array):
            return self._cells(row, [self._places[name]]).column(0)[0].as_py()
        is_there = reads_csv(self._data) and name in row.schema.names
        return row[name][0].as_py() if is_there and row[name].type == pa.binary() else None

    def _plan_for(self, given: pa.Schema) -> _ColumnPlan:
        plan, schema = self._plan, self._schema
        if plan is None or not plan.schema.equals(given):
            found, types = schema.match(given.names, self._topic), given.types
            plain = [found.get(field.name) for field in schema.plain]
            to_prepare = [
                place
                for place, (at, field) in enumerate(zip(plain, schema.plain, strict=True))
                if at is None or _needs_preparing(types[at], field)
            ]
            joined = [found[name] for name in schema.feature_columns]
            plan = self._plan = _ColumnPlan(given, joined, plain, to_prepare)
        return plan

    def _feature_text(self, rows: pa.Table, plan: _ColumnPlan, verdicts: Verdicts) -> pa.Array:
        parts = [readable(contiguous(rows.column(at)), pa.string()) for at in plan.joined]
        # A single column is checked while it is split. Check several first, to name the bad one.
        if len(parts) > 1:
            for place, name in enumerate(self._schema.feature_columns):
                parts[place], invalid = convert(parts[place], pa.string())
                verdicts.add(invalid, Verdict(True, _INVALID_UTF8, name))
        parts = [part.fill_null("") if part.null_count else part for part in parts]
        lengths = sum(np.diff(text_buffers(part)[0]) for part in parts)
        verdicts.add(np.equal(lengths, 0), Verdict(False, EMPTY_RULE))
        text = parts[0] if len(parts) == 1 else pc.binary_join_element_wise(*parts, self._separator)
        if self._data.filter_minus_1024:
            marked = pc.equal(self._cells(text, [1]).column(0), _MINUS_1024)
            verdicts.add(to_bools(marked), Verdict(False, MINUS_1024_RULE))
        return text

    def _cells(self, text: pa.Array, places: list[int]) -> pa.RecordBatch:
        """The raw cells at `places` of delimited rows."""
        return split(text.view(pa.binary()), CellFormat(self._separator.encode()), places).columns

    def _check_quotes(self, text: pa.Array, typed: Typed, verdicts: Verdicts) -> None:
        counts, wanted = typed.counts, len(self._schema.fields)
        if every(counts == wanted):
            return
        verdicts.add(counts == BAD_QUOTES, Verdict(True, "stray quote"))
        if not self._data.HasField("csv_quoting") and not every(counts <= wanted):
            for rows, advice in advice_on_rows(text, self._of_messages, wanted):
                verdicts.add(rows & (counts > wanted), Verdict(True, f"too many fields ({advice})"))

    def _prepare(self, field: Field, column: pa.Array) -> tuple[pa.Array, Misread]:
        """Converts a column for the core, and returns the rows to reject with their reasons."""
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        try:
            values, unfit = flattened(field, column)
            return readable(values, field.type), unfit
        except ShapeError as error:
            raise ConfigError(
                f"Column {field.name!r} of {self._topic} holds {column.type}. {error}"
            ) from None
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ConfigError(
                f"Column {field.name!r} of {self._topic} holds {column.type}, which cannot be "
                f"read as {field.type_name} ({error}). Change its input_type, or write it as text."
            ) from error


def declared_nulls(data: DatasetConfig) -> tuple[bytes, ...]:
    return tuple(value.encode() for value in data.null_values if value)


def _check_cells(typed: Typed, fields: list[Field], name: str | None, verdicts: Verdicts) -> None:
    """Rejects delimited rows that do not have a cell for each field. `name` is their column."""
    counts = typed.counts
    if not every(counts == len(fields)):
        verdicts.add(counts == NOT_UTF8, Verdict(True, _INVALID_UTF8, name))
        verdicts.add(counts < len(fields), Verdict(True, "too few fields"))
        verdicts.add(counts > len(fields), Verdict(True, "too many fields"))


def _needs_preparing(kind: pa.DataType, field: Field) -> bool:
    may_have_lost_digits = pa.types.is_floating(kind) and pa.types.is_integer(field.type)
    return may_have_lost_digits or not (is_readable(kind, field.type) or is_text_dictionary(kind))


def _batch(columns: list[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(columns, [""] * len(columns))


def _unfit_reason(field: Field) -> str:
    return _INVALID_UTF8 if field.type == pa.string() else f"not a valid {field.type_name}"
