"""Optimizers of PyTorch and of TorchRec: their steps, and their state by parameter name."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from easyrec_stream.errors import TrainingError
from easyrec_stream.torch.gradients import GradientWatcher, parameters_of
from easyrec_stream.torch.ranks import Ranks
from easyrec_stream.torch.sharding import is_a, is_finite, outermost, wrapping
from easyrec_stream.torch.tracker import BatchTracker


def layers(optimizer: Optimizer) -> Iterator[Optimizer]:
    """The optimizers inside TorchRec's wrappers, innermost first, and then the optimizer itself."""
    if is_a(optimizer, "CombinedOptimizer"):
        for _, inner in optimizer.optimizers:
            yield from layers(inner)
    elif is_a(optimizer, "KeyedOptimizerWrapper", "OptimizerWrapper"):
        yield from layers(optimizer._optimizer)
    yield optimizer


def in_backward_optimizers(modules: Mapping[str, torch.nn.Module]) -> dict[str, Optimizer]:
    """Those that a model holds and runs itself, by the name of their module or parameter."""
    found = {}
    for prefix, module in modules.items():
        fused = outermost(module, "FusedOptimizerModule")
        for number, each in enumerate(fused):
            optimizer = each.fused_optimizer
            found[f"{prefix}fused{number}"] = optimizer() if callable(optimizer) else optimizer
        for name, parameter in module.named_parameters(prefix):
            for number, optimizer in enumerate(getattr(parameter, "_in_backward_optimizers", ())):
                if not is_a(optimizer, "FusedOptimizer"):
                    found[f"{name}.{number}"] = optimizer
    return found


