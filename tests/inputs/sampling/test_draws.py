"""What each sampler draws, and the batches that result."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import easyrec_stream as es
from easyrec_stream.inputs.sampling.attributes import Attributes
from easyrec_stream.inputs.sampling.pools import alias_table
from tests.support.files import totals
from tests.support.sampling import KINDS, drawn, read_batches, sampler_config

RECORDS = [(n % 4, n % 7) for n in range(10)]
HARD = [(0, 11, 1), (0, 12, 3), (0, 13, 2), (2, 14, 1)]
MANY = "num_sample: 2000"


def assert_drawn_in_proportion(items, weights):
    """A chi-squared test, at about five standard deviations."""
    counts, total = Counter(items), sum(weights.values())
    assert counts.keys() == weights.keys()
    expected = {item: len(items) * weight / total for item, weight in weights.items()}
    statistic = sum((counts[item] - mean) ** 2 / mean for item, mean in expected.items())
    assert statistic < len(weights) + 5 * (2 * len(weights)) ** 0.5


@given(st.lists(st.integers(1, 4) | st.floats(1e-9, 1e9), min_size=1, max_size=40))
def test_an_alias_table_gives_each_place_its_share(weights):
    weights = np.array(weights, float)
    keep, alias = alias_table(weights)
    keep = keep.clip(0, 1)
    shares = (keep + np.bincount(alias, 1 - keep, len(keep))) / len(keep)
    assert shares == pytest.approx(weights / weights.sum(), abs=1e-12)


@pytest.mark.parametrize("kind", ["negative_sampler", "hard_negative_sampler"])
@pytest.mark.parametrize("own_weight", [5, 10**9], ids=["usual", "nearly all excluded"])
def test_draws_follow_the_weights_without_the_batchs_items(tmp_path, kind, own_weight):
    weights = {item: item for item in range(20)} | {3: own_weight}
    config = sampler_config(tmp_path, kind, [(0, 3), (1, 4)] * 20, weights, sampler=MANY)
    others = {item: weight for item, weight in weights.items() if item not in (0, 3, 4)}
    assert_drawn_in_proportion(drawn(read_batches(config)), others)


@pytest.mark.parametrize("kind", ["negative_sampler_v2", "hard_negative_sampler_v2"])
def test_v2_is_uniform_over_the_edges_items_without_any_rows_positives(tmp_path, kind):
    positives = [(0, 1, 1), (1, 2, 1), *((u, i, i) for i in range(12) for u in range(5, 6 + i))]
    weights = {item: item**2 for item in range(20)}
    records = [(0, 3), (0, 3), (0, 3), (1, 4)] * 10
    config = sampler_config(tmp_path, kind, records, weights, positives, sampler=MANY)
    assert_drawn_in_proportion(drawn(read_batches(config)), dict.fromkeys([0, *range(5, 12)], 1))


def test_in_memory_is_uniform_and_never_draws_an_item_twice(tmp_path):
    weights = {item: item for item in range(20)}
    batches = read_batches(sampler_config(tmp_path, KINDS[1], [(0, 3), (1, 4)] * 1000, weights))
    assert {len(set(drawn([batch]))) for batch in batches} == {6}
    assert_drawn_in_proportion(drawn(batches), dict.fromkeys(set(weights) - {3, 4}, 1))


@pytest.mark.parametrize("kind", KINDS[:3])
def test_a_batch_that_excludes_every_item_stops_the_job_and_is_not_lost(tmp_path, kind):
    positives = [(9, item, 1) for item in range(4)]
    records, weights = [(0, item) for item in (0, 0, 0, 0, 0, 1, 2, 3)], dict.fromkeys(range(4), 1)
    config = sampler_config(tmp_path, kind, records, weights, positives, sampler="num_sample: 3")
    with es.Input.from_config(config) as source:
        batches = source.batches()
        assert 0 not in drawn([next(batches)])
        with pytest.raises(es.StreamError, match=r"too few of the sampler's 4 items.*batch_size"):
            next(batches)
        assert totals(source.offset).trained == 4


def test_v2_stops_if_the_users_positives_are_all_the_items(tmp_path):
    positives = [(0, item, 1) for item in range(3)]
    config = sampler_config(tmp_path, KINDS[2], [(0, 1)], positives=positives, sampler=MANY)
    with pytest.raises(es.StreamError, match=r"users' positives leave too few.*without _v2"):
        read_batches(config)


@pytest.mark.parametrize("kind", KINDS)
def test_items_are_the_rows_then_the_shared_then_the_hard_negatives(tmp_path, kind):
    first, _, last = read_batches(sampler_config(tmp_path, kind, RECORDS, hard=HARD))
    is_hard = kind.startswith("hard")
    items = first.items.to_pydict()
    assert (len(first), len(last), len(last.negatives)) == (4, 2, 6 + 2 * is_hard)
    assert items["item"][:4] == [0, 1, 2, 3]
    assert items["item"][10:] == [12, 13, 14] * is_hard
    assert items["kind"] == [f"c{item % 3}" for item in items["item"]]
    assert items["price"] == [item / 2 for item in items["item"]]
    if is_hard:
        assert first.hard_neg_indices.tolist() == [[0, 0], [0, 1], [2, 0]]
    else:
        assert first.hard_neg_indices is None


def test_a_user_id_that_is_no_number_has_no_hard_negatives(tmp_path, caplog):
    config = sampler_config(tmp_path, KINDS[3], [(1, 1), (2, 1)], hard=HARD)
    config.feature_configs[0].hash_bucket_size = 10
    (tmp_path / "rows.csv").write_text("1,guest,1,c1,0\n1,,1,c1,0\n1,02,1,c1,0\n")
    [batch] = read_batches(config)
    assert batch.hard_neg_indices.tolist() == [[2, 0]]
    assert "'user' are not whole numbers" in caplog.text


@pytest.mark.parametrize("kind", KINDS)
def test_encoded_batches(tmp_path, kind):
    config = sampler_config(tmp_path, kind, RECORDS, hard=HARD)
    with es.Input.from_config(config) as source:
        encoded = list(source.encoded())
    for batch, plain in zip(encoded, read_batches(config), strict=True):
        items = plain.items["item"].to_pylist()
        assert len(batch) == len(batch.labels["label"]) == len(batch.ids["user"].offsets) - 1
        assert batch.ids["item"].values.tolist() == items
        assert batch.ids["kind"].values.tolist() == [item % 3 for item in items]
        assert batch.ids["kind"].offsets.tolist() == list(range(len(items) + 1))
        assert batch.dense["price"].tolist() == [[item / 2] for item in items]
        assert (
            batch.dense["price"].ctypes.data % 64 == batch.ids["item"].values.ctypes.data % 64 == 0
        )
        assert np.array_equal(batch.hard_neg_indices, plain.hard_neg_indices)


def test_negatives_count_as_no_records_and_move_no_position(tmp_path):
    config = sampler_config(tmp_path, KINDS[3], RECORDS, hard=HARD)
    offsets = [batch.offset for batch in read_batches(config)]
    config.data_config.ClearField("sampler")
    assert offsets == [batch.offset for batch in read_batches(config)]
    assert totals(offsets[-1]).trained == 10


def test_evaluation_has_its_own_count_and_prediction_none(tmp_path):
    config = sampler_config(tmp_path, KINDS[0], RECORDS)
    assert len(read_batches(config, "eval")[0].negatives) == 6
    config.data_config.negative_sampler.num_eval_sample = 500
    assert len(read_batches(config, "eval")[0].negatives) == 500
    assert len(read_batches(config)[0].negatives) == 6
    (tmp_path / "items").unlink()
    assert read_batches(config, "predict")[0].negatives is None


def test_draws_are_seeded_and_a_restart_does_not_replay_them(tmp_path):
    config = sampler_config(tmp_path, KINDS[0], [(0, 0)] * 12, sampler="num_sample: 50")
    batches = read_batches(config)
    assert drawn(read_batches(config)) == drawn(batches)
    with es.Input.from_config(config) as source:
        source.seek(batches[0].offset)
        resumed = list(source.batches())
    assert len({tuple(drawn([batch])) for batch in batches + resumed}) == 5
    config.data_config.shuffle_seed = 1
    assert drawn(read_batches(config)) != drawn(batches)


def test_a_snapshot_keeps_no_negatives_and_its_replay_gets_them(tmp_path):
    data = f'snapshot {{ path: "{tmp_path / "snapshots"}" }}'
    config = sampler_config(tmp_path, KINDS[0], RECORDS, data=data)
    for _ in "saving", "replaying":
        batches = read_batches(config)
        assert (sum(map(len, batches)), len(drawn(batches))) == (10, 18)
    assert "snapshot" in batches[0].offset.lower()


def test_attributes_of_any_types_are_taken_as_arrow_takes_them():
    table = pa.table(
        {"a": ["x", "", "é" * 99], "n": [1, 2, 3], "b": ["", "yy", "z"], "t": [True, False, True]}
    )
    for names in ("a", "n"), ("a", "n", "b", "t"), ("b", "a"), ("t",):
        part = table.select(names)
        attributes = Attributes([part[:1], part[1:]])
        for rows in [2, 0, 1, 2], []:
            rows = np.array(rows, np.int64)
            assert attributes.take(rows) == part.take(rows)
    with pytest.raises(ValueError, match="out of range"):
        Attributes([table.select(["a"])]).take(np.array([3]))
