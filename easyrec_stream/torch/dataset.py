"""The input as an `IterableDataset`, for users who keep their own checkpoints."""

import contextlib
import inspect
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from easyrec_stream.errors import PositionError, TrainingError
from easyrec_stream.inputs.base import Input
from easyrec_stream.positions.offsets import Offset, merge_offsets
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.loop import TrainingLoop, Vote
from easyrec_stream.run.prefetch import IDLE_SECS, AdaptivePrefetcher, Prefetched, Prefetcher
from easyrec_stream.run.session import Session
from easyrec_stream.run.stopping import SignalExit, Stopper
from easyrec_stream.torch.batch import Batch, prefetch_batches
from easyrec_stream.torch.ranks import Ranks, Turn
from easyrec_stream.torch.tracker import BatchTracker, HandedOut, is_drawn_by_pipeline
from easyrec_stream.validation.adapters import STREAM_DATASET
from easyrec_stream.validation.validate import require_supported

#: How many batches are remembered for a loop that has not trained on them.
_MAX_READ_AHEAD = 64


class _ReadingLoop(TrainingLoop[Turn]):
    """Counts each batch as it is handed out. The user's code saves the checkpoints."""

    def __init__(self, session: Session, ranks: Ranks, reading: "SharedRead") -> None:
        super().__init__(session)
        self._ranks, self._reading = ranks, reading

    def may_save(self) -> bool:
        return False

    def next_turn(self) -> Turn | None:
        """A single rank has nobody to agree with, so a batch that comes needs no vote."""
        prefetcher = self.prefetcher
        may_take = self._ranks.count == 1 and not self.session.stopper.reason()
        if may_take and (own := prefetcher.get(prefetcher.next, IDLE_SECS)):
            return self.take_turn(own, Vote.GO_ON)[0]
        return super().next_turn()

    def take_turn(self, own: Prefetched | None, vote: Vote) -> tuple[Turn | None, Vote]:
        if own:
            self.prefetcher.advance()
        turn, votes, offsets = self._ranks.turn(own, vote, self.prefetcher.offset.text)
        # After a vote to stop, the batches of this turn are not handed out.
        if not (turn and Vote.STOP in votes):
            self._reading.offset = merge_offsets(offsets) if len(offsets) > 1 else offsets[0]
        return turn, votes


class SharedRead:
    """The read that all ranks make together. Every rank holds the offset of all of them.

    The offset is merged at each step. So any rank can save it at any time, without a call that
    the others would have to join.
    """

    def __init__(
        self, config: EasyRecConfig, ranks: Ranks, prefetcher: type[Prefetcher] = Prefetcher
    ) -> None:
        self._config, self._ranks, self._prefetcher = config, ranks, prefetcher
        #: Covers the batches that all ranks have been handed. `{}` is the config's start.
        self.offset = "{}"
        #: Once this has caught a signal on any rank, all raise `SignalExit` at the same turn.
        self.stopper = Stopper(EasyRecConfig())
        self._turns: Generator[Turn, None, None] | None = None

    def seek(self, state: Mapping[str, Any]) -> None:
        """Takes the result of a `state_dict`, and ends the iteration that is under way."""
        if not isinstance(offset := state.get("offset"), str):
            raise PositionError("The state has no offset. Pass the result of state_dict().")
        Offset.parse(offset, "The state's offset")
        self.close()
        self.offset = offset

    def turns(self) -> Generator[Turn, None, None]:
        """Continues from `offset`, and ends any earlier iteration."""
        self.close()
        self._turns = self._read()
        return self._turns

    def close(self) -> None:
        if self._turns:
            self._turns.close()

    def _read(self) -> Generator[Turn, None, None]:
        ranks = self._ranks
        with Input.from_config(self._config, "train", ranks.index, ranks.count) as source:
            source.seek(self.offset)
            # This session has no model_dir, and no settings for saving or stopping.
            session = Session(EasyRecConfig(), source, ranks.index, ranks.count)
            session.all_gather, session.stopper = ranks.all_gather, self.stopper
            with contextlib.closing(prefetch_batches(session, self._config, self._prefetcher)):
                loop = _ReadingLoop(session, ranks, self)
                # Until every rank knows its start, the merged offset would lack some shards.
                if loop.await_start():
                    while turn := loop.next_turn():
                        turn.batch.offset = self.offset
                        yield turn
                if number := loop.conclude():
                    raise SignalExit(number)


