"""A value gives the same text and id whichever source, format and column type carries it."""

import datetime
import itertools
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import easyrec_stream as es
from easyrec_stream.inputs.kafka.arrow_values import ArrowValues
from easyrec_stream.localhub import LocalHub
from easyrec_stream.rows.checks import Checker
from easyrec_stream.rows.schema import Schema
from easyrec_stream.stream.budget import Budget
from tests.support import datahub_jobs, files
from tests.support.datahub_batches import avro_batch, binary_batch, binary_row
from tests.support.kafka_jobs import arrow_value

DECIMAL, F32, F64 = pa.decimal128(38, 18), pa.float32(), pa.float64()
TIMES = [pa.timestamp("s"), pa.timestamp("ms", "Asia/Shanghai"), pa.timestamp("us", "UTC")]
#: Each kind of value, and the types that hold it exactly.
TYPES = {
    "small": [pa.int32(), pa.uint64(), F32, F64, DECIMAL],
    "large": [pa.int64(), F64, DECIMAL],
    "huge": [pa.int64(), DECIMAL],
    "short": [F32, F64, DECIMAL],
    "long": [F64, DECIMAL],
    "time": [*TIMES, pa.timestamp("ns")],
}
COLUMNS = [
    (f"{kind}{number}_{field_type.lower()}", kind, column_type, field_type)
    for kind, types in TYPES.items()
    for number, column_type in enumerate(types)
    for field_type in (["STRING"] if kind in ("short", "long") else ["STRING", "INT64"])
]
FIELDS = {"label": "INT32"} | {name: field_type for name, _, _, field_type in COLUMNS}
FEATURES = " ".join(
    f'feature_configs {{ input_names: "{name}" hash_bucket_size: 1000000007 embedding_dim: 2 }}'
    for name, *_ in COLUMNS
)
EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


def fractions(digits):
    whole = st.integers(-(10**digits) + 1, 10**digits - 1)
    return st.builds(lambda n, places: Decimal(n).scaleb(-places), whole, st.integers(0, 12))


ROW = st.fixed_dictionaries(
    {
        "small": st.integers(0, 2**24 - 1),
        "large": st.integers(-(2**53) + 1, 2**53 - 1),
        "huge": st.integers(-(2**63), 2**63 - 1),
        "short": fractions(6),
        "long": fractions(15),
        "time": st.integers(-(10**9), 9 * 10**9).map(lambda s: EPOCH + datetime.timedelta(0, s)),
    }
)
EDGES = [
    {"small": 0, "large": 13800001234, "huge": 2**63 - 1, "short": Decimal("1e-7")},
    {"small": 100, "large": 10**15, "huge": 0, "short": Decimal("100000")},
]


def right(value, field_type):
    if isinstance(value, datetime.datetime):
        micros = (value - EPOCH) // datetime.timedelta(microseconds=1)
        return f"{value:%Y-%m-%d %H:%M:%S.%f}" if field_type == "STRING" else micros
    return format(Decimal(value).normalize(), "f") if field_type == "STRING" else value


def carried(value, kind, field_type):
    """As a format without decimals or times holds it: those are then a float, text or a count."""
    if pa.types.is_timestamp(kind):
        return right(value, field_type)
    return float(value) if pa.types.is_floating(kind) else value


def typed(rows):
    columns = {"label": pa.array([1] * len(rows))}
    for name, kind, column_type, _ in COLUMNS:
        to = float if pa.types.is_floating(column_type) else lambda value: value
        columns[name] = pa.array([to(row[kind]) for row in rows], column_type)
    return pa.table(columns)


def file_configs(folder, rows):
    def each(spell):
        return [{"label": 1} | {c[0]: spell(row[c[1]], *c[2:]) for c in COLUMNS} for row in rows]

    def in_json(value, kind, field_type):
        cell = carried(value, kind, field_type)
        # With a point, some larger ones could not be told from a double that has lost digits.
        if kind == DECIMAL and abs(cell) >= 2**53:
            return str(cell)
        if kind == DECIMAL:
            return f"{Decimal(cell):.18f}"
        return f'"{cell}"' if isinstance(cell, str) else repr(cell)

    def in_tfrecord(value, kind, field_type):
        is_held = kind == F32 or not (kind == F64 or isinstance(value, Decimal))
        return carried(value, kind, field_type) if is_held else right(value, field_type)

    pq.write_table(typed(rows), folder / "a")
    pq.write_table(typed(rows), folder / "int96", use_deprecated_int96_timestamps=True)
    lines = ("{" + ",".join(f'"{k}": {v}' for k, v in row.items()) + "}\n" for row in each(in_json))
    (folder / "json").write_text("".join(lines))
    cells = each(lambda value, _, field_type: right(value, field_type))
    files.write("CSVInput", folder / "csv", [row.values() for row in cells], tuple(FIELDS))
    records = [row.values() for row in each(in_tfrecord)]
    files.write("TFRecordInput", folder / "tf", records, tuple(FIELDS))
    kinds = {
        "a": "Parquet",
        "int96": "Parquet",
        "json": "JSONLines",
        "csv": "CSV",
        "tf": "TFRecord",
    }
    for name, kind in kinds.items():
        yield files.config_for(folder / name, "", f"{kind}Input", FIELDS, FEATURES)


