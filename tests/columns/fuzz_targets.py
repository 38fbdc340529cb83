"""A case for each part of the core that reads a source's bytes or ids. `fuzz` runs them."""

import base64
import contextlib
import zlib
from collections import Counter
from functools import cache

import numpy as np
import pyarrow as pa
from google.protobuf.message import DecodeError

from easyrec_stream.columns.arrays import gather, one_batch
from easyrec_stream.columns.compiled import core
from easyrec_stream.columns.delimited import NOT_UTF8, CellFormat, Quoting
from easyrec_stream.columns.typed import TYPES, Converter, IdFormat, NullMarks, Output
from easyrec_stream.errors import BadRecordError
from easyrec_stream.features.checks import ValueChecks
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.features.id_map import Admission, links_of
from easyrec_stream.features.parts import Part, PartKind, numbers_part
from easyrec_stream.inputs.datahub import pages
from easyrec_stream.inputs.datahub.records import Records
from easyrec_stream.protos.datahub_pb2 import BatchReadReply, Data, Field, ReadReply, Record
from easyrec_stream.protos.feature_pb2 import EVParams
from easyrec_stream.rows.ambiguous_ids import Form
from tests.features.test_id_map import Arrays
from tests.support import reference
from tests.support.features import CELL_SETTINGS, make_config
from tests.support.reference import UNFIT

WORDS = [
    *("0", "1", "-1", "7", "+4", "007", "1.5", "-.5e-3", "1e38", "1e400", "4e-46", "nan", "-Inf"),
    *("true", "FALSE", "x", "é", "一", "😀", "\\N", '"a,""b"', '"\\"\\\\"', "", "", " 3\u3000"),
    *("NULL", "NA", "22.0", "1.23457E+11", "[1, 2]", "{}"),
    *("16777217.0000000001", "9" * 31, "0" * 399, "y" * 70),
    *(str(2**bits + step) for bits in (31, 53, 63) for step in (-1, 0)),
]
WORDS = [word.encode() for word in WORDS]
SPECIAL = b'",;|:\\\r\n .e-\0\x0a\x0b\x0c\x7f\x80\xc2\xe0\xed\xf4\xff'
SEPARATORS = [b",", b"\2", b",;", "、".encode(), b" "]


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([0, 0, 1, 1, 2, 5])):
        start = rng.randint(0, len(data))
        stop = start + rng.choice([0, 1, 1, 4, 1000])
        options = b"", rng.randbytes(1), bytes([rng.choice(SPECIAL)]), rng.choice(WORDS)
        data[start:stop] = rng.choice([*options, data[start:stop] * rng.randrange(2, 80)])[:2000]
    return bytes(data)


def row_of(rng, separators):
    cells = rng.choices(WORDS, k=rng.choice([1, 1, 2, 3, 4, 20]) if separators else 1)
    return mutated(rng, cells[0] + b"".join(rng.choice(separators) + cell for cell in cells[1:]))


def row_count(rng):
    return rng.choice([0, 1, 1, 2, 5, 9, 64, 65, 130])


def tight(rng, values, kind):
    """A slice whose buffers end where its values do, so that one byte too many is noticed."""
    array = pa.array([*values[: (first := rng.randint(0, len(values)))], *values], kind)
    copies = [b and pa.py_buffer(np.frombuffer(b, np.uint8).copy()) for b in array.buffers()]
    if pa.types.is_binary(kind):
        copies[2] = pa.py_buffer(np.frombuffer(b"".join(filter(None, array.tolist())), "u1").copy())
    copies = [old if new is None else new for new, old in zip(copies, array.buffers(), strict=True)]
    return pa.Array.from_buffers(kind, len(array), copies)[first:]


def outcomes(typed, place):
    typed.columns.validate(full=True)
    values = typed.columns.column(place).to_pylist()
    for row in np.flatnonzero(typed.unfit.get(place, ())):
        values[row] = UNFIT
    return values


def assert_same(found, wanted):
    assert len(found) == len(wanted)
    for one, other in zip(found, wanted, strict=True):
        assert one == other or (one != one and other != other), (one, other)


