import gzip
import json

import pytest

import easyrec_stream as es
from easyrec_stream.inputs.file_readers.formats import reader_for
from tests.support.files import config_for, counted, read, totals

OBJECTS = [{"label": 1, "user_id": "张三", "price": 1.5}, {"label": 0, "user_id": 7, "price": None}]
ROWS = [(1, "张三", 1.5), (0, "7", 0.0)]
CLEAN = "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in OBJECTS)


@pytest.fixture
def load(tmp_path):
    def load(data, settings="", kind="JSONLinesInput", **options):
        (tmp_path / "a").write_bytes(data.encode() if isinstance(data, str) else data)
        return read(config_for(tmp_path / "a", settings, kind, **options))

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n").rstrip(),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode()),
    ],
    ids=["clean", "Windows", "CR", "UTF-16", "gzip"],
)
def test_a_file_as_people_save_it(load, saved):
    rows, offset = load(saved)
    assert (rows, counted(offset, "rejected")) == (ROWS, {})


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(OBJECTS),
        json.dumps(OBJECTS, indent=1),
        "[\n" + CLEAN.replace("\n", ",\n", 1) + "]\n",
        json.dumps(OBJECTS[0], indent=1),
        json.dumps({"label": {"0": 1}, "user_id": {"0": "a"}, "price": {"0": 1}}),
        json.dumps({"data": OBJECTS}),
    ],
)
def test_a_table_in_one_document_is_refused(load, text):
    with pytest.raises(es.StreamError, match='orient="records", lines=True'):
        load(text)


def test_the_other_input_type_is_named(load, tmp_path):
    with pytest.raises(es.StreamError, match=r"not JSON Lines.*input_type"):
        load("1,a,2\n")
    for text in CLEAN, CLEAN.partition("\n")[0]:
        with pytest.raises(es.StreamError, match="input_type to JSONLinesInput"):
            load(text, kind="CSVInput")
    assert type(reader_for(config_for(None), str(tmp_path / "a"))).__name__ == "JSONLinesInput"


def test_another_encoding_names_its_setting(load, caplog):
    assert load(CLEAN.encode("gb18030"))[0] == ROWS[1:]
    assert "at line 1 is not UTF-8: set data_config.file_encoding" in caplog.text
    assert load(CLEAN.encode("gb18030"), 'file_encoding: "gb18030"')[0] == ROWS


def test_a_bad_line_is_rejected_under_its_number(load, tmp_path):
    rows, offset = load(CLEAN + '\n{"label": \n' + CLEAN, f'dead_letter_dir: "{tmp_path}/dead"')
    assert (rows, counted(offset, "rejected")) == (ROWS * 2, {"not valid JSON": 1})
    [letters] = (tmp_path / "dead").iterdir()
    assert json.loads(letters.read_text())["sequence"] == 4


@pytest.mark.parametrize("line", [CLEAN.replace("\n", ""), '{"label": ' + "\0" * 99 + "1}"])
def test_a_line_that_stands_for_several_rows_is_damage(load, line):
    text = CLEAN + line + "\n" + CLEAN
    with pytest.raises(es.StreamError, match="/a' at line 3 is damaged"):
        load(text)
    rows, offset = load(text, "on_damaged: SKIP")
    assert (rows, totals(offset).damaged_bytes) == (ROWS * 2, len(line.encode()) + 1)


def test_objects_are_weighted_tags_and_lists_need_their_feature(load):
    feature = 'feature_configs {{ input_names: "{}" hash_bucket_size: 9 embedding_dim: 2 {} }}'
    tags = feature.format("user_id", 'feature_type: TagFeature kv_separator: ":"')
    text = '{"label": 1, "user_id": {"a": 0.50, "b": null, "c": 2}, "price": 1}\n'
    assert load(text, rest=tags)[0] == [(1, "a:0.5|c:2", 1)]
    text = '{"label": 1, "user_id": [1, 2], "price": 1}\n'
    with pytest.raises(es.StreamError, match="a list needs a TagFeature"):
        load(text, rest=feature.format("user_id", ""))
    with pytest.raises(es.StreamError, match="a list needs a STRING field in 'user_id'"):
        load(text, fields={"label": "INT32", "user_id": "INT64"}, rest=tags)
