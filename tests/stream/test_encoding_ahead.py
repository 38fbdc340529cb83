"""Rows that are encoded as they are decoded must equal those that are encoded from columns."""

import random
from itertools import product

import numpy as np
import pyarrow as pa
import pytest
from google.protobuf import text_format

import easyrec_stream as es
from easyrec_stream.columns.typed import Converter
from easyrec_stream.rows.chunk import Chunk, Shard
from tests.support.features import every_kind
from tests.support.files import totals

ODD_CELLS = ["", "\\N", "NA", "x", "122.0", "22", " u1", "1e400", "-7", "é", "[1, 2]", "a:b:c"]
SETTINGS = {
    "plain": "",
    "filtered": """filter: "user != 'u3'" filter: "price > -1" keep_negatives: 0.5""",
    "weighted": """weight_expression: "if(seq == '5', 2, age)" null_values: "x" """,
    "in order": "shuffle: false",
}


def text_rows(count=900):
    """Rows for every kind of feature, of which some have an odd cell."""
    rng, (_, table) = random.Random(1), every_kind()
    usual = [[str(cell) for cell in row.values()] for row in table.to_pylist()]
    rows = [[*rng.choice(usual)] for _ in range(count)]
    for number, row in enumerate(rows):
        row[1] = f"u{number % 50}"
        if rng.random() < 0.2:
            row[rng.randrange(len(row))] = rng.choice(ODD_CELLS)
    return table.column_names, rows


def config_with(settings):
    config, _ = every_kind()
    text_format.Merge(
        f"batch_size: 32 num_epochs: 1 shuffle_seed: 5 max_bad_record_ratio: 1 {settings}",
        config.data_config,
    )
    return config


def from_csv(config, folder):
    """Two files whose columns differ in order, with lines that are no rows."""
    names, rows = text_rows()
    for name, step in (("a.csv", 1), ("b.csv", -1)):
        header, *lines = (
            ",".join(f'"{cell}"' if "," in cell else cell for cell in row[::step]).encode()
            for row in [names, *rows]
        )
        lines[5:5] = [b"", header, b"," * (len(names) - 1), b"1,2", lines[0] + b"\xff", b'1,"2']
        if not (folder / name).exists():
            (folder / name).write_bytes(b"\n".join([header, *lines]))
    config.train_input_path = str(folder / "*.csv")
    return es.Input.from_config(config)


def reader_of(config, chunk_rows, make_rows, count=900):
    names, rows = text_rows(count)

    class Listed(es.Input):
        interleave = 1

        def list_shards(self):
            return [Shard("0", closed=True)]

        def locate(self, shard, start):
            return 0

        def read(self, shard, sequence):
            for start in range(sequence, len(rows), chunk_rows):
                part = rows[start : start + chunk_rows]
                yield Chunk(make_rows(names, part), np.arange(start, start + len(part)))

    return Listed(config)


def from_messages(config, folder):
    return reader_of(config, 200, lambda _, rows: pa.array([",".join(row) for row in rows]))


def from_dictionaries(config, folder, chunk_rows=300, count=900):
    def table(names, rows):
        columns = (pa.array([cell or None for cell in cells]) for cells in zip(*rows, strict=True))
        return pa.table([column.cast(pa.string()).dictionary_encode() for column in columns], names)

    return reader_of(config, chunk_rows, table, count)


def from_tiny_chunks(config, folder):
    """They are joined in the shuffle window."""
    config.data_config.shuffle_buffer_size = 800
    return from_dictionaries(config, folder, chunk_rows=1, count=450)


def numbers(rows):
    return rows.spans.tolist(), rows.integers.tolist(), rows.floats.tolist()


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        *product([from_csv, from_messages, from_dictionaries], SETTINGS),
        (from_tiny_chunks, "weighted"),
    ],
)
def test_it_gives_the_rows_positions_and_rejects_of_batches(source, settings, tmp_path):
    config = config_with(SETTINGS[settings])
    with source(config, tmp_path) as plain:
        wanted = list(plain.batches())
    with source(config, tmp_path) as ahead:
        found = list(ahead.encoded())

    encoding, counts = es.Encoding(config), totals(wanted[-1].offset)
    assert counts.trained > 300 and len(counts.rejected) > 4
    assert [batch.offset for batch in found] == [batch.offset for batch in wanted]
    for one, other in zip(found, wanted, strict=True):
        assert numbers(one) == numbers(encoding.encode(other.table))
        assert one.table.equals(other.table)


@pytest.fixture
def decoded_again(monkeypatch):
    """The sizes of the chunks from which the text of every field has been made."""
    sizes, convert = [], Converter.__call__

    def counting(converter, raw, parts=None):
        typed = convert(converter, raw, parts)
        if parts is None and "map" in typed.columns.schema.names:
            sizes.append(len(raw))
        return typed

    monkeypatch.setattr(Converter, "__call__", counting)
    return sizes


def test_columns_are_decoded_only_when_they_are_asked_for(tmp_path, decoded_again):
    config = config_with(SETTINGS["filtered"])
    # The checks read every other field of this config, so this one has only an id feature.
    config.data_config.input_fields.add(input_name="extra", input_type="STRING")
    config.feature_configs.add(input_names=["extra"], hash_bucket_size=9, embedding_dim=2)
    names, rows = text_rows()
    lines = [[*names, "extra"], *([*row, f"e{number}"] for number, row in enumerate(rows))]
    lines = [line for line in lines if "[1, 2]" not in line and "122.0" not in line]
    (tmp_path / "rows.csv").write_text("".join(",".join(line) + "\n" for line in lines))
    config.train_input_path = str(tmp_path / "rows.csv")
    with es.Input.from_config(config) as source:
        wanted = next(source.batches()).table
    decoded_again.clear()

    with es.Input.from_config(config) as source:
        source.encode_ahead(es.Encoding(config), ["user"])
        first, second, *_ = source.batches()
    assert first.select(["user"]).equals(wanted.select(["user"]))
    assert not decoded_again
    assert first.take(np.array([7, 2, 7])).equals(wanted.take([7, 2, 7]))
    assert decoded_again == [2]
    assert first.select(["extra"]).equals(wanted.select(["extra"]))
    assert first.table.equals(wanted) and len(second.table) == 32
    assert decoded_again == [2, 8 * 32]


def test_batches_and_encoded_batches_can_take_turns(tmp_path):
    config = config_with("")
    with from_csv(config, tmp_path) as source:
        wanted = [batch.table for batch in source.batches()]
    with from_csv(config, tmp_path) as source:
        found = [next(source.batches()), next(source.encoded()), next(source.batches())]
        found += source.encoded()
    assert [batch.table for batch in found] == wanted
    assert numbers(found[-1]) == numbers(es.Encoding(config).encode(wanted[-1]))
