"""Starts PyTorch's default process group in a way that survives `torchrun --max-restarts`.

torchrun keeps its key-value store through a restart. A plain `init_process_group` then finds the
addresses of the ranks that have died, and fails or hangs. So each attempt uses keys of its own.
"""

import time
import uuid

import torch
import torch.distributed as dist

from easyrec_stream.errors import TrainingError

_POLL_SECS = 0.02


def init_process_group(backend: str | None = None) -> None:
    """Like `torch.distributed.init_process_group`, for ranks that torchrun has started."""
    if backend is None and torch.cuda.is_available() and dist.is_nccl_available():
        # PyTorch would choose NCCL alone, which fails for a model on the CPU.
        backend = "cpu:gloo,cuda:nccl"
    store, rank, count = next(dist.rendezvous("env://"))
    meeting = dist.PrefixStore("easyrec_stream", store)
    attempt = _name_attempt(meeting, count) if rank == 0 else _ask_for_attempt(meeting, rank)
    own_keys = dist.PrefixStore(attempt, store)
    dist.init_process_group(backend, store=own_keys, rank=rank, world_size=count)


def _name_attempt(store: dist.Store, count: int) -> str:
    """Answers the other ranks' questions until all have the new name.

    torchrun's restart count would not do as the name, because each machine counts by itself.
    """
    attempt = uuid.uuid4().hex
    deadline = time.monotonic() + store.timeout.total_seconds()
    waiting = list(range(1, count))
    while waiting := [rank for rank in waiting if not store.check([f"{attempt}/joined/{rank}"])]:
        if time.monotonic() > deadline:
            raise TrainingError(f"Rank {waiting[0]} did not start in time.", retryable=True)
        for rank in waiting:
            # This may still be the question of a rank that has died. Answering it does no harm.
            if store.check([f"question/{rank}"]):
                store.set(f"answer/{store.get(f'question/{rank}').decode()}", attempt)
        time.sleep(_POLL_SECS)
    return attempt


def _ask_for_attempt(store: dist.Store, rank: int) -> str:
    question = uuid.uuid4().hex
    store.set(f"question/{rank}", question)
    attempt = store.get(f"answer/{question}").decode()
    store.set(f"{attempt}/joined/{rank}", "")
    return attempt
