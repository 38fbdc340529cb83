"""Labels that no loss can use, the limits on rejects, and ids or steps that would be lost."""

import pytest

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.errors import BadRecordError, ConfigError
from tests.support.files import FIELDS, KINDS, config_for, counted, numbered, read, totals, write
from tests.support.memory import Topic

LENIENT = "max_bad_record_ratio: 1"
MODEL = """
  model_dir: "{folder}/model"
  feature_configs {{ input_names: "user_id" hash_bucket_size: 10 embedding_dim: 2 }}
  model_config {{ model_class: "DeepFM" deepfm {{ dnn {{ hidden_units: 2 }} }} {more}
    feature_groups {{ group_name: "wide" feature_names: "user_id" }}
    feature_groups {{ group_name: "deep" feature_names: "user_id" }} }}
"""
NOT_BINARY = "label is not from 0 to 1, as the loss_type needs"


def job(tmp_path, rows, settings="", kind="CSVInput", **options):
    write(kind, tmp_path / "rows", rows, tuple(options.get("fields", FIELDS)))
    return config_for(tmp_path / "rows", settings, kind, **options)


@pytest.mark.parametrize("label_type", ["INT32", "FLOAT", "STRING"])
def test_an_empty_label_or_weight_in_csv_needs_a_default(tmp_path, label_type):
    fields = {"label": label_type, "user_id": "STRING", "price": "FLOAT"}
    rows = [(1, "a", 1), ("", "b", 1), ('""', "c", 1), (0, "d", "")]
    config = job(tmp_path, rows, f'{LENIENT} sample_weight: "price"', fields=fields)
    kept, offset = read(config)
    assert [row[1] for row in kept] == ["a"]
    assert counted(offset, "rejected") == {"missing label": 2, "missing weight": 1}

    label, _, weight = config.data_config.input_fields
    label.default_val, weight.default_val = "0", "2"
    kept, _ = read(config)
    assert [(float(row[0]), row[2]) for row in kept] == [(1, 1), (0, 1), (0, 1), (0, 2)]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("loss", "kept"),
    [("CLASSIFICATION", 3), ("SIGMOID_L2_LOSS", 3), ("L2_LOSS", 5)],
)
def test_labels_must_be_in_the_range_of_the_loss(tmp_path, kind, loss, kept):
    labels = [0.0, 0.25, 1.0, -1.0, 5.0]
    model = MODEL.format(folder=tmp_path, more=f"loss_type: {loss}")
    fields = {"label": "FLOAT", "user_id": "STRING"}
    config = job(tmp_path, [(y, "u") for y in labels], LENIENT, kind, fields=fields, rest=model)
    rows, offset = read(config)
    assert [row[0] for row in rows] == labels[:kept]
    assert counted(offset, "rejected") == ({NOT_BINARY: 2} if kept == 3 else {})
    assert len(read(config, mode="predict")[0]) == 5


def test_only_labels_whose_loss_is_known_have_a_range(tmp_path):
    rows, settings = [(-1, "a", 0.5), (1, "b", 7), (1, "c", 1)], f'{LENIENT} label_fields: "price"'

    def users(more="", model=""):
        return [row[1] for row in read(job(tmp_path, rows, f"{settings} {more}", rest=model))[0]]

    assert users() == ["a", "b", "c"]
    assert users('binary_labels: "price"') == ["a", "c"]
    assert users(model=MODEL.format(folder=tmp_path, more="")) == ["b", "c"]
    assert users(model=MODEL.format(folder=tmp_path, more='label_name: "price"')) == ["a", "c"]


def test_check_names_labels_that_the_loss_cannot_use(tmp_path, capsys):
    rows = [(number % 2 * 2 - 1, "u", 1) for number in range(100)]
    config = job(tmp_path, rows, rest=MODEL.format(folder=tmp_path, more=""))
    (tmp_path / "job.config").write_text(str(config))
    assert main(["check", str(tmp_path / "job.config")]) == 1
    assert f"50 x {NOT_BINARY}" in capsys.readouterr().err
    assert not (tmp_path / "model").exists()


def read_lines(lines, data=""):
    topic = Topic(chunk_records=700)
    for line in lines:
        topic.put(0, line.encode())
    fields = """input_fields { input_name: "click" input_type: INT32 }
                input_fields { input_name: "buy" }
                input_fields { input_name: "dwell" input_type: INT32 }
                label_fields: ["click", "buy"]"""
    with topic.close().open(f"batch_size: 1000 {data}", fields=fields) as source:
        return sum(len(batch) for batch in source.batches())


@pytest.mark.parametrize(
    ("usual", "rare", "message"),
    [
        ("0,0,0", "1,0,2.5", "rows with a positive 'click' were rejected"),
        ("1,0,0", "1,1,long", "rows with a positive 'buy' were rejected"),
        ("0,0,0", "yes,0,1", "before their 'click' could be read"),
        ("0,0,0", "1,0,3,more", "'click'"),
    ],
)
def test_rare_positives_cannot_all_be_rejected_within_the_limit(usual, rare, message):
    lines = [rare if number % 200 == 199 else usual for number in range(5000)]
    with pytest.raises(BadRecordError, match=message):
        read_lines(lines)
    assert read_lines(lines, 'known_bad_records: "0:0-5000"') == 4975


