"""From `init` to a model that is changed, ruined and restored, all from the command line."""

import csv
import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from easyrec_stream.cli import main
from tests.support.layouts import LAYOUTS, WITHOUT_A_LABEL
from tests.support.shared import shared_path

HOUR_MS = 3_600_000
#: Of configs/movielens.config, as docs/training.md gives it.
MOVIELENS_AUC = 0.730


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """What a command prints, with its log if it is meant to fail."""
    monkeypatch.chdir(tmp_path)
    tf.keras.utils.set_random_seed(1)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status, capsys.readouterr()
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in arguments else out + err * status

    return run


@pytest.mark.parametrize(
    ("file", "label", "rows", "left_out"),
    [
        ("movielens/ratings_by_time.csv", "liked", 100_836, "timestamp"),
        ("ctr-samples/criteo.csv", "label", 200, None),
        ("ctr-samples/avazu.csv", "click", 100, "id"),
    ],
)
def test_a_first_config_trains_on_real_data(cli, file, label, rows, left_out):
    text = cli("init", shared_path(f"data/{file}"), "--label", label)
    assert f"# Left out {left_out}:" in text if left_out else "Left out" not in text
    Path("job.config").write_text(text)
    # In time order, as our own config has it.
    cli("train", "job.config", "--data_config.shuffle=false")
    status = cli("status", "model", "--json")
    assert (status["trained"], status["progressive"]["loss"] < 0.8) == (rows, True)
    assert label != "liked" or status["progressive"]["auc"] > MOVIELENS_AUC - 0.02


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_first_config_trains_on_each_well_known_layout(cli, name):
    layout = LAYOUTS[name]
    Path(layout.file).write_text(layout.text(600))
    text = cli("init", layout.file, "--label", layout.label)
    assert re.findall(r"# Left out (\S+):", text) == layout.left_out
    assert len(re.findall(r"feature_type: TagFeature", text)) == layout.lists
    Path("job.config").write_text(text)
    cli("train", "job.config")
    assert cli("status", "model", "--json")["trained"] == 600


@pytest.mark.parametrize("name", WITHOUT_A_LABEL)
def test_a_layout_without_a_label_says_what_to_write(cli, name):
    layout = WITHOUT_A_LABEL[name]
    Path(layout.file).write_text(layout.text(100))
    said = cli("init", layout.file, "--label", layout.label, status=1)
    assert "Write a column of those, with a row for each item" in said


def clicks(seed, count, inverted=False):
    random = np.random.default_rng(seed)
    item, device = random.integers(20, size=count), random.integers(2, size=count)
    price = random.uniform(0, 500, count).round(2)
    chance = 1 / (1 + np.exp(price / 200 - 2 * (item % 3 == 0) - 2 * device + 0.4))
    clicked = (random.random(count) < chance) ^ inverted
    for row in range(count):
        request, name = f"r{seed}-{row}", ("phone", "desk")[device[row]]
        yield [request, int(clicked[row]), f"i{item[row]}", float(price[row]), name]


def test_the_story(hub, cli, monkeypatch):
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", "local")
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "local")
    schema = {"request": "STRING", "clicked": "BIGINT", "item": "STRING", "price": "DOUBLE"}
    schema |= {"device": "STRING"}
    hub.create_topic("shop", "clicks", schema, shards=2)
    began = round(time.time() * 1000) - 10 * HOUR_MS

    def an_hour(hour, count, inverted=False, device=True):
        rows = [row if device else [*row[:-1], None] for row in clicks(hour, count, inverted)]
        times = np.linspace(hour, hour + 0.99, count) * HOUR_MS + began
        hub.put("shop", "clicks", rows, time_ms=times.astype(int).tolist())

    with open("held_out.csv", "w", newline="") as file:
        csv.writer(file).writerows([list(schema), *clicks(99, 2000)])

    def auc():
        flags = "--eval_input_path=held_out.csv", "--data_config.input_type=CSVInput"
        return cli("evaluate", "job.config", *flags, "--json")["metrics"]["auc"]

    def served():
        version = max(Path("model/export/latest").glob("[0-9]*"))
        return json.loads((version / "assets.extra/export.json").read_text())["step"]

    # The first config. Nothing fills `device` yet.
    an_hour(0, 4000, device=False)
    Path("source.config").write_text(f"""datahub_train_input {{
      endpoint: "{hub.endpoint}" akId: "local" akSecret: "local"
      project: "shop" topic: "clicks" end_time: "now"
    }}""")
    text = cli("init", "source.config", "--label", "clicked")
    assert "Left out request" in text and "Left out device" in text
    Path("job.config").write_text(text)
    cli("train", "job.config")
    first_auc = auc()
    assert first_auc > 0.68

    # A feature is added, and from now on exports pass a gate.
    an_hour(1, 6000)
    feature = 'features { input_names: "device" hash_bucket_size: 100 embedding_dim: 8 }'
    text = text.replace("feature_config {", f"feature_config {{ {feature}")
    text = text.replace("batch_size:", 'input_fields { input_name: "device" } batch_size:')
    text = text.replace("feature_names: [", 'feature_names: ["device", ')
    text = text.replace("train_config {", "train_config { save_checkpoints_steps: 16")
    gate = "export_interval_secs: 0 gate { max_auc_drop: 0.02 min_rows: 500 max_rows: 1000 }"
    Path("job.config").write_text(f"{text} export_config {{ {gate} }}")
    assert "feature 'device' is new" in cli("train", "job.config", status=1)
    cli("train", "job.config", "--migrate")
    good_auc, good = auc(), cli("status", "model", "--json")
    assert good_auc > first_auc + 0.03 and good["trained"] == 10_000

    # A bad hour ruins the model, but not the export.
    an_hour(2, 12_000, inverted=True)
    last_export = served()
    assert "its export was held back" in cli("train", "job.config", status=1)
    assert auc() < 0.5 and served() == last_export
    assert cli("status", "model", "--json")["gate"]["misses"] >= 2
    listed = cli("checkpoints", "model", "--json")["checkpoints"]
    assert listed[-2]["gate"]["problem"] and good["step"] in [each["step"] for each in listed]

    # Back to before it, past it, and on.
    an_hour(3, 6000)
    cli("rollback", "model", "--to", good["step"])
    assert "skipped: 0 -> 12,000 rows" in cli("seek", "job.config", "--to", began + 3 * HOUR_MS)
    cli("train", "job.config")
    status = cli("status", "model", "--json")
    assert (status["trained"], status["skipped"]) == (16_000, 12_000)
    assert not (status["filtered"] or status["rejected"] or status["expired"])
    assert auc() > good_auc - 0.01 and served() > good["step"]
