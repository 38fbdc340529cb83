"""Reads TFRecord files of tf.train.Example. A record's sequence is its number within its shard."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from easyrec_stream.columns.names import find_columns
from easyrec_stream.inputs.file_readers.base import FileInput
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.files.columns import renamed
from easyrec_stream.inputs.files.examples import Examples
from easyrec_stream.inputs.files.parts import FilePart
from easyrec_stream.inputs.files.tfrecord_frames import compression, record_at, record_runs
from easyrec_stream.rows.absent import AbsentFields
from easyrec_stream.rows.chunk import Chunk, Damage, Fault, add_fault
from easyrec_stream.storage.tfrecord import CHECKSUM, masked_crc


class TFRecordInput(FileInput):
    def can_split(self, path: str) -> bool:
        return compression(path) is None

    def read_part(self, part: FilePart, sequence: int) -> Iterator[Chunk]:
        if codec := compression(part.path):
            blocks = content.blocks(part.path, 0, codec)
        else:
            start, stop = (record_at(part.path, byte) for byte in (part.start, part.stop))
            blocks = content.between(content.blocks(part.path, start), 0, stop - start)
        following = 0
        limit = content.RecordLimit(part.path, self.config.data_config)
        for run in record_runs(blocks, content.most_rows(len(self.columns)), limit, part.size):
            # Damage takes one sequence, so that a position can pass it.
            first, following = following, following + (1 if isinstance(run, Damage) else len(run))
            if following <= sequence:
                continue
            if isinstance(run, Damage):
                where = part.place("record", first)
                yield Chunk(damage=replace(run, where=where), next_sequence=following)
            else:
                yield self._chunk(part.path, run[max(0, sequence - first) :], following)

    @cached_property
    def _absent(self) -> AbsentFields:
        return AbsentFields(self._schema, self.topic)

    def _chunk(self, path: str, framed: list[bytes], following: int) -> Chunk:
        records = [frame[: -CHECKSUM.size] for frame in framed]
        faults = {
            row: Fault("wrong checksum", record)
            for row, (record, frame) in enumerate(zip(records, framed, strict=True))
            if masked_crc(record) != CHECKSUM.unpack_from(frame, len(record))[0]
        }
        examples = Examples(records, faults, {f.name for f in self._schema.fields if f.is_exact})
        names = renamed(examples.names, self.renames)
        places = find_columns(path, names, self.columns)
        absent, partitions = self._absent, self.partitions(path)
        stored = [name for name in self.columns if name not in partitions]
        absent.mention_similar([name for name in stored if name not in places], names)
        advice = cache(lambda name: absent.advice(name, names))
        required = {name: places.get(name) for name in stored if absent.is_required(name)}
        for row, lacking in examples.lacking(required).items():
            add_fault(faults, row, absent.fault(lacking, records[row], advice(lacking[0])))
        scalars = {name for name in self.numbers if not self._schema.by_name[name].is_list}
        table = examples.table({name: places.get(name) for name in self.columns}, scalars)
        return Chunk(table, np.arange(following - len(records), following), faults=faults)
