"""A user's model as a function of plain tensors, which `torch.export` can trace."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa
import torch
from torch.export.passes import move_to_device_pass
from torch.fx.experimental import _config as shape_settings

from easyrec_stream.errors import ConfigError
from easyrec_stream.features import settings
from easyrec_stream.features.encoding import Encoding
from easyrec_stream.features.kinds import resolve_by_name
from easyrec_stream.protos.pipeline_pb2 import EasyRecConfig
from easyrec_stream.release.export_scores import named_outputs
from easyrec_stream.torch.batch import Batch, Ids
from easyrec_stream.torch.export import program_inputs
from easyrec_stream.torch.sharding import await_gpus

Tensors = dict[str, torch.Tensor]

_CPU = torch.device("cpu")
_EXAMPLE_ROWS = 7
_ROWS = torch.export.Dim("rows", min=1)
_RESHAPING_OPS = ("view", "reshape", "flatten", "squeeze", "unsqueeze", "select", "slice", "to")


class _ScoringBatch(Batch):
    """A batch without labels, whose tensors do not share buffers."""

    def __init__(self, inputs: Tensors, encoding: Encoding) -> None:
        self._arguments = inputs, encoding
        self.ids = {
            name: Ids(
                inputs[f"ids.{name}.values"],
                inputs[f"ids.{name}.offsets"],
                inputs.get(f"ids.{name}.weights"),
                inputs.get(f"ids.{name}.steps"),
            )
            for name in encoding.table_sizes
        }
        self.dense = {name: inputs[f"dense.{name}"] for name in encoding.widths}
        self.labels = {}
        self.weight = self.hard_neg_indices = None
        self.is_stand_in = False
        key, first = next(iter(inputs.items()))
        # The keys are sorted, so the first is a dense feature or some feature's offsets.
        self._rows = first.shape[0] - (0 if key.startswith("dense.") else 1)
        self._buffers = [first.new_empty(0, dtype=kind) for kind in (torch.int64, torch.float32)]

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        moved = type(self)(*self._arguments)
        moved.ids = {
            name: Ids(*[None if each is None else each.to(device) for each in ids])
            for name, ids in self.ids.items()
        }
        moved.dense = {name: numbers.to(device) for name, numbers in self.dense.items()}
        moved._buffers = [each.to(device) for each in self._buffers]
        return moved


class Scoring(torch.nn.Module):
    """Calls `model(batch)`, and names the outputs as our trainer's exports do."""

    def __init__(
        self, model: torch.nn.Module, encoding: Encoding, labels: Sequence[str], is_binary: bool
    ) -> None:
        """The model predicts the first few of `labels`."""
        super().__init__()
        self.model, self._encoding = model, encoding
        self._labels, self._is_binary = list(labels), is_binary

    def forward(self, inputs: Tensors) -> Tensors:
        request = _ScoringBatch(inputs, self._encoding)
        output = self.model(request)
        if not torch.is_tensor(output):
            raise ConfigError(f"It returns a {type(output).__name__} in place of the logits.")
        columns = output[:, None] if output.ndim == 1 else output
        has_rows = columns.ndim == 2 and columns.shape[0] == request._rows
        if not (has_rows and 0 < columns.shape[1] <= len(self._labels)):
            raise ConfigError(
                f"It returns the shape {list(output.shape)}, not a logit for each row and label."
            )
        logits = {self._labels[at]: columns[:, at].float() for at in range(columns.shape[1])}
        predict = torch.sigmoid if self._is_binary else lambda values: values
        return named_outputs(logits, predict, self._is_binary)

    def run(self, inputs: Tensors, weights: Mapping[str, Any]) -> Tensors:
        """With `weights`, by their names in the model, in place of its own. It changes nothing."""
        await_gpus([self.model])
        # A model may write to its buffers in eval mode too, so it gets copies.
        replaced = {
            f"model.{name}": weights.get(name, own).to(own.device, copy=True)
            for name, own in self.model.named_buffers()
        }
        for name, own in self.model.named_parameters():
            if name in weights:
                replaced[f"model.{name}"] = weights[name].to(own.device)
        with self._in_eval_mode():
            return torch.func.functional_call(self, replaced, (self._on_device(inputs),))

    def trace(self, example: Tensors, weights: Mapping[str, Any]) -> torch.export.ExportedProgram:
        """A program for the CPU and for any number of rows. `weights` are as for `run`."""
        arguments = (self._on_device(example),)
        sizes = ({key: {0: _first_dimension(key)} for key in example},)
        # Without this setting, the program would refuse a request of one row.
        with self._in_eval_mode(), shape_settings.patch(backed_size_oblivious=True):
            try:
                program = torch.export.export(self, arguments, dynamic_shapes=sizes)
            except Exception:  # noqa: BLE001 - a real problem is raised again by the second tracer
                # Only this slower tracer keeps `len(batch)` from becoming a constant.
                program = torch.export.export(self, arguments, dynamic_shapes=sizes, strict=True)
        if self._is_binary and _ends_in_sigmoid(program):
            raise ConfigError("It returns probabilities. Return the logits, without the sigmoid.")
        for node in program.graph.nodes:
            node.meta.pop("stack_trace", None)  # It quotes the user's code and names its files.
        for key, own in program.state_dict.items():
            if (saved := weights.get(key.removeprefix("model."))) is not None:
                is_parameter = isinstance(own, torch.nn.Parameter)
                program.state_dict[key] = (
                    torch.nn.Parameter(saved, False) if is_parameter else saved
                )
        return program if self._devices <= {_CPU} else move_to_device_pass(program, _CPU)

    @property
    def _devices(self) -> set[torch.device]:
        return {each.device for each in self.parameters()}

    def _on_device(self, inputs: Tensors) -> Tensors:
        """A model with a part on the CPU, such as its tables, moves the batch itself."""
        first = next((each.device for each in self.parameters()), _CPU)
        device = _CPU if _CPU in self._devices else first
        return {key: tensor.to(device) for key, tensor in inputs.items()}

    @contextlib.contextmanager
    def _in_eval_mode(self) -> Iterator[None]:
        """Training then goes on with the same modes and the same random numbers."""
        modes = [(module, module.training) for module in self.model.modules()]
        gpus = [each for each in self._devices if each.type == "cuda"]
        try:
            self.model.eval()
            with torch.no_grad(), torch.random.fork_rng(gpus):
                yield
        finally:
            # Parents come first, so a module that differs from its parent keeps its own mode.
            for module, was_training in modes:
                if module.training != was_training:
                    module.train(was_training)


