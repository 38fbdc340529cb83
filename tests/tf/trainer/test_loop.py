"""Whole runs in this process, on a local DataHub."""

import json
import os
import resource
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.cli import main
from easyrec_stream.config import parse_config
from easyrec_stream.errors import BadRecordError, PositionError, TrainingError
from easyrec_stream.inputs.datahub.input import DataHubInput
from easyrec_stream.jobs.check import check
from easyrec_stream.jobs.evaluator import run_evaluator
from easyrec_stream.jobs.train import train
from easyrec_stream.run.session import Observer
from easyrec_stream.run.status import read_status
from tests.support.counting import (
    PROJECT,
    SCHEMA,
    TOPIC,
    counting_config,
    create_topic,
    put_ids,
    read_counts,
    saved,
)
from tests.support.scoring import load_network

SIZE = 200
BOUNDED = 'end_time: "now"'
IN_ORDER = "batch_size: 16 shuffle: false"


@pytest.fixture
def job(hub, tmp_path):
    create_topic(hub)

    def config(folder="model", source=BOUNDED, data=IN_ORDER, train="", plug_in=None, size=SIZE):
        folder = folder if "://" in folder else tmp_path / folder
        made = parse_config(counting_config(hub, folder, size, source, data, train))
        if plug_in:
            made.model_config.model_class = f"tests.support.plug_ins:{plug_in}"
        return made

    return config


def trained_ids(checkpoint):
    counts = read_counts(checkpoint)
    return np.repeat(np.arange(len(counts)), counts).tolist()


def tensors(checkpoint):
    prefix = str(checkpoint)
    return {
        name: tf.train.load_variable(prefix, name) for name, _ in tf.train.list_variables(prefix)
    }


class WhenIdle(Observer):
    def __init__(self, action):
        self.on_idle = action


def sigterm():
    os.kill(os.getpid(), signal.SIGTERM)


def test_a_resumed_run_equals_an_unbroken_one(hub, job):
    put_ids(hub, range(SIZE))
    decay = """optimizer_config { adam_optimizer { learning_rate {
        exponential_decay_learning_rate { initial_learning_rate: .1 decay_steps: 2 } } } }"""
    tf.keras.utils.set_random_seed(1)
    whole = train(job("whole", train=decay))
    tf.keras.utils.set_random_seed(1)
    first = train(job(train=f"num_steps: 5 {decay}"))
    assert (first.step, first.stop_reason) == (5, "num_steps is reached")
    assert trained_ids(first.checkpoint) == list(range(80))
    assert train(job(train=f"num_steps: 5 {decay}")).step == 5

    second = train(job(train=decay))
    assert (second.step, second.stop_reason) == (13, "the input has ended")
    assert tf.train.latest_checkpoint(second.config.model_dir) == second.checkpoint.prefix
    np.testing.assert_equal(tensors(second.checkpoint), tensors(whole.checkpoint))
    assert second.metrics.summary() == whole.metrics.summary()

    loaded = load_network(second.config, Checkpoint.find(second.config.model_dir), "predict")
    features = {"record_id": tf.range(16, dtype=tf.int64)}
    np.testing.assert_array_equal(
        loaded.logits(features)["label"], second.weights.network.logits(features)["label"]
    )


def test_observers_and_the_source_hear_of_each_checkpoint(hub, job, monkeypatch, log):
    put_ids(hub, range(80))
    events = []

    class Recorder(Observer):
        def on_start(self, run):
            events.append("start")

        def on_step(self, run, batch, scores):
            events.append(len(batch))

        def on_checkpoint(self, run, prefix, offset):
            assert Path(f"{prefix}.offset").read_text() == offset.text == events.pop()
            events.append(Path(prefix).name)

        def on_end(self, run, error):
            events.append(error)

    monkeypatch.setattr(DataHubInput, "on_checkpoint", lambda self, offset: events.append(offset))
    config = job(train="save_checkpoints_steps: 2 num_steps: 3 log_step_count_steps: 2")
    train(config, observers=[Recorder()])
    assert events[:4] == ["start", "model.ckpt-0", 16, 16]
    # The third step need not wait for the write.
    assert set(events[4:6]) == {"model.ckpt-2", 16}
    assert events[6:] == ["model.ckpt-3", None]
    (line,) = [message for message in log.messages if message.startswith("step 2 ")]
    assert all(word in line for word in ("rows 32", "rows/s", "lag", "records", "loss", "auc"))
    assert hub.access_key not in (Path(config.model_dir) / "pipeline.config").read_text()


def test_latest_is_pinned_before_the_first_row(hub, job):
    put_ids(hub, range(10))
    config = job(source='offset_time: "latest"')
    with pytest.raises(SystemExit, match="143"):
        train(config, observers=[WhenIdle(lambda _: sigterm())])
    assert trained_ids(config.model_dir) == []
    put_ids(hub, [10, 11])
    assert trained_ids(train(job(source=f'offset_time: "latest" {BOUNDED}')).checkpoint) == [10, 11]


