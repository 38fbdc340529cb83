import threading
import time
from itertools import islice

import numpy as np
import pytest

import easyrec_stream as es
from tests.support.memory import MemoryInput, Topic, column, our_threads, take_rows

QUICK = "flush_secs: 0.05 shuffle: false"


def test_a_long_silence_is_not_the_end():
    topic = Topic(endless=True)
    first = topic.fill(0, 5)
    with topic.open(QUICK) as source:
        batches = source.batches()
        assert column([next(batches)]) == first
        threading.Timer(0.5, topic.fill, (0, 5)).start()
        assert take_rows(source, 5) == [5, 6, 7, 8, 9]


def test_an_idle_stream_gives_empty_batches_on_request_and_costs_few_reads():
    topic = Topic(endless=True)
    started = time.monotonic()
    with topic.open() as source:
        batches = list(islice(source.batches(idle_secs=0.1), 15))
    assert all(len(batch) == 0 and batch.table.column_names == ["id", "label"] for batch in batches)
    assert topic.calls["read"] <= 6 + (time.monotonic() - started)


@pytest.mark.parametrize("kind", ["list", "locate", "read"])
def test_passing_faults_are_retried(kind):
    topic = Topic()
    ids = topic.fill(0, 30)

    def flaky(called, shard):
        if called == kind and topic.calls[kind] in (1, 2, 5):
            raise es.TransientError("throttled")

    topic.before = flaky
    with topic.close().open(QUICK) as source:
        assert column(source.batches()) == ids
        assert source.progress()["0"].retries == (3 if kind == "read" else 0)


def test_an_outage_that_lasts_ends_the_job_with_the_cause():
    def down(kind, shard):
        raise es.TransientError("connection refused")

    topic = Topic()
    topic.before = down
    expected = r"Gave up after 0.2 s .* connection refused.*max_outage_secs"
    with (
        topic.open("", "max_outage_secs: 0.2") as source,
        pytest.raises(es.StreamError, match=expected),
    ):
        next(source.batches())


def test_an_error_in_a_thread_overtakes_full_queues_and_leaves_no_thread():
    topic = Topic(2, endless=True)
    topic.fill(0, 5000)
    fail, failed = threading.Event(), threading.Event()

    def broken(kind, shard):
        if (kind, shard) == ("read", "1") and fail.is_set():
            failed.set()
            raise ZeroDivisionError("a bug in the reader")

    topic.before = broken
    with topic.open(QUICK + " batch_size: 8") as source:
        next(source.batches())
        fail.set()
        assert failed.wait(60)
        for thread in our_threads():
            thread.join(60)
        assert our_threads() == []
        for _ in range(2):
            with pytest.raises(ZeroDivisionError, match="a bug in the reader"):
                next(source.batches())


def test_closing_from_another_thread_ends_a_wait():
    with Topic(3, endless=True).open() as source:
        closer = threading.Timer(0.2, source.close)
        closer.start()
        assert list(source.batches()) == []
        closer.join()
    assert our_threads() == []
    with pytest.raises(es.StreamError, match="This input is closed"):
        next(source.batches())


def test_a_reader_that_goes_backwards_is_stopped():
    class Rewinding(MemoryInput):
        def read(self, shard, sequence):
            while True:
                yield next(super().read(shard, 0))

    topic = Topic()
    topic.fill(0, 20)
    with (
        Rewinding.from_config(topic.config()) as source,
        pytest.raises(es.StreamError, match=r"Rewinding.read gave .* lie before 7"),
    ):
        list(source.batches())


def test_a_live_split_drains_the_parent_and_reads_the_children():
    topic = Topic(endless=True)
    ids = topic.fill(0, 10)
    with topic.open(QUICK) as source:
        seen = take_rows(source, 10)
        ids += topic.fill(0, 5) + topic.fill(1, 5) + topic.fill(2, 5)
        topic.close(0)
        assert sorted(seen + take_rows(source, 15)) == ids


def test_read_ahead_stays_within_the_buffer():
    topic = Topic(4, chunk_records=10, endless=True)
    for shard in range(4):
        for _ in range(1000):
            topic.put(shard, {"text": "x" * 10_000})
    fields = 'input_fields { input_name: "text" }'
    data = "batch_size: 10 prefetch_size: 10000 shuffle_buffer_size: 4000 buffer_size_mb: 4"
    with topic.open(data, fields=fields) as source:
        handed = 0
        for batch in islice(source.batches(), 30):
            handed += len(batch)
            time.sleep(0.01)
            read = sum(shard.rows_read for shard in source.progress().values())
            assert (read - handed) * 10_000 <= 4 * 2**20


@pytest.mark.parametrize("buffer", [256, 0.001])
def test_max_skew_keeps_shards_close_and_does_not_wait_for_an_idle_one(buffer):
    topic = Topic(3, chunk_records=50, endless=True)
    for second in range(1, 301):
        topic.fill(0, 5, time_ms=second * 1000)
        topic.fill(1, 1, time_ms=second * 1000)
    times = []
    with topic.open(f"{QUICK} buffer_size_mb: {buffer}", "max_skew_secs: 5") as source:
        for batch in source.batches():
            times += batch.origins()["time"].to_pylist()
            if len(times) == 1800:
                break
    assert (np.maximum.accumulate(times) - times).max() <= 5000


def test_lag_is_measured_from_what_was_handed_over():
    topic = Topic(endless=True)
    topic.fill(0, 100)
    with topic.open(QUICK + " batch_size: 10") as source:
        next(source.batches())
        assert source.progress()["0"].lag_records == 90
