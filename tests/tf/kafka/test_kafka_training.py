"""A real trainer on a real broker, really killed."""

import signal

import numpy as np
import tensorflow as tf

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.produce import Producer
from tests.support.counting import Trainer, counting_settings, read_counts, saved
from tests.support.kafka_jobs import config_text
from tests.support.shared import shared_path

FIELDS = """
    label_fields: "label"
    input_fields { input_name: "label" input_type: INT32 }
    input_fields { input_name: "record_id" input_type: INT64 }
"""


def test_every_id_is_trained_once_through_kill_9(broker, tmp_path):
    size, model_dir, path = 6000, tmp_path / "model", tmp_path / "job.config"
    topic, producer = broker.create_topic(2), broker.transactional_producer()
    for number, start in enumerate(range(0, size, 500)):
        values = [f"{id % 2},{id}" for id in range(start, start + 500)]
        broker.transact(producer, topic, values, "commit", number % 2)
        broker.transact(producer, topic, values[:3], "abort", number % 2)
    shuffle = "shuffle: true shuffle_buffer_size: 500"
    path.write_text(
        config_text(broker.server, topic, f'group: "{topic}"', shuffle, FIELDS, batch_size=16)
        + f'model_dir: "{model_dir}" {counting_settings(size)}'
        + "train_config { save_checkpoints_steps: 40 }"
    )

    for saves in (3, 2):
        with Trainer(path, die_in_save=saves) as trainer:
            assert trainer.wait() == -signal.SIGKILL, trainer.log
    assert 0 < read_counts(model_dir).sum() == saved(model_dir, "trained") < size
    assert main(["train", str(path), "--kafka_train_input.end_time=now"]) == 0

    np.testing.assert_array_equal(read_counts(model_dir), np.ones(size))
    # In each partition: 3,000 committed records, 18 aborted ones and 12 markers.
    assert broker.committed(topic) == {0: 3030, 1: 3030}


def test_movielens_gives_the_same_tensors_as_from_a_file(broker, tmp_path):
    lines = shared_path("data/movielens/ratings_by_time.csv").read_bytes().splitlines(True)
    path = tmp_path / "ratings.csv"
    path.write_bytes(b"".join([lines[0], *lines[1::10]]))
    rest = """
        data_config {
          batch_size: 20000 shuffle: false num_epochs: 1 label_fields: "liked" %s
          input_fields { input_name: "liked" input_type: INT32 }
          input_fields { input_name: "user_id" input_type: STRING }
          input_fields { input_name: "genres" input_type: STRING }
          input_fields { input_name: "year" input_type: FLOAT }
        }
        feature_configs { input_names: "user_id" hash_bucket_size: 99 embedding_dim: 2 }
        feature_configs { input_names: "year" feature_type: RawFeature }
        feature_configs {
          input_names: "genres" feature_type: TagFeature hash_bucket_size: 99 embedding_dim: 2
        }
    """

    def tensors(config):
        with es.Input.from_config(config) as source:
            [(features, labels)] = source.dataset()
        del features["DATA_OFFSET"]
        parts = tf.nest.flatten((features, labels), expand_composites=True)
        return [(part.dtype, part.numpy().tolist()) for part in parts]

    from_file = f'train_input_path: "{path}"' + rest % "input_type: CSVInput with_header: true"
    expected = tensors(es.parse_config(from_file))
    assert len(expected[-1][1]) == len(lines[1::10])
    for value_format in ("DELIMITED", "JSON", "ARROW"):
        source = f"""kafka_train_input {{ server: "{broker.server}" topic: "{broker.create_topic()}"
            end_time: "now" value_format: {value_format} }}"""
        config = es.parse_config(source + rest % "input_type: KafkaInput")
        list(Producer(config, str(path)).write())
        assert tensors(config) == expected
