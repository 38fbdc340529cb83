"""Table files: their forms, their faults, and reloading."""

import gzip
import time

import pytest

import easyrec_stream as es
from easyrec_stream.errors import ConfigError, SourceError
from easyrec_stream.inputs.files import content
from easyrec_stream.inputs.sampling import tables
from easyrec_stream.jobs.check import check
from tests.support.files import totals, write
from tests.support.sampling import (
    EDGES_HEADER,
    ITEMS_HEADER,
    KINDS,
    drawn,
    item_line,
    read_batches,
    sampler_config,
    write_items,
    write_table,
)

LINES = [item_line(item) for item in (5, 6, 7)]
CLEAN = "\n".join([ITEMS_HEADER, *LINES, ""])


@pytest.fixture
def config(tmp_path):
    return sampler_config(tmp_path, KINDS[0], [(0, 0)] * 4, sampler="num_sample: 100")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.rstrip(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n \n"),
        CLEAN.replace("\t", "\x01"),
        CLEAN.replace(ITEMS_HEADER, "Item\tClicks\tAttributes"),
    ],
)
def test_forms_of_a_file(tmp_path, config, text):
    (tmp_path / "items").write_bytes(text.encode())
    rows = read_batches(config)[0].negatives.to_pylist()
    assert {tuple(row.values()) for row in rows} == {(5, "c2", 2.5), (6, "c0", 3), (7, "c1", 3.5)}


def test_several_files_and_gzip(tmp_path, config):
    (tmp_path / "part-0.gz").write_bytes(gzip.compress(CLEAN.encode()))
    write_table(tmp_path / "part-1", ITEMS_HEADER, [item_line(8)])
    config.data_config.negative_sampler.input_path = str(tmp_path / "part-*")
    assert set(drawn(read_batches(config))) == {5, 6, 7, 8}
    (tmp_path / "part-0.gz").write_bytes(gzip.compress(CLEAN.encode())[:-12])
    with pytest.raises(SourceError, match=r"part-0\.gz"):
        read_batches(config)


FORMATS = ["CSVInput", "JSONLinesInput", "ParquetInput", "TFRecordInput"]
COLUMNS = ("price", "item", "note", "kind", "weight")


@pytest.mark.parametrize("form", FORMATS)
def test_a_column_for_each_field_in_any_format(tmp_path, config, form):
    items = [(item / 2, item, "x", f"c{item % 3}", weight) for item, weight in enumerate([1, 0, 2])]
    write(form, tmp_path / "items", items, COLUMNS)
    rows = read_batches(config)[0].negatives.to_pylist()
    assert rows[0] == {"item": 2, "kind": "c2", "price": 1} and set(
        drawn(read_batches(config))
    ) == {2}
    write(form, tmp_path / "items", [row[:-1] for row in items], COLUMNS[:-1])
    assert set(drawn(read_batches(config))) == {1, 2}
    write(form, tmp_path / "items", [(1, "x")], ("item", "kind"))
    with pytest.raises((ConfigError, SourceError), match="price"):
        read_batches(config)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((1, "", "x", "c", 1), "id is not a whole number"),
        ((1, 6, "x", "c", ""), "weight is not"),
        (("cheap", 6, "x", "c", 1), "'price': not a valid FLOAT"),
        ((1, 5, "x", "c", 1), "item 5 is also at items:2"),
    ],
)
def test_a_bad_row_of_named_columns(tmp_path, config, row, message):
    write("CSVInput", tmp_path / "items", [(1, 5, "x", "c", 1), row], COLUMNS)
    with pytest.raises(SourceError, match=f"items:3: .*{message}"):
        read_batches(config)


@pytest.mark.parametrize("form", ["JSONLinesInput", "ParquetInput"])
def test_graphlearns_columns_outside_text_are_refused_by_name(tmp_path, config, form):
    write(form, tmp_path / "items", [(5, 1.0, "5:c:1")], ("id", "weight", "feature"))
    with pytest.raises(SourceError, match=r"sampler's table .* GraphLearn's .* item, kind, price"):
        read_batches(config)


@pytest.mark.parametrize("form", [None, "CSVInput", "ParquetInput"])
def test_ids_that_are_text(tmp_path, form):
    config = sampler_config(tmp_path, KINDS[3], [], sampler="num_sample: 100")
    config.data_config.input_fields[2].input_type = config.data_config.STRING
    for feature in config.feature_configs[:2]:
        feature.hash_bucket_size = 10
    (tmp_path / "rows.csv").write_text("1,bob,B01,c1,0\n1,ann,007,c1,0\n")
    items = ["B01", "B02", "007", "7"]
    if form:
        write(form, tmp_path / "items", [(1.0, item, "x", "c", 1) for item in items], COLUMNS)
        write(form, tmp_path / "hard", [("B01", "ann")], ("item", "user"))
    else:
        lines = [f"{item}\t1\t{item}:c:1" for item in items]
        write_table(tmp_path / "items", ITEMS_HEADER.replace("int64", "string"), lines)
        write_table(tmp_path / "hard", EDGES_HEADER.replace("int64", "string"), ["ann\tB01\t1"])
    [batch] = read_batches(config)
    *shared, hard = drawn([batch])
    assert (set(shared), hard, batch.hard_neg_indices.tolist()) == ({"B02", "7"}, "B01", [[1, 0]])


def test_an_empty_attribute_takes_its_default(tmp_path, config):
    config.data_config.input_fields[4].default_val = "9"
    write_table(tmp_path / "items", ITEMS_HEADER, ["5\t1\t5::"])
    assert read_batches(config)[0].negatives.to_pylist()[0] == {"item": 5, "kind": "", "price": 9}


