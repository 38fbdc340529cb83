"""Finds the parts of a model that TorchRec or FSDP2 has sharded, and reaches their gradients.

TorchRec is optional and FSDP2 is slow to import, so their classes are known by name.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.nn import Module

from easyrec_stream.errors import TrainingError

#: Gets a gradient, and may return another in its place.
GradientHook = Callable[[torch.Tensor], torch.Tensor | None]

#: TorchRec's ways to shard a table that split its rows.
_ROW_WISE = ("row_wise", "table_row_wise", "grid_shard")


def is_a(value: object, *class_names: str) -> bool:
    """`isinstance`, for classes of PyTorch and TorchRec."""
    return any(
        kind.__name__ in class_names and kind.__module__.startswith(("torch.", "torchrec."))
        for kind in type(value).__mro__
    )


def outermost(module: Module, *class_names: str) -> list[Any]:
    """The modules of these classes. `modules()` would leave out a DistributedModelParallel."""
    if is_a(module, *class_names):
        return [module]
    found = (each for child in module.children() for each in outermost(child, *class_names))
    return list(dict.fromkeys(found))


def is_sharded(model: Module) -> bool:
    return bool(outermost(model, "DistributedModelParallel", "ShardedModule", "FSDPModule"))


def parameters_outside(
    module: Module, *class_names: str, prefix: str = ""
) -> dict[str, torch.Tensor]:
    """The trainable parameters that are in no module of these classes."""
    if is_a(module, *class_names):
        return {}
    own = module._parameters.items()
    found = {prefix + name: each for name, each in own if each is not None and each.requires_grad}
    for name, child in module.named_children():
        found |= parameters_outside(child, *class_names, prefix=f"{prefix}{name}.")
    return found


def local_parts(tensor: Any) -> list[torch.Tensor]:
    """What this rank holds of a tensor that may be sharded."""
    if is_a(tensor, "ShardedTensor"):
        return [shard.tensor for shard in tensor.local_shards()]
    if is_a(tensor, "DTensor"):
        local = tensor.to_local()
        return local.local_shards() if is_a(local, "LocalShardsWrapper") else [local]
    return [tensor]


def is_finite(tensor: torch.Tensor) -> bool:
    """Looks only at this rank's part."""
    for part in local_parts(tensor):
        if torch.nn.parameter.is_lazy(part) or not part.is_floating_point():
            continue
        values = part.detach().coalesce().values() if part.is_sparse else part.detach()
        # The two extremes show any infinity or NaN, and take no copy of a large table.
        if values.numel() and not all(each.isfinite() for each in torch.aminmax(values)):
            return False
    return True


def await_gpus(modules: Iterable[Module]) -> None:
    """Waits until the weights hold every step that has been started, on whichever stream.

    A pipeline draws its batches on a stream of its own, which does not wait for the others.
    """
    if torch.cuda.is_initialized():
        parameters = (each for module in modules for each in module.parameters())
        for device in {part.device for each in parameters for part in local_parts(each)}:
            if device.type == "cuda":
                torch.cuda.synchronize(device)


def dense_parameters(model: Module) -> dict[str, torch.Tensor]:
    """The tensors that autograd gives a gradient, outside TorchRec's sharded tables.

    Under FSDP2 those are the gathered parameters, which are the same objects in every step.
    """
    found = parameters_outside(model, "ShardedModule")
    for module in model.modules():
        if is_a(module, "FSDPModule"):
            module.unshard()
            gathered = parameters_outside(model, "ShardedModule").items()
            found |= {name: each for name, each in gathered if not is_a(each, "DTensor")}
            module.reshard()
    return found


@contextlib.contextmanager
def hooking_gradients(modules: Iterable[Module], hook: GradientHook) -> Iterator[None]:
    """Calls `hook` with each gradient of this rank, before it is reduced or applied.

    TorchRec updates its tables inside the backward pass, so for them it is the gradient of
    their output.
    """
    modules = list(modules)
    parameters = {each for module in modules for each in dense_parameters(module).values()}
    tables = {each for module in modules for each in outermost(module, "ShardedModule")}

    def hook_output(context: Any, output: Any) -> Any:
        for embeddings in output.values() if isinstance(output, dict) else [output]:
            if embeddings.values().requires_grad:
                embeddings.values().register_hook(hook)
        return output

    with contextlib.ExitStack() as stack:
        for parameter in parameters:
            if not torch.nn.parameter.is_lazy(parameter):
                stack.enter_context(parameter.register_hook(hook))
        for each in tables:
            stack.enter_context(_after_lookup(each, hook_output))
        yield


