"""A run whose model_dir is at gs://, on a mock, with the rows that it has seen as its weights."""

import json
import logging

import pytest

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.errors import StreamError
from easyrec_stream.inputs.base import Input
from easyrec_stream.jobs.seek import seek
from easyrec_stream.run.backfill import BackfillSession
from easyrec_stream.run.session import Session
from easyrec_stream.storage.fence import newest_entry
from tests.support.changing import changed, write_data
from tests.support.google_storage import google_key_file, google_storage  # noqa: F401

MODEL_DIR = "gs://bucket/model"


class RowWeights:
    rows = ()

    def snapshot(self, step):
        content = json.dumps([step, self.rows])
        return lambda prefix: storage.write_text(f"{prefix}.index", content)

    def resume(self, prefix):
        step, self.rows = json.loads(storage.read_text(f"{prefix}.index"))
        return step


def train(config, steps):
    weights = RowWeights()
    with Session(config, Input.from_config(config)) as session:
        session.locate()
        session.restore(weights)
        session.prefetch().await_start(60)
        for _ in range(steps):
            origins = session.next_batch(60).batch.origins()
            weights.rows = [*weights.rows, *origins["sequence"].to_pylist()]
            session.record_step()
            session.saver.save()
    return weights.rows


def test_a_run_resumes_exactly_and_prunes(google_storage, tmp_path, monkeypatch, caplog):  # noqa: F811
    monkeypatch.setattr(logging.getLogger("easyrec_stream"), "propagate", True)
    monkeypatch.chdir(tmp_path)
    write_data()
    config = changed()
    config.model_dir = MODEL_DIR
    config.train_config.keep_checkpoint_max = 2
    config.data_config.shuffle, config.data_config.batch_size = False, 4
    assert train(config, 2) == list(range(1, 9))  # A CSV sequence is a line number.
    assert train(config, 2) == list(range(1, 17))
    assert [each.step for each in Checkpoint.listed(MODEL_DIR)] == [3, 4]
    saved = {key.split(".")[1] for key in google_storage.objects if "model.ckpt" in key}
    assert saved == {"ckpt-w2-3", "ckpt-w2-4"}


def test_a_refused_command_does_not_take_the_folder(google_storage, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    write_data()
    config, other = changed(), changed(("hash_bucket_size: 7", "hash_bucket_size: 8"))
    config.model_dir = other.model_dir = MODEL_DIR
    train(config, 1)
    entry = newest_entry(MODEL_DIR)
    with pytest.raises(StreamError, match="--migrate"):
        train(other, 1)
    with pytest.raises(StreamError, match="only --to earliest"):
        list(seek(config, "latest"))
    backfill = BackfillSession("rows.csv", config, Input.from_config(config))
    with pytest.raises(StreamError, match="trained on twice"), backfill:
        backfill.locate()
    assert newest_entry(MODEL_DIR) == entry