class StreamDataset(IterableDataset[Batch]):
    """Yields batches. Its `state_dict` covers just those that all ranks have been handed.

    With several ranks it needs the `model`, to weight each rank's gradients by its rows.
    """

    def __init__(self, config: EasyRecConfig, model: torch.nn.Module | None = None) -> None:
        require_supported(config, STREAM_DATASET)
        self._ranks = Ranks()
        if self._ranks.count > 1 and model is None:
            raise TrainingError(
                "With several ranks, use StreamDataset(config, model). A rank without rows gets a "
                "copy of another rank's batch, which would otherwise be trained on twice."
            )
        # Among several ranks, one that drew for itself could keep the others waiting.
        prefetcher = AdaptivePrefetcher if self._ranks.count == 1 else Prefetcher
        self._reading = SharedRead(config, self._ranks, prefetcher)
        self._stack = contextlib.ExitStack()
        self._tracker, self._is_pipelined = BatchTracker(self._ranks), False
        # Its only task here is to weight each batch, so it need not see the optimizer.
        self._tracker.needs_step = False
        if model is not None and self._ranks.count > 1:
            self._stack.enter_context(self._ranks.joining(model))
            self._stack.enter_context(self._tracker.watching([model]))

    def __iter__(self) -> Iterator[Batch]:
        _refuse_reading_ahead()
        tracker, self._is_pipelined = self._tracker, is_drawn_by_pipeline()
        tracker.start_over()
        # Otherwise the garbage collector would end an abandoned input, in any of its threads.
        with contextlib.closing(self._reading.turns()) as turns:
            for turn in turns:
                if self._ranks.count == 1:
                    yield turn.batch
                    continue
                while tracker.done or len(tracker.batches) > _MAX_READ_AHEAD:
                    tracker.batches.popleft()
                yield tracker.hand_out(HandedOut(turn))

    def use(self, batch: Batch) -> None:
        """Names the batch that the loop trains on next, if the model's arguments do not show it."""
        if self._ranks.count > 1:
            self._tracker.use(batch)

    def state_dict(self) -> dict[str, str]:
        if self._is_pipelined:
            raise TrainingError(
                "A TorchRec pipeline reads ahead, so this state would cover batches that are not "
                "trained on. Use Training, or save {'offset': batch.offset} of the last batch "
                "that the pipeline has trained on."
            )
        # One text under one key: torch.distributed.checkpoint loads only keys that are there.
        return {"offset": self._reading.offset}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._reading.seek(state)
        self._tracker.batches.clear()

    def close(self) -> None:
        """Ends the input's threads and connections, and removes the model's hooks."""
        self._reading.close()
        self._stack.close()

    def __getstate__(self) -> object:
        raise TrainingError(_NO_WORKERS)


_NO_WORKERS = (
    "A StreamDataset cannot be copied to a loader's workers: they would read ahead of its state, "
    "and one with idle shards would stall the rest. Set num_workers=0; it reads in threads anyway."
)


def _refuse_reading_ahead() -> None:
    if get_worker_info():
        raise TrainingError(_NO_WORKERS)
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(("lightning.pytorch", "pytorch_light")):
            raise TrainingError(
                "Lightning draws a batch ahead, so the state of a StreamDataset would not fit its "
                "weights. Use easyrec_stream.torch.lightning.StreamCallback."
            )