def read_with_function(tmp_path, label_type, rows):
    config = job(tmp_path, rows, fields=FIELDS | {"label": label_type})
    config.data_config.input_fields[0].user_define_fn = "my_labels.to_click"
    return len(read(config)[0])


@pytest.mark.parametrize(
    ("label_type", "usual", "rare", "message"),
    [
        ("INT32", [-1], 1, "whose 'label' is from 1 to just before 2"),
        ("INT32", [1], 0, "whose 'label' is 0"),
        ("FLOAT", [0, 0.5, 3, 12], 95.5, "whose 'label' is from 64"),
        ("STRING", ["view", "skip"], "click", "whose 'label' is 'click'"),
    ],
)
def test_a_label_with_a_function_cannot_lose_its_positives(
    tmp_path, label_type, usual, rare, message
):
    labels = [rare if n % 200 == 199 else usual[n % len(usual)] for n in range(5000)]
    with pytest.raises(BadRecordError, match=message):
        read_with_function(
            tmp_path, label_type, [(y, "u", "x" if y == rare else 1) for y in labels]
        )
    rows = [(y, "u", "x" if n % 251 == 0 else 1) for n, y in enumerate(labels)]
    assert read_with_function(tmp_path, label_type, rows + [("", "u", 1)] * 15) == 4980


def test_positives_that_become_unreadable_in_mid_stream_stop_the_job():
    lines = ["1,1,0"] * 50 + ["yes,0,0" if n % 1200 == 1199 else "0,0,0" for n in range(125_000)]
    with pytest.raises(BadRecordError, match="101 rows were rejected before their 'click'"):
        read_lines(lines, "max_bad_record_ratio: 0.001")


def test_rejects_that_spare_the_positives_stay_within_the_limit():
    lines = [f"{int(n % 7 == 0)},0,{'x' if n % 150 == 0 else 1}" for n in range(15_000)]
    assert read_lines(lines) == 14_900


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["0,0,x"] * 10 + ["0,0,1"], "10 of all 11 rows"),
        (["0,0,1", "0,0", "0"], "2 of all 3 rows"),
        (["0,0,1"] * 300 + ["1,0,x"] * 4, "4 of all 4 rows with a positive 'click'"),
    ],
)
def test_a_bounded_read_of_mostly_rejects_fails(lines, message):
    with pytest.raises(BadRecordError, match=message):
        read_lines(lines)


def test_running_such_a_read_again_does_not_make_it_a_success(tmp_path):
    config = job(tmp_path, [(0, "u", "cheap")] * 10 + [(0, "u", 1)], LENIENT)
    _, offset = read(config)
    config.data_config.ClearField("max_bad_record_ratio")
    with es.Input.from_config(config) as source:
        source.seek(offset)
        with pytest.raises(BadRecordError, match="10 of all 11 rows were rejected, in earlier"):
            list(source.batches())


def ids_job(tmp_path, cells, feature, settings="", kind="CSVInput"):
    fields = {"label": "INT32", "item": "STRING" if isinstance(cells[0], str) else "INT64"}
    rest = f'feature_configs {{ input_names: "item" {feature} }}'
    return job(tmp_path, [(0, cell) for cell in cells], settings, kind, fields=fields, rest=rest)


@pytest.mark.parametrize(
    ("kind", "cells", "feature"),
    [
        ("ParquetInput", list(range(3000)), ""),
        ("CSVInput", [str(-5 - number) for number in range(40)], ""),
        ("CSVInput", ["", "", "-1", "", "500"] * 300, ""),
        ("JSONLinesInput", ["1|200|300"] * 50, "feature_type: TagFeature"),
        ("TFRecordInput", ["100|-1|-1|-1"] * 50, "feature_type: SequenceFeature"),
    ],
)
def test_training_stops_if_most_ids_are_beyond_num_buckets(tmp_path, kind, cells, feature):
    config = ids_job(tmp_path, cells, f"num_buckets: 100 {feature}", kind=kind)
    with pytest.raises(BadRecordError, match=r"ids of feature 'item' .* num_buckets"):
        read(config)
    assert len(read(config, mode="predict")[0]) == len(cells)


def test_filtered_rows_have_no_ids_out_of_range(tmp_path):
    config = ids_job(tmp_path, list(range(3000)), "num_buckets: 100", 'filter: "item < 101"')
    assert totals(read(config)[1]).ids_out_of_range == {"item": 1}


