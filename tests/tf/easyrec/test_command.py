"""`easyrec-stream easyrec`, with a model of the user's own that counts by its gradients."""

import json
import signal

import numpy as np
import pytest
import tensorflow as tf

from easyrec_stream.cli import main
from easyrec_stream.monitor import load_runs
from tests.support.adapters import Adapter
from tests.support.counting import counting_config, create_topic, put_ids, read_counts, saved
from tests.support.easyrec import (
    COUNTING_MODEL,
    DESCENT,
    easyrec,
    easyrec_config,
    their_estimator,
    their_main,
    their_message,
)
from tests.support.servers import addresses

SIZE = 200
BOUNDED = 'end_time: "now"'
FILES = f"""
    train_input_path: "train.csv" eval_input_path: "eval.csv" model_dir: "model"
    data_config {{
      input_type: CSVInput label_fields: "label" batch_size: 4 num_epochs: 1
      input_fields {{ input_name: "label" input_type: INT32 }}
      input_fields {{ input_name: "tags" input_type: STRING }}
      input_fields {{ input_name: "record_id" input_type: INT64 }}
    }}
    feature_configs {{ input_names: "record_id" feature_type: IdFeature num_buckets: 30 }}
    train_config {{ {DESCENT} }}
    {COUNTING_MODEL}
"""
CROSS = """feature_configs {
  feature_name: "cross" input_names: ["tags", "tags"] feature_type: ComboFeature
  hash_bucket_size: 9 combo_input_seps: ["|", "|"] combo_join_sep: "%s"
}"""


@pytest.fixture(autouse=True)
def _in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, ids in {"train.csv": range(20), "eval.csv": range(20, 30)}.items():
        (tmp_path / name).write_text("".join(f"1,a|b,{id}\n" for id in ids))


def train(text, *flags):
    with open("job.config", "w") as file:
        file.write(text)
    return easyrec("train_eval", "--pipeline_config_path=job.config", "--continue_train", *flags)


def test_our_settings_serve_every_command_and_easyrec_can_read_what_is_saved(
    hub, tmp_path, capfd, monkeypatch
):
    create_topic(hub, 2)
    put_ids(hub, range(100))
    text = easyrec_config(hub, "model", SIZE, data="batch_size: 16 filter: 'record_id % 2 == 0'")
    edits = {"data_config.shuffle_seed": 3, "data_config.batch_size": 10}
    flags = "--datahub_train_input.end_time=now", f"--edit_config_json={json.dumps(edits)}"
    assert train(text, *flags) == 0
    assert np.flatnonzero(read_counts("model")).tolist() == list(range(0, 100, 2))
    assert saved("model", "step") == 5
    log = capfd.readouterr().err
    assert "The evaluation read no rows" in log and "no source for evaluation" not in log
    their_message((tmp_path / "model/pipeline.config").read_text())

    # The saved config has no keys.
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_ID", "local")
    monkeypatch.setenv("ALIBABA_CLOUD_ACCESS_KEY_SECRET", "local")
    assert easyrec("eval", "--model_dir=model") == 1
    assert "error: The evaluation read no rows" in capfd.readouterr().err
    put_ids(hub, [100, 102, 107])
    assert easyrec("eval", "--model_dir=model") == 0
    assert json.loads((tmp_path / "model/eval_result.txt").read_text())["mean_id"] == 101

    (tmp_path / "new.csv").write_text("0,4\n0,104\n")
    assert easyrec("predict", "--model_dir=model", "--input_path=new.csv", "--output_path=out") == 0
    scores = [json.loads(line) for line in (tmp_path / "out").read_text().splitlines()]
    assert scores == [{"id": 4, "count": 1}, {"id": 104, "count": 0}]

    assert easyrec("export", "--model_dir=model", "--export_dir=export") == 0
    (export,) = (tmp_path / "export").iterdir()
    flags = f"--saved_model_dir={export}", "--input_path=new.csv", "--output_path=served"
    assert easyrec("predict", *flags, "--output_sep=;", "--output_cols=count float") == 0
    assert (tmp_path / "served/part-0.csv").read_text().split()[1:] == ["1.0;0;4", "0.0;0;104"]

    assert main(["report", "model"]) == 0
    assert load_runs("model")[-1].aggregates["trained"]["sum"] == 50


