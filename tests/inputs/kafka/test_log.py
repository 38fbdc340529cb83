"""Starts, ends, and all that can be in a Kafka log besides records."""

import time

import pytest

from easyrec_stream.errors import ExpiredError, PositionError, SourceError
from easyrec_stream.inputs.kafka import consumers
from tests.support.kafka import wait_for
from tests.support.kafka_jobs import BOUNDED, lines, open_input, read_all, take, tally
from tests.support.offsets import parse_offset

T0 = 1_700_000_000
SHUFFLE = "shuffle: true shuffle_buffer_size: 4"


@pytest.fixture
def timed(broker, topic):
    """The ids 0 to 9, a second apart from T0."""
    broker.put(topic, lines(range(10)), times=[(T0 + n) * 1000 for n in range(10)])
    return topic


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (BOUNDED, range(10)),
        (f'{BOUNDED} offset_time: "{T0 + 4}"', range(4, 10)),
        (f'{BOUNDED} offset_time: "latest"', []),
        (f"{BOUNDED} offset_info: '{{\"0\": 7}}'", range(7, 10)),
        (f'offset_time: "{T0 + 2}" end_time: "{T0 + 5}"', range(2, 5)),
        (f'end_time: "{T0 + 500}"', range(10)),
    ],
)
def test_starts_and_ends(broker, timed, source, expected):
    assert read_all(broker, timed, source)[0] == list(expected)


@pytest.mark.parametrize("times", [[-1] * 4, [T0 * 1000, -1, -1, (T0 + 9) * 1000]])
def test_a_start_time_skips_no_record_that_has_no_time(broker, topic, times):
    for id, time_ms in enumerate(times):
        broker.put(topic, lines([id]), times=[time_ms])
    with pytest.raises(PositionError, match=r"offset [23] .* has no timestamp.*offset_info"):
        read_all(broker, topic, f'{BOUNDED} offset_time: "{T0 + 5}"')
    assert read_all(broker, topic)[0] == [0, 1, 2, 3]
    with pytest.raises(PositionError, match=r"has no timestamp.*Leave end_time out"):
        read_all(broker, topic, f'end_time: "{T0 + 5}"')


@pytest.mark.parametrize(("partitions", "remote_ms"), [(1, 1000), (40, 300)])
def test_a_backlog_in_slow_tiered_storage_is_read(broker, monkeypatch, partitions, remote_ms):
    """Before Kafka 3.8, a remote read that outlasts fetch.wait.max.ms gives an empty reply."""
    waits = []

    class Tiered(consumers.Consumer):
        def __init__(self, settings):
            super().__init__(settings)
            waits.append(settings["fetch.wait.max.ms"])
            self.is_patient, self.is_starved = waits[-1] > remote_ms, False

        def consume(self, *args):
            events = super().consume(*args)
            if not self.is_patient and any(not event.error() for event in events):
                self.is_starved = True
            return [] if self.is_starved else events

    monkeypatch.setattr(consumers, "Consumer", Tiered)
    topic = broker.create_topic(partitions)
    broker.put(topic, lines(range(5)))
    assert read_all(broker, topic)[0] == list(range(5))
    assert min(waits) < remote_ms < max(waits)


def test_a_start_after_the_last_record_waits_for_the_next(broker, timed):
    with open_input(broker, timed, f'offset_time: "{T0 + 500}"') as source:
        assert parse_offset(source.offset)["0"].sequence == 10
        broker.put(timed, lines([10]))
        assert take(source, 1) == [10]


def test_latest_is_fixed_before_the_first_row(broker, timed):
    settings = 'offset_time: "latest"'
    with open_input(broker, timed, settings) as source:
        offset = source.offset
    broker.put(timed, lines([10, 11]))
    assert read_all(broker, timed, f"{settings} {BOUNDED}", offset=offset)[0] == [10, 11]


def test_a_checkpoint_wins_over_the_configured_start(broker, topic):
    broker.put(topic, lines(range(1000)))
    settings = f"{BOUNDED} offset_info: '{{\"0\": 0}}'"
    with open_input(broker, topic, settings, flush_secs=600) as source:
        take(source, 600)
        offset = source.offset
    assert read_all(broker, topic, settings, offset=offset)[0] == list(range(600, 1000))


@pytest.mark.parametrize(
    ("position", "message"), [("99", r"99 is beyond the end \(10\)"), ('"3abc"', "are offsets")]
)
def test_a_position_that_is_not_in_the_log_is_refused(broker, timed, position, message):
    with (
        open_input(broker, timed, f"offset_info: '{{\"0\": {position}}}'") as source,
        pytest.raises((SourceError, PositionError), match=message),
    ):
        take(source, 1)


