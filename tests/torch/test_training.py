import itertools
import json
import math
import os
import shutil

import numpy as np
import pytest
import torch

import easyrec_stream as es
from easyrec_stream.cli import main
from easyrec_stream.errors import ConfigError, PositionError, TrainingError
from easyrec_stream.torch import Training
from tests.support.counting import put_ids, read_counts, saved
from tests.support.docs import examples
from tests.support.shared import ROOT
from tests.support.torch_jobs import Counting
from tests.torch.conftest import SIZE

EVERY_FIVE = "save_checkpoints_steps: 5 keep_checkpoint_max: 100"


def build(config):
    model = Counting(config)
    return model, torch.optim.SGD(model.parameters(), lr=1)


def backward(model, batch):
    model(batch)[1].sum().backward()


def step(optimizer):
    optimizer.step()
    optimizer.zero_grad()


def train(config, model=None, optimizer=None, *others, **options):
    if model is None:
        model, optimizer = build(config)
    with Training(config, model, optimizer, *others, **options) as training:
        for batch in training.batches():
            backward(model, batch)
            step(optimizer)
            for other in others:
                other.step()
    return training


def assert_each_once(config):
    train(config)
    assert read_counts(config.model_dir).tolist() == [1] * SIZE
    assert saved(config.model_dir, "trained") == SIZE


