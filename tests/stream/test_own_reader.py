import re
import sqlite3
import sys
from contextlib import closing

import pytest

import easyrec_stream as es
from tests.support.memory import Topic, column
from tests.support.shared import ROOT


def test_the_documented_reader_passes_the_contract(tmp_path, monkeypatch):
    page = (ROOT / "docs" / "own-reader.md").read_text()
    reader, config, check = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "sqlite_input.py").write_text(reader)
    (tmp_path / "job.config").write_text(config)
    with closing(sqlite3.connect("events.db")) as database, database:
        database.execute("CREATE TABLE events (shard INT, sequence INT, time_ms INT, id, label)")
        rows = [(i % 3, i // 3, 1_700_000_000_000 + 1000 * i, i, i % 2) for i in range(200)]
        database.executemany("INSERT INTO events VALUES (?, ?, ?, ?, ?)", rows)

    exec(check, {})  # noqa: S102 - the page's own example

    late = es.parse_config(config.replace("end_time:", 'offset_time: "1700000190" end_time:'))
    with es.Input.from_config(late) as source:
        assert sorted(column(source.batches())) == list(range(190, 200))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("MemoryInpt", "Did you mean 'MemoryInput'"),
        ("nowhere:Reader", "cannot be imported: No module named 'nowhere'"),
        ("json:loads", "not a subclass"),
    ],
)
def test_a_wrong_input_class_is_named(name, message):
    config = Topic().config()
    config.data_config.input_class = name
    with pytest.raises(es.StreamError, match=message):
        es.Input.from_config(config)
