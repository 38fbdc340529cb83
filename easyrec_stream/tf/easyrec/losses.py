"""Which labels an EasyRec model trains on, and how, read from its own message."""

from collections.abc import Iterator, Sequence
from typing import Any

_LOG_LOSSES = ("CLASSIFICATION", "BINARY_CROSS_ENTROPY_LOSS")
#: These take their label for a group or a ranking, whatever `loss_type` says.
_OWN_LOSS = ("dropoutnet", "metric_learning", "dummy")


def binary_labels(model: Any, labels: Sequence[str]) -> Iterator[str]:
    """Those of `labels` that must be from 0 to 1."""
    for label, task in _tasks(model, labels):
        if task.num_class == 1 and _has_log_loss(task):
            yield label


def tower_names(model: Any, labels: Sequence[str]) -> dict[str, str]:
    """For each label of a multi-task model, the suffix of its outputs."""
    return {label: task.tower_name for label, task in _tasks(model, labels) if task is not model}


def _tasks(model: Any, labels: Sequence[str]) -> Iterator[tuple[str, Any]]:
    name = model.WhichOneof("model")
    if name is None or name in _OWN_LOSS:
        return
    block = getattr(model, name)
    towers = list(getattr(block, "task_towers", ()))
    if name == "esmm":
        towers = [block.cvr_tower, block.ctr_tower]
    # A tower that names no label takes the one at its own place.
    for place, task in enumerate(towers or [model]):
        label = getattr(task, "label_name", "") or "".join(labels[place : place + 1])
        if label in labels:
            yield label, task


def _has_log_loss(task: Any) -> bool:
    return any(
        each.DESCRIPTOR.fields_by_name["loss_type"].enum_type.values_by_number[each.loss_type].name
        in _LOG_LOSSES
        for each in getattr(task, "losses", ()) or [task]
    )
