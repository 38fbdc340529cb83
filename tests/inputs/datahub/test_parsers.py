"""Seeded property tests: what is written is read back, and damage is never a crash."""

import operator
import struct
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from easyrec_stream.inputs.datahub import pages, wire
from easyrec_stream.inputs.datahub.batches import open_batch
from easyrec_stream.inputs.datahub.records import Records
from easyrec_stream.inputs.datahub.spelling import respell, spell
from easyrec_stream.protos.datahub_pb2 import Data, Field, ReadReply, Record
from tests.support.datahub_batches import (
    avro_batch,
    avro_body,
    avro_header,
    binary_batch,
    binary_row,
    envelope,
)
from tests.support.datahub_pages import decoded, page_of
from tests.support.reference import record_values
from tests.support.values import plain

ENCODINGS = ["lz4", "zlib", "deflate", "zstd"]
# Around the sizes at which a length takes one more byte.
LONG = st.sampled_from([125, 126, 127, 128, 16_380, 16_381, 16_383, 16_384]).map(bytes)
RECORDS = st.lists(st.lists(st.none() | st.binary(max_size=9) | LONG, max_size=6), min_size=1)
PLACES = st.sets(st.integers(0, 7), min_size=1).map(sorted)
EDITS = st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 255)), min_size=1, max_size=4)
VALUES = {
    "TINYINT": st.integers(-128, 127),
    "SMALLINT": st.integers(-(2**15), 2**15 - 1),
    "INTEGER": st.integers(-(2**31), 2**31 - 1),
    "BIGINT": st.integers(-(2**63), 2**63 - 1),
    "DOUBLE": st.floats(),
    "BOOLEAN": st.booleans(),
    "STRING": st.binary(max_size=20),
}
TABLES = st.lists(st.sampled_from(sorted(VALUES)), min_size=1, max_size=6).flatmap(
    lambda types: st.tuples(
        st.just(types),
        st.lists(st.tuples(*(st.none() | VALUES[t] for t in types)), min_size=1, max_size=5),
    )
)


def data_of(values):
    return Data(fields=[Field(value=value) for value in values])


def edited(data, edits):
    changed = bytearray(data)
    for place, byte in edits if data else ():
        changed[place % len(data)] = byte
    return bytes(changed)


def text_of(value):
    if isinstance(value, float):
        return plain(value).encode()
    return value if value is None or isinstance(value, bytes) else repr(value).lower().encode()


@given(st.binary(), st.sampled_from(ENCODINGS))
def test_a_frame_survives_compression(payload, encoding):
    framed = wire.frame(payload)
    assert (
        wire.unframe(wire.decompress(wire.compress(framed, encoding), encoding, len(framed)))
        == payload
    )


@given(st.binary(), EDITS, st.integers(0, 3))
def test_a_changed_frame_is_refused(payload, edits, cut):
    framed = wire.frame(payload)
    changed = edited(framed, edits)[: len(framed) - cut]
    if changed != framed:
        with pytest.raises(wire.WireError):
            wire.unframe(changed)


@given(st.binary(min_size=1), st.sampled_from(ENCODINGS), EDITS)
def test_damaged_compression_is_refused_or_has_the_declared_size(data, encoding, edits):
    try:
        raw = wire.decompress(edited(wire.compress(data, encoding), edits), encoding, len(data))
    except wire.WireError:
        return
    assert len(raw) == len(data)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_data_that_understates_its_size_is_not_unpacked(encoding):
    packed = wire.compress(bytes(8 << 20), encoding)
    tracemalloc.start()
    try:
        with pytest.raises(wire.WireError):
            wire.decompress(packed, encoding, 100)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()


@given(RECORDS, PLACES)
def test_protobuf_records_give_what_was_written(rows, places):
    records = [data_of(row).SerializeToString() for row in rows]
    expected = [[row[p] if p < len(row) else None for row in rows] for p in places]
    assert [column.to_pylist() for column in pages.read_columns(records, places, [])] == expected


def test_protobuf_values_of_every_size():
    values = [b"\x0a" * size for size in (*range(300), *range(16_370, 16_395))]
    records = [data_of([value, b"end"]).SerializeToString() for value in values]
    first, second = pages.read_columns(records, [0, 1], [])
    assert first.to_pylist() == values
    assert set(second.to_pylist()) == {b"end"}


@settings(max_examples=300)
@given(RECORDS, PLACES, EDITS)
def test_any_bytes_are_read_as_the_protobuf_library_does(rows, places, edits):
    records = [edited(data_of(row).SerializeToString(), edits) for row in rows]
    rows, malformed = list(map(record_values, records)), []
    expected = [[row[p] if row and p < len(row) else None for row in rows] for p in places]
    assert [c.to_pylist() for c in pages.read_columns(records, places, malformed)] == expected
    assert malformed == [place for place, row in enumerate(rows) if row is None]


