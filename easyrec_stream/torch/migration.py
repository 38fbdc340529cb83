"""Carries embedding tables over to another number of rows, as our trainer does.

The model is the user's, so a table is recognised by its shape: its first dimension has changed just
as a feature's table size has.
"""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from easyrec_stream.run.changes import Comparison, Rows, carried_rows

log = logging.getLogger(__name__)


class OptimizedParameter(NamedTuple):
    """What an optimizer has saved for one parameter."""

    name: str
    optimizer_class: str
    state: dict[str, Any]
    group: dict[str, Any]


def optimized_parameters(saved: Mapping[str, Any]) -> Iterator[OptimizedParameter]:
    for layout, optimizer in zip(saved["optimizer_layout"], saved["optimizers"], strict=True):
        # A checkpoint of TorchRec's own state_dict has no groups.
        if "param_groups" not in optimizer:
            continue
        for names, group in zip(layout["groups"], optimizer["param_groups"], strict=True):
            for name, key in zip(names, group["params"], strict=True):
                state = optimizer["state"].get(key, {})
                yield OptimizedParameter(name, layout["class"], state, group)


def resize_tables(
    saved: dict[str, Any], own: Mapping[str, Any], comparison: Comparison
) -> set[str]:
    """Fits the `saved` tables and their optimizer state to the `own` ones. Returns their names."""
    resizings, resized = _resizings(comparison), set()
    for name, old in saved["model"].items():
        new: Any = own.get(name)
        if not (_has_rows(old) and _has_rows(new) and old.shape[1:] == new.shape[1:]):
            continue
        if (rows := resizings.get((len(old), len(new)))) is None:
            continue
        sources = torch.from_numpy(rows.source)
        saved["model"][name] = old.index_select(0, sources)
        for state in (each.state for each in optimized_parameters(saved) if each.name == name):
            for key, value in state.items():
                if _has_rows(value) and len(value) == len(old):
                    state[key] = value.index_select(0, sources)
        log.info("%s is carried over from %d rows to %d.", name, len(old), len(new))
        resized.add(name)
    return resized


def _resizings(comparison: Comparison) -> dict[tuple[int, int], Rows | None]:
    """By old and new table size. None where features of those sizes need different rows."""
    old, new = comparison.old, comparison.new
    if old is None:
        return {}
    candidates: dict[tuple[int, int], list[Rows | None]] = defaultdict(list)
    for name, after in new.features.items():
        before = old.features.get(name)
        if before and before.is_categorical and after.is_categorical:
            old_size = len(old.words(name)) if before.has_vocabulary else before.table_rows()
            new_size = len(new.words(name)) if after.has_vocabulary else after.table_rows()
            if old_size != new_size:
                candidates[old_size, new_size].append(carried_rows(old, new, name))
    return {
        sizes: first if first and all(each and each.equals(first) for each in others) else None
        for sizes, (first, *others) in candidates.items()
    }


def _has_rows(value: Any) -> bool:
    return torch.is_tensor(value) and not torch.nn.parameter.is_lazy(value) and value.ndim > 0
