"""The PyTorch tests train on a GPU if there is one. All the ranks of a job then share it."""

import os

import pytest
import torch

from easyrec_stream.torch import init_process_group

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda:0" if HAS_GPU else "cpu")
#: The environment of a process that is to run on the CPU.
WITHOUT_GPU = {"CUDA_VISIBLE_DEVICES": ""}
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")


def backend(ranks):
    """NCCL needs a GPU for each rank."""
    return "nccl" if HAS_GPU and ranks == 1 else "gloo"


def join_ranks():
    init_process_group(backend(int(os.environ["WORLD_SIZE"])))
