import copy
from collections import Counter

import numpy as np
import pytest

from easyrec_stream.columns.compiled import core
from easyrec_stream.features import id_map
from easyrec_stream.features.id_map import ARRAYS, Admission
from easyrec_stream.protos.feature_pb2 import EVParams

#: A row of the array `fresh` starts as its key, for the keys of these tests.
INITIAL = np.arange(1024)


class Arrays(dict):
    def __init__(self):
        super().__init__({k: np.full((4, v.width), v.fill, v.dtype) for k, v in ARRAYS.items()})
        self.marks, self.fresh = np.zeros(4, np.uint8), np.full(4, -1)

    def grow(self, height):
        for name, array in self.items():
            padding = [(0, height - len(array)), (0, 0)]
            self[name] = np.pad(array, padding, constant_values=ARRAYS[name].fill)
        self.marks, self.fresh = np.pad(self.marks, padding[0]), np.pad(self.fresh, padding[0])

    def for_core(self, usage):
        return core.open_map((usage, self.marks, *self.values()), ((self.fresh, INITIAL),))


def admission(**params):
    return Admission(EVParams(**params), Arrays(), Arrays())


def live(table):
    keys = table.admitted.arrays["keys"]
    return set(keys[keys >= 0].tolist())


def batches(steps=300):
    """A window of ids that moves on, so that ids keep arriving and leaving."""
    rng = np.random.default_rng(0)
    return [(step, step * 2 + rng.integers(0, 60, 20)) for step in range(steps)]


@pytest.mark.parametrize("filter_freq", [0, 1, 3])
@pytest.mark.parametrize("lifetime", [0, 5])
def test_ids_come_and_go_as_in_a_plain_dictionary(filter_freq, lifetime, monkeypatch):
    # The limits on the heights, below, are those of a large map.
    monkeypatch.setattr(id_map, "_SMALL_HEIGHT", 16)
    table = admission(filter_freq=filter_freq, steps_to_live=lifetime)
    last_seen, sightings, totals = {}, Counter(), np.zeros(3, int)
    for step, keys in batches():
        observed = table.observe(keys, step)
        totals += observed.counts
        assert np.array_equal(observed.rows, table.admitted.find(keys))
        sightings.update(keys.tolist())
        last_seen |= dict.fromkeys(keys.tolist(), step)
        for key in [key for key in sightings if 0 < lifetime <= step - last_seen[key]]:
            del sightings[key]
        wanted = {key for key, count in sightings.items() if count >= filter_freq}
        assert live(table) == wanted
        rows = table.admitted.find(np.arange(700))
        assert set(np.flatnonzero(rows >= 0)) == wanted
        assert all(table.admitted.arrays.fresh[rows[key]] == key for key in wanted)
        assert totals[0] - totals[1] == len(wanted) == len(table.admitted)
    assert len(table.admitted.arrays["keys"]) <= (100 if lifetime else 1000)
    assert len(table.counted.arrays["keys"]) <= 300


def test_at_its_capacity_the_stalest_go_but_never_one_of_this_step():
    table = admission(max_capacity=3)
    for step, keys in enumerate([[1], [2], [3], [1]]):
        table.observe(np.array(keys), step)
    assert (table.observe(np.array([4]), 4).counts, live(table)) == ((1, 0, 1), {1, 3, 4})
    assert (table.observe(np.array([3, 7, 8, 9]), 5).counts, live(table)) == ((2, 0, 2), {3, 7, 8})


def test_a_lowered_capacity_evicts_even_when_no_id_is_new():
    table = admission()
    for step in range(9):
        table.observe(np.array([step]), step)
    table = Admission(EVParams(max_capacity=3), table.admitted.arrays, table.counted.arrays)
    assert (table.observe(np.array([0]), 9).counts, live(table)) == ((0, 0, 6), {0, 7, 8})
    assert (table.observe(np.array([20]), 10).counts, live(table)) == ((1, 0, 1), {0, 8, 20})


def test_the_counts_of_ids_that_are_never_admitted_are_bounded(monkeypatch):
    monkeypatch.setattr(id_map, "_MIN_COUNTED", 50)
    table = admission(filter_freq=9, max_capacity=10)
    for step in range(9):
        table.observe(np.array([7, *range(100 + step * 30, 130 + step * 30)]), step)
    assert live(table) == {7}
    assert len(table.counted.arrays["keys"]) == 50


@pytest.mark.parametrize("limit", [{"steps_to_live": 40}, {"max_capacity": 130}])
def test_the_arrays_alone_decide_and_every_changed_row_is_marked(limit):
    params = EVParams(filter_freq=2, **limit)
    table, totals = Admission(params, Arrays(), Arrays()), np.zeros(3, int)
    for step, keys in batches():
        now = table.admitted.arrays, table.counted.arrays
        for arrays in now:
            arrays.marks[:] = 0
        before, restored = copy.deepcopy(now), copy.deepcopy(now)
        totals += table.observe(keys, step).counts
        Admission(params, *restored).observe(keys, step)
        for old, new, other in zip(before, now, restored, strict=True):
            for name in ARRAYS:
                assert np.array_equal(new[name], other[name])
                if len(old[name]) == len(new[name]):
                    assert (new.marks[(old[name] != new[name]).any(1)] == 0xFF).all()
    assert totals[1:].sum() > 400