def delimited_rows(rng):
    flags = rng.random() < 0.3, rng.random() < 0.5, rng.choice([(), (b"x", b"7")])
    form = CellFormat(rng.choice(SEPARATORS), rng.choice(list(Quoting)), *flags, rng.random() < 0.5)
    ends = [b"", b"\n", b"\r\n"]
    rows = [row_of(rng, [form.separator]) + rng.choice(ends) for _ in range(row_count(rng))]
    kinds = rng.choices(rng.choice([list(TYPES), [pa.binary()]]), k=rng.randrange(4))
    outputs = [Output("", kind, rng.randrange(5), True) for kind in kinds]
    typed = Converter(outputs, form)(tight(rng, rows, pa.binary()))
    checked = any(kind != pa.binary() for kind in kinds)
    split = [
        NOT_UTF8
        if checked and reference.value(row, pa.string()) == UNFIT
        else reference.cells(row, form)
        for row in rows
    ]
    assert typed.counts.tolist() == [c if isinstance(c, int) else len(c) for c in split]
    for place, (_, kind, at, *_) in enumerate(outputs):
        cells = [None if isinstance(c, int) or at >= len(c) else c[at] for c in split]
        assert_same(outcomes(typed, place), [reference.value(cell, kind) for cell in cells])


def text_columns(rng):
    cells = [row_of(rng, []) if rng.random() < 0.9 else None for _ in range(row_count(rng))]
    typed = Converter([Output("", kind, 0) for kind in TYPES])(tight(rng, cells, pa.binary()))
    for place, kind in enumerate(TYPES):
        assert_same(outcomes(typed, place), [reference.value(cell, kind) for cell in cells])


def number_columns(rng):
    given = np.frombuffer(rng.randbytes(8 * row_count(rng)), rng.choice(["i4", "i8", "f4", "f8"]))
    numbers = [rng.choice([number, number, 0, 1, None]) for number in given.tolist()]
    kinds = pa.int32(), pa.int64(), pa.bool_(), pa.float32(), pa.float64()
    column = tight(rng, numbers, pa.from_numpy_dtype(given.dtype))
    typed = Converter([Output("", kind, 0) for kind in kinds])(column)
    for place, kind in enumerate(kinds[:3]):
        assert_same(outcomes(typed, place), [n and reference.fitted(n, kind) for n in numbers])


def shuffling(rng):
    def chunk(size):
        text = tight(rng, [row_of(rng, []) for _ in range(size)], pa.binary())
        flags = [rng.random() < 0.5 for _ in range(size)]
        others = [tight(rng, list(range(size)), kind) for kind in (pa.int32(), pa.float64())]
        return pa.table([text, tight(rng, flags, pa.bool_()), *others], list("abcd"))

    table = pa.concat_tables(chunk(row_count(rng) + 1) for _ in range(rng.randint(1, 3)))
    rows = np.array(rng.choices(range(len(table)), k=row_count(rng)), np.int64)
    assert gather(table, rows).equals(table.take(rows))


def data_of(rng):
    return Data(fields=[Field(value=v) for v in rng.choices([None, *WORDS], k=rng.randrange(6))])


def datahub_records(rng):
    records = [mutated(rng, data_of(rng).SerializeToString()) for _ in range(row_count(rng))]
    places, malformed = rng.sample(range(7), rng.randint(1, 3)), []
    cut = rng.randint(0, len(records))
    pieces = Records.of(records)[:cut] + records[cut:]
    columns = pages.read_columns(pieces, places, malformed)
    rows = list(map(reference.record_values, records))
    assert malformed == [number for number, row in enumerate(rows) if row is None]
    for at, column in zip(places, columns, strict=True):
        assert column.to_pylist() == [row[at] if row and at < len(row) else None for row in rows]


def datahub_spans(rng):
    reply = np.frombuffer(data_of(rng).SerializeToString(), np.uint8).copy()
    edges = [-(2**63), -1, 2**63 - 1, *range(len(reply) + 2)]
    start, end = rng.choices(edges, k=2)
    records = Records([(reply, np.array([[start, end]], np.int64))])
    try:
        [column] = pages.read_columns(records, [0], [])
    except ValueError:
        assert not 0 <= start <= end <= len(reply)
    else:
        assert 0 <= start <= end <= len(reply)
        row = reference.record_values(reply[start:end].tobytes())
        assert column.to_pylist() == [row[0] if row else None]


