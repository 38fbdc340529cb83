"""Feature groups: their features' vectors side by side, for the built-in models and plug-ins."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any, NamedTuple

import keras
import tensorflow as tf

from easyrec_stream.config.fields import expand_names
from easyrec_stream.features.kinds import resolve_by_name
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.keras_compat import all_layers
from easyrec_stream.tf.models.block import CallContext, track_collections
from easyrec_stream.tf.models.encoder import Encoder, FeatureVector
from easyrec_stream.tf.tracing import setting
from easyrec_stream.validation.model import is_wide
from easyrec_stream.validation.validate import require_valid_groups


class Vectors(NamedTuple):
    """The vectors of one or more neighbouring features."""

    values: tf.Tensor
    #: Whether they come from a table or a projection.
    learnt: bool


class Group:
    """A feature group. It is not a list, because Keras would track a list's items as layers."""

    def __init__(self, config: EasyRecConfig, name: str, encoder: Encoder) -> None:
        model, features = config.model_config, resolve_by_name(config)
        group = next(group for group in model.feature_groups if group.group_name == name)
        members = expand_names(group.feature_names)
        self.columns: list[FeatureVector] = [encoder.column(features[member]) for member in members]
        self.width = sum(column.width for column in self.columns)
        self.regularization: float = model.embedding_regularization
        self._batch_size = config.data_config.batch_size
        encoder.groups.append(self)

    def forward(
        self, owner: keras.layers.Layer, context: CallContext
    ) -> tuple[tf.Tensor, tf.Tensor | None]:
        """All vectors, and the learnt ones among them, whose regularisation goes to `owner`."""
        if supply := supplier.get():
            parts = supply(self, context)
        else:
            parts = [Vectors(each.forward(context), bool(each.matrix)) for each in self.columns]
        joined = tf.concat([part.values for part in parts], 1)
        if not (learnt := [part.values for part in parts if part.learnt]):
            return joined, None
        embedded = joined if len(learnt) == len(parts) else tf.concat(learnt, 1)
        if self.regularization:
            # EasyRec sums over a full batch. As a mean, it weighs the same in a short one.
            rows = tf.cast(tf.maximum(tf.shape(joined)[0], 1), tf.float32)
            owner.add_loss(self.regularization * self._batch_size * tf.nn.l2_loss(embedded) / rows)
        return joined, embedded


#: Supplies each group's vectors while the fused step or an export is traced.
supplier: ContextVar[Callable[[Group, CallContext], list[Vectors]] | None] = ContextVar(
    "supplier", default=None
)


def repeating_vectors(rows: tf.Tensor) -> AbstractContextManager[None]:
    """Inside it, a feature may have one row that stands for all. It is then embedded only once."""

    def supply(group: Group, context: CallContext) -> list[Vectors]:
        return [
            Vectors(tf.broadcast_to(each.forward(context), [rows, each.width]), bool(each.matrix))
            for each in group.columns
        ]

    return setting(supplier, supply)


class FeatureGroups(keras.layers.Layer):
    """Maps `features` to a float32 [rows, width] for each of `feature_groups`.

    `widths` has those widths. A wide group has `wide_dim` numbers for each feature.
    """

    def __init__(self, config: EasyRecConfig, wide_dim: int = 1) -> None:
        require_valid_groups(config, wide_dim)
        super().__init__(autocast=False, dtype="float32")
        deep = Encoder("input_layer_1")
        self.wide, self.deep = Encoder("input_layer", wide_dim, deep), deep
        self._groups = {
            each.group_name: Group(
                config, each.group_name, self.wide if is_wide(each) else self.deep
            )
            for each in config.model_config.feature_groups
        }
        self.built = True
        track_collections(self)

    @property
    def widths(self) -> dict[str, int]:
        return {name: group.width for name, group in self._groups.items()}

    @tf.autograph.experimental.do_not_convert
    def call(self, features: Mapping[str, Any], training: bool | None = False) -> Any:
        context = CallContext(features, bool(training))
        return {name: group.forward(self, context)[0] for name, group in self._groups.items()}


def groups_of(model: keras.Model) -> list[Group]:
    encoders = [layer for layer in all_layers(model) if isinstance(layer, Encoder)]
    return [group for encoder in encoders for group in encoder.groups]