def test_rollback_and_seek_serve_its_checkpoints(hub, capfd):
    create_topic(hub)
    put_ids(hub, range(64))
    data, saving = "batch_size: 16 shuffle: false", "save_checkpoints_steps: 2 num_steps: 4"
    text = easyrec_config(hub, "model", SIZE, BOUNDED, data, saving)
    assert train(text) == 0
    capfd.readouterr()
    assert main(["checkpoints", "model", "--json"]) == 0
    assert [each["step"] for each in json.loads(capfd.readouterr().out)["checkpoints"]] == [0, 2, 4]
    assert main(["rollback", "model", "--to=2"]) == 0
    assert "export/final has exports by another program" in capfd.readouterr().out
    assert main(["seek", "job.config", "--to=latest"]) == 0
    put_ids(hub, range(64, 80))
    assert train(text) == 0
    assert np.flatnonzero(read_counts("model")).tolist() == [*range(32), *range(64, 80)]
    assert (saved("model", "trained"), saved("model", "skipped")) == (48, 32)


def test_a_changed_meaning_is_refused_before_anything_is_written(tmp_path, capfd):
    assert train(FILES) == 0
    recorded = (tmp_path / "model/pipeline.config").read_text()
    changed = FILES.replace("INT64 }", 'INT64 default_val: "1" }')
    assert train(changed) == 1
    assert "'easyrec-stream easyrec train_eval --migrate'" in capfd.readouterr().err
    assert (tmp_path / "model/pipeline.config").read_text() == recorded
    export = "export", "--pipeline_config_path=job.config", "--export_dir=export"
    assert easyrec(*export) == 1
    assert "describes a different model" in capfd.readouterr().err
    assert train(changed, "--log_format", "json", "--migrate") == 0
    assert easyrec(*export) == 0


def test_fine_tuning_takes_the_position_and_resizes_a_table_only_once(hub):
    create_topic(hub)
    put_ids(hub, range(40))
    assert train(easyrec_config(hub, "old", 50, BOUNDED)) == 0
    put_ids(hub, range(40, 60))
    text = easyrec_config(hub, "new", SIZE, BOUNDED, train="force_restore_shape_compatible: true")
    assert train(text, "--fine_tune_checkpoint=old") == 0
    put_ids(hub, range(60, 70))
    assert train(text, "--fine_tune_checkpoint=old") == 0
    assert read_counts("new/model.ckpt-0").sum() == 40
    assert read_counts("new").tolist() == [1] * 70 + [0] * (SIZE - 70)


def test_fit_on_eval_trains_on_both_sets_of_files_once_over_a_restart(hub, capfd):
    assert train(FILES, "--fit_on_eval", "--fit_on_eval_steps=1") == 0
    assert read_counts("model").sum() == 24
    assert train(FILES, "--fit_on_eval") == 0
    assert read_counts("model").tolist() == [1] * 30
    assert train(easyrec_config(hub, "other", SIZE), "--fit_on_eval") == 1
    assert "error: --fit_on_eval needs" in capfd.readouterr().err


def test_a_checkpoint_from_its_csv_reader_goes_on_if_its_ids_are_ours(capfd):
    config = their_message(FILES + CROSS % "x")
    input_fn = their_main._get_input_fn(config.data_config, config.feature_configs, "eval.csv")
    their_estimator(config).train(input_fn)
    assert train(FILES + CROSS % "x") == 1
    assert 'set combo_join_sep: "_X_"' in capfd.readouterr().err
    assert train(FILES + CROSS % "_X_") == 0
    assert "trained by a reader that keeps no position" in capfd.readouterr().err
    assert read_counts("model").tolist() == [1] * 30


