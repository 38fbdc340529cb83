"""Compares two checkpoints, weight by weight and element by element."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.monitor.drift import check_ignored
from easyrec_stream.monitor.numbers import BLOCK, Floats, Moments

NOT_FINITE, CHANGED, UNMATCHED, SAME = "not finite", "changed", "unmatched", "same"
_MAP_KEYS = re.compile(r"(.*)deep/id_maps/(.*)/keys")


@dataclass
class WeightChange:
    name: str
    verdict: str
    #: None where a checkpoint lacks the weight.
    shapes: tuple[list[int] | None, list[int] | None]
    before: Moments = field(default_factory=Moments)
    after: Moments = field(default_factory=Moments)
    #: Of `after - before`. A difference within the tolerance counts as 0.
    difference: Moments = field(default_factory=Moments)
    #: The index of the largest difference, or of the first that is not finite.
    where: list[int] | None = None


def checkpoint_at(path: str) -> Checkpoint | None:
    """None if the path is not meant as a checkpoint, as with a statistics file."""
    given = Checkpoint(path)
    is_model_dir = bool(Checkpoint.listed(path))
    if is_model_dir or given.name.startswith("model.ckpt") or given.exists():
        return Checkpoint.find(path)
    return None


def compare_checkpoints(
    before: Checkpoint, after: Checkpoint, tolerance: float, ignore: Collection[str] = ()
) -> list[WeightChange]:
    """Sorted by verdict, with the model's weights before the optimizer's, then by change."""
    from easyrec_stream.tf.weights import TensorReader

    old, new = TensorReader(before), TensorReader(after)
    names = old.numeric | new.numeric
    check_ignored(ignore, names, "--ignore")
    maps = [
        found.groups() for found in map(_MAP_KEYS.fullmatch, old.numeric & new.numeric) if found
    ]
    # The names of a dynamic table's map, embeddings and optimizer slots each contain one of these.
    growing = [
        f"{layer}{part}/{table}/"
        for layer, table in maps
        for part in ("deep/id_maps", "deep/tables", "wide/tables")
    ]
    changes = [
        compare_weight(
            name, old.numbers(name), new.numbers(name), tolerance, any(p in name for p in growing)
        )
        for name in sorted(names - set(ignore))
    ]
    return sorted(
        changes,
        key=lambda change: (
            [NOT_FINITE, UNMATCHED, CHANGED, SAME].index(change.verdict),
            not change.name.startswith("model/"),
            -change.difference.magnitude,
        ),
    )


def compare_weight(
    name: str, old: np.ndarray | None, new: np.ndarray | None, tolerance: float, grows: bool = False
) -> WeightChange:
    """`tolerance` is a fraction of the weight's largest finite magnitude on either side.

    If the weight `grows`, rows that only one side has are compared with zeros.
    """
    shapes = None if old is None else list(old.shape), None if new is None else list(new.shape)
    change = WeightChange(name, UNMATCHED, shapes)
    for moments, array in ((change.before, old), (change.after, new)):
        for block in () if array is None else _blocks(array):
            moments.add(block)
    fixed = slice(1 if grows else 0, None)
    if old is None or new is None or old.shape[fixed] != new.shape[fixed]:
        return change
    if has_grown := old.shape != new.shape:
        old, new = (np.pad(a, [(0, max(len(old), len(new)) - len(a)), (0, 0)]) for a in (old, new))
    limit = tolerance * max(change.before.magnitude, change.after.magnitude)
    largest = 0.0
    for old_block, new_block in zip(_blocks(old), _blocks(new), strict=True):
        with np.errstate(invalid="ignore", over="ignore"):
            difference = new_block - old_block
        difference[(old_block == new_block) | (np.abs(difference) <= limit)] = 0
        sizes = np.nan_to_num(np.abs(difference), nan=np.inf, posinf=np.inf)
        if sizes[at := int(sizes.argmax())] > largest:
            largest, place = sizes[at], change.difference.count + at
            change.where = [int(index) for index in np.unravel_index(place, old.shape)]
        change.difference.add(difference)
    verdict = CHANGED if largest or has_grown else SAME
    change.verdict = NOT_FINITE if change.difference.not_finite else verdict
    return change


def _blocks(array: np.ndarray) -> Iterator[Floats]:
    flat = array.reshape(-1)
    return (flat[at : at + BLOCK].astype(np.float64) for at in range(0, len(flat), BLOCK))