def test_a_few_ids_out_of_range_are_counted_once_across_restarts(tmp_path, capsys):
    cells = [f"1|2|3|4|{number}|{number + 1}" for number in range(1000)]
    feature = "num_buckets: 100 feature_type: SequenceFeature"
    config = ids_job(tmp_path, cells, feature, "shuffle: true shuffle_buffer_size: 300")
    offset, rows = "{}", 0
    while rows < len(cells):
        with es.Input.from_config(config) as source:
            source.seek(offset)
            batch = next(source.batches())
            offset, rows = batch.offset, rows + len(batch)
    assert totals(offset).ids_out_of_range == {"item": 900 + 901}

    (tmp_path / "model.ckpt-3.offset").write_text(offset)
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-3"\n')
    (tmp_path / "model.ckpt-3.index").touch()
    assert main(["status", str(tmp_path)]) == 0
    assert "1,801 of 'item' were unknown or beyond a limit" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("kind", "cell"),
    [("IdFeature", "{}"), ("TagFeature", "{0}|{0}"), ("SequenceFeature", "{0}||{0}")],
)
def test_unknown_words_are_counted_and_a_foreign_vocabulary_stops_training(tmp_path, kind, cell):
    # The vocabulary has the frequent words, which make up a quarter of all.
    cells = [cell.format(word) for n in range(500) for word in ("de", f"a{n}", f"b{n}", f"c{n}")]
    feature = f'feature_type: {kind} separator: "|" vocab_list: '
    rows, offset = read(ids_job(tmp_path, [*cells, ""], feature + '["de", "fr"]'))
    assert len(rows) == 2001
    assert totals(offset).ids_out_of_range == {"item": 1500 * cell.count("{")}

    config = ids_job(tmp_path, cells, feature + '["DE", "FR"]')
    with pytest.raises(BadRecordError, match=r"100% of the ids .* not in its vocabulary"):
        read(config)
    assert len(read(config, mode="predict")[0]) == 2000


@pytest.mark.parametrize(("ids", "lost"), [("hash_bucket_size: 9", 0), ("num_buckets: 24", 50)])
def test_lookup_matches_beyond_the_limit_are_counted_or_stop_training(tmp_path, ids, lost):
    def counts(matches, more=""):
        entries = "|".join(["other:1", *(f"k:{number}" for number in range(matches))])
        rest = f"""feature_configs {{ input_names: ["user_id", "map"] feature_name: "found"
                   feature_type: LookupFeature kv_separator: ":" {ids} {more} }}"""
        fields = {"label": "INT32", "user_id": "STRING", "map": "STRING"}
        config = job(tmp_path, [(0, "k", entries)] * 50, fields=fields, rest=rest)
        return totals(read(config)[1]).ids_out_of_range

    assert counts(10) == {}
    assert counts(12) == {"found (matches)": 100}
    with pytest.raises(BadRecordError, match=r"60% of the ids .* lookup_max_sel_elem_num"):
        counts(25)
    declared = counts(25, "lookup_max_sel_elem_num: 1")
    assert (declared["found (matches)"], declared.get("found", 0)) == (1200, lost)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ("", 2),
        ("max_seq_len: 50", 2),
        ("sequence_length: 1", 3),
        ("sequence_length: 4", 3),
        ("boundaries: [1, 2]", 3),
    ],
)
def test_a_raw_sequence_loses_steps_only_if_the_config_says_so(tmp_path, settings, kept):
    feature = f"feature_type: SequenceFeature sub_feature_type: RawFeature {settings}"
    rows, offset = read(ids_job(tmp_path, ["0.5", "", "1|2|3"], feature))
    assert len(rows) == kept
    assert (
        list(counted(offset, "rejected")) == ["several steps, but no sequence_length"][: 3 - kept]
    )


@pytest.mark.parametrize(
    ("kind", "cell"), [("TagFeature", "a{0};b{1};c"), ("SequenceFeature", "{0}\x03{1}")]
)
def test_lists_that_the_default_separator_does_not_split_stop_the_read(tmp_path, kind, cell):
    cells = [cell.format(number, number % 7) for number in range(300)]
    feature = f"feature_type: {kind} hash_bucket_size: 9"
    with pytest.raises(ConfigError, match=r"each whole list would be one id\. Set separator"):
        read(ids_job(tmp_path, cells, feature))
    assert len(read(ids_job(tmp_path, cells, f'{feature} separator: "|"'))[0]) == 300


def test_single_tags_with_spaces_and_commas_need_no_separator(tmp_path):
    cells = ["Science Fiction", "Washington, D.C.", "Drama"] * 100
    feature = "feature_type: TagFeature hash_bucket_size: 9"
    assert len(read(ids_job(tmp_path, cells, feature, kind="ParquetInput"))[0]) == 300


@pytest.mark.parametrize("kind", ["CSVInput", "ParquetInput"])
def test_by_default_rows_are_shuffled_across_several_batches(tmp_path, kind):
    rows, _ = read(job(tmp_path, numbered(0, 2000), "shuffle: true shuffle_seed: 1", kind))
    assert sorted(rows) == sorted(numbered(0, 2000))
    assert len({int(row[2] * 4) // 64 for row in rows[:64]}) >= 6


def test_the_default_window_does_not_hold_back_a_quiet_streams_whole_batches():
    topic = Topic(chunk_records=100, endless=True)
    topic.fill(0, 25)
    with topic.open("batch_size: 10 flush_secs: 1000") as source:
        batches = source.batches(idle_secs=60)
        assert [len(next(batches)), len(next(batches))] == [10, 10]
