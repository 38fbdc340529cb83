"""EasyRec's own estimator and saver, with `Input` imported from us."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import ConfigError, PositionError, SourceError
from easyrec_stream.estimator import with_positions
from tests.support.counting import (
    DEADLINE_SECS,
    counting_config,
    create_topic,
    put_ids,
    read_counts,
)
from tests.support.easyrec import (
    COUNTING_MODEL,
    DESCENT,
    easyrec_config,
    their_estimator,
    their_message,
)
from tests.support.easyrec_messages import get_input_fn
from tests.support.memory import our_threads
from tests.support.servers import addresses

SIZE = 400
BOUNDED = 'end_time: "now"'


def job(hub, folder, source=BOUNDED, train="", data="", task=(0, 1), topic="clicks"):
    data = f"batch_size: 16 shuffle_buffer_size: 50 {data}"
    text = easyrec_config(hub, folder, SIZE, "", data, f"save_checkpoints_steps: 5 {train}")
    config = their_message(text)
    # EasyRec's message has no end_time, so the source comes from ours.
    ours = es.parse_config(counting_config(hub, folder, SIZE, source))
    ours.datahub_train_input.topic = topic
    return their_estimator(config), get_input_fn(config, ours.datahub_train_input, task=task)


def entries(folder):
    keys = ("sequence", "done", "trained")
    saved = json.loads(Checkpoint.at(folder).offset().text)
    return {shard: {key: entry.get(key) for key in keys} for shard, entry in saved.items()}


class Crash(tf.estimator.SessionRunHook):
    def before_run(self, run_context):
        raise ZeroDivisionError


def test_each_record_is_trained_on_once_over_restarts_and_a_crash_before_any_step(hub, tmp_path):
    create_topic(hub, 3)
    put_ids(hub, range(SIZE))
    estimator, input_fn = job(hub, tmp_path)
    estimator.train(input_fn, steps=7)
    before = entries(tmp_path)
    with pytest.raises(ZeroDivisionError):
        estimator.train(input_fn, hooks=[Crash()])
    assert entries(tmp_path) == before
    estimator, input_fn = job(hub, tmp_path)
    estimator.train(input_fn)
    assert read_counts(tmp_path).tolist() == [1] * SIZE
    assert not our_threads()


def test_a_save_that_a_kill_left_unlisted_does_not_lend_its_position(hub, tmp_path):
    create_topic(hub)
    put_ids(hub, range(SIZE))
    estimator, input_fn = job(hub, tmp_path)
    estimator.train(input_fn, steps=5)
    listed = (tmp_path / "checkpoint").read_text()
    estimator.train(input_fn, steps=5)
    (tmp_path / "checkpoint").write_text(listed)
    assert (tmp_path / "model.ckpt-10.index").exists()
    estimator.train(input_fn)
    assert read_counts(tmp_path).tolist() == [1] * SIZE


def test_a_redundant_chief_trains_on_what_it_reads(hub, tmp_path, caplog):
    create_topic(hub)
    put_ids(hub, range(SIZE))
    estimator, input_fn = job(hub, tmp_path, data="chief_redundant: true")
    estimator.train(input_fn)
    assert read_counts(tmp_path).tolist() == [1] * SIZE
    assert "chief_redundant has no effect" in caplog.text
    assert "queue_runners" not in caplog.text


def test_the_chief_keeps_the_shards_of_a_worker_that_has_had_no_batch(hub, tmp_path, monkeypatch):
    create_topic(hub, 3)
    put_ids(hub, range(250), shard=1)
    estimator, input_fn = job(hub, tmp_path)
    estimator.train(input_fn, steps=10)
    before = entries(tmp_path)["1"]
    assert before["trained"] == 160
    put_ids(hub, range(250, SIZE))
    with monkeypatch.context() as patch:
        patch.setattr(
            "easy_rec.python.utils.estimator_utils.get_task_index_and_num", lambda: (0, 2)
        )
        estimator, input_fn = job(hub, tmp_path, task=(0, 2))
        estimator.train(input_fn)
    assert entries(tmp_path)["1"] == before
    estimator, input_fn = job(hub, tmp_path)
    estimator.train(input_fn)
    assert read_counts(tmp_path).tolist() == [1] * SIZE


def test_a_chief_that_restarts_alone_takes_the_worker_back_with_the_weights(
    hub, tmp_path, monkeypatch
):
    create_topic(hub, 2)
    put_ids(hub, range(SIZE))
    cluster = addresses(chief=1, worker=1, ps=1)
    paused, restarted, finished = threading.Event(), threading.Event(), threading.Event()

    # The tasks are threads here, but EasyRec's roles and its wait at the exit are for a process.
    utils, chief_thread = "easy_rec.python.utils.estimator_utils", threading.get_ident()
    monkeypatch.setattr(f"{utils}.is_chief", lambda: threading.get_ident() == chief_thread)
    monkeypatch.setattr(f"{utils}.ExitBarrierHook.end", lambda hook, session: None)

    def task(name, index):
        described = {"cluster": cluster, "task": {"type": name, "index": 0}}
        monkeypatch.setenv("TF_CONFIG", json.dumps(described))
        return job(hub, tmp_path, train="sync_replicas: false", task=(index, 2))

    class Pause(tf.estimator.SessionRunHook):
        steps = 0

        def before_run(self, run_context):
            self.steps += 1
            if self.steps == 5:
                paused.set()
                assert restarted.wait(DEADLINE_SECS)

        def end(self, session):
            finished.set()

    class LetTheWorkerFinish(tf.estimator.SessionRunHook):
        def before_run(self, run_context):
            restarted.set()
            assert finished.wait(DEADLINE_SECS)

    chief, input_fn = task("chief", 0)
    for name in cluster:
        tf.distribute.Server(cluster, name, 0)
    with pytest.raises(ZeroDivisionError):
        chief.train(input_fn, hooks=[Crash()])
    with ThreadPoolExecutor() as pool:
        worker, input_fn = task("worker", 1)
        working = pool.submit(worker.train, input_fn, hooks=[Pause()])
        assert paused.wait(DEADLINE_SECS)
        chief, input_fn = task("chief", 0)
        chief.train(input_fn, hooks=[LetTheWorkerFinish()])
        working.result()
    counts = read_counts(tmp_path)
    assert counts.min() == 1
    # The batch with which the worker found out may have been applied.
    assert counts.sum() <= SIZE + 16
    assert not our_threads()


def test_latest_is_pinned_by_the_first_checkpoint(hub, tmp_path):
    create_topic(hub)
    put_ids(hub, range(10))
    estimator, input_fn = job(hub, tmp_path, f'offset_time: "latest" {BOUNDED}')
    estimator.train(input_fn)
    put_ids(hub, [10, 11])
    estimator.train(input_fn)
    assert np.flatnonzero(read_counts(tmp_path)).tolist() == [10, 11]


def test_fine_tuning_takes_the_position_if_there_is_one(hub, tmp_path, caplog):
    create_topic(hub)
    put_ids(hub, range(40))
    estimator, input_fn = job(hub, tmp_path / "first")
    estimator.train(input_fn)
    put_ids(hub, range(40, 50))
    # A prefix, as --fine_tune_checkpoint makes it. EasyRec does not tell its input of those.
    warm = f'fine_tune_checkpoint: "{estimator.latest_checkpoint()}"'
    estimator, input_fn = job(hub, tmp_path / "second", train=warm)
    estimator.train(input_fn)
    assert read_counts(tmp_path / "second")[:51].tolist() == [1] * 50 + [0]

    Path(Checkpoint.at(tmp_path / "first").offset_path).unlink()
    estimator, input_fn = job(hub, tmp_path / "third", train=warm)
    estimator.train(input_fn)
    assert read_counts(tmp_path / "third").sum() == 40 + 50
    assert "Reading starts where the config says" in caplog.text

    estimator, input_fn = job(hub, tmp_path / "first")
    with pytest.raises(PositionError, match=r"offset does not exist.*create that file with \{\}"):
        estimator.train(input_fn)


def test_one_function_serves_every_mode_and_evaluation_follows_the_checkpoint(hub, tmp_path):
    create_topic(hub)
    put_ids(hub, range(20))
    estimator, input_fn = job(hub, tmp_path, f'offset_time: "earliest" {BOUNDED}')
    estimator.train(input_fn)
    put_ids(hub, range(20, 31))
    assert [row["id"] for row in estimator.predict(input_fn)] == list(range(31))
    checkpoint = estimator.latest_checkpoint()
    for _ in range(2):
        assert estimator.evaluate(input_fn, checkpoint_path=checkpoint)["mean_id"] == 25

    hub.create_topic("shop", "held_out", {"label": "BIGINT", "record_id": "BIGINT"})
    hub.put("shop", "held_out", [[0, 3], [1, 5]])
    # It has no end, and evaluation is not split among the tasks.
    _, held_out = job(hub, tmp_path, source="", topic="held_out", task=(1, 2))
    assert estimator.evaluate(held_out, checkpoint_path=checkpoint)["mean_id"] == 4
    _, held_out = job(hub, tmp_path, topic="held_out")
    with pytest.raises(PositionError, match="holds positions in datahub:shop/clicks"):
        estimator.train(held_out)


def test_steps_or_stop_end_training_on_an_idle_stream(hub, tmp_path):
    create_topic(hub)
    put_ids(hub, range(16))
    estimator, input_fn = job(hub, tmp_path, source="")
    estimator.train(input_fn, steps=1)
    assert not our_threads()
    put_ids(hub, range(16, 32))

    class StopSoon(tf.estimator.SessionRunHook):
        def after_run(self, run_context, run_values):
            threading.Timer(0.3, input_fn.input_creator.stop).start()

    estimator.train(input_fn, hooks=[StopSoon()])
    assert read_counts(tmp_path).sum() == entries(tmp_path)["0"]["trained"] == 32
    assert not our_threads()


def test_errors_of_the_stream_arrive_as_they_are(hub, tmp_path):
    estimator, input_fn = job(hub, tmp_path)
    with pytest.raises(SourceError, match="shop"):
        estimator.train(input_fn)
    create_topic(hub)
    hub.put("shop", "clicks", [[None, 1]] * 2000)
    with pytest.raises(es.StreamError, match="max_bad_record_ratio"):
        estimator.train(input_fn)
    with pytest.raises(es.StreamError, match="max_bad_record_ratio"):
        estimator.evaluate(input_fn)
    assert not our_threads()


def test_such_an_estimator_can_be_wrapped_too(hub, tmp_path):
    create_topic(hub, 2)
    put_ids(hub, range(SIZE))
    estimator, input_fn = job(hub, tmp_path)
    estimator.train(input_fn, steps=3)
    with_positions(estimator).train(input_fn, steps=8).train(input_fn)
    assert read_counts(tmp_path).tolist() == [1] * SIZE


FILE_CONFIG = """
    model_dir: "%s"
    data_config {
      input_type: CSVInput label_fields: "label" batch_size: 4 num_epochs: 1
      input_fields { input_name: "label" input_type: INT32 }
      input_fields { input_name: "unused" input_type: STRING }
      input_fields { input_name: "record_id" input_type: INT64 }
    }
    feature_configs { input_names: "record_id" feature_type: IdFeature num_buckets: 30 }
