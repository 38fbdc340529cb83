"""An encoded batch as PyTorch tensors."""

import copy
import functools
import sys
from abc import ABCMeta
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from easyrec_stream.config.fields import features_by_name
from easyrec_stream.features.encoding import EncodedBatch, Encoding
from easyrec_stream.features.id_layout import EncodedIds, IdLayout
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.run.prefetch import Prefetcher
from easyrec_stream.run.session import Session
from easyrec_stream.validation.validate import require_valid_features


class FeatureSize(NamedTuple):
    #: The rows of the embedding table; None for a dense feature.
    table_size: int | None
    #: `embedding_dim`, or the numbers in a row of a dense feature.
    width: int


def feature_sizes(config: EasyRecConfig) -> dict[str, FeatureSize]:
    """For each feature in a batch's `ids`, and then for each in its `dense`."""
    require_valid_features(config)
    encoding, features = Encoding(config), features_by_name(config)
    tables = encoding.table_sizes.items()
    return {name: FeatureSize(rows, features[name].embedding_dim) for name, rows in tables} | {
        name: FeatureSize(None, width) for name, width in encoding.widths.items()
    }


class Ids(NamedTuple):
    """As in `encoded()`. `offsets` is for an `EmbeddingBag` with `include_last_offset=True`."""

    values: torch.Tensor
    offsets: torch.Tensor
    weights: torch.Tensor | None
    steps: torch.Tensor | None


class Jagged(NamedTuple):
    """The arguments of torchrec's `KeyedJaggedTensor`, in its order."""

    keys: list[str]
    values: torch.Tensor
    weights: torch.Tensor | None
    lengths: torch.Tensor


@dataclass
class IdUses:
    """The forms in which a loop has asked for the ids of any of its batches."""

    by_feature: bool = False
    joined: bool = False