def datahub_replies(rng):
    sound = BatchReadReply(next_cursor="c", start_sequence=5, latest_time=2**40)
    for _ in range(rng.randrange(5)):
        sequence = rng.choice([None, -1, 2**62])
        sound.records.add(sequence=sequence, time=rng.getrandbits(41), data=rng.choice(WORDS))
    plain = ReadReply(records=[Record(sequence=1, data=data_of(rng)) for _ in range(3)])
    try:
        pages.binary_page("PROTOBUF", mutated(rng, plain.SerializeToString()))
        page = pages.binary_page("BATCH", payload := mutated(rng, sound.SerializeToString()))
    except (ValueError, DecodeError):
        return
    reply = BatchReadReply.FromString(payload)
    assert list(page.records) == [record.data for record in reply.records]
    assert page.times.tolist() == [record.time for record in reply.records]


@cache
def _stages(setting):
    config = make_config("a b", f"input_names: 'a' {setting}")
    return ValueChecks(config, "train"), Encoding(config)


def features(rng):
    """What passes the checks can be encoded, and what does not is refused or encoded safely."""
    separators = rng.choice(list(CELL_SETTINGS))
    checks, encoding = _stages(rng.choice(CELL_SETTINGS[separators]))
    size, marks = row_count(rng), [character.encode() for character in separators]
    columns = ([row_of(rng, marks) for _ in range(size)] for _ in "ab")
    table = pa.table([tight(rng, c, pa.binary()).view(pa.string()) for c in columns], ["a", "b"])
    good = np.ones(size, bool)
    for _, failing in checks.run(table).failing:
        good &= ~failing
    try:
        encoding.encode(table)
    except BadRecordError:
        assert not good.all()
    rows = encoding.encode(table.filter(pa.array(good)))
    texts = Converter(
        [Output(name, pa.binary(), at, is_kept=False) for at, name in enumerate("ab")]
    )
    found = texts(one_batch(rows.table), encoding.parts_over("ab")).encoded
    assert encoding.finish_rows(found, rows.table).equals(encoding.encode_rows(rows.table))
    for name, ids in rows.ids.items():
        assert ((ids.values >= 0) & (ids.values < encoding.table_sizes[name])).all()
        assert (ids.offsets[0], ids.offsets[-1]) == (0, len(ids.values))
    assert all(np.isfinite(numbers).all() for numbers in rows.dense.values())


def blocks_of_bytes(rng):
    words = rng.choices(WORDS, k=rng.randrange(4))
    page = b"".join(len(word).to_bytes(4, "little") + word for word in words)
    assert core.longest_value(page) == max(map(len, words), default=0)
    core.longest_value(mutated(rng, page))
    text = mutated(rng, b"\n".join(words))
    ends = [place + 1 for place, byte in enumerate(text) if byte == ord("\n")]
    offsets, counts, is_unusual = core.find_lines(text, b"9")
    wanted = [line.count(b"9") + 1 for line in text.split(b"\n")[:-1]]
    assert np.frombuffer(counts, np.int32).tolist() == wanted
    assert np.frombuffer(offsets, np.int64).tolist() == [0, *ends]
    assert is_unusual == any(byte in text for byte in b'"\r\0')


def bitmaps(rng):
    flags = np.frombuffer(rng.randbytes(rng.choice([30, 70_000]))[rng.randrange(31) :], "u1") < 200
    stream = base64.b64decode(core.bitmap_text(flags), validate=True)
    assert zlib.decompress(stream) == np.packbits(flags).tobytes()
    done, times = np.zeros(9, bool), np.arange(9) * 3
    rows = np.array(rng.choices(range(99, 110), k=rng.randrange(4)), np.int64)
    try:
        assert core.mark_rows(done, times, rows, 100, 5) == times[rows - 100].max(initial=5)
        assert set(np.flatnonzero(done) + 100) == set(rows)
    except ValueError:
        assert {99, 109} & set(rows)


