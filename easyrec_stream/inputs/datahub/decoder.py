"""Turns pages into chunks."""

import base64
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import Int64s
from easyrec_stream.errors import ConfigError
from easyrec_stream.inputs.datahub import wire
from easyrec_stream.inputs.datahub.batch_decoder import BatchDecoder
from easyrec_stream.inputs.datahub.batches import SchemaMismatchError, is_batch
from easyrec_stream.inputs.datahub.layout import TopicLayout
from easyrec_stream.inputs.datahub.pages import Page, is_record, read_columns
from easyrec_stream.inputs.datahub.spelling import lost_digit_faults, respell
from easyrec_stream.rows.chunk import Chunk, Fault, add_fault
from easyrec_stream.stream.budget import Budget

_MALFORMED = "malformed record"


@dataclass(frozen=True)
class ShardContext:
    name: str
    budget: Budget
    #: Fetches the schemas again. Called at most once for a run of batches that do not fit them.
    refresh: Callable[[], TopicLayout]


def decode(page: Page, layout: TopicLayout, shard: ShardContext) -> Iterator[Chunk]:
    """Yields the page's rows, and the damage between them.

    If the reader's protocol differs from the writer's, the service may return records as they are
    stored, so any page can hold both batches and plain records.
    """
    if page.protocol != "BATCH":
        yield from _decode_records(page, layout, shard)
        return
    page.records = list(page.records)
    plain = [not data.startswith(wire.MAGIC) and is_record(data) for data in page.records]
    for is_plain, part in _runs(plain):
        yield from (_decode_records if is_plain else _decode_batches)(page[part], layout, shard)


def _runs(flags: list[bool]) -> Iterator[tuple[bool, slice]]:
    start = 0
    for flag, run in itertools.groupby(flags):
        stop = start + len(list(run))
        yield flag, slice(start, stop)
        start = stop


def _decode_records(page: Page, layout: TopicLayout, shard: ShardContext) -> Iterator[Chunk]:
    found, types = zip(*unversioned_columns(layout), strict=True)
    malformed: list[int] = []
    if page.protocol == "JSON":
        first, *texts = _json_columns(page.records, [0, *found], layout.description.blob, malformed)
    else:
        first, *texts = read_columns(page.records, [0, *found], malformed)
    if pc.starts_with(first, wire.MAGIC).true_count:
        values = first.to_pylist()
        stored = [value is not None and is_batch(value) for value in values]
        if any(stored):
            for batches, part in _runs(stored):
                if batches:
                    yield from _decode_batches(replace(page, records=values)[part], layout, shard)
                else:
                    yield from _decode_records(page[part], layout, shard)
            return
    columns = [
        respell(text, kind, column.input_type)
        for text, kind, column in zip(texts, types, layout.wanted, strict=True)
    ]
    records = list(page.records) if malformed else []
    faults = {row: Fault(_MALFORMED, _bytes(records[row]) or b"") for row in malformed}
    for text, kind, column in zip(columns, types, layout.wanted, strict=True):
        for row, fault in lost_digit_faults(text, kind, column).items():
            add_fault(faults, row, fault)
    yield _chunk(page, layout, columns, page.sequences, page.times, faults)


def unversioned_columns(layout: TopicLayout) -> list[tuple[int, str]]:
    if layout.unversioned is None:
        raise ConfigError(
            "The topic's schema versions keep the config's columns in different places, and only "
            "the batch protocol tells a record's version. Set protocol to BATCH."
        )
    return layout.unversioned


def _decode_batches(page: Page, layout: TopicLayout, shard: ShardContext) -> Iterator[Chunk]:
    decoder, first, fresh = BatchDecoder(shard.budget), 0, False

    def gathered(end: int) -> Chunk:
        nonlocal decoder
        done, decoder = decoder, BatchDecoder(shard.budget)
        sequences = np.repeat(page.sequences[first:end], done.row_counts)
        times = np.repeat(page.times[first:end], done.row_counts)
        return _chunk(page, layout, done.columns(layout), sequences, times, done.faults)

    for end, data in enumerate(page.records, 1):
        try:
            damage = decoder.add(data, layout, fresh)
        except SchemaMismatchError:
            layout, fresh = shard.refresh(), True
            damage = decoder.add(data, layout, fresh)
        sequence = int(page.sequences[end - 1])
        if damage:
            if decoder.row_counts:
                yield gathered(end - 1)
            where = f"The batch at sequence {sequence} of {shard.name}"
            yield Chunk(damage=replace(damage, where=where), next_sequence=sequence + 1)
            first = end
        elif end == len(page) or (decoder.full and page.sequences[end] != sequence):
            yield gathered(end)
            first = end


def _chunk(
    page: Page,
    layout: TopicLayout,
    columns: list[pa.Array],
    sequences: Int64s,
    times: Int64s,
    faults: Mapping[int, Fault],
) -> Chunk:
    if layout.description.blob:
        rows = columns[0].fill_null(b"") if columns[0].null_count else columns[0]
    else:
        rows = pa.Table.from_arrays(columns, [column.name for column in layout.wanted])
    if page.latest_sequence is None or page.latest_sequence < sequences[-1]:
        return Chunk(rows, sequences, times, faults=faults)
    end = page.latest_sequence + 1
    return Chunk(rows, sequences, times, faults=faults, end_sequence=end, end_time=page.latest_time)


def _json_columns(
    records: Iterable[Any], found: Sequence[int], blob: bool, malformed: list[int]
) -> list[pa.Array]:
    rows: list[list[Any]] = []
    for record in records:
        try:
            if not blob and isinstance(record, list):
                rows.append(record)
                continue
            content = base64.b64decode(record or "", validate=True)
            if not blob and not is_batch(content):
                raise ValueError
            rows.append([content])
        except (TypeError, ValueError):
            malformed.append(len(rows))
            rows.append([])
    return [_binary([row[place] if place < len(row) else None for row in rows]) for place in found]


def _binary(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values, pa.binary())
    except (pa.ArrowException, UnicodeError):
        return pa.array(map(_bytes, values), pa.binary())


def _bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    text = value if isinstance(value, str) else json.dumps(value)
    # Either way, half a surrogate pair comes out as invalid UTF-8, which the base class rejects.
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeError:
        return text.encode(errors="surrogatepass")
