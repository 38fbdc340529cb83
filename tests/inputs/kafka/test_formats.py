"""Delimited, JSON and Arrow values, read and written."""

import json
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.errors import BadRecordError, DamageError, SourceError
from easyrec_stream.inputs.kafka.arrow_values import ArrowValues
from easyrec_stream.inputs.kafka.json_values import JsonValues
from easyrec_stream.inputs.kafka.writer import KafkaWriter
from easyrec_stream.rows.checks import Checker
from easyrec_stream.rows.json_rows import JsonRows
from easyrec_stream.rows.schema import Schema
from easyrec_stream.stream.budget import Budget
from tests.support.kafka_jobs import (
    BOUNDED,
    FIELDS,
    arrow_ids,
    arrow_value,
    config_text,
    read_rows,
    tally,
)
from tests.support.offsets import parse_offset

LENIENT = "shuffle: false max_bad_record_ratio: 1"
BUDGET = Budget(256)


def rows_of(broker, topic, value_format, data=LENIENT):
    rows, offset = read_rows(broker, topic, f"{BOUNDED} value_format: {value_format}", data)
    return [(row["id"], row["text"]) for row in rows], offset


def test_delimited_values(broker, topic):
    broker.put(topic, ['1,0,"点"\n击'.encode(), None, b"", b"1,2", b"1,x,y", b"1,3,\xff", b"0,4,"])
    rows, offset = rows_of(broker, topic, "DELIMITED")
    assert rows == [(0, '"点"\n击'), (4, "")]
    assert tally(offset, "filtered") == {"tombstone": 1}
    rejected = {"too few fields": 2, "not a valid INT64": 1, "invalid UTF-8": 1}
    assert tally(offset, "rejected") == rejected


def test_quoted_csv(broker, topic, caplog):
    broker.put(topic, [b'1,0,"a"', b'1,1,"a,""b""\n"', b'"1","2",c\r\n', b'1,3,"a"b', b"1,4,a,b"])
    rows, offset = rows_of(broker, topic, "DELIMITED", f"{LENIENT} csv_quoting: DOUBLED")
    assert rows == [(0, "a"), (1, 'a,"b"\n'), (2, "c")]
    assert tally(offset, "rejected") == {"stray quote": 1, "too many fields": 1}
    as_data = [(0, '"a"'), (3, '"a"b')]
    assert rows_of(broker, topic, "DELIMITED", f"{LENIENT} csv_quoting: NONE")[0] == as_data
    assert "csv_quoting" not in caplog.text
    rows, offset = rows_of(broker, topic, "DELIMITED")
    assert rows == as_data[1:]
    assert sum("csv_quoting" in reason for reason in tally(offset, "rejected")) == 3


def test_a_quoted_reject_is_written_out_in_its_cells(broker, topic, tmp_path):
    broker.put(topic, [b"1,0,a", b'1,x,"a,""b"""\n'])
    data = f'{LENIENT} csv_quoting: DOUBLED dead_letter_dir: "{tmp_path}/letters"'
    rows_of(broker, topic, "DELIMITED", data)
    (tmp_path / "job.config").write_text(config_text(broker.server, topic, data=data))
    assert main(["dead-letters", f"{tmp_path}/job.config", "--out", f"{tmp_path}/out.csv"]) == 0
    assert (tmp_path / "out.csv").read_text().splitlines()[1].endswith(',1,x,"a,""b"""')


@pytest.mark.parametrize("quoting", ["DOUBLED", "BACKSLASH"])
def test_produce_quotes_as_the_config_says(broker, topic, tmp_path, quoting):
    texts = ["a", "a||b", "|", '"', 'say \\"x"', "a\\", "a|\\", "line\n", ""]
    table = pa.table({"label": [1] * len(texts), "id": range(len(texts)), "text": texts})
    pq.write_table(table, tmp_path / "rows")
    data = f'shuffle: false separator: "||" csv_quoting: {quoting}'
    (tmp_path / "job.config").write_text(config_text(broker.server, topic, data=data))
    assert main(["produce", str(tmp_path / "job.config"), str(tmp_path / "rows")]) == 0
    assert rows_of(broker, topic, "DELIMITED", data)[0] == list(enumerate(texts))