def test_only_committed_records_are_read_and_a_last_marker_is_passed(broker, topic):
    producer = broker.transactional_producer()
    broker.transact(producer, topic, lines([0, 1]))
    broker.transact(producer, topic, lines([90, 91]), "abort")
    broker.transact(producer, topic, lines([2]))
    broker.transact(producer, topic, lines([92]), "abort")
    broker.wait_for_end(topic, 10)
    ids, offset = read_all(broker, topic)
    assert (ids, parse_offset(offset)["0"].sequence) == ([0, 1, 2], 10)

    broker.transact(producer, topic, lines([3]), end=None)
    broker.put(topic, lines([4]))
    assert read_all(broker, topic, offset=offset)[0] == []
    with open_input(broker, topic, 'offset_time: "latest"') as source:
        assert parse_offset(source.offset)["0"].sequence == 10
        producer.commit_transaction(120)
        assert take(source, 2) == [3, 4]


def test_compaction_between_runs_repeats_nothing_and_keeps_the_survivors(broker):
    # Nothing is compacted until the policy changes; each write then gets a segment of its own.
    topic = broker.create_topic(settings={"segment.ms": "1", "min.cleanable.dirty.ratio": "0"})
    broker.put(topic, lines(range(40)), keys=[str(n) for n in range(40)], times=[1000] * 40)
    with open_input(broker, topic, data=SHUFFLE) as source:
        before, offset = take(source, 16), source.offset
    broker.put(topic, [None] * 20, keys=[str(n) for n in range(0, 40, 2)], times=[2000] * 20)
    broker.put(topic, lines([40]), keys=["40"], times=[3000])
    broker.configure(topic, "cleanup.policy", "compact")
    survivors = [*range(1, 40, 2), 40]
    wait_for(lambda: read_all(broker, topic)[0] == survivors, "compaction")

    after, offset = read_all(broker, topic, data=SHUFFLE, offset=offset)
    assert sorted(after) == [id for id in survivors if id not in before]
    assert tally(offset, "filtered") == {"tombstone": 20}


def test_expired_records_stop_the_job_or_are_counted(broker, timed):
    with open_input(broker, timed, batch_size=2, flush_secs=600) as source:
        take(source, 2)
        offset = source.offset
    broker.expire(timed, 7)
    with pytest.raises(ExpiredError, match=r"5 records of shard 0 .* expired"):
        read_all(broker, timed, offset=offset)
    ids, offset = read_all(broker, timed, f"{BOUNDED} on_expired: SKIP_TO_OLDEST", offset=offset)
    assert (ids, parse_offset(offset)["0"].counts.expired) == ([7, 8, 9], 5)
    assert read_all(broker, timed)[0] == [7, 8, 9]


def test_a_start_time_before_expired_records(broker, timed):
    broker.expire(timed, 7)
    start = f'offset_time: "{T0}" {BOUNDED}'
    with pytest.raises(ExpiredError, match=r"up to 7 records .* 'earliest'"):
        read_all(broker, timed, start)
    ids, offset = read_all(broker, timed, f"{start} on_expired: SKIP_TO_OLDEST")
    assert (ids, parse_offset(offset)["0"].counts.expired) == ([7, 8, 9], 7)
    assert read_all(broker, timed, f'offset_time: "{T0 + 8}" {BOUNDED}')[0] == [8, 9]


def test_new_partitions_are_read_from_their_start(broker, timed):
    with open_input(broker, timed, 'offset_time: "latest"') as source:
        offset = source.offset
        broker.add_partitions(timed, 2)
        broker.put(timed, lines([20, 21]), partition=1)
        assert take(source, 2) == [20, 21]
    assert read_all(broker, timed, f'offset_time: "latest" {BOUNDED}', offset=offset)[0] == [20, 21]


def test_a_topic_made_again_is_not_mistaken_for_the_old_one(broker, timed, monkeypatch):
    monkeypatch.setattr("easyrec_stream.stream.fetch.LIST_EVERY_SECS", 3600)
    with open_input(broker, timed, "") as source:
        take(source, 10)
        offset = source.offset
        broker.delete_topic(timed)
        broker.create_topic(name=timed)
        broker.put(timed, lines(range(100, 120)))
        with pytest.raises(SourceError, match="deleted and created again"):
            take(source, 1)
    with pytest.raises(PositionError, match="changed"):
        read_all(broker, timed, offset=offset)


def test_a_pause_beyond_the_poll_limit_costs_nothing(broker, topic):
    limits = 'config_global: ["max.poll.interval.ms=300", "session.timeout.ms=300"]'
    data = "shuffle: false buffer_size_mb: 0.1"
    broker.put(topic, lines(range(8)))
    with open_input(broker, topic, f'group: "{topic}" {limits}', data, batch_size=500) as source:
        ids = take(source, 8)
        broker.put(topic, lines(range(8, 20_000)))
        time.sleep(1.5)
        assert source.progress()["0"].rows_read < 15_000
        assert ids + take(source, 19_992) == list(range(20_000))
        assert source.progress()["0"].retries == 0
