"""Reads delimited text files."""

import codecs
import contextlib
import itertools
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, Int64s, every, none, to_bools, where
from easyrec_stream.columns.typed import split
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.file_readers.lines import LineInput, reject
from easyrec_stream.inputs.files.csv_layout import CSVLayout, CSVSettings, find_layout, first_rows
from easyrec_stream.inputs.files.csv_records import DOUBLED, NONE, Records
from easyrec_stream.inputs.files.json_layout import is_json_lines
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.text import TextFile
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.rows.chunk import Chunk, Fault, UnsplitRows
from easyrec_stream.rows.decode import declared_nulls
from easyrec_stream.rows.dialects import (
    advice_on_rows,
    advice_on_spelling,
    declared_quoting,
    is_utf8,
)


class CSVInput(LineInput):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._layout_lock = threading.Lock()

    def read_part(self, part: FilePart, sequence: int) -> Iterator[Chunk]:
        file = TextFile(part.path, self.config.data_config)
        # The parts of a large file are opened together, and would each find its layout.
        with self._layout_lock if part.stop - part.start < part.size else contextlib.nullcontext():
            layout = self._known_layout(part.path)
        blocks = file.records(part, layout.dialect, layout.start, layout.line)
        to_chunk = self._unsplit_chunk if self._may_stay_unsplit(part.path, layout) else self._chunk
        for run in self.runs(part, sequence, blocks, layout.dialect):
            if isinstance(run, Chunk):
                yield run
            elif np.size((chunk := to_chunk(part.path, run, layout)).sequences):
                yield chunk

    def layout(self, file: TextFile) -> CSVLayout:
        if len(self.columns) > 1 and is_json_lines(file):
            raise ConfigError(
                f"{file.path!r} holds JSON. Set data_config.input_type to JSONLinesInput."
            )
        wanted = replace(self.wanted, partitions=self.partitions(file.path).keys())
        layout = find_layout(file.path, head := file.head(), file.start, wanted)
        self._refuse_other_spelling(file.path, head[layout.start :], layout)
        return layout

    def _refuse_other_spelling(self, path: str, text: bytes, layout: CSVLayout) -> None:
        """Raises if a missing setting would reject too many of the file's first rows."""
        may_hold_commas = b"," in text and (b'"' in text or layout.dialect.separator != ",")
        if not may_hold_commas and is_utf8(text):
            return
        data, rows = self.config.data_config, first_rows(text, layout.dialect)
        found: dict[tuple[str, str], list[tuple[int, bytes]]] = defaultdict(list)
        for end, cells in rows:
            for name, place in layout.places.items() if len(cells) == layout.dialect.width else ():
                if advice := advice_on_spelling(cells[place], name in self.numbers, data):
                    found[name, advice].append((end, cells[place]))
        for (name, advice), unfit in found.items():
            if len(unfit) > data.max_bad_record_ratio * len(rows):
                end, cell = unfit[0]
                line = layout.line + text.count(b"\n", 0, end - 1)
                shown = cell[:60].decode(errors="backslashreplace")
                raise ConfigError(f"{path!r}, line {line}: {name!r} is {shown!r}; {advice}.")

    @cached_property
    def _known_layout(self) -> Callable[[str], CSVLayout]:
        """Caches each file's layout, since finding it costs more than reading a small file."""
        return lru_cache(64)(lambda path: self.layout(TextFile(path, self.config.data_config)))

    @cached_property
    def wanted(self) -> CSVSettings:
        data = self.config.data_config
        if data.decimal_separator not in (".", ","):
            raise ConfigError('data_config.decimal_separator must be "." or ",".')
        with_header = data.with_header if data.HasField("with_header") else None
        # EasyRec's CSVInputEx only splits on the separator.
        usual = NONE if data.input_type == DatasetConfig.CSVInputEx else DOUBLED
        return CSVSettings(
            self.columns,
            self.optional_columns,
            with_header,
            data.separator,
            "data_config.separator",
            declared_quoting(data, usual),
            self.renames,
            self.numbers,
        )

    def _may_stay_unsplit(self, path: str, layout: CSVLayout) -> bool:
        """Whether each field is a cell that is read as it is, and a blank line is no record."""
        return (
            layout.dialect.width != 1
            and len(layout.places) == len(self.columns)
            and not (layout.trailing or self.partitions(path))
            and self.config.data_config.decimal_separator == "."
        )

    def _unsplit_chunk(self, path: str, records: Records, layout: CSVLayout) -> Chunk:
        """Leaves the cells to the decoder. Records that may be no row are judged by `_chunk`."""
        nulls, width = declared_nulls(self.config.data_config), layout.dialect.width or 0
        cells = layout.dialect.format._replace(nulls=nulls, width=width)
        rows, lines = UnsplitRows(records.array(), cells, layout.places), records.lines
        if records.is_regular and not layout.header:
            return Chunk(rows, lines)
        unusual = _unusual_records(rows.records, layout, self.row_schema.labels)
        if none(unusual):
            return Chunk(rows, lines)
        judged = self._chunk(path, records.take(np.flatnonzero(unusual)), layout)
        if not every(filled := ~unusual | np.isin(lines, judged.sequences)):
            rows, lines = replace(rows, records=rows.records.filter(filled)), lines[filled]
        places = lines.searchsorted(np.asarray(judged.sequences)).tolist()
        faults = {places[row]: fault for row, fault in judged.faults.items()}
        filtered = {places[row]: rule for row, rule in judged.filtered.items()}
        return Chunk(rows, lines, faults=faults, filtered=filtered)

    def _chunk(self, path: str, records: Records, layout: CSVLayout) -> Chunk:
        places = [*layout.places.values(), *layout.trailing]
        arrays, lines, faults = layout.dialect.split(records, places)
        if faults and b'"' in records.text and not self.config.data_config.HasField("csv_quoting"):
            _name_other_quoting(faults, layout)
        columns = dict(zip(layout.places, arrays, strict=False))
        for trailing in arrays[len(columns) :]:
            reject(faults, to_bools(trailing.is_valid()), "wrong number of cells", records, lines)
        filtered = _not_data(records, lines, columns, layout) if layout.header else {}
        self.clear_nulls(columns, records)
        if self.config.data_config.decimal_separator == ",":
            for name in self.numbers & set(columns):
                pointed = to_bools(pc.match_substring(columns[name], "."))
                reject(faults, pointed, "point in a decimal-comma number", records, lines, name)
                columns[name] = pc.replace_substring(columns[name], ",", ".")
        for row in filtered:
            faults.pop(row, None)
        chunk = Chunk(pa.table(columns), lines, faults=faults, filtered=filtered)
        if layout.header and len(lines):
            _refuse_other_header(path, chunk, layout)
        return chunk


