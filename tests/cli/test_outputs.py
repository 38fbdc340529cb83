"""No command writes its output over something that the job reads."""

import os
from pathlib import Path

import pytest

CONFIG = """\
train_input_path: "data, gone.csv"  eval_input_path: "held/*.csv"  model_dir: "model"
data_config {
  input_type: CSVInput  label_fields: "label"  dead_letter_dir: "dead"
  input_fields { input_name: "label" input_type: INT32 }  input_fields { input_name: "user" }
}
feature_config { features { input_names: "user" vocab_file: "users.txt" embedding_dim: 2 } }
"""
READ = [
    "data/a.csv",
    "link.csv",
    "held/../held/b.csv",
    "users.txt",
    "dead/train-0.jsonl",
    "model/checkpoint",
    "model/model.ckpt-5.json",
    "model/monitor/windows/0/worker-0.json",
]


@pytest.fixture(autouse=True)
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in set(READ) - {"link.csv"}:
        path = Path(name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("" if name.startswith("dead") else "1,ann\n")
    Path("link.csv").symlink_to("data/a.csv")
    for name in ("job.config", "model/pipeline.config"):
        Path(name).write_text(CONFIG)


@pytest.mark.parametrize("command", ["stats job.config", "dead-letters job.config", "report model"])
def test_an_input_is_not_overwritten(cli, command):
    for name in [*READ, *(word for word in command.split() if word == "job.config")]:
        before = Path(name).read_bytes()
        status, _, err = cli(*command.split(), "--out", name)
        assert status and "Choose another --out" in err, name
        assert Path(name).read_bytes() == before


@pytest.mark.parametrize("command", ["stats job.config", "dead-letters job.config", "report model"])
def test_a_pipe_is_not_replaced_by_a_file(cli, command):
    os.mkfifo("pipe")
    status, _, err = cli(*command.split(), "--out", "pipe")
    assert status and "not a regular file" in err
    assert Path("pipe").is_fifo()


def test_an_earlier_output_is_replaced_but_not_while_it_is_an_input(cli):
    for _ in range(2):
        command = "stats", "job.config", "--train_input_path=data", "--out", "model/stats.json"
        assert cli(*command).status == 0
        assert cli("dead-letters", "job.config", "--out", "dead/rejects.csv").status == 0
    merged = cli("stats", "--saved", "model/stats.json", "--out", "./model/stats.json")
    assert "among the input files" in merged.err


def test_easyrec_does_not_write_its_scores_over_its_input(cli):
    Path("data/part-0.csv").write_text("1,ann\n")
    result = cli("easyrec", "predict", "--input_path=data/part-*", "--output_path", "data")
    assert result.status and "among the input files" in result.err