class Batch:
    """The fields of an encoded batch, as tensors that share its memory."""

    #: See `track`. Copies of the batch share the list.
    _derived: list[torch.Tensor] | None = None
    _sparse_features: Any = None
    #: The ids until they are first used as tensors, which TorchRec's models never do.
    _id_layout: IdLayout | None = None

    def __init__(self, rows: EncodedBatch, id_uses: IdUses | None = None) -> None:
        self._id_layout = layout = rows.id_layout
        self.id_uses = uses = id_uses or IdUses()
        #: A caller that has read the rows' `ids` may have replaced some.
        self._has_encoded_ids = layout.views is None
        if uses.by_feature or not uses.joined:
            # If a compiled model made the views, it would be compiled for their places too.
            layout.by_feature()
        self.dense = {name: torch.from_numpy(each) for name, each in rows.dense.items()}
        self.labels = {name: torch.from_numpy(each) for name, each in rows.labels.items()}
        self.weight: torch.Tensor | None = _tensor(rows.weight)
        self.hard_neg_indices: torch.Tensor | None = _tensor(rows.hard_neg_indices)
        self.offset = rows.offset
        #: This rank had no rows, so it got another's. Their gradients are zeroed on this rank.
        self.is_stand_in = False
        self._rows = len(rows)
        self._buffers = [torch.from_numpy(rows.integers), torch.from_numpy(rows.floats)]
        _declare_pipelineable()

    def __len__(self) -> int:
        return self._rows

    def __repr__(self) -> str:
        return f"<torch Batch of {len(self)} rows>"

    @property
    def ids(self) -> dict[str, Ids]:
        if (layout := self._id_layout) is not None:
            arrays = layout.by_feature()
            # Not through the setter, which torch.compile of PyTorch 2.11 would pass over.
            self._ids = {name: Ids(*map(_tensor, ids)) for name, ids in arrays.items()}
            self._id_layout, self.id_uses.by_feature = None, True
        return self._ids

    @ids.setter
    def ids(self, ids: dict[str, Ids]) -> None:
        self._ids, self._id_layout = ids, None

    def to(self, device: torch.device | str | int, non_blocking: bool = False) -> Self:
        return self._moved(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._moved(torch.Tensor.pin_memory)

    def record_stream(self, stream: torch.Stream) -> None:
        """Keeps the batch's memory on a GPU from being reused while `stream` works on it."""
        optional = [self.weight, self.hard_neg_indices]
        ids = [] if self._id_layout else [tensor for each in self.ids.values() for tensor in each]
        for tensor in [
            *self._buffers,
            *ids,
            *self.dense.values(),
            *self.labels.values(),
            *optional,
        ]:
            if tensor is not None and not tensor.is_cpu:
                tensor.record_stream(stream)
        if (features := self._sparse_features) is not None and not features.values().is_cpu:
            features.record_stream(stream)

    def track(self, derived: list[torch.Tensor]) -> None:
        """Adds the tensors that the batch makes from now on to `derived`, to recognise them."""
        self._derived = derived
        _declare_pipelineable()

    @property
    def sparse_features(self) -> Any:
        """All the ids as TorchRec's `KeyedJaggedTensor`.

        It is an attribute so that a pipeline can trace it, and send the ids ahead of their step.
        """
        if self._sparse_features is None:
            import torchrec

            self._sparse_features = torchrec.KeyedJaggedTensor(*self.jagged())
        return self._sparse_features

    def jagged(self, keys: Sequence[str] | None = None) -> Jagged:
        """The ids of these features, or of all. If any has weights, the rest get weight 1."""
        ids: Sequence[Any]
        layout = None if torch.compiler.is_compiling() else self._id_layout
        if layout and self._has_encoded_ids:
            self.id_uses.joined = True
            values, lengths = layout.join(keys, _allocated)
            keys = list(layout.features.places if keys is None else keys)
            has_weights = not layout.features.weighted.isdisjoint(keys)
            ids = [layout.by_feature()[key] for key in keys] if has_weights else []
        else:
            keys = list(self.ids if keys is None else keys)
            ids = [self.ids[key] for key in keys]
            offsets = [each.offsets for each in ids]
            # With a sampler, the items' features have more rows.
            is_even = all(each.shape == offsets[0].shape for each in offsets)
            parts = [torch.stack(offsets)] if is_even else offsets
            lengths = torch.cat([each.diff().flatten() for each in parts])
            values = torch.cat([each.values for each in ids])
        weights = self._joined_weights(ids) if ids else None
        return Jagged(keys, self._tracked(values), weights, lengths)

    def _joined_weights(self, ids: Sequence[Ids | EncodedIds]) -> torch.Tensor | None:
        if all(each.weights is None for each in ids):
            return None
        ones = self._buffers[1].new_ones
        parts = [ones(len(each.values)) if each.weights is None else each.weights for each in ids]
        return torch.cat([torch.as_tensor(each) for each in parts])

    def _tracked(self, tensor: torch.Tensor) -> torch.Tensor:
        if self._derived is not None:
            self._derived.append(tensor)
        return tensor

    def _moved(self, move: Callable[[torch.Tensor], torch.Tensor]) -> Self:
        """Moves the buffers, since two copies to a device cost far less than one for each field."""
        buffers = [self._tracked(move(buffer)) for buffer in self._buffers]
        has_moved = buffers[0] is not self._buffers[0]

        def view(tensor: Any) -> Any:
            if tensor is None:
                return None
            for old, new in zip(self._buffers, buffers, strict=True) if has_moved else ():
                start = (tensor.data_ptr() - old.data_ptr()) // old.element_size()
                is_part = tensor.dtype == old.dtype and 0 <= start < len(old)
                if is_part and tensor.device == old.device and tensor.is_contiguous():
                    return new[start : start + tensor.numel()].view(tensor.shape)
            return self._tracked(move(tensor))

        moved = copy.copy(self)
        moved._buffers, moved._sparse_features = buffers, None
        if has_moved or not self._id_layout:
            moved.ids = {name: Ids(*map(view, ids)) for name, ids in self.ids.items()}
        moved.dense = {name: view(numbers) for name, numbers in self.dense.items()}
        moved.labels = {name: view(numbers) for name, numbers in self.labels.items()}
        moved.weight, moved.hard_neg_indices = view(self.weight), view(self.hard_neg_indices)
        return moved


def prefetch_batches(
    session: Session, config: EasyRecConfig, kind: type[Prefetcher] = Prefetcher
) -> Prefetcher:
    """Starts to read the session's input as `Batch`es, which its decoding threads encode."""
    require_valid_features(config)
    encoding, uses = Encoding(config), IdUses()
    return session.prefetch(
        lambda batch: [Batch(EncodedBatch(encoding, batch), uses)], encoding, kind
    )


def _declare_pipelineable() -> None:
    """TorchRec's pipelines check a batch's class. TorchRec is optional, so it is not imported."""
    if pipelineable := getattr(sys.modules.get("torchrec.streamable"), "Pipelineable", None):
        _register_once(pipelineable)


@functools.cache
def _register_once(interface: ABCMeta) -> None:
    interface.register(Batch)


def _allocated(size: int) -> tuple[torch.Tensor, int]:
    """A new tensor and the address of its memory, which a TorchRec pipeline may free early.

    PyTorch would refuse that after `from_numpy` or `numpy()`.
    """
    tensor = torch.empty(size, dtype=torch.int64, device="cpu")
    return tensor, tensor.data_ptr()


def _tensor(array: Any) -> Any:
    return None if array is None else torch.from_numpy(array)
