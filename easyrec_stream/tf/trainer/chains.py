"""Decides whether a checkpoint holds all weights, or the changed rows on top of earlier ones."""

import logging
import os
from collections.abc import Mapping
from typing import Any, get_args

import numpy as np

from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.checkpoints.chain import Chain, index_digest, read_chain, write_chain
from easyrec_stream.checkpoints.verdicts import VerdictKind
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.session import WriteWeights
from easyrec_stream.tf.trainer.changed_rows import ChangedRows, RowChanges
from easyrec_stream.tf.variables import current_shape, size_in_bytes
from easyrec_stream.tf.weights import SavedWeights, snapshot_weights

log = logging.getLogger(__name__)

#: By default, a model below this size with its optimizer state is always saved whole.
LARGE_MODEL_BYTES = 256 * 2**20
#: Resuming opens every link, however small.
MAX_LINKS = 32


class ChainWriter:
    """Each snapshot must be written and published before the next is taken."""

    def __init__(self, config: EasyRecConfig, changed_rows: ChangedRows) -> None:
        self._config, self._changed_rows = config, changed_rows
        self._changes: RowChanges | None = None
        #: What the next link would build on, and the names of those checkpoints' files.
        self._chain: Chain | None = None
        self._files: set[str] = set()

    def snapshot(self, step: int, values: Mapping[str, Any], whole: bool) -> WriteWeights:
        """Copies the changed rows and all other values. With `whole`, it copies all rows."""
        if (changed := self._take_changes(values)) is None:
            return snapshot_weights(step, values)
        chain, self._chain = self._chain, None
        link = None if whole or not chain else self._next_link(chain, values, changed)
        write_tensors = snapshot_weights(step, values, changed if link else {})

        def write(checkpoint: Checkpoint) -> None:
            write_tensors(checkpoint)
            if link:
                write_chain(checkpoint.prefix, link)
            elif chain:
                _inherit_verdicts(checkpoint, list(chain.bases)[-1])
            self._build_on(checkpoint, link)

        return write

    def resume(self, saved: SavedWeights, values: Mapping[str, Any]) -> None:
        """The next link builds on the checkpoint that `values` were just loaded from."""
        if self._take_changes(values) is None:
            return
        self._chain, checkpoint = None, saved.checkpoint
        # After a change of optimizer, the checkpoint lacks the new slots.
        if all(saved.fits(name, value) for name, value in values.items()):
            self._files = {name for each in checkpoint.bases() for name in _weight_files(each)}
            self._build_on(checkpoint, read_chain(checkpoint.prefix))

    def _take_changes(self, values: Mapping[str, Any]) -> dict[str, np.ndarray] | None:
        """None for a model that is always saved whole. Steps then mark no rows."""
        train = self._config.train_config
        if not self._changes and self._changed_rows.has_tables:
            is_wanted = train.incremental_checkpoints
            if not train.HasField("incremental_checkpoints"):
                is_wanted = sum(map(size_in_bytes, values.values())) >= LARGE_MODEL_BYTES
            self._changes = self._changed_rows.follow() if is_wanted else None
        return self._changes.take() if self._changes else None

    def _next_link(
        self, chain: Chain, values: Mapping[str, Any], changed: Mapping[str, np.ndarray]
    ) -> Chain | None:
        """None if a whole checkpoint is due."""
        whole_bytes, link_bytes = 0, chain.link_bytes
        for name, value in values.items():
            whole_bytes += (size := size_in_bytes(value))
            if name in changed:
                # Each row comes with its number.
                size = len(changed[name]) * (size // max(current_shape(value)[0], 1) + 4)
            link_bytes += size
        if not changed or link_bytes >= whole_bytes or len(chain.bases) > MAX_LINKS:
            return None
        if missing := self._files - set(storage.list_folder(self._config.model_dir)):
            log.warning("%s is missing from model_dir, so all weights are saved.", min(missing))
            return None
        return Chain(chain.bases, link_bytes)

    def _build_on(self, checkpoint: Checkpoint, link: Chain | None) -> None:
        bases, link_bytes = link or ({}, 0)
        digest = index_digest(checkpoint.prefix) or ""
        self._files = (self._files if link else set()) | _weight_files(checkpoint)
        self._chain = Chain(bases | {checkpoint.name: digest}, link_bytes)


def _inherit_verdicts(checkpoint: Checkpoint, previous_name: str) -> None:
    """A link that is saved again whole has the same weights, and there may be no rows to judge."""
    previous = Checkpoint(os.path.join(checkpoint.folder, previous_name))
    if previous.step == checkpoint.step:
        for kind in get_args(VerdictKind):
            if verdict := previous.verdict(kind):
                checkpoint.write_verdict(kind, verdict)


def _weight_files(checkpoint: Checkpoint) -> set[str]:
    return {f"{checkpoint.name}.index", f"{checkpoint.name}.data-00000-of-00001"}
