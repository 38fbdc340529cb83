"""Ambiguous ids and NULL markers, in each reader of text."""

import itertools

import pytest

import easyrec_stream as es
from easyrec_stream.errors import BadRecordError, ConfigError, SourceError
from easyrec_stream.jobs.init import first_config
from easyrec_stream.jobs.sample import take_sample
from easyrec_stream.localhub import LocalHub
from tests.support import sampling
from tests.support.files import config_for, counted, read, write

TOLERANT = "max_bad_record_ratio: 1"
ID = 'feature_configs { input_names: "user_id" hash_bucket_size: 99 embedding_dim: 4 }'
READERS = ["CSVInput", "RTPInput", "RTPInputV2", "messages", "packed"]


def tags(separator, kind="TagFeature"):
    return ID.replace("hash_", f'feature_type: {kind} separator: "{separator}" hash_')


@pytest.fixture(scope="module")
def hub():
    with LocalHub() as running:
        yield running


@pytest.fixture
def load(hub, tmp_path_factory):
    """The rows, and the rejects' reasons, of (label, user_id, price) as text with tabs between."""

    def load(reader, rows, settings="", features=ID, **options):
        folder = tmp_path_factory.mktemp("text")
        path, kind = folder / "data", reader
        settings = f'{TOLERANT} separator: "\\t" {settings}'
        if reader in ("messages", "packed"):
            path, kind, topic = None, "DataHubInput", folder.name
            features += f"""datahub_train_input {{ endpoint: "{hub.endpoint}" akId: "local"
                akSecret: "local" project: "shop" topic: "{topic}" end_time: "now" }}"""
        if reader == "messages":
            hub.create_topic("shop", topic)
            hub.put("shop", topic, ["\t".join(row).encode() for row in rows])
        elif reader == "packed":
            settings += ' feature_fields: "f"'
            hub.create_topic("shop", topic, {"label": "STRING", "f": "STRING"})
            hub.put("shop", topic, [(row[0], "\t".join(row[1:])) for row in rows])
        elif reader == "RTPInput":
            settings += ' selected_cols: "0,1"'
            path.write_text("".join("{};{}\t{}\n".format(*row) for row in rows))
        elif reader == "RTPInputV2":
            line = "label\x03{}\x02user_id\x03{}\x02price\x03{}\n"
            path.write_text("".join(line.format(*row) for row in rows))
        elif reader == "CSVInput":
            path.write_text("".join("\t".join(row) + "\n" for row in rows))
        else:
            write(reader, path, rows)
        found, offset = read(config_for(path, settings, kind, rest=features, **options))
        return found, counted(offset, "rejected")

    return load


def with_ids(ids):
    return [("1", id, "2") for id in ids]


def ids_of(rows):
    return [row[1] for row in rows]


@pytest.mark.parametrize("reader", [*READERS, "ParquetInput", "JSONLinesInput"])
def test_ids_that_were_floats_are_rejected_unless_they_are_meant(load, reader):
    ids = ["22", "22.0", "-7.000", "1.23e+18", "1.23457E+11", "7.1030576E18", "1e+18", "guest"]
    rows, rejected = load(reader, with_ids(ids))
    assert ids_of(rows) == ["22", "guest"]
    assert {why.partition(" (")[0]: count for why, count in rejected.items()} == {
        "id ends in .0": 2,
        "id has an exponent and may have lost digits": 4,
    }
    assert all("text_as_written" in why for why in rejected)
    assert ids_of(load(reader, with_ids(ids), 'text_as_written: "user_id"')[0]) == ids


@pytest.mark.parametrize("reader", ["CSVInput", "messages"])
@pytest.mark.parametrize(
    "ids",
    [
        ["4.0", "4.1", "10"],
        ["10", "9.0", "4.4.2", "11"],
        ["68e41234", "1e5", "0e123456", "12345E67", "1.2.3.4"],
        ["NA", "NULL", "None", "N", "\\Nx"],
        ["Heat", "2.0", "Toy Story", 'size 12"', "C++", "[REC]"],
    ],
)
def test_ordinary_text_is_read_as_written(load, reader, ids):
    assert ids_of(load(reader, with_ids(ids))[0]) == ids


