"""Gradients that are cleared before their step, and loops that only look like that."""

import contextlib

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from easyrec_stream.errors import TrainingError
from easyrec_stream.torch import Training
from tests.support.counting import saved
from tests.torch.conftest import SIZE
from tests.torch.test_loops import Counter, assert_each_once, build, ids_of
from tests.torch.test_training import EVERY_FIVE, step, steps_saved


def each_parameter(change):
    return lambda model: [change(each) for each in model.parameters()]


CLEARINGS = {
    "zero_grad": torch.nn.Module.zero_grad,
    "in place": lambda model: model.zero_grad(set_to_none=False),
    "None": each_parameter(lambda each: setattr(each, "grad", None)),
    "data": each_parameter(lambda each: each.grad.data.zero_()),
    "zeros": each_parameter(lambda each: setattr(each, "grad", torch.zeros_like(each))),
}


def run(config, train_on, optimizers=1):
    """Calls `train_on(number, loss, model, *optimizers)` for each batch."""
    model = Counter()
    groups = [model.parameters()] if optimizers == 1 else [[model.counts], [model.other]]
    optimizers = [torch.optim.SGD(each, lr=1) for each in groups]
    with Training(config, model, optimizers) as training:
        for number, batch in enumerate(training.batches(), 1):
            train_on(number, lambda batch=batch: model(batch)[0], model, *optimizers)
    return model


def ordinary(number, loss, model, *optimizers):
    model.zero_grad()
    loss().backward()
    for optimizer in optimizers:
        optimizer.step()


def assert_refused_without_loss(config, train_on, optimizers=1, message="were cleared"):
    with pytest.raises(TrainingError, match=message):
        run(config, train_on, optimizers)
    assert saved(config.model_dir, "step") == 5
    assert run(config, ordinary, optimizers).other.tolist() == [1] * SIZE
    assert_each_once(config)


@pytest.mark.parametrize("clear", CLEARINGS.values(), ids=CLEARINGS)
@pytest.mark.parametrize("steps", [False, True])
def test_gradients_that_are_cleared_before_their_step_stop_the_job(configure, clear, steps):
    def train_on(number, loss, model, optimizer):
        loss().backward()
        if number == 7:
            clear(model)
        if number != 7 or steps:
            optimizer.step()
        if number != 7:
            clear(model)

    assert_refused_without_loss(configure(EVERY_FIVE), train_on)


@pytest.mark.parametrize("steps", [False, True])
def test_one_of_two_optimizers_may_not_clear_its_gradients(configure, steps):
    def train_on(number, loss, model, first, second):
        loss().backward()
        step(first)
        if number == 7:
            second.zero_grad()
        if number != 7 or steps:
            step(second)

    assert_refused_without_loss(configure(EVERY_FIVE), train_on, 2)


def test_gradients_that_a_closure_clears_stop_the_job(configure):
    def train_on(number, loss, model, optimizer):
        def closure():
            model.zero_grad()
            loss().backward()
            if number == 7:
                model.zero_grad()

        optimizer.step(closure=closure)

    assert_refused_without_loss(configure(EVERY_FIVE), train_on)


@pytest.mark.parametrize("how", ["fails", "is not assigned"])
def test_a_backward_pass_that_leaves_no_gradients_does_not_count(configure, how):
    def run_out_of_memory(gradient):
        raise MemoryError

    def train_on(number, loss, model, optimizer):
        if number != 7:
            ordinary(number, loss, model, optimizer)
        elif how == "fails":
            with model.counts.register_hook(run_out_of_memory), contextlib.suppress(MemoryError):
                loss().backward()
        else:
            torch.autograd.grad(loss(), list(model.parameters()))

    assert_refused_without_loss(configure(EVERY_FIVE), train_on, message="without leaving")


def clipping(number, loss, model, optimizer):
    (loss() * 2).backward()
    torch.nn.utils.clip_grad_value_(model.parameters(), 1)
    optimizer.step()
    model.zero_grad(set_to_none=False)


def freezing(number, loss, model, optimizer):
    loss().backward()
    model.other.grad = None
    step(optimizer)


def perturbing(number, loss, model, optimizer):
    """Like adversarial training, it throws away the gradients of a first pass."""
    loss().backward()
    ordinary(number, loss, model, optimizer)


def assigning(number, loss, model, optimizer):
    model.counts.grad, model.other.grad = torch.autograd.grad(loss(), list(model.parameters()))
    optimizer.step()


def rebuilding(number, loss, model, optimizer):
    loss().backward()
    kept = model.counts.grad
    model.zero_grad()
    model.counts.grad = kept
    step(optimizer)


def recomputing(number, loss, model, optimizer):
    one = torch.ones((), requires_grad=True)
    checkpoint(lambda factor: factor * loss(), one, use_reentrant=True).backward()
    step(optimizer)


@pytest.mark.parametrize(
    "train_on", [ordinary, clipping, freezing, perturbing, assigning, rebuilding, recomputing]
)
def test_gradients_may_be_changed_on_their_way_to_the_step(configure, train_on):
    run(config := configure(), train_on)
    assert_each_once(config)


def test_gradients_that_are_zero_or_cancel_out_are_not_taken_for_cleared(configure):
    model, optimizer = build()
    with Training(config := configure(), model, optimizer) as training:
        for number, _ in enumerate(training.batches()):
            (model.counts[0] * [0, 1, -1, 0, 0][number % 5]).backward()
            if number % 5 == 4:
                step(optimizer)
    assert saved(config.model_dir, "trained") == SIZE


def test_an_adversary_may_clear_what_the_other_loss_leaves_in_it(configure):
    def train_on(number, loss, model, critic, generator):
        critic.zero_grad()
        loss().backward(inputs=[model.counts])
        critic.step()
        if number % 2:
            generator.zero_grad()
            loss().backward()
            generator.step()

    run(config := configure(), train_on, 2)
    assert_each_once(config)


def test_a_save_waits_for_the_optimizer_that_steps_last(configure, capsys):
    def train_on(number, loss, model, first, second):
        loss().backward()
        step(first)
        if number % 4 == 1:
            step(second)

    assert run(config := configure(EVERY_FIVE), train_on, 2).other.tolist() == [1] * SIZE
    assert steps_saved(config, capsys) == [0, 5, 13, 17, 21, 25]


def test_either_of_two_optimizers_of_the_same_weights_may_step(configure):
    model, first = build()
    second = torch.optim.SGD(model.parameters(), lr=1)
    with Training(config := configure(), model, [first, second]) as training:
        for batch in training.batches():
            model(ids_of(batch))[0].backward()
            step(first if training.step < 10 else second)
    assert_each_once(config)


@pytest.mark.parametrize("name", ["counts", "other"])
def test_an_optimizer_in_the_backward_pass_does_not_step_for_another(configure, name):
    def train_on(number, loss, model, *optimizers):
        inside, outside = optimizers if name == "counts" else reversed(optimizers)
        with getattr(model, name).register_post_accumulate_grad_hook(lambda _: step(inside)):
            loss().backward()
        if number != 7:
            outside.step()
        outside.zero_grad()

    assert_refused_without_loss(configure(EVERY_FIVE), train_on, 2)
