"""Sharded models that count each record in their weights, under SGD at rate 1.

The loss is a mean over a rank's rows, times the rows of all ranks. So a row adds exactly 1 only
if ranks are weighed by their rows and stand-ins weigh nothing.
"""

import itertools
import os

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp

import easyrec_stream as es
from easyrec_stream import storage
from easyrec_stream.checkpoints import Checkpoint
from easyrec_stream.torch import Training
from tests.support.devices import DEVICE, join_ranks


def features(size, managed=False):
    """Two more tables for the record's id, to add to a `counting_config`."""
    rows = f"ev_params {{ max_capacity: {4 * size} }}" if managed else f"num_buckets: {size}"
    common = 'input_names: "record_id" feature_type: IdFeature embedding_dim: 4'
    return f"""
        feature_configs {{ feature_name: "by_row" {common} {rows} }}
        feature_configs {{ feature_name: "by_table" {common} num_buckets: {size} }}
    """


@torch.fx.wrap
def counting_loss(batch, values):
    rows = torch.tensor(0 if batch.is_stand_in else len(batch), device=values.device)
    dist.all_reduce(rows)
    assert values.shape == (len(batch),)
    return -values.mean() * rows


class Dense(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        zeros = torch.zeros(size, 1, device=DEVICE)
        self.table = torch.nn.Embedding.from_pretrained(zeros, freeze=False)

    def forward(self, batch):
        return self.table(batch.ids["record_id"].values)[:, 0]


class WithTables(torch.nn.Module):
    def __init__(self, config):
        from easyrec_stream.torch.tables import EmbeddingTables

        super().__init__()
        self.tables = EmbeddingTables(config, ["by_row", "by_table"], "meta", eviction_interval=1)
        for table in self.tables.configs.values():
            table.init_fn = torch.nn.init.zeros_
        self.dense = Dense(config.feature_configs[0].num_buckets)

    def forward(self, batch):
        found = self.tables(batch.sparse_features)
        values = found["by_row"][:, 0] + found["by_table"][:, 0] + self.dense(batch)
        loss = counting_loss(batch, values)
        return loss, loss.detach()


def shard(model, fused=torch.optim.SGD, dense=torch.optim.SGD):
    """Gives the model under DistributedModelParallel, and its optimizer."""
    from torch.distributed.optim import _apply_optimizer_in_backward
    from torchrec.distributed import DistributedModelParallel
    from torchrec.distributed.sharding_plan import (
        construct_module_sharding_plan,
        row_wise,
        table_wise,
    )
    from torchrec.distributed.types import ShardingPlan
    from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper

    _apply_optimizer_in_backward(fused, model.tables.parameters(), {"lr": 1.0})
    # The last rank, so that the chief lacks that table and its optimizer's state.
    count = dist.get_world_size()
    ways = {"by_row": row_wise(), "by_table": table_wise(rank=count - 1, compute_kernel="fused")}
    plan = ShardingPlan({})
    for path, tables in model.tables.collections.items():
        collection = model.tables.get_submodule(path)
        plan.plan[f"tables.{path}"] = construct_module_sharding_plan(
            collection, {name: ways[name] for name in tables}, None, count, count, DEVICE.type
        )
    others = dict(model.dense.named_parameters("dense"))
    model = DistributedModelParallel(model, device=DEVICE, plan=plan)
    stepping = KeyedOptimizerWrapper(others, lambda parameters: dense(parameters, lr=1))
    return model, CombinedOptimizer([model.fused_optimizer, stepping])


def torchrec(path):
    """With PIPELINE set, it trains through TrainPipelineSparseDist."""
    from torchrec.distributed.train_pipeline import TrainPipelineSparseDist

    join_ranks()
    config = es.load_config(path)
    model, optimizer = shard(WithTables(config))
    with Training(config, model, optimizer) as training:
        batches = training.batches()
        if os.environ.get("PIPELINE"):
            pipeline = TrainPipelineSparseDist(model, optimizer, DEVICE)
            list(map(pipeline.progress, itertools.repeat(batches)))
            assert len(pipeline._pipelined_modules) == len(model.plan.plan)
        for batch in batches:
            optimizer.zero_grad()
            model(batch.to(DEVICE))[0].backward()
            optimizer.step()


def fsdp(path):
    """It also trains a second module, which is not sharded."""
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    join_ranks()
    config = es.load_config(path)
    size = config.feature_configs[0].num_buckets
    model, second = torch.nn.Sequential(Dense(size)), Dense(size)
    mesh = DeviceMesh.from_group(dist.group.WORLD, DEVICE.type)
    fully_shard(model[0].table, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.SGD([*model.parameters(), *second.parameters()], lr=1)
    with Training(config, model, optimizer, second=second) as training:
        for batch in training.batches():
            optimizer.zero_grad()
            moved = batch.to(DEVICE)
            counting_loss(moved, model(moved) + second(moved)).backward()
            optimizer.step()


def read_tables(model_dir):
    """The first column of each table in the latest checkpoint, as any program could read it."""
    with storage.LocalCopy(f"{Checkpoint.latest(str(model_dir))}.dcp") as folder:
        saved = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
        tables = {key: torch.zeros(it.size) for key, it in saved.items() if key.endswith(".weight")}
        dcp.load(tables, checkpoint_id=folder, no_dist=True)
    return {key: table[:, 0].numpy().round(4) for key, table in tables.items()}
