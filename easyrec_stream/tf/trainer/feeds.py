"""How a batch reaches the step's graph: as columns to parse, or encoded and looked up."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import tensorflow as tf

from easyrec_stream.config.scope import is_plug_in
from easyrec_stream.features.encoding import EncodedBatch, Encoding
from easyrec_stream.features.kinds import resolve_by_name
from easyrec_stream.features.settings import SAMPLE_WEIGHT
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.stream.batch import Batch
from easyrec_stream.tf.features.parser import FeatureParser
from easyrec_stream.tf.models.block import CallContext
from easyrec_stream.tf.models.groups import Group, Vectors, groups_of, supplier
from easyrec_stream.tf.models.id_maps import unsupported
from easyrec_stream.tf.network import Network
from easyrec_stream.tf.tracing import setting, trace
from easyrec_stream.tf.trainer import memory
from easyrec_stream.tf.trainer.dynamic_tables import DynamicTables, GatherKeys
from easyrec_stream.tf.trainer.lookups import GraphInputs, LookupPlan
from easyrec_stream.tf.trainer.optimizers import Optimizers
from easyrec_stream.tf.trainer.tables import FusedTables

log = logging.getLogger(__name__)


class Inputs(NamedTuple):
    features: dict[str, Any]
    labels: dict[str, tf.Tensor]
    #: What was looked up outside the graph, and so needs a gradient of its own.
    matrices: Sequence[tf.Tensor] = ()


class Feed:
    """The feed of the plain step, whose graph parses the columns and looks the ids up."""

    tables: FusedTables | None = None
    dynamic: DynamicTables | None = None
    #: Set if `prepare` needs no columns, but only what this makes of a batch.
    encoding: Encoding | None = None

    def __init__(self, network: Network) -> None:
        self._parser = network.parser
        self.signature: Sequence[tf.TensorSpec] = network.parser.signature

    def prepare(self, rows: Batch | pa.Table) -> Sequence[Any]:
        """The work that needs no weights, which the prefetching thread does."""
        table = rows.table if isinstance(rows, Batch) else rows
        pairs = zip(self._parser.pack(table), self._parser.signature, strict=True)
        return [tf.constant(array, spec.dtype) for array, spec in pairs]

    def admit(self, prepared: Any, gather: GatherKeys | None = None) -> Any:
        """Admits the batch's ids to the dynamic tables. The step must use what this returns.

        `prepared` is None for a worker without rows, which admits those of the others.
        """
        if not self.dynamic:
            return prepared
        planned = self.dynamic.admit(prepared and prepared[0], gather)
        return planned and [planned, *prepared[1:]]

    def tensors(self, prepared: Sequence[Any]) -> Sequence[tf.Tensor]:
        """As `signature` describes them."""
        return prepared

    @contextlib.contextmanager
    def inputs(self, tensors: Sequence[tf.Tensor]) -> Iterator[Inputs]:
        """Trace the model's call inside it."""
        yield Inputs(*self._parser.parse(self._parser.unpack(*tensors)))


class _CannotFuseError(Exception):
    """Why the fused step would not train a plug-in as the plain one does."""