class NamedOptimizer:
    """An optimizer with a `state_dict` like PyTorch's, but with names in place of numbers.

    TorchRec's own `state_dict` leaves out the learning rate, and cannot be loaded until a step has
    created the state. Numbers do not suit sharded models, whose ranks have different parameters.
    """

    def __init__(
        self, optimizer: Optimizer, names: Mapping[Any, str], leave_out: Iterable[Any] = ()
    ) -> None:
        """`names` is for an optimizer that does not name its parameters itself."""
        self._optimizer = optimizer
        if is_a(optimizer, "KeyedOptimizer"):
            names = {parameter: name for name, parameter in optimizer.params.items()}
        else:
            names = {each: names[each] for each in parameters_of(optimizer)}
        left_out = set(leave_out)
        self._names = {each: name for each, name in names.items() if each not in left_out}
        self.parameters = {name: each for each, name in self._names.items()}
        #: The innermost optimizer of each parameter, since a wrapper's `state` may be a copy.
        self._owners: dict[Any, Optimizer] = {}
        for layer in layers(optimizer):
            is_keyed = is_a(layer, "KeyedOptimizer")
            for parameter in layer.params.values() if is_keyed else parameters_of(layer):
                self._owners.setdefault(parameter, layer)

    def state_dict(self) -> dict[str, Any]:
        """Its tensors are the optimizer's own, not copies."""
        states = {name: self._owners[it].state.get(it) for name, it in self.parameters.items()}
        groups = [
            group | {"params": [self._names[it] for it in group["params"] if it in self._names]}
            for group in self._optimizer.param_groups
        ]
        return {
            "state": {name: dict(state) for name, state in states.items() if state},
            "param_groups": groups,
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        # A checkpoint of TorchRec's own state_dict has no groups.
        groups = saved.get("param_groups", ())
        settings = {name: group for group in groups for name in group["params"]}
        for name in self.parameters.keys() & saved["state"].keys():
            # As in PyTorch, only these optimizers count their steps on the parameter's device.
            counts_on_device = any(map(settings.get(name, {}).get, ("fused", "capturable")))
            parameter = self.parameters[name]
            state = self._owners[parameter].state.setdefault(parameter, {})
            for key, value in saved["state"][name].items():
                if value is state.get(key):
                    continue
                if torch.is_tensor(state.get(key)) and not value.is_sparse:
                    # A fused optimizer's state is a view of its kernel's memory.
                    state[key].detach().copy_(value)
                else:
                    is_moved = torch.is_tensor(value) and (key != "step" or counts_on_device)
                    state[key] = value.to(parameter.device) if is_moved else value
        for group in self._optimizer.param_groups:
            names = (self._names.get(each) for each in group["params"])
            earlier: Mapping[str, Any] = next((settings[n] for n in names if n in settings), {})
            group |= {key: earlier[key] for key in earlier.keys() - {"params", "param_names"}}
        for layer in layers(self._optimizer):
            if is_a(layer, "KeyedOptimizer"):
                layer.post_load_state_dict()
        for layer in layers(self._optimizer):
            if is_a(layer, "FusedOptimizer"):
                layer.zero_grad()  # This passes the learning rate on to the kernel.


@contextlib.contextmanager
def watching_steps(
    optimizers: Sequence[Optimizer],
    modules: Mapping[str, torch.nn.Module],
    tracker: BatchTracker,
    ranks: Ranks,
) -> Iterator[None]:
    """Tells the tracker of each step that is taken, and of each that a GradScaler skips."""
    in_backward = in_backward_optimizers(modules).values()
    hidden = {layer for optimizer in in_backward for layer in layers(optimizer)}
    given = {layer for optimizer in optimizers for layer in layers(optimizer)} - hidden
    stepping = [each for each in given if not is_a(each, "KeyedOptimizer")]
    parameters = {each for module in modules.values() for each in module.parameters()}
    tracker.updates_in_backward = bool(in_backward)
    tracker.needs_step = any(
        not hasattr(each, "_in_backward_optimizers")
        for it in stepping
        for each in parameters_of(it)
    )
    tracker.watcher = GradientWatcher(stepping)
    steps = 0

    def before_step(optimizer: Optimizer, args: Any, kwargs: Any) -> Any:
        """A step may clear the gradients itself, so they are read before, and after its closure."""
        if optimizer not in stepping:
            return None

        def run(closure: Callable[[], Any]) -> Any:
            loss = closure()
            tracker.find_cleared(optimizer)
            return loss

        def checked(argument: Any) -> Any:
            return functools.partial(run, argument) if callable(argument) else argument

        tracker.find_cleared(optimizer)
        return tuple(map(checked, args)), {name: checked(each) for name, each in kwargs.items()}

    def on_step(optimizer: Optimizer, *arguments: object) -> None:
        nonlocal steps
        if optimizer in given:
            # A GradScaler leaves it to an optimizer with fused=True to skip the step.
            if not getattr(optimizer, "found_inf", False):
                steps += 1
                if optimizer in stepping:
                    tracker.on_step(optimizer)
        elif (
            optimizer not in hidden
            and torch._C._current_graph_task_id() != -1
            and not parameters.isdisjoint(parameters_of(optimizer))
        ):
            raise TrainingError(
                f"A {type(optimizer).__name__} steps inside the backward pass, and its state "
                "would not be saved. Put it in the list of optimizers that Training is given."
            )

    def scaled_step(
        step: Callable[..., Any], scaler: Any, optimizer: Optimizer, *args: Any, **kwargs: Any
    ) -> Any:
        if not (scaler.is_enabled() and optimizer in given):
            return step(scaler, optimizer, *args, **kwargs)
        if tracker.updates_in_backward:
            raise TrainingError(
                "A GradScaler can neither unscale nor skip the updates that this model makes "
                "inside the backward pass. Use bfloat16, which needs no scaler."
            )
        steps_before, result = steps, None
        # A batch can come again only if all the optimizers skip it.
        if len(optimizers) == 1 or overflowed([optimizer]) or not must_skip():
            result = step(scaler, optimizer, *args, **kwargs)
        if steps == steps_before:
            tracker.on_overflow()
        return result

    def must_skip() -> bool:
        return tracker.has_overflowed or overflowed(optimizers)

    def overflowed(some: Sequence[Optimizer]) -> bool:
        gradients = (each.grad for optimizer in some for each in parameters_of(optimizer))
        is_own_finite = all(is_finite(each) for each in gradients if each is not None)
        return not all(ranks.all_gather(is_own_finite, "stepping with a GradScaler"))

    with (
        # These act on the whole process, since Training need not be given the scaler.
        register_optimizer_step_pre_hook(before_step),
        register_optimizer_step_post_hook(on_step),
        wrapping(torch.amp.GradScaler, "step", scaled_step),
    ):
        yield
