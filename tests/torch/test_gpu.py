"""What has no counterpart on a CPU: streams, pinned memory and the choice of a backend."""

import itertools

import pytest
import torch
from torch.utils.data import DataLoader
from torchrec.distributed.train_pipeline import TrainPipelineBase, TrainPipelineSparseDist

from easyrec_stream.torch import StreamDataset, Training
from tests.support.counting import read_counts
from tests.support.devices import DEVICE, needs_gpu
from tests.support.torch_jobs import Ranks
from tests.torch.conftest import SIZE
from tests.torch.test_loops import Counter, assert_each_once, ids_of
from tests.torch.test_training import EVERY_FIVE, steps_saved

pytestmark = needs_gpu


def keep_stream_busy():
    """For about 50 ms, while the program goes on."""
    torch.cuda._sleep(100_000_000)


class SlowSGD(torch.optim.SGD):
    """Like the step of a large model, it is still running long after the call has returned."""

    def step(self):
        keep_stream_busy()
        super().step()


@pytest.mark.parametrize("kind", [TrainPipelineBase, TrainPipelineSparseDist])
def test_a_checkpoint_waits_for_the_step_on_another_stream(configure, capsys, kind):
    """A pipeline draws its batches, and so causes the saves, on the stream that copies them."""
    config, model = configure(EVERY_FIVE), Counter()
    pipeline = kind(model, optimizer := SlowSGD(model.parameters(), lr=1), DEVICE)
    with Training(config, model, optimizer) as training:
        list(map(pipeline.progress, itertools.repeat(training.batches())))
    assert len(steps_saved(config, capsys)) > 5
    assert_each_once(config)


def test_pinned_batches_are_copied_without_blocking(configure):
    copies = []
    for batch in DataLoader(StreamDataset(configure()), batch_size=None, pin_memory=True):
        assert ids_of(batch).is_pinned() and batch.labels["label"].is_pinned()
        keep_stream_busy()
        copies.append(batch.to(DEVICE, non_blocking=True))
    assert not torch.cuda.current_stream().query()
    assert sorted(torch.cat([ids_of(each) for each in copies]).tolist()) == list(range(SIZE))


def test_record_stream_keeps_a_dropped_batch_until_the_stream_has_read_it(configure):
    copying, found = torch.cuda.Stream(), []
    for batch in StreamDataset(configure()):
        with torch.cuda.stream(copying):
            moved = batch.to(DEVICE)
            assert moved.sparse_features.values().is_cuda
        torch.cuda.current_stream().wait_stream(copying)
        moved.record_stream(torch.cuda.current_stream())
        keep_stream_busy()
        found.append(torch.stack([ids_of(moved), moved.sparse_features.values()]))
    assert torch.cat(found, 1).sort().values.tolist() == [list(range(SIZE))] * 2


def test_ranks_train_a_model_on_the_cpu_beside_a_gpu(configure, tmp_path):
    (path := tmp_path / "job.config").write_text(str(config := configure()))
    with Ranks(2, path, "torch-on_the_cpu") as job:
        job.finish()
    assert read_counts(config.model_dir).tolist() == [1] * SIZE
