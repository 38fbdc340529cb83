"""Summaries of ids that take bounded memory and merge.

DataSketches takes strings one Python call at a time, which training cannot afford, so these two
sketches work on whole Arrow arrays.
"""

import math
from collections import Counter
from typing import Any, Self

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from easyrec_stream.columns.arrays import text_buffers
from easyrec_stream.monitor.formats import from_text, to_text

_KEPT = 256
_SHOWN = 10
_LONGEST = 100
# A HyperLogLog of 2**12 registers has a standard error of 1.6%.
_INDEX_BITS = 12
_REGISTERS = 1 << _INDEX_BITS

Hashes = npt.NDArray[np.uint64]


class IdSketch:
    """The most frequent ids, and a HyperLogLog count of the distinct ones."""

    def __init__(self) -> None:
        self.count = 0
        #: The most frequent values. A count here (0 if absent) is at most `error` too low.
        self.top: Counter[str] = Counter()
        self.error = 0
        self._registers = np.zeros(_REGISTERS, np.uint8)

    def add(self, text: pa.Array) -> None:
        if not len(text):
            return
        values, tally = pc.value_counts(text).flatten()
        counts, hashes = tally.to_numpy(), _hash(values)
        rest = (hashes >> np.uint64(_INDEX_BITS)).astype(np.float64)
        ranks = (65 - _INDEX_BITS - np.frexp(rest)[1]).astype(np.uint8)
        np.maximum.at(self._registers, (hashes & np.uint64(_REGISTERS - 1)).astype(np.intp), ranks)
        error = 0
        if len(counts) > _KEPT:
            order = np.argpartition(-counts, _KEPT)
            error = int(counts[order[_KEPT]])
            values, counts = values.take(order[:_KEPT]), counts[order[:_KEPT]]
        top: Counter[str] = Counter()
        for value, count in zip(values.to_pylist(), counts.tolist(), strict=True):
            top[value if len(value) <= _LONGEST else f"{value[:_LONGEST]}..."] += count
        self._tally(len(text), top, error)

    def merge(self, other: "IdSketch") -> None:
        np.maximum(self._registers, other._registers, out=self._registers)
        self._tally(other.count, other.top, other.error)

    def distinct(self) -> int:
        if not self.error and all(len(value) <= _LONGEST for value in self.top):
            return len(self.top)
        # Ertl's estimator (arXiv:1702.01284), which needs no table of corrections.
        used = self._registers[self._registers > 0].astype(np.float64)
        empty = 1 - len(used) / _REGISTERS
        sigma = empty + sum(empty ** (2**k) * 2 ** (k - 1) for k in range(1, 32))
        estimate = _REGISTERS**2 / math.log(4) / (_REGISTERS * sigma + np.exp2(-used).sum())
        return min(round(estimate), self.count)

    def describe(self, buckets: int) -> dict[str, Any]:
        distinct = self.distinct()
        figures = {
            "count": self.count,
            "distinct": distinct,
            "top": self.top.most_common(_SHOWN),
            "top_error": self.error,
        }
        if buckets:
            sharing = 1 - (1 - 1 / buckets) ** max(distinct - 1, 0)
            figures |= {"buckets": buckets, "load": distinct / buckets, "sharing": sharing}
        return figures

    def to_entry(self) -> dict[str, Any]:
        """A copy, which later calls of `add` leave as it is."""
        registers = to_text(self._registers.tobytes())
        return {"count": self.count, "top": dict(self.top), "error": self.error, "hll": registers}

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> Self:
        ids = cls()
        ids.count, ids.error = int(entry["count"]), int(entry["error"])
        ids.top = Counter({value: int(count) for value, count in entry["top"].items()})
        ids._registers = np.frombuffer(from_text(entry["hll"]), np.uint8).reshape(_REGISTERS).copy()
        return ids

    def _tally(self, count: int, top: Counter[str], error: int) -> None:
        self.count += count
        self.error += error
        self.top.update(top)
        if len(self.top) > _KEPT:
            ranked = self.top.most_common()
            self.error += ranked[_KEPT][1]
            self.top = Counter(dict(ranked[:_KEPT]))


def _hash(text: pa.Array) -> Hashes:
    """A 64-bit hash of each string. Saved sketches depend on it, so it must never change."""
    starts, data = text_buffers(text)
    sizes = np.diff(starts)
    padded = np.concatenate([data, np.zeros(8, np.uint8)])
    # Element i is the eight bytes from byte i on.
    at_byte = np.ndarray((len(data) + 1,), "<u8", padded, strides=(1,))
    counts = np.maximum((sizes + 7) // 8, 1)
    firsts = np.cumsum(counts) - counts
    places = 8 * (np.arange(counts.sum()) - np.repeat(firsts, counts))
    beyond = 8 * np.clip(places + 8 - np.repeat(sizes, counts), 0, 8)
    words = at_byte[np.repeat(starts[:-1], counts) + places] << beyond.astype(np.uint64)
    salted = words + (places + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return _mix(np.add.reduceat(_mix(salted), firsts) + sizes.astype(np.uint64))


def _mix(words: Hashes) -> Hashes:
    """SplitMix64's finaliser."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