def test_filtered_rows_move_the_saved_position_while_no_step_is_taken(hub, job):
    config = job(source="", data='filter: "record_id < 0"', train="save_checkpoints_secs: 1")
    put_ids(hub, range(30))

    def stop_once_saved(run):
        if sum(saved(config.model_dir, "filtered").values()) == 30:
            sigterm()

    with pytest.raises(SystemExit, match="143"):
        train(config, observers=[WhenIdle(stop_once_saved)])
    assert saved(config.model_dir, "step") == 0
    assert read_status(config.model_dir)["shards"]["0"]["sequence"] == 30


def test_dead_line_and_the_stop_file_work_on_a_silent_topic(job, log):
    config = job(source="", train=f'dead_line: "{time.time() + 2:.3f}"')
    assert train(config).stop_reason == "dead_line has passed"
    assert time.time() >= float(config.train_config.dead_line)

    config = job(source="", train="enable_oss_stop_signal: true")
    touch = WhenIdle(lambda _: Path(config.model_dir, "OSS_STOP_SIGNAL").touch())
    assert "OSS_STOP_SIGNAL exists" in train(config, observers=[touch]).stop_reason

    assert train(job()).stop_reason == "the input has ended"
    assert "ignored without enable_oss_stop_signal" in log.text


def test_a_stop_works_while_the_service_is_down(hub, job):
    hub.inject("error", rate=1.0)
    run = train(job(train=f'dead_line: "{time.time() + 1:.3f}"'))
    assert (run.stop_reason, run.checkpoint) == ("dead_line has passed", None)


def test_an_input_error_saves_what_was_trained(hub, job):
    config = job(source="")
    put_ids(hub, range(32))

    class Spoiler(Observer):
        def on_step(self, run, batch, scores):
            if run.step == 2:
                hub.put(PROJECT, TOPIC, [[None, 32]])

    with pytest.raises(BadRecordError, match="label"):
        train(config, check_mode=True, observers=[Spoiler()])
    assert trained_ids(config.model_dir) == list(range(32))


@pytest.mark.parametrize(
    "plug_in, words, step",
    [
        ("nan_at_50", r"loss is nan in step 4.*resume from .*ckpt-3", 3),
        ("nan_gradient", r"model/bias is no longer finite", 0),
        ("huge_gradient", r"optimizer/model/bias/adam_v is no longer finite", 0),
        ("out_of_range", r"failed in step 3: indices\[8\] = 40 is not in \[0, 40\)\. ", 2),
    ],
)
def test_a_failing_model_publishes_nothing_ruined(hub, job, plug_in, words, step):
    put_ids(hub, range(SIZE))
    config = job(train="save_checkpoints_steps: 1", plug_in=plug_in)
    with pytest.raises(TrainingError, match=words):
        train(config)
    status = read_status(config.model_dir)
    assert (status["step"], status["trained"]) == (step, step * 16)
    assert all(np.isfinite(value).all() for value in tensors(status["checkpoint"]).values())
    assert not list(Path(config.model_dir).glob(f"model.ckpt-{step + 1}*"))


def test_a_huge_feature_ruins_no_checkpoint_and_a_filter_gets_past_it(tmp_path):
    (tmp_path / "rows.csv").write_text("0,1\n1,2\n0,1e20\n1,3\n0,4\n1,5\n")
    config = parse_config(f"""
        model_dir: "{tmp_path}/model" train_input_path: "{tmp_path}/rows.csv"
        data_config {{
          input_type: CSVInput batch_size: 2 shuffle: false num_epochs: 1 label_fields: "label"
          input_fields {{ input_name: "label" input_type: INT32 }}
          input_fields {{ input_name: "price" input_type: FLOAT }}
        }}
        feature_configs {{ input_names: "price" feature_type: RawFeature }}
        train_config {{ save_checkpoints_steps: 1 keep_checkpoint_max: 1 }}
        model_config {{
          model_class: "MultiTower" multi_tower {{ towers {{ input: "all" }} }}
          feature_groups {{ group_name: "all" feature_names: "price" }}
        }}
    """)
    with pytest.raises(TrainingError, match=r"moving_variance .*step 2 .*data_config\.filter"):
        train(config)
    config.data_config.filter.append("price < 1e6")
    assert read_status(train(config).checkpoint)["trained"] == 5


def test_a_full_disk_leaves_the_previous_checkpoint(hub, job):
    put_ids(hub, range(SIZE))
    config = job(train="save_checkpoints_steps: 2 keep_checkpoint_max: 1", size=10**7)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    class Filler(Observer):
        def on_step(self, run, batch, scores):
            if run.step == 3:
                run.saver.finish()
                resource.setrlimit(resource.RLIMIT_FSIZE, (50_000_000, limits[1]))

    try:
        with pytest.raises(TrainingError, match=r"Could not save .*-4: .*resume from .*ckpt-2"):
            train(config, observers=[Filler()])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(Path(config.model_dir).glob("model.ckpt-4*"))
    config.train_config.save_checkpoints_steps = 0
    assert trained_ids(train(config).checkpoint) == list(range(SIZE))


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    "scheme, message",
    [
        ("oss", "Write the URL as oss://BUCKET/FOLDER"),
        ("s3", "Write the URL as s3://BUCKET/FOLDER"),
        ("hdfs", "hdfs://"),
    ],
)
def test_a_refused_url_does_not_show_its_key(hub, tmp_path, capsys, command, scheme, message):
    create_topic(hub)
    path = tmp_path / "job.config"
    path.write_text(counting_config(hub, f"{scheme}://bucket?key=hunter2/model", 64))
    assert main([command, str(path)]) == 1
    assert message in (err := capsys.readouterr().err)
    assert "hunter2" not in err


