"""The log stays one line a message, and a failure tells whether a restart can help."""

import errno
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.errors import BadRecordError, ConfigError, TrainingError, restart_can_help

FORGING = "a\nerror: forged\x1b[2J\u2028.csv"
ESCAPED = r"a\nerror: forged\x1b[2J\u2028.csv"
FILES = """
train_input_path: "rows"
data_config {
  input_type: CSVInput num_epochs: 1 label_fields: "label"
  input_fields { input_name: "label" input_type: INT32 }
  input_fields { input_name: "price" input_type: FLOAT }
}
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("job.config").write_text(FILES)
    Path("rows").mkdir()
    Path("rows", FORGING).write_text("1,2\n0,cheap\n1,3\n")


def test_a_name_forges_no_line_in_a_programs_own_log(files, caplog):
    with es.Input.from_config(es.load_config("job.config")) as source:
        list(source.batches())
    logging.getLogger("other").warning("%s", FORGING)
    *ours, others = caplog.messages
    assert any(ESCAPED in message for message in ours)
    assert all(message.isprintable() for message in ours)
    assert others == FORGING


def test_nor_in_an_error(files, cli):
    status, _, err = cli("stats", "job.config", "--data_config.max_bad_record_ratio=0")
    assert status == 1
    warning, error = err.splitlines()
    assert ESCAPED in warning and ESCAPED in error


def test_json_has_an_object_a_line(files, cli):
    flags = "--log_format=json", "--data_config.max_bad_record_ratio=0"
    warning, error = map(json.loads, cli("stats", "job.config", *flags).err.splitlines())
    assert (warning["level"], warning["logger"]) == ("warning", "easyrec_stream.stream.rejects")
    assert warning["time"].endswith("+00:00") and ESCAPED in warning["message"]
    assert (error["error"], error["restart_can_help"]) == ("BadRecordError", False)


def test_an_outage_is_worth_a_restart(hub, cli):
    hub.stop()
    flags = "--log_format=json", "--datahub_train_input.max_outage_secs=0.1"
    status, _, err = cli("stats", "job.config", *flags)
    assert (status, json.loads(err.splitlines()[-1])["restart_can_help"]) == (1, True)


@pytest.mark.parametrize(
    ("kind", "cause", "expected"),
    [
        (TrainingError, OSError(errno.ENOSPC, "full"), True),
        (TrainingError, OSError(errno.EACCES, "denied"), False),
        (TrainingError, None, False),
        (BadRecordError, None, False),
        (ConfigError, OSError(errno.EIO, "unreadable"), False),
    ],
)
def test_what_a_restart_can_help(kind, cause, expected):
    error = kind()
    error.__cause__ = cause
    assert restart_can_help(error) == expected


@pytest.mark.parametrize(
    "url",
    [
        "hdfs://me:SECRET@localhost/a",
        "oss://localhost\x01id=SECRET\x02key=SECRET/a",
        "https://localhost/a?s=SECRET",
    ],
)
def test_no_log_shows_the_credentials_in_a_url(cli, files, caplog, url):
    status, out, err = cli("peek", "job.config", f"--train_input_path={url}")
    assert status == 1 and "SECRET" not in out + err
    logging.getLogger("tensorflow").warning("Using config: %s, %d", {"dir": url}, 1)
    logging.getLogger("tensorflow").warning(f"Saving to {url} now")
    assert [text.count("://localhost/a") for text in caplog.messages[-2:]] == [1, 1]
    assert "SECRET" not in caplog.text


def test_no_error_or_traceback_shows_the_credentials_in_a_url():
    assert str(ConfigError("Cannot read s3://id:SECRET@bucket/a")) == "Cannot read s3://bucket/a"
    program = """if True:
        import logging, sys, threading
        from easyrec_stream.logs import log_to_stderr

        def fail():
            raise ValueError(sys.argv[1]) from OSError(sys.argv[1])

        log_to_stderr(as_json=True)
        (thread := threading.Thread(target=fail)).start()
        thread.join()
        try:
            fail()
        except ValueError:
            logging.getLogger("easyrec_stream").exception("Failed")
            logging.getLogger("tensorflow").exception("Failed")
        fail()
    """
    command = [sys.executable, "-c", program, "oss://bucket\x01id=a\x02key=SECRET/model"]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 1 and "SECRET" not in run.stderr
    assert run.stderr.count("oss://bucket/model") == 8
