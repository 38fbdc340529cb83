"""csv_quoting, null_values and long separators, declared and not."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import easyrec_stream as es
from easyrec_stream.config.scope import Scope
from easyrec_stream.inputs.file_readers.lines import LineInput
from easyrec_stream.inputs.files import content
from easyrec_stream.validation.support import cautions
from tests.support.files import config_for, counted, read

TOLERANT = "max_bad_record_ratio: 1"


@pytest.fixture
def load(tmp_path):
    def load(text, settings="", **options):
        (tmp_path / "a").write_text(text)
        return read(config_for(tmp_path / "a", settings, **options))

    return load


def written(cell, separator, quoting):
    if quoting == "NONE" or not set(cell) & set(separator + '"\n'):
        return cell
    if quoting == "BACKSLASH":
        return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'
    return '"' + cell.replace('"', '""') + '"'


@settings(max_examples=12)
@pytest.mark.parametrize("separator", [",", "::", "，"])
@pytest.mark.parametrize("quoting", ["DOUBLED", "BACKSLASH", "NONE"])
@given(data=st.data(), part_bytes=st.integers(12, 200))
def test_any_cell_comes_back(tmp_path_factory, separator, quoting, data, part_bytes):
    pieces = ['"', "\\", "a", "\x1f", "张"] + [separator, separator[0], "\n"] * (quoting != "NONE")
    cell = st.lists(st.sampled_from(pieces), max_size=5).map("".join)
    rows = [(1, text, float(n)) for n, text in enumerate(data.draw(st.lists(cell, max_size=9)))]
    lines = [("label", "user_id", "price"), (1, "a", 0), *rows]
    path = tmp_path_factory.mktemp("dialect") / "a"
    path.write_text(
        "".join(
            separator.join(written(str(c), separator, quoting) for c in x) + "\n" for x in lines
        )
    )
    declared = f'separator: "{separator}" csv_quoting: {quoting} file_part_mb: {part_bytes / 2**20}'
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(content, "BLOCK_BYTES", 17)
        patch.setattr(LineInput, "chunk_bytes", 34)
        assert read(config_for(path, declared))[0][1:] == rows


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ('separator: "::"', '1::a::1\n1::"b::2\n0::c\n1::d::4\n'),
        ("csv_quoting: BACKSLASH", '1,a,1\n1,"b\\",2\n0,c\n1,d,4\n'),
    ],
)
def test_a_bad_line_costs_only_itself_and_is_kept_as_written(load, tmp_path, settings, text):
    rows, offset = load(text, f'{settings} {TOLERANT} dead_letter_dir: "{tmp_path}/dead"')
    assert rows == [(1, "a", 1), (1, "d", 4)]
    reasons = {why.partition(" (")[0]: rows for why, rows in counted(offset, "rejected").items()}
    assert reasons == {"stray quote or carriage return": 1, "wrong number of cells": 1}
    [letters] = (tmp_path / "dead").iterdir()
    assert f'"{text.splitlines()[2]}"' in letters.read_text()


@pytest.mark.parametrize(
    ("line", "kind", "setting"),
    [
        ('1,"12\\" pan",2\n', "CSVInput", "csv_quoting: BACKSLASH"),
        ('1,"Best" pan,2\n', "CSVInput", "csv_quoting: NONE"),
        ('1,"a,b",2\n', "CSVInputEx", "csv_quoting: DOUBLED"),
        ('"1","a","2"\n', "CSVInputEx", "csv_quoting: DOUBLED"),
    ],
)
def test_an_undeclared_dialect_is_named(load, caplog, line, kind, setting):
    assert len(load("1,a,2\n" * 20 + line, kind=kind)[0]) == 20
    assert setting in caplog.text
    for text in line * 50, "1,a,2\n" * 50 + line * 50:
        with pytest.raises(es.StreamError, match=setting):
            load(text, kind=kind)
    assert len(load(line * 50, setting, kind=kind)[0]) == 50


@pytest.mark.parametrize(
    "lines",
    [
        ['1,"a,1', '0,b",2'],
        ['1,"Best pan,1', "0,plain,2", '0,size 12",3'],
        ['1,"a,1', "cut short", '0,b",NULL'],
    ],
)
def test_rows_between_two_stray_quotes_are_counted(load, lines):
    text = "1,x,1\n" * 4 + "\n".join(lines) + "\n0,y,2\n"
    rows, offset = load(text)
    assert rows == [(1, "x", 1)] * 4 + [(0, "y", 2)]
    [(reason, count)] = counted(offset, "rejected").items()
    assert "csv_quoting" in reason and count == len(lines)
    assert load(text, "csv_quoting: DOUBLED")[0][4][1].count("\n") == len(lines) - 1


@pytest.mark.parametrize("cell", ["two\nlines", "Hello, world\nand, so on", "a,1\n\nb, c"])
def test_a_quoted_line_break_is_data(load, cell):
    assert load(f'1,"{cell}",2\n0,b,3\n')[0] == [(1, cell, 2), (0, "b", 3)]


@pytest.mark.parametrize("before", ["", "label,user_id,price\n", "1,a,2\n" * 3])
@pytest.mark.parametrize(
    "line", ["some words\n", 'a ""b"" ' * 50_000 + "\n"], ids=["short", "long"]
)
def test_a_quoted_cell_of_many_lines_may_have_1_mb(load, before, line):
    def text(size):
        return f'{before}1,"{line * (size // len(line))}",2\n0,z,3\n'

    rows, offset = load(text(900_000))
    assert [row[2] for row in rows[-2:]] == [2, 3] and not counted(offset, "rejected")
    with pytest.raises(es.StreamError, match="quoted cell spans lines for over 1 MB"):
        load(text(2_500_000))


def test_neither_one_long_line_nor_a_stray_quote_in_a_long_file_passes_that_limit(load):
    assert len(load(f'1,"{"a," * 1_000_000}",2\n0,z,3\n')[0][0][1]) == 2_000_000
    rows, offset = load('1,"a,2\n' + f"0,{'b' * 999},3\n" * 2000)
    assert len(rows) == 2000 and sum(counted(offset, "rejected").values()) == 1


def test_a_cell_that_holds_a_table_is_read_once_the_quoting_is_declared(load):
    cell = "a,1\n" + "0,b,2\n" * 5 + "0,c"
    with pytest.raises(es.StreamError, match=r"is damaged.*or DOUBLED if that cell is meant"):
        load(f'1,"{cell}",2\n')
    assert load(f'1,"{cell}",2\n', "csv_quoting: DOUBLED")[0] == [(1, cell, 2)]


@pytest.mark.parametrize("setting", ['null_values: "NA"', "csv_quoting: NONE"])
def test_a_dialect_is_not_ignored_in_silence(setting):
    def problems(kind):
        return cautions(Scope(config_for("a", setting, kind), "read"))

    assert len(problems("ParquetInput")) == len(problems("CSVInput")) + 1