def test_model_dir_may_be_a_file_url(hub, job, tmp_path):
    put_ids(hub, range(64))
    settings = "save_checkpoints_steps: 1 keep_checkpoint_max: 2"
    train(job(f"file://{tmp_path}/model", train=f"num_steps: 2 {settings}"))
    run = train(job(f"file://{tmp_path}/model", train=settings))
    assert tf.train.latest_checkpoint(f"file://{tmp_path}/model") == run.checkpoint.prefix
    assert trained_ids(run.checkpoint) == list(range(64))
    assert len(list(tmp_path.glob("model/model.ckpt-*"))) == 2 * 7


def test_a_changed_model_or_a_damaged_checkpoint_is_refused(hub, job, log):
    put_ids(hub, range(32))
    prefix = train(job()).checkpoint
    with pytest.raises(TrainingError, match="num_buckets was 200 and is 300: --migrate accepts"):
        train(job(size=300))

    with pytest.raises(TrainingError, match=r"counts is only in the checkpoint.*--migrate"):
        train(job(plug_in="bias"))

    train(job(train="optimizer_config { adagrad_optimizer {} }"))
    assert "The optimizer has changed" in log.text

    os.truncate(f"{prefix}.data-00000-of-00001", 100)
    with pytest.raises(TrainingError, match=r"Cannot read .*earlier checkpoint"):
        train(job())
    os.remove(f"{prefix}.offset")
    with pytest.raises(PositionError, match="offset does not exist"):
        train(job())


def test_a_plug_in_is_migrated_by_the_names_of_its_variables(hub, job, log):
    put_ids(hub, range(64))
    train(job(train="num_steps: 2"))
    config = job(size=300, train="num_steps: 3 force_restore_shape_compatible: true")
    assert "--migrate accepts" in check(config, "train", 120).problems[0]
    assert trained_ids(train(config, migrate=True).checkpoint) == list(range(48))
    problem = check(job(size=300, plug_in="bias"), "train", 120).problems[0]
    assert "counts is only in the checkpoint" in problem
    assert trained_ids(train(job(size=100), migrate=True).checkpoint) == list(range(48, 64))
    assert "reinitialized: model/counts" in log.text


def test_fine_tuning_inherits_the_position_unless_a_start_is_given(hub, job, log):
    put_ids(hub, range(64))
    base = train(job("base", train="num_steps: 2"))

    for name, path in [("folder", base.config.model_dir), ("prefix", base.checkpoint)]:
        run = train(job(name, train=f'fine_tune_checkpoint: "{path}"'))
        assert (run.step, trained_ids(run.checkpoint)) == (2, list(range(64)))
    assert log.text.count("from the weights and the position of") == 2

    warm = f'fine_tune_checkpoint: "{base.checkpoint}"'
    config = job("start", source=f'offset_time: "earliest" {BOUNDED}', train=warm)
    for _ in range(2):
        assert trained_ids(train(config).checkpoint) == sorted([*range(32), *range(64)])
    assert log.text.count("not its position: the config gives a start") == 1

    hub.create_topic(PROJECT, "other", SCHEMA)
    config = job("other", train=warm)
    config.datahub_train_input.topic = "other"
    with pytest.raises(PositionError, match="Say where to start with offset_time"):
        train(config)


def test_fine_tuning_a_changed_model(hub, job):
    put_ids(hub, range(64))
    warm = f'fine_tune_checkpoint: "{train(job("base", train="num_steps: 2")).checkpoint}"'
    with pytest.raises(TrainingError, match="force_restore_shape_compatible"):
        train(job(size=300, train=warm))
    with pytest.raises(TrainingError, match="none of this model's variables"):
        train(job(train=warm, plug_in="bias"))

    grown = train(job(size=300, train=f"{warm} force_restore_shape_compatible: true"))
    assert trained_ids(grown.checkpoint) == list(range(64))
    config = job("filtered", size=300, train=warm)
    config.model_config.restore_filters.append("counts")
    assert trained_ids(train(config).checkpoint) == list(range(32, 64))


def test_the_evaluator_scores_the_records_that_follow_a_checkpoint(hub, job):
    put_ids(hub, range(100))
    config = job(source="", train="num_steps: 2")
    train(config)
    config.eval_config.max_evals = 1
    run_evaluator(config)
    result = json.loads(Path(config.model_dir, "eval/2.json").read_text())
    assert result["read"]["rows"] == 100 - 32
