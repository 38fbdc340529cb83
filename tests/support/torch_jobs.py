"""A PyTorch model that counts each record id in its weights, and a job for each way to train it.

It counts by gradients. So the counts are whole numbers only if every row of a step weighs the same,
on whichever rank it is.
"""

import json
import os
import signal
import sys
from pathlib import Path

import psutil
import torch

import easyrec_stream as es
from easyrec_stream.torch import StreamDataset, Training, feature_sizes
from tests.support.adapters import Adapter
from tests.support.devices import DEVICE, HAS_GPU, ON_LOOPBACK, join_ranks
from tests.support.docs import examples
from tests.support.servers import addresses


class Counting(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        size = feature_sizes(config)["record_id"].table_size
        self.counts = torch.nn.Parameter(torch.zeros(size, dtype=torch.float64))
        self.table = torch.nn.EmbeddingBag(16, 1, sparse=True, include_last_offset=True)
        self.to(DEVICE)

    def forward(self, batch):
        """Each row's logit, and a loss whose gradient is -1 at its id."""
        ids = batch.to(self.counts.device).ids["record_id"]
        return self.table(ids.values % 16, ids.offsets)[:, 0], -self.counts[ids.values]


class CountingSGD(torch.optim.SGD):
    """Undoes the mean over a step's rows."""

    def __init__(self, model):
        super().__init__(model.parameters(), lr=1)
        self._counts = model.counts

    def step(self, closure=lambda: None):
        with torch.enable_grad():
            closure()
        self._counts.grad /= self._counts.grad.abs().max()
        super().step()


def loss_of(model, batch):
    logits, counted = model(batch)
    labels = batch.labels["label"].to(logits)
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, labels) + counted.mean()


def _share_the_gpu():
    """The process group that the adapters start by default would need a GPU for each rank."""
    if HAS_GPU and "WORLD_SIZE" in os.environ:
        join_ranks()


def training(path):
    config = es.load_config(path)
    model = Counting(config)
    optimizer = CountingSGD(model)
    if os.environ.get("WORLD_SIZE") == "3":
        torch.distributed.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    else:
        _share_the_gpu()
    with Training(config, model, optimizer) as run:
        for batch in run.batches():
            logits, counted = model(batch)
            run.record_scores(logits)
            optimizer.zero_grad()
            (run.loss(logits) + counted.mean()).backward()
            optimizer.step()


def on_the_cpu(path):
    """Leaves the process group to Training, and any GPU unused."""
    config = es.load_config(path)
    model = Counting(config).cpu()
    optimizer = CountingSGD(model)
    with Training(config, model, optimizer) as run:
        for batch in run.batches():
            optimizer.zero_grad()
            loss_of(model, batch).backward()
            optimizer.step()


def bypassing(path):
    """Goes round DDP, so that each rank learns its own rows alone."""
    _share_the_gpu()
    config = es.load_config(path)
    model = Counting(config)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    with Training(config, model, optimizer) as run:
        for batch in run.batches():
            optimizer.zero_grad()
            (-model.counts[batch.ids["record_id"].values]).mean().backward()
            optimizer.step()


def dataset(path):
    """Saves with torch.distributed.checkpoint. With KILL_AT, it dies after that many steps."""
    import torch.distributed.checkpoint as dcp

    _share_the_gpu()
    config = es.load_config(path)
    model = Counting(config)
    optimizer, data = CountingSGD(model), StreamDataset(config, model)
    state, folder = {"model": model, "data": data}, Path(config.model_dir)
    if folder.exists():
        dcp.load(state, checkpoint_id=folder)
    for step, batch in enumerate(torch.utils.data.DataLoader(data, batch_size=None), 1):
        optimizer.zero_grad()
        loss_of(model, batch).backward()
        optimizer.step()
        if step == 20:
            dcp.save(state, checkpoint_id=folder)
        _die_at(step)
    Path("counts.json").write_text(json.dumps(model.counts.tolist()))


def lightning_module(config):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = Counting(config)

        def training_step(self, batch, batch_idx):
            _die_at(self.global_step)
            print(f"in step {self.global_step + 1}", flush=True)
            return loss_of(self.net, batch)

        def configure_optimizers(self):
            return CountingSGD(self.net)

    return Module()


def lightning(path):
    """The example of docs/pytorch.md, as written."""
    config = es.load_config(path)
    names = {"config": config, "module": lightning_module(config)}
    (code,) = [each for each in examples("pytorch.md") if "StreamCallback" in each]
    exec(code.replace("1000", "20"), names)  # noqa: S102
    Path("counts.json").write_text(json.dumps(names["module"].net.counts.tolist()))


def _die_at(step):
    if str(step) == os.environ.get("KILL_AT"):
        os.kill(os.getpid(), signal.SIGKILL)


class Ranks(Adapter):
    """An adapter under torchrun, on loopback. Leaving the with-statement kills every rank."""

    def __init__(self, count, *arguments, env=None, **options):
        port = addresses(chief=1)["chief"][0].split(":")[1]
        self.launcher = [
            *(sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"),
            *("--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"),
        ]
        super().__init__(*arguments, env=ON_LOOPBACK | (env or {}), **options)

    def kill(self):
        is_running = self.process.poll() is None
        ranks = psutil.Process(self.process.pid).children(recursive=True) if is_running else []
        super().kill()
        for rank in ranks:
            try:
                rank.kill()
            except psutil.NoSuchProcess:
                continue
        psutil.wait_procs(ranks, timeout=5)
