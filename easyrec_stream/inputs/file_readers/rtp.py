"""Reads the text files that feature generation writes. A record's sequence is its line number."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Bools, Int64s, contiguous, take, to_bools, to_numpy
from easyrec_stream.columns.delimited import CellFormat
from easyrec_stream.columns.names import loose
from easyrec_stream.columns.typed import split
from easyrec_stream.columns.values import convert
from easyrec_stream.config.fields import selected_columns
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.file_readers.lines import LineInput, reject
from easyrec_stream.inputs.files.csv_records import NONE, Dialect, Records
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.text import TextFile
from easyrec_stream.rows.absent import AbsentFields
from easyrec_stream.rows.chunk import Chunk, Fault, add_fault

#: Enough lines to tell how many columns a file has, or that a name is not in use.
_HEAD_LINES = 200
#: If a file has this many lines and none fits, the settings are wrong rather than the lines.
_MIN_BAD_LINES = 11

_Cells = dict[str, pa.Array]


class _RTPLines(LineInput):
    """A row on each line, with no header and no quoting."""

    @abstractmethod
    def dialect(self, file: TextFile) -> Dialect: ...

    @abstractmethod
    def parse(self, records: Records, dialect: Dialect) -> tuple[_Cells, Int64s, dict[int, Fault]]:
        """The input fields as bytes (empty ones are null), each row's line, and the faults."""

    def read_part(self, part: FilePart, sequence: int) -> Iterator[Chunk]:
        file = TextFile(part.path, self.config.data_config)
        dialect = self.dialect(file)
        for run in self.runs(part, sequence, file.records(part, dialect, file.start, 1), dialect):
            if isinstance(run, Chunk):
                yield run
            elif not dialect.are_blank(run).all():
                columns, lines, faults = self.parse(run, dialect)
                self.clear_nulls(columns, run)
                yield Chunk(pa.table(columns), lines, faults=faults)


class RTPInput(_RTPLines):
    """`selected_cols` picks the labels and, last, the column that joins all the other fields."""

    def dialect(self, file: TextFile) -> Dialect:
        """Takes the number of columns from most of the first lines whose feature column fits."""
        data, places = self.config.data_config, self._places
        outer, inner = data.rtp_separator.encode(), data.separator.encode()
        head = file.head()[file.start :].split(b"\n")[:_HEAD_LINES]
        lines = [line.split(outer) for line in head if line.strip()]
        wide = [cells for cells in lines if len(cells) > max(places)]
        counts = [cells[places[-1]].count(inner) + 1 for cells in wide]
        widths = Counter(
            len(c) for c, n in zip(wide, counts, strict=True) if n == len(self._features)
        )
        if not widths and len(lines) >= _MIN_BAD_LINES:
            raise ConfigError(
                f"In {file.path!r}, column {places[-1]} splits on data_config.separator "
                f"{data.separator!r} into {counts[0]} values, but {len(self._features)} input "
                "fields are not labels. Check separator, selected_cols, and input_fields or "
                "fg.json."
                if wide
                else f"{file.path!r} splits on data_config.rtp_separator {data.rtp_separator!r} "
                f"into {len(lines[0])} columns, but selected_cols names column {max(places)}, "
                "counting from 0."
            )
        width = max(sorted(widths), key=widths.__getitem__, default=max(places) + 1)
        return Dialect(data.rtp_separator, NONE, width=width)

    def parse(self, records: Records, dialect: Dialect) -> tuple[_Cells, Int64s, dict[int, Fault]]:
        (*labels, joined), lines, faults = dialect.split(records, self._places)
        between = CellFormat(self.config.data_config.separator.encode())
        pieces = split(joined, between, range(len(self._features)))
        reject(faults, pieces.counts < len(self._features), "too few fields", records, lines)
        reject(faults, pieces.counts > len(self._features), "too many fields", records, lines)
        columns = dict(zip(self._schema.labels, labels, strict=False))
        self.clear_nulls(columns, records)
        for name, cells in columns.items() if self.mode != "predict" else ():
            # As in EasyRec, whatever its default_val: fg.json gives every label one.
            numbers, unfit = convert(cells, pa.float64())
            missing = to_bools(numbers.is_null()) & (True if unfit is None else ~unfit)
            reject(faults, missing, "missing label", records, lines, name)
        columns.update(zip(self._features, pieces.columns.columns, strict=True))
        return columns, lines, faults

    @cached_property
    def _places(self) -> list[int]:
        return selected_columns(self.config.data_config, self.mode)

    @cached_property
    def _features(self) -> list[str]:
        return [name for name in self.columns if name not in self._schema.labels]