def _unusual_records(records: pa.Array, layout: CSVLayout, labels: list[str]) -> Bools:
    """Those with the wrong number of cells, and with a header those that may be one or be empty."""
    # One cell tells, and a label's is the least likely to be empty or a title in a real row.
    place = layout.places[labels[0]] if labels else min(layout.places.values())
    typed = split(records, layout.dialect.format, [place] if layout.header else [])
    unusual: Bools = typed.counts != layout.dialect.width
    if layout.header:
        titles = [mark + title for title in layout.header for mark in (b"", codecs.BOM_UTF8)]
        unusual |= to_bools(pc.is_in(typed.columns.column(0), pa.array([None, *titles])))
    return unusual


def _name_other_quoting(faults: dict[int, Fault], layout: CSVLayout) -> None:
    """Adds the setting to the reason of each record that another quoting would read."""
    rows, dialect = list(faults), layout.dialect
    texts = pa.array([fault.content for fault in faults.values()], pa.binary())
    for fixed, advice in advice_on_rows(texts, dialect.format, dialect.width or 0):
        for row in itertools.compress(rows, fixed):
            faults[row] = replace(faults[row], reason=f"{faults[row].reason} ({advice})")


def _not_data(
    records: Records, lines: Int64s, columns: dict[str, pa.Array], layout: CSVLayout
) -> dict[int, str]:
    """The rows to filter: empty rows from spreadsheets, and headers from concatenated files."""
    filtered: dict[int, str] = {}
    if all(column.null_count for column in columns.values()):
        rows = where(reduce(pc.and_, (column.is_null() for column in columns.values())))
        texts = records.array().take(np.searchsorted(records.lines, lines[rows]))
        empty = rows[where(pc.match_substring_regex(texts, layout.dialect.bare))]
        filtered.update(dict.fromkeys(empty.tolist(), "empty row"))
    header = layout.header or []
    same = None
    # Start from the last column, since a concatenated file's byte-order mark is in the first.
    for name, place in sorted(layout.places.items(), key=lambda item: -item[1]):
        titles = pa.array([header[place], codecs.BOM_UTF8 + header[place]])
        named = pc.is_in(columns[name], titles)
        same = named if same is None else pc.and_(same, named)
        if not same.true_count:
            return filtered
    return filtered | dict.fromkeys(where(same).tolist(), "repeated header")


def _refuse_other_header(path: str, chunk: Chunk, layout: CSVLayout) -> None:
    """Raises if files with different column orders were concatenated, which would be misread."""
    assert isinstance(chunk.rows, pa.Table)
    header = [title for title in layout.header or [] if title]
    titles = pa.array([*header, *(codecs.BOM_UTF8 + title for title in header)])
    rows, lines = chunk.rows, np.arange(len(chunk.rows))
    for place in range(rows.num_columns):
        named = where(pc.is_in(rows.column(place), titles))
        if not len(named):
            return
        rows, lines = rows.take(named), lines[named]
    for row, cells in zip(lines.tolist(), rows.to_pylist(), strict=True):
        if row not in chunk.filtered and len(set(cells.values())) == len(cells) > 1:
            raise ConfigError(
                f"{path!r} has its header again with the columns in another order (line "
                f"{np.asarray(chunk.sequences)[row]} of its shard). It seems to be several files "
                "joined together. Read them as separate files."
            )
