"""Which rows a batch marks as handed over before, and the progressive metrics without them."""

import itertools

import numpy as np
import pytest

import easyrec_stream as es
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.jobs.seek import seek
from easyrec_stream.metrics.progressive import ProgressiveMetrics, Scores
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.run.resume import start_over_known_rows
from tests.jobs.test_going_back import save
from tests.support.memory import ID_AND_LABEL, Topic


@pytest.mark.parametrize("shuffle", ["shuffle: false", "shuffle_buffer_size: 70", ""])
@pytest.mark.parametrize("batches_a_run", [3, 1000])
def test_a_row_is_new_only_the_first_time(tmp_path, shuffle, batches_a_run):
    for name, ids in (("a", range(30)), ("b", range(30, 100))):
        (tmp_path / f"{name}.csv").write_text("".join(f"{i},{i % 2}\n" for i in ids))
    config = es.parse_config(f"""
        train_input_path: "{tmp_path}"
        data_config {{ input_type: CSVInput num_epochs: 3 batch_size: 8 {shuffle} {ID_AND_LABEL} }}
    """)
    seen, offset = [], "{}"
    while len(seen) < 300:
        with es.Input.from_config(config) as source:
            source.seek(offset)
            for batch in itertools.islice(source.batches(), batches_a_run):
                ids, offset = batch.table["id"].to_pylist(), batch.offset
                marks = [False] * len(ids) if batch.repeated is None else batch.repeated.tolist()
                assert marks == [each in seen for each in ids]
                seen += ids


def test_a_file_that_a_seek_starts_anew_is_not_new(tmp_path):
    (tmp_path / "a.csv").write_text("".join(f"{i},{i % 2}\n" for i in range(20)))
    config = es.parse_config(f"""
        train_input_path: "{tmp_path}/*.csv" model_dir: "{tmp_path}/model"
        data_config {{ input_type: CSVInput num_epochs: 1 batch_size: 100 {ID_AND_LABEL} }}
    """)
    with es.Input.from_config(config) as source:
        assert [batch.repeated for batch in source.batches()] == [None]
        save(tmp_path / "model", 1, source.offset)
    (tmp_path / "b.csv").write_text("20,0\n")
    list(seek(config, "earliest", allow_repeats=True))
    with es.Input.from_config(config) as source:
        source.restore(tmp_path / "model")
        (batch,) = source.batches()
    assert (len(batch), batch.table["id"].filter(~batch.repeated).to_pylist()) == (21, [20])


def test_the_metrics_leave_marked_rows_out():
    metrics = ProgressiveMetrics(["label"], True)
    logits, labels = np.float32([[1], [-1], [9], [-9]]), np.float32([[0], [1], [1], [0]])
    arrays = logits, labels, np.ones(4, np.float32), np.float32([2, 4, 0, 0])
    metrics.add(Scores(1.5, *arrays, np.array([False, False, True, True])))
    metrics.add(Scores(1.5, *arrays, np.ones(4, np.bool_)))
    summary = metrics.summary()
    assert (summary["rows"], summary["auc"], summary["loss"]) == (2, 0, 3)


def test_fine_tuning_from_the_start_of_a_stream_knows_the_earlier_rows(tmp_path):
    topic, earlier = Topic(), Checkpoint(f"{tmp_path}/model.ckpt-1")
    config = topic.config("batch_size: 100 shuffle: false", 'end_time: "now"', ID_AND_LABEL)
    topic.put(0, *({"id": i, "label": 1} for i in range(30)))
    with es.Input.from_config(config) as source:
        earlier.write_offset(Offset.lazy(list(source.batches())[-1].offset))
    topic.put(0, *({"id": i, "label": 1} for i in range(30, 50)))
    with es.Input.from_config(config) as source:
        source.seek(start_over_known_rows(source, earlier))
        (batch,) = source.batches()
    assert batch.repeated.tolist() == [True] * 30 + [False] * 20
