"""A rollback to before followed files that are deleted loses no row uncounted."""

from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import PositionError, StreamError
from easyrec_stream.jobs.rollback import rollback
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run.publisher import Publisher
from easyrec_stream.run.status import read_status
from tests.support.memory import take_rows

CONFIG = """train_input_path: "data" data_config {
  input_type: CSVInput follow_files: true follow_settle_secs: 0 file_part_mb: 0.0001
  batch_size: 10 shuffle: false flush_secs: 0.05 with_header: false
  input_fields { input_name: "id" input_type: INT64 } }"""


def arrive(day):
    Path(f"data/day-{day}.csv").write_text("".join(f"{day * 50 + n}\n" for n in range(50)))


def train(step, rows):
    with es.Input.from_config(es.parse_config(CONFIG)) as source:
        source.restore(Checkpoint.latest("model"))
        ids = take_rows(source, rows)
        Publisher("model", 0).publish(
            step, Offset.lazy(source.offset), lambda p: Path(f"{p}.index").touch()
        )
    return sorted(ids)


@pytest.fixture(autouse=True)
def two_days(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for day in (0, 1):
        arrive(day)
        train(5 + 5 * day, 50)
    Path("data/day-0.csv").unlink()


@pytest.mark.parametrize("name", ["day-1.csv", "moved.csv"])
def test_a_later_file_that_is_still_there_is_read_again(name):
    Path("data/day-1.csv").rename(f"data/{name}")
    list(rollback("model", "5"))
    assert train(10, 50) == list(range(50, 100))


def test_a_deleted_file_is_named_and_counted_only_on_request():
    Path("data/day-1.csv").unlink()
    with pytest.raises(
        PositionError, match=r"^50 rows .*Missing: \S*/day-1\.csv\. .*--skip_missing"
    ):
        list(rollback("model", "5"))
    assert read_status("model")["step"] == 10
    list(rollback("model", "5", skip_missing=True))
    arrive(2)
    assert train(10, 50) == list(range(100, 150))
    assert (read_status("model")["trained"], read_status("model")["skipped"]) == (100, 50)


def test_a_file_that_is_deleted_after_the_rollback_stops_training():
    list(rollback("model", "5"))
    Path("data/day-1.csv").unlink()
    with pytest.raises(StreamError, match=r"day-1\.csv"):
        train(10, 50)