def embeddings(rng):
    """Pooling by sum is a matrix product, and its gradient is the transposed one."""
    draws = np.random.default_rng(rng.getrandbits(32))
    size, width, column = rng.choice([1, 3, 200]), rng.choice([1, 3, 8, 16, 17]), rng.randrange(3)
    lengths = draws.integers(0, 4, row_count(rng))
    offsets, ids = np.cumsum([0, *lengths]), draws.integers(-1, size, lengths.sum())
    weights = draws.integers(-2, 3, len(ids)).astype(np.float32)
    uses = np.zeros((len(lengths), size), np.float32)
    np.add.at(uses, (np.repeat(np.arange(len(lengths)), lengths), ids), weights * (ids >= 0))
    table = draws.integers(-9, 9, (size, width)).astype(np.float32)
    matrix = np.zeros((len(lengths), column + width), np.float32)

    lookups = (((ids, offsets, weights, 0, 0, column),),)
    core.pool_rows((table,), lookups, (matrix,))
    assert np.array_equal(matrix[:, column:], uses @ table)
    _, rows, values = core.merge_gradients((table,), lookups, (matrix,))
    gradient = np.zeros_like(table)
    gradient[np.frombuffer(rows, np.int64)] = np.frombuffer(values, np.float32).reshape(-1, width)
    assert np.array_equal(gradient, uses.T @ matrix[:, column:])

    rule, slot_count = rng.choice(list(enumerate([1, 1, 2, 2, 2])))
    optimizer = rule, tuple(np.ones_like(table) for _ in range(slot_count)), (0.5,) * 7
    lookups = (((ids, offsets, rng.choice([weights, None]), rng.randrange(3), 0, column),),)
    before, unused = table.copy(), np.setdiff1d(np.arange(size), ids)
    core.update_rows((table,), lookups, (matrix,), (optimizer,))
    assert np.array_equal(table[unused], before[unused])


def id_maps(rng):
    """Ids are admitted as a dictionary would, and a damaged map never leads outside its arrays."""
    draws, count = np.random.default_rng(rng.getrandbits(32)), rng.choice([1, 2, 7, 100, 1500])
    every = draws.permutation(count) * rng.choice([1, 36, 2**52 + 1])
    params = EVParams(filter_freq=rng.randrange(4), steps_to_live=rng.randrange(4))
    params.max_capacity = capacity = rng.choice([1, 5, 2000, 2000])
    table, sightings, last_seen = Admission(params, Arrays(), Arrays()), Counter(), {}
    arrays = table.admitted.arrays
    for step in range(rng.randrange(8)):
        keys = draws.choice(every, rng.choice([0, 1, 9, 60, count]))
        rows = table.observe(keys, step).rows
        assert np.array_equal(rows, table.admitted.find(keys))
        assert np.array_equal(arrays["keys"][rows, 0][rows >= 0], keys[rows >= 0])
        assert np.array_equal(arrays.fresh[rows][rows >= 0], keys[rows >= 0] % 1024)
        sightings.update(keys.tolist())
        last_seen |= dict.fromkeys(keys.tolist(), step)
        for key in [key for key in sightings if 0 < params.steps_to_live <= step - last_seen[key]]:
            del sightings[key]
        wanted = {key for key, seen in sightings.items() if seen >= params.filter_freq}
        live = set(every[table.admitted.find(every) >= 0].tolist())
        assert len(table.admitted) == len(live) == np.count_nonzero(arrays["keys"] >= 0) <= capacity
        assert live == wanted if capacity > count else live <= wanted
    relinked = np.empty_like(every)
    core.find_keys(arrays["keys"], links_of(arrays["keys"]), every, relinked)
    assert np.array_equal(relinked, table.admitted.find(every))

    damaged = rng.choice([table.admitted, table.counted])
    for array in rng.sample([*damaged.arrays.values(), np.asarray(damaged._usage)], 2):
        array.put(draws.integers(0, array.size, 3), draws.integers(-2, damaged.height + 2, 3))
    if rng.random() < 0.3:
        name = rng.choice(["marks", "fresh"])
        setattr(damaged.arrays, name, getattr(damaged.arrays, name)[1:].copy())
    given = draws.integers(-1, damaged.height + 1, rng.randrange(40))
    for operation in damaged.find, lambda keys: table.observe(keys, 9), damaged.remove:
        with contextlib.suppress(ValueError):
            operation(given)


