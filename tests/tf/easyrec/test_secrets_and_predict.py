"""What `easyrec-stream easyrec` writes: no secret, and a score for each row in its place."""

import json
from pathlib import Path

import pytest

import easyrec_stream as es
from easyrec_stream.localhub import LocalHub
from easyrec_stream.tf.easyrec.assets import redact_saved_config
from tests.support.easyrec import COUNTING_MODEL, DESCENT, easyrec, their_main, their_message

JOB = f"""
    model_dir: "model"
    data_config {{
      label_fields: "label" batch_size: 4 num_epochs: 1
      input_fields {{ input_name: "label" input_type: INT32 }}
      input_fields {{ input_name: "record_id" input_type: INT64 }}
    }}
    feature_configs {{ input_names: "record_id" feature_type: IdFeature num_buckets: 30 }}
    train_config {{ num_steps: 2 {DESCENT} }}
    {COUNTING_MODEL}
"""
ON_DATAHUB = f"{JOB} data_config {{ input_type: DataHubInput }}"
CONFIG = "--pipeline_config_path=job.config"


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def filled_topic(hub):
    hub.create_topic("shop", "clicks", {"label": "BIGINT", "record_id": "BIGINT"})
    hub.put("shop", "clicks", [[1, id] for id in range(30)])
    return f"""endpoint: "{hub.endpoint}" akId: "SECRET-id" akSecret: "SECRET-key"
        project: "shop" topic: "clicks" """


def leaks(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert any(path.match("assets/pipeline.config") for path in files)
    return [path for path in files if b"SECRET-" in path.read_bytes()]


def test_no_secret_reaches_model_dir_an_export_or_the_log(capfd, monkeypatch):
    with LocalHub(access_id="SECRET-id", access_key="SECRET-key") as hub:
        text = f"{ON_DATAHUB} datahub_train_input {{ {filled_topic(hub)} }}"
        Path("job.config").write_text(text)
        assert (
            easyrec("train_eval", CONFIG, "--data_config.object_storage.akSecret=SECRET-oss") == 0
        )
        assert not leaks("model")
        saved = their_message(Path("model/pipeline.config").read_text())
        assert saved.datahub_train_input.IsInitialized()

        assert easyrec("eval", "--model_dir=model") == 1
        monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", "SECRET-id")
        monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "SECRET-key")
        assert easyrec("eval", "--model_dir=model") == 0
        assert easyrec("predict", CONFIG, "--output_path=scores") == 1

        # As EasyRec alone leaves it.
        login = 'kafka_eval_input { server: "a" config_global: "sasl.password=SECRET-sasl" }'
        Path("model/pipeline.config").write_text(text + login)
        assert easyrec("export", CONFIG, "--export_dir=export") == 0
    assert not leaks("export")
    (asset,) = Path("export").glob("*/assets/pipeline.config")
    assert their_message(asset.read_text()).datahub_train_input.topic == "clicks"
    assert Path("model/pipeline.config").read_text() == text + login
    output = "".join(capfd.readouterr())
    assert "SECRET-" not in output
    assert "set ALIBABA_CLOUD_ACCESS_KEY_ID" in output and "Name a file with --input_path" in output


def test_with_the_one_import_easyrec_never_writes_a_secret(monkeypatch):
    monkeypatch.setattr(their_main, "Input", es.Input)
    # This would remove them afterwards, for an EasyRec that was imported after our Input.
    monkeypatch.setattr("easyrec_stream.tf.easyrec.inputs.redact_saved_config", lambda _: None)
    with LocalHub(access_id="SECRET-id", access_key="SECRET-key") as hub:
        source = filled_topic(hub)
        Path("job.config").write_text(f"""{ON_DATAHUB} eval_config {{ num_examples: 4 }}
            datahub_train_input {{ {source} }} datahub_eval_input {{ {source} }}""")
        their_main.train_and_evaluate("job.config")
    assert not leaks("model")
    their_main.config_util.save_pipeline_config(
        their_message(Path("job.config").read_text()), "own"
    )
    assert "SECRET-key" in Path("own/pipeline.config").read_text()


def test_the_secrets_are_removed_if_easyrec_has_written_them():
    theirs = their_message(f'{JOB} datahub_train_input {{ akId: "a" akSecret: "SECRET-key" }}')
    their_main.config_util.save_message(theirs, "model/pipeline.config")
    assert "SECRET-" in Path("model/pipeline.config").read_text()
    redact_saved_config(theirs)
    assert "SECRET-" not in Path("model/pipeline.config").read_text()


def test_predict_scores_every_row_in_order_or_stops(capfd):
    Path("rows").mkdir()
    for name, ids in {"part-10.csv": range(20, 30), "part-2.csv": range(20)}.items():
        Path("rows", name).write_text("".join(f"1,{id}\n" for id in ids))
    Path("job.config").write_text(f"""{JOB}
        train_input_path: "rows" export_config {{ exporter_type: "none" }}
        data_config {{ input_type: CSVInput filter: "record_id % 7 != 0" drop_remainder: true
          max_records: 12 max_bad_record_ratio: 1 }}""")
    assert easyrec("train_eval", CONFIG) == 0

    def scored():
        lines = Path("scores").read_text().splitlines() if Path("scores").exists() else []
        return [json.loads(line)["id"] for line in lines]

    assert easyrec("predict", CONFIG, "--input_path=rows", "--output_path=scores") == 0
    assert scored() == list(range(30))
    Path("scores").unlink()
    Path("bad.csv").write_text("".join(f"1,{'five' if id == 5 else id}\n" for id in range(30)))
    assert easyrec("predict", CONFIG, "--input_path=bad.csv", "--output_path=scores") == 1
    assert "five" in capfd.readouterr().err.rpartition("error: ")[2]
    assert scored() == [0, 1, 2, 3, 4][: len(scored())]