def test_a_day_that_pandas_wrote_stops_the_job(tmp_path):
    write("CSVInput", tmp_path / "day1", [(1, n, 1) for n in range(500)])
    write("CSVInput", tmp_path / "day2", [(1, float(n) if n % 9 else "", 1) for n in range(500)])
    with pytest.raises(BadRecordError, match=r"id ends in \.0 .*text_as_written"):
        read(config_for(tmp_path, rest=ID))


def read_days(folder, days, restarts):
    """The kept ids and the rejects of a file for each day, in one run or with a run each day."""
    config, offset, kept = config_for(folder, TOLERANT, rest=ID), "{}", []
    for number, ids in enumerate(days, 1):
        write("CSVInput", folder / f"day{number}", with_ids(ids))
        if restarts or number == len(days):
            with es.Input.from_config(config) as source:
                source.seek(offset)
                kept += [id for b in source.batches() for id in b.table["user_id"].to_pylist()]
                offset = source.offset
    return kept, counted(offset, "rejected")


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    "days",
    [
        *itertools.permutations([["4.0"] * 300, ["4.1"], ["10"]]),
        [["16.0"], ["17.0"], ["13"], ["18.0"], ["17.1"]],
        [["3.5"], ["13", "13.0", "4.0", "5.0"] * 200],
    ],
)
def test_versions_are_read_as_written_in_any_order(tmp_path, days, restarts):
    kept, rejected = read_days(tmp_path, days, restarts)
    assert (sorted(kept), rejected) == (sorted(itertools.chain(*days)), {})


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (["22"], ["22.0"]),
        (["1.0"], ["1"]),
        (["7"], ["1.0", "2.0"]),
        (["u1"], ["90210.0", "10001.0"]),
        (["5", "1.5"], ["90210.0"] * 101),
    ],
)
def test_a_number_never_gets_two_ids(tmp_path, first, second, restarts):
    kept, rejected = read_days(tmp_path, [first, second], restarts)
    [(reason, count)] = rejected.items()
    assert (kept, count) == (first, len(second)) and "INT64" in reason


@pytest.mark.parametrize(
    "features",
    [
        'feature_configs { input_names: "price" feature_type: RawFeature }',
        'feature_configs { input_names: "user_id" feature_type: RawFeature }',
    ],
)
def test_a_field_that_is_no_id_may_hold_any_number(load, features):
    ids = ["22.0", "1.23e+18"]
    assert ids_of(load("CSVInput", with_ids(ids), features=features)[0]) == ids


def test_a_default_is_no_ambiguous_id(tmp_path):
    config = config_for(write("CSVInput", tmp_path / "a", [(1, "", 1), (1, 7, 1)]), rest=ID)
    config.data_config.input_fields[1].default_val = "-1.0"
    assert ids_of(read(config)[0]) == ["-1.0", "7"]


def test_a_number_that_a_spreadsheet_rounded_is_no_integer(load):
    fields = {"label": "INT32", "user_id": "INT64", "price": "FLOAT"}
    ids = ["1.23457E+11", "1.23e+18", "1e+05", "22.0", "1.380000123E12"]
    rows, rejected = load("CSVInput", with_ids(ids), fields=fields)
    assert (ids_of(rows), rejected) == ([100000, 22, 1380000123000], {"not a valid INT64": 2})


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("features", [tags(","), tags("|", "SequenceFeature")], ids=["tags", "seq"])
def test_a_printed_list_is_rejected_in_any_row(load, reader, features):
    fine = ["27,9", "[HD]", "[HD]|[4K]"]
    rows, rejected = load(
        reader, with_ids([*fine, "[27, 9]", "['a']", "{a,b}", "[]"]), "", features
    )
    [(reason, count)] = rejected.items()
    assert (ids_of(rows), count) == (fine, 4) and "list is in brackets" in reason