class RTPInputV2(_RTPLines):
    """A line is pairs of a name and a value, in any order."""

    def dialect(self, file: TextFile) -> Dialect:
        return Dialect("\x02", NONE)

    def parse(self, records: Records, dialect: Dialect) -> tuple[_Cells, Int64s, dict[int, Fault]]:
        filled = ~dialect.are_blank(records)
        text, lines = records.array().filter(filled).cast(pa.binary()), records.lines[filled]
        text = pc.ascii_rtrim(text.view(pa.string()), "\r\n").view(pa.binary())
        count = len(text)

        def any_in_row(rows: Int64s) -> Bools:
            return np.bincount(rows, minlength=count) > 0

        pairs = pc.split_pattern(text, "\x02")
        rows, pairs = to_numpy(pc.list_parent_indices(pairs)), pairs.flatten()
        halves = pc.split_pattern(pairs, "\x03")
        starts, sizes = to_numpy(halves.offsets)[:-1], to_numpy(pc.list_value_length(halves))
        names = take(halves.values, starts)
        places = pc.index_in(names, pa.array(self.columns, pa.binary()))
        known = to_bools(places.is_valid()) & (sizes == 2)
        faults: dict[int, Fault] = {}
        broken = (sizes != 2) & (to_numpy(pc.binary_length(pairs)) > 0)
        reject(faults, any_in_row(rows[broken]), "not a name and a value", records, lines)
        has_return = to_bools(pc.match_substring(text, "\r"))
        reject(faults, has_return, "stray carriage return", records, lines)
        reject(faults, ~any_in_row(rows[known]), "names no input field", records, lines)
        cells = to_numpy(places.fill_null(0)).astype(np.int64)[known] * count + rows[known]
        values = _joined(take(halves.values, starts[known] + 1), cells, len(self.columns) * count)
        columns = {name: values.slice(at * count, count) for at, name in enumerate(self.columns)}
        if count >= _HEAD_LINES or lines[0] == 1:
            self._reject_absent(columns, names, text, faults)
        return columns, lines, faults

    def _reject_absent(
        self, columns: _Cells, names: pa.Array, text: pa.Array, faults: dict[int, Fault]
    ) -> None:
        """Rejects the lines if none of them has a required name. Single lines may omit fields."""
        if all(column.null_count < len(text) for column in columns.values()):
            return
        absent = AbsentFields(self._schema, self.topic)
        present = [name.decode(errors="replace") for name in pc.unique(names).to_pylist()]
        expected = (name for name in self.columns if absent.is_required(name))
        if lacking := [name for name in expected if name not in present]:
            # Unlike in other formats, a name must match exactly.
            alike = [name for name in present if loose(name) == loose(lacking[0])]
            advice = (
                f"The lines have {alike[0]!r}." if alike else absent.advice(lacking[0], present)
            )
            for row, line in enumerate(text.to_pylist()):
                add_fault(faults, row, absent.fault(lacking, line, advice))


def _joined(values: pa.Array, cells: Int64s, size: int) -> pa.Array:
    """For each of `size` cells, the values that belong to it with commas between; or null."""
    ends = np.cumsum(np.bincount(cells, minlength=size))
    ordered = take(values, np.argsort(cells, kind="stable"))
    lists = pa.ListArray.from_arrays(np.concatenate([[0], ends]).astype(np.int32), ordered)
    joined = contiguous(pc.binary_join(lists, pa.scalar(b",")))
    return take(joined, np.arange(size), to_numpy(pc.binary_length(joined)) > 0)