class FusedFeed(Feed):
    """`prepared` is the batch's `BatchLookups`, then its tensors."""

    tables: FusedTables

    def __init__(self, config: EasyRecConfig, network: Network, optimizers: Optimizers) -> None:
        self._parser, self._encoding = network.parser, Encoding(config, partial=True)
        self._plan = LookupPlan(groups_of(network.model), resolve_by_name(config), self._encoding)
        self.tables = FusedTables(self._plan, optimizers, network.variables)
        if not all(self._plan.is_in_core(each) for table in self._plan.dynamic for each in table):
            raise _CannotFuseError("its feature groups have other features than the config")
        self._labels = self._encoding.label_widths
        self._has_weight = network.parser.has_weight
        self._is_plug_in = is_plug_in(config.model_config.model_class)
        needs_parser = bool(self._plan.parsed or self._encoding.refused)
        if self._is_plug_in:
            self._describe(parses=True)
            needs_parser |= self._reads_features(network)
        elif needs_parser:
            self._parser = FeatureParser(config, "train", only=self._plan.parsed)
        self._describe(needs_parser)
        self.encoding = None if needs_parser else self._encoding
        self.dynamic = DynamicTables(self._plan, self.tables, optimizers, network.variables)

    def prepare(self, rows: Batch | pa.Table) -> Sequence[Any]:
        encoding = self._encoding
        batch = EncodedBatch(encoding, rows) if isinstance(rows, Batch) else encoding.encode(rows)
        planned = self._plan.lay_out(batch)
        tensors = list(map(memory.as_tensor, planned.arrays))
        if self._parses:
            return [planned, *tensors, *super().prepare(rows)]
        targets = [batch.labels[name] for name in self._labels]
        targets += [] if batch.weight is None else [batch.weight]
        return [planned, *tensors, *map(memory.as_tensor, targets)]

    def tensors(self, prepared: Sequence[Any]) -> Sequence[tf.Tensor]:
        return [*self.tables.look_up(prepared[0]), *prepared[1:]]

    @contextlib.contextmanager
    def inputs(self, tensors: Sequence[tf.Tensor]) -> Iterator[Inputs]:
        matrices, rest = tensors[: len(self._plan.widths)], tensors[len(self._plan.widths) :]
        arrays, rest = rest[: len(self._plan.specs)], rest[len(self._plan.specs) :]
        if self._parses:
            features, labels = self._parser.parse(self._parser.unpack(*rest))
        else:
            features = self._unread_features() if self._is_plug_in else {}
            features |= {SAMPLE_WEIGHT: rest[-1]} if self._has_weight else {}
            labels = dict(zip(self._labels, rest, strict=False))
        fed = GraphInputs(matrices, arrays, tf.shape(next(iter(labels.values())), tf.int64)[0])

        def supply(group: Group, context: CallContext) -> list[Vectors]:
            given = context.features
            if any(given[key] is not value for key, value in features.items() if key in given):
                raise _CannotFuseError("it changes features before they reach the feature groups")
            if (vectors := self._plan.vectors(group, fed, context)) is None:
                raise _CannotFuseError("it calls feature groups that are not layers of the model")
            return vectors

        with setting(supplier, supply):
            yield Inputs(features, labels, matrices)

    def _describe(self, parses: bool) -> None:
        """Whether the graph parses some features, and then also the labels and the weight."""
        self._parses = parses
        rest = self._parser.signature
        if not parses:
            widths = [*self._labels.values(), *[1] * self._has_weight]
            rest = tuple(tf.TensorSpec([None, width] if width > 1 else [None]) for width in widths)
        matrices = [tf.TensorSpec([None, width]) for width in self._plan.widths]
        self.signature = [*matrices, *self._plan.specs, *rest]

    def _unread_features(self) -> dict[str, Any]:
        """A plug-in gets its dict even if it reads none of it. The ops behind it never run."""
        fields = {
            name: tf.compat.v1.placeholder_with_default(tf.zeros([0], dtype), [None])
            for name, dtype in self._parser.fields.items()
        }
        return self._parser.parse(fields)[0]

    def _reads_features(self, network: Network) -> bool:
        """Traces a plug-in to see what it does besides calling its feature groups."""
        reads = False

        def probe(*tensors: tf.Tensor) -> None:
            nonlocal reads
            with self.inputs(tensors) as inputs:
                given = tf.nest.flatten(inputs.features, expand_composites=True)
                before = [len(tensor.consumers()) for tensor in given]
                logits = network.logits(inputs.features, training=True)
                if network.has_own_loss:
                    network.own_losses(inputs.labels, logits)
                network.penalties()
                reads = before != [len(tensor.consumers()) for tensor in given]

        used = {id(variable.handle) for variable in trace(probe, *self.signature).graph.variables}
        if any(id(table.handle) in used for table in self._plan.tables):
            raise _CannotFuseError("it reads the feature groups' tables itself")
        return reads


def choose_feed(
    config: EasyRecConfig, network: Network, optimizers: Optimizers, may_fuse: bool
) -> Feed:
    groups = groups_of(network.model)

    def plain_feed(reason: str) -> Feed:
        for column in (column for group in groups for column in group.columns if column.id_map):
            raise unsupported(column.feature, reason)
        return Feed(network)

    if not (config.train_config.fused_step and groups):
        return plain_feed("train_config.fused_step is false")
    if not may_fuse:
        return plain_feed(
            'the job has parameter servers, or a GPU, which CUDA_VISIBLE_DEVICES="" would hide'
        )
    if not memory.can_borrow():
        reason = f"TensorFlow {tf.__version__} cannot run the fused step"
        log.warning("%s, so training is slower.", reason)
        return plain_feed(reason)
    try:
        return FusedFeed(config, network, optimizers)
    except _CannotFuseError as cause:
        feed = plain_feed(f"the model cannot use the fused step, because {cause}")
        log.warning("Training uses the slower, plain step, because %s.", cause)
        return feed
