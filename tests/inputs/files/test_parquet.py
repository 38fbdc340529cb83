from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import easyrec_stream as es
from easyrec_stream.inputs.files.column_sizes import dictionary_page
from tests.support.files import config_for, numbered, read, totals, write

TAGS = """feature_configs { input_names: "user_id" feature_type: TagFeature separator: ";"
                            hash_bucket_size: 10 embedding_dim: 2 }"""


def load(path, columns, **options):
    pq.write_table(pa.table(columns), path)
    return read(config_for(path, kind="ParquetInput", **options))[0]


def test_columns_are_matched_by_name_and_converted(tmp_path):
    columns = {
        "Price": pa.array([3, None], pa.int8()),
        "unused": [{"a": 1}, None],
        "User ID": pa.array(["a", None]).dictionary_encode(),
        "label": [1.0, 0.0],
    }
    assert load(tmp_path / "a", columns) == [(1, "a", 3.0), (0, "", 0.0)]


def test_a_list_is_joined_with_its_features_separator(tmp_path):
    columns = {"label": [1, 0, 1], "user_id": [[7, 8], [], None], "price": [[1.5], [2], None]}
    rows = load(tmp_path / "a", columns, rest=TAGS)
    assert rows == [(1, "7;8", 1.5), (0, "", 2.0), (1, "", 0.0)]


def test_a_missing_column_is_named_with_its_file(tmp_path):
    with pytest.raises(es.StreamError, match=r"day1' has no column 'price'.*'prices'"):
        load(tmp_path / "day1", {"label": [1], "user_id": ["a"], "prices": [1.0]})


def test_a_damaged_row_group_costs_only_its_rows(tmp_path, caplog):
    path = write("ParquetInput", tmp_path / "a", numbered(0, 300))
    column = pq.read_metadata(path).row_group(1).column(1)
    data = bytearray(path.read_bytes())
    data[column.data_page_offset - 5] ^= 0xFF
    path.write_bytes(data)
    with pytest.raises(es.StreamError, match="/a' at rows 50 to 99 is damaged"):
        read(config_for(path, kind="ParquetInput"))
    rows, offset = read(config_for(path, "on_damaged: SKIP", "ParquetInput"))
    assert rows == numbered(0, 50) + numbered(100, 300)
    assert (totals(offset).skipped, totals(offset).rejected) == (50, {})
    assert "That costs 50 rows" in caplog.text


@pytest.mark.parametrize("checksums", [False, True])
@pytest.mark.parametrize("codec", ["none", "snappy", "gzip", "zstd", "lz4", "brotli"])
def test_a_dictionarys_longest_entry_is_found_or_unknown(tmp_path, codec, checksums):
    table = pa.table({"text": ["", "x" * 300, None, "ab"] * 9})
    pq.write_table(table, tmp_path / "a", compression=codec, write_page_checksum=checksums)
    stored = pq.read_metadata(tmp_path / "a").row_group(0).column(0)
    data = (tmp_path / "a").read_bytes()
    assert dictionary_page(pa.BufferReader(data), stored) == (314, 3, 300)
    assert dictionary_page(pa.BufferReader(data[:30]), stored) is None


def test_a_time_before_1970_that_an_older_arrow_wrote_as_int96(caplog):
    path = Path(__file__).with_name("before-1970-by-arrow-21.parquet")
    config = config_for(path, 'rename_columns: "t=label"', "ParquetInput", {"label": "INT64"})
    assert read(config)[0] == [(-267_000_000,)]
    assert "Field 'label'" in caplog.text and "before 1970" in caplog.text