def example_inputs(config: EasyRecConfig, encoding: Encoding) -> Tensors:
    """A few rows of zeros, in which every feature has a value."""
    types = settings.column_types(config.data_config)
    schema = pa.schema((name, settings.ARROW_TYPES[kind]) for name, kind in types.items())
    features, example = resolve_by_name(config), {}
    for key, empty in program_inputs(encoding.encode(schema.empty_table())).items():
        if key.startswith("dense."):
            example[key] = empty.new_zeros(_EXAMPLE_ROWS, empty.shape[1])
            continue
        name, _, part = key.removeprefix("ids.").rpartition(".")
        per_row = features[name].config.raw_input_dim if features[name].is_raw else 1
        if part == "offsets":
            example[key] = torch.arange(_EXAMPLE_ROWS + 1) * per_row
        else:
            example[key] = empty.new_full([_EXAMPLE_ROWS * per_row], int(part == "weights"))
    return example


def _first_dimension(key: str) -> Any:
    if key.startswith("dense."):
        return _ROWS
    return _ROWS + 1 if key.endswith(".offsets") else torch.export.Dim.DYNAMIC


def _ends_in_sigmoid(program: torch.export.ExportedProgram) -> bool:
    node = program.graph.output_node().args[0][-1]
    while (operation := getattr(node.target, "__name__", "").split(".")[0]) in _RESHAPING_OPS:
        node = node.args[0]
    return operation == "sigmoid"