def test_a_lists_items_are_ids_too(load):
    lists = ["27,9", "27, 9", "27,9.0", "5,1.2e+18"]
    assert ids_of(load("CSVInput", with_ids(lists), features=tags(","))[0]) == ["27,9"]
    assert ids_of(load("CSVInput", with_ids(["[27, 9]"]), features=tags("[], "))[0]) == ["[27, 9]"]


@pytest.mark.parametrize("reader", ["CSVInput", "messages", "packed"])
def test_a_space_before_an_id_rejects_it(load, reader):
    ids = [" u1", "  7 ", "Heat (1995) ", " "]
    rows, rejected = load(reader, with_ids(ids))
    assert ids_of(rows) == ids[2:] and all("begins with a space" in why for why in rejected)
    assert ids_of(load(reader, with_ids(ids), 'text_as_written: "*"')[0]) == ids


def test_a_spaced_part_without_a_header_needs_its_separator(tmp_path):
    (tmp_path / "part-0").write_text("label, user_id, price\n1, u1, 2\n")
    (tmp_path / "part-1").write_text("1, u1, 2\n" * 20)
    with pytest.raises(BadRecordError, match=r"with a space \(add it to the separator"):
        read(config_for(tmp_path, rest=ID))
    assert set(ids_of(read(config_for(tmp_path, 'separator: ", "', rest=ID))[0])) == {"u1"}


def test_quotes_in_a_message_need_a_declaration(load):
    written = [("1", "u1", "2"), ("1", '"u1"', "2"), ('"1"', "u1", "2"), ("1", '"u\t1"', "2")]
    rows, rejected = load("messages", written)
    assert ids_of(rows) == ["u1"]
    assert len(rejected) == 3 and all("csv_quoting" in why for why in rejected)
    assert ids_of(load("messages", written, "csv_quoting: DOUBLED")[0]) == ["u1"] * 3 + ["u\t1"]
    assert ids_of(load("messages", written, "csv_quoting: NONE")[0]) == ["u1", '"u1"']


@pytest.mark.parametrize(
    ("reader", "ends"), [("messages", ["\n", "\r\n", "\r", ""]), ("packed", ["\n", "\r\n", ""])]
)
def test_a_line_break_at_the_end_of_a_message_is_dropped(load, reader, ends):
    fields = {"label": "INT32", "price": "FLOAT", "user_id": "STRING"}
    rows, _ = load(reader, [("1", "2", f"u\n1{end}") for end in ends], fields=fields)
    assert rows == [(1, 2, "u\n1")] * len(ends)


@pytest.mark.parametrize("reader", READERS)
def test_null_markers(load, reader):
    marks = ["\\N", "NULL", "null", "NA"]
    rows, rejected = load(reader, [("1", m, m) for m in marks] + [(m, "u", "1") for m in marks])
    assert rows == [(1, "", 0), (1, "NULL", 0), (1, "null", 0), (1, "NA", 0)]
    assert rejected == {"missing label": 4}
    declared = 'null_values: ["-", "NULL"] text_as_written: "user_id"'
    rows, _ = load(reader, [("1", "-", "-"), ("1", "NULL", "1"), ("1", "\\N", "\\N")], declared)
    assert rows == [(1, "", 0), (1, "", 1), (1, "\\N", 0)]


@pytest.mark.parametrize("reader", ["CSVInput", "messages"])
def test_null_words_in_text_that_a_feature_reads_as_a_number(load, reader):
    raw = 'feature_configs { input_names: "user_id" feature_type: RawFeature }'
    rows, rejected = load(reader, with_ids(["NULL", "N/A", "1.5"]), features=raw)
    assert (ids_of(rows), rejected) == (["", "", "1.5"], {})


