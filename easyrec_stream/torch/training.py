"""Keeps a user's PyTorch model and its input's position together in `model_dir`."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch

from easyrec_stream.errors import ConfigError, TrainingError
from easyrec_stream.inputs.base import Input
from easyrec_stream.metrics.progressive import ProgressiveMetrics
from easyrec_stream.monitor.observer import add_monitor
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.loop import TrainingLoop, Vote
from easyrec_stream.run.prefetch import Prefetched
from easyrec_stream.run.session import Session
from easyrec_stream.torch.batch import Batch, prefetch_batches
from easyrec_stream.torch.model import torch_observers
from easyrec_stream.torch.optimizers import watching_steps
from easyrec_stream.torch.ranks import Ranks, unwrapped
from easyrec_stream.torch.scores import Scorer, joined
from easyrec_stream.torch.sharding import await_gpus, is_sharded
from easyrec_stream.torch.state import TorchState, modules_of
from easyrec_stream.torch.tracker import BatchTracker, HandedOut, Stage
from easyrec_stream.validation.adapters import TORCH
from easyrec_stream.validation.validate import require_supported

log = logging.getLogger(__name__)

#: The batches whose gradients may wait for one step. They stay in memory until then.
_MAX_ACCUMULATED = 1024


class _TorchLoop(TrainingLoop[HandedOut]):
    """Hands a batch to every rank, for the user's loop to train on."""

    def __init__(
        self, session: Session, ranks: Ranks, tracker: BatchTracker, save: Callable[[], object]
    ) -> None:
        super().__init__(session)
        self._ranks, self._tracker, self._save = ranks, tracker, save

    @property
    def has_read_to_num_steps(self) -> bool:
        """Whether the batches that the loop has read ahead are enough to reach `num_steps`."""
        steps = self.session.step + len(self._tracker.batches)
        is_ahead = bool(self._tracker.at(Stage.WAITING))
        return is_ahead and 0 < self.session.config.train_config.num_steps <= steps

    def take_turn(self, own: Prefetched | None, vote: Vote) -> tuple[HandedOut | None, Vote]:
        turn, votes, _ = self._ranks.turn(own, vote)
        if turn and not own:
            turn.batch.offset = self.session.offset.text
        return (HandedOut(turn, own.batch.repeated if own else None) if turn else None), votes

    def vote(self) -> Vote:
        return Vote.STOP if self.has_read_to_num_steps else super().vote()

    def may_save(self) -> bool:
        return self._tracker.matches_a_position

    def save_checkpoint(self) -> None:
        self._save()


