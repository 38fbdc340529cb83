"""A made-up stream whose features can change, and the trainer's loop without TensorFlow."""

import contextlib

import numpy as np
import pyarrow as pa

import easyrec_stream as es
from easyrec_stream.metrics.progressive import ProgressiveMetrics, Scores
from easyrec_stream.monitor.extractors import extractors
from easyrec_stream.monitor.observer import add_monitor
from easyrec_stream.monitor.statistics import Statistics
from easyrec_stream.run.session import Session

HOSTILE = '<img src=x onerror="document.title=1"></td>\x1b[2J\n{a="b"}\\'
FIELDS = """
    label_fields: "label"
    input_fields { input_name: "label" input_type: INT32 }
    input_fields { input_name: "price" input_type: DOUBLE default_val: "-1" }
    input_fields { input_name: "clicks" input_type: INT32 }
    input_fields { input_name: "user" input_type: STRING }
    input_fields { input_name: "city" input_type: STRING }
    input_fields { input_name: "tags" input_type: STRING }
    input_fields { input_name: "serial" input_type: INT64 }
"""
_IDS = "hash_bucket_size: 1000 embedding_dim: 4"
FEATURES = f"""
    feature_configs {{ input_names: "price" feature_type: RawFeature }}
    feature_configs {{ input_names: "clicks" feature_type: RawFeature }}
    feature_configs {{ input_names: "user" feature_type: IdFeature {_IDS} }}
    feature_configs {{ input_names: "city" feature_type: IdFeature {_IDS} }}
    feature_configs {{ input_names: "tags" feature_type: TagFeature {_IDS} }}
"""
DEFAULTS = {"price": -1.0, "clicks": 0, "user": "", "city": "", "tags": ""}


def make_rows(count, seed=0, **changes):
    """A change is a constant for the whole column, or a function of the column."""
    random = np.random.default_rng(seed)
    columns = {
        "label": (random.random(count) < 0.3).astype(np.int32),
        "price": random.lognormal(size=count),
        "clicks": random.poisson(2, count).astype(np.int32),
        "user": np.char.add("u", random.integers(10**6, size=count).astype(str)),
        "city": np.char.add("c", random.zipf(1.5, count).astype(str)),
        "tags": np.array(["a", "a|b", "c|d|e", "b|b"])[random.integers(4, size=count)],
        "serial": np.arange(count) + seed * count,
    }
    for name, change in changes.items():
        dtype = columns[name].dtype if name in ("label", "clicks") else None
        columns[name] = change(columns[name]) if callable(change) else np.full(count, change, dtype)
    return pa.table(columns)


def file_config(path, model_dir="", monitor="", data="batch_size: 250"):
    return f"""
        train_input_path: "{path}" model_dir: "{model_dir}" monitor_config {{ {monitor} }}
        data_config {{ input_type: ParquetInput num_epochs: 1 shuffle: false {data} {FIELDS} }}
        {FEATURES}
    """


def statistics_of(table, config=None):
    statistics = Statistics(rows=len(table))
    statistics.add(extractors(config or es.parse_config(file_config("none"))), table)
    return statistics


class Job:
    """Drives a monitored session as a trainer does, on a real input, with made-up scores."""

    def __init__(
        self,
        config,
        worker=0,
        workers=1,
        after=None,
        on_servers=False,
        on_located=None,
        before_start=None,
    ):
        source = es.Input.from_config(config, "train", worker, workers)
        self.session = session = Session(config, source, worker, workers, on_servers)
        session.metrics = ProgressiveMetrics(["label"], True)
        if after:
            session.step, offset, session.metrics.sums = after
            session._rows = session.metrics.rows
            source.seek(offset)
        with contextlib.ExitStack() as stack:
            stack.push(session.cleanup)
            add_monitor(session, panel=True)
            stack.pop_all()
        (self.monitor,) = session.observers
        if on_located and source.offset:
            on_located()
        self.prefetcher = session.prefetch()
        assert self.prefetcher.await_start(60)
        if before_start:
            before_start(self.prefetcher)
        self.monitor.on_start(session)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        """Without `end`, this leaves what a kill would."""
        self.session.cleanup.close()
        self.prefetcher.close()

    def train(self, steps=None):
        """As if every worker had the same number of rows in each step."""
        session = self.session
        last = None if steps is None else session.step + steps
        while session.step != last and (own := self.prefetcher.get(self.prefetcher.next, 60)):
            table = own.batch.table
            labels = np.tile(table["label"].to_numpy(), session.task_num).astype(np.float32)
            logits = labels + np.random.default_rng(session.step).normal(size=len(labels))
            scores = Scores(0.5, logits[:, None], labels[:, None], np.ones(len(labels)))
            session.record_step(scores, other_rows=len(labels) - len(table))
            self.monitor.on_step(session, own.batch, scores)
        return self

    def checkpoint(self, steps_meanwhile=0):
        """Gives what `after` takes."""
        session = self.session
        saved = session.step, session.offset.text, session.metrics.sums.copy()
        self.monitor.on_save(session)
        self.train(steps_meanwhile)
        self.monitor.on_checkpoint(session, "unused", session.offset)
        return saved

    def end(self):
        self.checkpoint()
        self.session.stop_reason = "the input has ended"
        self.monitor.on_end(self.session, None)