def test_json_values(broker, topic):
    good = [
        b'{"label": 1, "id": 9007199254740993, "text": "a\\nb"}',
        b'{"extra": {"deep": [1]}, "TEXT": 1.50, "Id": "2", "label": true}\n',
        b'{\n "label": 1.0,\n "id": 3,\n "text": ["a", 7]\n}',
        b'\xef\xbb\xbf{"label": 0, "id": null, "text": null}',
    ]
    bad = {
        b"{": "not valid JSON",
        b"[1]": "not a JSON object",
        b'{"text": "\xff"}': "invalid UTF-8",
        b'{"id": 1}': "missing label",
        b'{"label": 1, "id": 1, "text": {"a": 1}}': "nested JSON value",
        b'{"label": 1, "id": 1, "text": ["a|b"]}': "list item holds the separator",
    }
    broker.put(topic, [*good[:2], *bad, None, *good[2:]])
    rows, offset = rows_of(broker, topic, "JSON")
    assert rows == [(9007199254740993, "a\nb"), (2, "1.5"), (3, "a|7"), (0, "")]
    assert tally(offset, "rejected") == dict.fromkeys(bad.values(), 1)
    assert tally(offset, "filtered") == {"tombstone": 1}


def test_a_json_key_that_is_never_there_is_named(broker, topic):
    broker.put(topic, [b'{"label": 1, "id": 1, "texts": "a"}'])
    with pytest.raises(BadRecordError, match=r"default_val in 'text'.*Did you mean 'texts'"):
        rows_of(broker, topic, "JSON", data="")


CONFIG = es.parse_config(
    config_text(
        "127.0.0.1:1",
        "any",
        fields=FIELDS + 'input_fields {input_name: "x" input_type: DOUBLE}'
        'input_fields {input_name: "other.k" input_type: STRING}',
    )
)
PLAIN = es.parse_config(config_text("127.0.0.1:1", "any"))
SCHEMA = Schema(CONFIG, "train")
USUAL = {"label": "1", "id": "5", "text": '"a"', "x": "0.5", "other": '{"k": [1]}'}
CELLS = ["null", "true", "0", "-7", "1.0", "1.50", "1e2", "NaN", "9007199254740993", "9" * 30]
CELLS += ['""', '"12"', '"2020-01-01"', '"\\ud800"', '"\\udc00"', '"\\u0000点"', "{}", '{"k": 1}']
CELLS += ['{"k": 1.50}', '{"K": "a", "j": {}}', '{"k": null}', '{"k": {"k": 1}}']
CELLS += ["[]", "[1, 2]", '["a", null]', '["a|b"]', "[[1]]", "[0.10]", "[true]"]
CHANGES = st.dictionaries(
    st.sampled_from([*USUAL, "ID", "Text", "other.k", "other_k"]),
    st.sampled_from([*CELLS, None]),  # None leaves the key out.
    max_size=2,
)
ODD = st.sampled_from([b"", b"{}{}", b'{"other": {}', b"{}]}", b"null", b'{"id": 1, "id": 2}'])


def as_json(cells):
    members = (f'"{key}": {cell}' for key, cell in cells.items() if cell is not None)
    return ("{" + ", ".join(members) + "}").encode()


def all_chunks(parser, values):
    while values:
        yield (chunk := parser(values))
        values = values[1 if chunk.damage else chunk.sequences[-1] + 1 :]


def outcome(parser, values):
    (chunk,) = all_chunks(parser, values)
    checked = Checker(CONFIG, "train", SCHEMA, "any").check(chunk, np.arange(len(values)), None, 0)
    rows = zip(checked.codes, checked.table.to_pylist(), strict=True)
    return ["dropped" if code else repr(row) for code, row in rows]


@settings(max_examples=200)
@given(CHANGES, st.lists(CHANGES | ODD, min_size=1, max_size=3), st.booleans())
def test_a_json_row_does_not_depend_on_the_messages_around_it(usual, changes, alike):
    first = as_json(USUAL | usual)
    values = [c if isinstance(c, bytes) else as_json(USUAL | usual | c) for c in changes]
    parser = JsonValues(SCHEMA, "any", BUDGET)
    outcome(parser, values if alike else [first])
    assert outcome(parser, values) == [
        outcome(JsonValues(SCHEMA, "any", BUDGET), [v])[0] for v in values
    ]


def test_uniform_json_takes_the_quick_way():
    parser, values = JsonRows(SCHEMA, "any"), [as_json(USUAL | {"text": "[1, 2]"})]
    parser.parse(values, {})
    assert parser.parse_quickly(values).to_pylist() == [
        {"label": 1, "id": 5, "text": "1|2", "x": 0.5, "other.k": "1"}
    ]


def test_arrow_columns_are_matched_by_name(broker, topic):
    reordered = {
        "new": [0.5],
        "TEXT": pa.array(["b"]).dictionary_encode(),
        "id": ["2"],
        "label": [1.0],
    }
    broker.put(
        topic,
        [
            arrow_ids([0, 1]),
            arrow_value(reordered, metadata={"writer": "flink"}),
            b"not arrow",
            arrow_ids([98, 99])[:-40],
            None,
            arrow_ids([]),
            arrow_value({"label": [1], "id": [3], "text": [[4, 5]]}, new=pa.ipc.new_file),
            arrow_value({"label": [1, 1, 1], "id": [7, 8, 9]}),
        ],
    )
    with pytest.raises(DamageError, match=r"offset 2 of partition 0 .* not valid Arrow IPC"):
        rows_of(broker, topic, "ARROW")
    rows, offset = rows_of(broker, topic, "ARROW", f"{LENIENT} on_damaged: SKIP")
    assert rows == [(0, "x"), (1, "x"), (2, "b"), (3, "4|5")]
    assert parse_offset(offset)["0"].counts.damaged_stretches == 2
    assert tally(offset, "rejected") == {"no column text": 3}
    assert tally(offset, "filtered") == {"tombstone": 1, "empty message": 1}


