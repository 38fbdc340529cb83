"""Where a read starts and ends, expiry, and the answers that the service might give."""

import json
import time
from dataclasses import replace

import pytest

from easyrec_stream.errors import ExpiredError, PositionError, SourceError
from easyrec_stream.inputs.datahub.service import Service
from easyrec_stream.localhub import LocalHub
from easyrec_stream.rows.chunk import Shard, Start
from tests.support.datahub_jobs import NOW, SCHEMA, put_ids, read_ids, read_rows, reader, take_ids
from tests.support.offsets import parse_offset
from tests.support.sdk import TOPIC, fetch, sdk, seek

T0 = 1_700_000_000_000  # 2023-11-14T22:13:20Z
SKIP = "on_expired: SKIP_TO_OLDEST"
QUIRKS = [
    {},
    {"latest_when_empty": "last", "oldest_when_expired": "last", "time_after_end": "last"},
    {"latest_when_empty": "error", "time_after_end": "zero", "report_latest": False},
    {"oldest_when_expired": "error", "time_after_end": "minus_one", "closed_end": "error"},
    {"sequence_at_end": "error", "closed_end": "sealed", "max_read_records": 1},
    {"sequence_at_end": "error", "report_latest": False, "compress_replies": False},
]


@pytest.fixture(params=QUIRKS, ids=lambda quirks: "-".join(map(str, quirks.values())) or "plain")
def quirky(request, hub):
    for name, value in request.param.items():
        setattr(hub.quirks, name, value)
    return hub


def put_timed(hub, count=10):
    put_ids(hub, range(count), time_ms=[T0 + 1000 * i for i in range(count)])


def start_offset(hub, source=""):
    with reader(hub, source) as opened:
        return opened.offset


def offset_info(value):
    return f"offset_info: {json.dumps(json.dumps(value))} {NOW}"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (NOW, range(10)),
        (f'offset_time: "earliest" {NOW}', range(10)),
        (f'offset_time: "latest" {NOW}', []),
        (f'offset_time: "2023-11-15T06:13:23+08:00" {NOW}', range(3, 10)),
        ('offset_time: "1700000002" end_time: "1700000005000"', range(2, 5)),
        ('offset_time: "1700000002001" end_time: "2023-11-14T22:13:26Z"', range(3, 6)),
        ('offset_time: "1600000000" end_time: "1710000000"', range(10)),
        (f'offset_time: "1710000000" {NOW}', []),
    ],
)
def test_start_and_end_spellings(hub, source, expected):
    put_timed(hub)
    assert read_ids(hub, source) == list(expected)


def test_places_under_each_answer(quirky):
    def places():
        times = [T0 - 1, T0 + 4500, T0 + 99_000, int(time.time() * 1000) + 30_000]
        starts = [Start("earliest"), Start("latest"), *(Start("time", each) for each in times)]
        return [source.locate(Shard("0"), start) for start in starts]

    with reader(quirky) as source:
        assert places() == [0] * 6
        put_timed(quirky)
        assert places() == [0, 10, 0, 5, 10, 10]
        quirky.expire(*TOPIC, before=3)
        assert places() == [3, 10, 3, 5, 10, 10]
        quirky.expire(*TOPIC)
        assert places() == [10] * 6


@pytest.mark.parametrize("existing", [0, 1, 5])
def test_latest_is_kept_across_a_restart_before_the_first_row(quirky, existing):
    put_ids(quirky, range(existing))
    offset = start_offset(quirky, 'offset_time: "latest"')
    with reader(quirky, 'offset_time: "latest"', offset=offset) as source:
        batches = source.batches(0.02)
        assert not len(next(batches))
        put_ids(quirky, [100, 101])
        assert take_ids(batches, 2) == [100, 101]


def test_resuming_at_the_end_of_a_shard_that_has_closed(quirky):
    put_ids(quirky, range(5))
    _, offset = read_rows(quirky)
    children = quirky.split(*TOPIC, 0)
    quirky.merge(*TOPIC, *children)
    put_ids(quirky, range(5, 8))
    with reader(quirky, "", offset=offset) as source:
        ids = []
        for batch in source.batches(0.02):
            ids += batch.table["id"].to_pylist()
            closed = {shard for shard, at in parse_offset(batch.offset).items() if at.closed}
            if len(ids) >= 3 and closed == {"0", *children}:
                break
    assert ids == [5, 6, 7]


def test_cursors_saved_by_easyrec(hub):
    put_ids(hub, range(10))
    client = sdk(hub)
    cursor = fetch(client, seek(client, "OLDEST").cursor, limit=6).next_cursor
    assert read_ids(hub, offset_info({"0": cursor})) == [6, 7, 8, 9]
    assert read_ids(hub, offset_info({"0": {"cursor": cursor}})) == [6, 7, 8, 9]
    at_end = fetch(client, cursor).next_cursor
    offset = start_offset(hub, offset_info({"0": at_end}))
    put_ids(hub, [10])
    assert read_ids(hub, offset=offset) == [10]
    hub.expire(*TOPIC, before=8)
    with pytest.raises(ExpiredError, match=r"InvalidCursor.*SKIP_TO_OLDEST"):
        read_ids(hub, offset_info({"0": cursor}))
    assert read_ids(hub, offset_info({"0": cursor}) + SKIP) == [8, 9, 10]


def test_a_checkpoint_wins_over_the_configured_start(hub, tmp_path):
    put_ids(hub, range(1000))
    with reader(hub, batch_size=600) as source:
        (tmp_path / "model.ckpt-1.offset").write_text(next(source.batches()).offset)
    with reader(hub, f'offset_time: "earliest" {NOW}') as source:
        source.restore(tmp_path / "model.ckpt-1")
        assert next(source.batches()).table["id"][0].as_py() == 600


