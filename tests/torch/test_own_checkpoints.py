import io
import itertools

import lightning
import pytest
import pytorch_lightning
import torch
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from easyrec_stream.errors import PositionError, StreamError, TrainingError
from easyrec_stream.torch import StreamDataset
from easyrec_stream.torch.lightning import StreamCallback
from tests.support.devices import DEVICE
from tests.support.docs import examples
from tests.support.memory import our_threads
from tests.support.torch_jobs import Counting
from tests.torch.conftest import SIZE


def ids(batches):
    return [id for batch in batches for id in batch.ids["record_id"].values.tolist()]


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("count", [0, 7, 100])
def test_a_loader_resumes_exactly(configure, kind, count):
    def make():
        dataset = StreamDataset(configure())
        loader = kind(dataset, batch_size=None)
        return dataset, loader, dataset if kind is DataLoader else loader

    dataset, loader, holder = make()
    first = ids(itertools.islice(loader, count))
    state = stored(holder.state_dict())
    dataset.close()
    _, loader, holder = make()
    holder.load_state_dict(state)
    assert sorted(first + ids(loader)) == list(range(SIZE))


def test_a_second_iterator_goes_on_and_ends_the_first(configure):
    dataset = StreamDataset(configure())
    earlier = iter(dataset)
    first = ids(itertools.islice(earlier, 3))
    assert sorted(first + ids(dataset) + ids(earlier)) == list(range(SIZE))


def test_leaving_a_loop_ends_its_threads_at_once(configure):
    """The garbage collector would end them later, and perhaps from within one of them."""
    dataset, before, ids = StreamDataset(configure()), set(our_threads()), []
    for batches in (3, SIZE):
        for number, batch in enumerate(dataset, 1):
            ids += batch.ids["record_id"].values.tolist()
            if number == batches:
                break
        assert set(our_threads()) <= before
    assert sorted(ids) == list(range(SIZE))


