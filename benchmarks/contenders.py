"""This package, run as users run it."""

import tempfile
from itertools import islice
from typing import Any

import easyrec_stream as es
from benchmarks.measure import Clock, Sample, drain
from benchmarks.workloads import BATCH
from easyrec_stream.run.session import Observer

DEEPFM = """
    train_config {
      optimizer_config {
        adagrad_optimizer { learning_rate { constant_learning_rate { learning_rate: 0.01 } } }
      }
      save_checkpoints_steps: 0 log_step_count_steps: 100
    }
    model_config {
      model_class: "DeepFM"
      feature_groups { group_name: "wide" feature_names: ["n[1-13]", "c[1-26]"] wide_deep: WIDE }
      feature_groups { group_name: "deep" feature_names: ["n[1-13]", "c[1-26]"] wide_deep: DEEP }
      deepfm { dnn { hidden_units: [128, 64] } }
    }
"""
# Long enough to use up what was read ahead while the model was being built.
_WARM_UP_STEPS = 60


def to_tensors(config: str) -> Sample:
    with es.Input.from_config(es.parse_config(config)) as source:
        return drain(source.dataset())


def to_encoded(config: str, rows_read: int | None = None) -> Sample:
    """Give `rows_read` if the config drops rows, so that the figures are for each row read."""
    with es.Input.from_config(es.parse_config(config)) as source:
        clock, rows = Clock(), 0
        for batch in source.encoded():
            # The views are made on first use, so a reader that ignored them would look faster.
            _ = batch.ids, batch.dense, batch.offset
            rows += len(batch.labels["label"])
        return clock.sample(rows_read or rows)


def train_from_source(config: str, steps: int) -> Sample:
    from easyrec_stream.jobs.train import train

    class Timer(Observer):
        def on_step(self, run: Any, table: Any, scores: Any) -> None:
            if run.step == _WARM_UP_STEPS:
                self.clock = Clock()
            elif run.step == _WARM_UP_STEPS + steps:
                self.sample = self.clock.sample(steps * BATCH)

    timer, parsed = Timer(), es.parse_config(config)
    parsed.train_config.num_steps = _WARM_UP_STEPS + steps
    with tempfile.TemporaryDirectory() as parsed.model_dir:
        train(parsed, observers=[timer])
    return timer.sample


def train_from_memory(config: str, steps: int) -> Sample:
    from easyrec_stream.tf.trainer.step import Learner, Step

    parsed = es.parse_config(config)
    learner = Learner(parsed, may_fuse=True)
    step = Step(learner)
    with es.Input.from_config(parsed) as source:
        tables = (batch.table for batch in islice(source.batches(), _WARM_UP_STEPS + steps))
        batches = list(map(learner.feed.prepare, tables))
    for number, batch in enumerate(batches):
        if number == _WARM_UP_STEPS:
            clock = Clock()
        step(number, batch)
    return clock.sample(steps * BATCH)
