"""The rows that checks score: the latest that were trained on, or those that follow an offset."""

import logging
from collections import deque
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.config.read_options import ReadOptions
from easyrec_stream.errors import StreamError, TransientError
from easyrec_stream.logs import quiet
from easyrec_stream.positions.offsets import Offset
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.scoring_input import ScoringInput
from easyrec_stream.stream.batch import Batch

#: Training waits for these reads, so they give up early in an outage. This limits each request and
#: also the retries, whose time begins only when the first request has failed.
_OUTAGE_SECS = 5
UNREADABLE = "its rows could not be read"


class RecentBatches:
    """The fewest of the latest batches that hold `limit` rows, but at least two."""

    def __init__(self, limit: int) -> None:
        self.batches: deque[Batch] = deque()
        self.rows, self._limit = 0, limit

    def add(self, batch: Batch) -> None:
        self.batches.append(batch)
        self.rows += len(batch)
        # An outlier flattens the training scores of its own batch, so one batch would not do.
        while len(self.batches) > 2 and self.rows - len(self.batches[0]) >= self._limit:
            self.rows -= len(self.batches.popleft())

    def tables(self) -> list[pa.Table]:
        """Decodes these batches, and no other rows of their shuffle windows."""
        return [batch.take(np.arange(len(batch))) for batch in self.batches]


def unseen_rows(
    config: EasyRecConfig, checkpoint: Checkpoint, limit: int
) -> tuple[list[pa.Table], str]:
    """Batches of the eval source, or else those after the checkpoint, and why no more came."""

    def start(rows: ScoringInput) -> None:
        rows.follow(checkpoint)
        # Whatever start an eval source gives, leave out the rows that were trained on.
        rows.start_after(checkpoint.offset())

    return _read(config, limit, start, bool(config.WhichOneof("eval_path")))


def rows_after(
    config: EasyRecConfig, offset: Offset, limit: int, eval_source: bool = False
) -> list[pa.Table]:
    """The first batches of the train source, or of the eval source, that `offset` lacks."""
    return _read(config, limit, lambda rows: rows.start_after(offset), eval_source)[0]


def _read(
    config: EasyRecConfig, limit: int, start: Callable[[ScoringInput], object], eval_source: bool
) -> tuple[list[pa.Table], str]:
    """Reads the shards of all workers, without moving the position of the training."""
    options = ReadOptions(
        # The rows after the training's end_time have not been trained on either.
        end=None if eval_source else "now",
        stop_at_now=True,
        max_rows=limit,
        max_outage_secs=_OUTAGE_SECS,
        request_timeout_secs=_OUTAGE_SECS,
        dead_letters=False,
        eval_source=eval_source,
    )
    try:
        # Otherwise each verdict would repeat the log lines of opening a source.
        with quiet(logging.WARNING), ScoringInput(config, "eval", options) as rows:
            start(rows)
            source = rows.source
            tables = [batch.table for batch in source.batches()]
    except (StreamError, OSError) as error:
        # The retrier's own advice is to raise max_outage_secs, which would not help here.
        cause = error.__cause__ if isinstance(error.__cause__, TransientError) else error
        return [], f"{UNREADABLE}: {str(cause).rstrip('.')}"
    return tables, f"{source.topic} has {sum(map(len, tables)):,} rows that it has not trained on"
