"""A network as a SavedModel that needs nothing but TensorFlow."""

import keyword
import os
import re
import shutil
from collections import Counter
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from easyrec_stream import storage
from easyrec_stream.errors import ConfigError
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.tf.models.builtin import BuiltIn
from easyrec_stream.tf.models.groups import repeating_vectors
from easyrec_stream.tf.network import InferenceNetwork
from easyrec_stream.tf.serving.requests import ServingInputs, input_dtype, row_count
from easyrec_stream.tf.tracing import op_types, trace
from easyrec_stream.tf.weights import op_message

_PYTHON_OPS = {"PyFunc", "PyFuncStateless", "EagerPyFunc"}


class Servable:
    """Traced once. Each `write` saves the network's weights as they are then."""

    def __init__(self, config: EasyRecConfig, network: InferenceNetwork) -> None:
        settings = config.export_config
        self._assets = list(settings.asset_files)
        self._inputs = inputs = ServingInputs(config, settings)

        def score(features: dict[str, Any]) -> dict[str, tf.Tensor]:
            outputs = network.outputs(features)
            message = "A score is not finite, so an input is NaN, infinite or far out of range"
            return {k: tf.debugging.check_numerics(v, message) for k, v in outputs.items()}

        def score_fields(*values: tf.Tensor) -> dict[str, tf.Tensor]:
            # A user's model may read its features in any way, so it gets each for every row.
            if not isinstance(network.model, BuiltIn):
                return score(inputs.from_fields(values))
            with repeating_vectors(row_count(values)):
                return score(inputs.from_fields(values, repeat=False))

        self._aliases = _aliases(inputs.names)
        specs = [
            tf.TensorSpec([None], input_dtype(field), self._aliases.get(field.name, field.name))
            for field in inputs.fields.values()
        ]
        by_field = trace(score_fields, *specs)
        rows_spec = tf.TensorSpec([None], tf.string, "features")
        by_row = trace(lambda rows: score(inputs.from_joined_rows(rows)), rows_spec)
        if op_types(by_field.graph) & _PYTHON_OPS:
            raise ConfigError(
                "The model or a normalizer_fn runs Python code (tf.py_function or "
                "tf.numpy_function), which a SavedModel cannot hold. Write it in TensorFlow ops to "
                "export it."
            )
        self._signatures = {
            "serving_default": by_field if settings.multi_placeholder else by_row,
            "fields": by_field,
            "packed": by_row,
        }
        names = {id(variable): name for name, variable in network.variables.items()}
        #: The variables that scoring reads, under the names that deltas use.
        self.weights = {
            names.get(id(variable), f"variable_{place}"): variable
            for place, variable in enumerate(by_field.variables)
        }
        self._state = [*self.weights.values(), *_lookup_tables(network.model)]

    def write(self, folder: str, step: int, offset: str) -> dict[str, Any]:
        """Returns the fields of the export's record that describe a request and the weights."""

        def position() -> dict[str, tf.Tensor]:
            return {"step": tf.constant(step, tf.int64), "offset": tf.constant(offset)}

        # Saving the Keras model itself would also save its layers, config and traces.
        root = tf.Module()
        root.state = self._state
        try:
            tf.saved_model.save(root, folder, self._signatures | {"position": trace(position)})
            if self._aliases:
                _rename_inputs(folder, {v: k for k, v in self._aliases.items()})
            for path in self._assets:
                source, name = os.path.split(path)
                with storage.LocalCopy(source, [name]) as local:
                    shutil.copyfile(os.path.join(local, name), os.path.join(folder, "assets", name))
        except tf.errors.OpError as error:
            raise OSError(op_message(error)) from None
        inputs = [{"name": f.name, "type": f.type_name} for f in self._inputs.fields.values()]
        return {"separator": self._inputs.separator, "inputs": inputs, "weights": [*self.weights]}


def _aliases(names: list[str]) -> dict[str, str]:
    """Temporary input names for the fields whose names TensorFlow would change or refuse."""
    uses = Counter(name.lower() for name in names)
    return {
        name: f"easyrec_stream_input_{place}"
        for place, name in enumerate(names)
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)
        or name in (*keyword.kwlist, "self")
        or uses[name.lower()] > 1
    }


def _rename_inputs(folder: str, names: dict[str, str]) -> None:
    """Puts the fields' own names back, both for servers and for `tf.saved_model.load`."""
    path = os.path.join(folder, "saved_model.pb")
    with tf.io.gfile.GFile(path, "rb") as file:
        saved = saved_model_pb2.SavedModel.FromString(file.read())
    (graph,) = saved.meta_graphs
    for signature in graph.signature_def.values():
        for old in names.keys() & set(signature.inputs):
            signature.inputs[names[old]].CopyFrom(signature.inputs[old])
            del signature.inputs[old]
    for node in graph.object_graph_def.nodes:
        if keywords := node.bare_concrete_function.argument_keywords:
            keywords[:] = [names.get(each, each) for each in keywords]
    with tf.io.gfile.GFile(path, "wb") as file:
        file.write(saved.SerializeToString())


def _lookup_tables(model: Any) -> list[Any]:
    found = tf.train.TrackableView(model).descendants()
    return [
        each for each in found if isinstance(each, tf.saved_model.experimental.TrackableResource)
    ]
