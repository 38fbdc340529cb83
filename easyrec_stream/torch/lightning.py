"""Keeps the input's position in Lightning's checkpoints."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import signal
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from easyrec_stream.errors import TrainingError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.stopping import SignalExit
from easyrec_stream.torch.batch import Batch
from easyrec_stream.torch.dataset import SharedRead
from easyrec_stream.torch.divergence import DivergenceCheck, diverged
from easyrec_stream.torch.optimizers import watching_steps
from easyrec_stream.torch.ranks import Ranks, Turn
from easyrec_stream.torch.sharding import is_sharded
from easyrec_stream.torch.tracker import BatchTracker, HandedOut, Stage
from easyrec_stream.validation.adapters import LIGHTNING
from easyrec_stream.validation.validate import require_supported

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule, Trainer

__all__ = ["StreamCallback"]

#: Lightning is published under two names, and each one's Trainer accepts only its own classes.
_PACKAGES = [
    importlib.import_module(name)
    for name in ("lightning.pytorch", "pytorch_lightning")
    if importlib.util.find_spec(name.partition(".")[0])
]
if not _PACKAGES:
    raise ModuleNotFoundError("StreamCallback needs Lightning: pip install lightning")
_CALLBACKS = [package.Callback for package in _PACKAGES]
_SAVERS = tuple(package.callbacks.ModelCheckpoint for package in _PACKAGES)
_STRATEGIES = [
    strategy
    for package in _PACKAGES
    for strategy in (package.strategies.SingleDeviceStrategy, package.strategies.DDPStrategy)
]


class StreamCallback(*_CALLBACKS):  # type: ignore[misc]
    """Give it to the `Trainer`, and its `loader()` to `fit`.

    Lightning draws a batch ahead, so the loader has no state. The position is that of the last
    batch whose gradients are applied. SIGTERM and SIGINT end `fit` before the next batch,
    after a checkpoint, with `SystemExit` and a status of 143 or 130.
    """

    def __init__(self, config: EasyRecConfig) -> None:
        require_supported(config, LIGHTNING)
        self._config = config
        self._offset = "{}"
        self._reading: SharedRead | None = None
        #: The turns that are drawn and not yet begun.
        self._drawn: dict[str, Turn] = {}

    def loader(self) -> Iterable[Batch]:
        return _Loader(self)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage != "fit":
            return
        if type(trainer.strategy) not in _STRATEGIES:
            raise TrainingError(
                f"StreamCallback cannot weigh rows under {type(trainer.strategy).__name__}. Use "
                "one device, or strategy='ddp'."
            )
        self._trainer, self._ranks, self._stack = trainer, Ranks(), contextlib.ExitStack()
        self._reading = SharedRead(self._config, self._ranks)
        self._tracker = BatchTracker(self._ranks)
        self._first_step: int | None = None
        self._stack.callback(self._reading.close)
        self._divergence = DivergenceCheck({"": pl_module})
        # No callback's hook is called for a checkpoint of weights alone.
        trainer.save_checkpoint = self._save_if_finite

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if self._reading and self.state_key not in checkpoint.get("callbacks", {}):
            raise TrainingError(
                "The checkpoint holds no position, so it is unknown what it has trained on. To "
                "start from its weights, use load_from_checkpoint in place of ckpt_path."
            )

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._ranks.count > 1 and is_sharded(pl_module):
            raise TrainingError(
                "Lightning would save only rank 0's part of this sharded model. Train it with "
                "easyrec_stream.torch.Training."
            )
        if (scaler := getattr(trainer.precision_plugin, "scaler", None)) and scaler.is_enabled():
            raise TrainingError(
                "Lightning counts the steps that its GradScaler skips, so their rows would be "
                "lost. Use precision='bf16-mixed', or train with easyrec_stream.torch.Training."
            )
        self._first_step = trainer.global_step
        if self._ranks.count > 1:
            self._stack.enter_context(self._ranks.weighing(pl_module))
        self._stack.enter_context(self._tracker.watching([pl_module]))
        self._stack.enter_context(
            watching_steps(trainer.optimizers, {"": pl_module}, self._tracker, self._ranks)
        )

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int
    ) -> None:
        turn = self._drawn.pop(batch.offset, None) if isinstance(batch, Batch) else None
        if turn is None:
            raise TrainingError(
                "With a StreamCallback, give fit that callback's loader() as it is."
            )
        self._advance()
        self._tracker.use(self._tracker.hand_out(HandedOut(turn)))

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # The exception that ends `fit` matters more, and a later save raises this one again.
        with contextlib.suppress(TrainingError):
            self.teardown(trainer, pl_module, "fit")

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if self._reading:
            self._stack.close()
            self._reading = None
            self._settle()

    def state_dict(self) -> dict[str, Any]:
        if hasattr(self, "_tracker"):
            self._settle()
        return {"offset": self._offset}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._offset = state_dict["offset"]

    def _save_if_finite(self, *arguments: Any, **options: Any) -> None:
        if name := self._divergence.first(self._trainer.optimizers):
            raise diverged(name, "the last checkpoint")
        type(self._trainer).save_checkpoint(self._trainer, *arguments, **options)

    def _settle(self) -> None:
        """Raises unless the position is then that of the weights."""
        self._advance()
        self._tracker.require_position("the last checkpoint")

    def _advance(self) -> None:
        self._tracker.require_none_lost()
        for _ in range(self._tracker.done):
            self._offset = self._tracker.batches.popleft().turn.batch.offset

    def _batches(self) -> Iterator[Batch]:
        """Each epoch goes on from the position, so what the last one drew ahead comes again."""
        if not self._reading:
            raise TrainingError(
                "This loader is for fit alone, and its StreamCallback must be among the Trainer's "
                "callbacks, or no position would be saved."
            )
        self._settle()
        if self._tracker.at(Stage.BACKPROPAGATED):
            # Those batches come again, so their gradients must not count twice.
            self._trainer.lightning_module.zero_grad()
        self._drawn = {}
        self._tracker.start_over()
        self._reading.seek({"offset": self._offset})
        # Lightning's own handler saves nothing, waits for rows, and then exits with 0. It puts the
        # program's handlers back at the end of `fit`.
        self._reading.stopper.take_signals()
        if self._trainer.received_sigterm:
            raise SignalExit(signal.SIGTERM)  # It came before the first batch.
        try:
            for turn in self._reading.turns():
                self._drawn[turn.batch.offset] = turn
                yield turn.batch
        except SignalExit:
            # Ending the loader instead would complete the epoch, and a restart might not train.
            self._save()
            raise

    def _save(self) -> None:
        """Has each ModelCheckpoint save as if its interval had ended, unless it keeps the best."""
        trainer = self._trainer
        if self._first_step in (None, trainer.global_step):
            return
        for saver in trainer.checkpoint_callbacks:
            if not isinstance(saver, _SAVERS):
                continue
            metrics = saver._monitor_candidates(trainer)
            if saver.monitor is None and saver._last_global_step_saved != trainer.global_step:
                saver._save_topk_checkpoint(trainer, metrics)
            saver._save_last_checkpoint(trainer, metrics)


class _Loader:
    def __init__(self, callback: StreamCallback) -> None:
        self._callback = callback

    def __iter__(self) -> Iterator[Batch]:
        return self._callback._batches()
