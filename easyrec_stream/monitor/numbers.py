"""Summaries of numbers that take bounded memory and merge."""

import math
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
import numpy.typing as npt
from datasketches import kll_doubles_sketch

from easyrec_stream.errors import MonitorError
from easyrec_stream.monitor.formats import from_text, to_text

Floats = npt.NDArray[np.float64]

#: Values are converted this many at a time, so that a table of weights is never copied whole.
BLOCK = 1 << 20
# At this size the sketch's ranks are within 1.65 percentage points, 99 times in 100.
_SKETCH_SIZE = 200
_BINS = 20


@dataclass
class Moments:
    """Exact statistics. From `zero` on, they cover only the finite values."""

    count: int = 0
    nan: int = 0
    positive_inf: int = 0
    negative_inf: int = 0
    zero: int = 0
    negative: int = 0
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    #: Of the population, as NumPy's default.
    std: float | None = None

    @property
    def not_finite(self) -> int:
        return self.nan + self.positive_inf + self.negative_inf

    @property
    def finite(self) -> int:
        return self.count - self.not_finite

    @property
    def magnitude(self) -> float:
        return max(abs(self.min or 0.0), abs(self.max or 0.0))

    def add(self, values: Floats) -> Floats:
        """Adds `values`, and returns those that are finite."""
        part = Moments(len(values))
        if not (finite := np.isfinite(values)).all():
            odd, values = values[~finite], values[finite]
            part.positive_inf, part.negative_inf = int((odd > 0).sum()), int((odd < 0).sum())
            part.nan = int(np.isnan(odd).sum())
        if len(values):
            part.zero = int(np.count_nonzero(values == 0))
            part.negative = int(np.count_nonzero(values < 0))
            part.min, part.max = float(values.min()), float(values.max())
            # Scaling by a power of two is exact, and keeps the squares of huge values finite.
            scale = math.ldexp(0.5, math.frexp(part.magnitude)[1])
            scaled = values / scale
            part.mean, part.std = float(scaled.mean()) * scale, float(scaled.std()) * scale
        self.merge(part)
        return values

    def merge(self, other: "Moments") -> None:
        if not self.finite:
            self.min, self.max, self.mean, self.std = other.min, other.max, other.mean, other.std
        elif other.finite:
            ours, theirs = (np.array([m.min, m.max, m.mean, m.std]).tolist() for m in (self, other))
            share = other.finite / (self.finite + other.finite)
            own, both = 1 - share, math.sqrt(share * (1 - share))
            self.min, self.max = min(ours[0], theirs[0]), max(ours[1], theirs[1])
            self.mean = ours[2] if ours[2] == theirs[2] else ours[2] * own + theirs[2] * share
            apart = ours[2] * both - theirs[2] * both
            self.std = math.hypot(ours[3] * math.sqrt(own), theirs[3] * math.sqrt(share), apart)
        for name in ("count", "nan", "positive_inf", "negative_inf", "zero", "negative"):
            setattr(self, name, getattr(self, name) + getattr(other, name))


class Numbers:
    """Exact moments, and a KLL sketch of the finite values."""

    def __init__(self) -> None:
        self.moments = Moments()
        self._sketch = kll_doubles_sketch(_SKETCH_SIZE)

    def add(self, values: npt.NDArray[Any]) -> None:
        for start in range(0, values.size, BLOCK):
            flat = values if values.ndim == 1 else values.flat
            self._sketch.update(self.moments.add(flat[start : start + BLOCK].astype(np.float64)))

    def merge(self, other: "Numbers") -> None:
        self.moments.merge(other.moments)
        self._sketch.merge(other._sketch)

    def quantiles(self, shares: list[float]) -> list[float]:
        return self._sketch.get_quantiles(shares, inclusive=True) if self.moments.finite else []

    def below(self, value: float, inclusive: bool) -> float:
        """About how many finite values lie below `value`."""
        finite = self.moments.finite
        return self._sketch.get_rank(value, inclusive) * finite if finite else 0.0

    def histogram(self) -> dict[str, list[Any]]:
        """Even bins from the least value to the greatest; as in NumPy, the last is closed."""
        low, high = self.moments.min, self.moments.max
        if low is None or high is None:
            return {"edges": [], "counts": []}
        shares = np.linspace(0, 1, _BINS + 1)[1:-1]
        inner = np.unique(low * (1 - shares) + high * shares).tolist()
        inner = [edge for edge in inner if low < edge < high]
        totals = [0, *(round(self.below(edge, False)) for edge in inner), self.moments.finite]
        return {"edges": [low, *inner, high], "counts": [b - a for a, b in pairwise(totals)]}

    def describe(self) -> dict[str, Any]:
        return asdict(self.moments) | {"histogram": self.histogram()}

    def to_entry(self) -> dict[str, Any]:
        return asdict(self.moments) | {"kll": to_text(self._sketch.serialize())}

    @classmethod
    def from_entry(cls, entry: dict[str, Any]) -> Self:
        numbers = cls()
        numbers.moments = moments = Moments(**{name: entry[name] for name in asdict(Moments())})
        numbers._sketch = kll_doubles_sketch.deserialize(from_text(entry["kll"]))
        figures = [moments.min, moments.max, moments.mean, moments.std] if moments.finite else []
        if numbers._sketch.n != moments.finite or not all(map(math.isfinite, figures)):  # type: ignore[arg-type]
            raise ValueError("the moments do not match the sketch")
        return numbers


def summarize(values: Any) -> dict[str, Any]:
    """Counts, moments and a histogram of any array or eager tensor, or a slice of one."""
    array = np.asarray(values)
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise MonitorError(f"summarize takes real numbers, not {array.dtype}. Convert them first.")
    numbers = Numbers()
    numbers.add(array)
    return numbers.describe()