def test_an_rtp_label_that_is_null_never_takes_its_default(tmp_path):
    (tmp_path / "a").write_text("".join(f"{label};u,1\n" for label in ["1", "\\N", "NULL", "?"]))
    settings = f'{TOLERANT} selected_cols: "0,1" null_values: "?"'
    config = config_for(tmp_path / "a", settings, "RTPInput")
    config.data_config.input_fields[0].default_val = "0"
    rows, offset = read(config)
    assert (rows, counted(offset, "rejected")) == ([(1, "u", 1)], {"missing label": 3})


def test_text_as_written_must_name_input_fields():
    with pytest.raises(ConfigError, match=r"no input field 'userid'\. Did you mean 'user_id'"):
        es.Input.from_config(config_for("a", 'text_as_written: "userid"'))


@pytest.fixture
def sampler(tmp_path):
    config = sampling.sampler_config(tmp_path, sampling.KINDS[0], [(0, 0)], sampler="num_sample: 1")
    config.data_config.input_fields[4].default_val = "9"
    return config


def negative(config, folder, attributes):
    sampling.write_table(folder / "items", sampling.ITEMS_HEADER, [f"5\t1\t5:{attributes}"])
    return tuple(sampling.read_batches(config)[0].negatives.to_pylist()[0].values())[1:]


def test_null_markers_in_a_samplers_table(sampler, tmp_path):
    assert negative(sampler, tmp_path, "\\N:NULL") == ("", 9)
    assert negative(sampler, tmp_path, "NA:NA") == ("NA", 9)
    sampler.data_config.null_values.append("-")
    assert negative(sampler, tmp_path, "-:-") == ("", 9)


@pytest.mark.parametrize("kind", ["22.0", "1.23e+18", " c1", '"c1"'])
def test_an_ambiguous_id_in_a_samplers_table(sampler, tmp_path, kind):
    with pytest.raises(SourceError, match=r"items:2: attribute 'kind': .*text_as_written"):
        negative(sampler, tmp_path, f"{kind}:1")
    sampler.data_config.text_as_written.append("kind")
    assert negative(sampler, tmp_path, f"{kind}:1") == (kind, 1)


def test_text_ids_in_a_samplers_table_need_a_string_field(sampler, tmp_path):
    for header in "id:string\tweight:float\tfeature:string", "id\tweight\tfeature":
        sampling.write_table(tmp_path / "items", header, ["B01\t1\t5:c:1"])
        with pytest.raises(SourceError, match="text need a STRING input field"):
            sampling.read_batches(sampler)


def first_rows(source, label):
    config = es.parse_config(first_config(es.parse_config(source), label, [], 120))
    sample = take_sample(config, "train", 3, 120)
    assert not sample.counts.rejected
    return [tuple(row.values()) for row in sample.table.to_pylist()]


def test_init_reads_ids_that_pandas_made_floats_as_integers(tmp_path):
    rows = [(n % 2, float(n % 7) if n % 5 else "") for n in range(100)]
    path = write("CSVInput", tmp_path / "a", rows, ("label", "user_id"))
    assert first_rows(f'train_input_path: "{path}"', "label") == [(0, -1), (1, 1), (0, 2)]


def test_init_finds_sparks_quoting(tmp_path):
    rows = [(n % 2, rf'"{n % 3}\"x"') for n in range(100)]
    path = write("CSVInput", tmp_path / "a", rows, ("label", "size"))
    assert first_rows(f'train_input_path: "{path}"', "label")[:2] == [(0, '0"x'), (1, '1"x')]


def test_init_finds_the_quotes_of_messages(hub, monkeypatch):
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", "local")
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "local")
    hub.create_topic("shop", "quoted")
    hub.put("shop", "quoted", [f'{n % 2},"u{n % 7}"\n'.encode() for n in range(100)])
    source = f"""datahub_train_input {{ endpoint: "{hub.endpoint}"
        project: "shop" topic: "quoted" }}"""
    assert first_rows(source, "c1") == [(0, "u0"), (1, "u1"), (0, "u2")]
