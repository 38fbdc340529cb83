"""Finds the state of a model or its optimizers that is no longer finite."""

from collections.abc import Iterable, Iterator, Mapping

import torch

from easyrec_stream.errors import TrainingError
from easyrec_stream.torch.sharding import is_finite


class DivergenceCheck:
    """Make it before training. `modules` are by the prefix of their tensors' names."""

    def __init__(self, modules: Mapping[str, torch.nn.Module]) -> None:
        self._modules = modules
        # A mask or a running minimum is built with infinities on purpose.
        self._built_finite = {name: is_finite(buffer) for name, buffer in self.buffers()}

    def buffers(self) -> Iterator[tuple[str, torch.Tensor]]:
        """The buffers that are saved, with their names."""
        for prefix, module in self._modules.items():
            saved = module.state_dict()
            for name, buffer in module.named_buffers():
                if name in saved:
                    yield f"{prefix}.{name}".lstrip("."), buffer

    def first(self, optimizers: Iterable[torch.optim.Optimizer]) -> str | None:
        """The name of a parameter, buffer or optimizer state that has diverged."""
        names = {}
        for prefix, module in self._modules.items():
            for name, parameter in module.named_parameters(prefix):
                names[parameter] = name
                if not is_finite(parameter):
                    return name
        for name, buffer in self.buffers():
            if not is_finite(buffer) and (self._built_finite.get(name) or buffer.isnan().any()):
                return name
        for optimizer in optimizers:
            for parameter, state in optimizer.state.items():
                for key, value in state.items() if isinstance(state, Mapping) else ():
                    if torch.is_tensor(value) and not is_finite(value):
                        name = names.get(parameter, "a table")
                        return f"{type(optimizer).__name__}'s {key} of {name}"
        return None


def diverged(name: str, resume_point: object) -> TrainingError:
    return TrainingError(
        f"Training has diverged: {name} is no longer finite, so nothing was saved. Drop rows with "
        "huge values by data_config.filter, or lower the learning rate. The same command resumes "
        f"from {resume_point}."
    )