def id_columns(rng):
    cells = [row_of(rng, [b","] * rng.randrange(2)) for _ in range(row_count(rng))]
    formats = IdFormat(b"", True, True), IdFormat(rng.choice(SEPARATORS), True, True)
    outputs = [Output("", pa.binary(), 0, ids=each) for each in formats]
    typed = Converter(outputs)(tight(rng, cells, pa.binary()))
    small = sum(1 << number for number in range(64) if b"%d" % number in cells)
    assert typed.small_numbers.get(0, 0) == small
    found = typed.forms.get(0, np.zeros(len(cells)))
    for form, wanted in zip(found, map(reference.id_form, cells), strict=True):
        assert form == wanted or (form == Form.EMPTY and wanted <= Form.WORD)
    assert all(len(forms) == len(cells) for forms in typed.forms.values())


def short_numbers(rng):
    cells = [
        bytes(rng.choices(b"0123456789" * 3 + b"..-+e/:\xb0", k=rng.randint(1, 10)))
        for _ in range(row_count(rng))
    ]
    typed = Converter([Output("", kind, 0) for kind in TYPES])(tight(rng, cells, pa.binary()))
    for place, kind in enumerate(TYPES):
        assert_same(outcomes(typed, place), [reference.value(cell, kind) for cell in cells])


def dictionaries(rng):
    """Half of the cases have only plain ids, apart from at most one flaw."""
    if is_plain := rng.random() < 0.5:
        entries = [bytes(rng.choices(b"/09az", k=rng.randint(3, 16))) for _ in range(4)]
        entries += rng.choice([[], [], [None], [b""], [b"\\N"], [b" abc"], [b"4.0"], [b"ab\xff"]])
    else:
        entries = [rng.choice([None, *[row_of(rng, [])] * 5]) for _ in range(rng.randint(1, 5))]
    words, others = tight(rng, entries, pa.binary()), [None, -1, len(entries)]
    others = rng.choice([[], [], [rng.choice(others)]]) if is_plain else others
    picks = rng.choices([*others, *range(len(words))], k=row_count(rng))
    column = pa.DictionaryArray.from_arrays(tight(rng, picks, pa.int32()), words, safe=False)
    cells = dict(enumerate(words.to_pylist())) | {None: None}
    kinds = pa.string(), pa.int64(), pa.float32()
    typed = Converter([Output("", kind, 0) for kind in kinds])(column)
    for place, kind in enumerate(kinds):
        wanted = [reference.value(cells.get(pick, b"\xff"), kind) for pick in picks]
        assert_same(outcomes(typed, place), wanted)

    # Checking and hashing each entry once, or a column as a whole, equals doing so for each row.
    plain = tight(rng, [cells.get(pick, b"\xff") for pick in picks], pa.binary())
    default, ids = rng.choice(["", "default"]), IdFormat(b"", checks_spaces=True)
    kept = Output("", pa.string(), 0, False, default, NullMarks.HIVE, ids=ids)
    parts = tuple(Part(PartKind.ID, ((0, b""),), size=size) for size in (97, 2**63 - 1))
    parts += (Part(PartKind.TAGS, ((0, b"0"),), size=97),)
    skip = rng.randint(0, min(len(picks), 3))

    def result(output, rows):
        typed = Converter([output])(rows[skip:], parts)
        notes = [each[0].tolist() if each else None for each in (typed.missing, typed.forms)]
        return bytes(typed.encoded[1]), typed.text_bytes, typed.small_numbers, notes

    unkept = kept._replace(is_kept=False)
    for output, rows in (kept, column), (unkept, column), (unkept, plain):
        assert result(output, rows) == result(kept, plain)