def datahub_configs(hub, topic, rows):
    names = {F32: "FLOAT", F64: "DOUBLE", DECIMAL: "DECIMAL"}
    types = ["BIGINT"] + [
        "TIMESTAMP" if kind == "time" else names.get(column_type, "BIGINT")
        for _, kind, column_type, _ in COLUMNS
    ]
    values = [[1] + [carried(row[c[1]], c[2], "INT64") for c in COLUMNS] for row in rows]
    for row in values:
        row[:] = [
            format(Decimal(value), ".18E") if kind == "DECIMAL" else value
            for value, kind in zip(row, types, strict=True)
        ]
    batches = {
        "binary": binary_batch([binary_row(types, row) for row in values]),
        "avro": avro_batch(types, values),
    }
    for way in "plain", *batches:
        hub.create_topic("shop", topic + way, dict(zip(FIELDS, types, strict=True)))
        if way in batches:
            hub.put_batch("shop", topic + way, 0, batches[way])
        else:
            hub.put("shop", topic + way, values, check=False)
        protocol = "BATCH" if way in batches else "PROTOBUF"
        config = datahub_jobs.config(
            hub, fields=FIELDS, batch_size=64, project="shop", topic=topic + way, protocol=protocol
        )
        config.MergeFrom(es.parse_config(FEATURES))
        yield config


def arrow_rows(config, rows):
    schema = Schema(config, "train")
    chunk = ArrowValues(schema, "t", Budget(256))(
        [arrow_value(dict(zip(FIELDS, typed(rows).columns, strict=True)))]
    )
    checked = Checker(config, "train", schema, "t").check(chunk, np.arange(len(rows)), None, 0)
    assert not checked.codes.any()
    return checked.table.to_pylist()


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with LocalHub(tmp_path_factory.mktemp("hub")) as hub:
        yield hub, map("t{}".format, itertools.count(100))


@settings(max_examples=3)
@example(rows=[edge | {"long": Decimal("-1.50"), "time": EPOCH} for edge in EDGES])
@given(rows=st.lists(ROW, min_size=20, max_size=40))
def test_one_value_one_id(tmp_path_factory, hub, rows):
    expected = [{"label": 1} | {c[0]: right(row[c[1]], c[3]) for c in COLUMNS} for row in rows]
    configs = [*file_configs(tmp_path_factory.mktemp("values"), rows)]
    assert arrow_rows(configs[0], rows) == expected
    ids = {}
    for config in *configs, *datahub_configs(hub[0], next(hub[1]), rows):
        with es.Input.from_config(config) as source:
            found = [row for batch in source.batches() for row in batch.table.to_pylist()]
        for row, wanted in zip(found, expected, strict=True):
            assert row == wanted, source.topic
        with es.Input.from_config(config) as source:
            batches = list(source.encoded())
        for name, kind, _, field_type in COLUMNS:
            found = [id for batch in batches for id in batch.ids[name].values.tolist()]
            # A whole number's id does not depend on the field's type either. A time's does.
            assert ids.setdefault((kind, kind == "time" and field_type), found) == found


def parquet_rows(tmp_path, column, field_type, feature=""):
    pq.write_table(pa.table({"label": [1] * len(column), "v": column}), tmp_path / "a")
    rest = feature and f'feature_configs {{ input_names: "v" {feature} }}'
    fields = {"label": "INT32", "v": field_type}
    config = files.config_for(tmp_path / "a", "", "ParquetInput", fields, rest)
    rows, offset = files.read(config)
    return [value for _, value in rows], files.counted(offset, "rejected")


def test_a_quantity_may_be_large_and_a_time_is_then_a_number(tmp_path, caplog):
    raw = "feature_type: RawFeature"
    assert parquet_rows(tmp_path, [1e20], "STRING", raw)[0] == ["100000000000000000000"]
    assert parquet_rows(tmp_path, pa.array([7], pa.timestamp("us")), "STRING", raw)[0] == ["7"]
    assert not caplog.text


def test_a_time_that_would_wrap_is_rejected(tmp_path):
    column = pa.array([1, 2**62, None], pa.timestamp("ms"))
    assert parquet_rows(tmp_path, column, "INT64") == ([1000, 0], {"time out of range": 1})
