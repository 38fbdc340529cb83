"""Follows each batch through a user's loop, to know which batches the weights hold."""

import contextlib
import enum
import functools
import inspect
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.optim import Optimizer

from easyrec_stream.columns.arrays import Bools
from easyrec_stream.errors import TrainingError
from easyrec_stream.metrics.progressive import Scores
from easyrec_stream.torch.batch import Batch
from easyrec_stream.torch.gradients import (
    BatchGradients,
    GradientWatcher,
    has_gradients,
    parameters_of,
)
from easyrec_stream.torch.ranks import Ranks, Turn
from easyrec_stream.torch.sharding import hooking_gradients, is_a

#: A GradScaler halves its scale each time, so after this many the scale is not the cause.
_MAX_OVERFLOWS = 64
#: How many skipped batches are remembered, to notice a loop that comes back to one.
_SKIPPED_KEPT = 16
#: How deep in a model's arguments and results tensors are looked for.
_DEPTH = 5


class Stage(enum.Enum):
    #: The loop has it, and may only have read it ahead.
    WAITING = enum.auto()
    #: Its gradients wait for an optimizer's step.
    BACKPROPAGATED = enum.auto()
    #: A GradScaler has thrown its gradients away, so the loop must get it again.
    OVERFLOWED = enum.auto()
    #: Its gradients are applied, or the loop has passed over it to a later batch.
    DONE = enum.auto()


@dataclass(eq=False)
class HandedOut:
    """A batch that the loop has been given, and that the position does not cover yet."""

    turn: Turn
    #: Which of this rank's rows repeat an impression.
    repeated: Bools | None = None
    scores: Scores | None = None
    stage: Stage = Stage.WAITING
    #: Its place in the order in which the loop got the batches.
    order: int = 0
    has_changed_weights: bool = False
    gradients: BatchGradients = field(default_factory=BatchGradients)
    overflows: int = 0
    #: The tensors that the batch and its copies have made, by moving or by joining ids.
    derived: list[torch.Tensor] = field(default_factory=list)

    def await_step(self) -> None:
        """An optimizer inside the backward pass may have stepped, but another has yet to."""
        self.stage = Stage.BACKPROPAGATED

    def addresses(self) -> set[int]:
        batch = self.turn.batch
        # Reading `ids` makes their tensors, which a copy of the batch may have done already.
        ids = batch.ids if batch.id_uses.by_feature else {}
        return set(_addresses([ids, list(_tensors(batch)), self.derived]))