def one_pass(rng):
    """A file's records give the plain reference's ids, in any order of rows from several chunks."""
    size = rng.choice([1, 97, 2**32 - 1, 2**32, 2**63 - 1])
    form = CellFormat(b",", rng.choice(list(Quoting)), lines=True, nulls=(b"x",), width=3)
    lists = ((1, b"|"),)
    parts = (
        Part(PartKind.ID, ((0, b""),), size=size),
        Part(PartKind.TAGS, lists, size=size),
        numbers_part(2),
        Part(PartKind.SEQUENCE, lists, size=size, limit=3),
    )
    outputs = [Output("", pa.string(), at, True, "", is_kept=rng.random() < 0.5) for at in (0, 1)]
    convert = Converter([*outputs, Output("", pa.int32(), 2, True, 0)], form)
    chunks, references, wanted = [], [], []
    for number in range(rng.randint(1, 3)):
        rows = [b",".join(row_of(rng, [b"|"]) for _ in "abc") for _ in range(row_count(rng))]
        starts, data, malformed = convert(tight(rng, rows, pa.binary()), parts).encoded
        assert not malformed
        chunks.append(np.frombuffer(data, np.uint8).copy())
        references += (np.frombuffer(starts, np.int64)[:-1] + (number << 40)).tolist()
        for cells in (reference.cells(row, form) for row in rows):
            cells = cells if isinstance(cells, list) and len(cells) == 3 else [None] * 3
            one, many = (
                c if c and reference.value(c, pa.string()) != UNFIT else b"" for c in cells[:2]
            )
            count = reference.value(cells[2], pa.int32())
            tags, steps = (reference.hashed_ids(many, size, b"|", keeps) for keeps in (False, True))
            number = np.float32(0 if count in (None, UNFIT) else count)
            wanted.append([reference.hashed_ids(one, size), tags, number, steps[:3]])

    picks = rng.choices(range(len(wanted)), k=row_count(rng) if wanted else 0)
    rows = np.array(references, np.int64)[picks]
    integers, floats, spans = core.lay_out(core.slots(parts), tuple(chunks), rows)
    integers, floats = np.frombuffer(integers, np.int64), np.frombuffer(floats, np.float32)
    for part, (offsets, values, _, first, _) in enumerate(
        np.frombuffer(spans, "i8").reshape(-1, 5)
    ):
        for row, pick in enumerate(picks):
            if parts[part].has_ids:
                start, stop = integers[offsets + row : offsets + row + 2]
                assert integers[values + start : values + stop].tolist() == wanted[pick][part]
            else:
                assert floats[first + row] == wanted[pick][part]
    with contextlib.suppress(ValueError):
        core.lay_out(core.slots(parts), tuple(chunks), rows + rng.choice([1, 4, -4, 2**40]))


def joined_ids(rng):
    counts = [[rng.randrange(3) for _ in range(row_count(rng))] for _ in range(rng.randrange(4))]
    counts += [[1] * row_count(rng)] * rng.randrange(2)
    integers, spans, wanted = [], [], []
    for each in counts:
        ids = [rng.getrandbits(63) for _ in range(sum(each))]
        spans.append([len(integers), len(integers) + len(each) + 1, 0, 0, len(ids)])
        integers += [*np.cumsum([0, *each]), *ids]
        wanted += ids
    row_counts, are_single = list(map(len, counts)), bytes(2 not in each for each in counts)
    joined, lengths = np.empty(len(wanted), np.int64), np.empty(sum(row_counts), np.int64)
    memory = [(each.ctypes.data, len(each)) for each in (joined, lengths)]
    arguments = np.array(integers, np.int64), spans, row_counts, are_single, *memory
    core.join_ids(*arguments)
    assert (joined.tolist(), lengths.tolist()) == (wanted, [n for each in counts for n in each])
    if spans:
        damaged = rng.choice([*spans, row_counts])
        place = rng.randrange(len(damaged))
        wrong = [-1, damaged[place] + 1, len(integers), 2**63 - 1, 2**64, None]
        damaged[place : place + 1] = rng.sample(wrong, rng.randrange(2))
        with contextlib.suppress(ValueError, TypeError, IndexError, OverflowError):
            core.join_ids(*arguments)


TARGETS = [
    *(delimited_rows, features) * 3,
    *(text_columns, number_columns, shuffling, datahub_records, datahub_spans, datahub_replies),
    *(blocks_of_bytes, bitmaps, embeddings, id_maps, id_columns),
    *(short_numbers, dictionaries, one_pass, one_pass, joined_ids),
]
