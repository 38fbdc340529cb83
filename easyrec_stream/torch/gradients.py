"""Reads from the parameters' `grad` whether a batch's gradients have reached an optimizer's step.

There are many ways to clear a gradient, so it looks at the result instead of at the calls.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

from easyrec_stream.torch.sharding import is_a, local_parts


@dataclass
class BatchGradients:
    """What has become of one batch's gradients."""

    #: The parameters that have got them, and that no optimizer has stepped on since.
    unapplied: set[torch.Tensor] = field(default_factory=set)
    #: The parameters that have trained on the batch. Further gradients of theirs may be cleared,
    #: like those that a generator's loss leaves in a discriminator.
    applied: set[torch.Tensor] = field(default_factory=set)
    #: The optimizers that have lost them before a step.
    cleared: set[Optimizer] = field(default_factory=set)


class GradientWatcher:
    """Gradients count as cleared when an optimizer had some that were not zero, and has none left.

    So clipping, unscaling or masking them is no loss, and neither is a gradient that is just zero.
    """

    def __init__(self, optimizers: Sequence[Optimizer] = ()) -> None:
        self._optimizers = optimizers
        #: Those with gradients other than zero, from a backward pass since their last step.
        self._holding: set[Optimizer] = set()

    def follow_backward(self, batch: BatchGradients, on_unapplied: Callable[[], None]) -> None:
        """Call it inside a backward pass for the batch, before that adds to any `grad`."""
        if not self._optimizers:
            return
        parameters = {optimizer: parameters_of(optimizer) for optimizer in self._optimizers}
        before = {each: _stamp(each) for own in parameters.values() for each in own}

        def note_reached() -> None:
            reached = {each for each, stamp in before.items() if _stamp(each) != stamp}
            for optimizer, own in parameters.items():
                if not reached.isdisjoint(own):
                    batch.cleared.discard(optimizer)
                    self._holding.discard(optimizer)
                    if has_gradients(optimizer):
                        self._holding.add(optimizer)
            # FSDP2 keeps the gradients to itself while it accumulates them without syncing.
            reached = reached or {each for each in before if is_a(each, "DTensor")}
            batch.unapplied |= reached - batch.applied
            if batch.unapplied:
                on_unapplied()

        _after_backward(note_reached)

    def find_cleared(self, batches: Sequence[BatchGradients], stepping: Optimizer | None) -> None:
        """Looks at the optimizer that is about to step, or else at all of them."""
        for optimizer in [stepping] if stepping else list(self._holding):
            own = parameters_of(optimizer)
            is_due = optimizer in self._holding or all(each.grad is None for each in own)
            if is_due and not has_gradients(optimizer):
                self._holding.discard(optimizer)
                for batch in batches:
                    if not batch.unapplied.isdisjoint(own):
                        batch.cleared.add(optimizer)

    def apply(self, batches: Sequence[BatchGradients], optimizer: Optimizer) -> None:
        self._holding.discard(optimizer)
        own = set(parameters_of(optimizer))
        for batch in batches:
            if optimizer not in batch.cleared and not batch.unapplied.isdisjoint(own):
                batch.applied |= own
                batch.unapplied -= own


def parameters_of(optimizer: Optimizer) -> list[Any]:
    return [each for group in optimizer.param_groups for each in group["params"]]


def has_gradients(optimizer: Optimizer) -> bool:
    """Whether any on this rank is not zero. The smallest usually tells, so it is read first."""
    gradients = (each.grad for each in parameters_of(optimizer) if each.grad is not None)
    parts = (part for each in gradients for part in local_parts(each))
    values = (part._values() if part.is_sparse else part for part in parts)
    return any(each.count_nonzero() for each in sorted(values, key=torch.numel))


def _stamp(parameter: torch.Tensor) -> tuple[int, int] | None:
    """Changes when a backward pass adds to the parameter's gradient."""
    gradient = parameter.grad
    return None if gradient is None else (id(gradient), gradient._version)


def _after_backward(callback: Callable[[], None]) -> None:
    """Queues it twice over, so that it follows the callbacks in which DDP and FSDP2 reduce."""
    queue = torch.autograd.Variable._execution_engine.queue_callback
    queue(lambda: queue(callback))
