import logging
from typing import NamedTuple

import pytest

from easyrec_stream.cli import main
from easyrec_stream.localhub import LocalHub

SCHEMA = {"label": "BIGINT", "user": "STRING", "price": "STRING"}
CONFIG = """\
datahub_train_input {{
  endpoint: "{endpoint}" akId: "local" akSecret: "local" project: "shop" topic: "clicks"
}}
data_config {{
  input_type: DataHubInput
  label_fields: "label"
  dead_letter_dir: "dead"
  input_fields {{ input_name: "label" input_type: INT32 }}
  input_fields {{ input_name: "user" }}
  input_fields {{ input_name: "price" input_type: FLOAT default_val: "0.1" }}
}}
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A server with an empty topic, and `job.config` for it in the working folder."""
    monkeypatch.chdir(tmp_path)
    with LocalHub() as hub:
        hub.create_topic("shop", "clicks", schema=SCHEMA, shards=2)
        (tmp_path / "job.config").write_text(CONFIG.format(endpoint=hub.endpoint))
        yield hub


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command in this process, and leaves logging as it was."""
    log = logging.getLogger("easyrec_stream")
    level = log.level
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", log.propagate)

    def run(*arguments):
        try:
            status = main(arguments)
        except SystemExit as stop:
            status = stop.code
        return Result(status, *capsys.readouterr())

    yield run
    log.setLevel(level)