def test_a_failing_time_lookup_never_falls_back_to_the_earliest(hub):
    put_timed(hub)
    fault = hub.inject("error", "cursor", after=1, count=6)
    assert read_ids(hub, f'offset_time: "{T0 + 7000}" {NOW}') == [7, 8, 9]
    assert fault.hits == 6


@pytest.mark.parametrize("gone", [4, 10])
def test_an_expired_start(quirky, gone):
    offset = start_offset(quirky)
    put_ids(quirky, range(10))
    quirky.expire(*TOPIC, before=gone)
    with pytest.raises(ExpiredError, match=rf"{gone} records of shard 0 .* expired"):
        read_ids(quirky, offset=offset)
    rows, after = read_rows(quirky, f"{SKIP} {NOW}", offset=offset)
    assert [row["id"] for row in rows] == list(range(gone, 10))
    assert parse_offset(after)["0"].counts.expired == gone


@pytest.mark.parametrize("gone", [4, 10])
def test_a_start_time_before_expired_records(quirky, gone):
    put_timed(quirky)
    quirky.expire(*TOPIC, before=gone)
    start = f'offset_time: "{T0}" {NOW}'
    with pytest.raises(ExpiredError, match=rf"up to {gone} records .* 'earliest'"):
        read_ids(quirky, start)
    rows, after = read_rows(quirky, f"{start} {SKIP}")
    assert [row["id"] for row in rows] == list(range(gone, 10))
    assert parse_offset(after)["0"].counts.expired == gone


@pytest.mark.parametrize("closing", [False, True])
def test_expiry_under_a_running_reader(hub, closing):
    hub.quirks.max_read_records = 3
    put_ids(hub, range(10))
    with reader(hub) as source:
        chunks = source.read(Shard("0"), 0)
        next(chunks)
        if closing:
            hub.split(*TOPIC, 0)
        hub.expire(*TOPIC, 0, before=10 if closing else 7)
        with pytest.raises(ExpiredError, match="no longer kept"):
            list(chunks)


def test_a_cursor_that_lapses_before_its_record_is_replaced():
    ahead = [0]
    with LocalHub(clock=lambda: time.time() + ahead[0]) as hub:
        hub.create_topic(*TOPIC, SCHEMA)
        hub.quirks.cursor_life_secs, hub.quirks.max_read_records = 60, 3
        put_ids(hub, range(10))
        hub.split(*TOPIC, 0)
        sequences = []
        with reader(hub) as source:
            for chunk in source.read(Shard("0"), 0):
                sequences += list(chunk.sequences)
                ahead[0] += 100
        assert sequences == list(range(10))


def test_a_position_beyond_the_end_is_not_taken_for_expiry(quirky):
    put_ids(quirky, range(3))
    with (
        reader(quirky, offset_info({"0": 50}).replace(NOW, SKIP)) as source,
        pytest.raises(SourceError, match="beyond its end at 3") as caught,
    ):
        next(source.batches())
    assert not isinstance(caught.value, ExpiredError)


def test_a_recreated_topic_is_refused_even_when_it_has_outgrown_the_position(hub):
    put_ids(hub, range(3))
    _, offset = read_rows(hub)
    with LocalHub(clock=lambda: time.time() + 60) as later:
        later.create_topic(*TOPIC, SCHEMA)
        put_ids(later, range(10))
        with pytest.raises(PositionError, match="created again"):
            read_ids(later, offset=offset)


def alter_replies(monkeypatch, change):
    real = Service.read
    monkeypatch.setattr(Service, "read", lambda *arguments: change(real(*arguments)))


def without(page, sequences):
    kept = [place for place, sequence in enumerate(page.sequences) if sequence not in sequences]
    records = [list(page.records)[place] for place in kept]
    return replace(page, records=records, sequences=page.sequences[kept], times=page.times[kept])


@pytest.mark.parametrize("missing", [4, 5])
def test_a_jump_in_sequences_is_asked_for_again(hub, monkeypatch, caplog, missing):
    hub.quirks.max_read_records = 4
    put_ids(hub, range(12))
    pending = {missing}

    def skip_once(page):
        altered = without(page, pending)
        pending.difference_update(page.sequences)
        return altered

    alter_replies(monkeypatch, skip_once)
    assert read_ids(hub) == list(range(12))
    assert not pending
    assert "has no records" not in caplog.text


def test_real_gaps_in_sequences_are_told_and_passed(hub, monkeypatch, caplog):
    put_ids(hub, range(100))
    absent = set(range(2, 98, 3))
    alter_replies(monkeypatch, lambda page: without(page, absent))
    assert read_ids(hub) == sorted(set(range(100)) - absent)
    assert "has no records 2 to 2 in shard 0" in caplog.text
    assert "Further gaps" in caplog.text


def test_a_reply_cut_in_the_middle_of_a_converted_batch(hub, monkeypatch):
    hub.quirks.max_read_records = 2
    put_ids(hub, range(9))
    hub.split(*TOPIC, 0)
    with reader(hub) as source:
        # As if each three records were the rows of one.
        alter_replies(
            monkeypatch,
            lambda page: replace(page, sequences=page.sequences // 3, latest_sequence=2),
        )
        chunks = [list(chunk.sequences) for chunk in source.read(Shard("0"), 0)]
    assert chunks == [[0] * 3, [1] * 3, [2] * 3]
