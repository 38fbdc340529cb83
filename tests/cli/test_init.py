"""What `init` infers. tests/tf/docs/test_first_config.py trains on what it prints."""

import csv
import gzip
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import easyrec_stream as es
from easyrec_stream.config.fields import features_by_name
from easyrec_stream.jobs.sample import take_sample
from easyrec_stream.protos.dataset_pb2 import DatasetConfig
from easyrec_stream.protos.feature_pb2 import FeatureConfig
from tests.support.files import example, framed, write
from tests.support.kafka import broker  # noqa: F401
from tests.support.kafka_jobs import arrow_value

ROWS = 2000


def clicks():
    """A column of each kind, as text."""
    random = np.random.default_rng(0)
    shelf = random.integers(1000, 1050, ROWS)
    clicked = random.random(ROWS) < np.where(shelf % 2, 0.7, 0.15)

    def each(make):
        return [make(row) for row in range(ROWS)]

    def some(words, separator):
        return separator.join(random.choice(words, random.integers(1, 4), replace=False))

    return {
        "clicked": each(lambda row: int(clicked[row])),
        "User ID": random.integers(300, size=ROWS).tolist(),
        "shelf": shelf.tolist(),
        "city": random.choice(["New York", "Oslo", "NA", "\\N"], ROWS).tolist(),
        "price": each(lambda row: f"{random.lognormal(5):.2f}" if row % 9 else "N/A"),
        "views": random.integers(5000, size=ROWS).tolist(),
        "genres": each(lambda row: some(list("abcdefg"), ";")),
        "history": each(lambda row: str(random.integers(90, size=row % 5).tolist())),
        "likes": each(lambda row: some(["a:0.5", "b:1", "c:2.5", "d:0.1"], "|")),
        "vector": each(lambda row: "|".join(f"{x:.3f}" for x in random.normal(size=4))),
        "request": each(lambda row: f"r{row * 7919:x}"),
        "serial": list(range(ROWS)),
        "ts": each(lambda row: 1_700_000_000_000 + row // 3),
        "day": each(lambda row: f"2026-03-0{1 + row * 3 // ROWS}"),
        "budget": each(lambda row: f"{row * 3.7:,.2f}"),
        "weight": each(lambda row: f"{row % 70 / 4} kg"),
        "country": ["NO"] * ROWS,
        "dwell": each(lambda row: round(random.random() * 60 + 1, 1) * clicked[row]),
        "paid": each(lambda row: int(clicked[row] and row % 5 == 0)),
    }


def simple():
    return {name: clicks()[name][:200] for name in ("clicked", "User ID", "genres")} | {
        "price": [row * 37 % 101 + 0.5 for row in range(200)]
    }


def save(path, columns, header=True, encoding="utf-8", **dialect):
    with open(path, "w", newline="", encoding=encoding) as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file, **dialect).writerows([list(columns), *rows] if header else rows)


@pytest.fixture
def init(cli, tmp_path, monkeypatch):
    """The config, once `check` has passed it without a warning, and its text."""
    monkeypatch.chdir(tmp_path)

    def run(source, *flags, label="clicked"):
        status, out, err = cli("init", source, "--label", label, *flags)
        assert (status, "warning" in err) == (0, False), err
        Path("first.config").write_text(out)
        status, found, err = cli("check", "first.config", "--timeout=120")
        assert (status, "rejected" in found, "warning" in err) == (0, False, False), found + err
        return es.parse_config(out), out

    return run


def kinds(config):
    name = FeatureConfig.FeatureType.Name
    return [
        name(each.feature_type).removesuffix("Feature") for each in config.feature_config.features
    ]


def rows_of(config):
    return [list(row.values()) for row in take_sample(config, "train", 2, 120).table.to_pylist()]


def assert_simple(config):
    assert kinds(config) == ["Id", "Tag", "Raw"]
    assert rows_of(config) == [list(row) for row in zip(*simple().values(), strict=True)][:2]


def test_each_kind_of_column(init):
    save("a.csv", clicks())
    config, text = init("a.csv")
    features = features_by_name(config)
    assert dict(zip(features, kinds(config), strict=True)) == {
        **dict.fromkeys(["User_ID", "shelf", "city"], "Id"),
        **dict.fromkeys(["price", "views", "vector"], "Raw"),
        **dict.fromkeys(["genres", "history", "likes"], "Tag"),
    }
    types = {each.input_name: each.input_type for each in config.data_config.input_fields}
    assert [DatasetConfig.FieldType.Name(types[name]) for name in list(types)[:5]] == [
        *("INT32", "INT64", "INT64", "STRING", "FLOAT")
    ]
    cities = take_sample(config, "train", ROWS, 120).table["city"].to_pylist()
    assert set(cities) == {"New York", "Oslo", "NA", ""}
    assert (features["genres"].separator, features["likes"].kv_separator) == (";", ":")
    assert features["vector"].raw_input_dim == 4 and 2 < features["vector"].max_val < 6
    assert features["User_ID"].hash_bucket_size == 10_000
    # Empty prices have a bucket to themselves, and the others are about evenly filled.
    prices = take_sample(config, "train", ROWS, 120).table["price"]
    empty, smallest, *others = np.bincount(np.digitize(prices, features["price"].boundaries))
    assert (empty, smallest) == (len(range(0, ROWS, 9)), 1) and max(others) < 1.2 * min(others)
    for name, why in {
        "request": "it is a row id",
        "serial": "it is a row id",
        "ts": "it is a time",
        "day": "it is a time",
        "budget": "its numbers have units or thousands separators",
        "weight": "its numbers have units",
        "country": "it is the same",
        "dwell": "it leaks the label, as alone it has an AUC of 1",
        "paid": "it leaks the label, as it is set only in positive rows",
    }.items():
        assert f"# Left out {name}: {why}" in text
    assert "dwell" in features_by_name(init("a.csv", "--keep=dwell")[0])