def test_the_in_memory_sampler_finds_its_columns_by_name(tmp_path):
    config = sampler_config(tmp_path, KINDS[1], [(0, 5)], sampler="num_sample: 1")
    write_table(tmp_path / "items", "feature:string\tid:int64", ["5:c:1\t5", "6:c:1\t6"])
    assert drawn(read_batches(config)) == [6]
    config.data_config.negative_sampler_in_memory.num_eval_sample = 3
    with pytest.raises(SourceError, match="2 items, too few for 3"):
        read_batches(config)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"8\t1", "3 columns"),
        (b"x8\t1\t8:c:1", "id is not a whole number"),
        (b"8\t-1\t8:c:1", "weight is not"),
        (b"8\tnan\t8:c:1", "weight is not"),
        (b"8\t\t8:c:1", "weight is not"),
        (b"8\t1\t8:c", "too few fields for the 3 attr_fields"),
        (b"8\t1\t8:c:1:1", "too many fields"),
        (b"8\t1\t8:c:cheap", "'price': not a valid FLOAT"),
        (b"8\t1\t8:c:inf", "'price': not a finite number"),
        (b"8\t1\t8:\xff:1", "not UTF-8"),
        (b"6\t1\t6:c:1", "item 6 is also at .*items:3"),
    ],
)
def test_a_bad_line_is_named_before_any_row_is_read(tmp_path, config, monkeypatch, line, message):
    monkeypatch.setattr(content, "BLOCK_BYTES", 20)
    (tmp_path / "items").write_bytes(CLEAN.encode() + b"\n" + line)
    with es.Input.from_config(config) as source:
        with pytest.raises(SourceError, match=f"items:6: .*{message}"):
            next(source.batches())
        assert totals(source.offset).trained == 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(LINES), "items:1: the first line must be a header"),
        (CLEAN.replace("id:int64\tweight:float", "w:float\tid:int64"), "must be a header"),
        (CLEAN.replace("\t", ","), "split on TAB"),
        (ITEMS_HEADER, "has no rows"),
        (CLEAN.replace("\t1\t", "\t0\t"), "has the weight 0"),
    ],
)
def test_check_reports_a_bad_table(tmp_path, config, text, message):
    (tmp_path / "items").write_text(text)
    [problem] = check(config, "read", 10).problems
    assert message in problem


@pytest.mark.parametrize("delimiter", ["\t", "\x01"])
def test_a_third_column_of_another_name_is_still_the_weight(tmp_path, delimiter):
    config = sampler_config(tmp_path, KINDS[3], [(0, 0)])
    header, *lines = (delimiter.join(row.split()) for row in ["user item clicks", "0 1 1", "0 2 9"])
    write_table(tmp_path / "hard", header, lines)
    assert drawn(read_batches(config))[6:] == [2, 1]


def test_edges_to_unknown_items_are_left_out_with_a_warning(tmp_path, caplog):
    config = sampler_config(tmp_path, KINDS[3], [(0, 0)], hard=[(0, 1, 1), (0, 77, 2)])
    assert drawn(read_batches(config))[6:] == [1]
    assert "hard:3: item 77 is not in the item table. 1 such" in caplog.text
    write_table(tmp_path / "hard", EDGES_HEADER, ["0\t77\t1"])
    with pytest.raises(SourceError, match="neither is the item of any other edge"):
        read_batches(config)


def test_a_changed_table_is_picked_up_and_a_bad_one_is_not(tmp_path, config, monkeypatch, caplog):
    monkeypatch.setattr(tables, "CHECK_SECS", 0.01)
    config.data_config.num_epochs = 0
    deadline = time.monotonic() + 60

    def items_once(condition):
        while not condition(items := set(drawn([next(batches)]))):
            assert time.monotonic() < deadline
        return items

    with es.Input.from_config(config) as source:
        batches = source.batches()
        assert max(drawn([next(batches)])) < 20
        write_items(tmp_path, {50: 1})
        items_once(lambda items: items == {50})
        write_table(tmp_path / "items", ITEMS_HEADER, [item_line(60), "61\tx\t61:c:1"])
        assert items_once(lambda _: "items:3: the weight" in caplog.text) == {50}
        (tmp_path / "items").unlink()
        assert items_once(lambda _: "No file matches" in caplog.text) == {50}
        assert set(drawn(read_batches(config, "eval"))) == {50}
        write_items(tmp_path, {70: 1})
        items_once(lambda items: items == {70})
    assert caplog.text.count("keeps its old tables") == 2


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("num_sample", 0, "num_sample is required"),
        ("num_sample", 10**9, "at most 1,000,000"),
        ("input_path", "", "input_path is required"),
        ("item_id_field", "itme", "Did you mean 'item'"),
        ("item_id_field", "price", "must be an INT32, INT64 or STRING"),
        ("attr_fields", ["item", "item"], "a second time"),
        ("attr_fields", ["label"], "no label or weight"),
    ],
)
def test_wrong_settings(config, path, value, message):
    block = config.data_config.negative_sampler
    block.ClearField(path)
    block.MergeFrom(type(block)(**{path: value}))
    with pytest.raises(ConfigError, match=message):
        es.Input.from_config(config)


def test_nothing_may_mix_sampled_fields_with_others(config):
    config.feature_configs.add(
        feature_name="both",
        input_names=["user", "item"],
        feature_type="ComboFeature",
        hash_bucket_size=9,
        embedding_dim=4,
    )
    config.model_config.feature_groups.add(group_name="tower", feature_names=["kind", "user"])
    with pytest.raises(ConfigError, match=r"(?s)feature 'both' uses both.*'tower' uses both"):
        es.Input.from_config(config)