def test_a_missing_arrow_column_is_named(broker, topic, caplog):
    broker.put(topic, [arrow_value({"label": [1], "id": [1], "txt": ["a"]})])
    with pytest.raises(BadRecordError, match="no column text"):
        rows_of(broker, topic, "ARROW", data="")
    assert "no column 'text'. Did you mean 'txt'" in caplog.text


def test_a_restart_at_arrow_messages_that_do_not_fit_can_get_past_them(broker, topic):
    broker.put(topic, [arrow_value({"label": [1], "id": [1]})] * 40 + [arrow_ids([7])])
    rows, offset = rows_of(broker, topic, "ARROW")
    assert (rows, tally(offset, "rejected")) == ([(7, "x")], {"no column text": 40})


def arrow_fates(*values):
    """Each row's id, or why it was dropped."""
    schema, fates = Schema(PLAIN, "train"), []
    for chunk in all_chunks(ArrowValues(schema, "any", BUDGET), list(values)):
        if chunk.damage:
            fates.append(chunk.damage.why)
            continue
        checked = Checker(PLAIN, "train", schema, "any").check(
            chunk, np.asarray(chunk.sequences), None, 0
        )
        pairs = zip(checked.codes, checked.table["id"].to_pylist(), strict=True)
        fates += [checked.verdicts[code - 1].reason if code else id for code, id in pairs]
    return fates


@pytest.mark.parametrize(
    "column",
    [
        pa.array([{"a": 1}]),
        pa.array([[{"a": 1}]]),
        pa.array([[[1]]]),
        pa.array([[1]], pa.list_view(pa.int64())),
        pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int64())),
        pa.array([(1, 2, 3)], pa.month_day_nano_interval()),
        pa.DictionaryArray.from_arrays([0], pa.array([[1]])),
        pa.RunEndEncodedArray.from_arrays([1], [5]),
    ],
    ids=lambda column: str(column.type),
)
def test_an_arrow_column_that_no_field_can_take_costs_its_message(column, caplog):
    bad = arrow_value({"label": [1], "id": [2], "text": column})
    spare = arrow_value({"label": [1], "id": [3], "text": ["a"], "other": column})
    fates = arrow_fates(bad, arrow_ids([1]), bad, spare)
    assert fates == ["wrong type of column text", 1, "wrong type of column text", 3]
    assert caplog.text.count(f"holds {column.type}") == 1


def test_arrow_messages_of_one_schema_make_one_chunk_and_keep_their_own_dictionaries():
    def message(number, *texts):
        text = pa.array(texts).dictionary_encode()
        return arrow_value({"text": text, "id": [number] * len(texts), "label": [1] * len(texts)})

    values = [message(0, "a", "b"), message(1, "b"), message(2, "c", "a"), arrow_ids([3])]
    first, second = all_chunks(ArrowValues(Schema(PLAIN, "train"), "any", BUDGET), values)
    assert list(first.sequences) == first.rows["id"].to_pylist() == [0, 0, 1, 2, 2]
    assert first.rows["text"].to_pylist() == ["a", "b", "b", "c", "a"]
    assert second.rows["id"].to_pylist() == [3]


def test_later_arrow_messages_of_a_known_schema_are_checked_like_the_first():
    def message(number, text=b"text"):
        value = arrow_value({"label": [1, 1], "id": [number, -number], "text": ["abcd", "efgh"]})
        return value.replace(b"abcd", text)

    valid, invalid = message(2), "it is not valid Arrow IPC"
    offsets_out_of_order = valid.replace(struct.pack("<3i", 0, 4, 8), struct.pack("<3i", 0, 9, 8))
    values = [message(1), valid, message(3, b"a\xffcd"), offsets_out_of_order, valid[:-20]]
    fates = arrow_fates(*values, valid + valid, message(4))
    assert fates == [1, -1, 2, -2, "invalid UTF-8", -3, invalid, invalid, invalid, 4, -4]


def test_an_arrow_column_name_that_is_not_utf8_is_damage():
    broken = arrow_ids([2]).replace(b"text", b"te\xfft")
    fates = arrow_fates(arrow_ids([1]), broken, arrow_ids([3]))
    assert fates == [1, "it is not valid Arrow IPC", 3]