def test_the_example_runs(configure, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = [each for each in examples("pytorch.md") if "StreamDataset" in each]
    for expected in (SIZE, SIZE - 20 * 16):
        seen, config = [], configure()
        names = {"config": config, "model": Counting(config), "train_step": seen.append}
        exec(code.replace("1000", "10"), names)  # noqa: S102
        assert len(ids(seen)) == expected


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_are_refused(configure, start):
    loader = DataLoader(
        StreamDataset(configure()), batch_size=None, num_workers=1, multiprocessing_context=start
    )
    with pytest.raises(TrainingError, match="num_workers=0"):
        next(iter(loader))


def test_a_wrong_state_and_a_failed_input_are_errors(configure):
    config = configure()
    with pytest.raises(PositionError, match="no offset"):
        StreamDataset(config).load_state_dict({})
    config.datahub_train_input.topic = "missing"
    with pytest.raises(StreamError, match="missing"):
        list(StreamDataset(config))


class Module(lightning.LightningModule):
    def __init__(self, config, accumulated=1):
        super().__init__()
        self.net, self.accumulated = Counting(config), accumulated

    def training_step(self, batch, batch_idx):
        return self.net(batch)[1].sum()

    def configure_optimizers(self):
        # Lightning divides an accumulated loss by the number of batches.
        return torch.optim.SGD(self.parameters(), lr=self.accumulated)


def trainer(*callbacks, package=lightning, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    device = {"accelerator": DEVICE.type, "devices": 1}
    return package.Trainer(callbacks=list(callbacks), **device | quiet | options)


class SaveAtBatch(lightning.Callback):
    def __init__(self, path, number):
        self.path, self.left = path, number

    def on_train_batch_end(self, trainer, *_):
        self.left -= 1
        if self.left == 0:
            trainer.save_checkpoint(self.path)
            raise KeyError


@pytest.mark.parametrize(
    "options",
    [
        {"max_epochs": 1},
        {"max_epochs": 1, "accumulate_grad_batches": 4},
        {"max_epochs": 9, "limit_train_batches": 4},
    ],
)
def test_lightning_resumes_exactly(configure, tmp_path, options):
    config, path = configure(), tmp_path / "saved.ckpt"
    accumulated = options.get("accumulate_grad_batches", 1)
    stream = StreamCallback(config)
    with pytest.raises(KeyError):
        first = trainer(stream, SaveAtBatch(path, 10), **options)
        first.fit(Module(config, accumulated), stream.loader())
    counts = torch.load(path, weights_only=True)["state_dict"]["net.counts"]
    assert counts.sum() == 16 * (10 // accumulated * accumulated)

    stream, module = StreamCallback(config), Module(config, accumulated)
    trainer(stream, **options).fit(module, stream.loader(), ckpt_path=path)
    assert module.net.counts.tolist() == [1] * SIZE


@pytest.mark.parametrize(("how", "message"), [("return", "skipping one"), ("clear", "cleared")])
@pytest.mark.parametrize("skipped", [0, 7])
def test_a_batch_that_a_lightning_module_skips_is_refused(
    configure, tmp_path, how, message, skipped
):
    class Skipping(Module):
        def training_step(self, batch, batch_idx):
            if (how, batch_idx) != ("return", skipped):
                return super().training_step(batch, batch_idx)

        def on_before_optimizer_step(self, optimizer):
            if (how, self.global_step) == ("clear", skipped):
                self.zero_grad()

    stream = StreamCallback(config := configure())
    run = trainer(stream, max_epochs=1)
    with pytest.raises(TrainingError, match=message):
        run.fit(Skipping(config), stream.loader())
    with pytest.raises(TrainingError, match=message):
        run.save_checkpoint(tmp_path / "saved.ckpt")


def test_the_callback_works_with_the_other_lightning_package(configure, tmp_path):
    class Other(pytorch_lightning.LightningModule):
        accumulated = 1
        training_step, configure_optimizers = Module.training_step, Module.configure_optimizers

    config, resumed_from = configure(), None
    for steps in (10, -1):
        stream, module = StreamCallback(config), Other()
        module.net = Counting(config)
        run = trainer(stream, package=pytorch_lightning, max_epochs=9, max_steps=steps)
        run.fit(module, stream.loader(), ckpt_path=resumed_from)
        run.save_checkpoint(resumed_from := tmp_path / "saved.ckpt")
    assert module.net.counts.tolist() == [1] * SIZE


def test_lightning_set_ups_that_cannot_be_exact_are_refused(configure, tmp_path):
    config = configure()
    loader = StatefulDataLoader(StreamDataset(config), batch_size=None)
    with pytest.raises(TrainingError, match="draws a batch ahead"):
        trainer(max_epochs=1).fit(Module(config), loader)
    with pytest.raises(TrainingError, match="must be among the Trainer's callbacks"):
        trainer(max_epochs=1).fit(Module(config), StreamCallback(config).loader())

    scaler, stream = torch.amp.GradScaler(DEVICE.type), StreamCallback(config)
    scaled = lightning.pytorch.plugins.MixedPrecision("16-mixed", DEVICE.type, scaler)
    with pytest.raises(TrainingError, match="steps that its GradScaler skips"):
        trainer(stream, max_epochs=1, plugins=[scaled]).fit(Module(config), stream.loader())

    stream, path = StreamCallback(config), tmp_path / "saved.ckpt"
    first = trainer(stream, max_steps=1)
    first.fit(Module(config), stream.loader())
    first.callbacks.remove(stream)
    first.save_checkpoint(path)
    with pytest.raises(TrainingError, match="holds no position"):
        trainer(stream, max_epochs=1).fit(Module(config), stream.loader(), ckpt_path=path)


@pytest.mark.parametrize("kind", [StreamDataset, StreamCallback])
def test_a_setting_that_would_be_ignored_is_refused(configure, kind):
    with pytest.raises(StreamError, match=f"late_positives is not supported by .*{kind.__name__}"):
        kind(configure("late_positives: true"))


@pytest.mark.parametrize(
    ("ruined", "weights_only"), [("variance", False), ("variance", True), ("exp_avg_sq", False)]
)
def test_lightning_saves_nothing_that_has_diverged(configure, tmp_path, ruined, weights_only):
    class Diverging(Module):
        def __init__(self, config):
            super().__init__(config)
            self.register_buffer("mask", torch.tensor([-torch.inf]))
            self.register_buffer("variance", torch.ones(1))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def on_before_optimizer_step(self, optimizer):
            if self.global_step == 2:
                (optimizer.state[self.net.counts] | self._buffers)[ruined].fill_(torch.inf)

    stream = StreamCallback(config := configure())
    saver = lightning.pytorch.callbacks.ModelCheckpoint(
        tmp_path / "saved", "{step}", every_n_train_steps=1, save_weights_only=weights_only
    )
    with pytest.raises(TrainingError, match=f"{ruined}.* is no longer finite"):
        trainer(stream, saver, enable_checkpointing=True).fit(Diverging(config), stream.loader())
    assert [path.name for path in (tmp_path / "saved").iterdir()] == ["step=2.ckpt"]