@given(st.lists(st.lists(st.binary(max_size=3))), st.slices(12))
def test_records_are_joined_and_cut_like_a_list(groups, part):
    joined, expected = Records([]), []
    for group in groups:
        joined, expected = joined + group, expected + group
    part = slice(part.start, part.stop)
    assert (list(joined[part]), len(joined[part])) == (expected[part], len(expected[part]))
    assert list(operator.add([b"first"], joined)) == [b"first", *expected]


@pytest.mark.parametrize("span", [(-1, 1), (2, 1), (0, 5), (5, 5)])
def test_a_record_outside_its_reply_is_refused(span):
    records = Records([(np.zeros(4, np.uint8), np.array([span], np.int64))])
    with pytest.raises(ValueError, match="outside its reply"):
        pages.read_columns(records, [0], [])


def test_unknown_protobuf_fields_are_passed_over_and_a_broken_record_costs_itself():
    good = data_of([b"a", b"b"]).SerializeToString()
    page = page_of("PROTOBUF", [b"\x10\x05" + good, good[:-1], good])
    expected = [(0, [b"a", b"b"]), (1, "malformed record"), (2, [b"a", b"b"])]
    assert decoded(page, ["STRING"] * 2) == expected


@given(st.lists(st.tuples(st.booleans(), st.booleans(), st.none() | st.binary())))
def test_a_reply_whose_records_leave_fields_out(shapes):
    reply = ReadReply(next_cursor="c", count=len(shapes), start_sequence=7)
    for place, (numbered, timed, value) in enumerate(shapes):
        reply.records.append(
            Record(
                sequence=7 + place if numbered else None,
                time=place if timed else None,
                data=None if value is None else data_of([value]),
            )
        )
    payload = reply.SerializeToString()
    page = pages.binary_page("PROTOBUF", payload)
    assert list(page.records) == [record.data.SerializeToString() for record in reply.records]
    assert list(page.sequences) == list(range(7, 7 + len(shapes)))
    assert list(page.times) == [record.time for record in reply.records]
    with pytest.raises(ValueError, match="not valid protobuf"):
        pages.binary_page("PROTOBUF", payload[:-1])


@given(TABLES, st.sampled_from([None, *ENCODINGS]), st.booleans())
def test_batches_give_what_was_written(table, compression, counted):
    types, rows = table
    batches = [
        binary_batch([binary_row(types, row) for row in rows], compression),
        avro_batch(types, rows, compression=compression, counted=counted, crc=counted),
    ]
    texts = [[text_of(value) for value in row] for row in rows]
    assert decoded(page_of("BATCH", batches), types) == [(s, row) for s in (0, 1) for row in texts]


@settings(max_examples=300)
@given(TABLES, EDITS, st.booleans(), st.booleans())
def test_a_damaged_batch_never_touches_its_neighbours(table, edits, avro, in_header):
    types, rows = table
    if avro:
        version, body, header = 1, avro_body(types, rows), avro_header(len(rows))
    else:
        body = b"".join(binary_row(types, row) for row in rows)
        version, header = 0, struct.pack("<I", len(rows))
    good = envelope(version, body, header)
    # Damage under a valid CRC gets as far as the row parsers.
    bad = edited(good, edits) if in_header else envelope(version, edited(body, edits), header)
    result = decoded(page_of("BATCH", [good, bad, good]), types)
    texts = [[text_of(value) for value in row] for row in rows]
    assert [row for sequence, row in result if sequence != 1] == texts * 2
    assert 1 in [sequence for sequence, _ in result]


def test_a_batch_over_the_size_limit_is_refused_unopened():
    batch = bytearray(avro_batch(["BIGINT"], [[1]]))
    struct.pack_into("<I", batch, 12, 1001)
    with pytest.raises(wire.TooLargeError, match="over the limit"):
        open_batch(bytes(batch)).decompressed(1000)


def test_rows_of_more_than_64_fields():
    types, row = ["BIGINT", "STRING"] * 35, [7, "a longer text", None, "s"] * 17 + [9, None]
    expected = [None if value is None else str(value).encode() for value in row]
    assert decoded(page_of("BATCH", [binary_batch([binary_row(types, row)])]), types) == [
        (0, expected)
    ]


@given(st.lists(st.none() | st.floats()))
def test_doubles_are_spelt_plainly(values):
    expected = [text_of(value) for value in values]
    assert spell(pa.array(values, pa.float64()), "DOUBLE", "STRING").to_pylist() == expected
    java = [None if value is None else f"{value:.17E}".encode() for value in values]
    texts = pa.array([*java, b"junk", b"\xff"], pa.binary())
    assert respell(texts, "DOUBLE", "STRING").to_pylist() == [*expected, b"junk", b"\xff"]


@pytest.mark.parametrize("record", [5, {"a": 1}, "not base64", "YWJj", None])
def test_a_json_record_of_the_wrong_shape_costs_itself(record):
    page = page_of("JSON", [record, ["a", 1.5], ["\ud800"]])
    expected = [(0, "malformed record"), (1, [b"a", b"1.5"]), (2, [b"\xed\xa0\x80", None])]
    assert decoded(page, ["STRING"] * 2) == expected