@pytest.mark.parametrize(
    "form", ["tabs", "excel", "title", "gzip", "folder", "parquet", "tfrecord", "gbk"]
)
def test_any_form_of_file_gives_the_same_rows(init, form):
    columns, flags = simple(), []
    if form == "excel":
        columns["price"] = [str(price).replace(".", ",") for price in columns["price"]]
        save("data", columns, encoding="utf-8-sig", delimiter=";")
    elif form == "gbk":
        columns["价格"], flags = columns.pop("price"), ["--data_config.file_encoding=gbk"]
        save("data", columns, encoding="gbk")
    elif form == "folder":
        Path("data").mkdir()
        Path("data/_SUCCESS").touch()
        save("data/part-0", columns)
    elif form == "parquet":
        lists = [text.split(";") for text in columns["genres"]]
        pq.write_table(pa.table(columns | {"genres": lists, "extra": [[{"a": 1}]] * 200}), "data")
        config, text = init("data")
        assert kinds(config) == ["Id", "Tag", "Raw"] and "Left out extra: it holds list<" in text
        return
    elif form == "tfrecord":
        write("TFRecordInput", Path("data"), list(zip(*columns.values(), strict=True)), columns)
    else:
        save("data", columns, delimiter="\t" if form == "tabs" else ",")
        text = b"Clicks of March\n\n" * (form == "title") + Path("data").read_bytes()
        Path("data").write_bytes(gzip.compress(text) if form == "gzip" else text)
    assert_simple(init("data", *flags)[0])


def test_json_lines_with_nested_values(init):
    rows = pa.table(simple()).to_pylist()
    nested = ({"clicked": row.pop("clicked"), "of": row, "log": [{}]} for row in rows)
    Path("a.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in nested))
    config, text = init("a.jsonl")
    assert_simple(config)
    assert "of.price" in features_by_name(config) and "Left out log" in text


@pytest.mark.parametrize("kind", ["JSONLinesInput", "TFRecordInput"])
def test_keys_that_are_sometimes_absent_get_a_default(init, kind):
    rows = pa.table(simple()).to_pylist()
    for number, row in enumerate(rows):
        row |= {"coupon": f"c{number % 7}", "saved": number / 8} if number % 3 else {}
    if kind == "JSONLinesInput":
        mixed = (row | {"offer": {"id": 1} if at % 2 else "x"} for at, row in enumerate(rows))
        Path("a").write_text("".join(f"{json.dumps(row)}\n" for row in mixed))
    else:
        Path("a").write_bytes(b"".join(framed(example(row)) for row in rows))
    fields = init("a")[0].data_config.input_fields
    assert [each.input_name for each in fields if each.HasField("default_val")] == [
        "coupon",
        "saved",
    ]


def test_without_a_header_every_column_is_declared(init):
    save("a.tsv", simple() | {"serial": range(200)}, header=False, delimiter="\t")
    config, _ = init("a.tsv", label="c1")
    assert [each.input_name for each in config.data_config.input_fields][-1] == "c5"
    assert list(features_by_name(config)) == ["c2", "c3", "c4"]


def test_names_stay_text(init):
    name = 'a"\n} model_dir: "forged" # \x1b'
    save("a.csv", simple() | {name: ["x"] * 200, f"{name}2": ["x", "y"] * 100})
    config, text = init("a.csv")
    assert (config.model_dir, len(kinds(config)), "\x1b" in text) == ("model", 4, False)


def test_a_label_beyond_0_and_1_is_a_number_to_predict(init):
    save("a.csv", simple())
    assert "loss_type: L2_LOSS" in init("a.csv", label="price")[1]


@pytest.mark.parametrize("form", ["columns", "packed", "blob"])
def test_a_datahub_topic(hub, init, form, monkeypatch):
    rows = [list(row) for row in zip(*simple().values(), strict=True)]
    schema = {"clicked": "BIGINT", "user_id": "BIGINT", "genres": "STRING", "price": "DOUBLE"}
    if form == "packed":
        schema = {"clicked": "BIGINT", "features": "STRING"}
        rows = [[label, "\x02".join(map(str, rest))] for label, *rest in rows]
    elif form == "blob":
        schema, rows = None, [",".join(map(str, row)).encode() for row in rows]
    hub.create_topic("shop", "first", schema)
    hub.put("shop", "first", rows)
    Path("source.config").write_text(f"""datahub_train_input {{
      endpoint: "{hub.endpoint}" akId: "local" akSecret: "local" project: "shop" topic: "first"
    }}""")
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", "local")
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "local")
    config, text = init("source.config", label="c1" if form == "blob" else "clicked")
    assert "local" not in text
    assert text.startswith("# Secrets are left out of datahub_train_input.akId, ")
    if form == "columns":
        assert_simple(config)
    else:
        # With no name to go by, 200 rows do not tell the users' numbers from quantities.
        assert kinds(config)[1:] == ["Tag", "Raw"] and len(rows_of(config)[0]) == 4


