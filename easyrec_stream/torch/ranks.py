"""The processes of a job under `torchrun`, which take each step together."""

import contextlib
import functools
import io
import operator
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from easyrec_stream.errors import TrainingError
from easyrec_stream.run.loop import Vote
from easyrec_stream.run.prefetch import Prefetched
from easyrec_stream.torch.batch import Batch
from easyrec_stream.torch.process_group import init_process_group
from easyrec_stream.torch.sharding import (
    hooking_gradients,
    is_sharded,
    outermost,
    padding_lookups,
    parameters_outside,
    require_weighable,
    wrapping,
)


class Turn(NamedTuple):
    """What one rank does in a step."""

    #: This rank's batch, or a copy of another rank's if it has no rows.
    batch: Batch
    own_rows: int
    #: The rows of all ranks together.
    rows: int


class Ranks:
    """One process, or all of the default process group. All make the same calls in order."""

    def __init__(self) -> None:
        if not dist.is_initialized() and int(os.environ.get("WORLD_SIZE", "1")) > 1:
            init_process_group()
        self.index, self.count = 0, 1
        if dist.is_initialized():
            self.index, self.count = dist.get_rank(), dist.get_world_size()
        self._scale = 1.0

    @functools.cached_property
    def group(self) -> Any:
        """Separate from DDP's group, and on the CPU, so that a vote never waits for a GPU."""
        return dist.new_group(backend="gloo")

    def all_gather(self, value: Any, purpose: str = "saving or ending") -> list[Any]:
        if self.count == 1:
            return [value]
        gathered: list[Any] = [None] * self.count
        dist.all_gather_object(gathered, (purpose, value), self.group)
        for rank, (theirs, _) in enumerate(gathered):
            if theirs != purpose:
                raise TrainingError(
                    f"Rank {self.index} is {purpose} while rank {rank} is {theirs}. Every rank "
                    "must call save and record_scores, and break, at the same step."
                )
        return [value for _, value in gathered]

    def turn(
        self, own: Prefetched | None, vote: Vote, offset: str = ""
    ) -> tuple[Turn | None, Vote, list[str]]:
        """Gives every rank a batch if any has one, and collects the ranks' votes and offsets."""
        size = len(own.batch) if own else 0
        if self.count == 1:
            return (Turn(own.prepared[0], size, size) if own else None), vote, [offset]
        gathered = self.all_gather((size, vote.value, offset), "asking for a batch")
        sizes, votes, offsets = zip(*gathered, strict=True)
        batch = own.prepared[0] if own else None
        if any(sizes) and not all(sizes):
            # DDP needs a backward pass from every rank. Made-up rows would end up in batch
            # normalisation's averages, so an idle rank borrows real ones.
            lender = sizes.index(max(sizes))
            lent = [_serialized(batch) if batch and lender == self.index else b""]
            dist.broadcast_object_list(lent, lender, self.group)
            if not own:
                batch = torch.load(io.BytesIO(lent[0]), weights_only=False)
                batch.is_stand_in = True
        turn = None if batch is None else Turn(batch, size, sum(sizes))
        return turn, Vote(functools.reduce(operator.or_, votes)), list(offsets)

    def weighed(self, turn: Turn) -> Batch:
        """The turn's batch. From now on, DDP's mean over the ranks is one over the turn's rows."""
        self._scale = turn.own_rows * self.count / turn.rows
        return turn.batch

    @contextlib.contextmanager
    def joining(self, *modules: torch.nn.Module) -> Iterator[None]:
        """Applies `weighed` to the gradients, and puts each module under DDP if it needs that."""
        with contextlib.ExitStack() as stack:
            if self.count > 1:
                stack.enter_context(self.weighing(*modules))
                joined: set[torch.Tensor] = set()
                for module in modules:
                    own = set(parameters_outside(module).values())
                    if is_sharded(module):
                        stack.enter_context(padding_lookups(module, self._largest))
                    elif own - joined and not outermost(module, "DistributedDataParallel"):
                        stack.enter_context(_replicated(module))
                    joined |= own
            yield

    @contextlib.contextmanager
    def weighing(self, *modules: torch.nn.Module) -> Iterator[None]:
        for module in modules:
            require_weighable(module)
        with hooking_gradients(modules, self._scaled):
            yield
        self._scale = 1.0

    def _largest(self, rows: int) -> int:
        return max(self.all_gather(rows, "looking up a sharded table"))

    def _scaled(self, gradient: torch.Tensor) -> torch.Tensor | None:
        if self._scale == 1:
            return None
        # Not a product with 0, which would keep a NaN, and the rows of a sparse gradient.
        return gradient * self._scale if self._scale else torch.zeros_like(gradient)


def unwrapped(model: torch.nn.Module) -> torch.nn.Module:
    """Without DDP and `torch.compile`, so that names are the same on any number of ranks."""
    while True:
        if isinstance(model, DistributedDataParallel):
            model = model.module
        elif hasattr(model, "_orig_mod"):
            model = model.get_submodule("_orig_mod")
        else:
            return model


class _Forward(torch.nn.Module):
    """Keeps a model's original `forward` for DDP to call, as the model's is redirected to DDP."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model, self.forward = model, model.forward


def _replicated(model: torch.nn.Module) -> contextlib.AbstractContextManager[None]:
    """Routes calls of `model` through DDP, so that a script for one process needs no change."""
    for name, parameter in model.named_parameters():
        if parameter.is_cpu and hasattr(parameter, "_in_backward_optimizers"):
            raise TrainingError(
                f"{name} has an optimizer in the backward pass, which DDP runs only on a GPU. Give "
                "it an ordinary optimizer, or shard its table with TorchRec."
            )
    wrapped = DistributedDataParallel(_Forward(model))

    def forward(own: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # One rank may evaluate alone.
        return (wrapped if torch.is_grad_enabled() else own)(*args, **kwargs)

    return wrapping(model, "forward", forward)


def _serialized(batch: Batch) -> bytes:
    """Plain pickling would copy the whole buffer for each of its views."""
    file = io.BytesIO()
    torch.save(batch, file)
    return file.getvalue()
