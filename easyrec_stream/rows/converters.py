"""Tells the compiled core where each input field is in a raw row, and how to read it."""

from collections.abc import Set
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa

from easyrec_stream.columns.delimited import CellFormat
from easyrec_stream.columns.typed import Converter, IdFormat, NullMarks, Output
from easyrec_stream.config.fields import fields_as_written
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.dialects import reads_csv
from easyrec_stream.rows.schema import Field, Schema


class FieldPlaces(NamedTuple):
    """Where the fields are in a batch of raw rows, whose first column may hold delimited text."""

    #: For each field, its cell in that text or else the batch's column, and whether it is a cell.
    sources: tuple[tuple[int, bool], ...]
    format: CellFormat | None
    are_messages: bool = False

    @classmethod
    def of(
        cls, schema: Schema, joined: list[Field], cells: CellFormat, are_messages: bool = False
    ) -> "FieldPlaces":
        """Joined fields are cells of the first column. Each other field has a column, in order."""
        places = {field.name: (place, True) for place, field in enumerate(joined)}
        plain = [field.name for field in schema.fields if field.name not in places]
        places |= {name: (place, False) for place, name in enumerate(plain, bool(joined))}
        sources = tuple(places[field.name] for field in schema.fields)
        return cls(sources, cells if joined else None, are_messages)


class Converters:
    """Makes a converter for each layout of raw rows, and keeps the recent ones. Thread-safe."""

    def __init__(self, schema: Schema, data: DatasetConfig) -> None:
        self._schema, self._data = schema, data
        self._as_written = fields_as_written(data)
        self.get = lru_cache(32)(self._make)

    def _make(self, places: FieldPlaces, kept: Set[str] | None) -> Converter:
        """Of the text fields, only those in `kept` become columns, unless it is None."""
        outputs = [
            Output(
                field.name,
                field.type,
                source,
                is_cell,
                field.default,
                self._null_marks(field),
                is_kept=kept is None or field.type != pa.string() or field.name in kept,
                ids=self._id_format(field, is_cell, places.are_messages),
            )
            for field, (source, is_cell) in zip(self._schema.fields, places.sources, strict=True)
        ]
        return Converter(outputs, places.format)

    def _null_marks(self, field: Field) -> NullMarks:
        if field.name in self._as_written:
            return NullMarks.NONE
        return NullMarks.ALL if field.is_quantity else NullMarks.HIVE

    def _id_format(self, field: Field, is_cell: bool, is_message: bool) -> IdFormat | None:
        # Without features, the user's own model may take any text for an id.
        holds_ids = field.id_separators is not None or not self._schema.has_features
        if not (holds_ids and field.is_exact and field.type == pa.string()):
            return None
        data = self._data
        # People pad commas and tabs with spaces. Beside a control character, a space is data.
        may_be_padded = data.separator.isprintable() or data.separator == "\t"
        return IdFormat(
            (field.id_separators or "").encode(),
            checks_spaces=may_be_padded and (is_cell or reads_csv(data)),
            checks_quotes=is_message and not data.HasField("csv_quoting"),
        )