def steps_saved(config, capsys):
    capsys.readouterr()
    assert main(["checkpoints", config.model_dir, "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["checkpoints"]
    for each in listed:
        assert read_counts(each["checkpoint"]).sum() == each["trained"]
    return [each["step"] for each in listed]


def test_an_exception_saves_nothing_of_its_batch(configure):
    config = configure(EVERY_FIVE)
    model, optimizer = build(config)
    with pytest.raises(KeyError), Training(config, model, optimizer) as training:
        for number, batch in enumerate(training.batches(), 1):
            backward(model, batch)
            step(optimizer)
            if number == 10:
                raise KeyError
    assert saved(config.model_dir, "step") == 5
    assert_each_once(config)


@pytest.mark.parametrize(("after", "counted"), [("nothing", 2), ("backward", 2), ("step", 3)])
@pytest.mark.parametrize("goes_on", [False, True])
def test_after_a_break_a_batch_counts_if_the_optimizer_stepped(configure, after, counted, goes_on):
    config = configure()
    model, optimizer = build(config)
    with Training(config, model, optimizer) as training:
        for number, batch in enumerate(training.batches(), 1):
            if (number, after) == (3, "nothing"):
                break
            backward(model, batch)
            if (number, after) == (3, "backward"):
                break
            step(optimizer)
            if number == 3:
                break
        assert training.step == counted
        for batch in training.batches() if goes_on else ():
            backward(model, batch)
            step(optimizer)
    assert saved(config.model_dir, "trained") == (SIZE if goes_on else 16 * counted)
    assert_each_once(config)


@pytest.mark.parametrize("steps_at_the_end", [False, True])
def test_accumulated_batches_are_saved_only_with_their_step(
    configure, capsys, caplog, steps_at_the_end
):
    config = configure(EVERY_FIVE)
    model, optimizer = build(config)
    with Training(config, model, optimizer) as training:
        for number, batch in enumerate(training.batches(), 1):
            backward(model, batch)
            if number % 4 == 0:
                step(optimizer)
        if steps_at_the_end:
            step(optimizer)
    assert ("the last 1 batch(es)" in caplog.text) != steps_at_the_end
    assert steps_saved(config, capsys) == [0, 8, 12, 16, 20, 24] + [25] * steps_at_the_end
    assert_each_once(config)


def test_a_loop_may_step_before_its_next_backward_pass(configure, capsys):
    config = configure(EVERY_FIVE + " num_steps: 12")
    model, optimizer = build(config)
    with Training(config, model, optimizer) as training:
        for number, batch in enumerate(training.batches()):
            if number:
                step(optimizer)
            backward(model, batch)
    assert steps_saved(config, capsys) == [0, 5, 10, 12]


def test_a_loop_that_saves_each_step_still_stops(configure):
    config = configure("num_steps: 3")
    model, optimizer = build(config)
    with Training(config, model, optimizer) as training:
        for batch in training.batches():
            backward(model, batch)
            step(optimizer)
            training.save()
    assert saved(config.model_dir, "trained") == read_counts(config.model_dir).sum() == 48


@pytest.mark.parametrize(
    ("finish", "message"),
    [
        (step, "use no other than those that are saved"),
        (torch.optim.SGD.step, "no step in 50 batches"),
    ],
)
def test_another_optimizer_than_the_loops_is_found_out(configure, finish, message):
    config = configure()
    config.data_config.batch_size, config.data_config.num_epochs = 1, 1
    model, optimizer = build(config)
    unused = torch.optim.SGD(model.parameters(), lr=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("easyrec_stream.torch.training._MAX_ACCUMULATED", 50)
        with (
            pytest.raises(TrainingError, match=message),
            Training(config, model, unused) as training,
        ):
            for batch in training.batches():
                backward(model, batch)
                finish(optimizer)
    assert read_counts(config.model_dir).sum() == saved(config.model_dir, "trained") == 0


def adagrad(config, model=None):
    model = model or Counting(config)
    optimizer = torch.optim.Adagrad(model.parameters(), lr=1)
    return model, optimizer, torch.optim.lr_scheduler.StepLR(optimizer, 4, 0.5)


def test_the_optimizer_and_the_scheduler_go_on(configure):
    train(config := configure("num_steps: 10"), *adagrad(config))
    model, optimizer, scheduler = adagrad(config)
    train(configure("num_steps: 12"), model, optimizer, scheduler)
    assert (scheduler.last_epoch, scheduler.get_last_lr()) == (12, [0.125])
    assert optimizer.state[model.counts]["sum"].sum() == 12 * 16


def test_a_changed_model_is_refused_until_it_is_migrated(configure):
    train(config := configure("num_steps: 10"), *adagrad(config))

    def changed():
        model = torch.nn.Module()
        # In front, so that the optimizer's state has to move.
        model.bias = torch.nn.Parameter(torch.zeros(1))
        model.counts = torch.nn.Parameter(torch.zeros(SIZE, dtype=torch.float64))
        model.forward = lambda batch: (None, -model.counts[batch.ids["record_id"].values])
        return adagrad(config, model)

    with pytest.raises(TrainingError, match=r"table.weight is gone; bias is new.*migrate=True"):
        train(configure(), *changed())
    model, optimizer, scheduler = changed()
    train(configure(), model, optimizer, scheduler, migrate=True)
    assert optimizer.state[model.counts]["sum"].tolist() == [1] * SIZE
    assert scheduler.get_last_lr() == [0.5**6]

    config.feature_configs[0].embedding_dim = 4
    with pytest.raises(TrainingError, match="describes a different model"):
        train(config, *changed())


def test_fine_tuning_takes_the_weights_and_the_position(configure, tmp_path):
    train(first := configure("num_steps: 10"))
    config = configure(f'fine_tune_checkpoint: "{first.model_dir}"')
    config.model_dir = str(tmp_path / "tuned")
    assert_each_once(config)
    assert saved(config.model_dir, "step") == 15


def test_rollback_seek_and_the_report_work(configure, hub, tmp_path):
    config, path = configure(EVERY_FIVE), tmp_path / "job.config"
    path.write_text(str(config))
    train(config)
    assert main(["rollback", config.model_dir, "--to", "10"]) == 0
    assert main(["seek", str(path), "--to", "latest"]) == 0
    put_ids(hub, [0] * 3)
    assert train(config).step == 11
    assert (read_counts(config.model_dir).sum(), saved(config.model_dir, "skipped")) == (163, 240)
    assert main(["status", config.model_dir]) == main(["check", str(path)]) == 0
    assert main(["report", config.model_dir, "--out", str(tmp_path / "report.html")]) == 0


def test_a_command_that_needs_tensorflow_says_so(configure, tmp_path, capsys):
    config = configure()
    config.model_config.model_class = "tests.support.counting_model:build"
    (tmp_path / "job.config").write_text(str(config))
    assert main(["train", str(tmp_path / "job.config")]) == 1
    assert "needs TensorFlow" in capsys.readouterr().err


class Odd:
    def state_dict(self):
        return {"path": ROOT}

    def load_state_dict(self, state):
        pass


def test_what_could_not_be_resumed_is_refused_at_the_start(configure):
    config = configure()
    model, optimizer = build(config)
    with pytest.raises(TrainingError, match=r"weights_only=True.*pathlib"):
        train(config, odd=Odd())
    with pytest.raises(TrainingError, match="cannot save epochs: a int has no state_dict"):
        train(config, epochs=3)
    optimizer.add_param_group({"params": [torch.nn.Parameter(torch.zeros(1))]})
    with pytest.raises(TrainingError, match="a parameter that is not the model's"):
        train(config, model, optimizer)
    assert_each_once(config)
    config.model_dir = "hdfs://localhost/model"
    with pytest.raises(ConfigError, match="cannot open hdfs://"):
        train(config)


def test_diverged_weights_are_not_saved(configure):
    config = configure(EVERY_FIVE)
    model, optimizer = build(config)
    with (
        pytest.raises(TrainingError, match="counts is no longer finite"),
        Training(config, model, optimizer) as training,
    ):
        for batch in training.batches():
            (model(batch)[1].sum() * (math.inf if training.step == 7 else 1)).backward()
            step(optimizer)
    assert saved(config.model_dir, "step") == 5


@pytest.mark.parametrize(
    ("huge", "ruined"),
    [("input", "norm.running_var"), ("gradient", "Adam's exp_avg_sq of norm.bias"), (None, None)],
)
def test_diverged_buffers_and_optimizer_state_are_not_saved(configure, huge, ruined):
    """The parameters stay finite in each case, and the mask is infinite on purpose."""
    config = configure(EVERY_FIVE + " num_steps: 10")
    model = torch.nn.ModuleDict({"norm": torch.nn.BatchNorm1d(1)})
    model.register_buffer("mask", torch.tensor([0, -math.inf]))
    optimizer = torch.optim.Adam(model.parameters())

    def run():
        with Training(config, model, optimizer) as training:
            for _ in training.batches():
                now = huge if training.step == 7 else None
                inputs = torch.tensor([[1.0], [-1.0]]) * (1e25 if now == "input" else 1)
                model["norm"](inputs)
                (model["norm"].bias * (1e25 if now == "gradient" else 1)).sum().backward()
                step(optimizer)

    if ruined:
        with pytest.raises(TrainingError, match=f"{ruined} is no longer finite"):
            run()
    else:
        run()
    assert all(parameter.isfinite().all() for parameter in model.parameters())
    assert saved(config.model_dir, "step") == (5 if ruined else 10)


@pytest.mark.parametrize("suffix", ["pt", "offset"])
def test_a_file_of_another_checkpoint_is_refused(configure, suffix):
    train(config := configure(EVERY_FIVE + " num_steps: 10"))
    shutil.copy(*(f"{config.model_dir}/model.ckpt-{step}.{suffix}" for step in (5, 10)))
    with pytest.raises(PositionError, match="earlier checkpoint"):
        train(configure())


def test_checkpoints_have_checksums_even_if_the_program_switches_them_off(configure):
    torch.serialization.set_crc32_options(False)
    try:
        train(config := configure("num_steps: 2"))
        assert not torch.serialization.get_crc32_options()
    finally:
        torch.serialization.set_crc32_options(True)
    assert not [name for name in os.listdir(config.model_dir) if name.endswith(".index")]
    assert_each_once(configure())


def test_a_users_own_file_is_not_taken_for_a_checkpoint(configure, tmp_path):
    torch.save(Counting(configure()).state_dict(), tmp_path / "own.pt")
    with pytest.raises(TrainingError, match=r"own\.pt was not saved by"):
        train(configure(f'fine_tune_checkpoint: "{tmp_path}/own.pt"'))


class Bias(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.logit = torch.nn.Parameter(torch.zeros(()))
        self.scores = []

    def forward(self, batch):
        self.scores.append(self.logit.sigmoid().item())
        return self.logit.expand(len(batch))


@pytest.mark.parametrize(
    ("train_config", "data", "rate"),
    [("", "", 5 / 16), ("", "keep_negatives: 0.5", 5 / 16), ("late_positives: true", "", 5 / 11)],
)
def test_the_example_learns_the_true_rate(configure, hub, tmp_path, train_config, data, rate):
    put_ids(hub, list(range(SIZE)) * 120)
    config = configure(train_config, data)
    config.data_config.batch_size, config.data_config.shuffle_buffer_size = 512, 100_000
    (tmp_path / "job.config").write_text(str(config))
    model = Bias()
    names = {"build": lambda sizes: (model, torch.optim.Adagrad(model.parameters(), lr=0.3))}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path)
        exec(examples("pytorch.md")[0], names)  # noqa: S102
    # Each step moves the score by chance, so one step's score says little.
    assert np.mean(model.scores[-40:]) == pytest.approx(rate, abs=0.04)
    metrics = names["training"].metrics
    assert metrics == saved(config.model_dir, "progressive")
    assert metrics["rows"] == saved(config.model_dir, "trained")
    entropy = -(rate * np.log(rate) + (1 - rate) * np.log(1 - rate))
    assert metrics["loss"] == pytest.approx(entropy, abs=0.03)


def test_late_positives_need_the_corrected_loss(configure):
    with pytest.raises(ConfigError, match=r"only training\.loss"):
        train(configure("late_positives: true"))


def test_logits_of_another_shape_are_refused(configure):
    with Training(config := configure(), *build(config)) as training:
        for batch in itertools.islice(training.batches(), 1):
            with pytest.raises(TrainingError, match=r"shape \[16, 2\].*labels label"):
                training.record_scores(torch.zeros(len(batch), 2))


@pytest.mark.parametrize("sample", ["torch-v1", "torch-v2"])
def test_the_sample_of_each_format_resumes(tmp_path, monkeypatch, sample):
    shutil.unpack_archive(ROOT / "tests/samples" / sample / "files.zip", tmp_path)
    monkeypatch.chdir(tmp_path)
    config = es.load_config("job.config")
    assert read_counts("model").sum() == 8
    training = train(config)
    assert read_counts("model").tolist() == [1] * 20
    assert (training.step, training.metrics["rows"]) == (5, 8)


def test_deltas_and_frozen_gradients_are_refused_before_anything_is_written(configure, tmp_path):
    config = configure("freeze_gradient: 'table'")
    config.train_config.incr_save_config.sparse_save_secs = 5
    with pytest.raises(ConfigError, match=r"(?s)(?=.*incr_save_config is not).*freeze_gradient is"):
        Training(config, *build(config))
    assert not (tmp_path / "model").exists()