@contextlib.contextmanager
def padding_lookups(model: Module, largest: Callable[[int], int]) -> Iterator[None]:
    """Lets ranks with batches of different sizes look up tables that are sharded row-wise.

    A lookup is padded with rows that have no ids, up to the `largest` size of any rank. They
    are cut from its result, so the model never sees them.
    """

    def pad(input_dist: Callable[..., Any], context: Any, features: Any) -> Any:
        if not features.variable_stride_per_key():
            keys, rows = features.keys(), features.stride()
            if missing := largest(rows) - rows:
                context.rows_before_padding = rows
                lengths = features.lengths().view(len(keys), rows)
                lengths = torch.nn.functional.pad(lengths, (0, missing)).flatten()
                values, weights = features.values(), features.weights_or_none()
                features = type(features)(keys, values, weights, lengths)
        return input_dist(context, features)

    def cut(context: Any, output: Any) -> Any:
        if not hasattr(context, "rows_before_padding"):
            return output
        values = output.values()[: context.rows_before_padding]
        return type(output)(output.keys(), output.length_per_key(), values)

    with contextlib.ExitStack() as stack:
        for tables in outermost(model, "ShardedModule"):
            bags = outermost(tables, "ShardedEmbeddingBagCollection")
            plans = [plan for each in bags for plan in each.module_sharding_plan.values()]
            if any(plan.sharding_type in _ROW_WISE for plan in plans):
                stack.enter_context(wrapping(tables, "input_dist", pad))
                stack.enter_context(_after_lookup(tables, cut))
        yield


def require_weighable(model: Module) -> None:
    """Refuses a model that several ranks could not train on each row exactly once."""
    if outermost(model, "FullyShardedDataParallel"):
        raise TrainingError(
            "FullyShardedDataParallel is not supported. Use its successor, "
            "torch.distributed.fsdp.fully_shard."
        )
    for name, parameter in dense_parameters(model).items():
        if type(parameter.data) is not torch.Tensor:
            raise TrainingError(
                f"{name} is a tensor subclass, as under tensor parallelism. Gradients can be "
                "weighted by each rank's rows only under DDP, fully_shard and TorchRec's "
                "DistributedModelParallel."
            )
    id_maps = outermost(model, "ManagedCollisionModule", "ShardedModule")
    if not all(is_a(each, "ShardedModule") for each in id_maps):
        raise TrainingError(
            "The model has a managed-collision table that is not sharded, so each rank would map "
            "ids to rows in its own way. Wrap the model in TorchRec's DistributedModelParallel."
        )
    unshared = parameters_outside(model, "DistributedDataParallel", "ShardedModule", "FSDPModule")
    if unshared and is_sharded(model):
        raise TrainingError(
            f"{next(iter(unshared))} is outside the sharded part of the model, so nothing would "
            "keep it equal on all ranks. Apply DistributedModelParallel or fully_shard to the "
            "whole model."
        )


@contextlib.contextmanager
def wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Routes calls of a method to `wrapper`, which gets the method and then the arguments."""
    had_own, method = name in vars(owner), getattr(owner, name)
    setattr(owner, name, lambda *args, **kwargs: wrapper(method, *args, **kwargs))
    try:
        yield
    finally:
        if had_own:
            setattr(owner, name, method)
        else:
            delattr(owner, name)


def _after_lookup(
    tables: Module, change: Callable[[Any, Any], Any]
) -> contextlib.AbstractContextManager[None]:
    """Passes each result of sharded tables through `change`, with the lookup's context.

    TorchRec's pipelines replace `forward`, and they call this method too.
    """

    def look_up(method: Callable[..., Any], context: Any, features: Any) -> Any:
        result = method(context, features)
        # With managed collision, the remapped ids follow the embeddings.
        awaitable = result[0] if isinstance(result, tuple) else result
        awaitable.callbacks.append(lambda output: change(context, output))
        return result

    return wrapping(tables, "compute_and_output_dist", look_up)
