import threading
import time
from types import SimpleNamespace

import pytest

import easyrec_stream as es
from easyrec_stream.errors import SourceError
from easyrec_stream.run import prefetch
from easyrec_stream.run.prefetch import AdaptivePrefetcher, Prefetcher
from tests.support.memory import Topic, column, our_threads


def prefetcher_of(topic, data=""):
    return Prefetcher(es.Input.from_config(topic.config(f"batch_size: 4 shuffle: false {data}")))


def counts(prefetcher):
    return prefetcher.offset["0"].counts


def test_only_advancing_moves_the_offset():
    topic = Topic()
    topic.fill(0, 40)
    prefetcher = prefetcher_of(topic)
    sixth = prefetcher.get(5, timeout=60)
    assert prefetcher.get(5) is sixth
    assert 6 <= prefetcher.ready <= 8
    assert counts(prefetcher).trained == 0
    prefetcher.advance()
    assert (counts(prefetcher).trained, prefetcher.get(0)) == (4, None)
    prefetcher.close()
    assert not our_threads()


def test_dropped_rows_count_once_the_batch_before_them_is_trained():
    topic = Topic()
    topic.fill(0, 30)
    prefetcher = prefetcher_of(topic.close(), 'filter: "id < 4"')
    assert prefetcher.get(1, timeout=60) is None
    assert prefetcher.ended and not prefetcher.exhausted
    assert counts(prefetcher).trained == 0
    prefetcher.advance()
    assert (counts(prefetcher).trained, sum(counts(prefetcher).filtered.values())) == (4, 26)
    assert prefetcher.exhausted
    prefetcher.close()


def test_an_error_waits_for_the_batches_before_it():
    def fail(kind, shard):
        raise SourceError("gone")

    topic = Topic()
    topic.fill(0, 4)
    prefetcher = prefetcher_of(topic)
    assert prefetcher.get(0, timeout=60)
    topic.before = fail
    assert prefetcher.get(1, timeout=60) is None
    assert prefetcher.error is None
    prefetcher.advance()
    with pytest.raises(SourceError, match="gone"):
        raise prefetcher.error
    prefetcher.close()


class Loop:
    """Reads with an `AdaptivePrefetcher`, whose clocks say that each draw takes a millisecond."""

    def __init__(self, topic, monkeypatch):
        self.wait_secs, self.now, self.cpu, self.ids = 0, 0, 0, []
        clocks = SimpleNamespace(perf_counter=self.tick, thread_time=lambda: self.cpu)
        monkeypatch.setattr(prefetch, "time", clocks)
        source = topic.open("batch_size: 4 shuffle: false")
        self.prefetcher = AdaptivePrefetcher(source, self.prepare)

    def tick(self):
        self.now += self.wait_secs
        return self.now

    def prepare(self, batch):
        self.cpu += 0.001
        return [threading.current_thread()]

    def read(self, batches, wait_secs):
        """For each batch, whether the loop has drawn it itself."""
        self.wait_secs, prefetcher, found = wait_secs, self.prefetcher, []
        while len(found) < batches and not prefetcher.exhausted:
            if prefetcher.get(prefetcher.next, 60):
                trained = prefetcher.advance()
                found.append(trained.prepared == [threading.current_thread()])
                self.ids += column([trained.batch])
                assert counts(prefetcher).trained == len(self.ids)
        return found


def test_a_loop_draws_for_itself_only_while_it_would_wait(monkeypatch):
    topic = Topic()
    ids = topic.fill(0, 4 * 300)
    loop = Loop(topic.close(), monkeypatch)
    assert not any(loop.read(20, wait_secs=0))
    # Here the draws themselves are what the loop waits for, so it gains from the thread.
    assert not any(loop.read(20, wait_secs=0.001))
    for _ in range(4):
        assert not any(loop.read(1, wait_secs=0.02) + loop.read(24, wait_secs=0))
    assert all(loop.read(20, wait_secs=3600)[5:])
    # However long it has waited, the thread is soon back.
    assert not any(loop.read(60, wait_secs=0)[20:])
    assert all(loop.read(100, wait_secs=0.005)[30:])
    assert loop.ids == ids and loop.prefetcher.error is None
    loop.prefetcher.close()
    assert not our_threads()


def test_no_batch_is_lost_or_repeated_when_the_drawing_thread_changes(monkeypatch):
    monkeypatch.setattr(prefetch, "_KEPT_SPARE_SECS", 0)
    topic = Topic()
    ids = topic.fill(0, 4 * 1000)
    loop, found = Loop(topic.close(), monkeypatch), []
    for turn in range(1000):
        found += loop.read(1 + turn % 5, wait_secs=turn % 2)
        time.sleep(0.001 * (turn % 3 == 0))
    assert loop.ids == ids and set(found) == {False, True}
    loop.prefetcher.close()


def test_a_loop_that_draws_for_itself_gets_late_rows_and_errors(monkeypatch):
    def fail(kind, shard):
        raise SourceError("gone")

    topic = Topic()
    ids = topic.fill(0, 40)
    loop = Loop(topic, monkeypatch)
    assert loop.read(10, wait_secs=1)[-1]
    assert loop.prefetcher.get(10, 0.2) is None
    ids += topic.fill(0, 4)
    assert loop.read(1, wait_secs=1) == [True] and loop.ids == ids
    topic.before = fail
    assert loop.read(1, wait_secs=1) == []
    with pytest.raises(SourceError, match="gone"):
        raise loop.prefetcher.error
    loop.prefetcher.close()
    assert not our_threads()
