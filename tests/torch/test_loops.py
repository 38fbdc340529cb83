"""Loops that read ahead, skip batches or scale gradients, and optimizers of other kinds."""

import collections
import concurrent.futures
import functools
import itertools
import math

import pytest
import torch
from torch.distributed.optim import _apply_optimizer_in_backward
from torchrec.distributed.train_pipeline import TrainPipelineBase, TrainPipelineSparseDist
from torchrec.optim.keyed import CombinedOptimizer, KeyedOptimizerWrapper
from torchrec.optim.warmup import WarmupOptimizer, WarmupPolicy, WarmupStage
from torchrec.streamable import Pipelineable

from easyrec_stream.errors import TrainingError
from easyrec_stream.torch import StreamDataset, Training
from tests.support.counting import read_counts, saved
from tests.support.devices import DEVICE
from tests.torch.conftest import SIZE
from tests.torch.test_training import EVERY_FIVE, step, steps_saved


class Counter(torch.nn.Module):
    """Under SGD at rate 1, `counts` holds how often each record was trained on."""

    def __init__(self):
        super().__init__()
        self.counts = torch.nn.Parameter(torch.zeros(SIZE, device=DEVICE))
        self.other = torch.nn.Parameter(torch.zeros(SIZE, device=DEVICE))

    def forward(self, batch):
        ids = batch if torch.is_tensor(batch) else batch.ids["record_id"].values
        loss = -self.counts[ids].sum() - self.other[ids].sum()
        return loss, loss.detach()


def build():
    model = Counter()
    return model, torch.optim.SGD(model.parameters(), lr=1)


def read_ahead(items, depth):
    held = collections.deque(itertools.islice(items, depth))
    for item in items:
        held.append(item)
        yield held.popleft()
    yield from held


def ids_of(batch):
    return batch.ids["record_id"].values


def assert_each_once(config):
    assert read_counts(config.model_dir).tolist() == [1] * SIZE
    assert saved(config.model_dir, "trained") == SIZE


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(
    "convert",
    [
        lambda batch: batch.to(DEVICE, non_blocking=True),
        lambda batch: ids_of(batch.to(DEVICE, non_blocking=True)),
        lambda batch: ids_of(batch)[:],
        lambda it: it.jagged().values,
    ],
)
def test_a_batch_that_is_only_read_ahead_does_not_count(configure, capsys, depth, convert):
    for train_config in ("num_steps: 12", ""):
        config, (model, optimizer) = configure(f"{EVERY_FIVE} {train_config}"), build()
        with Training(config, model, optimizer) as training:
            for batch in read_ahead(map(convert, training.batches()), depth):
                model(batch)[0].backward()
                step(optimizer)
    assert {12, 25} <= set(steps_saved(config, capsys))
    assert_each_once(config)


def test_a_forward_pass_may_run_ahead_of_the_backward_pass(configure, capsys):
    config, (model, optimizer) = configure(EVERY_FIVE), build()
    with Training(config, model, optimizer) as training:
        for loss, _ in read_ahead(map(model, training.batches()), 1):
            loss.backward()
            step(optimizer)
    assert steps_saved(config, capsys) == [0, 5, 10, 15, 20, 24, 25]
    assert_each_once(config)


def test_batches_may_share_a_backward_pass_only_on_one_rank(configure, monkeypatch):
    config, (model, optimizer) = configure(), build()
    with (
        pytest.raises(TrainingError, match="several batches"),
        Training(config, model, optimizer) as training,
    ):
        batches = training.batches()
        sum(model(batch)[0] for batch in itertools.islice(batches, 2)).backward()
        step(optimizer)
        training.save()
        loss = sum(model(batch)[0] for batch in itertools.islice(batches, 2))
        monkeypatch.setattr(training._ranks, "count", 2)
        loss.backward()
    assert saved(config.model_dir, "step") == 2
    assert read_counts(config.model_dir).sum() == 32


@pytest.mark.parametrize("after_backward", [False, True])
def test_a_loop_that_skips_a_batch_is_refused_and_loses_nothing(configure, after_backward):
    def run(skipped):
        model, optimizer = build()
        with Training(config, model, optimizer) as training:
            for number, batch in enumerate(training.batches()):
                optimizer.zero_grad()
                if number != skipped or after_backward:
                    model(batch)[0].backward()
                if number != skipped:
                    optimizer.step()

    config = configure(EVERY_FIVE)
    with pytest.raises(TrainingError, match="were cleared" if after_backward else "skipping one"):
        run(skipped=7)
    run(skipped=None)
    assert_each_once(config)


def test_a_loop_that_hides_its_batch_must_name_it(configure):
    def run(names_it):
        model, optimizer = build()
        with Training(config, model, optimizer) as training:
            for batch in read_ahead(training.batches(), 1):
                if names_it:
                    training.use(batch)
                model(ids_of(batch).clone())[0].backward()
                step(optimizer)

    config = configure()
    with pytest.raises(TrainingError, match=r"do not show which one.*use\(batch\)"):
        run(names_it=False)
    run(names_it=True)
    assert_each_once(config)


def test_batches_out_of_order_or_from_another_thread_are_refused(configure):
    model, optimizer = build()
    with (
        pytest.raises(TrainingError, match="Train on every batch, in order"),
        Training(configure(), model, optimizer) as training,
    ):
        _, second = itertools.islice(batches := training.batches(), 2)
        model(second)[0].backward()
        step(optimizer)
        next(batches)
    with Training(configure(), model, optimizer) as training:
        next(batches := training.batches())
        with (
            concurrent.futures.ThreadPoolExecutor() as pool,
            pytest.raises(TrainingError, match="Another thread"),
        ):
            pool.submit(next, batches).result()