@pytest.mark.parametrize("form", ["JSON", "CONFLUENT_JSON", "ARROW", "DELIMITED"])
def test_a_kafka_topic(broker, init, form):  # noqa: F811
    topic, rows = broker.create_topic(), pa.table(simple()).to_pylist()
    values = {
        "JSON": [json.dumps(row).encode() for row in rows],
        "CONFLUENT_JSON": [b"\0\0\0\0\7" + json.dumps(row).encode() for row in rows],
        "ARROW": [arrow_value(simple())],
        "DELIMITED": ["\t".join(map(str, row.values())).encode() for row in rows],
    }
    broker.put(topic, values[form])
    Path("a.config").write_text(
        f'kafka_train_input {{ server: "{broker.server}" topic: "{topic}" }}'
    )
    config, _ = init("a.config", label="c1" if form == "DELIMITED" else "clicked")
    assert kinds(config)[1:] == ["Tag", "Raw"]
    assert rows_of(config) == [list(row.values()) for row in rows[:2]]


@pytest.mark.parametrize(
    ("source", "label", "expected"),
    [
        ("a.csv", "clickd", "no column 'clickd'. Did you mean 'clicked'?"),
        ("a.csv", "genres", "must be 0 and 1"),
        ("bare.csv", "clicked", "With no header, they are named by their order"),
        ("short.csv", "clicked", "gave 2 rows"),
        ("leak.csv", "clicked", "No column is left"),
        ("absent.csv", "clicked", "absent.csv"),
        ("job.config", "label", "has no records"),
    ],
)
def test_mistakes_are_named(hub, cli, source, label, expected):
    save("a.csv", simple())
    save("bare.csv", simple(), header=False)
    save("short.csv", {"clicked": [0, 1], "user": ["a", "b"]})
    save("leak.csv", {"clicked": [0, 1] * 50, "user": ["a", "b"] * 50})
    status, out, err = cli("init", source, "--label", label)
    assert (status, out, expected in err) == (1, "", True), err


@pytest.mark.parametrize(
    ("column", "feature", "warning"),
    [
        ("price", "feature_type: RawFeature", "to 100.5 in the sample, and is not scaled"),
        ("price", "feature_type: RawFeature max_val: 1", "far beyond min_val and max_val"),
        ("price", "feature_type: RawFeature max_val: 100", None),
        ("price", "feature_type: RawFeature boundaries: 50", None),
        ("price", 'feature_type: RawFeature normalizer_fn: "tf.math.log1p"', None),
        (
            "genres",
            "feature_type: TagFeature hash_bucket_size: 9 separator: '|'",
            'Set separator: ";"',
        ),
        (
            "genres",
            "feature_type: SequenceFeature hash_bucket_size: 9 separator: '|'",
            'Set separator: ";"',
        ),
        ("genres", "hash_bucket_size: 9", 'make it a TagFeature with separator: ";"'),
        ("genres", 'feature_type: TagFeature hash_bucket_size: 9 separator: ";"', None),
        ("User_ID", "feature_type: TagFeature hash_bucket_size: 9", None),
    ],
)
def test_check_warns_of_values_that_do_not_suit_a_feature(hub, cli, column, feature, warning):
    save("a.csv", simple())
    Path("a.config").write_text(f"""train_input_path: "a.csv"
        data_config {{ input_type: CSVInput input_fields {{ input_name: "{column}" }} }}
        feature_configs {{ input_names: "{column}" {feature} }}""")
    status, _, err = cli("check", "a.config", "--timeout=120")
    assert status == 0, err
    assert f"a.config:3: Feature '{column}'" in err and warning in err if warning else not err


@pytest.mark.parametrize("rest", ["", 'feature_configs { input_names: "n3" num_buckets: 9 }'])
@pytest.mark.parametrize("header", ["", "n1,n2,n3\n"])
def test_a_range_that_is_not_expanded_names_the_setting(hub, cli, rest, header):
    Path("a.csv").write_text(header + "1,2,3\n" * 5)
    Path("a.config").write_text(f"""train_input_path: "a.csv" {rest}
        data_config {{ input_type: CSVInput input_fields {{ input_name: "n[1-3]" }} }}""")
    status, _, err = cli("check", "a.config", "--timeout=120")
    assert (status, "auto_expand_input_fields: true" in err.partition("error:")[2]) == (1, True)