class Training:
    """Trains `model` on each record of the config's input exactly once. Use it in a `with`.

    Entering resumes from the config's `model_dir`. Checkpoints are saved as `train_config` says,
    and on leaving without an exception. They hold the model, the optimizer (one or a list), the
    scheduler, and any `others` with a `state_dict`. `migrate` accepts changed features or
    parameters, and keeps the weights that still fit.
    """

    def __init__(
        self,
        config: EasyRecConfig,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | Sequence[torch.optim.Optimizer],
        scheduler: Any = None,
        *,
        migrate: bool = False,
        **others: Any,
    ) -> None:
        require_supported(config, TORCH)
        if not config.model_dir:
            raise ConfigError("Training needs a model_dir.")
        self._optimizers = list(optimizer) if isinstance(optimizer, Sequence) else [optimizer]
        self._others = others | ({} if scheduler is None else {"scheduler": scheduler})
        for name, other in self._others.items():
            if not (hasattr(other, "state_dict") and hasattr(other, "load_state_dict")):
                raise TrainingError(
                    f"Training cannot save {name}: a {type(other).__name__} has no state_dict and "
                    "load_state_dict. Pass each object to save as a separate keyword argument."
                )
        self._config, self._model, self._migrate = config, model, migrate
        self._is_open = False
        self._ignores_late_positives = config.train_config.late_positives
        #: Only the latest iterator from `batches` may go on.
        self._iterations = 0
        self._has_ended = False

    def __enter__(self) -> Self:
        config, ranks = self._config, Ranks()
        with contextlib.ExitStack() as stack:
            stack.callback(setattr, self, "_is_open", False)
            source = Input.from_config(config, "train", ranks.index, ranks.count)
            session = Session(
                config, source, ranks.index, ranks.count, migrate=self._migrate, own_model=True
            )
            self._session, self._ranks = stack.enter_context(session), ranks
            session.all_gather = ranks.all_gather
            add_monitor(session)
            session.locate()
            self._state = self._make_state()
            session.restore(self._state)
            session.observers += torch_observers(config, unwrapped(self._model), self._optimizers)
            prefetch_batches(session, config)
            self._tracker = tracker = BatchTracker(ranks)
            modules = list(modules_of(self._model, self._others).values())
            stack.enter_context(ranks.joining(*modules))
            stack.enter_context(tracker.watching(modules))
            stack.enter_context(
                watching_steps(self._optimizers, self._state.modules, tracker, ranks)
            )
            self._loop = _TorchLoop(session, ranks, tracker, self._start_save)
            self._loop.start()
            self._saved_step = session.step
            stack.push(self._save_on_leaving)
            self._stack, self._is_open = stack.pop_all(), True
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def _make_state(self) -> TorchState:
        parts = unwrapped(self._model), self._optimizers, self._others
        if not any(map(is_sharded, modules_of(self._model, self._others).values())):
            return TorchState(self._session, *parts)
        # torch.distributed.checkpoint is slow to import.
        from easyrec_stream.torch.sharded_state import ShardedState

        return ShardedState(self._session, self._ranks, *parts)

    def _save_on_leaving(self, kind: object, error: object, traceback: object) -> None:
        if error is not None:
            return
        self.save()
        if waiting := self._tracker.at(Stage.BACKPROPAGATED):
            log.warning(
                "No optimizer step followed the backward pass of the last %d batch(es), so the "
                "next run reads them again. To train on them now, step after the loop.",
                len(waiting),
            )
        elif self._has_ended and self._tracker.batches:
            log.warning(
                "The last %d batch(es) were not trained on, so the next run reads them again.",
                len(self._tracker.batches),
            )

    @property
    def step(self) -> int:
        """How many batches the model has trained on, over all runs."""
        return self._session.step + self._tracker.done

    @property
    def metrics(self) -> dict[str, Any] | None:
        """The progressive loss and AUC, once `record_scores` has been called."""
        return self._session.metrics.summary() if self._session.metrics else None

    def batches(self) -> Iterator[Batch]:
        """Yields batches until the input ends, or the job is to stop.

        A batch counts as trained once its gradients are applied, however far the loop has read
        ahead. One whose step a GradScaler has skipped comes again.
        """
        self._count()
        self._require_position()
        tracker, loop = self._tracker, self._loop
        if tracker.at(Stage.BACKPROPAGATED):
            # These batches come again, so their gradients must not count twice.
            for optimizer in self._optimizers:
                optimizer.zero_grad()
        tracker.start_over()
        loop.uncounted, loop.between_steps = 0, True
        self._iterations, self._has_ended = self._iterations + 1, False
        iteration, turns_without_position = self._iterations, 0
        while handed := next(iter(tracker.at(Stage.OVERFLOWED)), None) or loop.next_turn():
            if handed.stage is not Stage.OVERFLOWED:
                loop.uncounted += handed.turn.own_rows > 0
            yield tracker.hand_out(handed)
            if iteration != self._iterations:
                raise TrainingError("A later call of batches() has replaced this iterator.")
            loop.between_steps = tracker.done > 0 or not tracker.at(Stage.BACKPROPAGATED)
            self._count()
            if len(tracker.batches) >= _MAX_ACCUMULATED:
                raise TrainingError(
                    f"The optimizer has taken no step in {len(tracker.batches):,} batches. Give "
                    "Training the one that the loop uses."
                )
            turns_without_position = 0 if loop.may_save() else turns_without_position + 1
            if turns_without_position >= _MAX_ACCUMULATED:
                self._require_position()
        self._has_ended = True
        if loop.may_save():
            self.save()
        loop.conclude()
        if loop.has_read_to_num_steps:
            self._session.stop_reason = "num_steps is reached"

    def use(self, batch: Batch) -> None:
        """Names the batch that the loop trains on next, if the model's arguments do not show it."""
        self._tracker.use(batch)

    def loss(self, logits: torch.Tensor) -> torch.Tensor:
        """The config's loss on the current batch, with sample weights and `late_positives`."""
        self._ignores_late_positives = False
        return self._scorer(logits).loss()

    def record_scores(self, logits: torch.Tensor) -> None:
        """Takes the model's output for the current batch, for the metrics. Every rank calls it."""
        session, scorer = self._session, self._scorer(logits)
        if not (session.metrics and session.metrics.labels == scorer.names):
            session.metrics = ProgressiveMetrics(scorer.names, scorer.classification, self._config)
        handed = self._tracker.current
        own = scorer.scores(handed.repeated) if handed.turn.own_rows else None
        gathered = self._ranks.all_gather(own, "recording scores")
        handed.scores = joined([scores for scores in gathered if scores])

    def save(self) -> str:
        """Saves a checkpoint now, and returns its prefix once it is durable. All ranks call it."""
        prefix = self._start_save()
        self._session.saver.finish()
        return prefix

    def _start_save(self) -> str:
        self._count()
        self._require_position()
        await_gpus(self._state.modules.values())
        if self._session.step != self._saved_step:
            self._state.check()
        prefix, self._saved_step = self._session.saver.start().prefix, self._session.step
        return prefix

    def _require_position(self) -> None:
        self._tracker.require_position(self._session.saver.resume_point)

    def _scorer(self, logits: torch.Tensor) -> Scorer:
        if not self._tracker.batches:
            raise TrainingError("Pass the logits inside the loop over batches(), before any save.")
        return Scorer(self._config, self._tracker.current.turn.batch, logits)

    def _count(self) -> None:
        """Moves the position past the batches that are done."""
        if not self._is_open:
            raise TrainingError(
                "Use Training in a with-statement. Once that has ended, create a new one."
            )
        tracker = self._tracker
        tracker.require_own_thread()
        tracker.require_none_lost()
        if tracker.done and self._ignores_late_positives:
            raise ConfigError(
                "train_config.late_positives corrects only training.loss(logits), which the loop "
                "has not called. Train on that, or remove the setting."
            )
        for _ in range(tracker.done):
            handed = tracker.batches.popleft()
            own, rows = handed.turn.own_rows, handed.turn.rows
            self._loop.uncounted -= own > 0
            self._session.record_step(handed.scores, had_batch=own > 0, other_rows=rows - own)