class BatchTracker:
    """Tells from the model's arguments which batch a backward pass is for.

    A loop that reads ahead and a loop that skips a batch make the same calls, so their order
    alone cannot tell. Every rank's tracker goes through the same stages.
    """

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self.batches: deque[HandedOut] = deque()
        #: Whether some weights change inside the backward pass, and whether any need a step.
        self.updates_in_backward, self.needs_step = False, True
        self.watcher = GradientWatcher()
        #: The batch that the loop is working on, if that is known.
        self._current: HandedOut | None = None
        self._skipped: deque[HandedOut] = deque(maxlen=_SKIPPED_KEPT)
        #: The id of the latest backward pass, and the batch that it was last seen to be for.
        self._backward: tuple[int, HandedOut] | None = None
        self._order, self._is_pipelined = 0, False
        self._thread = threading.current_thread()

    @property
    def current(self) -> HandedOut:
        if self._current is None:
            raise TrainingError(
                f"The loop has taken {len(self.at(Stage.WAITING))} batches without training on "
                "them, and the model's arguments do not show which one this is. Call the model "
                "with the batch or with its tensors, after batch.to(device), or call use(batch) "
                "first."
            )
        return self._current

    @property
    def done(self) -> int:
        """How many batches the position can move past."""
        stages = (each.stage for each in self.batches)
        return next((n for n, it in enumerate(stages) if it is not Stage.DONE), len(self.batches))

    @property
    def matches_a_position(self) -> bool:
        """Whether the weights hold the first `done` batches, and nothing of any later one."""
        return not any(each.has_changed_weights for each in list(self.batches)[self.done :])

    @property
    def has_overflowed(self) -> bool:
        return self._current is not None and self._current.stage is Stage.OVERFLOWED

    def at(self, stage: Stage) -> list[HandedOut]:
        return [each for each in self.batches if each.stage is stage]

    def start_over(self) -> None:
        """Forgets the batches that are not done, since the loop will get them again."""
        if self._is_pipelined and self.at(Stage.WAITING):
            raise TrainingError(
                "The pipeline still holds batches of an earlier iterator, and would get them "
                "twice. Make one iterator, and pass that to every call of progress()."
            )
        self.batches.clear()
        self._current, self._is_pipelined = None, is_drawn_by_pipeline()

    def require_position(self, resume_point: object) -> None:
        if not self.matches_a_position:
            raise TrainingError(
                "Only some of the weights have been updated with the last batch, so they match no "
                "read position, and nothing was saved. Step each optimizer after each backward "
                "pass, before the loop ends, saves or asks for the next batch. The same command "
                f"resumes from {resume_point}."
            )

    def require_own_thread(self) -> None:
        if threading.current_thread() is not self._thread:
            raise TrainingError(
                "Another thread is drawing the batches, so a checkpoint could be saved in the "
                "middle of a step. Draw them in the training thread; they are read ahead anyway."
            )

    def hand_out(self, handed: HandedOut) -> Batch:
        """Takes a new batch, or one that has overflowed."""
        if handed.stage is not Stage.OVERFLOWED:
            self.batches.append(handed)
        self._order += 1
        handed.stage, handed.order, self._current = Stage.WAITING, self._order, None
        if len(self.at(Stage.WAITING)) == 1:
            self._select(handed)
        handed.turn.batch.track(handed.derived)
        return handed.turn.batch

    def use(self, batch: Batch) -> None:
        if not (found := self._find(batch)):
            raise TrainingError("use() takes a batch of this loop that is not trained on yet.")
        self._select(found)

    @contextlib.contextmanager
    def watching(self, modules: Iterable[torch.nn.Module]) -> Iterator[None]:
        modules = list(modules)
        with contextlib.ExitStack() as stack:
            stack.enter_context(hooking_gradients(modules, self._on_gradient))
            for module in modules:
                before = module.register_forward_pre_hook(self._before_forward, with_kwargs=True)
                stack.enter_context(before)
                stack.enter_context(module.register_forward_hook(self._after_forward))
            yield

    def find_cleared(self, stepping: Optimizer | None = None) -> None:
        self.watcher.find_cleared([each.gradients for each in self.batches], stepping)

    def on_step(self, optimizer: Optimizer) -> None:
        if self.batches and not self._backward and has_gradients(optimizer):
            # The loop makes its gradients without autograd.
            self._pass_over_earlier(self.current)
            self.current.stage = Stage.BACKPROPAGATED
        if not (waiting := self.at(Stage.BACKPROPAGATED)):
            return
        last = waiting[-1].gradients
        is_in_backward = torch._C._current_graph_task_id() != -1
        # Gradients that no backward pass has left there were assigned by the loop.
        if is_in_backward or (not (last.unapplied or last.applied) and has_gradients(optimizer)):
            last.unapplied.update(parameters_of(optimizer))
        self.watcher.apply([each.gradients for each in waiting], optimizer)
        for each in waiting:
            each.has_changed_weights |= bool(each.gradients.applied)
            if not each.gradients.unapplied:
                each.stage = Stage.DONE

    def require_none_lost(self) -> None:
        done = list(self.batches)[: self.done]
        if any(each.gradients.cleared for each in self.batches):
            raise TrainingError(
                "A batch's gradients were cleared before their optimizer's step, so its rows would "
                "be lost. Step each optimizer before its gradients are cleared, and use no other "
                "than those that are saved. To leave rows out, use data_config.filter, which "
                "counts them. To freeze an optimizer's weights, use requires_grad_(False)."
            )
        if not all(each.has_changed_weights for each in done):
            raise TrainingError(
                "The loop has moved on after skipping one batch, or without leaving its gradients "
                "in the parameters' grad, so those rows would be lost. Train on every batch, in "
                "order. To leave rows out, use data_config.filter, which counts them."
            )

    def on_overflow(self) -> None:
        lost = self.at(Stage.BACKPROPAGATED)
        if not self.has_overflowed and self._current and self._current.has_changed_weights:
            lost = lost or [self._current]
        for each in lost:
            if each.has_changed_weights:
                raise TrainingError(
                    "The GradScaler skipped one optimizer's step after another had trained on the "
                    "same batch, so the batch can be neither counted nor repeated. Run every "
                    "backward pass before the first step, or use bfloat16, which needs no scaler."
                )
            each.stage, each.overflows = Stage.OVERFLOWED, each.overflows + 1
            each.gradients = BatchGradients()
            if each.overflows == _MAX_OVERFLOWS:
                raise TrainingError(
                    f"The gradients of one batch were not finite at {_MAX_OVERFLOWS} scales of the "
                    "GradScaler. Drop rows with huge values by data_config.filter, or lower the "
                    "learning rate."
                )

    def _select(self, handed: HandedOut) -> None:
        self._current = handed
        self._ranks.weighed(handed.turn)

    def _find(self, arguments: Any) -> HandedOut | None:
        """The batch whose memory the arguments use."""
        used = set(_addresses(arguments))
        if found := next((each for each in self.batches if used & each.addresses()), None):
            return found
        if torch.is_grad_enabled() and any(used & each.addresses() for each in self._skipped):
            raise TrainingError(
                "The loop has come back to a batch after training on a later one. Train on the "
                "batches in the order in which they come; data_config shuffles the rows."
            )
        return None

    def _before_forward(self, module: torch.nn.Module, args: Any, kwargs: Any) -> None:
        if torch.compiler.is_compiling():
            return
        waiting = self.at(Stage.WAITING)
        if not self._skipped and waiting in ([], [self._current]):
            return
        if found := self._find([args, kwargs]):
            self._select(found)
        elif not torch.is_grad_enabled():
            return  # The model scores other rows, as for the health check.
        elif waiting and self._is_pipelined:
            # TorchRec's pipelines train on every batch, in order.
            self._select(waiting[0])
        elif waiting and self._current not in waiting:
            self._current = None

    def _after_forward(self, module: torch.nn.Module, args: Any, result: Any) -> None:
        """The loop may go on to another batch before the backward pass of this one."""
        if not torch.compiler.is_compiling() and self._current:
            hook = functools.partial(self._on_result_gradient, self._current)
            for tensor in _tensors(result):
                if tensor.grad_fn is not None:
                    tensor.register_hook(hook)

    def _on_result_gradient(self, handed: HandedOut, gradient: torch.Tensor) -> None:
        backward_pass, earlier = self._backward or (None, handed)
        is_shared = backward_pass == torch._C._current_graph_task_id() and handed is not earlier
        if is_shared and self._ranks.count > 1:
            raise TrainingError(
                "One backward pass covers several batches, so a rank's gradients cannot be "
                "weighted by its rows in each. Call backward() on each batch's loss by itself."
            )
        self._select(handed)
        self._on_gradient(gradient)

    def _on_gradient(self, gradient: torch.Tensor) -> None:
        if not self.batches or self.has_overflowed:
            return
        handed = self.current
        if (backward := (torch._C._current_graph_task_id(), handed)) != self._backward:
            self._backward = backward
            self.find_cleared()
            self.watcher.follow_backward(handed.gradients, handed.await_step)
        if handed.stage is Stage.WAITING:
            self._pass_over_earlier(handed)
        handed.stage = Stage.BACKPROPAGATED if self.needs_step else Stage.DONE
        handed.has_changed_weights |= self.updates_in_backward or not self.needs_step

    def _pass_over_earlier(self, handed: HandedOut) -> None:
        for each in self.at(Stage.WAITING):
            if each.order < handed.order:
                each.stage = Stage.DONE
                self._skipped.append(each)


def is_drawn_by_pipeline() -> bool:
    """Whether one of TorchRec's training pipelines is among the callers."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith("torchrec.distributed.train_pipeline"):
            if is_a(frame.f_locals.get("self"), "TrainPipelineSemiSync"):
                raise TrainingError(
                    "TrainPipelineSemiSync updates the tables and the other weights on different "
                    "batches, so a checkpoint would match no read position. Use "
                    "TrainPipelineSparseDist."
                )
            return True
    return False


def _tensors(value: Any, depth: int = _DEPTH) -> Iterator[torch.Tensor]:
    """The tensors in a value, in its items and in its attributes."""
    if isinstance(value, torch.Tensor):
        yield value
    elif depth and not isinstance(value, torch.nn.Module):
        if not isinstance(value, Mapping | list | tuple):
            value = getattr(value, "__dict__", ())
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item, depth - 1)


def _addresses(value: Any) -> Iterator[int]:
    """Where the memory of those tensors begins. A view has the address of its base."""
    for tensor in _tensors(value):
        is_plain = type(tensor) is torch.Tensor and tensor.layout is torch.strided
        if is_plain and tensor.numel() and not tensor.is_meta:
            yield tensor.untyped_storage().data_ptr()
