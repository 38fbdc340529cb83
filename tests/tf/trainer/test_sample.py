"""A checkpoint of the first format must open for ever."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config import load_config
from easyrec_stream.errors import TrainingError
from easyrec_stream.jobs.train import train
from easyrec_stream.localhub import LocalHub
from easyrec_stream.run.session import Observer
from easyrec_stream.tf.weights import SavedWeights
from tests.support.counting import create_topic, put_ids
from tests.support.scoring import load_network
from tests.support.shared import ROOT

SAMPLE = ROOT / "tests/samples/checkpoint-v1"
EXPECTED = json.loads((SAMPLE / "expected.json").read_text())
TOPIC_CREATED = 1798192255


def test_it_gives_the_same_scores():
    network = load_network(
        load_config(SAMPLE / "job.config"), Checkpoint.find(str(SAMPLE / "model"))
    )
    logits = network.logits({"record_id": tf.range(8, dtype=tf.int64)})["label"]
    np.testing.assert_allclose(logits, EXPECTED["logits"], atol=1e-5)


def test_training_resumes_from_it(tmp_path, log):
    ids = list(EXPECTED["trained_ids"])

    class Collector(Observer):
        def on_step(self, run, batch, scores):
            ids.extend(batch.table["record_id"].to_pylist())

    config = load_config(SAMPLE / "job.config")
    config.model_dir = str(shutil.copytree(SAMPLE / "model", tmp_path / "model"))
    with LocalHub(clock=lambda: TOPIC_CREATED) as hub:
        create_topic(hub, shards=2)
        put_ids(hub, range(80))
        config.datahub_train_input.endpoint = hub.endpoint
        run = train(config, observers=[Collector()])
    assert sorted(ids) == list(range(2, 80))
    assert (run.step, run.metrics.summary()["rows"]) == (5, 78)
    assert "reinitialized" not in log.text


@pytest.mark.parametrize(
    "name, words", [("format_version", "Upgrade easyrec-stream"), ("kernel", "was not written by")]
)
def test_a_newer_or_foreign_checkpoint_is_refused(tmp_path, name, words):
    prefix = str(tmp_path / "model.ckpt-1")
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=[name], shape_and_slices=[""], tensors=[2])
    with pytest.raises(TrainingError, match=words):
        SavedWeights(Checkpoint(prefix))
