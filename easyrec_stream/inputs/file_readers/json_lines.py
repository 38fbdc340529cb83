"""Reads files with a JSON object on each line."""

import copy
import re
from collections.abc import Callable, Iterator, Set
from functools import cache, cached_property

import numpy as np
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import where
from easyrec_stream.inputs.file_readers.lines import LineInput
from easyrec_stream.inputs.files.csv_records import HOLE, Dialect, Merged, Records
from easyrec_stream.inputs.files.json_layout import LINES, parse_object, refuse_other_forms
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.text import TextFile
from easyrec_stream.rows.chunk import Chunk
from easyrec_stream.rows.dialects import ENCODING_ADVICE
from easyrec_stream.rows.json_rows import JsonRows

_JOINED = r"\}[\s,]*\{"


class JSONLinesInput(LineInput):
    #: Parsed by Python, text takes some twenty times its size.
    chunk_bytes = 1 << 19

    def read_part(self, part: FilePart, sequence: int) -> Iterator[Chunk]:
        file = TextFile(part.path, self.config.data_config)
        if not part.start and not sequence:
            fields = self._schema.fields
            refuse_other_forms(file, any(not f.is_list and "." not in f.name for f in fields))
        parse = self._parsers(frozenset(self.partitions(part.path)))
        for run in self.runs(part, sequence, file.records(part, LINES, file.start, 1), LINES):
            if isinstance(run, Chunk):
                yield run
                continue
            filled = np.flatnonzero(~LINES.are_blank(run))
            if len(filled):
                table, faults = parse(run.array().take(filled).to_pylist())
                for row, fault in faults.items():
                    if fault.reason == "invalid UTF-8":
                        at = part.place("line", int(run.lines[filled[row]]))
                        self.warn_once(ENCODING_ADVICE, f"{at} is not UTF-8: {ENCODING_ADVICE}.")
                yield Chunk(table, run.lines[filled], faults=faults)

    def merged_rows(self, records: Records, dialect: Dialect) -> Iterator[Merged]:
        suspects = pc.match_substring_regex(records.array(), rf"\x00|{_JOINED}")
        for place in where(suspects).tolist():
            line = records.record(place)
            joint = re.search(_JOINED.encode(), line)
            if HOLE in line:
                yield Merged(place, "there are zero bytes in place of rows")
            elif joint and parse_object(line[: joint.start() + 1]) is not None:
                yield Merged(place, "several objects share one line")

    @cached_property
    def _parsers(self) -> Callable[[Set[str]], JsonRows]:
        """Files share a parser, so that it learns their types once and warns once."""

        def parser(partitions: Set[str]) -> JsonRows:
            schema = copy.copy(self._schema)
            schema.optional_columns = {*self.optional_columns, *partitions}
            return JsonRows(schema, self.topic, self.renames)

        return cache(parser)
