"""A row group gives the same rows whether it is decoded whole or in steps."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from easyrec_stream.errors import SourceError
from easyrec_stream.inputs.files.row_groups import open_parquet, plan_group, read_group

ROWS, MAX_BYTES = 20_000, 100_000


@pytest.fixture
def group(tmp_path):
    ids = [None if row % 7 == 0 else f"id of row {row:08}" for row in range(ROWS)]
    table = pa.table({"a.b": ids, "unused": ids, "c": ids[::-1]})
    path = tmp_path / "a"
    pq.write_table(table, path, data_page_size=1000, write_page_checksum=True)
    return path, table.select(["c", "a.b"])


def read_into(tables, path):
    with open_parquet(str(path)) as file:
        plan = plan_group(str(path), file, 0, ["c", "a.b"], MAX_BYTES)
        assert not plan.open_columns and not plan.may_spill
        tables.extend(read_group(str(path), file, 0, ["c", "a.b"], MAX_BYTES))


def test_a_whole_group_comes_in_small_tables(group):
    path, expected = group
    read_into(tables := [], path)
    assert pa.concat_tables(tables) == expected
    assert max(table.get_total_buffer_size() for table in tables) <= MAX_BYTES


def test_the_rows_before_damage_still_come(group):
    path, expected = group
    last = pq.read_metadata(path).row_group(0).column(2)
    content = bytearray(path.read_bytes())
    content[last.dictionary_page_offset + last.total_compressed_size - 5] ^= 0xFF
    path.write_bytes(content)
    with pytest.raises(OSError, match="checksum"):
        read_into(tables := [], path)
    rows = pa.concat_tables(tables)
    assert len(rows) > ROWS * 0.8
    assert rows == expected[: len(rows)]


@pytest.mark.parametrize("room", [0, 300_000, 1_500_000])
@pytest.mark.parametrize("first_rows", [100, ROWS])
def test_columns_without_room_give_the_same_rows(tmp_path, monkeypatch, room, first_rows):
    monkeypatch.setattr("easyrec_stream.inputs.files.row_groups._FIRST_SPILL_ROWS", first_rows)
    ids = [None if row % 7 == 0 else f"id {row:08}" for row in range(ROWS)]
    columns = {
        "id": ids,
        "tags": [[id] * (row % 3) for row, id in enumerate(ids)],
        "category": pa.array(ids).dictionary_encode(),
        "offer": [{"id": id, "price": row} for row, id in enumerate(ids)],
    }
    pq.write_table(table := pa.table(columns), path := str(tmp_path / "a"))
    with open_parquet(path) as file:
        plan = plan_group(path, file, 0, list(columns), MAX_BYTES, lambda _: room)
        assert plan.may_spill
        tables = read_group(path, file, 0, list(columns), MAX_BYTES, lambda _: room)
        assert [row for each in tables for row in each.to_pylist()] == table.to_pylist()


def test_damage_in_a_spilled_column_comes_after_the_rows_before_it(group):
    path, expected = group
    data = bytearray(path.read_bytes())
    data[pq.read_metadata(path).row_group(0).column(2).data_page_offset + 20_000] ^= 1
    path.write_bytes(data)
    tables = []
    with open_parquet(str(path)) as file, pytest.raises(OSError, match="CRC"):
        tables.extend(read_group(str(path), file, 0, ["c", "a.b"], MAX_BYTES, lambda _: 0))
    rows = pa.concat_tables(tables)
    assert 0 < len(rows) < ROWS
    assert rows == expected[: len(rows)]


def test_a_missing_temporary_folder_is_not_taken_for_damage(group, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(group[0]))
    with open_parquet(str(group[0])) as file, pytest.raises(SourceError, match="Set TMPDIR"):
        list(read_group(str(group[0]), file, 0, ["c"], MAX_BYTES, lambda _: 0))


@pytest.mark.parametrize("room", [1_000_000, 1_500_000])
def test_decoded_columns_are_held_within_the_room(tmp_path, room):
    ids = [f"{row:016}" for row in range(ROWS)]
    pq.write_table(pa.table(dict.fromkeys("abcdef", ids)), path := str(tmp_path / "a"))
    with open_parquet(path) as file:
        before = pa.total_allocated_bytes()
        tables = read_group(path, file, 0, list("abcdef"), MAX_BYTES, lambda _: room)
        held = [pa.total_allocated_bytes() - before for _ in tables]
    assert room / 2 < max(held) <= room + 2 * MAX_BYTES


def test_no_temporary_file_is_needed_while_there_is_room(group, monkeypatch):
    path, expected = group
    monkeypatch.setattr("tempfile.tempdir", str(path))
    with open_parquet(str(path)) as file:
        tables = read_group(str(path), file, 0, ["c", "a.b"], MAX_BYTES, lambda _: 1_500_000)
        assert pa.concat_tables(tables) == expected


@pytest.mark.parametrize("room", [0, 10**9])
def test_only_text_with_a_small_dictionary_comes_as_one(tmp_path, room):
    few = [None if row % 7 == 0 else f"id {row % 50}" for row in range(ROWS)]
    table = pa.table(
        {
            "a": [{"b": id} for id in few],
            "a.b": few,
            "large": pa.array(few, pa.large_string()),
            "many": [f"id {row}" for row in range(ROWS)],
            "tags": [[id] for id in few],
        }
    )
    pq.write_table(table, path := str(tmp_path / "a"))
    with open_parquet(path) as file:
        tables = list(
            read_group(path, file, 0, table.column_names, MAX_BYTES, lambda _: room, True)
        )
    kinds = tables[0].schema
    assert [each.name for each in kinds if pa.types.is_dictionary(each.type)] == ["a.b", "large"]
    assert [row for each in tables for row in each.to_pylist()] == table.to_pylist()


def test_a_column_that_fell_back_to_plain_pages_is_not_read_as_a_dictionary(tmp_path):
    table = pa.table({"id": [f"id {row}" for row in range(ROWS)]})
    pq.write_table(table, path := str(tmp_path / "a"), dictionary_pagesize_limit=1000)
    with open_parquet(path) as file:
        assert not plan_group(path, file, 0, ["id"]).dictionaries


def test_tables_of_dictionaries_are_small_once_decoded(tmp_path):
    table = pa.table({"text": ["x" * 1000, "y" * 1000] * 1000})
    pq.write_table(table, path := str(tmp_path / "a"))
    with open_parquet(path) as file:
        tables = list(read_group(path, file, 0, ["text"], MAX_BYTES, keep_dictionaries=True))
    assert pa.types.is_dictionary(tables[0]["text"].type)
    assert max(each.cast(table.schema).nbytes for each in tables) <= MAX_BYTES
    assert pa.concat_tables(tables).cast(table.schema) == table


def edited(path, old, new):
    """Reads three ids in turn, after an edit of the last place where the file has `old`."""
    table = pa.table({"id": ["id-a", "id-b", "id-c"] * ROWS})
    pq.write_table(table, path, compression="none", write_statistics=False, store_schema=False)
    path.write_bytes(new.join(path.read_bytes().rsplit(old, 1)))
    with open_parquet(str(path)) as file:
        for each in read_group(str(path), file, 0, ["id"], MAX_BYTES, keep_dictionaries=True):
            yield from each["id"].cast(pa.binary()).to_pylist()


@pytest.mark.parametrize("entry", [b"id-a", b"id-\xff"])
def test_a_dictionary_with_a_repeated_or_invalid_entry_gives_what_it_holds(tmp_path, entry):
    assert list(edited(tmp_path / "a", b"id-b", entry)) == [b"id-a", entry, b"id-c"] * ROWS


def test_an_index_beyond_its_dictionary_is_damage(tmp_path):
    # Each index takes two bits, so these bytes hold twelve of them.
    ids = []
    with pytest.raises((OSError, ValueError)):
        ids.extend(edited(tmp_path / "a", b"\x24\x49\x92", b"\xff\xff\xff"))
    assert 2 * ROWS < len(ids) < 3 * ROWS
    assert ids == ([b"id-a", b"id-b", b"id-c"] * ROWS)[: len(ids)]