class Copied(Pipelineable):
    """Shares no memory with its batch."""

    def __init__(self, batch):
        ids = batch.ids["record_id"]
        self.ids = {"record_id": ids._replace(values=ids.values.clone(), offsets=None)}

    def to(self, device, non_blocking):
        return self

    def record_stream(self, stream):
        pass


@pytest.mark.parametrize("kind", [TrainPipelineBase, TrainPipelineSparseDist])
@pytest.mark.parametrize("convert", [lambda batch: batch, Copied])
def test_a_pipeline_loses_no_batch_at_a_stop(configure, capsys, kind, convert):
    for steps in (7, None):
        config, (model, optimizer) = configure(EVERY_FIVE), build()
        pipeline = kind(model, optimizer, DEVICE)
        with Training(config, model, optimizer) as training:
            batches = map(convert, training.batches())
            list(itertools.islice(map(pipeline.progress, itertools.repeat(batches)), steps))
    assert {7, 25} <= set(steps_saved(config, capsys))
    assert_each_once(config)


def test_a_pipeline_cannot_take_a_second_iterator_or_a_datasets_state(configure):
    model, optimizer = build()
    pipeline = TrainPipelineSparseDist(model, optimizer, DEVICE)
    with Training(configure(), model, optimizer) as training:
        pipeline.progress(training.batches())
        with pytest.raises(TrainingError, match="Make one iterator"):
            pipeline.progress(training.batches())
    dataset = StreamDataset(configure())
    TrainPipelineSparseDist(model, optimizer, DEVICE).progress(iter(dataset))
    with pytest.raises(TrainingError, match="pipeline reads ahead"):
        dataset.state_dict()
    dataset.close()


@pytest.mark.parametrize("accumulated", [1, 5])
@pytest.mark.parametrize("kind", ["plain", "fused", "two"])
def test_a_batch_whose_step_a_scaler_skips_comes_again(configure, capsys, kind, accumulated):
    config, model = configure(EVERY_FIVE), Counter()
    groups = [[model.counts], [model.other]] if kind == "two" else [model.parameters()]
    optimizers = [torch.optim.SGD(each, lr=1, fused=kind == "fused") for each in groups]
    scaler = torch.amp.GradScaler(DEVICE.type, init_scale=64, growth_interval=2)
    model.other.register_hook(lambda gradient: gradient.masked_fill(gradient < -16, math.inf))
    with Training(config, model, optimizers) as training:
        for number, batch in enumerate(training.batches(), 1):
            scaler.scale(model(batch)[0]).backward()
            if number % accumulated == 0:
                for optimizer in optimizers:
                    scaler.step(optimizer)
                scaler.update()
                model.zero_grad()
    assert number > 25 and steps_saved(config, capsys)[-1] == 25
    assert_each_once(config)
    assert model.other.tolist() == [1] * SIZE


def test_a_batch_that_overflows_at_every_scale_stops_the_job(configure):
    (model, optimizer), scaler = build(), torch.amp.GradScaler(DEVICE.type)
    with (
        pytest.raises(TrainingError, match="not finite at 64 scales"),
        Training(configure(), model, optimizer, scaler=scaler) as training,
    ):
        for batch in training.batches():
            scaler.scale(model(batch)[0] * math.inf).backward()
            scaler.step(optimizer)
            scaler.update()


def keyed(model):
    return KeyedOptimizerWrapper(dict(model.named_parameters()), torch.optim.Adam)


def keyed_and_fused(model):
    fused = functools.partial(torch.optim.Adam, fused=True)
    return KeyedOptimizerWrapper(dict(model.named_parameters()), fused)


def warming_up(model):
    return WarmupOptimizer(keyed(model), [WarmupStage(WarmupPolicy.LINEAR, 20, 0.1)])


def in_backward(model):
    _apply_optimizer_in_backward(torch.optim.Adam, [model.counts], {})
    return torch.optim.SGD([model.other], lr=1)


@pytest.mark.parametrize(
    "make",
    [
        keyed,
        keyed_and_fused,
        lambda model: CombinedOptimizer([keyed(model)]),
        warming_up,
        in_backward,
    ],
)
def test_an_optimizer_goes_on_as_if_it_had_never_stopped(configure, tmp_path, make):
    def run(config):
        optimizer = make(model := Counter())
        scheduler = (
            torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9) if make is keyed else None
        )
        with Training(config, model, optimizer, scheduler) as training:
            for _ in training.batches():
                model(torch.tensor([training.step % 3]))[0].backward()
                step(optimizer)
                if scheduler:
                    scheduler.step()
        return model.counts

    run(configure("num_steps: 5"))
    resumed = run(config := configure("num_steps: 10"))
    config.model_dir = str(tmp_path / "unbroken")
    assert resumed.tolist() == run(config).tolist()


def test_weights_that_changed_in_the_backward_pass_are_not_saved_before_the_step(configure):
    config, model = configure(), Counter()
    with (
        pytest.raises(TrainingError, match="match no read position"),
        Training(config, model, in_backward(model)) as training,
    ):
        model(next(training.batches()))[0].backward()
    assert saved(config.model_dir, "step") == read_counts(config.model_dir).sum() == 0


def test_an_unknown_optimizer_in_the_backward_pass_is_refused(configure):
    model = Counter()
    unknown = torch.optim.Adam([model.counts])
    model.counts.register_post_accumulate_grad_hook(lambda parameter: unknown.step())
    with (
        pytest.raises(TrainingError, match="Adam steps inside the backward pass"),
        Training(configure(), model, torch.optim.SGD([model.other])) as training,
    ):
        model(next(training.batches()))[0].backward()