def test_rows_that_python_cannot_hold_are_rejected_like_others():
    far = arrow_value({"label": [1, 1], "when": pa.array([0, 2**62], pa.timestamp("s"))})
    assert arrow_fates(arrow_ids([1]), far) == [1, "no column id", "no column id"]


def test_rows_after_the_end_of_an_arrow_stream_are_not_passed_over():
    fates = arrow_fates(arrow_ids([1]) + arrow_ids([2]), arrow_ids([3]) + bytes(9))
    assert fates == ["it is not valid Arrow IPC", 3]


def test_an_arrow_column_dropped_upstream_stops_the_job(broker, topic):
    broker.put(topic, [arrow_ids([0]), arrow_value({"label": [1] * 5000, "id": range(5000)})])
    with pytest.raises(BadRecordError, match="no column text"):
        rows_of(broker, topic, "ARROW", data="")


@pytest.mark.parametrize("value_format", ["DELIMITED", "JSON", "ARROW"])
def test_produce_writes_what_is_read_back(broker, tmp_path, value_format):
    topic = f"produced-{value_format}"
    config = tmp_path / "job.config"
    config.write_text(config_text(broker.server, topic, f"value_format: {value_format}"))
    (tmp_path / "rows.csv").write_text("text,id,label\n点击,0,1\n,1,0\nc,2,1\n")
    assert main(["produce", str(config), str(tmp_path / "rows.csv"), "--shards", "2"]) == 0
    rows, offset = rows_of(broker, topic, value_format)
    assert sorted(rows) == [(0, "点击"), (1, ""), (2, "c")]
    assert json.loads(offset).keys() == {"0", "1"}


def writer_for(broker, topic, value_format):
    text = config_text(broker.server, topic, f"value_format: {value_format}")
    return KafkaWriter(es.parse_config(text).kafka_train_input)


def test_a_large_table_is_cut_to_fit_arrow_messages(broker, topic):
    table = pa.table({"label": [1] * 30, "id": range(30), "text": ["x" * 100_000] * 30})
    with writer_for(broker, topic, "ARROW") as writer:
        writer.write(table, "0")
    assert [id for id, _ in rows_of(broker, topic, "ARROW")[0]] == list(range(30))


@pytest.mark.parametrize(
    ("text", "message"), [("a,b", "has the separator ','"), ("x" * 2**21, "TOO_LARGE")], ids=[0, 1]
)
def test_a_row_that_cannot_be_written_is_an_error(broker, topic, text, message):
    with (
        writer_for(broker, topic, "DELIMITED") as writer,
        pytest.raises(SourceError, match=message),
    ):
        writer.write(pa.table({"label": [1], "id": [1], "text": [text]}), "0")


@pytest.mark.parametrize(
    "kinds", [(pa.binary(), pa.string()), (pa.large_binary(), pa.large_string())]
)
def test_invalid_utf8_in_an_arrow_message_costs_one_row(broker, topic, kinds):
    text = pa.array([b"a", b"\xff", b"c"], kinds[0]).view(kinds[1])
    broker.put(topic, [arrow_value({"label": [1] * 3, "id": range(3), "text": text})])
    rows, offset = rows_of(broker, topic, "ARROW")
    assert (rows, tally(offset, "rejected")) == ([(0, "a"), (2, "c")], {"invalid UTF-8": 1})


@given(st.lists(st.tuples(st.integers(0, 600), st.integers(0, 255)), min_size=1, max_size=4))
def test_a_damaged_arrow_message_does_not_take_the_next_one_with_it(changes):
    parser = ArrowValues(Schema(PLAIN, "train"), "any", BUDGET)
    sound = arrow_ids([1, 2])
    damaged = bytearray(sound)
    for place, byte in changes:
        damaged[place % len(sound)] = byte
    chunks = list(all_chunks(parser, [bytes(damaged), sound]))
    assert chunks[0].damage or chunks[0].sequences[0] == 0
    assert chunks[-1].rows["id"].to_pylist()[-2:] == [1, 2]


def test_arrow_columns_match_whatever_their_punctuation():
    assert arrow_fates(arrow_value({"Label": [1], "I.D.": [5], "te xt": ["a"]})) == [5]


def test_json_keys_match_whatever_their_punctuation_unless_a_closer_one_is_there():
    parse = JsonValues(Schema(PLAIN, "train"), "any", BUDGET)
    mixed = [b'{"I D": 1}', b'{"I D": 2, "id": 3}', b'{"I D": 4, "id": null}']
    # The second time, the keys are known and Arrow's parser is used where it can be.
    for values, ids in [(mixed, ["1", "3", None])] * 2 + [(mixed[:1], ["1"])] * 2:
        [chunk] = all_chunks(parse, values)
        assert chunk.rows["id"].cast(pa.string()).to_pylist() == ids
