"""Runs a step's graph through XLA where that is safe, which fuses its many small ops."""

import logging
from typing import Any

import tensorflow as tf

from easyrec_stream.tf.tracing import graph_nodes

log = logging.getLogger(__name__)

#: On CPUs, the XLA of TensorFlow 2.15 is slower than its plain ops, and that of 2.22 is faster.
IS_FASTER = tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22)
#: Compiling takes about a second, which neither a short run nor a first step should wait for.
#: The limit is not a time, so that seeded runs change to XLA's rounding at the same step.
ROWS_BEFORE_COMPILING = 50_000
#: The ops with state that XLA runs as TensorFlow does. It skips asserts and ignores random seeds.
_FAITHFUL_OPS = (
    "ReadVariableOp",
    "AssignVariableOp",
    "AssignAddVariableOp",
    "AssignSubVariableOp",
    "ResourceApply",
    "StatefulPartitionedCall",
)


class CompilingGraph:
    """Calls a traced graph, or XLA's version of it if the batch is full.

    XLA compiles once for each set of shapes, so it is given only one: that in which the last
    `batch_inputs` arguments all have `batch_size` rows.
    """

    def __init__(self, graph: Any, batch_inputs: int, batch_size: int) -> None:
        self._graph, self._batch_inputs, self._batch_size = graph, batch_inputs, batch_size
        self._rows = 0
        self._full: Any = None

    def __call__(self, *tensors: tf.Tensor) -> Any:
        if any(len(each) != self._batch_size for each in tensors[-self._batch_inputs :]):
            return self._graph(*tensors)
        if self._full is not None:
            return self._full(*tensors)
        self._rows += self._batch_size
        if self._rows <= ROWS_BEFORE_COMPILING:
            return self._graph(*tensors)
        return self._compile_and_call(tensors)

    def _compile_and_call(self, tensors: tuple[tf.Tensor, ...]) -> Any:
        self._full = self._graph
        if not (obstacle := _unfaithful_op(self._graph.graph)):
            specs = [tf.TensorSpec(each.shape, each.dtype) for each in tensors]
            function = tf.function(self._graph, jit_compile=True, autograph=False)
            try:
                # This fails if a shape depends on the inputs' values, each of which would be
                # compiled for. A call that fails has changed no variable.
                function.experimental_get_compiler_ir(*specs)("hlo")
                compiled = function.get_concrete_function(*specs)
                results = compiled(*tensors)
            except (tf.errors.OpError, ValueError) as error:
                log.debug("XLA has failed: %s", error)
                obstacle = "it cannot compile this model"
            else:
                log.info("XLA has compiled the step for full batches.")
                self._full = compiled
                return results
        log.info("The step runs without XLA: %s.", obstacle)
        return self._graph(*tensors)


def _unfaithful_op(graph: tf.Graph) -> str | None:
    """Names an op that XLA would compile, but without its effect or its checks."""
    for node in graph_nodes(graph):
        has_state = graph.op_def_for_type(node.op).is_stateful
        # XLA clamps an index that is out of range. Gradients only index shapes, which are int32.
        has_indices = "Tindices" in node.attr or "Tlabels" in node.attr
        is_on_shape = "Tparams" in node.attr and node.attr["Tparams"].type == tf.int32
        if (has_state and not node.op.startswith(_FAITHFUL_OPS)) or (
            has_indices and not is_on_shape
        ):
            return f"it would not run the model's {node.op} op as TensorFlow does"
    return None