"""
FILE_CONFIG += f"{COUNTING_MODEL} train_config {{ {DESCENT} }}"


@pytest.mark.parametrize(
    ("settings", "request_", "names"),
    [
        ("", {"record_id": np.int64([2, 29])}, ["input_2:0"]),
        (
            "export_config { placeholder_named_by_input: true }",
            {"record_id": np.int64([2, 29])},
            ["record_id:0"],
        ),
        (
            "export_config { multi_placeholder: false filter_inputs: false }",
            {"features": ["a,2", ",29"]},
            None,
        ),
        (
            'eval_config { metrics_set { gauc { uid_field: "unused" } } }',
            {"unused": ["a", "b"], "record_id": np.int64([2, 29])},
            ["input_2:0", "input_1:0"],
        ),
    ],
)
def test_files_are_read_and_the_export_needs_no_source(tmp_path, settings, request_, names):
    (tmp_path / "rows.csv").write_text("".join(f"1,x,{id}\n" for id in range(22)))
    config = their_message(FILE_CONFIG % (tmp_path / "model") + settings)
    estimator = their_estimator(config)
    input_fn = get_input_fn(config, str(tmp_path / "rows.csv"), "CSVInput")
    estimator.train(input_fn, steps=2).train(input_fn)
    assert read_counts(tmp_path / "model").tolist() == [1] * 22 + [0] * 8
    assert estimator.evaluate(input_fn)["mean_id"] == 10.5

    serving_fn = get_input_fn(config, None, "DataHubInput", config.export_config)
    folder = estimator.export_saved_model(str(tmp_path / "export"), serving_fn)
    loaded = tf.saved_model.load(folder)
    serve = loaded.signatures["serving_default"]
    answer = serve(**{name: tf.constant(value) for name, value in request_.items()})
    assert answer["count"].numpy().tolist() == [1, 0]
    assert [t.name for t in serve.inputs if t.dtype != tf.resource] == (names or ["features:0"])


def test_a_source_of_the_wrong_kind_is_refused():
    config = their_message(
        FILE_CONFIG % "m" + 'kafka_train_input { server: "127.0.0.1:1" topic: "t" }'
    )
    make = es.Input.create_class("DataHubInput")
    assert make.__name__ == "DataHubInput"
    with pytest.raises(ConfigError, match="must be a DatahubServer, not a KafkaServer"):
        make(config.data_config, config.feature_configs, config.kafka_train_input)
    with pytest.raises(ConfigError, match="Did you mean 'DataHubInput'"):
        es.Input.create_class("DatahubInput")
    with tf.Graph().as_default(), pytest.raises(ConfigError, match="There is no source"):
        get_input_fn(config, None)("train")


@pytest.mark.parametrize(
    ("model", "binary"),
    [
        ("deepfm { }", ["click"]),
        ("deepfm { } loss_type: L2_LOSS", []),
        ("deepfm { } num_class: 5", []),
        (
            """mmoe { task_towers { tower_name: "a" label_name: "secs" loss_type: L2_LOSS }
                      task_towers { tower_name: "b" } }""",
            ["buy"],
        ),
        (
            """esmm { ctr_tower { tower_name: "a" label_name: "click" }
                      cvr_tower { tower_name: "b" label_name: "buy" } }""",
            ["buy", "click"],
        ),
    ],
)
def test_the_labels_that_easyrec_trains_with_log_loss_must_be_binary(model, binary):
    config = their_message(
        f"""data_config {{ label_fields: ["click", "buy", "secs"] }} model_config {{ {model} }}"""
    )
    make = es.Input.create_class("CSVInput")
    creator = make(config.data_config, [], None, pipeline_config=config)
    assert creator.inputs.config.data_config.binary_labels == binary
