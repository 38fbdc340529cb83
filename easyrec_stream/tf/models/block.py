"""What the parts of a built-in model share, in Keras 2 and Keras 3 alike."""

import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import keras
import tensorflow as tf

from easyrec_stream.tf.keras_compat import all_layers, track
from easyrec_stream.tf.variables import unwritten

_KERAS_3 = hasattr(keras, "name_scope")
#: While it is set, new embeddings stay uninitialized, for a checkpoint to fill. Drawing their
#: initial values would take three times their memory.
will_load = ContextVar("will_load", default=False)


@dataclass
class CallContext:
    """What the blocks share during one call of a model."""

    features: Mapping[str, Any]
    training: bool
    #: The kernels used, for regularisation.
    kernels: list[tf.Tensor] = field(default_factory=list)
    #: Each feature's ids, which its wide and deep embeddings share.
    ids: dict[str, Any] = field(default_factory=dict)


class Block(keras.layers.Layer):
    """A layer that creates its weights immediately, always under the name `<scope>/<name>`.

    Blocks are run through plain methods, which avoids Keras's conversion of arguments.
    """

    def __init__(self, scope: Sequence[str]) -> None:
        parts = [re.sub(r"[^A-Za-z0-9_.]", lambda m: f"x{ord(m[0]):x}", part) for part in scope]
        super().__init__(name=parts[-1])
        self._path = "/".join(parts)
        self.built = True

    def weight(self, name: str, shape: Sequence[int], initializer: Any, **options: Any) -> Any:
        if will_load.get() and name == "embedding_weights":
            initializer = unwritten
        with ExitStack() as scopes:
            if _KERAS_3:
                for part in self._path.split("/")[:-1]:
                    scopes.enter_context(keras.name_scope(part))
            else:
                scopes.enter_context(tf.name_scope(self._path + "/"))
            return self.add_weight(
                name=name, shape=tuple(shape), initializer=initializer, **options
            )

    def statistic(self, name: str, shape: Sequence[int], initializer: str) -> Any:
        """A weight that the forward pass updates, by the mean of what the workers add to it."""
        mean = "mean" if _KERAS_3 else tf.VariableAggregation.MEAN
        return self.weight(name, shape, initializer, trainable=False, aggregation=mean)


def track_collections(model: keras.layers.Layer) -> None:
    """tf.train.Checkpoint silently skips the layers that Keras 3 keeps in lists and dicts."""
    if not _KERAS_3:
        return
    for layer in all_layers(model):
        for attribute, value in list(vars(layer).items()):
            if attribute.startswith("_") or not isinstance(value, list | dict):
                continue
            for key, block in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(block, Block):
                    track(layer, block, f"{attribute}_{key}")