def test_an_input_that_we_cannot_read_is_handed_back(tmp_path, capfd):
    batch = tf.train.SequenceExample()
    columns = batch.feature_lists.feature_list
    for id in range(4):
        columns["label"].feature.add().int64_list.value.append(1)
        columns["tags"].feature.add().bytes_list.value.append(b"a")
        columns["record_id"].feature.add().int64_list.value.append(id)
    with tf.io.TFRecordWriter("rows") as writer:
        writer.write(batch.SerializeToString())
    text = FILES.replace("CSVInput", "BatchTFRecordInput n_data_batch_tfrecord: 1")
    text = text.replace("INT32", "INT64")
    flags = "--train_input_path=rows", "--eval_input_path=rows"
    assert train(text, *flags, "--data_config.filter=label == 1") == 1
    assert "would ignore these settings" in capfd.readouterr().err
    assert train(text, *flags) == 0
    assert "BatchTFRecordInput is read by EasyRec's own reader" in capfd.readouterr().err
    assert read_counts("model").sum() == 4


def test_an_export_takes_multi_value_fields_as_lists(tmp_path):
    more = """
        feature_configs { input_names: "tags" feature_type: TagFeature hash_bucket_size: 9 }
        export_config { multi_value_fields { input_name: "tags" } }
    """
    assert train(FILES + more, "--train_config.num_steps=2") == 0
    (export,) = (tmp_path / "model/export/final").iterdir()
    inputs = tf.saved_model.load(export).signatures["serving_default"].structured_input_signature[1]
    assert inputs["tags"].shape.as_list() == [None, None]


@pytest.mark.parametrize(
    ("more", "flag", "message"),
    [
        ("export_config { gate { min_auc: 0.6 } }", "", "has no setting export_config.gate"),
        ("", "--export_config.gate.min_auc=0.6", "has no setting export_config.gate"),
        ("data_config { filtre: 'x' }", "", "no setting 'filtre'. Did you mean 'filter'?"),
        ("model_config { dcn { depth: 1 } }", "", "'depth' in the installed EasyRec"),
        ("", "--train_config.train_distribute=MirroredStrategy", "train_distribute is not"),
        ("", "--data_config.filter", "--data_config.filter needs a value"),
    ],
)
def test_what_would_have_no_effect_is_refused_before_training(tmp_path, capfd, more, flag, message):
    assert train(FILES + more, *filter(None, [flag])) == 1
    assert message in capfd.readouterr().err
    assert not (tmp_path / "model/checkpoint").exists()


def test_weights_at_a_url_are_refused(capfd):
    assert train(FILES.replace('"model"', '"oss://bucket/model"', 1)) == 1
    assert "EasyRec handles its own files, so model_dir cannot be" in capfd.readouterr().err
    assert train(FILES, "--fine_tune_checkpoint", "s3://bucket/model") == 1
    assert "fine_tune_checkpoint cannot be at s3://" in capfd.readouterr().err


def test_no_command_scores_with_weights_that_were_never_trained(tmp_path, capfd):
    (tmp_path / "job.config").write_text(FILES)
    (tmp_path / "model").mkdir()
    assert easyrec("eval", "--pipeline_config_path=job.config") == 1
    assert "model holds no checkpoint" in capfd.readouterr().err


def test_workers_with_sync_replicas_and_uneven_shards_stop_on_a_signal(hub, tmp_path):
    create_topic(hub, 2)
    put_ids(hub, range(48), shard=0)
    put_ids(hub, range(48, SIZE), shard=1)
    path, cluster = tmp_path / "job.config", addresses(chief=1, worker=1, ps=1)
    saving = "save_checkpoints_secs: 1 sync_replicas: true"
    path.write_text(counting_config(hub, tmp_path / "model", SIZE, train=saving))
    tf.distribute.Server(cluster, "ps", 0)

    def task(kind):
        described = json.dumps({"cluster": cluster, "task": {"type": kind, "index": 0}})
        return Adapter(path, "easyrec", env={"TF_CONFIG": described})

    with task("chief") as chief:
        chief.wait_until(lambda: saved("model", "step") >= 0)
        with task("worker") as worker:
            worker.wait_until(lambda: saved("model", "trained") == SIZE)
            chief.assert_on_loopback()
            worker.assert_on_loopback()
            assert "sync_replicas has no effect" in chief.stop(signal.SIGTERM)
            assert worker.wait() == 143, worker.log
    assert read_counts("model").tolist() == [1] * SIZE
